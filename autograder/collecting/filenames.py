"""The names that Canvas, Moodle, Blackboard and Brightspace give to submitted files."""

import contextlib
import itertools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import PurePosixPath

from autograder.classroom.origins import Origin
from autograder.collecting.dates import in_utc, parse_time

# lovelaceada_LATE_4021_88123_02_nms-1.ipynb: the name, the user's id and the attachment's id
_CANVAS = re.compile(
    r"(?P<name>[a-z\d\x80-\U0010ffff-]*?)_?(?P<late>LATE_|(?<=_)late_)?"
    r"(?:(?<=_)(?P<user>\d+)|anon_(?P<anon>[A-Za-z\d]+))"
    r"_(?:(?P<upload>[1-9]\d{0,17})_(?P<file>.+)|(?:text|link)\.html)"
)
# Ada Lovelace_7731_assignsubmission_file, as a folder or as the start of a file's name
_MOODLE = re.compile(r"(?P<name>.+?)_(?P<number>\d+)_assignsubmission_[a-z]+_?(?P<file>.*)")
# HW2_alan.turing_attempt_2027-03-16-01-10-05_02_nms.ipynb, beside a receipt that ends in .txt
_BLACKBOARD = re.compile(
    r"(?P<name>.+?_.+?)_attempt_(?P<time>\d{4}(?:-\d\d){5})(?:_(?P<file>.+)|\.txt)"
)
# 10001-500001 - Ada Lovelace - Mar 14, 2027 1159 PM, as a folder or before " - 02_nms.ipynb"
_BRIGHTSPACE = re.compile(
    r"(?P<number>\d+)-\d+ - (?P<name>.+?) ?- (?P<time>[^-]*\d{4},? \d{3,4}(?:\s[AP]M)?)"
    r"(?: - (?P<file>.+))?"
)


@dataclass(frozen=True)
class FileName:
    """What a path says of who sent a file, and when."""

    origin: Origin
    own: PurePosixPath  # the name that the student gave it
    around: tuple[str, ...] = ()  # the folders above the platform's part; of a plain path, all
    time: datetime | None = None
    logins: tuple[str, ...] = ()  # where Blackboard's title may end and its user name begin


def read_names(paths: Sequence[PurePosixPath], chapter: str) -> list[FileName]:
    """Read a whole download, as only that shows which words are Blackboard's title."""
    names = [_read(unicodedata.normalize("NFC", str(path)).split("/"), chapter) for path in paths]
    heads = [each.origin.name.split("_") for each in names if each.origin.platform == "blackboard"]
    columns = zip(*(head[:-1] for head in heads), strict=False)
    title = len([*itertools.takewhile(lambda words: len(set(words)) == 1, columns)])
    return [
        _without_title(each, title) if each.origin.platform == "blackboard" else each
        for each in names
    ]


def _without_title(name: FileName, longest: int) -> FileName:
    words = name.origin.name.split("_")
    logins = tuple("_".join(words[start:]) for start in range(1, max(longest, 1) + 1))
    return replace(name, origin=Origin(platform="blackboard", name=logins[-1]), logins=logins)


def _read(parts: Sequence[str], chapter: str) -> FileName:
    """The outermost name of a platform's counts: what lies inside it, the student chose."""
    for depth, part in enumerate(parts):
        above, below = tuple(parts[:depth]), parts[depth + 1 :]
        if found := _platforms_name(part, chapter, is_file=not below):
            origin, own, time = found
            return FileName(origin, PurePosixPath(*below or [own or part]), above, time)
    return FileName(Origin(), PurePosixPath(parts[-1]), tuple(parts))


def _platforms_name(
    part: str, chapter: str, *, is_file: bool
) -> tuple[Origin, str | None, datetime | None] | None:
    """A name that the student chose comes last, so the pattern that ends soonest is real."""
    found = [
        match
        for pattern in (_MOODLE, _BRIGHTSPACE, *([_BLACKBOARD, _CANVAS] if is_file else []))
        if (match := pattern.fullmatch(part))
        # ada_4021_14_detr.ipynb has no attachment 14
        if pattern is not _CANVAS or f"_{match['user']}_{chapter}" not in part
    ]
    if not found:
        return None
    match = max(found, key=lambda each: len(each["file"] or ""))
    name, own, time = match["name"], match["file"], None
    if match.re is _CANVAS:
        origin = Origin(
            platform="canvas",
            name=name or "anon",
            number=match["user"] or match["anon"],
            late=bool(match["late"]),
            upload=int(match["upload"] or 0),
            suffix=PurePosixPath(own or "").suffix,
        )
    elif match.re is _MOODLE:
        origin = Origin(platform="moodle", name=name, number=match["number"])
    elif match.re is _BLACKBOARD:
        origin = Origin(platform="blackboard", name=name)
        with contextlib.suppress(ValueError):  # `collect` says who has no time
            time = in_utc(datetime.strptime(match["time"], "%Y-%m-%d-%H-%M-%S"))
    else:
        origin = Origin(platform="brightspace", name=name, number=match["number"])
        with contextlib.suppress(ValueError):  # as in another language
            time = parse_time(re.sub(r"(\d\d)(\s[AP]M)?$", r":\1\2", match["time"]))
    return origin, own, time
