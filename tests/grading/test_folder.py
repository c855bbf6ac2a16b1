"""Making and opening a class folder, and naming a chapter in it."""

import json
import os
import shutil

import pytest

from autograder.classroom.folder import ClassFolder
from autograder.grading.autograde import grade_chapter
from autograder.sandbox.limits import Limits
from tests.grading.classes import (
    configure,
    detcourse,
    editing_master,
    mark_by_hand,
    needs_sandbox,
    results,
)
from tests.grading.work import CHAPTER, FULL, QUESTION, Work, hand_in


@needs_sandbox
def test_init_again_loses_nothing(folder):
    hand_in(folder, "ada", Work())
    grade_chapter(folder, CHAPTER)
    mark_by_hand(folder, "ada", QUESTION, 2)
    source = folder.notebook("source", CHAPTER)
    source.write_bytes(source.read_bytes() + b"\n")
    before = {path: path.read_bytes() for path in folder.root.rglob("*") if path.is_file()}
    detcourse("class", "init", folder.root, "--chapter", CHAPTER, "--chapter", 1)
    assert {path: path.read_bytes() for path in before} == before


def test_init_keeps_an_nbgrader_folder_s_settings_and_draws_its_own_seed(folder, tmp_path):
    (tmp_path / "nbgrader_config.py").write_text("c.CourseDirectory.course_id = 'vision'")
    detcourse("class", "init", tmp_path, "--chapter", CHAPTER)
    made = ClassFolder(tmp_path)
    assert made.coursedir.course_id == "vision"
    assert "SafeAutograde" in made.config.Autograde.exporter_class
    assert made.settings.seed != folder.settings.seed
    assert b"SOLUTION" not in made.notebook("release", CHAPTER).read_bytes()


@pytest.mark.parametrize("path", ["a folder without alembic", None])
def test_init_needs_no_activated_environment_and_leaves_the_path_as_it_was(
    path, tmp_path, monkeypatch
):
    monkeypatch.delenv("PATH")
    if path:
        monkeypatch.setenv("PATH", path)
    detcourse("class", "init", tmp_path, "--chapter", CHAPTER)
    with ClassFolder(tmp_path).gradebook() as gradebook:
        assert [assignment.name for assignment in gradebook.assignments] == [CHAPTER]
    assert os.environ.get("PATH") == path


def test_a_folder_from_a_newer_version_is_refused(folder):
    (folder.root / "detcourse.json").write_text(json.dumps({"format": 2, "seed": "s" * 32}))
    with pytest.raises(ValueError, match="newer detcourse"):
        ClassFolder(folder.root)


@needs_sandbox
def test_a_chapter_goes_by_its_number_or_its_name_beside_assignments_of_your_own(folder, tmp_path):
    (tmp_path / "ada.ipynb").write_bytes(bytes(Work()))
    (folder.root / "source/essay").mkdir()
    (folder.root / "source/essay/essay.ipynb").write_text("{}")

    def copy_chapter(name):
        folder.path("source", name).mkdir()
        folder.notebook("source", name).write_bytes(folder.notebook("source", CHAPTER).read_bytes())

    copy_chapter("resit")
    for given, name in ("2", CHAPTER), ("resit", "resit"):
        for step in (
            ["collect", tmp_path / "ada.ipynb"],
            ["grade"],
            ["feedback"],
            ["export"],
            ["report"],
        ):
            detcourse("class", step[0], given, *step[1:], "--class", folder.root)
        assert results(folder, name)["ada"].score == FULL
        assert len(list(folder.root.glob(f"{name}_*"))) == 2  # the grades and the report

    copy_chapter("02_again")
    for given, message in ("02", "could be 02_again or 02_nms"), ("3", "choose from 01_iou, 02"):
        with pytest.raises(ValueError, match=message):
            detcourse("class", "export", given, "--class", folder.root)


def test_the_limits_can_be_set(folder):
    folder = configure(folder.root, "c.Grading.seconds = 2", "c.Grading.megabytes = 99")
    assert folder.paper(folder.master(CHAPTER)).limits == Limits(2, 99)


@pytest.mark.parametrize(
    "line",
    ["c.DailyPenalty.percent_per_day = '10%'", "import not_installed", "c.Grading.seconds = 10 s"],
)
def test_a_mistake_in_the_settings_names_their_file(folder, line):
    with pytest.raises(ValueError, match=r"nbgrader_config\.py: "):
        configure(folder.root, line)


def test_a_damaged_gradebook_is_named(folder):
    (folder.root / "gradebook.db").write_text("A sync conflict left this here. " * 9)
    with pytest.raises(OSError, match=r"the gradebook of .*not a database"):
        results(folder)


def test_a_lost_gradebook_is_not_silently_replaced_by_an_empty_one(folder):
    (folder.root / "gradebook.db").unlink()
    with pytest.raises(OSError, match=r"gradebook\.db is gone"):
        results(folder)


@needs_sandbox
def test_a_chapter_is_released_again_after_an_exercise_is_dropped(folder):
    hand_in(folder, "ada", Work())
    grade_chapter(folder, CHAPTER)
    with editing_master(folder) as (cells, named):
        cells.remove(named["test_break_nms"])
    shutil.rmtree(folder.path("release", CHAPTER))
    detcourse("class", "init", folder.root, "--chapter", CHAPTER)
    released = folder.notebook("release", CHAPTER).read_bytes()
    assert b"test_nms" in released
    assert b"test_break_nms" not in released and b"SOLUTION" not in released


def test_a_test_cell_without_a_check_is_named(folder):
    with editing_master(folder) as (_, named):
        named["test_nms"]["metadata"]["nbgrader"]["grade_id"] = "test_mine"
    with pytest.raises(ValueError, match=r"02_nms\.ipynb: .* no check called mine; delete"):
        folder.master(CHAPTER)
