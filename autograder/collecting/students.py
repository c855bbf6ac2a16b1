"""A student as a roster or the class knows them, and which of two lists' entries are the same."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime


@dataclass(frozen=True)
class Person:
    id: str
    first_name: str = ""
    last_name: str = ""
    email: str = ""
    lms_user_id: str = ""  # Canvas's number for the student
    aliases: tuple[str, ...] = field(default=(), compare=False)  # other ids, such as a login
    # The rest holds for one assignment.
    participant: str = ""  # Moodle's number
    timestamp: datetime | None = None
    extension: datetime | None = None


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
    roster = _apart_by_email(roster, known)
    listed, enrolled = {person.id for person in roster}, {person.id for person in known}
    holders = defaultdict(list)
    for person in known:
        for key in _keys(person):
            holders[key].append(person)
    pairs = {
        (person.id, old.id)
        for person in roster
        for key in _keys(person)
        for old in holders[key]
        if person.id not in enrolled and old.id not in listed
        if key[0] != "id" or not _differ(person, old)
    }
    paired = Counter(itertools.chain.from_iterable(pairs))
    sure = {new: old for new, old in pairs if paired[new] == paired[old] == 1}
    return [
        replace(each, id=sure[each.id], aliases=(each.id, *each.aliases))
        if each.id in sure
        else each
        for each in roster
    ]


def _apart_by_email(roster: Sequence[Person], known: Sequence[Person]) -> list[Person]:
    """An id made from ada@y.edu must not take over the student who came from ada@x.edu."""
    emails = {person.id.casefold(): person.email.casefold() for person in known}
    return [
        replace(each, id=each.email)
        if each.id == each.email.partition("@")[0]
        and emails.get(each.id.casefold(), "") not in ("", each.email.casefold())
        else each
        for each in roster
    ]


def _differ(one: Person, other: Person) -> bool:
    """Whether their emails or Canvas's numbers show them to be two people."""
    mine, theirs = dict(_keys(one)), dict(_keys(other))
    return any(mine[kind] != theirs[kind] for kind in mine.keys() & theirs.keys())


def _keys(person: Person) -> list[tuple[str, str]]:
    """What two lists can share only if they mean the same person."""
    email = person.email.casefold() if "@" in person.email else ""
    keys = ("id", person.id.casefold().lstrip("0")), ("email", email), ("lms", person.lms_user_id)
    return [key for key in keys if key[1]]
