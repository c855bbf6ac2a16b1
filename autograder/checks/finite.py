"""Naming the mistake behind a loss that is infinite or NaN, whichever way it was written."""

from dataclasses import replace

import numpy as np

from autograder.checks.calling import known_outcome
from autograder.checks.comparing import as_array, compare
from autograder.checks.exercise import Case, Data, Exercise, Mistake, Wrong


def must_stay_finite(exercise: Exercise, name: str, advice: str) -> Exercise:
    """Add a mistake that any infinity or NaN points to, for a loss checked with its gradients.

    Where the infinities and NaNs fall depends on the order of the operations, so no one wrong
    implementation could stand for them all.
    """
    mistake, reference = Mistake(name, advice, only_on_edge_cases=True), exercise.reference
    assert reference is not None

    def judge(case: Case, answer: Data) -> None:
        try:
            compare(known_outcome(exercise, reference, case).value, answer)
        except Wrong as fault:
            parts = answer if isinstance(answer, tuple) else ()
            if all(np.isfinite(as_array(part)).all() for part in parts):
                raise
            raise Wrong(str(fault), mistake) from None

    return replace(exercise, judge=judge, mistakes=(*exercise.mistakes, mistake))
