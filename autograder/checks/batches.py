"""Naming the mistake of taking axis 1 for the last axis, in a function of (..., 4) boxes."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from autograder.checks.comparing import TOLERANCE, as_array, as_parts, compare
from autograder.checks.exercise import Case, Data, Exercise, Mistake, Wrong
from autograder.checks.judging import expected_result
from autograder.checks.symptoms import agree

BATCH = "a batch of two images"
"""The name of the case that `must_take_batches` watches. `two_images` makes its boxes."""


def two_images(rows: Tensor) -> Tensor:
    """Make (2, 3, ...) from four rows. The last two of each image are the same row."""
    return rows[[0, 1, 1, 2, 3, 3]].unflatten(0, (2, 3))


def _mixes_boxes(expected: np.ndarray, array: np.ndarray) -> bool:
    """Whether the boxes' axis has moved or changed, or two equal boxes got different results."""
    if array.shape == expected.shape:
        return not np.allclose(array[:, 1], array[:, 2], atol=TOLERANCE, equal_nan=True)
    # Right values that are only reshaped, or stacked along the first axis, are other mistakes.
    if any(agree(e.ravel(), array.ravel()) for e in (expected, np.moveaxis(expected, -1, 0))):
        return False
    return array.ndim > 1 and array.shape[:2] != expected.shape[:2]


def must_take_batches(exercise: Exercise) -> Exercise:
    """Add the mistake of an answer that looks for the four numbers along axis 1.

    On a batch such an answer may raise, give another shape or give wrong values, depending on how
    it is written, so no one wrong implementation could stand for them all.
    """
    reference = exercise.reference
    assert reference is not None

    def raises_on_a_batch(boxes: Tensor, *rest: Any) -> Any:
        if boxes.ndim != 2:
            raise ValueError("the four numbers are not along axis 1")
        return reference(boxes, *rest)

    mistake = Mistake(
        "takes axis 1 for the last axis",
        "This goes wrong for a batch. In the shape (2, 3, 4), axis 1 counts the boxes, and the "
        "four numbers come last. Does a step expect two axes, as `[:, 0]`, `dim=1`, `.T`, `len` "
        "and a loop over rows do, where `[..., 0]` and `dim=-1` would not?",
        raises_on_a_batch,
    )

    def judge(case: Case, answer: Data) -> None:
        expected = expected_result(exercise, case)
        try:
            compare(expected, answer)
        except Wrong as fault:
            if isinstance(expected, tuple):  # a loss, followed by its gradients
                expected, answer = expected[0], as_parts(answer, len(expected))[0]
            if case.name != BATCH or not _mixes_boxes(expected, as_array(answer)):
                raise
            raise Wrong(str(fault), mistake) from None

    return replace(exercise, judge=judge, mistakes=(*exercise.mistakes, mistake))
