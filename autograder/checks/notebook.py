"""What a lesson's cells call: tests with readable results, and the student's function for demos."""

import dataclasses
import functools
import os
from html import escape
from typing import Any

import torch

from autograder.checks.calling import call_all
from autograder.checks.exercise import Function
from autograder.checks.gradients import ThenBackward
from autograder.checks.judging import CheckFailed, Verdict, assess
from autograder.checks.pictures import draw_failure
from autograder.exercises import find_exercise

DEMO_MARK = "# Demo (not run when graded)"
"""The start of every cell that draws, trains or shows a widget."""

_LOOKS = {"passed": ("✓", "#009E73"), "unfinished": ("…", "#E69F00"), "failed": ("✗", "#D55E00")}
_latest: dict[str, Verdict] = {}


def _being_graded() -> bool:
    return "NBGRADER_EXECUTION" in os.environ


def skip_demos_when_graded() -> None:
    """While nbgrader runs the notebook, make every cell that starts with `DEMO_MARK` do nothing."""
    if _being_graded():
        from IPython.core.getipython import get_ipython

        if shell := get_ipython():
            shell.input_transformers_cleanup.append(
                lambda lines: [] if lines and lines[0].startswith(DEMO_MARK) else lines
            )


def run_tests(exercise_id: str, function: Function, *, seed: int | None = None) -> None:
    """Test a student's own work and show the result. With a `seed`, test it on new values.

    A wrong answer raises. An unwritten one raises only under nbgrader, so that "Run All" on a
    fresh notebook reaches the end.
    """
    exercise = find_exercise(exercise_id)
    verdict = _latest[exercise_id] = assess(exercise, function, seed=seed, own_work=True)
    if verdict.status == "passed":
        if seed is None:
            cases = "".join(f"<li>{escape(name)}</li>" for name in verdict.cases)
            summary = f"<summary>What was tried</summary><ul>{cases}</ul>"
            _note("passed", verdict.message, f"<details>{summary}</details>")
    elif verdict.status == "unfinished" and not _being_graded():
        _note("unfinished", verdict.message)
    else:
        if verdict.example and (picture := draw_failure(exercise, *verdict.example)):
            _note("failed", f"A case that {exercise_id} gets wrong:", f"<div>{picture}</div>")
        raise CheckFailed(verdict.message)


def yours(exercise_id: str, function: Function) -> Function:
    """The student's function for a demo, right or wrong. If it is unwritten, the reference.

    The tests accept lists for tensors, so results are brought to the reference's form.
    """
    exercise = dataclasses.replace(find_exercise(exercise_id), helpers={})  # their own helpers too
    if exercise.reference is None:
        return function
    inputs = [list(case.arguments.values()) for case in exercise.visible_cases()]
    last = call_all(exercise, function, inputs, own_work=False)[-1]
    if last.is_final:
        trouble = "does not finish" if last.kind == "endless" else "is not written yet"
        text = f"Your {exercise_id}, or a function it calls, {trouble}. This runs on the reference."
        _note("unfinished", text)
        return exercise.reference
    adapter = exercise.adapter
    if adapter.inner if isinstance(adapter, ThenBackward) else adapter:
        return function
    form = exercise.reference(*inputs[0])
    return functools.wraps(function)(lambda *args, **kw: _in_form(form, function(*args, **kw)))


def _in_form(form: Any, result: Any) -> Any:
    if isinstance(form, tuple) and isinstance(result, list | tuple) and len(result) == len(form):
        return tuple(map(_in_form, form, result))
    if isinstance(form, torch.Tensor) and result is not None:
        if isinstance(result, list | tuple) and result and hasattr(result[0], "shape"):
            result = torch.stack([torch.as_tensor(row) for row in result])
        return torch.as_tensor(result, dtype=form.dtype)
    return result


def progress(*exercise_ids: str) -> None:
    """Show how each exercise stood when its tests last ran in this kernel."""
    words = {"passed": "passes", "unfinished": "not written yet", "failed": "not right yet"}
    statuses = [_latest[name].status if name in _latest else None for name in exercise_ids]
    rows = "".join(
        f"<li><code>{escape(name)}</code>: {words[status] if status else 'tests not run'}</li>"
        for name, status in zip(exercise_ids, statuses, strict=True)
    )
    passed = statuses.count("passed")
    status = "passed" if passed == len(statuses) else "unfinished"
    _note(status, f"{passed} of {len(statuses)} exercises pass.", f"<ul>{rows}</ul>")


def _note(status: str, text: str, html: str = "") -> None:
    from IPython.display import display

    sign, colour = _LOOKS[status]
    style = f"border-left: 4px solid {colour}; background: {colour}1a; padding: 0.4em 0.8em"
    page = f'<div style="{style}"><b>{sign}</b> {escape(text)}{html}</div>'
    display({"text/plain": f"{sign} {text}", "text/html": page}, raw=True)
