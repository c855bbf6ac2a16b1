"""The files for Canvas and Moodle, beyond the whole round in tests/browser/test_formgrader.py."""

import io
import zipfile

import pytest

from tests.grading import platforms
from tests.grading.classes import detcourse, mark_by_hand, needs_sandbox, zipped
from tests.grading.work import CHAPTER, FULL, Work

pytestmark = needs_sandbox


def test_several_chapters_go_into_one_file_without_rows_that_could_go_astray(
    folder, collect, tmp_path
):
    roster = (
        "id,name,email,canvas id\nada,=Ada,ada@x.edu,1\nbo,Bo,,\ncy,Cy,cy@x.edu,3\ndi,Di,d@x.edu,4"
    )
    collect({"ada.ipynb": Work(), "bo.ipynb": Work(), "di.ipynb": b"{"}, roster=roster)
    collect({"cy.ipynb": Work("01_iou")}, chapter="01_iou")
    first = sum(folder.master("01_iou").exercises.values())
    for chapter in 1, 2:
        detcourse("class", "grade", chapter, "--class", folder.root)
    ada, cy = {"01_iou": "", CHAPTER: f"{FULL:.1f}"}, {"01_iou": f"{first:.1f}", CHAPTER: ""}

    def export(platform):
        out = tmp_path / f"{platform}.csv"
        said = detcourse(
            "class", "export", 1, 2, "--for", platform, "--out", out, "--class", folder.root
        )
        assert "Not in that file (2)\n  bo, Bo: " in said and "di, Di: 02_nms is unreadable" in said
        assert '"\'=Ada"' in out.read_text("utf-8")
        return out

    most = {name: str(sum(folder.master(name).points.values())) for name in ada}
    assert platforms.canvas_gradebook(export("canvas")) == {"of": most, "1": ada, "3": cy}
    assert platforms.moodle_gradebook(export("moodle")) == {"ada@x.edu": ada, "cy@x.edu": cy}


def test_canvas_gets_the_kind_of_file_that_was_sent_and_the_download_is_not_overwritten(
    folder, collect, tmp_path
):
    files = {
        "ada_1_11_notes.pdf": b"%PDF",
        "ada_1_10_all.zip": zipped({"a.ipynb": Work()}),
        "anon_x7Kp2_12_a.ipynb": Work(),
        "by_mail/a.ipynb": Work(),
    }
    collect(files)
    detcourse("class", "grade", CHAPTER, "--class", folder.root)
    command = "class", "feedback", CHAPTER, "--class", folder.root, "--for"
    for _ in range(2):
        said = detcourse(*command, "canvas", "--out", tmp_path / "back.zip")
    assert "Not in that file (1)\n  by_mail: " in said
    with zipfile.ZipFile(tmp_path / "back.zip") as archive:
        assert archive.namelist() == ["ada_1_10_feedback.zip", "anon_x7Kp2_12_feedback.ipynb"]
        inner = zipfile.ZipFile(io.BytesIO(archive.read("ada_1_10_feedback.zip")))
    assert f"<b>{FULL}</b>" in inner.read("02_nms_feedback.html").decode()

    with pytest.raises(ValueError, match=r"in\.zip exists and is not a zip of feedback"):
        detcourse(*command, "canvas", "--out", tmp_path / "in.zip")
    with pytest.raises(ValueError, match=r"nothing to upload.*worksheet as the --roster"):
        detcourse(*command, "moodle")


def test_a_group_gets_one_file_from_canvas_and_never_a_members_own_mark(folder, collect, tmp_path):
    files = {"team3_1_10_a.ipynb": Work(), "cy_3_11_a.ipynb": Work()}
    collect(files, roster="id,name,canvas id\nada,Ada,1\nbo,Bo,2\ncy,Cy,3")
    detcourse("class", "assign", CHAPTER, "1=ada+bo", "--class", folder.root)
    detcourse("class", "grade", CHAPTER, "--class", folder.root)
    out = tmp_path / "back.zip"
    command = "class", "feedback", CHAPTER, "--class", folder.root, "--for", "canvas", "--out", out
    detcourse(*command)
    assert len(zipfile.ZipFile(out).namelist()) == len(platforms.canvas_comments(out, files)) == 2
    mark_by_hand(folder, "bo", "test_nms", 0)
    assert "bo, Bo: Canvas would show it to their group" in detcourse(*command)
    assert list(platforms.canvas_comments(out, files)) == ["3"]
