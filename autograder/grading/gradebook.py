"""Write automatic marks to nbgrader's gradebook. What was given by hand is never changed."""

import contextlib

from nbgrader.api import (
    Comment,
    Grade,
    Gradebook,
    MissingEntry,
    Notebook,
    Student,
    SubmittedAssignment,
    SubmittedNotebook,
)

from autograder.grading.autograded import LOST
from autograder.grading.intake import Intake
from autograder.grading.master import Master
from autograder.grading.records import Record


def enter_chapter(gradebook: Gradebook, master: Master) -> Notebook:
    """Bring the gradebook's cells and points into line with the master's.

    nbgrader cannot remove a cell that has marks, so one that was dropped is worth 0.
    """
    chapter = master.chapter
    gradebook.update_or_create_assignment(chapter)
    notebook = gradebook.update_or_create_notebook(chapter, chapter)
    graded = {cell.name: cell for cell in notebook.grade_cells + notebook.task_cells}
    for name, cell in graded.items():
        cell.max_score = master.points.get(name, 0.0)
    for slot in master.having("test") + master.having("question"):
        if slot.cell.grade_id not in graded:
            details = {"max_score": slot.points, "cell_type": slot.cell.kind}
            gradebook.add_grade_cell(slot.cell.grade_id, chapter, chapter, **details)
    answers = {slot.cell.grade_id for slot in master.having("answer") + master.having("question")}
    for name in answers - {cell.name for cell in notebook.solution_cells + notebook.task_cells}:
        gradebook.add_solution_cell(name, chapter, chapter)
    gradebook.db.commit()
    return notebook


class MarkWriter:
    def __init__(self, gradebook: Gradebook, master: Master) -> None:
        self.gradebook = gradebook
        self.master = master
        notebook = enter_chapter(gradebook, master)
        self.assignment_id, self.notebook_id = notebook.assignment_id, notebook.id
        self.graded = {cell.id: cell.name for cell in notebook.grade_cells + notebook.task_cells}
        self.answers = {
            cell.id: cell.name for cell in notebook.solution_cells + notebook.task_cells
        }

    def write(self, student: str, intake: Intake, record: Record, earlier: Record | None) -> None:
        """Record one submission, in one transaction."""
        session = self.gradebook.db
        notebook = self._submitted_notebook(student)
        notebook.assignment.timestamp = intake.timestamp
        lost = intake.rebuilt.lost if intake.rebuilt else []
        grades = {grade.cell_id: grade for grade in notebook.grades}
        comments = {comment.cell_id: comment for comment in notebook.comments}

        for cell_id, cell_name in self.graded.items():
            grade = grades.get(cell_id) or Grade(cell_id=cell_id, notebook=notebook)
            name = (
                cell_name if cell_name in self.master.questions else cell_name.removeprefix("test_")
            )
            if name in self.master.questions:
                grade.auto_score = None if name in record.answers or name in lost else 0.0
            else:
                grade.auto_score = record.points[name] if record.passed(name) else 0.0
            if grade.manual_score is None:
                grade.needs_manual_grade = grade.auto_score is None
            elif earlier is None or earlier.basis(name) != record.basis(name):
                grade.needs_manual_grade = True  # the mark stays until somebody resolves it
            session.add(grade)

        for cell_id, name in self.answers.items():
            comment = comments.get(cell_id) or Comment(cell_id=cell_id, notebook=notebook)
            blank = LOST if name in lost else "No response."
            comment.auto_comment = None if name in record.answers else blank
            session.add(comment)
        session.commit()

    def _submitted_notebook(self, student: str) -> SubmittedNotebook:
        """Find it or add it. `Gradebook.add_submission` would commit one that has no marks yet."""
        chapter, session = self.master.chapter, self.gradebook.db
        with contextlib.suppress(MissingEntry):
            return self.gradebook.find_submission_notebook(chapter, chapter, student)
        if session.get(Student, student) is None:
            session.add(Student(id=student))
        ids = {"assignment_id": self.assignment_id, "student_id": student}
        submission = session.query(SubmittedAssignment).filter_by(**ids).one_or_none()
        submission = submission or SubmittedAssignment(**ids)
        notebook = SubmittedNotebook(notebook_id=self.notebook_id, assignment=submission)
        session.add(notebook)
        return notebook
