import functools
import sys

import numpy as np
import pytest
import torch

from course_lib import ops
from course_lib.widgets import NmsStepper
from course_lib.widgets.base import trial as trial_module
from course_lib.widgets.base.trial import Trial


def verdict_on(function):
    values = torch.tensor([2.0, 0.0])
    with Trial("order", function, reference=None) as trial:
        if trial.integers(values, length=2, among=range(2)) != [1, 0]:
            trial.differs("is wrong", at=3)
    assert values.tolist() == [2, 0]
    (verdict,) = trial.verdicts
    return verdict


def unfinished(values):
    raise NotImplementedError


def fails_inside_the_library(values):
    return ops.box_iou(values, values)


@pytest.mark.parametrize(
    "answer",
    [[1, 0], (1.0, 0.0), np.array([1, 0]), torch.tensor([True, False]), list(torch.tensor([1, 0]))],
)
def test_any_form_of_the_right_answer_agrees(answer):
    assert verdict_on(lambda values: answer).status == "agrees"


@pytest.mark.parametrize(
    ("function", "status", "words"),
    [
        (lambda values: [0, 1], "differs", "Your order is wrong."),
        (unfinished, "unfinished", "is not written yet"),
        (lambda values: None, "error", "is a return missing?"),
        (lambda values: "10", "error", "returned a str, not numbers"),
        (lambda values: [[1], [0, 1]], "error", "returned a list, not numbers"),
        (lambda values: [[1, 0]], "error", "shape (1, 2), not shape (2,)"),
        (lambda values: values / values, "error", "returned NaN"),
        (lambda values: 1 / values, "error", "returned infinity"),
        (lambda values: [2, 0], "error", "returned 2 where an integer from 0 to 1 belongs"),
        (lambda values: [0.5, 0], "error", "returned 0.5 where"),
        (lambda values: values.div_(2), "error", "changed its argument number 1"),
        (lambda: 0, "error", "raised TypeError"),
        (lambda values: sys.exit(1), "error", "raised SystemExit"),
        (None, "error", "not callable"),
    ],
)
def test_each_kind_of_failure_is_named(function, status, words):
    verdict = verdict_on(function)
    assert verdict.status == status
    assert words in verdict.message


@pytest.mark.parametrize("wrap", [lambda f: f, functools.partial, torch.no_grad()])
def test_an_exception_points_at_the_students_line(wrap):
    line = verdict_on(wrap(fails_inside_the_library)).line
    assert line.startswith("fails_inside_the_library, line ")
    assert line.endswith("return ops.box_iou(values, values)")


def test_a_loop_that_does_not_end_is_stopped(monkeypatch):
    if sys.gettrace():
        pytest.skip("there is no time limit under a debugger or a coverage tracer")

    def spin(values):
        while True:
            values.sum()

    monkeypatch.setattr(trial_module, "TIME_LIMIT", 0.01)
    verdict = verdict_on(torch.no_grad()(spin))
    assert "a loop that never ends" in verdict.message
    assert verdict.line.startswith("spin, line ")
    assert sys.gettrace() is None


def test_a_fault_in_the_widget_is_not_blamed_on_the_student():
    with pytest.raises(KeyError), Trial("order", sorted, reference=None):
        raise KeyError


def test_pytorchs_not_implemented_error_is_shown_with_its_line():
    def nms(boxes, scores, t):
        keep, iou = torch.ones(len(boxes)), ops.box_iou(boxes, boxes)
        return keep & (iou[0] <= t)

    (verdict,) = NmsStepper(nms=nms).verdicts
    assert verdict["status"] == "error"
    assert "keep is a float32 tensor" in verdict["message"]
    assert "one operand holds floats" in verdict["message"]
    assert verdict["line"].endswith("return keep & (iou[0] <= t)")
