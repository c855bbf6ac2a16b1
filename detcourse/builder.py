"""Make the solution notebook and the student notebook from a lesson.

A lesson is a jupytext Markdown file. An option on a cell says what the cell is; docs/authors.md
describes each. A code cell without one is a demo.
"""

import ast
import copy
import inspect
import pkgutil
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jupytext
import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from nbgrader import preprocessors

from autograder.checks.notebook import DEMO_MARK
from autograder.classroom.release import BEGIN_REPAIR, END_REPAIR, ClearSolutions
from autograder.editions.record import RECORDS, Entry, Record, digest, opening
from autograder.exercises import find_exercise
from autograder.grading.notebooks import NOTEBOOK_FORMAT
from autograder.projects.scoring import ScoreStep
from detcourse.course import notebook_path
from detcourse.upgrading import notes

PUBLIC_SEED = 1
"""The hidden tests' seed under stock nbgrader. A class folder has a secret one of its own."""

_OPTIONS = {
    "setup",
    "show",
    "suspect",
    "exercise",
    "milestone",
    "question",
    "points",
    "demo",
    "figure",
    "quick",
}
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_HOMES = "course_lib.", "autograder.projects.references."  # of the answers that are copied
_RECORDS = Path(*RECORDS.parts[-3:])  # within a checkout

_CLOSING = """## Check and hand in

Save this notebook. Then open a terminal in its folder (in JupyterLab: **File > New > Terminal**,
then `cd {chapter}` if you are not there yet), and run:

~~~sh
detcourse check {chapter}.ipynb
~~~

That runs the saved file afresh, as the grader will, and gives your score on the visible cases.
A number is right if it is within 0.0001 of the true one, plus 0.01% of its size.
Written answers are marked by hand. If you are taking a class, hand in {files}

The last cell lists how each exercise stood when you last ran its test."""
_NOTEBOOK = """the file `{chapter}.ipynb`
itself, not a PDF of it, wherever your instructor collects work."""
_WITH_WEIGHTS = """**two files**, `{chapter}.ipynb`
and `{chapter}.safetensors`, side by side or in one zip. Hand in no other weights file."""


def build(root: Path, chapters: Sequence[str] = ()) -> dict[Path, str]:
    """The text of each generated file, by its path: for `chapters`, or for every lesson."""
    lessons = [root / "lessons" / f"{chapter}.md" for chapter in chapters]
    lessons = lessons or sorted((root / "lessons").glob("*.md"))
    if not lessons:
        raise ValueError(f"there are no lessons in {root / 'lessons'}; build from a checkout")
    files = {}
    for lesson in lessons:
        solution = solution_notebook(lesson)
        student = student_notebook(solution)
        for folder, notebook in ("solutions", solution), ("notebooks", student):
            files[notebook_path(root / folder, lesson.stem)] = nbformat.writes(notebook) + "\n"
        record = Record.read(lesson.stem, root / _RECORDS)
        record = record.adding(student.metadata.detcourse.edition, record_entries(student.cells))
        files[root / _RECORDS / f"{lesson.stem}.txt"] = str(record)
    return files


def solution_notebook(lesson: Path) -> NotebookNode:
    text = lesson.read_text(encoding="utf-8-sig")
    source = jupytext.reads(text, {"extension": ".md", "split_at_heading": True})
    try:
        cells = [cell for original in source.cells for cell in _expand(original)]
    except ValueError as error:
        raise ValueError(f"{lesson.name}: {error}") from None

    options = (cell.metadata for cell in source.cells)
    names = [name for each in options if (name := each.get("exercise") or each.get("milestone"))]
    listed = "".join(f'    "{name}",\n' for name in names)
    cells.append(_demo(f"autograder.progress(\n{listed})", "where you stand", folded=True))
    weights = any(isinstance(find_exercise(name), ScoreStep) for name in names)
    files = (_WITH_WEIGHTS if weights else _NOTEBOOK).format(chapter=lesson.stem)
    cells = list(_with_guidance(cells, _CLOSING.format(chapter=lesson.stem, files=files)))
    metadata = {
        "kernelspec": _KERNEL,
        "language_info": {"name": "python"},
        "detcourse": {"format": NOTEBOOK_FORMAT, "chapter": lesson.stem},
    }
    notebook = new_notebook(cells=cells, metadata=nbformat.from_dict(metadata))

    # An id names the text that was handed out, so an edited cell still says what it began as.
    texts = [digest(cell.source) for cell in student_notebook(notebook).cells]
    seen: Counter[str] = Counter()
    for cell, name in zip(notebook.cells, texts, strict=True):
        seen[name] += 1
        if _is_question(cell):
            cell.id = f"{name}-{cell.metadata.nbgrader.grade_id}"
        else:
            cell.id = name if seen[name] == 1 else f"{name}-{seen[name]}"
    notebook.metadata.detcourse.edition = digest(" ".join(texts))
    return notebook


def student_notebook(solution: NotebookNode) -> NotebookNode:
    """Take the steps of `nbgrader generate_assignment` that need no gradebook."""
    notebook = copy.deepcopy(solution)
    resources: dict[str, Any] = {}
    for step in (
        preprocessors.LockCells,
        ClearSolutions,
        preprocessors.ClearHiddenTests,
        preprocessors.ComputeChecksums,
        preprocessors.CheckCellMetadata,
    ):
        notebook, resources = step().preprocess(notebook, resources)
    return notebook


def record_entries(cells: Sequence[NotebookNode]) -> Iterator[Entry]:
    """What to record of a student notebook, with the notes that an upgrade may add to it."""
    yield Entry(digest(notes.KEPT), opening(notes.KEPT))
    cells = sorted(cells, key=_is_instruction)  # so that a question's text ends at its answer
    for cell, following in zip(cells, [*cells[1:], None], strict=True):
        marks = cell.metadata.get("nbgrader", {})
        asks = following.metadata.nbgrader.grade_id if following and _is_question(following) else ""
        yield Entry(digest(cell.source), opening(cell.source), marks.get("grade_id", ""), asks)
        if marks.get("solution") and cell.cell_type == "code":
            note = notes.new_task(cell.source)
            yield Entry(digest(note), opening(note))


def _with_guidance(cells: Sequence[NotebookNode], closing: str) -> Iterator[NotebookNode]:
    """Add how to answer a written question and how to hand in."""
    for cell in cells:
        if _is_question(cell):
            marks = {"detcourse": {"instruction": True}}
            yield new_markdown_cell(notes.INSTRUCTION, metadata=marks)
        if cell is cells[-1]:
            yield new_markdown_cell(closing)
        yield cell


def _is_question(cell: NotebookNode) -> bool:
    return cell.cell_type == "markdown" and "nbgrader" in cell.metadata


def _is_instruction(cell: NotebookNode) -> bool:
    return "instruction" in cell.metadata.get("detcourse", {})


def _expand(cell: NotebookNode) -> Iterator[NotebookNode]:
    options = {key: value for key, value in cell.metadata.items() if key != "lines_to_next_cell"}
    if unknown := options.keys() - _OPTIONS:
        raise ValueError(f"unknown cell option {', '.join(sorted(unknown))}")
    name = options.get("exercise") or options.get("milestone") or options.get("question")
    if name and "points" not in options:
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
    elif "milestone" in options:
        yield _tests(options["milestone"], options["points"])
    elif "setup" in options:
        source = f"{cell.source}\n\nautograder.skip_demos_when_graded()"
        yield _graded(new_code_cell(source), "setup")
    elif "show" in options:
        shown = pkgutil.resolve_name(options["show"])
        yield _graded(new_code_cell(inspect.getsource(shown).rstrip()), f"show_{shown.__name__}")
    elif "suspect" in options:
        yield _suspect(pkgutil.resolve_name(options["suspect"]), cell.source)
    else:
        title = options.get("figure") or options.get("demo")
        demo = _demo(cell.source, title, folded="figure" in options)
        if "quick" in options:
            demo.metadata.detcourse = {"quick": options["quick"]}
        yield demo


def _exercise(name: str, points: int, answer: str) -> Iterator[NotebookNode]:
    reference = find_exercise(name).reference
    if not answer.strip():
        if reference is None or not reference.__module__.startswith(_HOMES):
            raise ValueError(f"course_lib has no {name}, so its cell must hold the answer")
        answer = inspect.getsource(reference)
    yield _graded(new_code_cell(_mark_solution(name, answer)), name, solution=True)
    yield _tests(name, points)


def _suspect(sound: Any, bug: str) -> NotebookNode:
    """A cell to repair. `bug` is empty, or a line to take out after "-" and any to put in."""
    source = inspect.getsource(sound)
    if bug.strip():
        if not re.fullmatch(r"-.+(\n\+.+)*", bug):
            raise ValueError(f"the bug of {sound.__name__} must be one - line, then any + lines")
        right, *wrong = (f"{line[1:]}\n" for line in bug.splitlines())
        if source.splitlines(keepends=True).count(right) != 1:
            raise ValueError(f"{sound.__name__} must have this line once: {right.strip()}")
        indent = right.removesuffix(right.lstrip())
        comments = "".join(re.sub("^ *", r"\g<0># ", line) for line in wrong)
        region = f"{indent}{BEGIN_REPAIR}\n{comments}{right}{indent}{END_REPAIR}\n"
        source = source.replace(f"\n{right}", f"\n{region}")
    cell = _graded(new_code_cell(source.rstrip()), sound.__name__, solution=True)
    cell.metadata.detcourse = {"suspect": True}
    return cell


def _tests(name: str, points: int) -> NotebookNode:
    answer = find_exercise(name).answer_name
    tests = (
        f'autograder.run_tests("{name}", {answer})\n'
        "### BEGIN HIDDEN TESTS\n"
        f'autograder.run_tests("{name}", {answer}, seed={PUBLIC_SEED})\n'
        "### END HIDDEN TESTS"
    )
    return _graded(new_code_cell(tests), f"test_{name}", points=points)


def _mark_solution(name: str, source: str) -> str:
    """Put the body of the function, or of each method of the class, between nbgrader's markers."""
    match ast.parse(source).body:
        case [ast.FunctionDef() | ast.ClassDef() as answer] if (
            answer.name == name and ast.get_docstring(answer)
        ):
            lines = source.rstrip().splitlines()
            for function in reversed(answer.body if isinstance(answer, ast.ClassDef) else [answer]):
                if isinstance(function, ast.FunctionDef):
                    _mark_body(function, lines)
            return "\n".join(lines)
    raise ValueError(
        f"the answer to {name} must be one function of that name, or one class, with a docstring"
    )


def _mark_body(function: ast.FunctionDef, lines: list[str]) -> None:
    """The docstring and `super().__init__()` are given. Comments are part of the solution."""
    indent = " " * function.body[0].col_offset
    start, end = function.body[0].lineno - 1, function.end_lineno or 0
    while lines[start - 1].lstrip().startswith("#"):
        start -= 1
    given = function.body[:1] if ast.get_docstring(function) else []
    given += [s for s in function.body[len(given) :][:1] if ast.unparse(s) == "super().__init__()"]
    if given:
        start = given[-1].end_lineno or 0
    while end < len(lines) and lines[end].startswith(f"{indent}#"):
        end += 1
    lines[start:end] = [
        f"{indent}### BEGIN SOLUTION",
        *lines[start:end],
        f"{indent}### END SOLUTION",
    ]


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
