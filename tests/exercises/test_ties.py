"""An unstable sort is named, however it orders ties, and nothing else is taken for one."""

import pytest
import torch

from autograder.checks.judging import assess
from autograder.checks.ties import TIED
from autograder.exercises import find_exercise
from course_lib import ops
from tests.exercises.answers.ch02_nms import unstable

POSITION_OF_SCORES = {
    "nms": 1,
    "batched_nms": 1,
    "match_detections": 1,
    "find_hard_negatives": 0,
    "select_proposals": 1,
}


def shuffled(seed):
    return lambda n: torch.randperm(n, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize(("name", "position"), POSITION_OF_SCORES.items())
def test_any_order_of_ties_leads_to_stable(name, position):
    exercise = find_exercise(name)
    for order in [lambda n: torch.arange(n).flip(0), *map(shuffled, range(6))]:
        answer = unstable(exercise.reference, position, order)
        for seed in None, 0:
            verdict = assess(exercise, answer, seed=seed)
            assert verdict.status == "failed"
            assert "stable=True" in verdict.message, verdict.message


@pytest.mark.parametrize("name", POSITION_OF_SCORES)
def test_another_fault_on_long_lists_is_not_blamed_on_the_sort(name):
    exercise = find_exercise(name)

    def repeats_its_first_result(*arguments):
        result = exercise.reference(*arguments)
        return result[[0] * len(result)] if len(arguments[0]) > 16 else result

    verdict = assess(exercise, repeats_its_first_result)
    assert (verdict.status, verdict.mistake) == ("failed", None)


def test_ties_are_not_blamed_while_other_cases_fail():
    def too_lenient(boxes, scores, threshold):
        return ops.nms(boxes, scores, threshold + 0.2)

    verdict = assess(find_exercise("nms"), unstable(too_lenient, 1))
    assert not verdict.cases[TIED]
    assert list(verdict.cases.values()).count(False) > 1
    assert "stable" not in (verdict.mistake or "")
    assert "stable=True" not in verdict.message


def test_nan_in_place_of_indices_is_rejected_without_a_crash():
    verdict = assess(find_exercise("nms"), lambda *arguments: ops.nms(*arguments) * torch.nan)
    assert (verdict.status, verdict.mistake) == ("failed", None)
