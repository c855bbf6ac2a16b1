"""Naming a mistake by the cases that it fails, where no one wrong implementation stands for it.

Every choice of an epsilon, a clamp or a stand-in for infinity gives other numbers.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from autograder.checks.comparing import as_array, as_parts, compare
from autograder.checks.exercise import Case, Data, Exercise, Mistake, Wrong
from autograder.checks.judging import expected_result

Results = list[np.ndarray]
"""What a function returns, one array for each result. A loss's gradient comes last."""


def agree(expected: Data, got: Data) -> bool:
    """Whether `compare` would accept `got`."""
    try:
        compare(expected, got)
    except Wrong:
        return False
    return True


def not_finite(expected: Results, got: Results) -> bool:
    """Whether there is an infinity or a NaN."""
    return not all(np.isfinite(part).all() for part in got)


def other_values(expected: Results, got: Results) -> bool:
    """Whether the shapes are right and the values finite."""
    return [e.shape for e in expected] == [g.shape for g in got] and not not_finite(expected, got)


def anything(expected: Results, got: Results) -> bool:
    """The test for a case whose failure says enough, whatever the result."""
    return True


@dataclass(frozen=True)
class Symptom:
    """A mistake that shows as a wrong answer to one of `cases`, of which `test` holds.

    Those cases must be most of the ones that fail, and the exercise's first case must pass. So a
    symptom with one case names an answer that fails nowhere else.
    """

    cases: tuple[str, ...] | None  # None for every case
    name: str
    advice: str
    test: Callable[[Results, Results], object] = other_values


LOSES_A_SLOPE = Symptom(
    None,
    "loses part of the gradient",
    "These values are right, but their gradient is not. Is one of your terms detached, or made "
    "from Python numbers?",
    lambda expected, got: (
        other_values(expected, got) and got[-1].any() and agree(tuple(expected[:-1]), got[:-1])
    ),
)


def with_symptoms(exercise: Exercise, *symptoms: Symptom) -> Exercise:
    """Add a mistake for each symptom. Where several fit an answer, the first is taken."""
    mistakes = {
        symptom: Mistake(symptom.name, symptom.advice, only_on_edge_cases=symptom.cases is not None)
        for symptom in symptoms
    }

    def spot(case: Case, answer: Data) -> Mistake | None:
        expected = expected_result(exercise, case)
        wanted = expected if isinstance(expected, tuple) else (expected,)
        parts = as_parts(answer, len(wanted)) if wanted is expected else [answer]
        results = list(map(np.asarray, wanted)), list(map(as_array, parts))
        watching = (each for each in symptoms if each.cases is None or case.name in each.cases)
        return next((mistakes[each] for each in watching if each.test(*results)), None)

    def judge(case: Case, answer: Data) -> None:
        try:
            if exercise.judge:
                exercise.judge(case, answer)
            else:
                compare(expected_result(exercise, case), answer)
        except Wrong as fault:
            with contextlib.suppress(Wrong):  # the answer is not even arrays
                fault.mistake = fault.mistake or spot(case, answer)
            raise

    return replace(exercise, judge=judge, mistakes=(*exercise.mistakes, *mistakes.values()))
