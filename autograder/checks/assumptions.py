"""Naming an assumption, such as that scores are positive, by the case that is made to break it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from autograder.checks.calling import known_outcome
from autograder.checks.comparing import as_array, compare
from autograder.checks.exercise import Case, Data, Exercise, Function, Mistake, Wrong
from autograder.checks.judging import expected_result, fault_in

_NEAR = "\n\nYour numbers are only slightly off, as an epsilon or some rounding would leave them."


def must_not_assume(exercise: Exercise, assumptions: Mapping[str, Mistake]) -> Exercise:
    """Add, for each case's name, the mistake that any wrong result on that case points to.

    Such a case differs from the ordinary ones in one way, and the advice says no more than that
    the answer goes wrong there. Like any mistake, it is named only if it covers most failures.
    """
    ordinary = [case for case in exercise.visible_cases() if case.name not in assumptions]

    def says_more(known: Function, case: Case, answer: Data) -> bool:
        """Whether a wrong implementation gives this very answer, and passes the ordinary cases."""
        try:
            compare(known_outcome(exercise, known, case).value, answer)
        except Wrong:
            return False
        return not any(fault_in(exercise, c, known_outcome(exercise, known, c)) for c in ordinary)

    def judge(case: Case, answer: Data) -> None:
        try:
            if exercise.judge:
                exercise.judge(case, answer)
            else:
                compare(expected_result(exercise, case), answer)
        except Wrong as fault:
            if fault.mistake or case.name not in assumptions:
                raise
            if any(m.function and says_more(m.function, case, answer) for m in exercise.mistakes):
                raise
            near = "\n\n" not in str(fault) and _is_near(expected_result(exercise, case), answer)
            raise Wrong(str(fault) + _NEAR * near, assumptions[case.name]) from None

    added = dict.fromkeys(assumptions.values())
    return replace(exercise, judge=judge, mistakes=(*exercise.mistakes, *added))


def _is_near(expected: Data, answer: Data) -> bool:
    """Whether one array of floats is within 1% of the other."""
    if not (isinstance(expected, np.ndarray) and expected.dtype.kind == "f"):
        return False
    try:
        got = as_array(answer)
    except Wrong:
        return False
    return got.shape == expected.shape and np.allclose(got, expected, rtol=0.01, atol=1e-4)
