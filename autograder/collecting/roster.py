"""Read a class list: your own, Canvas's gradebook, or Moodle's participants or worksheet."""

import csv
import io
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from autograder.classroom.lateness import parse_time

MAX_ROSTER_BYTES = 16 * 2**20

# Headings without case, spaces or punctuation, the most telling first.
_IDS = (
    *("studentid", "studentnumber", "studentno", "sisuserid", "idnumber"),
    *("username", "sisloginid", "login", "userid", "id"),
)
_EMAIL = ("email", "emailaddress")
_FIRST = ("firstname", "givenname", "first")
_LAST = ("lastname", "surname", "familyname", "last")
_FULL = ("fullname", "name", "studentname", "student")
_CANVAS = ("lmsuserid", "canvasid", "canvasuserid")
_TIME = ("timestamp", "submitted", "submittedat", "lastmodifiedsubmission")
_NOT_STUDENTS = ("Points Possible", "Student, Test")  # rows of Canvas's own


@dataclass(frozen=True)
class Person:
    id: str
    first_name: str = ""
    last_name: str = ""
    email: str = ""
    lms_user_id: str = ""  # Canvas's number for the student
    participant: str = ""  # Moodle's number, which changes with every assignment
    aliases: tuple[str, ...] = field(default=(), compare=False)
    timestamp: datetime | None = None


def is_valid_id(text: str) -> bool:
    """Whether it can name a folder on every system, and stand in formgrader's pages."""
    return re.fullmatch(r'(?![. ])[^\x00-\x1f/\\:*?"<>|\[\]]{1,80}', text) is not None


def split_name(name: str) -> tuple[str, str]:
    """First and last name, from "Ada Lovelace" or "Lovelace, Ada"."""
    if "," in name:
        last, _, first = name.rpartition(",")
    else:
        first, _, last = name.rpartition(" ")
    return first.strip(), last.strip()


def under_known_ids(roster: Sequence[Person], known: Sequence[Person]) -> list[Person]:
    """Keep the ids that the class has, though this list spells them otherwise or has others."""
    listed, enrolled = {person.id for person in roster}, {person.id for person in known}
    holders = defaultdict(set)
    for person in known:
        for key in _keys(person):
            holders[key].add(person.id)
    pairs = {
        (person.id, old)
        for person in roster
        for key in _keys(person)
        for old in holders[key]
        if person.id not in enrolled and old not in listed
    }
    paired = Counter(itertools.chain.from_iterable(pairs))
    sure = {new: old for new, old in pairs if paired[new] == paired[old] == 1}
    return [
        replace(each, id=sure[each.id], aliases=(each.id, *each.aliases))
        if each.id in sure
        else each
        for each in roster
    ]


def _keys(person: Person) -> list[tuple[str, str]]:
    """What two lists can share only if they mean the same person."""
    email = person.email.casefold() if "@" in person.email else ""
    keys = ("id", person.id.casefold().lstrip("0")), ("email", email), ("lms", person.lms_user_id)
    return [key for key in keys if key[1]]


def read_roster(path: Path, encoding: str = "utf-8-sig") -> list[Person]:
    if path.stat().st_size > MAX_ROSTER_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_ROSTER_BYTES // 2**20} MB for a roster")
    try:
        text = path.read_text(encoding=encoding)
    except LookupError:
        raise ValueError(f"there is no encoding called {encoding}") from None
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text: save it as 'CSV UTF-8', "
            "or name its encoding, as in --encoding cp1252"
        ) from None

    people: dict[str, tuple[int, Person]] = {}
    for line, row in _rows(path, text):
        try:
            person = _person(row)
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
        if person:
            first_line, first = people.setdefault(person.id.casefold(), (line, person))
            if first != person:
                raise ValueError(f"{path}, line {line}: {person.id} is also on line {first_line}")
    if not people:
        raise ValueError(f"{path} lists no students")
    return [person for _, person in people.values()]


def _rows(path: Path, text: str) -> list[tuple[int, dict[str, str]]]:
    """The rows under the header. It may follow a title, and it shows what the delimiter is."""
    lines = io.StringIO(text).readlines()
    for start, header in enumerate(lines[:20]):
        for delimiter in sorted(",;\t", key=header.count, reverse=True):
            names = set(map(_heading, header.split(delimiter)))
            if names & {*_IDS, *_EMAIL}:
                return _table(path, lines[start:], start, delimiter)
    raise ValueError(
        f"{path} needs a header with a column called id, student id, username or email"
    )


def _heading(text: str) -> str:
    return re.sub(r"[\W_]", "", text).casefold()


def _table(
    path: Path, lines: list[str], offset: int, delimiter: str
) -> list[tuple[int, dict[str, str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    try:
        header = next(reader)
        names = list(map(_heading, header))
        for cells in reader:
            if any(cell.strip() for cell in cells[len(names) :]):
                raise csv.Error("more cells than the header has; put a name with a comma in quotes")
            if cells != header:
                values = (" ".join(cell.split()) for cell in cells)
                rows.append((offset + reader.line_num, dict(zip(names, values, strict=False))))
    except csv.Error as error:
        raise ValueError(f"{path}, line {offset + reader.line_num}: {error}") from None
    return rows


def _person(row: dict[str, str]) -> Person | None:
    def value(headings: tuple[str, ...]) -> str:
        return next((row[heading] for heading in headings if row.get(heading)), "")

    ids = [_unwrap(row[heading]) for heading in _IDS if row.get(heading)]
    ids += [value(_EMAIL).partition("@")[0]] if value(_EMAIL) else []
    name = value(_FULL) or value(_LAST) or value(_FIRST)
    if name in _NOT_STUDENTS or not (ids or name):
        return None
    if not ids:
        raise ValueError(f"{name} has no id and no email")
    if re.fullmatch(r"\d[.,]\d+E\+\d+", ids[0]):
        raise ValueError(f"a spreadsheet has rounded the id {ids[0]}; format that column as text")
    if not is_valid_id(ids[0]):
        raise ValueError(f"the id {ids[0]!r} cannot be the name of a folder")
    first, last = (
        (value(_FIRST), value(_LAST)) if value(_LAST) or not value(_FULL) else split_name(name)
    )
    return Person(
        id=ids[0],
        first_name=first,
        last_name=last,
        email=value(_EMAIL),
        lms_user_id=_unwrap(value(_CANVAS) or (row.get("id", "") if "sisloginid" in row else "")),
        participant=re.sub(r"\D", "", row.get("identifier", "")),
        aliases=tuple(ids[1:]),
        timestamp=parse_time(value(_TIME)) if value(_TIME).strip("-") else None,
    )


def _unwrap(cell: str) -> str:
    """An id as it was before a spreadsheet had it: '007, ="007" and 7.0."""
    return re.sub(r"""^'(\d+)$|^="(.*)"$|^(\d+)[.,]0$""", r"\1\2\3", cell)
