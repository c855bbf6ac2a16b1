"""A student as a roster or the class knows them, and which of two lists' entries are the same."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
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


def under_known_ids(
    roster: Sequence[Person], known: Sequence[Person], alike: Iterable[tuple[str, str]] = ()
) -> list[Person]:
    """Keep the ids that the class has, though this list spells them otherwise or has others.

    `alike` are more pairs of a new and a known id that may be one student.
    """
    roster = _apart_by_email(roster, known)
    listed, enrolled = {each.id: each for each in roster}, {each.id: each for each in known}
    holders = defaultdict(list)
    for person in known:
        for key in _keys(person):
            holders[key].append(person.id)
    shared = [(new.id, old, key[0]) for new in roster for key in _keys(new) for old in holders[key]]
    pairs = {
        (new, old)
        for new, old, kind in [*shared, *((new, old, "name") for new, old in alike)]
        if new in listed and new not in enrolled and old not in listed
        if kind in ("email", "lms") or not _differ(listed[new], enrolled[old], kind)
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


def _differ(one: Person, other: Person, shared: str) -> bool:
    """Whether something shows that two who share an id or a name are two people."""
    facts = [(one.email.casefold(), other.email.casefold()), (one.lms_user_id, other.lms_user_id)]
    facts.append((one.participant, other.participant))
    if shared == "id":  # one's login or number may be the other's id
        facts.append((one.last_name.casefold(), other.last_name.casefold()))
    return any(mine and theirs and mine != theirs for mine, theirs in facts)


def _keys(person: Person) -> set[tuple[str, str]]:
    """What two lists share only if they mean the same person, or very likely do."""
    ids = [each.casefold() for each in (person.id, *person.aliases)]
    keys = {("email" if "@" in each else "id", each.lstrip("0")) for each in ids}
    keys |= {("email", person.email.casefold().lstrip("0"))} if "@" in person.email else set()
    keys |= {("lms", person.lms_user_id), ("participant", person.participant)}
    return {key for key in keys if key[1]}
