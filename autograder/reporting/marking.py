"""The page on which a submission is marked by hand: written answers first, beside their rubric.

It is put together for each request, so the rubric is in no file that could reach a student.
"""

import re
from pathlib import Path
from typing import Any

import nbformat
from markupsafe import escape
from nbconvert.exporters import HTMLExporter
from nbformat import NotebookNode
from traitlets.config import Config

from autograder.classroom.folder import ClassFolder
from autograder.grading.autograded import question_text
from autograder.grading.totals import standings
from autograder.reporting.markdown import inert, safe_html

_TEMPLATE = Path(__file__).with_name("templates") / "marking.html.j2"


def marking_page(folder: ClassFolder, config: Config, resources: dict[str, Any]) -> str:
    """`config` and `resources` are what formgrader would have made its own page with."""
    chapter, student = resources["assignment_id"], resources["student"]
    master = folder.master(chapter)
    (standing,) = standings(folder, master, [student])
    notebook = nbformat.read(folder.notebook("autograded", chapter, student), as_version=4)
    guides = {_name(cell): cell.source for cell in folder.source(chapter).cells}

    questions, others = [], []
    for number, cell in enumerate(notebook.cells):
        if _name(cell) in master.questions:
            if cell.cell_type == "markdown":
                guide = re.sub(r"=== (BEGIN|END) [A-Z ]+ ===", "", guides[_name(cell)])
                model, _, rubric = guide.partition("**Rubric.**")
                cell.source = inert(cell.source)
                cell.metadata.guide = {
                    "question": safe_html(question_text(notebook.cells, number)),
                    "rubric": rubric
                    and safe_html(re.sub(r"(?<=\.)\s+(?=\d+ points?\b)", "\n\n", rubric)),
                    "model": safe_html(model),
                }
            questions.append(cell)
        elif "added_by_student" in cell.metadata or _is_marked(cell):
            others.append(cell)
    notebook.cells = questions + others

    # Formgrader's templates escape nothing, and a roster's names are other people's text.
    names = {key: escape(resources[key] or "") for key in ("student", "first_name", "last_name")}
    extras = {"standing": standing, "most": sum(master.points.values())}
    exporter = HTMLExporter(
        config=config, template_file=_TEMPLATE.name, extra_template_paths=[str(_TEMPLATE.parent)]
    )
    return exporter.from_notebook_node(notebook, resources | names | extras)[0]


def _name(cell: NotebookNode) -> str | None:
    return cell.metadata.get("nbgrader", {}).get("grade_id")


def _is_marked(cell: NotebookNode) -> bool:
    return any(cell.metadata.get("nbgrader", {}).get(role) for role in ("solution", "grade"))
