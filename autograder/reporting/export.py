"""The marks as a CSV file that a spreadsheet opens as it was meant."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from autograder.classroom.folder import ClassFolder
from autograder.grading.master import Master
from autograder.grading.totals import Standing, settle

Marks = list[tuple[Master, list[Standing]]]


def read_marks(folder: ClassFolder, chapters: Sequence[str]) -> Marks:
    with folder.locked():  # so that no export holds half of a grading
        marks = [(master, settle(folder, master)) for master in map(folder.master, chapters)]
    if not any(everyone for _, everyone in marks):
        raise ValueError(f"{folder.root} has no students yet; run `detcourse class collect`")
    return marks


def export_marks(
    folder: ClassFolder, chapters: Sequence[str], path: Path, students: Sequence[str] = ()
) -> list[Standing]:
    """One row for each student and chapter. The first eleven columns are nbgrader's own."""
    found = [
        (master, standing)
        for master, everyone in read_marks(folder, chapters)
        for standing in everyone
        if not students or standing.student in students
    ]
    if not found:
        raise ValueError(f"the class has no student {', '.join(students)}")
    rows = [_row(master, standing, detailed=len(chapters) == 1) for master, standing in found]
    text = spreadsheet([list(rows[0]), *(row.values() for row in rows)])
    folder.write_result(path, text.encode("utf-8-sig"))  # without the mark Excel assumes ANSI
    return [standing for _, standing in found]


def spreadsheet(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _row(master: Master, standing: Standing, *, detailed: bool) -> dict[str, Any]:
    def shown(points: float) -> float | str:
        return round(points, 4) if standing.has_score else ""

    row = {
        "assignment": master.chapter,
        "duedate": str(standing.duedate or ""),
        "timestamp": str(standing.timestamp or ""),
        "student_id": standing.student,
        "last_name": standing.last_name,
        "first_name": standing.first_name,
        "email": standing.email,
        "raw_score": shown(standing.raw_score),
        "late_submission_penalty": shown(standing.penalty),
        "score": shown(standing.score),
        "max_score": sum(master.points.values()),
        "status": standing.status,
        "unmarked_answers": standing.unmarked,
        "notes": "; ".join(standing.notes),
        "lms_user_id": standing.lms_user_id,
    }
    if detailed:
        for cell in master.points:
            row[f"points_{cell.removeprefix('test_')}"] = shown(standing.marks.get(cell, 0.0))
    by_hand = (cell.removeprefix("test_") for cell in master.points if cell in standing.by_hand)
    row["marked_by_hand"] = ", ".join(by_hand)
    row["comments"] = "\n".join(f"{name}: {text}" for name, text in standing.comments.items())
    return row


def _inert(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value
