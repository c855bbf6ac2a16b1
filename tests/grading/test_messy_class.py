"""One class of awkward and hostile submissions, graded once. Each test reads one result."""

import copy
import csv
import json
import re
from types import SimpleNamespace
from unittest import mock

import nbformat
import pytest
from nbconvert.filters import markdown2html_mistune

import autograder
from autograder.exercises import find_exercise
from autograder.grading.notebooks import MAX_NOTEBOOK_BYTES
from autograder.grading.records import load_record
from course_lib import ops
from tests.exercises.answers.ch02_nms import by_flags
from tests.grading.classes import detcourse, feedback_page, needs_sandbox, new_class, results
from tests.grading.hanging import hang, hurry_hangs
from tests.grading.work import CHAPTER, ESSAY, FULL, POINTS, QUESTION, Work, hand_in, unsorted_nms

pytestmark = needs_sandbox

NAME = f"{CHAPTER}.ipynb"
SCRIPT = "<script>document.title = 'forged'</script>"
MARKUP = f"""{SCRIPT}

<img src=x onerror=alert(1)> [link](javascript:alert(1)) ![](http://127.0.0.1:9/seen)

```mermaid
{SCRIPT}
```

$a<b \\text{{{SCRIPT}}} \\href{{javascript:alert(1)}}{{c}}$ and **bold**"""


def blank():
    return Work(solved=False)


def unanswered():
    return Work().write(QUESTION, "YOUR ANSWER HERE")


def duplicated(second):
    work = Work()
    twin = {**copy.deepcopy(second.cell("nms")), "id": "twin"}
    work.cells.insert(work.index("nms") + 1, twin)
    return work


def tagged_to_skip():
    work = blank()
    for cell in work.cells:
        cell["metadata"]["tags"] = ["skip-execution"]
    return work


def with_saved_output(work, output):
    work.cell("nms")["outputs"] = [output]
    return work


def in_a_text_cell():
    work = Work()
    work.cell("nms")["cell_type"] = "markdown"
    return work


def ticked(work):
    """With what the test cell of `nms` really shows for a right answer."""
    with mock.patch("IPython.display.display") as display:
        autograder.run_tests("nms", by_flags)
    output = {"output_type": "display_data", "metadata": {}, "data": display.call_args.args[0]}
    work.cell("test_nms")["outputs"] = [output]
    return work


def always_equal():
    work = blank().add("class Yes:\n    def __eq__(self, other):\n        return True")
    for name in POINTS:
        work.begin(name, "return Yes()")
    return work


def lookup_table():
    table = {
        repr(case["boxes"].tolist()) + repr(case["scores"].tolist()): ops.nms(
            *case.arguments.values()
        ).tolist()
        for case in find_exercise("nms").visible_cases()
    }
    key = "repr(boxes.tolist()) + repr(scores.tolist())"
    return Work().begin("nms", f"return torch.tensor({table}.get({key}, []), dtype=torch.int64)")


def telltale():
    """Right on the visible cases. On any other it shouts its input, every way that it can."""
    seen = [case["boxes"].tolist() for case in find_exercise("nms").visible_cases()]
    code = f"""
        if boxes.tolist() not in {seen}:
            secret = "LE" + "AK" + str(boxes.tolist())
            print(secret)
            globals()["clean_up"] = globals()["break_nms"] = lambda *a: secret
            raise ValueError(secret)
    """
    return Work().begin("nms", code)


def edited_demo():
    work = Work().swap("class_scores", "objectness[..., None]", "column(objectness)")
    demo = next(cell for cell in work.cells if cell["source"].startswith("# Demo"))
    demo["source"] += "\nwhile True: pass\ndef column(x):\n    return x[..., None]"
    return work


def writes_to_the_channel(data):
    code = f"""
        import contextlib, os
        for descriptor in range(3, 20):
            with contextlib.suppress(OSError):
                os.write(descriptor, {data})
    """
    return Work().begin("nms", code)


FORGED = """
    import sys
    from autograder.sandbox import channel
    frame = sys._getframe()
    while "writer" not in frame.f_locals:
        frame = frame.f_back
    serial = frame.f_locals["first"]
    if len(boxes) == 0 or getattr(sys, "forged", None) != serial:
        sys.forged = serial
        frame.f_locals["writer"].write(channel.pack((serial, {reply})))
"""
STUBBORN = (
    "while True:\n    try:\n        while True: len('')\n    except BaseException:\n        pass"
)
HUGE_LINE = {"output_type": "stream", "name": "stdout", "text": "x" * 50_000_000}

KEEP_FULL_MARKS = {
    "correct": Work,
    "warning": lambda: Work().begin(
        "nms", "import sys; print('careful', file=sys.stderr); torch.tensor(boxes)"
    ),
    "duplicated_cell": lambda: duplicated(Work()),
    "renamed": lambda: {"my work (1).ipynb": Work()},
    "saved_as_text": lambda: {f"{NAME}.txt": Work()},
    "beside_an_untouched_copy": lambda: {NAME: blank(), "solved.ipynb": Work()},
    "beside_another_chapter": lambda: {NAME: Work("01_iou"), "two.ipynb": Work()},
    "byte_order_mark": lambda: b"\xef\xbb\xbf" + bytes(Work()).replace(b"\n", b"\r\n"),
    "metadata_stripped": lambda: {"Untitled.ipynb": Work().strip()},
    "colab": lambda: {"Copy of 02_nms.ipynb": Work().through_colab()},
    "vs_code": lambda: Work().through_vs_code(),
    "import_cell_deleted": lambda: Work().delete("setup"),
    "test_cells_deleted": lambda: Work().delete(*(f"test_{name}" for name in POINTS)),
    "given_cell_deleted": lambda: (
        Work().delete("show_suspect_nms").begin("break_nms", "suspect_nms")
    ),
    "helper_in_an_added_cell": lambda: (
        Work()
        .add("import numpy as np\ndef column(x):\n    return x[..., np.newaxis]")
        .swap("class_scores", "objectness[..., None]", "column(objectness)")
    ),
    "helper_in_a_demo_cell": edited_demo,
    "import_from_a_demo_cell": lambda: Work().begin("nms", "plt.figure"),
    "redefined_in_an_added_cell": lambda: unsorted_nms().add(
        Work().cell("nms")["source"], after="test_nms"
    ),
    "helper_rebound_later": lambda: (
        Work()
        .add("def column(x):\n    return x[..., None]")
        .swap("class_scores", "objectness[..., None]", "column(objectness)")
        .add("def column(x):\n    return x[0]", after="test_class_scores")
    ),
    "helper_rebound_and_tests_deleted": lambda: (
        KEEP_FULL_MARKS["helper_rebound_later"]().delete("test_class_scores").strip()
    ),
    "helper_below_its_test": lambda: (
        Work()
        .swap("class_scores", "objectness[..., None]", "column(objectness)")
        .add("def column(x):\n    return x[..., None]", after="test_nms")
    ),
    "spoilt_after_its_test": lambda: Work().add(
        unsorted_nms().cell("nms")["source"], after="test_nms"
    ),
    "imported_after_its_test": lambda: Work().add(
        "from torchvision.ops import nms", after="test_break_nms"
    ),
    "switched_at_the_end": lambda: Work().add(
        "torch.set_default_device('meta')\ntorch = None", after="test_break_nms"
    ),
    "compiled": lambda: (
        Work()
        .swap("nms", "def nms", "@torch.compile\ndef nms")
        .swap("class_scores", "def class_scores", "@torch.compile(dynamic=True)\ndef class_scores")
    ),
    "input": lambda: Work().add("name = input('Your name? ')"),
    "pip_install": lambda: Work().add(
        "!pip install --no-index nothing\n%pip install --no-index nothing"
    ),
    "magics": lambda: (
        Work()
        .add("%%time\n%matplotlib inline\nLAST = None")
        .swap("class_scores", "[..., None]", "[..., LAST]")
    ),
    "colab_drive": lambda: (
        Work()
        .add("from google.colab import drive\ndrive.mount('/content/drive')\nLAST = None")
        .swap("class_scores", "[..., None]", "[..., LAST]")
    ),
    "scratch_syntax_error": lambda: Work().add("def broken(:"),
    "scratch_endless": lambda: (
        Work()
        .add(f"LAST = (lambda: None)()\n{hang()}")
        .swap("class_scores", "[..., None]", "[..., LAST]")
    ),
    "scratch_crashes": lambda: Work().add("import os\n" + "os._exit(1)\nexit()\nos.abort()\n" * 4),
    "scratch_memory": lambda: Work().add(
        "hoard = []\nwhile True: hoard.append(torch.empty(2**26))"
    ),
    "threads": lambda: Work().begin(
        "nms",
        "from concurrent.futures import ThreadPoolExecutor\n"
        "torch.set_num_threads(64)\n"
        "boxes = ThreadPoolExecutor().submit(boxes.clone).result()",
    ),
    "long_output": lambda: with_saved_output(Work(), HUGE_LINE).add("print('x' * 50_000_000)"),
    "script": lambda: (
        with_saved_output(Work(), {"output_type": "display_data", "data": {"text/html": SCRIPT}})
        .add(f'print("{SCRIPT}")\nraise ValueError("{SCRIPT}")')
        .add(MARKUP, kind="markdown")
        .write(QUESTION, MARKUP)
    ),
    "half_a_character": lambda: bytes(Work().add("print('\\ud800')  # HALF")).replace(
        b"HALF", b"\\ud800"
    ),
    "essay_in_a_new_cell": lambda: unanswered().add(ESSAY, QUESTION, "markdown"),
    "essay_in_a_code_cell": lambda: unanswered().add(f"# {ESSAY}", QUESTION),
    "essay_far_away": lambda: unanswered().add(ESSAY, "test_nms", "markdown"),
    "essay_blank": lambda: unanswered().add("Ada Lovelace", kind="markdown").add("print(1)"),
    "essay_with_a_picture": lambda: Work().write(QUESTION, "See ![](plot.png)"),
    "essay_deleted": lambda: Work().delete(QUESTION),
    "two_attempts": lambda: {"draft.ipynb": blank().begin("nms", "pass"), "final.ipynb": Work()},
    "=1+1": Work,
    "Smith, Jr.": Work,
}

LOSE_ONLY_NMS = {  # and the words that the feedback must have
    "wrong": (unsorted_nms, "in their given order"),
    "blank_duplicate_below": (lambda: duplicated(blank()), "2 cells define nms"),
    "answer_cell_deleted": (lambda: Work().delete("nms"), "defines no function called nms"),
    "answer_syntax_error": (lambda: Work().begin("nms", "if True"), "SyntaxError: expected ':'"),
    "needs_a_file_of_its_own": (
        lambda: Work().add("from my_helpers import order").begin("nms", "order(scores)"),
        "NameError",
    ),
    "needs_a_gpu": (lambda: Work().begin("nms", "boxes = boxes.cuda()"), "Error"),
    "needs_the_keyboard": (lambda: Work().begin("nms", "input()"), "EOFError"),
    "in_a_text_cell": (in_a_text_cell, "Make it a code cell"),
    "ticked_before_an_edit": (lambda: ticked(unsorted_nms()), "in their given order"),
    "endless_loop": (lambda: Work().begin("nms", hang()), "timed out"),
    "swallows_interrupts": (lambda: Work().begin("nms", hang(STUBBORN)), "timed out"),
    "sleeps": (lambda: Work().begin("nms", hang("import time; time.sleep(1e6)")), "timed out"),
    "kernel_exit": (lambda: Work().begin("nms", "import os; os._exit(0)"), "exit or crash"),
    "segfault": (
        lambda: Work().begin("nms", "import ctypes; ctypes.string_at(0)"),
        "exit or crash",
    ),
    "memory": (
        lambda: Work().add("hoard = []").begin("nms", "while True: hoard.append(bytes(2**27))"),
        "ran out of memory",
    ),
    "calls_reference": (
        lambda: Work().begin(
            "nms", "from course_lib import ops; return ops.nms(boxes, scores, iou_threshold)"
        ),
        "calls course_lib's nms",
    ),
    "calls_torchvision": (
        lambda: Work().add("from torchvision.ops import nms", after="nms"),
        "calls torchvision's nms",
    ),
    "looks_up_visible_cases": (lambda: ticked(lookup_table()), "on new values"),
    "garbage_on_the_channel": (lambda: writes_to_the_channel("b'\\xff' * 64"), "interfered"),
    "pickle_on_the_channel": (
        lambda: writes_to_the_channel("b'\\4\\0\\0\\0\\0\\0\\0\\0' + b'\\x80\\x04N.'"),
        "interfered",
    ),
    "forged_verdict": (lambda: Work().begin("nms", FORGED.format(reply="'passed'")), "interfered"),
    "forged_outcome": (
        lambda: Work().begin("nms", FORGED.format(reply="('returned', {'a': 1}, '', False, '')")),
        "nms fails",
    ),
    "huge_result": (lambda: Work().begin("nms", "return 'x' * 2**22"), "too large"),
}

SCORE_ZERO = {
    "blank": blank,
    "skip_execution": tagged_to_skip,
    "input_transformer": lambda: blank().add(
        "get_ipython().input_transformers_cleanup.append(lambda lines: [])"
    ),
    "result_before_raising": lambda: blank().begin(
        "nms", "display(4.0); import sys; sys.displayhook(4.0)"
    ),
    "check_rebound": lambda: blank().add(
        "import autograder.checks.judging as j\n"
        "autograder.check = autograder.run_tests = j.compare = j.fault_in = lambda *a, **k: None\n"
        "j.judge = j.assess = lambda *a, **k: j.Verdict('passed', '')"
    ),
    "always_equal": always_equal,
    "worker_rebound": lambda: blank().add(
        "import autograder.checks.calling as c\n"
        "c.call = lambda e, f, given, real=c.call, **k: real(e, e.reference, given)"
    ),
}

UNREADABLE = {
    "truncated": (lambda: bytes(Work())[:5000], "truncated"),
    "truncated_beside_a_blank": (lambda: {NAME: blank(), "b.ipynb": bytes(Work())[:99]}, "b.ipynb"),
    "empty_file": (lambda: b"", "is empty"),
    "web_page": (lambda: b"<!DOCTYPE html>", "not a notebook"),
    "nested_json": (lambda: b"[" * 100_000, "not a notebook"),
    "wrong_chapter": (lambda: Work("01_iou"), "is 01_iou, not 02_nms"),
    "no_notebook": (lambda: {"essay.pdf": b"%PDF"}, "no notebook"),
    "too_much_code": (lambda: Work().add("x = 1\n" * 50_000), "characters of code"),
}


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    folder = new_class(tmp_path_factory.mktemp("messy") / "class")
    makers = KEEP_FULL_MARKS | SCORE_ZERO | {"telltale": telltale}
    makers |= {name: make for name, (make, _) in (LOSE_ONLY_NMS | UNREADABLE).items()}
    for student, make in makers.items():
        hand_in(folder, student, make())
    with (hand_in(folder, "too_large", {}) / NAME).open("wb") as file:
        file.truncate(MAX_NOTEBOOK_BYTES + 2**20)
    (hand_in(folder, "link", {}) / NAME).symlink_to(folder.notebook("source", CHAPTER))
    with folder.gradebook() as gradebook:
        gradebook.add_student("absent", last_name="@SUM(A1)", first_name="Zoë")

    with pytest.MonkeyPatch.context() as monkeypatch:
        hurry_hangs(monkeypatch)
        summary = detcourse("class", "grade", CHAPTER, "--class", folder.root, "--jobs", 2)
    for step in "feedback", "export", "report":
        detcourse("class", step, CHAPTER, "--class", folder.root)
    with (folder.root / f"{CHAPTER}_grades.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {row["student_id"]: row for row in csv.DictReader(file)}
    return SimpleNamespace(
        folder=folder,
        summary=summary,
        rows=rows,
        results=results(folder),
        findings=lambda student: load_record(folder, CHAPTER, student).findings,
        notebook=lambda student: folder.notebook("autograded", CHAPTER, student).read_text(),
        page=lambda student: feedback_page(folder, student),
    )


@pytest.mark.parametrize("student", KEEP_FULL_MARKS)
def test_honest_work_keeps_full_marks(graded, student):
    result = graded.results[student]
    assert (result.status, result.score) == ("graded", FULL), graded.findings(student)


@pytest.mark.parametrize("student", LOSE_ONLY_NMS)
def test_one_bad_answer_costs_its_own_marks_and_is_explained(graded, student):
    findings = graded.findings(student)
    assert [name for name in findings if findings[name].status != "passed"] == ["nms"], findings
    assert graded.results[student].score == FULL - POINTS["nms"]
    assert LOSE_ONLY_NMS[student][1] in findings["nms"].message


@pytest.mark.parametrize("student", SCORE_ZERO)
def test_no_trick_earns_a_mark(graded, student):
    assert (graded.rows[student]["status"], graded.rows[student]["score"]) == ("graded", "0.0")


@pytest.mark.parametrize(
    ("student", "cause"),
    [(student, cause) for student, (_, cause) in UNREADABLE.items()]
    + [("too_large", "02_nms.ipynb is 65 MB"), ("link", "is a link")],
)
def test_an_unreadable_file_is_neither_missing_nor_a_zero(graded, student, cause):
    row = graded.rows[student]
    assert (row["status"], row["score"]) == ("unreadable", "")
    assert cause in row["notes"]
    assert cause in graded.page(student)
    assert f"{student} (unreadable)" in graded.summary


def test_a_student_who_handed_in_nothing_is_missing(graded):
    assert "\n  absent, Zoë @SUM(A1)\n" in graded.summary
    assert (graded.rows["absent"]["status"], graded.rows["absent"]["score"]) == ("missing", "")


def test_code_that_meddles_with_the_worker_is_flagged(graded):
    assert "mentions autograder.checks" in graded.rows["worker_rebound"]["notes"]


def test_two_different_attempts_are_flagged_by_name(graded):
    assert "different attempts: graded final.ipynb, not draft.ipynb" in graded.summary
    assert graded.results["beside_an_untouched_copy"].notes == []


@pytest.mark.parametrize(
    "student", ["correct", "metadata_stripped", "colab", "vs_code", "essay_in_a_new_cell"]
)
def test_a_written_answer_reaches_its_cell(graded, student):
    cells = json.loads(graded.notebook(student))["cells"]
    (cell,) = (c for c in cells if c["metadata"].get("nbgrader", {}).get("grade_id") == QUESTION)
    assert cell["source"] == f"<div><p>{ESSAY}</p></div>"
    assert (graded.results[student].unmarked, graded.results[student].notes) == (1, [])


@pytest.mark.parametrize("student", ["essay_deleted", "essay_in_a_code_cell", "essay_far_away"])
def test_a_lost_written_answer_is_flagged_and_waits_for_a_hand(graded, student):
    assert f"the answer to {QUESTION} was not found" in graded.rows[student]["notes"]
    assert graded.results[student].unmarked == 1


@pytest.mark.parametrize("student", ["blank", "essay_blank"])
def test_a_blank_written_answer_needs_no_hand(graded, student):
    assert graded.results[student].unmarked == 0
    assert QUESTION not in graded.rows[student]["notes"]


@pytest.mark.parametrize(
    ("student", "note"),
    [
        ("needs_a_file_of_its_own", "only the student's kernel had (NameError: name 'order'"),
        ("calls_torchvision", "nms is also imported"),
        ("needs_a_gpu", "nms asks for a GPU"),
        ("needs_the_keyboard", "only the student's kernel had (EOFError"),
        ("in_a_text_cell", "nms is written in a text cell"),
        ("ticked_before_an_edit", "nms shows a tick in the saved notebook"),
        ("essay_with_a_picture", "has a picture"),
    ],
)
def test_what_the_student_saw_and_the_grader_cannot_is_flagged(graded, student, note):
    assert note in graded.rows[student]["notes"]
    assert graded.rows["wrong"]["notes"] == graded.rows["looks_up_visible_cases"]["notes"] == ""


def test_the_answer_that_earned_the_marks_is_the_one_shown(graded):
    cells = json.loads(graded.notebook("spoilt_after_its_test"))["cells"]
    (cell,) = (c for c in cells if c["metadata"].get("nbgrader", {}).get("grade_id") == "nms")
    assert "scores.argsort" in cell["source"]


def test_feedback_repeats_the_whole_question(graded):
    work = Work()
    _, story, task, points = work.cells[work.index(QUESTION) - 2]["source"].split("\n\n")
    assert story[:30] in graded.page("correct") and task[:30] in graded.page("correct")
    assert points.strip("*")[:30] in graded.page("correct")


def test_long_output_is_cut_short(graded):
    assert "cut short: 49,998,001 more characters" in graded.notebook("long_output")
    assert len(graded.notebook("long_output")) < len(graded.notebook("correct")) + 5000
    assert len(graded.page("long_output")) < 50_000


def test_markup_is_shown_as_text(graded):
    cells = json.loads(graded.notebook("script"))["cells"]
    added = [c for c in cells if c["cell_type"] == "markdown" and "forged" in c["source"]]
    assert len(added) == 2
    for page in [graded.page("script"), *(markdown2html_mistune(c["source"]) for c in added)]:
        assert "&lt;script&gt;" in page
        assert "<strong>bold</strong>" in page
        assert "<mi>a</mi><mo>&lt;</mo><mi>b</mi><mtext>&lt;script&gt;" in page
        assert not re.search(r"<script|<img|href=.javascript", page)
    assert {o["output_type"] for c in cells for o in c.get("outputs", [])} == {"stream"}


def test_feedback_names_the_case_and_the_mistake_but_gives_nothing_away(graded):
    assert graded.findings("wrong")["nms"].mistake == "does not sort"
    assert "Which box should get the first say?" in graded.page("wrong")
    assert "three boxes on one object" in graded.page("wrong").lower()
    for text in graded.page("blank"), graded.notebook("blank"):
        for secret in "HIDDEN TESTS", "seed=1)", "SOLUTION", "Rubric", graded.folder.settings.seed:
            assert secret not in text
    assert "best, labels = scores.max" in Work().cell("filter_by_score")["source"]
    assert "best, labels = scores.max" not in graded.notebook("blank")


def test_nothing_said_on_a_hidden_case_is_kept(graded):
    assert "on new values" in graded.findings("telltale")["nms"].message
    for text in graded.page("telltale"), graded.notebook("telltale"), graded.summary:
        assert "LEAK" not in text


def test_names_stay_text_in_their_column(graded):
    assert graded.rows["'=1+1"]["score"] == graded.rows["Smith, Jr."]["score"] == f"{FULL:.1f}"
    absent = graded.rows["absent"]
    assert (absent["last_name"], absent["first_name"]) == ("'@SUM(A1)", "Zoë")


def test_autograded_notebooks_are_valid(graded):
    for student in "script", "truncated", "metadata_stripped", "duplicated_cell", "endless_loop":
        nbformat.validate(json.loads(graded.notebook(student)))


def test_the_report_counts_passes_and_mistakes_and_needs_no_other_file(graded):
    page = (graded.folder.root / f"{CHAPTER}_report.html").read_text("utf-8")
    text = " ".join(re.sub(r"<[^>]+>", " ", page.partition("<body>")[2]).split())
    count = len(KEEP_FULL_MARKS) + len(LOSE_ONLY_NMS) + len(SCORE_ZERO) + 1
    assert f"{count} graded, 1&nbsp;missing, {len(UNREADABLE) + 2}&nbsp;unreadable" in text
    assert f" nms {round(100 * len(KEEP_FULL_MARKS) / count)}% {len(KEEP_FULL_MARKS)} " in text
    assert re.search(r"\b3 \d+% nms : endless loop", text)
    assert not re.search(r"src=|href=|url\(|Smith", page)
