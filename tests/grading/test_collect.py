"""`detcourse class collect`, on the names that Canvas, Moodle and people use."""

import io
import shutil
import zipfile
from datetime import UTC, datetime
from pathlib import PurePosixPath

import pytest

from autograder.collecting import archives
from autograder.collecting.filenames import Sender, read_path
from autograder.grading.notebooks import MAX_NOTEBOOK_BYTES
from tests.grading.classes import detcourse, needs_sandbox, results
from tests.grading.work import CHAPTER, FULL, Work, unsorted_nms

CANVAS_ROSTER = """Student,ID,SIS User ID,SIS Login ID,Section
    Points Possible,,,,
"Lovelace, Ada",4021,0071,alove,A
"Müller, Zoë",4022,0072,zmull,A
"Wei, Li",4023,0073,lwei,A
"Wei, Li",4024,0074,lwei2,A
"Student, Test",9999,,f00d,A
"""
MOODLE_WORKSHEET = """Identifier,"Full name","Email address","Last modified (submission)"
"Participant 71","Ada Lovelace",ada@example.org,"Monday, 15 March 2027, 3:04 PM"
"Participant 72","Li Wei",li1@example.org,-
"Participant 73","Li Wei",li2@example.org,-
"""


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, bytes(content))
    return buffer.getvalue()


@pytest.fixture
def collect(folder, tmp_path):
    def run(files, *options, roster=None, chapter=CHAPTER, status=0):
        files = files if isinstance(files, dict) else {name: name.encode() for name in files}
        (tmp_path / "in.zip").write_bytes(zipped(files))
        if roster:
            (tmp_path / "roster.csv").write_text(roster, encoding="utf-8-sig")
            options += "--roster", tmp_path / "roster.csv"
        arguments = chapter, tmp_path / "in.zip", "--class", folder.root, *options
        return detcourse("class", "collect", *arguments, status=status)

    return run


def tree(folder, chapter=CHAPTER):
    paths = {name: folder.path("submitted", chapter, name) for name in folder.submitters(chapter)}
    return {name: sorted(p.name for p in path.glob("*.ipynb")) for name, path in paths.items()}


@pytest.mark.parametrize(
    ("name", "student", "file"),
    [
        ("lovelaceada_4021_88123_02_nms.ipynb", "lovelaceada_4021", "02_nms.ipynb"),
        ("lovelaceada_LATE_4021_88123_02_nms-1.ipynb", "lovelaceada_4021", "02_nms-1.ipynb"),
        ("lovelaceada_late_4021_88123_x.ipynb", "lovelaceada_4021", "x.ipynb"),
        ("chocolate_4021_88123_x.ipynb", "chocolate_4021", "x.ipynb"),
        ("smith--jo_4021_88123_x.ipynb", "smith_jo_4021", "x.ipynb"),
        ("anon_x7Kp2_88123_02_nms.ipynb", "anon_x7Kp2", "02_nms.ipynb"),
        ("Ada Lovelace_71_assignsubmission_file_/02_nms.ipynb", "ada_lovelace", "02_nms.ipynb"),
        ("Zoë Müller_71_assignsubmission_file/a/b.ipynb", "zoë_müller", "b.ipynb"),
        ("Ada Lovelace_71_assignsubmission_file_02_nms.ipynb", "ada_lovelace", "02_nms.ipynb"),
        ("download/lovelaceada_4021_88123_x.ipynb", "lovelaceada_4021", "x.ipynb"),
        ("ada/02_nms/02_nms.ipynb", "ada", "02_nms.ipynb"),
        ("ada\\my work.ipynb", "ada", "my work.ipynb"),
        ("ada_02_nms (1).ipynb", "ada", "ada_02_nms (1).ipynb"),
        ("s_1234_02_nms.ipynb", "s_1234", "s_1234_02_nms.ipynb"),
        ("j.doe.ipynb", "j.doe", "j.doe.ipynb"),
    ],
)
def test_a_name_gives_the_student(folder, collect, name, student, file):
    collect([name, "__MACOSX/._x.ipynb", ".DS_Store"])
    assert tree(folder) == {student: [file]}


@pytest.mark.parametrize(
    ("name", "sender"),
    [
        ("ada_late_4021_88123_14_detr.ipynb", Sender("canvas", "ada", "4021", late=True)),
        ("शर्माप्रिया_4021_88123_14_detr.ipynb", Sender("canvas", "शर्माप्रिया", "4021")),
        ("ada_4021_14_detr.ipynb", Sender("plain", "ada_4021")),
    ],
)
def test_a_canvas_name_is_told_from_a_plain_one(name, sender):
    assert read_path(PurePosixPath(name), "14_detr")[0] == sender


def test_a_wrapping_folder_and_checkpoints_are_looked_past(folder, collect):
    collect(
        ["week/ada/a.ipynb", "week/ada/.ipynb_checkpoints/a.ipynb", "week/bo/b.ipynb", "notes.txt"]
    )
    assert tree(folder) == {"ada": ["a.ipynb"], "bo": ["b.ipynb"]}


def test_canvas_with_its_gradebook_as_the_roster(folder, collect):
    files = ["lovelaceada_LATE_4021_1_a.ipynb", "weili_4024_2_b.ipynb", "weili_5000_3_c.ipynb"]
    said = collect([*files, "02_nms.ipynb"], "--due", "2027-03-14T23:59Z", roster=CANVAS_ROSTER)
    assert tree(folder) == {"0071": ["a.ipynb"], "0074": ["b.ipynb"]}
    assert "weili_5000_3_c.ipynb: nobody on the roster fits" in said
    assert "02_nms.ipynb: its name does not say whose it is" in said
    assert "Nothing handed in (2)\n  0072, Zoë Müller\n  0073, Li Wei\n" in said
    late = folder.coursedir.get_existing_timestamp(folder.path("submitted", CHAPTER, "0071"))
    assert late == datetime(2027, 3, 14, 23, 59, 1)
    assert results(folder)["0072"].last_name == "Müller"

    collect(["müllerzoë_4022_9_one.ipynb", "hw_71.ipynb", "71/x.ipynb"], chapter="01_iou")
    assert tree(folder, "01_iou") == {"0071": ["x.ipynb"], "0072": ["one.ipynb"]}  # remembered


def test_moodle_namesakes_are_told_apart_by_the_worksheet_or_not_at_all(folder, collect):
    files = [f"{who}_assignsubmission_file/a.ipynb" for who in ("Ada Lovelace_71", "Li Wei_73")]
    collect(files, roster=MOODLE_WORKSHEET)
    assert list(tree(folder)) == ["ada", "li2"]
    stamp = folder.coursedir.get_existing_timestamp(folder.path("submitted", CHAPTER, "ada"))
    assert stamp.replace(tzinfo=UTC) == datetime(2027, 3, 15, 15, 4).astimezone()

    said = collect([name.replace("_7", "_9") for name in files], chapter="01_iou")
    assert list(tree(folder, "01_iou")) == ["ada"]
    assert "it could be from li1 or li2" in said


@pytest.mark.parametrize("roster", [None, "id,name\nli_wei,Li Wei"])
def test_a_moodle_namesake_in_a_later_zip_replaces_nobodys_work(folder, collect, roster):
    collect(["Li Wei_72_assignsubmission_file/first.ipynb"], roster=roster)
    namesake = ["Li Wei_73_assignsubmission_file/other.ipynb"]
    assert "li_wei was participant 72, so this may be a namesake" in collect(namesake, status=1)
    assert tree(folder) == {"li_wei": ["first.ipynb"]}

    collect(["Li Wei_72_assignsubmission_file/again.ipynb"])
    collect(namesake, roster=MOODLE_WORKSHEET)
    assert tree(folder) == {"li2": ["other.ipynb"], "li_wei": ["again.ipynb"]}


def test_the_worksheet_after_the_participant_list_makes_no_second_student(folder, collect):
    participants = "First name,Last name,ID number,Email address\nAda,Lovelace,0071,ada@example.org"
    name = "Ada Lovelace_71_assignsubmission_file/a.ipynb"
    said = collect([name], "--due", "2027-03-14 23:59", roster=participants)
    assert "No time of submission is known for 1 of them" in said
    assert "No time of submission" not in collect([name], roster=MOODLE_WORKSHEET)
    assert (list(tree(folder)), list(results(folder))) == (["0071"], ["0071", "li1", "li2"])


def test_a_roster_that_comes_late_finds_students_or_lists_them(folder, collect):
    files = ["lovelaceada_4021_1_a.ipynb", "zoe.ipynb"]
    collect(files)
    assert "not on this roster (1)\n  zoe\n" in collect(files, roster=CANVAS_ROSTER)
    assert list(tree(folder)) == ["lovelaceada_4021", "zoe"]
    assert results(folder)["lovelaceada_4021"].first_name == "Ada"


def test_namesakes_without_a_roster_are_never_merged(folder, collect):
    collect([f"Li Wei_{number}_assignsubmission_file/a.ipynb" for number in (72, 73)])
    assert list(tree(folder)) == ["li_wei_72", "li_wei_73"]


def test_a_resubmission_replaces_and_keeps_the_old_files(folder, collect):
    for version in b"first", b"first", b"second":
        said = collect({"ada/a.ipynb": version})
    assert "Handed in again" in said
    assert (folder.path("submitted", CHAPTER, "ada") / "a.ipynb").read_bytes() == b"second"
    assert [p.read_bytes() for p in folder.root.glob("replaced/**/*.ipynb")] == [b"first"]
    assert "ada: essay.pdf is not a notebook" in collect({"ada/essay.pdf": b""})
    assert tree(folder) == {"ada": ["a.ipynb"]}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.ipynb", lambda: Work("01_iou"), "b.ipynb is 01_iou, not 02_nms"),
        ("b.ipynb", lambda: bytes(Work())[:900], "b.ipynb is truncated"),
        ("predictions.json", lambda: b"[]", "predictions.json is not a notebook"),
    ],
)
def test_what_cannot_be_graded_does_not_replace_what_can(folder, collect, name, content, cause):
    collect({"ada/a.ipynb": Work()})
    assert f"there stay (1)\n  ada: {cause}" in collect({f"ada/{name}": content()})
    assert tree(folder) == {"ada": ["a.ipynb"]}


def test_collecting_the_first_zip_again_does_not_undo_a_resubmission(folder, collect):
    first, second = {"ada/first.ipynb": unsorted_nms()}, {"ada/second.ipynb": Work()}
    said = [collect(files) for files in (first, second, first)][-1]
    assert tree(folder) == {"ada": ["second.ipynb"]}
    shutil.rmtree(said.partition("to go back to them, delete ")[2].strip())
    collect(first)
    assert tree(folder) == {"ada": ["first.ipynb"]}


def test_the_same_work_from_elsewhere_stays_late(folder, collect):
    collect({"ada_LATE_4021_1_a.ipynb": Work()}, "--due", "2027-03-14 23:59")
    assert "1 unchanged" in collect({"ada_4021/a.ipynb": Work()})


@needs_sandbox
def test_bad_entries_are_refused_by_name_and_the_rest_are_graded(folder, collect, tmp_path):
    link = zipfile.ZipInfo("link/a.ipynb")
    link.external_attr = 0o120777 << 16
    outside = (
        "../escaped.ipynb",
        f"{tmp_path}/escaped.ipynb",
        "C:\\escaped.ipynb",
        "ada/../../e.ipynb",
    )
    said = collect(
        {
            "ada/a.ipynb": Work(),
            "bo/all.zip": zipped({"course/02_nms.ipynb": Work(), "../up.ipynb": b""}),
            "big/a.ipynb": bytes(MAX_NOTEBOOK_BYTES + 2**20),
            "cut/a.zip": zipped({"a.ipynb": Work()})[:200],
            link: b"/etc",
            **dict.fromkeys(outside, b""),
        }
    )
    for name in (*outside, "../up.ipynb"):
        assert f"{name} points outside its folder" in said
    assert "big: a.ipynb is 65 MB, over the limit of 64 MB" in said
    assert not list(tmp_path.rglob("escaped.ipynb"))
    detcourse("class", "grade", CHAPTER, "--class", folder.root, "--jobs", 1)
    found = results(folder)
    assert found["ada"].score == found["bo"].score == FULL
    for student, cause in ("big", "65 MB"), ("cut", "truncated"), ("link", "is a link"):
        assert found[student].status == "unreadable"
        assert cause in found[student].notes[0]


def test_collecting_again_without_the_roster_keeps_the_time_of_the_same_work(folder, collect):
    name = "Ada Lovelace_71_assignsubmission_file/a.ipynb"
    stamp = folder.path("submitted", CHAPTER, "ada") / "timestamp.txt"
    collect([name], roster=MOODLE_WORKSHEET)
    first = stamp.read_text()
    assert "1 unchanged" in collect([name])
    assert stamp.read_text() == first
    collect([name], roster=MOODLE_WORKSHEET.replace("3:04", "4:04"))
    assert stamp.read_text() > first
    collect({name: b"other work"})
    assert not stamp.exists()


def test_a_student_cannot_upload_a_timestamp(folder, collect):
    collect(["ada_4021_1_a.ipynb", "ada_4021_2_timestamp.txt", "bo/b.ipynb", "bo/timestamp.txt"])
    stamped = [path.parts[-3] for path in folder.root.glob("submitted/*/*/timestamp.txt")]
    assert stamped == ["bo"]  # a folder in nbgrader's layout is the instructor's own


def test_an_oversized_zip_is_refused_whole(collect, monkeypatch):
    monkeypatch.setattr(archives, "MAX_ZIP_BYTES", 10)
    with pytest.raises(ValueError, match=r"in\.zip is over the limit"):
        collect(["ada/a.ipynb"])


def test_a_folder_is_collected_like_a_zip(folder, tmp_path):
    (tmp_path / "in/ada").mkdir(parents=True)
    (tmp_path / "in/ada/a.ipynb").write_text("{}")
    (tmp_path / "in/bo.ipynb").symlink_to(folder.notebook("source", CHAPTER))
    said = detcourse("class", "collect", CHAPTER, tmp_path / "in", "--class", folder.root)
    assert tree(folder) == {"ada": ["a.ipynb"], "bo": []}
    assert "bo.ipynb is a link" in said
