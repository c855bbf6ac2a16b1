"""Run a student's function so that whatever goes wrong becomes a sentence in the widget."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from course_lib.student_code import Failure, run

TIME_LIMIT = 5.0
"""Seconds after which a student's function is taken to be in a loop that never ends."""

Status = Literal["agrees", "differs", "unfinished", "error"]


@dataclass(frozen=True)
class Verdict:
    """How one of the student's functions compares with the reference."""

    name: str
    status: Status
    message: str
    line: str | None = None  # the student's line that raised
    at: int | None = None  # where "Show me" goes: a step, unless the widget's script says otherwise


class _Stop(Exception):
    """Ends a trial at its first finding."""


class Trial:
    """A comparison of a student's function with the reference, which stops at its first finding.

    ::

        with Trial("pair_iou", function, ops.pair_iou) as trial:
            if trial.needed and trial.numbers(a, b, shape=()) != expected:
                trial.differs("gives another number")
        return trace, trial.verdicts

    `verdicts` is empty when the function is the reference itself, and otherwise holds one.
    `at` is the place that a finding points to, unless the finding names its own.
    """

    def __init__(
        self, name: str, function: Callable[..., Any], reference: object, at: int | None = None
    ) -> None:
        self.name, self.function, self.at = name, function, at
        self.needed = function is not reference
        self.verdicts: list[Verdict] = []

    def __enter__(self) -> "Trial":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        if kind is None and self.needed:
            self.verdicts = [
                Verdict(self.name, "agrees", f"Your {self.name} agrees with the reference here.")
            ]
        return kind is _Stop

    def differs(self, how: str, at: int | None = None) -> None:
        """End the trial. `how` completes the sentence "Your function ..."."""
        at = self.at if at is None else at
        self.verdicts = [Verdict(self.name, "differs", f"Your {self.name} {how}.", at=at)]
        raise _Stop

    def _failure(self, how: str, status: Status = "error", failure: Failure | None = None) -> _Stop:
        why, line = "", None
        if failure:
            why = failure.explanation.replace("`", "")
            if failure.line:
                line = f"{failure.function}, line {failure.line_number}:  {failure.line}"
        sentences = f"Your {self.name} {how}.", why, "The widget shows the reference."
        message = " ".join(filter(None, sentences))
        self.verdicts = [Verdict(self.name, status, message, line, self.at)]
        return _Stop()

    def call(self, *arguments: Any, **keywords: Any) -> Any:
        """Call the function on copies of `arguments`, which it must leave as they are."""
        ran = run(self.function, arguments, keywords, seconds=TIME_LIMIT)
        if ran.kind == "unfinished":
            raise self._failure("is not written yet", "unfinished")
        if ran.kind == "endless":
            how = "ran too long and was stopped, perhaps in a loop that never ends"
            raise self._failure(how, failure=ran.failure)
        if ran.failure:
            raise self._failure(f"raised {ran.failure.error.rstrip('.')}", failure=ran.failure)
        if ran.changed is not None:
            raise self._failure(f"changed its argument number {ran.changed + 1}: work on a copy")
        if ran.value is None:
            raise self._failure("returned None: is a return missing?")
        return ran.value

    def numbers(self, *arguments: Any, shape: tuple[int | None, ...]) -> Tensor:
        """Call the function, which must return finite numbers. None in `shape` is any length."""
        return self.read(self.call(*arguments), shape)

    def read(self, result: Any, shape: tuple[int | None, ...]) -> Tensor:
        """A result, or one part of it, as a float64 tensor of finite numbers."""
        try:
            values = _as_tensor(result)
        except (TypeError, ValueError, RuntimeError, OverflowError):
            raise self._failure(f"returned a {type(result).__name__}, not numbers") from None
        if shape == () and values.numel() == 1:
            values = values.reshape(())
        sizes = zip(shape, values.shape, strict=False)
        if values.ndim != len(shape) or any(want not in (None, got) for want, got in sizes):
            wanted = f"shape {shape}".replace("None", "N") if shape else "one number"
            raise self._failure(f"returned shape {tuple(values.shape)}, not {wanted}")
        if not values.isfinite().all():
            raise self._failure(f"returned {'NaN' if values.isnan().any() else 'infinity'}")
        return values

    def integers(self, *arguments: Any, length: int | None, among: range) -> list[int]:
        """Call the function, which must return a row of integers from `among`."""
        values = self.numbers(*arguments, shape=(length,)).tolist()
        for value in values:
            if not value.is_integer() or int(value) not in among:
                allowed = f"an integer from {among.start} to {among.stop - 1}"
                raise self._failure(f"returned {value:g} where {allowed} belongs")
        return [int(value) for value in values]


def _as_tensor(value: Any) -> Tensor:
    if isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value):
        return torch.stack([_as_tensor(item) for item in value])
    return torch.as_tensor(value, dtype=torch.float64).detach().cpu()
