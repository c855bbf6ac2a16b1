"""Where every student stands in one chapter: what the summary, export and report are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from nbgrader.api import BaseCell, Grade, Gradebook, SubmittedAssignment, SubmittedNotebook

from autograder.classroom.folder import ClassFolder
from autograder.classroom.lateness import apply_penalties
from autograder.grading.examiner import Finding
from autograder.grading.intake import files_digest
from autograder.grading.master import Master
from autograder.grading.records import load_record

Status = Literal["graded", "unreadable", "missing", "not graded"]


@dataclass
class Standing:
    student: str
    status: Status = "missing"
    first_name: str = ""
    last_name: str = ""
    email: str = ""
    lms_user_id: str = ""
    duedate: datetime | None = None
    timestamp: datetime | None = None
    marks: dict[str, float] = field(default_factory=dict)  # by the name of the graded cell
    penalty: float = 0.0
    unmarked: int = 0  # written answers that wait for a hand
    by_hand: bool = False
    findings: dict[str, Finding] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def has_score(self) -> bool:
        """Whether a number means anything. A missing or unreadable file is not a zero."""
        return self.status == "graded" or (self.status == "unreadable" and self.by_hand)

    @property
    def raw_score(self) -> float:
        return sum(self.marks.values())

    @property
    def score(self) -> float:
        return max(self.raw_score - self.penalty, 0.0)


def standings(folder: ClassFolder, master: Master) -> list[Standing]:
    chapter, found = master.chapter, {}
    with folder.gradebook() as gradebook:
        assignment = gradebook.update_or_create_assignment(chapter)
        apply_penalties(gradebook, folder.lateness, chapter)
        for student in gradebook.students:
            details = student.first_name, student.last_name, student.email, student.lms_user_id
            found[student.id] = standing = Standing(student.id, duedate=assignment.duedate)
            standing.first_name, standing.last_name, standing.email, standing.lms_user_id = (
                detail or "" for detail in details
            )
        for submission in assignment.submissions:
            standing = found[submission.student_id]
            standing.status = "not graded"
            standing.duedate, standing.timestamp = submission.duedate, submission.timestamp
        _add_marks(gradebook, master, assignment.id, found)

    edition = folder.edition(master)
    for name in folder.submitters(chapter):
        found.setdefault(name, Standing(name)).status = "not graded"
    for standing in found.values():
        if standing.status == "not graded":
            _add_record(folder, chapter, edition, standing)
    return [found[name] for name in sorted(found)]


def having(everyone: Sequence[Standing], *statuses: Status) -> list[Standing]:
    """Those with one of these statuses, which grading gives. It is an error if there are none."""
    if found := [each for each in everyone if each.status in statuses]:
        return found
    raise ValueError("no notebook of this chapter is graded yet; run `detcourse class grade` first")


def _add_marks(
    gradebook: Gradebook, master: Master, assignment_id: str, found: dict[str, Standing]
) -> None:
    rows = (
        gradebook.db.query(
            SubmittedAssignment.student_id,
            SubmittedNotebook.late_submission_penalty,
            BaseCell.name,
            Grade.score,
            Grade.manual_score,
            Grade.needs_manual_grade,
        )
        .select_from(Grade)
        .join(Grade.cell)
        .join(Grade.notebook)
        .join(SubmittedNotebook.assignment)
        .filter(SubmittedAssignment.assignment_id == assignment_id)
        .order_by(BaseCell.name)
    )
    for student, penalty, cell, score, manual_score, needs_a_hand in rows:
        standing = found[student]
        standing.marks[cell], standing.penalty = score, penalty or 0.0
        standing.by_hand |= manual_score is not None
        standing.unmarked += needs_a_hand and manual_score is None
        name = cell.removeprefix("test_")
        if cell not in master.points:
            if manual_score:
                standing.notes.append(f"{name} was dropped, but its mark by hand still counts")
        elif needs_a_hand and manual_score is not None:
            standing.notes.append(
                f"the answer, result or points of {name} changed after it was marked by hand"
            )


def _add_record(folder: ClassFolder, chapter: str, edition: str, standing: Standing) -> None:
    record = load_record(folder, chapter, standing.student)
    submitted = folder.path("submitted", chapter, standing.student)
    if record is None or not standing.marks:
        return
    if not submitted.is_dir():
        standing.notes.append("the submitted files are gone")
    elif record.files != files_digest(submitted):
        standing.notes.append("handed in again since it was graded")
        return
    if record.edition != edition:
        standing.notes.append("graded before the chapter or its checks changed")
    standing.status = "unreadable" if record.unreadable else "graded"
    standing.notes = [*filter(None, [record.unreadable]), *record.notes, *standing.notes]
    standing.findings = record.findings
