"""What a class's nbgrader_config.py gives to `nbgrader generate_feedback` and its button."""

from typing import Any

from nbconvert.exporters import HTMLExporter
from nbgrader.converters import BaseConverter

from autograder.classroom.folder import ClassFolder
from autograder.classroom.plugins import take_over
from autograder.reporting.feedback import write_feedback


class FeedbackExporter(HTMLExporter):
    """Takes over from nbgrader's loop for this course's chapters, as `SafeAutograde` does."""

    def __init__(self, *, parent: BaseConverter, **options: Any) -> None:
        super().__init__(parent=parent, **options)
        take_over(parent, _feedback)


def _feedback(converter: BaseConverter, folder: ClassFolder, chapter: str) -> None:
    students = converter.coursedir.student_id
    if folder.submitters(chapter):
        for standing in write_feedback(folder, chapter, students=students):
            if standing.status == "not graded" and students in ("*", standing.student):
                converter.log.warning("%s has no page until they are graded", standing.student)
