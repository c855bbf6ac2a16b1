"""Grading again: after a resubmission, a hand's marks, a change of points, or an interruption."""

import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest

import autograder
import course_lib
from autograder.checks.judging import Verdict
from autograder.grading import autograde, examiner
from autograder.grading.autograde import grade_chapter
from autograder.grading.gradebook import MarkWriter
from tests.grading.classes import (
    configure,
    detcourse,
    editing_master,
    feedback_page,
    mark_by_hand,
    needs_sandbox,
    results,
)
from tests.grading.work import CHAPTER, FULL, POINTS, QUESTION, Work, hand_in, unsorted_nms

pytestmark = needs_sandbox
WRONG = FULL - POINTS["nms"]


def grade(folder, **options):
    return grade_chapter(folder, CHAPTER, jobs=1, **options)


def scores(folder):
    return {name: (each.status, each.score) for name, each in results(folder).items()}


def test_only_what_changed_is_graded_again(folder):
    for student in "ada", "bo", "cy":
        hand_in(folder, student, Work())
    assert grade(folder).graded == ["ada", "bo", "cy"]
    assert grade(folder).graded == []
    hand_in(folder, "ada", unsorted_nms().strip())
    folder.notebook("autograded", CHAPTER, "bo").unlink()
    assert results(folder)["ada"].status == "not graded"
    assert grade(folder).graded == ["ada", "bo"]
    assert scores(folder)["ada"] == ("graded", WRONG)


def test_marks_and_comments_by_hand_survive_and_stale_ones_are_flagged(folder):
    hand_in(folder, "ada", unsorted_nms())
    grade(folder)
    mark_by_hand(folder, "ada", QUESTION, 2.5, "Good, but <name> a risk.")
    mark_by_hand(folder, "ada", "test_nms", 1)
    grade(folder, force=True)
    assert (results(folder)["ada"].score, results(folder)["ada"].notes) == (WRONG + 3.5, [])

    hand_in(folder, "ada", unsorted_nms().write(QUESTION, "No idea.").strip())
    for _ in range(2):  # the flag stays until somebody resolves it
        said = detcourse("class", "grade", CHAPTER, "--class", folder.root, "--force")
        assert f"of {QUESTION} changed after it was marked by hand" in said
    assert results(folder)["ada"].score == WRONG + 3.5
    detcourse("class", "feedback", CHAPTER, "--class", folder.root)
    page = feedback_page(folder, "ada")
    assert "Good, but &lt;name&gt; a risk." in page
    assert f"<b>{WRONG + 3.5}</b>" in page


def test_an_answer_that_draws_random_numbers_gets_the_same_feedback(folder):
    hand_in(folder, "ada", Work().begin("nms", "return torch.randperm(len(boxes))"))
    notebooks = []
    for _ in range(2):
        grade(folder, force=True)
        notebooks.append(folder.notebook("autograded", CHAPTER, "ada").read_text())
    assert notebooks[0] == notebooks[1]


def test_the_master_decides_the_points_and_the_exercises(folder):
    hand_in(folder, "ada", Work())
    grade(folder)
    with editing_master(folder) as (cells, named):
        named["test_nms"]["metadata"]["nbgrader"]["points"] += 10
        cells.remove(named["test_break_nms"])
        cells.append(
            json.loads(json.dumps(named[QUESTION]).replace(QUESTION, "extra")) | {"id": "x"}
        )
    assert "graded before the chapter" in results(folder)["ada"].notes[0]

    assert grade(folder).graded == ["ada"]
    expected = FULL + 10 - POINTS["break_nms"]
    with folder.gradebook() as gradebook:
        submission = gradebook.find_submission(CHAPTER, "ada")
        assert (submission.score, submission.max_code_score) == (expected, expected)
        assert gradebook.find_grade("extra", CHAPTER, CHAPTER, "ada").needs_manual_grade
    detcourse("class", "feedback", CHAPTER, "--class", folder.root)
    assert "break_nms" not in feedback_page(folder, "ada")


def test_a_mark_by_hand_is_flagged_when_its_points_change_or_its_exercise_is_dropped(folder):
    hand_in(folder, "ada", Work())
    grade(folder)
    for cell in QUESTION, "test_break_nms", "test_nms":
        mark_by_hand(folder, "ada", cell, 2)
    with editing_master(folder) as (cells, named):
        named[QUESTION]["metadata"]["nbgrader"]["points"] = 1
        cells.remove(named["test_break_nms"])
    grade(folder)
    assert results(folder)["ada"].notes == [
        f"the answer, result or points of {QUESTION} changed after it was marked by hand",
        "break_nms was dropped, but its mark by hand still counts",
    ]


def test_an_upgrade_that_mends_a_check_regrades_and_says_whose_marks_it_touched(
    folder, monkeypatch
):
    def too_strict(exercise, cases, outcomes, hidden):
        return Verdict("failed" if exercise.id == "nms" else "passed", "")

    for student in "ada", "bo":
        hand_in(folder, student, Work())
    hand_in(folder, "cy", unsorted_nms())
    with monkeypatch.context() as before:
        before.setattr(examiner, "judge", too_strict)
        before.setattr("autograder.classroom.folder.checks_digest", lambda: "older")
        grade(folder)
    mark_by_hand(folder, "bo", "test_nms", 1)
    said = detcourse("class", "grade", 2, "--class", folder.root, "--jobs", 1)
    assert "another result (2)\n  ada: nms now passes\n  bo: nms now passes\n" in said
    assert "Needs a look (1)\n  bo (graded): the answer, result or points of nms changed" in said
    assert [score for _, score in scores(folder).values()] == [FULL, WRONG + 1, WRONG]


@pytest.mark.parametrize("package", [autograder, course_lib])
def test_a_change_to_any_module_counts_as_an_upgrade(package, tmp_path, monkeypatch):
    monkeypatch.setattr(package, "__path__", [str(tmp_path)])
    (tmp_path / "deep").mkdir()
    digests = []
    for code in b"a = 1\n", b"a = 1\r\n", b"a = 2\n":
        (tmp_path / "deep/shared.py").write_bytes(code)
        digests.append(examiner.checks_digest.__wrapped__())
    assert digests[0] == digests[1] != digests[2]


def test_feedback_goes_to_the_graded_whatever_else_is_in_the_folder(folder):
    for student in "Smith", "Smith, Jr.", "gone":
        hand_in(folder, student, Work())
    grade(folder)
    hand_in(folder, "Smith, Jr.", unsorted_nms())
    shutil.rmtree(folder.root / "submitted/gone")
    with folder.gradebook() as gradebook:
        gradebook.remove_student("gone")
    detcourse("class", "feedback", CHAPTER, "--class", folder.root)
    assert [path.name for path in (folder.root / "feedback").iterdir()] == ["Smith"]


def test_penalties_follow_the_due_date_and_the_marks_by_hand(folder):
    folder = configure(folder.root, "c.DailyPenalty.percent_per_day = 10")
    (hand_in(folder, "ada", Work()) / "timestamp.txt").write_text("2027-03-16 01:00:00 UTC")
    grade(folder)
    assert results(folder)["ada"].penalty == 0
    with folder.gradebook() as gradebook:
        gradebook.update_or_create_assignment(CHAPTER, duedate="2027-03-15 00:00:00 UTC")
    mark_by_hand(folder, "ada", QUESTION, 3)
    assert results(folder)["ada"].score == pytest.approx(0.8 * (FULL + 3))
    stock = "c.DailyPenalty.percent_per_day = 0", "c.LateSubmissionPlugin.penalty_method = 'zero'"
    assert results(configure(folder.root, *stock))["ada"].score == 0


@pytest.mark.parametrize(
    ("owner", "step"),
    [(autograde, "write_whole"), (MarkWriter, "write"), (autograde, "save_record")],
)
@pytest.mark.parametrize("reverted", [False, True])
def test_stopping_between_any_two_writes_is_made_good(folder, monkeypatch, owner, step, reverted):
    def stop(*arguments):
        raise KeyboardInterrupt

    hand_in(folder, "ada", Work())
    grade(folder)
    hand_in(folder, "ada", unsorted_nms())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, step, stop)
        grade(folder)
    assert results(folder)["ada"].status == "not graded"
    if reverted:
        hand_in(folder, "ada", Work())
    grade(folder)
    assert scores(folder) == {"ada": ("graded", FULL if reverted else WRONG)}


def test_a_killed_grader_leaves_a_sound_gradebook_and_no_process(folder):
    expected = {f"s{n:02}": ("graded", WRONG if n % 2 else FULL) for n in range(12)}
    for student, (_, score) in expected.items():
        hand_in(folder, student, Work() if score == FULL else unsorted_nms())
    # However fast the machine, the grader is still waiting for this one when it is killed.
    folder = configure(folder.root, "c.Grading.seconds = 3600")
    hand_in(folder, "s11", Work().add("import time; time.sleep(3600)"))
    command = ["-m", "detcourse", "class", "grade", CHAPTER, "--class", folder.root, "--jobs", "2"]
    with subprocess.Popen([sys.executable, *command]) as grader:
        while len(list(folder.root.glob("records/*/*.json"))) < 3:
            assert grader.poll() is None
            time.sleep(0.01)
        family = psutil.Process(grader.pid).children(recursive=True)
        grader.kill()
    deadline = time.monotonic() + 600
    while alive := [process for process in family if _is_running(process)]:
        assert time.monotonic() < deadline, alive
        time.sleep(0.05)

    with closing(sqlite3.connect(folder.root / "gradebook.db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
    so_far = {name: result for name, result in scores(folder).items() if result[0] == "graded"}
    assert 3 <= len(so_far) < 12
    assert so_far.items() <= expected.items()
    hand_in(folder, "s11", unsorted_nms())
    assert grade(folder).unchanged == sorted(so_far)
    assert scores(folder) == expected


def _is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
