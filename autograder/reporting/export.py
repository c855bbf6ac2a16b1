"""The marks as a CSV file that a spreadsheet opens as it was meant."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autograder.classroom.folder import ClassFolder, write_whole
from autograder.grading.master import Master
from autograder.grading.totals import Standing, standings


def export_marks(
    folder: ClassFolder, chapters: Sequence[str], path: Path, students: Sequence[str] = ()
) -> list[Standing]:
    """One row for each student and chapter. The first eleven columns are nbgrader's own."""
    found = [
        (master, standing)
        for master in map(folder.master, chapters)
        for standing in standings(folder, master)
        if not students or standing.student in students
    ]
    if not found:
        raise ValueError(f"{folder.root} has no students yet; run `detcourse class collect`")
    rows = [_row(master, standing, detailed=len(chapters) == 1) for master, standing in found]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows({column: _inert(value) for column, value in row.items()} for row in rows)
    write_whole(path, text.getvalue().encode("utf-8-sig"))  # without the mark Excel assumes ANSI
    return [standing for _, standing in found]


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
    return row


def _inert(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value
