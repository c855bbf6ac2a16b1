"""What Sphinx is given to read: every lesson, the manual and the reference."""

import nbformat
import pytest

from autograder.reporting.mathml import mathml
from detcourse import course
from detcourse.book.lessons import LessonPage
from detcourse.book.reference import as_rst
from detcourse.book.site import write_sources
from detcourse.lectures.cache import Demo, Run, students_notebook
from detcourse.lectures.formulas import formula
from detcourse.lectures.results import Printed, is_demo
from tests.book.answers import leaked, secrets


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    write_sources(folder, dict.fromkeys(course.lessons()))
    return {path.stem: path.read_text(encoding="utf-8") for path in folder.rglob("*.md")}


def test_no_page_holds_an_answer(pages):
    assert leaked("\n".join(pages.values())) == []
    assert "def run_training" in pages["p1_fcos"]
    assert "The notebook gives you `run_training`" in pages["p2_faster_rcnn"]
    assert "| `jitter` |" not in pages["benchmarks"]


def test_the_search_for_answers_would_find_each_kind():
    lessons = "02_nms", "p4_repair"
    notebooks = [nbformat.read(course.notebook_path(course.SOLUTIONS, n), 4) for n in lessons]
    found = leaked("\n".join(cell.source for each in notebooks for cell in each.cells))
    assert {"02_nms: nms", "02_nms: test_nms", "02_nms: busy_shop"} <= set(found)
    assert any("1 point" in text for name, text in secrets() if name == "02_nms: busy_shop")
    assert leaked(dict(secrets())["p4_repair: run_steps"]) == ["p4_repair: run_steps"]
    handed_out = LessonPage(students_notebook("p2_faster_rcnn"), None, exercises=[])
    assert "p1_fcos: run_training" in leaked(handed_out.text)


def test_a_page_has_its_exercises_and_says_what_was_not_run(pages):
    assert "Your turn: 4 points" in pages["02_nms"] and "text alone" in pages["02_nms"]
    assert "YOUR ANSWER HERE" not in pages["02_nms"] and "run_tests" not in pages["02_nms"]
    notebook = students_notebook("02_nms")
    demo = Demo(next(filter(is_demo, notebook.cells)).id, "", [Printed("<b>\n\n</pre>")])
    text = LessonPage(notebook, Run(1, "02_nms", True, [], [demo]), []).text
    assert "This is a preview" in text and "&lt;b&gt;\n\n&lt;/pre&gt;</pre>" in text


@pytest.mark.parametrize(
    ("latex", "spaces"), [(r"\ln x", 1), (r"y \ln p", 2), (r"-\ln(x)", 0), (r"\log_2 n", 1)]
)
def test_a_functions_name_stands_apart(latex, spaces):
    assert formula(latex, block=False).count("<mspace") == spaces


@pytest.mark.parametrize(
    ("latex", "absent"),
    [
        (r"\begin{cases} a \\[1ex] b \end{cases}", "["),
        (r"\boxed{0}", "menclose"),
        (r"\xrightarrow{a}", 'width="+'),
        (r"\overline{ab}", "mover"),
        (r"\underbrace{ab}_c", "⏟"),
        (r"a \pm b", "<mi>±"),
        ("1{,}000", "<mo>,"),
    ],
)
def test_a_formula_has_nothing_that_chromium_would_garble(latex, absent):
    assert absent in mathml(latex, {"display_mode": True})
    assert absent not in formula(latex, block=True)


def test_docstrings_are_not_taken_for_markup():
    plain = ["|e| of `exp`s:", "- one", "  more", "", "    a * b"]
    rst = [r"\|e\| of ``exp``\ s:", "", "- one more", "", "::", "", "    a * b", ""]
    assert as_rst(plain) == rst
