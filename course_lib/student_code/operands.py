"""Find the values that the failing operation of a student's line was working on."""

import ast
import functools
import itertools
import linecache
import warnings
from collections.abc import Iterator, Mapping
from types import TracebackType
from typing import Any

import numpy as np
import torch
from torch import Tensor

MAX_OPERANDS = 6
MAX_LABEL = 70
"""A longer expression is no help as a label, so the names in it are shown in its place."""

_READING = (
    *(ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.keyword),
    *(ast.expr_context, ast.operator, ast.unaryop, ast.cmpop),
)
_HARMLESS = (len, int, float, abs, torch.arange, torch.cat, torch.stack, torch.tensor, torch.zeros)


def operands_at(entry: TracebackType) -> dict[str, Any]:
    """The operands of the operation that raised, by their source text.

    Python keeps only named values, so an operand such as ``a[:, None]`` is worked out once more,
    provided that this can change nothing.
    """
    frame = entry.tb_frame
    position = next(itertools.islice(frame.f_code.co_positions(), entry.tb_lasti // 2, None))
    node = _node_at("".join(linecache.getlines(frame.f_code.co_filename)), position)
    if node is None:
        return {}
    with warnings.catch_warnings(action="ignore"):
        names = {**frame.f_globals, **frame.f_locals}
        found = itertools.chain.from_iterable(_values(part, names) for part in _parts(node))
        return dict(itertools.islice(found, MAX_OPERANDS))


def spell(operands: Mapping[str, Any]) -> str:
    """One sentence that gives each operand's type, with its shape or value."""
    said = [f"`{label}` is {_kind(value)}" for label, value in operands.items()]
    if len(said) > 1:
        said[-1] = f"and {said[-1]}"
    return f"Here {', '.join(said)}." if said else ""


def _kind(value: Any) -> str:
    if isinstance(value, Tensor | np.ndarray):
        dtype = str(value.dtype).removeprefix("torch.")
        noun = "tensor" if isinstance(value, Tensor) else "NumPy array"
        return f"{'an' if dtype[0] == 'i' else 'a'} {dtype} {noun} of shape {tuple(value.shape)}"
    if type(value).__module__ == "torch.return_types":
        return f"the tuple that `{type(value).__name__}` returns"
    if isinstance(value, torch.Size):
        return f"the shape {tuple(value)}"
    if isinstance(value, list | tuple):
        noun = "list" if isinstance(value, list) else "tuple"
        if value and all(isinstance(item, Tensor | np.ndarray) for item in value):
            shapes = list(dict.fromkeys(str(tuple(item.shape)) for item in value))
            return f"a {noun} of length {len(value)}, whose items have shape {' or '.join(shapes)}"
        return f"a {noun} of length {len(value)}"
    return "None" if value is None else f"the {type(value).__name__} {value}"


@functools.lru_cache(maxsize=64)
def _node_at(source: str, position: tuple[Any, ...]) -> ast.AST | None:
    """The smallest expression or statement around an instruction."""
    first, last, start, end = position
    if None in position:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except SyntaxError:  # the file has changed since it ran
        return None
    around = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.expr | ast.stmt)
        and (node.lineno, node.col_offset) <= (first, start)
        and (node.end_lineno, node.end_col_offset) >= (last, end)
    ]
    # What goes wrong in the target of an assignment involves the value too.
    while len(around) > 1 and isinstance(getattr(around[-1], "ctx", None), ast.Store):
        around.pop()
    return around[-1] if around else None


def _parts(node: ast.AST) -> list[ast.AST]:
    match node:
        case ast.Call(func=ast.Attribute(value=owner)):
            return [owner, *node.args, *(keyword.value for keyword in node.keywords)]
        case ast.Call():
            return [node.func, *node.args, *(keyword.value for keyword in node.keywords)]
        case ast.Assign(targets=[ast.Subscript() as target]):
            return [target, *_parts(target), node.value]
        case ast.Assign():
            return [node.value]
        case ast.If() | ast.While() | ast.IfExp() | ast.Assert():
            return [node.test]
        case ast.For():
            return [node.iter]
        case ast.ListComp() | ast.GeneratorExp():
            return [generator.iter for generator in node.generators]
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def _values(node: ast.AST, names: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    if isinstance(node, ast.Lambda | ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp):
        return  # its names are its own
    if not any(isinstance(part, ast.Name) for part in ast.walk(node)):
        return  # a literal speaks for itself
    label = ast.unparse(node)
    if len(label) <= MAX_LABEL and not isinstance(node, ast.Tuple | ast.List | ast.Slice):
        try:
            value = _evaluate(node, names)
        except Exception:
            pass
        else:
            kinds = Tensor, np.ndarray, np.number, list, tuple, int, float, type(None)
            if isinstance(value, kinds):
                yield label, value
            return
    for part in _parts(node):
        yield from _values(part, names)


def _evaluate(node: ast.AST, names: dict[str, Any]) -> Any:
    """The value of an expression that only reads. Any other raises."""
    for part in ast.walk(node):
        if not (_only_reads(part, names) if isinstance(part, ast.Call) else _reads(part)):
            raise ValueError("this may have an effect")
    return eval(ast.unparse(node), names)


def _reads(node: ast.AST) -> bool:
    return isinstance(node, _READING) and getattr(node, "arg", None) != "out"


def _only_reads(call: ast.Call, names: dict[str, Any]) -> bool:
    if isinstance(call.func, ast.Attribute):
        owner, name = _evaluate(call.func.value, names), call.func.attr
        if (owner is torch or isinstance(owner, Tensor)) and hasattr(Tensor, name):
            return not name.endswith("_") and name != "backward"
    function = _evaluate(call.func, names)
    if getattr(function, "__module__", "").startswith("course_lib.ops."):
        return True
    return any(function is harmless for harmless in _HARMLESS)
