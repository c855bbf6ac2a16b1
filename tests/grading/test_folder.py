"""Making and opening a class folder, and naming a chapter in it."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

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
    (folder.root / "detcourse.json").write_text(json.dumps({"format": 3, "seed": "s" * 32}))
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


@pytest.mark.parametrize("loss", ["deleted", "emptied", "made afresh by formgrader"])
def test_a_lost_gradebook_is_not_silently_replaced_by_an_empty_one(folder, loss):
    hand_in(folder, "ada", Work())
    path = folder.root / "gradebook.db"
    if loss == "made afresh by formgrader":
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("delete from assignment")
    else:
        path.unlink() if loss == "deleted" else path.write_bytes(b"")
    for step in "grade", "export":
        with pytest.raises(OSError, match=r"gradebook\.db is gone or empty"):
            detcourse("class", step, CHAPTER, "--class", folder.root)
    detcourse("class", "init", folder.root, "--chapter", CHAPTER)
    assert list(results(folder)) == ["ada"]


def test_lost_extensions_are_not_silently_forgotten(folder):
    (folder.root / "register.json").unlink()
    with pytest.raises(OSError, match=r"register\.json is gone"):
        results(folder)


@pytest.mark.parametrize(
    "name", ["gradebook.db", "detcourse.json", "register.json", "source/../source/a/b.csv"]
)
def test_no_export_is_written_over_the_class(folder, name):
    hand_in(folder, "ada", Work())
    with pytest.raises(ValueError, match="is a part of the class"):
        detcourse("class", "export", 2, "--class", folder.root, "--out", folder.root / name)
    assert list(results(folder)) == ["ada"]


@pytest.mark.skipif(os.name != "posix", reason="the permissions are POSIX's")
def test_a_class_and_its_exports_are_private_until_the_instructor_shares_them(tmp_path):
    root = tmp_path / "class"
    root.mkdir()
    root.chmod(0o755)
    detcourse("class", "init", root, "--chapter", CHAPTER)
    hand_in(ClassFolder(root), "ada", Work())
    detcourse("class", "export", 2, "--class", root, "--out", tmp_path / "marks.csv")
    assert [path.stat().st_mode & 0o77 for path in (root, tmp_path / "marks.csv")] == [0, 0]
    root.chmod(0o770)
    detcourse("class", "init", root, "--chapter", CHAPTER)
    assert root.stat().st_mode & 0o777 == 0o770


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
