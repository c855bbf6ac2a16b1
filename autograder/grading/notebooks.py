"""Take the cells' text from a notebook file. No mark depends on anything else that it holds."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MAX_NOTEBOOK_BYTES = 64 * 2**20
MAX_CODE_CHARACTERS = 250_000
MAX_PROSE_CHARACTERS = 20_000
MAX_CELLS = 1000
NOTEBOOK_FORMAT = 1


class Unreadable(ValueError):
    """The text names the file and the cause."""


@dataclass(frozen=True)
class Cell:
    kind: str
    source: str
    # These only help to find the cell's place. Nothing else depends on them.
    id: str = field(default="", compare=False)
    grade_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class Submitted:
    name: str
    chapter: str  # as the metadata claims, if it does
    cells: tuple[Cell, ...]
    ticked: frozenset[str] = frozenset()  # the exercises that its saved outputs show as passing


def too_large(size: int) -> str:
    return f"is {size / 2**20:,.0f} MB, over the limit of {MAX_NOTEBOOK_BYTES // 2**20} MB"


def read_notebook(path: Path, name: str | None = None) -> Submitted:
    name = name or str(path)
    if (size := path.stat().st_size) > MAX_NOTEBOOK_BYTES:
        raise Unreadable(f"{name} {too_large(size)}; clear its outputs and save it again")
    if size == 0:
        raise Unreadable(f"{name} is empty")
    try:
        notebook = json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        if not error.doc.lstrip().startswith("{"):
            raise Unreadable(f"{name} is not a notebook, but some other kind of text") from None
        cause = f"its JSON breaks at line {error.lineno}"
        raise Unreadable(f"{name} is truncated or damaged: {cause}") from None
    except (ValueError, RecursionError):
        raise Unreadable(f"{name} is not a notebook: it is not JSON in UTF-8") from None

    listed = _at(notebook, "cells")
    if not isinstance(listed, list):
        raise Unreadable(f"{name} is not a notebook: it has no list of cells")
    if len(listed) > MAX_CELLS:
        raise Unreadable(f"{name} has {len(listed):,} cells, over the limit of {MAX_CELLS:,}")
    written = _at(notebook, "metadata", "detcourse", "format")
    if isinstance(written, int) and written > NOTEBOOK_FORMAT:
        raise Unreadable(
            f"{name} comes from a newer detcourse (format {written}); upgrade this one"
        )
    cells = tuple(cell for cell in map(to_cell, listed) if cell.source)
    if sum(len(cell.source) for cell in cells if cell.kind == "code") > MAX_CODE_CHARACTERS:
        raise Unreadable(f"{name} has more than {MAX_CODE_CHARACTERS:,} characters of code")
    chapter = _text(_at(notebook, "metadata", "detcourse", "chapter"))[:80]
    return Submitted(name, chapter, cells, frozenset(_ticked(listed)))


def _ticked(cells: list[Any]) -> Iterator[str]:
    for cell in cells:
        outputs = _at(cell, "outputs")
        for output in outputs if isinstance(outputs, list) else ():
            if tick := re.match(r"✓ `?(\w+)`? passes", _text(_at(output, "data", "text/plain"))):
                yield tick[1]


def defines(source: str, name: str) -> bool:
    pattern = rf"^ *(?:def|class) +{name}\b|^{name} *=(?!=)"
    return name in source and re.search(pattern, source, re.MULTILINE) is not None


def to_cell(cell: Any) -> Cell:
    source = _text(_at(cell, "source")).replace("\r\n", "\n").rstrip().lstrip("\n")
    kind = "code" if _at(cell, "cell_type") == "code" else "markdown"
    if kind == "markdown":
        source = re.sub(r"data:image/[\w;,+/=.-]+", "attachment:picture", source)
        source = cut_short(source, MAX_PROSE_CHARACTERS)
    cell_id = _text(_at(cell, "id") or _at(cell, "metadata", "id"))  # Colab moves it
    return Cell(kind, source, cell_id, _text(_at(cell, "metadata", "nbgrader", "grade_id")))


def cut_short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}\n\n(cut short)"


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _text(value: Any) -> str:
    lines = value if isinstance(value, list) else [value]
    return (
        "".join(line for line in lines if isinstance(line, str)).encode(errors="replace").decode()
    )
