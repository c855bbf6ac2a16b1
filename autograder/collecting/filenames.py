"""Whose file is this? Read the names that Canvas, Moodle and people give to submissions."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from autograder.collecting.roster import Person, is_valid_id, split_name

# lovelaceada_LATE_4021_88123_02_nms-1.ipynb: the name, the user's id and the attachment's id
_CANVAS = re.compile(
    r"(?P<name>[\w\x80-\U0010ffff-]*?)_?(?P<late>LATE_|(?<=_)late_)?"  # \w lacks vowel signs
    r"(?:(?<=_)(?P<user>\d+)|anon_(?P<anon>[A-Za-z\d]+))"
    r"_(?:[1-9]\d*_(?P<file>.+)|(?P<page>text|link)\.html)"
)
# Ada Lovelace_7731_assignsubmission_file, as a folder or as the start of a file's name
_MOODLE = re.compile(r"(?P<name>.+?)_(?P<number>\d+)_assignsubmission_[a-z]+_?(?P<file>.*)")


@dataclass(frozen=True)
class Sender:
    """What a path says of the person behind it."""

    system: Literal["canvas", "moodle", "plain"]
    name: str
    number: str = ""
    late: bool = False

    def as_person(self, *, numbered: bool) -> Person:
        """A student made up from the name alone, for a class that has no roster."""
        slug = re.sub(r"\W+", "_", self.name).strip("_").lower()[:50] or "student"
        if self.system == "canvas":
            return Person(f"{slug}_{self.number}", lms_user_id=self.number)
        if self.system == "moodle":
            first, last = split_name(re.sub(r'[<>"\\]', "", self.name))
            return Person(f"{slug}_{self.number}" if numbered else slug, first, last)
        return Person(self.name if is_valid_id(self.name) else slug)


def read_path(path: PurePosixPath, chapter: str) -> tuple[Sender | None, PurePosixPath]:
    """The sender, and the file's own name. The path starts at the student's folder or file."""
    head, *rest = unicodedata.normalize("NFC", str(path)).split("/")
    if found := _MOODLE.fullmatch(head):
        sender = Sender("moodle", found["name"], found["number"])
        return sender, PurePosixPath(*rest or [found["file"]])
    found = None if rest else _CANVAS.fullmatch(head)
    if found and f"_{found['user']}_{chapter}" not in head:  # ada_4021_14_detr has no attachment 14
        number = found["user"] or found["anon"]
        sender = Sender("canvas", found["name"] or "anon", number, late=bool(found["late"]))
        return sender, PurePosixPath(found["file"] or head)
    name = head if rest else re.sub(r"(\.ipynb)?(\.\w+)?$", "", head, count=1)
    name = re.sub(rf"(?i){re.escape(chapter)}(-\d+$)?|\(\d+\)|-Copy\d+", "", name)
    name = name.strip(" _-") if name != head else name
    return Sender("plain", name) if name else None, PurePosixPath(*rest or [head])


def _fold(text: str) -> str:
    """Letters and digits only, without case or accents; a number without its leading zeros."""
    plain = "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text))).casefold()
    return plain.lstrip("0") if plain.isdigit() else plain


class Directory:
    """Finds the students that a sender could be."""

    def __init__(self, people: Iterable[Person]) -> None:
        self._index: dict[tuple[str, str], set[Person]] = defaultdict(set)
        for person in people:
            first, last = person.first_name, person.last_name
            self._index["exactly", person.id].add(person)
            for kind, keys in {
                "canvas": [person.lms_user_id],
                "moodle": [person.participant],
                "name": [first + last, last + first],
                "id": [person.id, *person.aliases, person.email, person.email.partition("@")[0]],
            }.items():
                for key in filter(None, map(_fold, keys)):
                    self._index[kind, key].add(person)

    def _having(self, kind: str, key: str) -> set[Person]:
        return self._index.get((kind, _fold(key)), set())

    def numbered(self, sender: Sender) -> set[Person]:
        return self._having(sender.system, sender.number)

    def find(self, sender: Sender) -> set[Person]:
        if sender.system == "plain":
            words = re.findall(r"[^\W_]{3,}", sender.name)  # as in hw2_ada_final
            return (
                self._index.get(("exactly", sender.name))
                or self._having("id", sender.name)
                or self._having("name", sender.name)
                or {person for word in words for person in self._having("id", word)}
            )
        if numbered := self.numbered(sender):
            return numbered
        named = self._having("name", sender.name)
        if sender.system == "moodle":
            return named
        named = {person for person in named if not person.lms_user_id}
        by_id = {person for person in self._having("id", sender.number) if not person.lms_user_id}
        return named & by_id or named or by_id
