"""Make the solution notebook and the student notebook from a lesson.

A lesson is a jupytext Markdown file. An option on a cell says what the cell is; docs/authors.md
describes each. A code cell without one is a demo.
"""

import ast
import copy
import hashlib
import inspect
import pkgutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jupytext
import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from nbgrader import preprocessors

from autograder.checks.notebook import DEMO_MARK
from autograder.exercises import find_exercise
from autograder.grading.notebooks import NOTEBOOK_FORMAT
from detcourse.course import notebook_path
from detcourse.lectures.slide_types import with_slide_types

PUBLIC_SEED = 1
"""The hidden tests' seed under stock nbgrader. A class folder has a secret one of its own."""

_OPTIONS = {"setup", "show", "exercise", "question", "points", "demo", "figure", "quick"}
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def build(root: Path, chapters: Sequence[str] = ()) -> dict[Path, str]:
    """The text of each generated notebook, by its path: for `chapters`, or for every lesson."""
    lessons = [root / "lessons" / f"{chapter}.md" for chapter in chapters]
    lessons = lessons or sorted((root / "lessons").glob("*.md"))
    if not lessons:
        raise ValueError(f"there are no lessons in {root / 'lessons'}; build from a checkout")
    files = {}
    for lesson in lessons:
        solution = solution_notebook(lesson)
        for folder, notebook in ("solutions", solution), ("notebooks", student_notebook(solution)):
            files[notebook_path(root / folder, lesson.stem)] = nbformat.writes(notebook) + "\n"
    return files


def solution_notebook(lesson: Path) -> NotebookNode:
    text = lesson.read_text(encoding="utf-8-sig")
    source = jupytext.reads(text, {"extension": ".md", "split_at_heading": True})
    try:
        cells = [cell for original in source.cells for cell in _expand(original)]
    except ValueError as error:
        raise ValueError(f"{lesson.name}: {error}") from None

    names = [cell.metadata.exercise for cell in source.cells if "exercise" in cell.metadata]
    listed = "".join(f'    "{name}",\n' for name in names)
    cells.append(_demo(f"autograder.progress(\n{listed})", "where you stand", folded=True))
    cells = with_slide_types(cells)
    for number, cell in enumerate(cells):
        cell.id = hashlib.sha256(f"{lesson.stem} {number}".encode()).hexdigest()[:8]
    metadata = {
        "kernelspec": _KERNEL,
        "language_info": {"name": "python"},
        "detcourse": {"format": NOTEBOOK_FORMAT, "chapter": lesson.stem},
    }
    return new_notebook(cells=cells, metadata=nbformat.from_dict(metadata))


def student_notebook(solution: NotebookNode) -> NotebookNode:
    """Take the steps of `nbgrader generate_assignment` that need no gradebook."""
    notebook = copy.deepcopy(solution)
    resources: dict[str, Any] = {}
    for step in (
        preprocessors.LockCells,
        preprocessors.ClearSolutions,
        preprocessors.ClearHiddenTests,
        preprocessors.ComputeChecksums,
        preprocessors.CheckCellMetadata,
    ):
        notebook, resources = step().preprocess(notebook, resources)
    return notebook


def _expand(cell: NotebookNode) -> Iterator[NotebookNode]:
    options = {key: value for key, value in cell.metadata.items() if key != "lines_to_next_cell"}
    if unknown := options.keys() - _OPTIONS:
        raise ValueError(f"unknown cell option {', '.join(sorted(unknown))}")
    if (name := options.get("exercise") or options.get("question")) and "points" not in options:
        raise ValueError(f"{name} needs points=")

    if "question" in options:
        answer = new_markdown_cell(
            f"=== BEGIN SOLUTION ===\n\n{cell.source}\n\n=== END SOLUTION ==="
        )
        yield _graded(answer, options["question"], solution=True, points=options["points"])
    elif cell.cell_type == "markdown":
        yield new_markdown_cell(cell.source)
    elif "exercise" in options:
        yield from _exercise(options["exercise"], options["points"], cell.source)
    elif "setup" in options:
        source = f"{cell.source}\n\nautograder.skip_demos_when_graded()"
        yield _graded(new_code_cell(source), "setup")
    elif "show" in options:
        shown = pkgutil.resolve_name(options["show"])
        yield _graded(new_code_cell(inspect.getsource(shown).rstrip()), f"show_{shown.__name__}")
    else:
        title = options.get("figure") or options.get("demo")
        demo = _demo(cell.source, title, folded="figure" in options)
        if "quick" in options:
            demo.metadata.detcourse = {"quick": options["quick"]}
        yield demo


def _exercise(name: str, points: int, answer: str) -> Iterator[NotebookNode]:
    reference = find_exercise(name).reference
    if not answer.strip():
        if reference is None or not reference.__module__.startswith("course_lib."):
            raise ValueError(f"course_lib has no {name}, so its cell must hold the answer")
        answer = inspect.getsource(reference)
    yield _graded(new_code_cell(_mark_solution(name, answer)), name, solution=True)
    tests = (
        f'autograder.run_tests("{name}", {name})\n'
        "### BEGIN HIDDEN TESTS\n"
        f'autograder.run_tests("{name}", {name}, seed={PUBLIC_SEED})\n'
        "### END HIDDEN TESTS"
    )
    yield _graded(new_code_cell(tests), f"test_{name}", points=points)


def _mark_solution(name: str, source: str) -> str:
    """Put everything after the function's docstring between nbgrader's markers."""
    match ast.parse(source).body:
        case [ast.FunctionDef() as function] if function.name == name and ast.get_docstring(
            function
        ):
            lines, end = source.rstrip().splitlines(), function.body[0].end_lineno
            body = ["    ### BEGIN SOLUTION", *lines[end:], "    ### END SOLUTION"]
            return "\n".join([*lines[:end], *body])
    raise ValueError(f"the answer to {name} must be one function of that name, with a docstring")


def _graded(
    cell: NotebookNode, grade_id: str, *, solution: bool = False, points: int | None = None
) -> NotebookNode:
    """Describe a cell to nbgrader. Whatever is not a solution is locked."""
    cell.metadata.nbgrader = {
        "schema_version": 3,
        "grade_id": grade_id,
        "solution": solution,
        "locked": not solution,
        "grade": points is not None,
        "task": False,
        **({} if points is None else {"points": points}),
    }
    return cell


def _demo(source: str, title: str | None, *, folded: bool) -> NotebookNode:
    cell = new_code_cell(f"{DEMO_MARK}: {title}\n{source}" if title else f"{DEMO_MARK}\n{source}")
    if folded:
        cell.metadata.jupyter = {"source_hidden": True}
    return cell
