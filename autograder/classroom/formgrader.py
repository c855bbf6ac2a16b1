"""Make formgrader show the totals of `standings`, and a page that is quick to mark.

Formgrader adds up marks by itself, without penalties, and has no setting for that or for its pages.
So a class's nbgrader_config.py wraps the three members through which its handlers get them.
"""

import functools
import statistics
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

from nbgrader.server_extensions.formgrader.base import BaseHandler

from autograder.classroom.folder import SETTINGS, ClassFolder
from autograder.grading.totals import Standing, standings
from autograder.reporting.marking import marking_page

Row = dict[str, Any]


@functools.cache
def extend_formgrader() -> None:
    api, exporter, render = BaseHandler.api.fget, BaseHandler.exporter.fget, BaseHandler.render
    script = resources.files(__package__).joinpath("formgrader.js").read_text(encoding="utf-8")

    def with_script(handler: BaseHandler, name: str, **values: Any) -> str:
        return render(handler, name, **values).replace(
            "</body>", f"<script>{script}</script></body>"
        )

    BaseHandler.api = property(lambda handler: _wrapped(_Api, handler, api(handler)))
    BaseHandler.exporter = property(lambda handler: _wrapped(_Exporter, handler, exporter(handler)))
    BaseHandler.render = with_script


def _wrapped(wrapper: Callable[[ClassFolder, Any], Any], handler: BaseHandler, stock: Any) -> Any:
    """One server can show several courses, and the others stay as they are."""
    root = Path(handler.coursedir.root)
    return wrapper(ClassFolder(root), stock) if (root / SETTINGS).exists() else stock


class _Exporter:
    def __init__(self, folder: ClassFolder, stock: Any) -> None:
        self.folder, self.stock = folder, stock

    def from_filename(self, filename: str, resources: Row) -> tuple[str, Row]:
        if resources["assignment_id"] not in self.folder.chapters():
            return self.stock.from_filename(filename, resources=resources)
        return marking_page(self.folder, self.stock.config, resources), resources


class _Api:
    """nbgrader's `NbGraderAPI`, with every total of this course's chapters put right."""

    def __init__(self, folder: ClassFolder, stock: Any) -> None:
        self.folder, self.stock = folder, stock

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stock, name)

    def _standings(self, chapter: str, student: str | None = None) -> dict[str, Standing]:
        if chapter not in self._chapters or not self.folder.submitters(chapter):
            return {}
        found = standings(self.folder, self.folder.master(chapter), [student] if student else None)
        return {each.student: each for each in found}

    @functools.cached_property
    def _chapters(self) -> list[str]:
        return self.folder.chapters()

    def _mended(self, rows: list[Row], chapter: str, student: str | None = None) -> list[Row]:
        found = self._standings(chapter, student)
        for row in rows:
            if standing := found.get(row["student"]):
                row |= {"score": standing.score, "status": standing.status}
                row |= {"has_score": standing.has_score, "penalty": standing.penalty}
                row["notes"] = standing.open_notes
                if "autograded" in row:
                    row["autograded"] &= standing.status != "not graded"
        return rows

    def get_submissions(self, chapter: str) -> list[Row]:
        return self._mended(self.stock.get_submissions(chapter), chapter)

    def get_submission(self, chapter: str, student: str) -> Row | None:
        row = self.stock.get_submission(chapter, student)
        return row and self._mended([row], chapter, student)[0]

    def get_notebook_submissions(self, chapter: str, notebook: str) -> list[Row]:
        return self._mended(self.stock.get_notebook_submissions(chapter, notebook), chapter)

    def get_student_submissions(self, student: str) -> list[Row]:
        rows = self.stock.get_student_submissions(student)
        return [self._mended([row], row["name"], student)[0] for row in rows]

    def get_student_notebook_submissions(self, student: str, chapter: str) -> list[Row]:
        rows = self.stock.get_student_notebook_submissions(student, chapter)
        return self._mended(rows, chapter, student)

    def get_students(self) -> list[Row]:
        return self._over_the_term(self.stock.get_students())

    def get_student(self, student: str) -> Row | None:
        row = self.stock.get_student(student)
        return row and self._over_the_term([row], student)[0]

    def _over_the_term(self, rows: list[Row], student: str | None = None) -> list[Row]:
        for chapter in self._chapters:
            found = self._standings(chapter, student)
            for row in rows:
                if each := found.get(row["id"]):
                    row["score"] += (each.score if each.has_score else 0) - each.raw_score
        return rows

    def get_assignments(self) -> list[Row]:
        return [self._averaged(row, row["name"]) for row in self.stock.get_assignments()]

    def get_assignment(self, chapter: str) -> Row | None:
        row = self.stock.get_assignment(chapter)
        return row and self._averaged(row, chapter)

    def get_notebooks(self, chapter: str) -> list[Row]:
        return [self._averaged(row, chapter) for row in self.stock.get_notebooks(chapter)]

    def _averaged(self, row: Row, chapter: str) -> Row:
        scores = [each.score for each in self._standings(chapter).values() if each.has_score]
        return row | {"average_score": statistics.mean(scores)} if scores else row

    def release_feedback(self, chapter: str, student: str | None = None) -> Row:
        """Write the pages again first: a mark may have changed since."""
        if chapter in self._chapters:
            written = self.stock.generate_feedback(chapter, student)
            if not written["success"]:
                return written
        return self.stock.release_feedback(chapter, student)
