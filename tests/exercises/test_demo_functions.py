"""`yours` gives a demo the student's function as it is now."""

import copy

import pytest
import torch

import autograder
from autograder.checks import calling, demo_functions
from autograder.exercises import find_exercise
from course_lib import ops
from course_lib.widgets import NmsStepper
from tests.exercises.answers.ch02_nms import by_flags
from tests.student_code.cells import run_cell

BOXES, SCORES = torch.tensor([[0.0, 0, 2, 1], [5, 5, 7, 8]]), torch.tensor([0.1, 0.9])
ARGUMENTS = BOXES, SCORES, 0.5


def notebook_with(body):
    return run_cell(
        "import autograder, torch\nfrom course_lib import ops\n"
        f"def nms(boxes, scores, t):\n    {body}\n"
        "mine = autograder.yours('nms', nms)"
    )


def test_results_come_in_the_references_form(shown):
    assert torch.equal(autograder.yours("nms", by_flags)(*ARGUMENTS), torch.tensor([1, 0]))
    assert not shown
    assert autograder.yours("nms", lambda *arguments: [0])(*ARGUMENTS).tolist() == [0]
    assert "is not right yet" in shown[0]["text/plain"]


def test_a_stored_function_follows_the_answers_cell(shown):
    notebook = notebook_with("raise NotImplementedError()")
    mine = copy.deepcopy(notebook["mine"])
    assert mine(*ARGUMENTS).tolist() == [1, 0]
    run_cell("def nms(boxes, scores, t): return [0]", notebook)
    assert mine(*ARGUMENTS).tolist() == mine(*ARGUMENTS).tolist() == [0]
    run_cell("def nms(boxes, scores, t): return ops.nms(boxes, scores, t)", notebook)
    assert mine(*ARGUMENTS).tolist() == [1, 0]
    unwritten, wrong = (bundle["text/plain"] for bundle in shown)
    assert "is not written yet. This runs on the reference" in unwritten
    assert "is not right yet" in wrong


def test_it_follows_a_function_that_the_answer_calls(shown):
    notebook = run_cell(
        "import autograder\ndef helper(): raise NotImplementedError()\n"
        "def nms(boxes, scores, t): return helper()\nmine = autograder.yours('nms', nms)"
    )
    run_cell("def helper(): return [0]", notebook)
    assert notebook["mine"](*ARGUMENTS).tolist() == [0]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return scores[9]", "at: return scores[9]"),
        ("scores.sort()", "returned None"),
        ("while True: pass", "does not finish"),
        ("while t == 0.25: pass\n    return [0]", "was stopped after"),
    ],
)
def test_the_reference_stands_in_for_a_function_without_a_result(shown, monkeypatch, body, words):
    if "while" in body:
        monkeypatch.setattr(calling, "SECONDS_PER_CASE", 0.1)
        monkeypatch.setattr(demo_functions, "SECONDS_PER_CALL", 0.1)
    assert notebook_with(body)["mine"](BOXES, SCORES, 0.25).tolist() == [1, 0]
    assert words in shown[-1]["text/plain"]
    assert "runs on the reference" in shown[-1]["text/plain"]


def test_a_wrong_function_cannot_spoil_a_demos_data(shown):
    notebook_with("return scores.zero_().argsort()")["mine"](*ARGUMENTS)
    assert SCORES.all()


def test_a_widget_sees_the_error_and_not_the_stand_in(shown):
    (verdict,) = NmsStepper(nms=notebook_with("return scores[99]")["mine"]).verdicts
    assert (verdict["status"], verdict["line"]) == ("error", "nms, line 4:  return scores[99]")


def test_a_widget_does_not_wait_again_for_a_loop_that_was_stopped(shown, monkeypatch):
    monkeypatch.setattr(calling, "SECONDS_PER_CASE", 0.1)
    notebook = notebook_with("print('called')\n    while True: pass")
    notebook["print"] = pytest.fail
    (verdict,) = NmsStepper(nms=notebook["mine"]).verdicts
    assert "a loop that never ends" in verdict["message"]
    run_cell("def nms(*arguments): return ops.nms(*arguments)", notebook)
    assert NmsStepper(nms=notebook["mine"]).verdicts[0]["status"] == "agrees"


def test_an_unwritten_function_outside_a_notebook_gives_the_reference(shown):
    def unwritten(*arguments):
        raise NotImplementedError()

    assert autograder.yours("nms", unwritten) is ops.nms


def test_an_answer_gets_what_its_checks_gave_it_under_mixed_precision(shown):
    def attention_weights(queries, keys, bias):
        seen = queries.dtype, queries.is_contiguous(), (queries @ keys.mT).dtype
        assert seen == (torch.float32, True, torch.float32)
        return find_exercise("attention_weights").reference(queries, keys, bias).double()

    mine = autograder.yours("attention_weights", attention_weights)
    queries = torch.rand(4, 3, dtype=torch.bfloat16, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        weights = mine(queries.T, torch.rand(2, 4).half(), bias=torch.zeros(3, 2).half())
    weights[:, 0].sum().backward()
    assert not shown
    assert weights.dtype == torch.float32 and queries.grad.any()


@pytest.mark.parametrize(
    "as_returned",
    [
        lambda parts: torch.stack(parts).double(),
        lambda parts: [[list(row) for row in part] for part in parts],
        lambda parts: [part.detach().numpy()[::-1].copy()[::-1] for part in parts],
    ],
)
def test_whatever_form_the_checks_accept_becomes_tensors(shown, as_returned):
    reference = find_exercise("paired_areas").reference
    boxes = BOXES[None].clone().requires_grad_()
    mine = autograder.yours("paired_areas", lambda *given: as_returned(reference(*given)))
    torch.testing.assert_close(mine(boxes, boxes + 0.5), reference(boxes, boxes + 0.5))
