"""Put one student's files in submitted/STUDENT/CHAPTER, without ever losing earlier work."""

import itertools
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Literal

from autograder.classroom.folder import ClassFolder
from autograder.collecting.archives import Entry, Refused, unzip
from autograder.grading.intake import (
    MAX_NOTEBOOKS,
    REMARKS,
    TIMESTAMP,
    files_digest,
    is_notebook,
    take_in,
)
from autograder.grading.master import Master

MAX_STUDENT_BYTES = 256 * 2**20
_PARTICIPANT = "moodle_participant.txt"

Files = list[tuple[Entry, PurePosixPath]]  # each with its own name, less the sender's


@dataclass(frozen=True)
class Filed:
    outcome: Literal["new", "replaced", "unchanged"]
    refused: list[str]  # each names a file and says why
    passed_over: str | None = None  # why different files did not replace the earlier ones


def file_away(
    folder: ClassFolder,
    master: Master,
    student: str,
    files: Files,
    timestamp: datetime | None,
    remarks: Sequence[str],
    participant: str,
) -> Filed:
    """Write the files beside their place, then move them in. Earlier ones go to replaced/.

    `participant` is Moodle's number for the sender, if the files came from Moodle.
    """
    target = folder.path("submitted", master.chapter, student)
    staging = target.with_name(f".{target.name}.partial")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)

    refused = list(_unpack(files, staging))
    if not (usable := any(is_notebook(PurePosixPath(p.name)) for p in staging.iterdir())):
        refused = refused or [f"{name.name} is not a notebook" for _, name in files[:5]]
    if timestamp:
        (staging / TIMESTAMP).write_text(f"{timestamp:%Y-%m-%d %H:%M:%S.%f} UTC")
    if participant:
        (staging / _PARTICIPANT).write_text(participant, encoding="utf-8")
    if lines := [*refused, *remarks]:
        (staging / REMARKS).write_text("\n".join(lines), encoding="utf-8")

    if existed := target.exists():
        shelf = folder.root / "replaced" / student / master.chapter
        same = not usable or _brings_nothing_new(staging, target)
        objection = None if same else _objection(staging, target, shelf, master)
        if same or objection:
            shutil.rmtree(staging)
            return Filed("unchanged", refused, objection)
        shelf.mkdir(parents=True, exist_ok=True)
        shutil.move(target, _unused(shelf, "1"))
    staging.rename(target)
    return Filed("replaced" if existed else "new", refused)


def filed_participant(folder: ClassFolder, chapter: str, student: str) -> str:
    """Moodle's number for whoever sent the files that are there now. It is empty if not known."""
    path = folder.path("submitted", chapter, student) / _PARTICIPANT
    return path.read_text(encoding="utf-8") if path.is_file() else ""


def _brings_nothing_new(staging: Path, earlier: Path) -> bool:
    """The same files without a time are not news: collecting them must not erase a late penalty."""
    brought = [name for name in (TIMESTAMP, REMARKS) if (staging / name).exists()]
    return files_digest(staging, brought) == files_digest(earlier, brought)


def _objection(staging: Path, target: Path, shelf: Path, master: Master) -> str | None:
    """Why other notebooks must not take the place of those in `target`."""
    if files_digest(staging, ()) == files_digest(target, ()):
        return None  # only the time is new
    for earlier in shelf.glob("*"):
        if _brings_nothing_new(staging, earlier):
            return f"these files were replaced before; to go back to them, delete {earlier}"
    unreadable = take_in(staging, master).unreadable
    return unreadable if unreadable and take_in(target, master).rebuilt else None


def _unpack(files: Files, staging: Path) -> Iterator[str]:
    """Write the notebooks, also those inside a zip, under flat and harmless names.

    Yields a sentence for each file that is refused.
    """
    room, places = MAX_STUDENT_BYTES, MAX_NOTEBOOKS
    for outer, outer_name in files:
        try:
            zipped = outer_name.suffix.lower() == ".zip"
            members = (
                [(each, each.path) for each in unzip(outer)] if zipped else [(outer, outer_name)]
            )
        except Refused as reason:
            yield f"{outer_name.name} {reason}"
            continue
        for entry, name in members:
            if not (entry.escapes or is_notebook(name) or (name.name == TIMESTAMP and not zipped)):
                continue
            if min(room, places) <= 0:
                yield f"{name.name} and the files after it are over the limit for one student"
                return
            places -= 1
            try:
                content = entry.read()
            except Refused as reason:
                yield f"{name} {reason}"
            else:
                room -= len(content)
                _unused(staging, _harmless(name.name)).write_bytes(content)


def _harmless(name: str) -> str:
    return re.sub(r"[^\w .()+,=-]", "_", name)[-60:].lstrip(". ")


def _unused(parent: Path, name: str) -> Path:
    paths = (parent / (f"{number}-{name}" if number > 1 else name) for number in itertools.count(1))
    return next(path for path in paths if not path.exists())
