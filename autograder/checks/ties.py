"""Naming an unstable sort, in whatever order it happens to leave equal scores."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from autograder.checks.calling import known_outcome
from autograder.checks.comparing import as_array, compare
from autograder.checks.exercise import Case, Data, Exercise, Mistake, Wrong
from autograder.checks.judging import expected_result

TIED = "many equal scores, which need a stable sort"
"""The name of the case that `must_sort_stably` watches."""

_UNSTABLE = Mistake(
    "uses an unstable sort",
    "Among many equal scores, yours do not put the lower index first. `topk` may leave ties in "
    "any order, and so may a sort. What does `stable=True` promise of `argsort`?",
    only_on_edge_cases=True,
)


def scores_picked(case: Case, indices: np.ndarray) -> list[float]:
    """The scores that an answer's indices point to, in its order. A repeat counts once."""
    return case["scores"][list(dict.fromkeys(indices.tolist()))].tolist()


def must_sort_stably(
    exercise: Exercise, outline: Callable[[Case, np.ndarray], object] = scores_picked
) -> Exercise:
    """Add the mistake of an answer to the case `TIED` that is right but for the order of ties.

    That order varies with the library and the machine, so no one wrong implementation could stand
    for it. `outline` reduces an answer of the right shape to what that order cannot change.
    """

    def only_ties_differ(case: Case, answer: Data) -> bool:
        expected, array = expected_result(exercise, case), as_array(answer)
        try:
            return array.shape == expected.shape and outline(case, array) == outline(case, expected)
        except (IndexError, RuntimeError):  # not indices at all
            return False

    def makes(mistake: Mistake, case: Case, answer: Data) -> bool:
        if mistake.function is None:
            return False
        return np.array_equal(known_outcome(exercise, mistake.function, case).value, answer)

    def judge(case: Case, answer: Data) -> None:
        try:
            compare(expected_result(exercise, case), answer)
        except Wrong as fault:
            if case.name != TIED or not only_ties_differ(case, answer):
                raise
            # A stable sort can misplace ties too, as when it is reversed. That has its own advice.
            exact = (mistake for mistake in exercise.mistakes if makes(mistake, case, answer))
            raise Wrong(str(fault), next(exact, _UNSTABLE)) from None

    return replace(exercise, judge=judge, mistakes=(*exercise.mistakes, _UNSTABLE))
