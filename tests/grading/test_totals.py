"""One total from the stored facts, and what the pages and exports say beside it."""

import csv
import re
import shutil

import filelock
import pytest

from tests.grading.classes import (
    configure,
    detcourse,
    feedback_page,
    mark_by_hand,
    needs_sandbox,
    results,
)
from tests.grading.work import CHAPTER, FULL, POINTS, QUESTION, Work, hand_in, unsorted_nms

pytestmark = needs_sandbox

DUE = "--due", "2027-03-14 23:59 UTC"
LATE = {"lovelaceada_LATE_4021_1_a.ipynb": Work()}


@pytest.fixture
def run(folder):
    configure(folder.root, "c.DailyPenalty.percent_per_day = 10")
    return lambda step, *rest: detcourse("class", step, CHAPTER, *rest, "--class", folder.root)


def score(folder, student="ada"):
    return results(configure(folder.root))[student].score


def exported(folder, run):
    run("export")
    with (folder.root / f"{CHAPTER}_grades.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["student_id"]: row for row in csv.DictReader(file)}


def test_the_same_zip_without_the_roster_keeps_the_real_time(folder, collect, run):
    collect(LATE, *DUE, roster="id,canvas id,submitted\nada,4021,2027-03-19 12:00 UTC")
    for _ in range(2):
        run("grade")
        assert score(folder) == FULL / 2
        assert "1 unchanged" in collect(LATE)


def test_late_stays_late_whenever_the_due_date_is_set_or_moved(folder, collect, run):
    collect(LATE, roster="id,canvas id\nada,4021")
    assert "no due date is set" in run("grade")
    for due in "2027-03-14 23:59", "2027-03-21 23:59", "2027-03-01 23:59":
        run("collect", "--due", due)
        assert score(folder) == pytest.approx(0.9 * FULL)
    collect({"lovelaceada_4021_1_a.ipynb": Work()})  # Canvas itself has changed its mind
    assert (results(folder)["ada"].status, score(folder)) == ("graded", FULL)


def test_an_extension_counts_before_or_after_the_work_and_can_be_taken_back(folder, run):
    (folder.root / "roster.csv").write_text("id,name\nada,Ada Lovelace\nbo,Bo Berg")
    run("collect", *DUE, "--roster", folder.root / "roster.csv")
    said = run("extend", "Ada Lovelace", "--until", "2027-03-18 23:59 UTC")
    assert "is due at 2027-03-18 23:59 UTC for ada, Ada Lovelace" in said
    for student in "ada", "bo":
        (hand_in(folder, student, Work()) / "timestamp.txt").write_text("2027-03-18 12:00:00 UTC")
    run("grade")
    run("feedback")
    assert (score(folder), score(folder, "bo")) == (FULL, pytest.approx(0.6 * FULL))
    run("extend", "bo", "--until", "2027-03-17 23:59 UTC")
    run("extend", "ada", "--until", "none")
    assert (score(folder), score(folder, "bo")) == pytest.approx((0.6 * FULL, 0.9 * FULL))
    assert not list(folder.root.glob("feedback/*/*/*.html"))
    for student, until, why in ("cy", "2027-04-01 1:00", "no student cy"), ("bo", DUE[1], "later"):
        with pytest.raises(ValueError, match=why):
            run("extend", student, "--until", until)


def test_no_stale_page_is_left_to_hand_back(folder, collect, run):
    collect({"ada/a.ipynb": Work(), "bo/a.ipynb": Work(), "cy/a.ipynb": Work()})
    run("grade")
    run("feedback")
    collect({"ada/a.ipynb": unsorted_nms()})
    assert not folder.feedback_page(CHAPTER, "ada").exists()
    hand_in(folder, "bo", unsorted_nms())  # as nbgrader's exchange does
    said = run("feedback")
    assert "for 1 of 3" in said and "No page until they are graded (2)\n  ada\n  bo\n" in said
    assert [path.parts[-3] for path in folder.root.glob("feedback/*/*/*.html")] == ["cy"]

    shutil.rmtree(folder.root / "autograded")
    with pytest.raises(ValueError, match="`detcourse class grade` remakes it"):
        run("feedback")


def test_a_markers_decisions_reach_the_page_the_export_and_the_report(folder, run):
    only_one = Work(solved=False).write("suppress_once", Work().cell("suppress_once")["source"])
    works = {"ada": unsorted_nms(), "cut": b"{", "bo": only_one, "cy": Work(solved=False)}
    for student, work in works.items():
        hand_in(folder, student, work)
    run("grade")
    mark_by_hand(folder, "ada", "test_nms", POINTS["nms"])
    mark_by_hand(folder, "ada", QUESTION, 2, "=Say **why** $x^2$ <script>1</script>")
    mark_by_hand(folder, "cut", QUESTION, None, "Send it again by Friday.")
    run("feedback")
    page = feedback_page(folder, "ada")
    assert "marked by your instructor" in page and "not right yet" not in page
    assert "<strong>why</strong>" in page and "<msup>" in page and "<script>" not in page
    assert "Send it again by Friday." in feedback_page(folder, "cut")

    rows = exported(folder, run)
    assert rows["ada"]["marked_by_hand"] == f"nms, {QUESTION}"
    assert rows["ada"]["comments"].startswith(f"{QUESTION}: =Say **why**")
    assert [row["score"] for row in rows.values()] == [f"{FULL + 2:.1f}", "2.0", "", "0.0"]

    run("report")
    page = (folder.root / f"{CHAPTER}_report.html").read_text("utf-8").partition("<body>")[2]
    text = " ".join(re.sub(r"<[^>]+>", " ", page).split())
    assert f"{(FULL + 4) / 3:.1f} mean" in text
    assert "1 33% class_scores : not attempted" in text and "does not sort" not in text
    assert " nms 33% 1 2 " in text and f" {QUESTION} 0% 1 2 " in text


def test_needs_a_look_empties_until_something_new_is_found(folder, run):
    for student in "ada", "bo":
        hand_in(folder, student, b"{")
    assert "Needs a look (2)" in run("grade")
    run("resolve", "ada")
    assert "Needs a look (1)\n  bo" in run("grade", "--force")
    run("resolve", "--all")
    assert "a look" not in run("grade")
    assert "truncated" in exported(folder, run)["ada"]["notes"]
    hand_in(folder, "ada", b"{ ")
    assert "Needs a look (1)\n  ada" in run("grade")


def test_reading_the_totals_writes_nothing_and_needs_no_lock(folder, collect, run):
    collect(LATE, *DUE, roster="id,canvas id\nada,4021")
    run("grade")
    mark_by_hand(folder, "ada", QUESTION, 3)
    before = (folder.root / "gradebook.db").read_bytes()
    with filelock.FileLock(folder.root / ".detcourse.lock"):
        assert score(folder) == pytest.approx(0.9 * (FULL + 3))
    assert (folder.root / "gradebook.db").read_bytes() == before
