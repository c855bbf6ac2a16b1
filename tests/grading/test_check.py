"""`detcourse check`."""

import json
import sys

import pytest

from autograder.grading.selfcheck import check_notebook
from autograder.sandbox import workers
from detcourse import course
from tests.grading.classes import detcourse
from tests.grading.hanging import hang, hurry_hangs
from tests.grading.work import CHAPTER, FULL, POINTS, Work, unsorted_nms


def save(folder, name, work):
    (folder / name).write_bytes(bytes(work))
    return folder / name


@pytest.mark.parametrize("chapter", course.chapters())
def test_the_solution_scores_everything_and_the_blank_nothing(chapter):
    paths = [
        course.notebook_path(folder, chapter) for folder in (course.SOLUTIONS, course.NOTEBOOKS)
    ]
    solved, blank = json.loads(detcourse("check", "--json", *paths))
    assert solved["score"] == solved["max_score"] == blank["max_score"] > 0, solved
    assert blank["score"] == 0


def test_json_has_each_exercise_with_its_feedback(tmp_path):
    path = save(tmp_path, "mine (1).ipynb", unsorted_nms().strip())
    (report,) = json.loads(detcourse("check", path, "--json"))
    exercises = report.pop("exercises")
    assert report == {"notebook": str(path), "score": FULL - POINTS["nms"], "max_score": FULL}
    assert {each["id"]: each["max_score"] for each in exercises} == POINTS
    (failed,) = (each for each in exercises if each["score"] == 0)
    assert list(failed) == ["id", "score", "max_score", "message"]
    assert "Which box should get the first say?" in failed["message"]


def test_a_bad_file_is_named_and_the_rest_are_checked(tmp_path):
    cut = save(tmp_path, "cut.ipynb", bytes(Work())[:500])
    other = save(tmp_path, "other.ipynb", b'{"cells": []}')
    newer = save(tmp_path, "new.ipynb", b'{"cells": [], "metadata": {"detcourse": {"format": 2}}}')
    good = save(tmp_path, "good.ipynb", Work())
    said = detcourse("check", cut, other, newer, tmp_path / "absent.ipynb", good, status=1)
    for words in "cut.ipynb is truncated", "other.ipynb holds no exercise", "newer", "absent.ipynb":
        assert words in said
    assert f"good.ipynb: {FULL} of {FULL}" in said


@pytest.mark.parametrize("can_fork", {False, workers.CAN_FORK}, ids=lambda fork: f"fork={fork}")
def test_limits_hold_and_no_program_or_demo_runs(tmp_path, monkeypatch, can_fork):
    monkeypatch.setattr(workers, "CAN_FORK", can_fork)
    hurry_hangs(monkeypatch)
    trace = tmp_path / "trace"
    write = f"open({str(trace)!r}, 'w')"
    work = Work().begin("nms", hang())
    work.add(f'!"{sys.executable}" -c "{write}"')
    work.add(f'import subprocess, sys\nsubprocess.run([sys.executable, "-c", {write!r}])')
    work.add(f"# Demo (not run when graded)\n{write}")
    work.add("import os\nos.write(1, b'past sys.stdout')")
    blanks = {CHAPTER: course.notebook_path(course.NOTEBOOKS, CHAPTER)}
    report = check_notebook(save(tmp_path, "mine.ipynb", work), blanks)
    assert report["score"] == FULL - POINTS["nms"]
    assert sum("timed out" in each["message"] for each in report["exercises"]) == 1
    assert not trace.exists()


@pytest.mark.parametrize(
    ("chapter", "change"),
    [
        (
            "01_iou",
            lambda work: (
                work.swap("pair_iou", "def pair_iou", "def area(box): return 1\ndef pair_iou")
                .begin("pair_iou", "assert area(None) == 1")
                .swap("box_iou", "def box_iou", "def area(): pass\ndef box_iou")
            ),
        ),
        ("11_focal_loss", lambda work: work.add("torch.set_grad_enabled(False)", after=None)),
    ],
)
def test_a_later_cell_cannot_take_away_what_a_test_cell_showed(tmp_path, chapter, change):
    path = save(tmp_path, "mine.ipynb", change(Work(chapter)))
    (report,) = json.loads(detcourse("check", path, "--json"))
    assert report["score"] == report["max_score"], report
