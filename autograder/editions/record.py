"""The record of every cell text that a chapter has had, as digests.

`detcourse build` adds to the record and nothing leaves it. docs/authors.md gives its format.
"""

import functools
import hashlib
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from pathlib import Path

from autograder.grading.notebooks import Cell

RECORDS = Path(__file__).with_name("records")
_HEADER = "detcourse cell record, format 1"
_BLANK = "-"


def digest(text: str) -> str:
    """A name for `text` that ignores what editors change: line ends, and the spaces before them."""
    lines = (line.rstrip() for line in text.strip().splitlines())
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12]


def opening(text: str) -> str:
    """The digest of the first line, which is a section's heading or a demo's title."""
    return digest(text.strip().partition("\n")[0])[:8]


def vouches_for_itself(cell: Cell) -> bool:
    """A built cell's id is its text's digest, so even a later release's cell shows as untouched."""
    return cell.id.partition("-")[0] == digest(cell.source)


@dataclass(frozen=True, order=True)
class Entry:
    """One text of one cell."""

    text: str
    opening: str
    grade_id: str = ""
    asks: str = ""  # on the end of a written question's text: that question
    old_id: str = ""  # in release 0.1.0, whose ids were not digests


@dataclass(frozen=True)
class Record:
    editions: frozenset[str] = frozenset()  # a digest of each whole text of the chapter
    entries: frozenset[Entry] = frozenset()

    @classmethod
    def read(cls, chapter: str, folder: Path | None = None) -> "Record":
        """A chapter that was never built, such as an instructor's own, has an empty record."""
        path = (folder or RECORDS) / f"{chapter}.txt"
        if not path.is_file():
            return cls()
        header, *lines = path.read_text(encoding="utf-8").splitlines()
        if header != _HEADER:
            raise ValueError(f"{path} does not begin with '{_HEADER}'")
        editions, entries = set(), set()
        for line in lines:
            match ["" if word == _BLANK else word for word in line.split()]:
                case ["edition", edition]:
                    editions.add(edition)
                case words if 2 <= len(words) <= 5:
                    entries.add(Entry(*words))
                case _:
                    raise ValueError(f"{path} has a damaged line: {line}")
        return cls(frozenset(editions), frozenset(entries))

    def __str__(self) -> str:
        rows = (" ".join(word or _BLANK for word in astuple(e)) for e in sorted(self.entries))
        editions = (f"edition {edition}" for edition in sorted(self.editions))
        return "\n".join([_HEADER, *editions, *(row.rstrip(f" {_BLANK}") for row in rows), ""])

    def adding(self, edition: str, entries: Iterable[Entry]) -> "Record":
        held = {astuple(entry)[:-1] for entry in self.entries}
        new = {entry for entry in entries if astuple(entry)[:-1] not in held}
        return Record(self.editions | {edition}, self.entries | new)

    @functools.cached_property
    def texts(self) -> frozenset[str]:
        return frozenset(entry.text for entry in self.entries)

    def holds(self, text: str) -> bool:
        return digest(text) in self.texts
