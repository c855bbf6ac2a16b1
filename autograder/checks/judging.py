"""Turn the outcomes of an exercise's cases into a verdict and feedback.

Nothing here touches the student's code, so it can run in a process that the student cannot reach.
"""

import functools
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch

from autograder.checks.calling import SECONDS_PER_CASE, Outcome, call, call_all
from autograder.checks.comparing import compare, show
from autograder.checks.exercise import Case, Data, Exercise, Function, Mistake, Wrong
from autograder.checks.gradients import WithGradients
from autograder.exercises import find_exercise


class CheckFailed(AssertionError):
    """An answer is not right yet. The text is the feedback."""

    def _render_traceback_(self) -> list[str]:
        """Have IPython show the feedback alone, without the frames of the check."""
        return str(self).splitlines()


@dataclass(frozen=True)
class Verdict:
    status: Literal["passed", "unfinished", "failed"]
    message: str
    mistake: str | None = None
    cases: dict[str, bool] = field(default_factory=dict)  # whether each kind of case passed
    example: tuple[Case, Data] | None = None  # the visible case in the message, and the answer


def check(exercise_id: str, function: Function) -> None:
    """Run an exercise's visible cases, and raise an AssertionError with feedback if one fails."""
    verdict = assess(find_exercise(exercise_id), function)
    if verdict.status != "passed":
        raise CheckFailed(verdict.message)


def assess(
    exercise: Exercise, function: Function, *, seed: int | str | None = None, own_work: bool = False
) -> Verdict:
    """Call and judge in this process: on the visible cases, or on the hidden ones of a `seed`."""
    cases = exercise.visible_cases() if seed is None else exercise.hidden_cases(seed)
    inputs = [list(case.arguments.values()) for case in cases]
    outcomes = call_all(exercise, function, inputs, own_work=own_work)
    return judge(exercise, cases, outcomes, hidden=seed is not None)


def judge(
    exercise: Exercise, cases: Sequence[Case], outcomes: Sequence[Outcome], *, hidden: bool = False
) -> Verdict:
    """Judge what `call_all` gave for `cases`.

    For `hidden` cases the message names kinds of case and known mistakes. It holds no value and no
    text from the student's code, either of which could give a hidden input away.
    """
    if outcomes[-1].is_final:
        return _stopped(exercise, cases[len(outcomes) - 1], outcomes[-1], hidden)

    answers = dict(zip(cases, outcomes, strict=True))
    faults = {case: fault for case in cases if (fault := fault_in(exercise, case, answers[case]))}
    failing = list(dict.fromkeys(case.name for case in faults))
    results = {case.name: case.name not in failing for case in cases}
    if not faults:
        return Verdict("passed", f"{exercise.id} passes {_cases(len(results))}.", cases=results)

    mistake, evidence = _diagnose(exercise, answers, faults)
    case = min(evidence, key=lambda case: _size(list(case.arguments.values())))
    count = f"{len(failing)} of {_cases(len(results))}" if len(results) > 1 else "its check"
    if hidden:
        lines = [f"{exercise.id} fails {count} on new values: {'; '.join(failing)}."]
    else:
        given = [f"{name} = {show(value)}" for name, value in case.arguments.items()]
        found = str(faults[case])
        if isinstance(exercise.adapter, WithGradients):
            found = exercise.adapter.explain(found, list(case.arguments))
        lines = [
            f"{exercise.id} fails {count}. {case.name[0].upper()}{case.name[1:]}:",
            textwrap.indent("\n".join([*given, found]), "    "),
        ]
    if mistake:
        lines.append(mistake.advice)
    if not hidden and len(failing) > 1:
        lines.append(f"Also failing: {'; '.join(name for name in failing if name != case.name)}.")
    example = None if hidden else (case, answers[case].value)
    return Verdict("failed", "\n".join(lines), mistake.name if mistake else None, results, example)


def expected_result(exercise: Exercise, case: Case) -> Data:
    """The reference's answer to a case, or None where the exercise has only a judge."""
    if exercise.reference is None:
        return None
    outcome = _known_outcome(exercise, exercise.reference, case)
    if outcome.kind != "returned":
        raise RuntimeError(f"the reference for {exercise.id} fails on {case.name}: {outcome}")
    return outcome.value


@functools.lru_cache(maxsize=8192)
def _known_outcome(exercise: Exercise, function: Function, case: Case) -> Outcome:
    """What the reference or a known mistake gives. A whole class is judged on the same cases."""
    return call(exercise, function, list(case.arguments.values()))


def _cases(count: int) -> str:
    return "1 case" if count == 1 else f"{count} cases"


def _stopped(exercise: Exercise, case: Case, outcome: Outcome, hidden: bool) -> Verdict:
    if outcome.kind == "unfinished":
        text = "is not written yet. Replace its `raise NotImplementedError()` with your code."
        return Verdict("unfinished", f"{exercise.id} {text}")
    if outcome.kind == "borrowed":
        source = "a library's version of it" if hidden else outcome.detail
        text = f"calls {source}, which is the very thing to write, so it earns no marks."
        return Verdict("failed", f"{exercise.id} {text}", "calls the library's answer")
    text = (
        f"timed out: it was still running after {SECONDS_PER_CASE:g} s on the case '{case.name}'. "
        "Does every pass through your loop leave less to do?"
    )
    return Verdict("failed", f"{exercise.id} {text}", "endless loop")


def fault_in(exercise: Exercise, case: Case, outcome: Outcome) -> Wrong | None:
    if outcome.kind == "raised":
        return Wrong(f"raised {outcome.detail}")
    if outcome.kind == "unusable":
        return Wrong(f"returned {outcome.detail}, where numbers or tensors were expected")
    if outcome.changed_input:
        return Wrong("changed its input, which the caller may still need")
    try:
        if exercise.judge:
            exercise.judge(case, outcome.value)
        else:
            compare(expected_result(exercise, case), outcome.value)
    except Wrong as fault:
        return fault
    return None


def _diagnose(
    exercise: Exercise, answers: dict[Case, Outcome], faults: dict[Case, Wrong]
) -> tuple[Mistake | None, list[Case]]:
    """Find the known mistake that explains the failures, and the failing cases that show it.

    One equal result can be chance. So a mistake must give the student's very result on more than
    half of the cases that either of the two gets wrong.
    """
    for case, fault in faults.items():
        if fault.mistake:
            return fault.mistake, [case]

    best, evidence, best_share = None, list(faults), 0.5
    for mistake in exercise.mistakes:
        if mistake.function is None:
            continue
        alike, unlike = [], 0
        for case, answer in answers.items():
            outcome = _known_outcome(exercise, mistake.function, case)
            if case not in faults:
                unlike += fault_in(exercise, case, outcome) is not None
            elif _same(outcome, answer):
                alike.append(case)
        share = len(alike) / (len(faults) + unlike)
        if share > best_share:
            best, evidence, best_share = mistake, alike, share
    return best, evidence


def _same(known: Outcome, answer: Outcome) -> bool:
    if {known.kind, answer.kind} == {"raised", "returned"}:  # 0 / 0 raises, or on tensors is NaN
        return "nan" in show([known.value, answer.value])
    if (known.kind, known.changed_input) != (answer.kind, answer.changed_input):
        return False
    if known.kind != "returned" or known.changed_input:
        return True
    try:
        compare(known.value, answer.value)
    except Wrong:
        return False
    return True


def _size(value: Any) -> float:
    """How much there is to read. An empty input counts as large: it shows the least."""
    if isinstance(value, torch.Tensor):
        return value.numel() or 1000
    if isinstance(value, list | tuple):
        return float(np.sum([_size(item) for item in value]))
    return 1
