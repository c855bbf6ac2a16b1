"""What a class must remember that nbgrader's gradebook has no place for."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

REGISTER = "register.json"


class Unmatched(BaseModel):
    """Files in unmatched/CHAPTER/NUMBER, which wait for the instructor to say whose they are."""

    key: str  # of their sender
    label: str
    why: str
    waiting: bool = True


class ChapterNotes(BaseModel):
    owners: dict[str, list[str]] = {}  # by a sender's key; several for a group, none to ignore
    participants: dict[str, str] = {}  # by Moodle's number
    times: dict[str, datetime] = {}  # by student: of submission, the latest that a roster gave
    extensions: dict[str, datetime] = {}  # by student, in UTC
    granted: dict[str, datetime] = {}  # the same, as a roster gave them
    resolved: dict[str, list[str]] = {}  # by student: digests of notes that were dealt with
    unmatched: dict[int, Unmatched] = {}

    def waiting(self) -> dict[int, Unmatched]:
        return {number: each for number, each in self.unmatched.items() if each.waiting}


class Register(BaseModel):
    format: Literal[1] = 1
    aliases: dict[str, list[str]] = {}  # by student: the rosters' other ids for them
    owners: dict[str, list[str]] = {}  # by a sender's key, in every chapter
    ignored: list[str] = []  # words in file names that name nobody
    chapters: dict[str, ChapterNotes] = {}

    def chapter(self, name: str) -> ChapterNotes:
        return self.chapters.setdefault(name, ChapterNotes())
