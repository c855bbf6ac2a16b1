"""A student's feedback: one small page, made by nbgrader's `generate_feedback`."""

import itertools
import logging
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup
from nbconvert.exporters import Exporter, HTMLExporter
from nbformat import NotebookNode
from nbgrader.api import Gradebook
from nbgrader.converters import GenerateFeedback, NbGraderException
from nbgrader.preprocessors import GetGrades
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from autograder.classroom.folder import ClassFolder, Progress, quietly
from autograder.grading.totals import Standing, having, standings
from autograder.reporting.markdown import inert, safe_html
from autograder.reporting.pages import template


@dataclass
class _Card:
    """One exercise or written question."""

    name: str
    answer: Markup = field(default_factory=Markup)
    question: Markup = field(default_factory=Markup)
    status: str = "written"
    message: str = ""
    printed: str = ""
    comment: str = ""
    score: float = 0.0
    points: float | None = None  # None for an exercise that was dropped

    def paragraphs(self) -> Iterator[tuple[bool, str]]:
        """The message's parts, each with whether it is a block of values and not a sentence."""
        for is_values, lines in itertools.groupby(self.message.splitlines(), _is_values):
            block = list(lines)
            for text in [textwrap.dedent("\n".join(block))] if is_values else block:
                yield is_values, text


def _is_values(line: str) -> bool:
    return line.startswith(("    ", "at: "))


class FeedbackExporter(HTMLExporter):
    """Shows the answers and their marks, where nbgrader would repeat the whole chapter."""

    def from_notebook_node(  # type: ignore[override]
        self, nb: NotebookNode, resources: dict[str, Any] | None = None, **options: Any
    ) -> tuple[str, dict[str, Any]]:
        if "detcourse_marked" not in nb.metadata:
            return super().from_notebook_node(nb, resources, **options)
        nb, resources = Exporter.from_notebook_node(self, nb, resources, **options)
        page = template("feedback.html").render(
            title=nb.metadata.detcourse_marked.title,
            marks=resources["nbgrader"],
            summary=nb.metadata.detcourse_marked,
            cards=_cards(nb, _unmarked(resources["nbgrader"])),
            troubles=list(_troubles(nb)),
        )
        return page, resources


def _unmarked(where: dict[str, Any]) -> set[str]:
    """The written answers that nobody has marked. nbgrader's own score for them is 0."""
    with Gradebook(where["db_url"]) as gradebook:
        ids = where["notebook"], where["assignment"], where["student"]
        grades = gradebook.find_submission_notebook(*ids).grades
        return {
            each.name for each in grades if each.auto_score is None and each.manual_score is None
        }


def _cards(notebook: NotebookNode, unmarked: set[str]) -> list[_Card]:
    cards: dict[str, _Card] = {}
    prose = ""
    for cell in notebook.cells:
        marks = cell.metadata.get("nbgrader", {})
        if not (marks.get("solution") or marks.get("grade") or marks.get("task")):
            if cell.cell_type == "markdown" and "added_by_student" not in cell.metadata:
                heading = re.match(r"#.*", cell.source)  # a question is all that follows one
                prose = cell.source[heading.end() :] if heading else f"{prose}\n\n{cell.source}"
            continue
        is_test = not (marks.get("solution") or marks.get("task"))
        name = marks.grade_id.removeprefix("test_") if is_test else marks.grade_id
        card = cards.setdefault(name, _Card(name))
        if is_test:
            card.status, card.message = notebook.metadata.detcourse_marked.findings[name]
        elif cell.cell_type == "code":
            card.answer = _code(cell.source)
            card.printed = _stream(cell, "stdout")
        else:
            card.question = Markup(safe_html(prose))
            card.answer = Markup(inert(cell.source))
        prose = ""
        if marks.get("comment") and not is_test:
            card.comment = marks.comment
        if "points" in marks:
            card.score, card.points = marks.score, marks.points
            card.status = "unmarked" if name in unmarked and not is_test else card.status
    return [card for card in cards.values() if card.points is not None]


def _troubles(notebook: NotebookNode) -> Iterator[tuple[Markup, str]]:
    """The cells that the student added in which something went wrong."""
    for cell in notebook.cells:
        if "added_by_student" in cell.metadata and (errors := _stream(cell, "stderr")):
            yield _code(cell.source[:1500]), errors


def _stream(cell: NotebookNode, name: str) -> str:
    return "".join(output.text for output in cell.get("outputs", []) if output.get("name") == name)


def _code(source: str) -> Markup:
    return Markup(highlight(source, PythonLexer(), HtmlFormatter(nowrap=True)))


class _Converter(GenerateFeedback):
    def init_notebooks(self) -> None:
        """Keep the `assignments` that it was given. autograded/ may hold others that are stale."""


def write_feedback(
    folder: ClassFolder, chapter: str, progress: Progress = quietly
) -> list[Standing]:
    """Write feedback/STUDENT/CHAPTER/CHAPTER.html for everyone who has been graded."""
    everyone = standings(folder, folder.master(chapter))
    graded = having(everyone, "graded", "unreadable")
    log = logging.getLogger(__name__)
    log.setLevel(logging.ERROR)
    converter = _Converter(coursedir=folder.coursedir, config=folder.config, log=log, force=True)
    paths = [folder.notebook("autograded", chapter, each.student) for each in graded]
    converter.assignments = {str(path.parent): [str(path)] for path in paths}
    converter.preprocessors = [GetGrades]
    steps = iter(progress(graded, len(graded)))
    converter.pre_convert_hook = lambda **_: next(steps, None)
    try:
        converter.start()
    except NbGraderException as error:
        raise ValueError(f"nbgrader could not write all the feedback. {error}") from None
    next(steps, None)
    return everyone
