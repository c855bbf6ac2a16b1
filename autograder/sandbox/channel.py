"""Messages between the grader and a worker: plain data of limited size, never pickles.

A message is two lengths, a JSON tree, and the bytes of the arrays that the tree mentions. In the
tree a list stands for itself, and an object is a tuple, a dictionary, an array or a tensor.
"""

import io
import json
import math
import struct
from typing import IO, Any

import numpy as np
import torch

from autograder.checks.calling import MAX_VALUES

OUT_OF_MEMORY = "out of memory"  # in place of a reply, from a worker that cannot make one
MAX_TREE_BYTES = 2 * 2**20
MAX_ARRAY_BYTES = 16 * 2**20
MAX_DEPTH = 16

_LENGTHS = struct.Struct("<II")
_DTYPES = {np.dtype(code).name for code in "?bhiqBHIQefd"}


class Garbled(ValueError):
    """A message is too large, or is not one that `pack` could have made."""


def pack(value: Any) -> bytes:
    arrays = io.BytesIO()
    tree = json.dumps(_flatten(value, arrays, 0)).encode()
    _check_lengths(len(tree), arrays.tell())
    return _LENGTHS.pack(len(tree), arrays.tell()) + tree + arrays.getvalue()


def receive(stream: IO[bytes], *, tensors: bool = False) -> Any:
    """Read one message. Only the grader's own messages may hold `tensors`."""
    tree_length, array_length = _LENGTHS.unpack(_read(stream, _LENGTHS.size))
    _check_lengths(tree_length, array_length)
    tree, arrays = _read(stream, tree_length), io.BytesIO(_read(stream, array_length))
    try:
        return _restore(json.loads(tree), arrays, tensors, 0)
    except (ValueError, RecursionError) as error:
        raise Garbled("not a message") from error


def _read(stream: IO[bytes], count: int) -> bytes:
    data = stream.read(count)
    if len(data) < count:
        raise EOFError
    return data


def _check_lengths(tree: int, arrays: int) -> None:
    if tree > MAX_TREE_BYTES or arrays > MAX_ARRAY_BYTES:
        raise Garbled("too large")


def _flatten(value: Any, arrays: IO[bytes], depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise Garbled("nested too deeply")
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        items = [_flatten(item, arrays, depth + 1) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, dict):
        return {"dict": {key: _flatten(item, arrays, depth + 1) for key, item in value.items()}}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, torch.Tensor | np.ndarray):
        array = value if isinstance(value, np.ndarray) else value.detach().numpy()
        arrays.write(array.tobytes())
        described = {"array": array.dtype.name, "shape": array.shape}
        return described if array is value else {**described, "gradient": value.requires_grad}  # type: ignore[union-attr]
    raise TypeError(f"a {type(value).__name__} is not data; let the exercise's adapter build it")


def _restore(tree: Any, arrays: IO[bytes], tensors: bool, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError
    match tree:
        case str():
            return tree.encode(errors="replace").decode()  # JSON can spell half a character
        case list():
            return [_restore(item, arrays, tensors, depth + 1) for item in tree]
        case {"tuple": list(items)}:
            return tuple(_restore(items, arrays, tensors, depth))
        case {"dict": dict(items)}:
            return {key: _restore(item, arrays, tensors, depth + 1) for key, item in items.items()}
        case {"array": str(dtype), "shape": list(shape)} if dtype in _DTYPES:
            if len(shape) > MAX_DEPTH or not all(type(side) is int and side >= 0 for side in shape):
                raise ValueError
            if math.prod(max(side, 1) for side in shape) > MAX_VALUES:
                raise ValueError
            data = arrays.read(math.prod(shape) * np.dtype(dtype).itemsize)
            array = np.frombuffer(data, dtype).reshape(shape).copy()
            if tensors and "gradient" in tree:
                return torch.from_numpy(array).requires_grad_(tree["gradient"])
            return array
        case dict():
            raise ValueError
    return tree
