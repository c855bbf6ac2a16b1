"""A notebook and the class's master that are of different releases."""

import pytest

from autograder.editions import record
from autograder.grading.flags import flags
from autograder.grading.master import Master
from autograder.grading.notebooks import read_notebook
from autograder.grading.submission import Rebuilt
from tests.course import release
from tests.grading.work import CHAPTER, ESSAY, QUESTION, Work


def rebuilt(master, notebook, folder):
    path = release.save(notebook, folder / "work.ipynb")
    return Rebuilt(Master(CHAPTER, master), read_notebook(path))


def reworded(notebook):
    """As a release later than this one would build it, with every cell but a question changed."""
    for cell in notebook["cells"]:
        if cell["source"] != "YOUR ANSWER HERE":
            cell["source"] += (
                "\n# A later release adds this line, which makes it quite a long cell."
            )
            cell["id"] = record.digest(cell["source"])
    return notebook


def today():
    return Work(solved=False).notebook


def released():
    return release.released(CHAPTER)


@pytest.mark.parametrize("stripped", [False, True])
@pytest.mark.parametrize(
    ("master", "notebook"),
    [
        pytest.param(today, released, id="old notebook"),
        pytest.param(released, today, id="old master"),
        pytest.param(lambda: reworded(today()), released, id="every cell is older"),
        pytest.param(today, lambda: reworded(today()), id="every cell is newer than the grader"),
    ],
)
def test_only_the_students_text_is_taken_for_theirs(master, notebook, stripped, tmp_path):
    notebook = notebook()
    cells = release.answer_cells(notebook)
    for cell in notebook["cells"] if stripped else ():
        cell["metadata"] = {}
    blank = rebuilt(master(), notebook, tmp_path)
    assert (blank.own, list(flags(blank, {}))) == ([], [])

    code = cells["nms"]["source"] = "def nms(boxes, scores, iou_threshold):\n    return []"
    cells[QUESTION]["source"] = ESSAY
    work = rebuilt(master(), notebook, tmp_path)
    assert [own.cell.source for own in work.own] == [code, ESSAY]
    assert {name: work.answer(name) for name in work.answers if work.answers[name]} == {
        "nms": code,
        QUESTION: ESSAY,
    }
    assert list(flags(work, {})) == []
    assert not any(each.source.startswith("# Demo") for each in work.code)


def test_another_releases_set_up_runs_but_is_not_the_students_code(tmp_path):
    work = rebuilt(reworded(today()), released(), tmp_path)
    setup = next(cell for cell in work.notebook.cells if cell.grade_id == "setup")
    assert setup.source in [each.source for each in work.code]
    assert work.own_code == ""


def test_an_answer_to_another_releases_question_is_not_part_of_this_one(tmp_path):
    work = Work().add("On something else.", after=QUESTION, kind="markdown")
    work.cells[work.index(QUESTION) + 1]["metadata"] = {"nbgrader": {"grade_id": "later"}}
    assert rebuilt(today(), work.notebook, tmp_path).answer(QUESTION) == ESSAY


def test_a_forged_id_hides_no_code_from_the_flags(tmp_path):
    work = Work().add(code := "import sys; sys.setprofile(None)")
    work.cells[work.index("setup") + 1]["id"] = record.digest(code)
    assert "setprofile" in " ".join(flags(rebuilt(today(), work.notebook, tmp_path), {}))
