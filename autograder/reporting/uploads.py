"""The files that Canvas and Moodle take back: marks for the gradebook, and a zip of feedback.

The layouts follow the importers: Canvas's `GradebookImporter` and
`infer_comment_context_from_filename`, and Moodle's `gradeimport_csv_load_data` and
`assignfeedback_file_zip_importer`.
"""

import io
import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autograder.classroom.folder import ClassFolder
from autograder.grading.totals import Standing
from autograder.reporting.export import Marks, spreadsheet

_ZIP_MARK = b"detcourse feedback"
_NO_KEY = {
    "canvas": "Canvas's number for them is not known; collect with its gradebook as the --roster",
    "moodle": "their email is not known; collect with Moodle's participants as the --roster",
}


@dataclass
class Upload:
    advice: str
    students: int = 0
    left_out: list[tuple[Standing, str]] = field(default_factory=list)  # each with the reason


def write_gradebook(folder: ClassFolder, marks: Marks, platform: str, path: Path) -> Upload:
    """A row for each student with a score. Any other row could only erase a mark or misplace one.

    Canvas gives a row without its number to the first student of that name, and Moodle gives a row
    with an empty key to the student of the row above.
    """
    chapters = [master.chapter for master, _ in marks]
    most = [sum(master.points.values()) for master, _ in marks]
    rows: list[list[object]]
    if platform == "canvas":
        upload = Upload("In Canvas: Grades > Import.")
        rows = [["Student", "ID", "Section", *chapters], ["Points Possible", "", "", *most]]
    else:
        points = ", ".join(f"{n:g} for {name}" for name, n in zip(chapters, most, strict=True))
        upload = Upload(f"In Moodle: Grades > Import > CSV file. Its maximum must be {points}.")
        rows = [["Email address", "Full name", *chapters]]

    by_student: dict[str, dict[str, Standing]] = {}
    for master, everyone in marks:
        for standing in everyone:
            by_student.setdefault(standing.student, {})[master.chapter] = standing
    for theirs in by_student.values():
        upload.left_out += [
            (each, f"{chapter} is {each.status}")
            for chapter, each in theirs.items()
            if each.status != "missing" and not each.has_score
        ]
        scores = {chapter: each.score for chapter, each in theirs.items() if each.has_score}
        student = next(iter(theirs.values()))
        if scores and (start := _row_start(student, platform)):
            rows.append([*start, *(scores.get(chapter, "") for chapter in chapters)])
            upload.students += 1
        elif scores:
            upload.left_out.append((student, _NO_KEY[platform]))
    _require_somebody(upload)
    folder.write_result(path, spreadsheet(rows))
    return upload


def _row_start(standing: Standing, platform: str) -> list[str]:
    if platform == "moodle":
        return [standing.email, standing.name] if "@" in standing.email else []
    name = ", ".join(filter(None, [standing.last_name, standing.first_name])) or standing.student
    return [name, standing.lms_user_id, ""] if standing.lms_user_id.isdecimal() else []


def write_feedback_zip(
    folder: ClassFolder, chapter: str, everyone: Sequence[Standing], platform: str, path: Path
) -> Upload:
    """Pack the pages that `write_feedback` has just written."""
    if path.exists() and not path.read_bytes().endswith(_ZIP_MARK):
        raise ValueError(f"{path} exists and is not a zip of feedback; choose another --out")
    where = "Re-Upload Submissions" if platform == "canvas" else "Upload multiple feedback files"
    upload = Upload(f"On the assignment's page in {platform.title()}: {where}.")
    numbers = {who: n for n, who in folder.register().chapter(chapter).participants.items()}
    graded = [each for each in everyone if each.status in ("graded", "unreadable")]
    files, verdicts = {}, defaultdict(set)
    for each in graded:
        verdicts[each.origin.upload].add((each.score, *each.comments.items()))
    for standing in graded:
        page = folder.feedback_page(chapter, standing.student).read_text(encoding="utf-8")
        if platform == "canvas":
            file = _for_canvas(standing, chapter, page)
            why = (
                "no upload of theirs to Canvas is known; collect its zip, or send the page yourself"
            )
            if file and len(verdicts[standing.origin.upload]) > 1:
                file, why = (
                    None,
                    "Canvas would show it to their group, whose marks differ",
                )
        else:
            number = numbers.get(standing.student)
            word = _word(standing.name or standing.student)
            name = f"{word}_{number}_assignsubmission_file/{chapter}_feedback.html"
            file = (name, page.encode()) if number else None
            why = (
                "Moodle's number for them is not known; collect with its worksheet as the --roster"
            )
        if file:
            files[file[0]] = file[1]
            upload.students += 1
        else:
            upload.left_out.append((standing, why))
    _require_somebody(upload)
    folder.write_result(path, _zipped(files, _ZIP_MARK))
    return upload


def _for_canvas(standing: Standing, chapter: str, page: str) -> tuple[str, bytes] | None:
    """Canvas hands a file back under the name that the student gave theirs, whatever it holds.

    So the feedback has to be the same kind of file as theirs.
    """
    origin = standing.origin
    if origin.platform != "canvas" or not origin.upload:
        return None
    # A group's members get one name, and Canvas returns that file to them all.
    sender = (
        f"anon_{origin.number}"
        if origin.name == "anon"
        else f"{_word(origin.name)}_{origin.number}"
    )
    name, suffix = f"{sender}_{origin.upload}_feedback", origin.suffix.lower()
    if suffix == ".zip":
        return f"{name}.zip", _zipped({f"{chapter}_feedback.html": page.encode()})
    if suffix == ".ipynb":
        output = {"output_type": "display_data", "metadata": {}, "data": {"text/html": _body(page)}}
        cell: dict[str, object] = {
            "cell_type": "code",
            "id": "feedback",
            "source": "",
            "execution_count": None,
        }
        cell |= {"metadata": {"jupyter": {"source_hidden": True}}, "outputs": [output]}
        notebook = {"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
        return f"{name}.ipynb", json.dumps(notebook).encode()
    return f"{name}.html", page.encode()


def _body(page: str) -> str:
    return page.partition("<body>")[2].rpartition("</body>")[0]


def _word(name: str) -> str:
    """A name that neither platform can mistake for one of the numbers that follow it."""
    letters = re.sub(r"[^a-z]", "", name.lower())[:40]
    return letters if letters not in ("", "anon") else "student"


def _zipped(files: dict[str, bytes], comment: bytes = b"") -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = comment
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def _require_somebody(upload: Upload) -> None:
    if not upload.students:
        reasons = [f"For {each.student}, {why}" for each, why in upload.left_out]
        reason = next(iter(reasons), "Nobody is graded yet; run `detcourse class grade`")
        raise ValueError(f"there is nothing to upload. {reason}")
