import ast
import inspect
import re

import nbformat
import pytest

from autograder.checks.notebook import DEMO_MARK
from autograder.classroom.release import is_suspect
from autograder.editions.record import RECORDS
from autograder.exercises import all_exercises
from course_lib import ops
from detcourse import builder, course
from tests.course.notebooks import exercises_of

SETUP = "```python setup=true\nimport autograder\n```\n\n"
INSTRUCTION = {"instruction": True}


def read(folder, chapter):
    return nbformat.read(course.notebook_path(folder, chapter), as_version=4)


def build_lesson(root, text):
    (root / "lessons").mkdir()
    (root / "lessons" / "01_demo.md").write_text(text, encoding="utf-8")
    return built_notebooks(root)


def built_notebooks(root):
    files = builder.build(root).items()
    return [nbformat.reads(text, as_version=4) for path, text in files if path.suffix == ".ipynb"]


def assert_is_blank(source):
    (answer,) = ast.parse(source).body
    if isinstance(answer, ast.FunctionDef):
        assert [type(node) for node in answer.body] == [ast.Expr, ast.Raise]
        return
    assert ast.get_docstring(answer)
    for method in answer.body[1:]:
        body = list(map(ast.unparse, method.body[bool(ast.get_docstring(method)) :]))
        given = ["super().__init__()"] if method.name == "__init__" else []
        assert body == [*given, "raise NotImplementedError()"]


def test_committed_notebooks_equal_a_fresh_build():
    fresh = builder.build(course.ROOT)
    stale = [p.name for p, text in fresh.items() if p.read_text(encoding="utf-8") != text]
    assert not stale, "run `detcourse build`"
    # nbgrader would release any other file that lay beside a source notebook.
    present = [*course.SOLUTIONS.glob("*/*.*"), *course.NOTEBOOKS.glob("*/*.*"), *RECORDS.iterdir()]
    assert {path for path in present if not path.name.startswith(".")} == set(fresh)


def test_every_exercise_is_in_exactly_one_chapter():
    used = [name for c in course.lessons() for name in exercises_of(read(course.SOLUTIONS, c))]
    assert sorted(used) == sorted(all_exercises())


@pytest.mark.parametrize("chapter", course.lessons())
def test_student_notebook_holds_no_solution_or_hidden_test(chapter):
    solved, blank = read(course.SOLUTIONS, chapter), read(course.NOTEBOOKS, chapter)
    everything = "\n".join(cell.source for cell in blank.cells)
    assert not re.search(
        r"(BEGIN|END) (SOLUTION|HIDDEN|REPAIR)|run_tests\(.*seed|\*\*Rubric", everything
    )
    for full, cell in zip(solved.cells, blank.cells, strict=True):
        assert not cell.get("outputs")
        if not cell.metadata.get("nbgrader", {}).get("solution"):
            continue
        if cell.cell_type == "markdown":
            assert cell.source == "YOUR ANSWER HERE"
            assert "Rubric" in full.source
        elif is_suspect(cell):
            assert (cell.source != full.source) == ("BEGIN REPAIR" in full.source)
        else:
            assert_is_blank(cell.source)
            assert cell.source != full.source


@pytest.mark.parametrize("chapter", course.chapters())
def test_chapter_has_every_part(chapter):
    notebook = read(course.NOTEBOOKS, chapter)
    text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    exercises = exercises_of(notebook)
    assert len(exercises) >= 4
    assert any(all_exercises()[name].reference is None for name in exercises), "no bug hunt"
    for part in ("**Time:**", "YOUR ANSWER HERE", "misconceptions", "other libraries", "Papers"):
        assert part in text


@pytest.mark.parametrize("chapter", course.lessons())
def test_chapter_says_how_to_answer_and_how_to_hand_in(chapter):
    cells = read(course.NOTEBOOKS, chapter).cells
    blanks = [n for n, cell in enumerate(cells) if cell.source == "YOUR ANSWER HERE"]
    marked = [n for n, cell in enumerate(cells) if cell.metadata.get("detcourse") == INSTRUCTION]
    assert blanks == [n + 1 for n in marked] != []
    for word in ("Double-click", "replace", "Markdown", "TeX"):
        assert word in cells[marked[0]].source
    assert f"detcourse check {chapter}.ipynb" in cells[-2].source
    assert "hand in" in cells[-2].source


def test_an_exercise_is_the_librarys_function(tmp_path):
    solved, blank = build_lesson(tmp_path, SETUP + '```python exercise="nms" points=3\n```\n')
    without_marks = re.sub(r"\n +### (BEGIN|END) SOLUTION", "", solved.cells[1].source)
    assert without_marks == inspect.getsource(ops.nms).rstrip()
    assert exercises_of(blank) == {"nms": 3}
    assert blank.cells[2].source == 'autograder.run_tests("nms", nms)'
    assert blank.metadata.detcourse.items() > {"format": 1, "chapter": "01_demo"}.items()


def test_a_lesson_saved_on_windows_builds_the_same(tmp_path):
    text = "# Title\n\n" + SETUP + "```python\nprint('é')\n```\n"
    plain = build_lesson(tmp_path, text)
    (tmp_path / "lessons" / "01_demo.md").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert built_notebooks(tmp_path) == plain
    assert plain[0].cells[2].source == f"{DEMO_MARK}\nprint('é')"


@pytest.mark.parametrize(
    ("cell", "complaint"),
    [
        ('exercise="nmz" points=1\n', "no exercise 'nmz'"),
        ('exercise="nms"\n', "nms needs points"),
        ('exercize="nms"\n', "unknown cell option exercize"),
        ('exercise="break_iou" points=1\n', "must hold the answer"),
        ('exercise="break_iou" points=1\ndef other():\n    "Text."\n', "one function of that name"),
        ('suspect="course_lib.ops.nms"\n-    pass\n', "must have this line once: pass"),
        ('suspect="course_lib.ops.nms"\n+    pass\n', "must be one - line"),
    ],
)
def test_a_faulty_lesson_is_named_with_its_fault(tmp_path, cell, complaint):
    with pytest.raises(ValueError, match=f"01_demo.md: .*{complaint}"):
        build_lesson(tmp_path, f"{SETUP}```python {cell}```\n")
