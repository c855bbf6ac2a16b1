"""What the last grading of each submission found, kept beside the gradebook's bare marks."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from autograder.classroom.folder import ClassFolder, write_whole
from autograder.grading.examiner import Finding


class Record(BaseModel):
    format: Literal[1] = 1
    files: str  # a digest of what was handed in
    edition: str  # of the master, the checks, the limits and the seed
    marked: str = ""  # of the autograded notebook
    unreadable: str | None = None  # the cause
    findings: dict[str, Finding] = {}
    answers: dict[str, str] = {}  # a digest of each
    points: dict[str, float] = {}  # what each exercise and question was worth
    notes: list[str] = []  # for the instructor

    def passed(self, name: str) -> bool:
        return name in self.findings and self.findings[name].status == "passed"

    def basis(self, name: str) -> tuple[object, ...]:
        """What a marker had in view. When it changes, a mark given by hand needs another look."""
        return self.answers.get(name), self.points.get(name), self.passed(name)

    def revisions(self, earlier: "Record") -> list[str]:
        """How the result of the same files has changed, as when a check was mended."""
        return [
            f"{name} now {'passes' if self.passed(name) else 'fails'}"
            for name in self.findings
            if self.files == earlier.files
            and name in earlier.findings
            and self.passed(name) != earlier.passed(name)
        ]


def _path(folder: ClassFolder, chapter: str, student: str) -> Path:
    return folder.root / "records" / chapter / f"{student}.json"


def load_record(folder: ClassFolder, chapter: str, student: str) -> Record | None:
    """None where there is no record that this version can read: grading again makes one."""
    try:
        return Record.model_validate_json(_path(folder, chapter, student).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def save_record(folder: ClassFolder, chapter: str, student: str, record: Record) -> None:
    write_whole(_path(folder, chapter, student), record.model_dump_json(indent=1))
