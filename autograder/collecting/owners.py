"""Give each file to a student by an exact rule, or to nobody. A guess gives marks away."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from autograder.classroom.origins import Origin
from autograder.collecting.archives import Entry
from autograder.collecting.directory import Directory, Fit, fold, full_names
from autograder.collecting.filenames import FileName
from autograder.collecting.students import Person, is_valid_id, split_name

_GROUP = "If it is a group's, assign it to all its members"


@dataclass
class Sender:
    """Files that surely come from one person or group, and whose they are."""

    origin: Origin
    files: list[tuple[Entry, FileName]] = field(default_factory=list)
    owners: list[Person] = field(default_factory=list)
    why: str = ""  # there is no owner

    @property
    def label(self) -> str:
        return self.files[0][0].name


class Owners:
    """`closed` is a class with a roster. Without one, a new name makes a new student.

    `participants` are the students by Moodle's numbers for this assignment.
    """

    def __init__(self, directory: Directory, participants: dict[str, str], *, closed: bool) -> None:
        self.directory, self.participants, self.closed = directory, participants, closed
        self.people = directory.people

    def find(self, senders: Sequence[Sender]) -> None:
        """Fill in each sender's `owners`, or `why` there are none."""
        invented = {} if self.closed else self._invented(senders)
        for number, sender in enumerate(senders):
            plain = sender.origin.platform == "plain"
            found: set[str] | Person | str
            found = self._by_path(sender) if plain else self._by_platform(sender)
            if isinstance(found, set) and not found:
                found = invented.get(number, "nobody on the roster fits its whole name")
            if isinstance(found, set):
                ids = sorted(found)
                found = self.people[ids[0]] if len(ids) == 1 else _either(ids)
            if isinstance(found, str):
                sender.why = found
            else:
                sender.owners = [found]

    def _by_path(self, sender: Sender) -> set[str] | str:
        parts = sender.files[0][1].around
        if not any(map(self.directory.without_labels, parts)):
            return "its name does not say whose it is"
        if not self.closed:
            return set()
        return self._by_fits([self.directory.fit(part) for part in parts])

    def _by_fits(self, fits: Sequence[Fit]) -> set[str] | str:
        """Each folder or file name that fits anybody must fit the owner, and one of them surely."""
        possible = [set(fit.possible) for fit in fits if fit.possible]
        if not possible:
            return set()
        common = set.intersection(*possible)
        if not common:
            return _either(sorted(set.union(*possible)))
        if len(common) == 1 and not any(common & fit.sure for fit in fits):
            return f"it has only a part of the name of {min(common)}"
        return common

    def _by_platform(self, sender: Sender) -> set[str] | str:
        origin, name = sender.origin, sender.files[0][1]
        if origin.platform == "blackboard":
            return set().union(*map(self.directory.with_id, name.logins))
        if origin.platform == "brightspace":
            return self._by_fits([self.directory.fit(origin.name)]) if self.closed else set()

        if origin.platform == "canvas":
            numbers = {each.id: each.lms_user_id for each in self.people.values()}
        else:
            numbers = {student: number for number, student in self.participants.items()}
        if numbered := {
            student for student in self.people if numbers.get(student) == origin.number
        }:
            names = full_names(self.people[min(numbered)])
            # Before version 4, Moodle put a group's name in front of each member's.
            if not names or names & {fold(origin.name), fold(origin.name.partition("-")[2])}:
                return numbered
            return f"it has the number of {min(numbered)}, but another name. {_GROUP}"
        if _is_anonymous(origin) and self.closed:
            return "anonymous marking hides whose it is; reveal the names and download it again"
        named = self.directory.named(origin.name) if self.closed else set()
        if free := {student for student in named if not numbers.get(student)}:
            return free
        if named:
            other = min(named)
            return f"{other} has the number {numbers[other]}, so this may be a namesake"
        return f"nobody on the roster has its name. {_GROUP}" if self.closed else set()

    def _invented(self, senders: Sequence[Sender]) -> dict[int, Person | str]:
        """The students that the names alone make, for a class with no roster."""
        paths = {
            number: sender.files[0][1].around
            for number, sender in enumerate(senders)
            if sender.origin.platform == "plain"
        }
        found: dict[int, Person | str] = dict(self._from_paths(paths))
        numbers = defaultdict(set)
        for sender in senders:
            numbers[_slug(sender.origin.name)].add(sender.origin.number)
        for number, student in self.participants.items():
            numbers[student].add(number)
        for index, sender in enumerate(senders):
            origin, logins = sender.origin, sender.files[0][1].logins
            slug, names = _slug(origin.name), split_name(re.sub(r'[<>"\\]', "", origin.name))
            if origin.platform == "canvas":
                number = "" if _is_anonymous(origin) else origin.number
                found[index] = Person(f"{slug}_{origin.number}", lms_user_id=number)
            elif origin.platform == "blackboard":
                alone = len(logins) > 1 and len(senders) == 1
                found[index] = _either(logins) if alone else self._person(origin.name)
            elif origin.platform != "plain":
                apart = len(numbers[slug]) > 1 or f"{slug}_{origin.number}" in self.people
                apart |= origin.platform == "brightspace" or _is_anonymous(origin)
                found[index] = Person(f"{slug}_{origin.number}" if apart else slug, *names)
        return found

    def _from_paths(self, paths: dict[int, tuple[str, ...]]) -> dict[int, Person | str]:
        """A folder each or a file each, inside any folders that all of them share."""
        bare = self.directory.without_labels
        names = {n: [*filter(None, map(bare, parts))] for n, parts in paths.items()}
        names = {n: each for n, each in names.items() if each}
        own = {n: bare(paths[n][-1]) for n in names}
        numbered = all(re.fullmatch(r"\d{4,}", name) for name in own.values())
        if numbered and len(set(own.values())) == len(own) > len({e[0] for e in names.values()}):
            return {n: self._person(name) for n, name in own.items()}  # as in sectionA/2021001

        while len(heads := {each[0] for each in names.values()}) == 1:
            folders = [each[1 : -1 if own[n] else None] for n, each in names.items()]
            if heads & self.people.keys() or not all(folders):
                break
            names = {n: each[1:] for n, each in names.items()}
        inside = defaultdict(set)
        for each in names.values():
            inside[each[0]].update(each[1:2])
        return {
            n: self._person(each[0])
            if len(inside[each[0]]) < 2 or each[0] in self.people
            else f"{each[0]} may be one student's folder or several's; give a roster"
            for n, each in names.items()
        }

    def _person(self, name: str) -> Person:
        return self.people.get(name) or Person(name if is_valid_id(name) else _slug(name))


def group_by_sender(files: Sequence[tuple[Entry, FileName]]) -> list[Sender]:
    """A platform vouches that files belong together. A plain path vouches only for itself."""
    senders: dict[object, Sender] = {}
    for entry, name in files:
        origin = Origin(
            platform=name.origin.platform, name=name.origin.name, number=name.origin.number
        )
        key = PurePosixPath(*name.around) if origin.platform == "plain" else origin
        senders.setdefault(key, Sender(origin)).files.append((entry, name))
    return list(senders.values())


def _is_anonymous(origin: Origin) -> bool:
    return origin.name == {"canvas": "anon", "moodle": "Participant"}.get(origin.platform)


def _either(ids: Sequence[str]) -> str:
    return f"it could be from {' or '.join(ids[:6])}{' or others' if ids[6:] else ''}"


def _slug(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_").lower()[:50] or "student"
