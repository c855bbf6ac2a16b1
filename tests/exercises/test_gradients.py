"""Parts that a detector trains through must pass the gradient on."""

import pytest
import torch

import autograder
from autograder.checks.judging import assess
from autograder.exercises import find_exercise
from course_lib import ops

CUT_OFF = "is cut off from the gradient"


def verdict(function):
    return assess(find_exercise("flatten_head"), function)


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: torch.tensor(x.tolist()),
        lambda x: torch.from_numpy(x.numpy()),
        lambda x: torch.tensor(x),
        lambda x: x.detach(),
        lambda x: torch.cat([x[:, :1], x[:, 1:].detach()], dim=1),
    ],
)
def test_right_values_without_their_gradient_are_rejected(cut):
    found = verdict(lambda output, values: ops.flatten_head(cut(output), values))
    assert found.mistake == CUT_OFF
    assert "the gradient for `output` differs" in found.message


def test_wrong_values_come_first_and_read_as_without_a_gradient():
    found = verdict(lambda output, values: output.reshape(len(output), -1, values).tolist())
    assert found.mistake == "reshapes without moving the channels"
    assert "result 1" not in found.message


def test_overwriting_what_backward_needs_is_named():
    def answer(output, values):
        ones = (0 * output).exp()
        ones *= output
        return ops.flatten_head(ones, values)

    assert verdict(answer).mistake == "overwrites a value that the gradient needs"


def test_a_demo_gets_the_references_form_and_the_gradient():
    def in_rows(output, values):
        return list(ops.flatten_head(output.double(), values))

    assert verdict(in_rows).status == "passed"
    output = torch.ones(2, 4, 2, 3, requires_grad=True)
    result = autograder.yours("flatten_head", in_rows)(output, 2)
    assert (result.shape, result.dtype, result.requires_grad) == ((2, 12, 2), torch.float32, True)


def test_a_loss_through_numpy_is_cut_off():
    def answer(inputs, targets, beta):
        return ops.smooth_l1_loss(torch.from_numpy(inputs.numpy()), targets, beta)

    assert assess(find_exercise("smooth_l1_loss"), answer).mistake == CUT_OFF


@pytest.mark.parametrize("exercise_id", ["flatten_head", "smooth_l1_loss", "rpn_loss"])
def test_gradients_are_checked_in_a_kernel_that_has_turned_them_off(exercise_id):
    exercise = find_exercise(exercise_id)
    with torch.set_grad_enabled(False):
        assert assess(exercise, exercise.reference).status == "passed"
        assert assess(exercise, torch.no_grad()(exercise.reference)).mistake == CUT_OFF


@pytest.mark.parametrize(
    "exercise_id",
    ["rpn_loss", "objectness_loss", "independent_class_loss", "stable_cross_entropy", "focal_loss"],
)
def test_no_class_seed_asks_for_a_gradient_at_a_logit_of_0(exercise_id):
    exercise = find_exercise(exercise_id)
    for seed in range(50):
        for case in exercise.hidden_cases(seed):
            logits, *_ = case.arguments.values()
            assert logits.all(), (seed, case.name)
