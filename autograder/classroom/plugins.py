"""What a class's nbgrader_config.py gives to `nbgrader autograde`, `export` and formgrader."""

import contextlib
import fnmatch
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from nbconvert.exporters import NotebookExporter
from nbgrader.api import Gradebook
from nbgrader.converters import Autograde, BaseConverter, NbGraderException
from nbgrader.plugins import ExportPlugin

from autograder.classroom.folder import ClassFolder
from autograder.grading.autograde import grade_chapter
from autograder.reporting.export import export_marks

_STOCK_EXPORT = "use --exporter=nbgrader.plugins.CsvExportPlugin"


class SafeAutograde(NotebookExporter):
    """Takes over from nbgrader's loop for this course's chapters.

    Formgrader's button names the `Autograde` class outright, and that class trips on a file's name
    or encoding before any preprocessor runs. Its exporter is the one configurable thing that it
    builds before the loop, so this is where the loop is replaced.
    """

    def __init__(self, *, parent: Autograde, **options: Any) -> None:
        super().__init__(parent=parent, **options)
        take_over(parent, _autograde)


def take_over(
    converter: BaseConverter, step: Callable[[BaseConverter, ClassFolder, str], None]
) -> None:
    """Have `step` do the converter's work, if it was asked for chapters of this course."""

    def run() -> None:
        with _refusing(converter):
            for chapter in chapters:
                step(converter, folder, chapter)

    with _refusing(converter):
        folder = ClassFolder(Path(converter.coursedir.root), converter.config)
    if chapters := fnmatch.filter(folder.chapters(), converter.coursedir.assignment_id):
        converter.convert_notebooks = run


def _autograde(converter: BaseConverter, folder: ClassFolder, chapter: str) -> None:
    excluded = converter.coursedir.student_id_exclude.split(",")
    students = fnmatch.filter(folder.submitters(chapter), converter.coursedir.student_id)
    students = [student for student in students if student not in excluded]
    tally = grade_chapter(folder, chapter, students=students, force=converter.force)
    counts = len(tally.graded), len(tally.unchanged)
    converter.log.info("%s: %d graded, %d unchanged", chapter, *counts)
    for standing in tally.everyone:
        if standing.student in students and standing.open_notes:
            converter.log.warning("%s: %s", standing.student, "; ".join(standing.open_notes))


@contextlib.contextmanager
def _refusing(converter: BaseConverter) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        converter.log.error("%s", error)
        raise NbGraderException(str(error)) from None


class SpreadsheetExport(ExportPlugin):
    """`detcourse class export`, for every chapter that somebody has handed in."""

    def export(self, gradebook: Gradebook) -> None:
        folder = ClassFolder(Path(self.parent.coursedir.root), self.config)
        names = [str(name) for name in self.assignment]
        chapters = names or [name for name in folder.chapters() if folder.submitters(name)]
        if theirs := set(names) - set(folder.chapters()):
            self.log.error(
                "%s is not one of this course's chapters: %s", min(theirs), _STOCK_EXPORT
            )
            raise SystemExit(1)
        path = Path(self.to or "grades.csv")
        others = {each.name for each in gradebook.assignments} - set(folder.chapters())
        if others and not names:
            self.log.warning("Left out %s: %s", ", ".join(sorted(others)), _STOCK_EXPORT)
        self.log.info("Exporting grades to %s", path)
        export_marks(folder, chapters or folder.chapters(), path, [str(id) for id in self.student])
