"""PyTorch's, NumPy's and Python's common errors, each with what it means in plain words.

The wording in `error_messages.toml` says only what the message itself proves.
"""

import difflib
import functools
import re
import tomllib
from collections.abc import Iterator, Mapping
from importlib import resources
from types import FrameType
from typing import Any

from torch import Tensor

SHAPE_CAUSES = {"axes", "broadcast", "empty", "join", "mask", "product", "range", "view", "unpack"}
"""The causes that lie in the sizes of things, and not in their types or names."""


def cause_of(error: str) -> str | None:
    """A word that errors of one kind share, given "Type: message". None if it is not known."""
    found = _look_up(error.partition("\n")[0])
    return found and found[0]


def explain(error: str, operands: Mapping[str, Any] = {}, frame: FrameType | None = None) -> str:
    """What "Type: message" means, given the operands and the frame where it arose, or ""."""
    cause, meaning = _look_up(error) or (None, "")
    if cause != "name" and any(map(_is_pair, operands.values())):
        return (_look_up("torch.return_types.max") or ("", ""))[1]
    return " ".join([meaning, *_remarks(cause, error, operands, frame)]).strip()


def _is_pair(value: Any) -> bool:
    return type(value).__module__ == "torch.return_types" and hasattr(value, "indices")


def _remarks(
    cause: str | None, error: str, operands: Mapping[str, Any], frame: FrameType | None
) -> Iterator[str]:
    if frame and (unknown := re.match(r"NameError: name '(\w+)'", error)):
        known = [name for name in (*frame.f_locals, *frame.f_globals) if name[0] != "_"]
        for name in difflib.get_close_matches(unknown[1], known, n=1, cutoff=0.75):
            yield f"There is a `{name}`."
    if frame and cause in (*SHAPE_CAUSES, "index type"):
        for name, value in frame.f_locals.items():
            if _is_pair(value):
                kind = type(value).__name__
                yield f"Note that `{name}` is the pair that `{kind}` returns: values, then indices."
    for label, value in operands.items():
        if cause in SHAPE_CAUSES and label.endswith(".T") and isinstance(value, Tensor):
            if value.ndim > 2:
                yield "Note that `.T` reverses all the axes, while `.mT` swaps only the last two."
            elif value.ndim == 1:
                yield "Note that `.T` does nothing to a tensor with one axis."


@functools.lru_cache(maxsize=1024)
def _look_up(error: str) -> tuple[str, str] | None:
    for rule in _rules():
        for pattern in rule["patterns"]:
            if match := re.search(pattern, error):
                return rule["cause"], rule["meaning"].format_map(match.groupdict())
    return None


@functools.cache
def _rules() -> list[dict[str, Any]]:
    text = resources.files(__package__).joinpath("error_messages.toml").read_text(encoding="utf-8")
    return tomllib.loads(text)["error"]
