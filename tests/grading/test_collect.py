"""`detcourse class collect`, on the names that Canvas, Moodle and people use."""

import shutil
import zipfile
from datetime import UTC, datetime
from pathlib import PurePosixPath

import pytest

from autograder.collecting import archives
from autograder.collecting.dates import parse_time
from autograder.collecting.filenames import read_names
from autograder.grading.notebooks import MAX_NOTEBOOK_BYTES
from tests.grading.classes import detcourse, needs_sandbox, results, tree, zipped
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
    ("name", "origin"),
    [
        ("ada_late_4021_88123_14_detr.ipynb", ("canvas", "ada", "4021", True)),
        ("शर्माप्रिया_4021_88123_14_detr.ipynb", ("canvas", "शर्माप्रिया", "4021", False)),
        ("ada_lovelace_1001_2_nms.ipynb", ("plain", "", "", False)),
        ("ada_4021_14_detr.ipynb", ("plain", "", "", False)),
        ("Ada_Lovelace_4021_2_final.ipynb", ("plain", "", "", False)),
        ("ada_1_2_Bo_7_assignsubmission_file_a.ipynb", ("canvas", "ada", "1", False)),
        ("ada_1_2_hw_bo_attempt_2027-03-16-01-10-05_a.ipynb", ("canvas", "ada", "1", False)),
        ("Bo_7_assignsubmission_file/ada_1_2_a.ipynb", ("moodle", "Bo", "7", False)),
    ],
)
def test_a_platforms_name_is_told_from_what_a_student_typed(name, origin):
    found = read_names([PurePosixPath(name)], "14_detr")[0].origin
    assert (found.platform, found.name, found.number, found.late) == origin


def test_a_wrapping_folder_and_checkpoints_are_looked_past(folder, collect):
    collect(
        ["week/ada/a.ipynb", "week/ada/.ipynb_checkpoints/a.ipynb", "week/bo/b.ipynb", "notes.txt"]
    )
    assert tree(folder) == {"ada": ["a.ipynb"], "bo": ["b.ipynb"]}


def test_canvas_with_its_gradebook_as_the_roster(folder, collect):
    files = ["lovelaceada_LATE_4021_1_a.ipynb", "weili_4024_2_b.ipynb", "weili_5000_3_c.ipynb"]
    said = collect([*files, "02_nms.ipynb"], "--due", "2027-03-14T23:59Z", roster=CANVAS_ROSTER)
    assert tree(folder) == {"0071": ["a.ipynb"], "0074": ["b.ipynb"]}
    assert "weili_5000_3_c.ipynb: 0073 has the number 4023, so this may be a namesake" in said
    assert "02_nms.ipynb: its name does not say whose it is" in said
    assert "Nothing handed in (2)\n  0072, Zoë Müller\n  0073, Li Wei\n" in said
    assert [each.seconds_late for each in results(folder).values()] == [1, 0, 0, 0]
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
    if not roster:
        collect(namesake)
        assert tree(folder) == {"li_wei": ["first.ipynb"], "li_wei_73": ["other.ipynb"]}
        return
    assert "li_wei has the number 72, so this may be a namesake" in collect(namesake, status=1)
    assert tree(folder) == {"li_wei": ["first.ipynb"]}

    collect(["Li Wei_72_assignsubmission_file/again.ipynb"])
    assert "Not matched" not in collect(namesake, roster=MOODLE_WORKSHEET)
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
    assert "ada/essay.pdf is not a notebook" in collect({"ada/essay.pdf": b""}, status=1)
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
    shutil.rmtree(said.partition("the same, move ")[2].partition(" out of the class")[0])
    collect(first)
    assert tree(folder) == {"ada": ["first.ipynb"]}


def test_the_same_work_from_elsewhere_stays_late(folder, collect):
    collect({"ada_LATE_4021_1_a.ipynb": Work()}, "--due", "2027-03-14 23:59")
    assert "1 unchanged" in collect({"ada_4021/a.ipynb": Work()})
    assert results(folder)["ada_4021"].seconds_late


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
    later = stamp.read_text()
    collect([name], roster=MOODLE_WORKSHEET)
    collect({"Ada Lovelace.ipynb": b"other work, by email"})
    assert stamp.read_text() == later
    assert "came with no time" in stamp.with_name("collected.txt").read_text()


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


def time_of(folder, student):
    return folder.coursedir.get_existing_timestamp(folder.path("submitted", CHAPTER, student))


def test_blackboard_gives_the_whole_user_name_and_the_last_attempt(folder, collect):
    files = {
        "HW_2_alan.turing_attempt_2027-03-16-01-10-05_02_nms.ipynb": b"second",
        "HW_2_alan.turing_attempt_2027-03-16-01-10-05.txt": b"a receipt",
        "HW_2_alan.turing_attempt_2027-03-12-08-00-00_early.ipynb": b"first",
        "HW_2_jo_alan_attempt_2027-03-12-08-00-00_a.ipynb": b"not on the roster",
    }
    said = [collect(files, roster="username\nalan\nalan.turing") for _ in range(2)]
    assert tree(folder) == {"alan.turing": ["02_nms.ipynb"]}
    assert time_of(folder, "alan.turing") == parse_time("2027-03-16 01:10:05")
    assert [p.read_bytes() for p in folder.root.glob("replaced/**/*.ipynb")] == [b"first"]
    assert "1 collected" in said[0] and "0 collected, 1 unchanged" in said[1]
    assert "Not matched to a student (1)" in said[1]


@pytest.mark.parametrize("joint", ["/", " - "])
def test_brightspace_gives_the_name_the_time_and_a_number_that_lasts(folder, collect, joint):
    name = "{}-500001 - Mary-Jo Lee - Mar 14, 2027 905 PM" + joint + "a.ipynb"
    collect([name.format(10001), "index.html"], roster="id,name\nmj,Mary-Jo Lee")
    assert tree(folder) == {"mj": ["a.ipynb"]}
    assert time_of(folder, "mj") == parse_time("2027-03-14 21:05")
    assert "several senders fit mj" in collect([name.format(10002)], chapter="01_iou", status=1)


@pytest.mark.parametrize("roster", [None, "id\n2021001\n2021002\n2021003\n2021004"])
def test_folders_of_sections_hold_students(folder, collect, roster):
    collect([f"section{'AABB'[n]}/202100{n + 1}.ipynb" for n in range(4)], roster=roster)
    assert list(tree(folder)) == ["2021001", "2021002", "2021003", "2021004"]


def test_without_a_roster_a_folder_of_several_names_is_not_taken_for_one_student(folder, collect):
    said = collect(["sectionA/ada.ipynb", "sectionA/bo.ipynb", "cy/a.ipynb", "cy/02_nms.ipynb"])
    assert list(tree(folder)) == ["cy"]
    assert "Not matched to a student (2)" in said


@pytest.mark.parametrize(
    ("encoding", "options"), [("utf-8", []), ("gbk", ["--zip-encoding", "gbk"])]
)
def test_names_in_a_zip_that_does_not_state_their_encoding(folder, tmp_path, encoding, options):
    name = "张伟".encode(encoding)
    path, roster = tmp_path / "in.zip", tmp_path / "roster.csv"
    path.write_bytes(
        zipped({f"hw/{'x' * len(name)}/a.ipynb": b"{}"}).replace(b"x" * len(name), name)
    )
    roster.write_text("id,name\n2021001,张伟", encoding="utf-8")
    command = "class", "collect", CHAPTER, path, "--class", folder.root, "--roster", roster
    if options:
        with pytest.raises(ValueError, match=r"names in .*in\.zip are not utf-8.*--zip-encoding"):
            detcourse(*command)
        assert results(folder) == {}
    detcourse(*command, *options)
    assert tree(folder) == {"2021001": ["a.ipynb"]}


@pytest.mark.parametrize(
    ("newer", "older"),
    [
        (
            {"ada/new.ipynb": b"new", "ada/timestamp.txt": b"2027-03-14 12:00:00 UTC"},
            {"ada/old.ipynb": b"old", "ada/timestamp.txt": b"2027-03-10 12:00:00 UTC"},
        ),
        (["lovelaceada_1_900_new.ipynb"], ["lovelaceada_1_800_old.ipynb"]),
    ],
)
def test_an_older_submission_never_replaces_a_newer_one(folder, collect, newer, older):
    collect(newer, roster="id,name\nada,Ada Lovelace")
    assert "ada, Ada Lovelace: these files are older" in collect(older)
    assert tree(folder) == {"ada": ["new.ipynb"]}


def test_canvas_test_student_is_not_enrolled(folder, collect):
    said = collect(["studenttest_9999_1_a.ipynb", "ada_1_2_a.ipynb"])
    assert list(results(folder)) == ["ada_1"]
    assert "is from Canvas's Test Student" in said


def assign(folder, *choices, chapter=CHAPTER):
    return detcourse("class", "assign", chapter, *choices, "--class", folder.root)


@pytest.mark.parametrize(
    "name", ["team3_4021_1_a.ipynb", "Team 3_71_assignsubmission_file/a.ipynb"]
)
def test_a_groups_work_is_listed_and_then_goes_to_every_member(folder, collect, name):
    roster = "id,name,canvas id,identifier\nada,Ada Lovelace,4021,71\nbo,Bo Berg,4022,72"
    assert "If it is a group's, assign it" in collect([name], roster=roster, status=1)
    assign(folder, "1=ada+Bo Berg")
    assert tree(folder) == {"ada": ["a.ipynb"], "bo": ["a.ipynb"]}
    assert "Handed in again; the earlier files are in replaced/ (2)" in collect({name: b"again"})


def test_the_class_remembers_an_assigned_file_but_not_that_anybodys_name_is_one_students(
    folder, collect
):
    files = {"Untitled.ipynb": b"ada's", "dizzy_hw2.ipynb": b"bo's", "old.ipynb": b"a stray"}
    said = collect(files, roster="id\nada\nbo", status=1)
    assert "  1  Untitled.ipynb: its name does not say whose it is\n  2  dizzy_hw2.ipynb" in said
    with pytest.raises(ValueError, match="no student cy"):
        assign(folder, "1=ada", "2=cy")
    assert tree(folder) == {}
    assert "Not matched to a student (1)\n  2  dizzy" in assign(folder, "1=ada", "3=nobody")
    assign(folder, "2=bo", "--always")
    said = collect(files)
    assert "2 unchanged" in said and "Not matched" not in said

    said = collect({"Untitled.ipynb": b"bo's", "dizzy_hw1.ipynb": b"next"}, chapter="01_iou")
    assert tree(folder, "01_iou") == {"bo": ["dizzy_hw1.ipynb"]}
    assert "1  Untitled.ipynb" in said
    assert "1  Untitled.ipynb" not in collect({"Untitled.ipynb": b"another's"}, status=1)
    assert (folder.path("submitted", CHAPTER, "ada") / "Untitled.ipynb").read_bytes() == b"ada's"


def test_an_assigned_canvas_sender_is_known_in_every_chapter(folder, collect):
    collect(["weili_4024_1_a.ipynb"], roster="id,name\nli1,Li Wei\nli2,Li Wei", status=1)
    assign(folder, "1=li2")
    collect(["weili_4024_2_b.ipynb", "weili_4023_3_c.ipynb"], chapter="01_iou")
    assert tree(folder, "01_iou") == {"li1": ["c.ipynb"], "li2": ["b.ipynb"]}


def test_a_word_of_the_assignments_own_can_be_ignored(folder, collect):
    files = ["Ada_Lovelace_Boxes2.ipynb"]
    collect(files, roster="id,name\nada,Ada Lovelace", status=1)
    assert "Not matched" not in collect(files, "--ignore", "boxes")
    assert list(tree(folder)) == ["ada"]


def test_the_rosters_time_reaches_work_that_is_assigned_or_timed_later(folder, collect, tmp_path):
    roster = "id,submitted\nada,2027-03-16 12:00 UTC\nbo,"
    collect(["mine.ipynb", "bo.ipynb"], roster=roster)
    assign(folder, "1=ada")
    (tmp_path / "times.csv").write_text(f"{roster}2027-03-17 12:00 UTC")
    assert time_of(folder, "ada") == datetime(2027, 3, 16, 12)
    detcourse(
        "class", "collect", CHAPTER, "--roster", tmp_path / "times.csv", "--class", folder.root
    )
    assert time_of(folder, "bo") == datetime(2027, 3, 17, 12)


@needs_sandbox
def test_assigning_again_undoes_a_slip(folder, collect):
    files = {"weili_4024_1_a.ipynb": Work(), "cy.ipynb": unsorted_nms()}
    collect(files, roster="id,name\nli1,Li Wei\nli2,Li Wei\ncy,Cy Cole")
    with pytest.raises(ValueError, match="no one name to remember"):
        assign(folder, "1=li1", "--always")
    for student in "cy", "li1", "li2":
        assign(folder, f"1={student}")
        detcourse("class", "grade", CHAPTER, "--class", folder.root, "--jobs", 1)
    assert tree(folder) == {"cy": ["cy.ipynb"], "li2": ["a.ipynb"]}
    found = [(s.status, s.score == FULL, s.lms_user_id) for s in results(folder).values()]
    assert found == [("graded", False, ""), ("missing", False, ""), ("graded", True, "4024")]
    assert "2 unchanged" in collect(files)


def test_work_that_waits_is_kept_as_carefully_as_a_students(folder, collect):
    name = "1-5 - Addie Lovelace - Mar 14, 2027 {}"
    files = {name.format("900 PM/a.ipynb"): b"{}", name.format("905 PM/report.pdf"): b""}
    collect(files | {"newnina_9_200_new.ipynb": b"new"}, roster="id,name\nada,Ada L", status=1)
    collect(["newnina_9_100_old.ipynb"], status=1)
    assign(folder, "1=ada")
    assert "Not matched" not in collect(["newnina_9_100_old.ipynb"], roster="id,name\nn,Nina New")
    assert tree(folder) == {"ada": ["a.ipynb"], "n": ["new.ipynb"]}


REGISTRAR = "Student ID,Last Name,First Name,Email,Username\n1001,Lovelace,Ada M,ada@x.edu,alove"


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("Ada Lovelace_71_assignsubmission_file/a.ipynb", None, REGISTRAR),
        ("lovelaceada_4021_1_a.ipynb", None, REGISTRAR),
        ("Ada_Lovelace_hw2.ipynb", None, REGISTRAR),
        ("HW2_alove_attempt_2027-03-14-20-10-05_a.ipynb", None, REGISTRAR),
        ("HW2_alove_attempt_2027-03-14-20-10-05_a.ipynb", "username\nalove", REGISTRAR),
        ("lovelaceada_4021_1_a.ipynb", REGISTRAR, 'Student,ID,SIS Login ID\n"L, A",4021,ada@x.edu'),
    ],
)
def test_a_later_roster_makes_no_second_student(folder, collect, name, first, second):
    collect([name], roster=first)
    assert "1 unchanged" in collect([name], roster=second.replace("L, A", "Lovelace, Ada"))
    (student,) = results(folder).values()
    assert (student.email, list(tree(folder))) == ("ada@x.edu", [student.student])


def test_repeating_a_collection_undoes_no_decision_and_moves_no_time(folder, collect):
    name = "HW2_ada_attempt_2027-03-{}-12-00-00_a.ipynb"
    files = {name.format(10): b"A", name.format(11): b"B", name.format(17): b"A"}
    roster = 'id,status\nada,"Extension granted until: 19 March 2027, 11:59 PM"'
    collect(files, "--due", "2027-03-14 23:59", roster=roster)
    detcourse("class", "extend", CHAPTER, "ada", "--until", "none", "--class", folder.root)
    assert "0 collected, 1 unchanged" in collect(files, roster=roster)
    collect({name.format(10): b"A"})
    assert time_of(folder, "ada") == parse_time("2027-03-17 12:00")
    assert not results(folder)["ada"].extended


def test_a_worksheet_may_come_before_its_zip(folder, collect, tmp_path):
    (tmp_path / "sheet.csv").write_text(MOODLE_WORKSHEET)
    detcourse("class", "collect", 2, "--roster", tmp_path / "sheet.csv", "--class", folder.root)
    collect(["Ada Lovelace_71_assignsubmission_file/a.ipynb"])
    assert time_of(folder, "ada") == parse_time("2027-03-15 15:04")


def test_a_file_by_email_keeps_what_canvas_said(folder, collect):
    collect(["lovelaceada_LATE_4021_7_a.ipynb"], roster=REGISTRAR)
    collect(["Ada Lovelace.ipynb"])
    origin = results(folder)["1001"].origin
    assert (tree(folder), origin.late, origin.upload) == ({"1001": ["Ada Lovelace.ipynb"]}, True, 7)


def test_another_chapters_download_is_refused_and_never_blocks_the_right_one(folder, collect):
    with pytest.raises(ValueError, match="these notebooks are '01_iou', not 02_nms"):
        collect({"ada_1_8_a.ipynb": Work("01_iou"), "bo_2_9_a.ipynb": Work("01_iou")})
    assert results(folder) == {}
    collect({"ada_1_8_a.ipynb": Work("01_iou")})
    collect({"ada_1_3_right.ipynb": Work()})
    assert tree(folder) == {"ada_1": ["right.ipynb"]}
