"""A student's feedback: one small page of their answers, marks and comments."""

import fnmatch
import itertools
import json
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

import nbformat
from markupsafe import Markup
from nbformat import NotebookNode
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from autograder.classroom.folder import ClassFolder, Progress, quietly, write_whole
from autograder.grading.autograded import question_text
from autograder.grading.intake import RECEIPTS
from autograder.grading.master import Master
from autograder.grading.totals import Standing, having, settle
from autograder.reporting.markdown import inert, safe_html
from autograder.reporting.pages import template


@dataclass
class _Card:
    """One exercise or written question."""

    name: str
    answer: Markup = field(default_factory=Markup)
    question: Markup = field(default_factory=Markup)
    status: str = "unfinished"
    message: str = ""
    printed: str = ""
    comment: Markup = field(default_factory=Markup)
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


def write_feedback(
    folder: ClassFolder, chapter: str, progress: Progress = quietly, students: str = "*"
) -> list[Standing]:
    """Write feedback/STUDENT/CHAPTER/CHAPTER.html for everyone graded, and remove any other.

    `students` is a pattern of ids, as nbgrader's commands take.
    """
    master = folder.master(chapter)
    with folder.locked():
        everyone = settle(folder, master)
        current = {each.student for each in everyone if each.status in ("graded", "unreadable")}
        pages = {path.name for path in folder.path("feedback", ".").glob("*")}
        folder.discard_feedback(chapter, pages - current)
        graded = having(everyone, "graded", "unreadable")
        excluded = set(folder.coursedir.student_id_exclude.split(","))
        chosen = [
            each
            for each in graded
            if fnmatch.fnmatchcase(each.student, students) and each.student not in excluded
        ]
        for standing in progress(chosen, len(chosen)):
            page = folder.feedback_page(chapter, standing.student)
            write_whole(page, feedback_page(folder, master, standing))
            for name in RECEIPTS:
                if (
                    receipt := folder.path("autograded", chapter, standing.student) / name
                ).exists():
                    write_whole(page.with_name(name), receipt.read_bytes())
    return everyone


def feedback_page(folder: ClassFolder, master: Master, standing: Standing) -> str:
    path = folder.notebook("autograded", master.chapter, standing.student)
    try:
        notebook = nbformat.from_dict(json.loads(path.read_bytes()))
        summary = notebook.metadata.detcourse_marked
    except (FileNotFoundError, ValueError, AttributeError):
        raise ValueError(f"{path} is gone or damaged; `detcourse class grade` remakes it") from None
    return template("feedback.html").render(
        summary=summary,
        standing=standing,
        most=sum(master.points.values()),
        cards=_cards(notebook, master, standing),
        troubles=list(_troubles(notebook)),
    )


def _cards(notebook: NotebookNode, master: Master, standing: Standing) -> list[_Card]:
    cards: dict[str, _Card] = {}
    for number, cell in enumerate(notebook.cells):
        marks = cell.metadata.get("nbgrader", {})
        if not (marks.get("solution") or marks.get("grade") or marks.get("task")):
            continue
        is_test = not (marks.get("solution") or marks.get("task"))
        name = marks.grade_id.removeprefix("test_") if is_test else marks.grade_id
        card = cards.setdefault(name, _Card(name))
        if is_test:
            card.status, card.message = notebook.metadata.detcourse_marked.findings[name]
        elif cell.cell_type == "code":
            card.answer = _code("".join(cell.source))
            card.printed = _stream(cell, "stdout")
        else:
            card.question = Markup(safe_html(question_text(notebook.cells, number)))
            card.answer = Markup(inert("".join(cell.source)))
        if name in standing.comments:
            card.comment = Markup(safe_html(standing.comments[name]))
        if marks.grade_id in master.points:
            card.score = standing.marks.get(marks.grade_id, 0.0)
            card.points = master.points[marks.grade_id]
            if marks.grade_id in standing.waiting:
                card.status = "unmarked"
            elif marks.grade_id in standing.by_hand:
                card.status = "by_hand"
            elif not is_test:
                card.status = "unfinished"
    return [card for card in cards.values() if card.points is not None]


def _troubles(notebook: NotebookNode) -> Iterator[tuple[Markup, str]]:
    """The cells that the student added in which something went wrong."""
    for cell in notebook.cells:
        if "added_by_student" in cell.metadata and (errors := _stream(cell, "stderr")):
            yield _code("".join(cell.source)[:1500]), errors


def _stream(cell: NotebookNode, name: str) -> str:
    return "".join(
        "".join(output.text) for output in cell.get("outputs", []) if output.get("name") == name
    )


def _code(source: str) -> Markup:
    return Markup(highlight(source, PythonLexer(), HtmlFormatter(nowrap=True)))
