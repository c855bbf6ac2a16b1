"""What a learning platform's file name said about a submission, kept beside its files."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

ORIGIN = ".origin.json"
"""A student's upload cannot pass for it: no file whose name starts with a dot is collected."""

Platform = Literal["canvas", "moodle", "blackboard", "brightspace", "plain"]


class Origin(BaseModel, frozen=True):
    format: Literal[1] = 1
    platform: Platform = "plain"
    name: str = ""
    number: str = ""  # the platform's own, for the sender
    late: bool = False  # Canvas says no more than that
    upload: int = 0  # Canvas's number for the file, which rises with time
    suffix: str = ""  # of that file

    def save(self, submission: Path) -> None:
        (submission / ORIGIN).write_text(self.model_dump_json(indent=1), encoding="utf-8")


def load_origin(submission: Path) -> Origin:
    try:
        return Origin.model_validate_json((submission / ORIGIN).read_bytes())
    except FileNotFoundError:
        return Origin()
    except ValidationError:
        raise ValueError(f"{submission / ORIGIN} is damaged; delete it and collect again") from None
