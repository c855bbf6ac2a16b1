"""nbgrader's own commands, run in a class folder."""

import contextlib
import csv
import sys

import pytest
from nbgrader import apps

from autograder.sandbox import isolation
from tests.grading.classes import configure, detcourse, feedback_page, needs_sandbox, results
from tests.grading.work import CHAPTER, FULL, POINTS, Work, hand_in, unsorted_nms

pytestmark = needs_sandbox


@pytest.fixture
def nbgrader(folder, monkeypatch):
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(folder.root / "no settings"))
    monkeypatch.setattr("sys.path", sys.path.copy())  # nbgrader adds its folder
    monkeypatch.setattr("sys.excepthook", sys.excepthook)

    def run(command, *arguments):
        with contextlib.chdir(folder.root):
            app = command()
            app.initialize(list(arguments))
            app.start()

    return run


def test_autograde_feedback_and_export_take_the_same_path(folder, nbgrader):
    trace = folder.root / "trace"
    hand_in(folder, "ada", {"nms (1).ipynb": b"\xef\xbb\xbf" + bytes(Work().strip())})
    hand_in(folder, "bo", unsorted_nms().add(f"open({str(trace)!r}, 'w')"))
    hand_in(folder, "cy", b"{")
    hand_in(folder, "ada", Work("01_iou"), "01_iou")
    nbgrader(apps.AutogradeApp, CHAPTER, "--student", "ada")
    assert results(folder)["bo"].status == "not graded"
    for chapter in CHAPTER, "01_iou":
        nbgrader(apps.AutogradeApp, chapter)
        nbgrader(apps.GenerateFeedbackApp, chapter)
    nbgrader(apps.ExportApp)

    with (folder.root / "grades.csv").open(encoding="utf-8-sig") as file:
        rows = {
            (r["assignment"], r["student_id"]): (r["status"], r["score"])
            for r in csv.DictReader(file)
        }
    assert rows == {
        ("01_iou", "ada"): ("graded", str(sum(folder.master("01_iou").exercises.values()))),
        ("01_iou", "bo"): ("missing", ""),
        ("01_iou", "cy"): ("missing", ""),
        (CHAPTER, "ada"): ("graded", f"{FULL:.1f}"),
        (CHAPTER, "bo"): ("graded", f"{FULL - POINTS['nms']:.1f}"),
        (CHAPTER, "cy"): ("unreadable", ""),
    }
    assert not trace.exists()
    assert "Which box should get the first say?" in feedback_page(folder, "bo")
    assert "0 graded now, 3 unchanged" in detcourse(
        "class", "grade", CHAPTER, "--class", folder.root
    )


def test_the_exchange_carries_work_in_and_feedback_out(folder, nbgrader, tmp_path):
    for name in "exchange", "desk":
        (tmp_path / name).mkdir()
    configure(
        folder.root,
        "c.CourseDirectory.course_id = 'vision'",
        f"c.Exchange.root = {str(tmp_path / 'exchange')!r}",
        f"c.Exchange.cache = {str(tmp_path / 'cache')!r}",
        f"c.Exchange.assignment_dir = {str(tmp_path / 'desk')!r}",
    )
    nbgrader(apps.ReleaseAssignmentApp, CHAPTER)
    nbgrader(apps.FetchAssignmentApp, CHAPTER)
    (tmp_path / "desk" / CHAPTER / f"{CHAPTER}.ipynb").write_bytes(bytes(Work()))
    nbgrader(apps.SubmitApp, CHAPTER)
    nbgrader(apps.CollectApp, CHAPTER)
    for step in "grade", "feedback":
        detcourse("class", step, CHAPTER, "--class", folder.root)
    nbgrader(apps.ReleaseFeedbackApp, CHAPTER)
    nbgrader(apps.FetchFeedbackApp, CHAPTER)
    (page,) = (tmp_path / "desk").rglob("*.html")
    assert f"<b>{FULL}</b>" in page.read_text("utf-8")


def test_autograde_refuses_where_there_is_no_sandbox(folder, nbgrader, monkeypatch):
    monkeypatch.setattr(isolation, "obstacle", lambda: "the sandbox needs Linux")
    hand_in(folder, "ada", Work())
    with pytest.raises(SystemExit):
        nbgrader(apps.AutogradeApp, CHAPTER)
    assert results(folder)["ada"].status == "not graded"
