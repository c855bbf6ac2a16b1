"""A class folder of format 1, as commit a890340 made, graded, marked and exported it.

In it ada is late by Canvas's word and bo by the clock, after resubmitting. cy's file is cut short,
di has an extension from nbgrader, ed came through Moodle and flo handed in nothing.
"""

import csv
import shutil
import zipfile
from pathlib import Path

import pytest

from autograder.classroom.folder import ClassFolder
from tests.grading.classes import detcourse, feedback_page, needs_sandbox, results
from tests.grading.work import CHAPTER

pytestmark = needs_sandbox


@pytest.fixture
def root(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("class_format_1.tar.xz"), tmp_path)
    return tmp_path / "class"


def marks(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["student_id"]: row for row in csv.DictReader(file)}


def test_it_opens_whole_with_the_same_marks_before_and_after_grading_again(root):
    expected = marks(root / f"{CHAPTER}_grades.csv")
    expected["ada"]["timestamp"] = ""  # it was made up from the due date
    work = {path: path.read_bytes() for path in root.glob("[rs]*/**/*.ipynb")}
    for step in "feedback", "grade", "feedback":
        detcourse("class", step, CHAPTER, "--class", root)
        detcourse("class", "export", CHAPTER, "--class", root)
        found = marks(root / f"{CHAPTER}_grades.csv")
        assert list(found) == list(expected)
        for student, row in expected.items():
            assert row.items() - found[student].items() <= {("notes", row["notes"])}
            assert "changed after it was marked" not in found[student]["notes"]
    assert {path: path.read_bytes() for path in work} == work
    assert found["ada"]["score"] == "16.65"
    page = feedback_page(ClassFolder(root), "ada")
    assert "<b>16.65</b>" in page and "Name the <em>risk</em>." in page


def test_it_gains_what_a_new_class_has(root, tmp_path):
    detcourse("class", "collect", CHAPTER, "--due", "2027-03-20 23:59", "--class", root)
    folder = ClassFolder(root)
    assert (results(folder)["ada"].score, results(folder)["bo"].score) == (16.65, 16)
    assert root.stat().st_mode & 0o77 == 0
    assert (root / "nbgrader_config.py").read_text().count("extend_formgrader()") == 1
    out = tmp_path / "moodle.zip"
    detcourse("class", "feedback", CHAPTER, "--class", root, "--for", "moodle", "--out", out)
    with zipfile.ZipFile(out) as archive:
        assert archive.namelist() == ["edeng_75_assignsubmission_file/02_nms_feedback.html"]
