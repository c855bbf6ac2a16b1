"""Call a student's function on one case and reduce whatever happens to plain data.

This is the only part of a check that runs beside the student's code.
"""

import contextlib
import copy
import functools
import inspect
import io
import sys
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, Literal

import numpy as np
import torch

from autograder.checks.exercise import Data, Exercise, Function

MAX_VALUES = 1_000_000
SECONDS_PER_CASE = 10.0
_LIBRARIES = {"autograder", "course_lib", "pycocotools", "torch", "torchvision"}


@dataclass(frozen=True)
class Outcome:
    """What one call came to.

    "unusable" is a result that is not data, and "borrowed" is a call of the library's own answer.
    """

    kind: Literal["returned", "raised", "unusable", "unfinished", "borrowed", "endless"]
    value: Data = None
    detail: str = ""
    changed_input: bool = False

    @property
    def is_final(self) -> bool:
        """Whether trying further cases is pointless."""
        return self.kind in ("unfinished", "borrowed", "endless")


class _Unusable(Exception):
    pass


class _OutOfTime(BaseException):
    """Not an Exception, so that a student's `except Exception` lets it through."""


def to_data(value: Any) -> Data:
    """Copy a result into built-in types and arrays, leaving behind any behaviour of its own."""
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "biuf":
            raise _Unusable(f"an array of {value.dtype}")
        if value.size > MAX_VALUES:
            raise _Unusable(f"an array of {value.size:,} values")
        return np.array(value)
    if isinstance(value, list | tuple | range):
        if len(value) > MAX_VALUES:
            raise _Unusable(f"a list of {len(value):,} values")
        items = [to_data(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    for kind in (bool, int, float, str):
        if isinstance(value, kind):
            return kind(value)
    if value is None:
        return None
    raise _Unusable(f"a value of type {type(value).__name__}")


def call_all(
    exercise: Exercise, function: Function, inputs: Sequence[Sequence[Any]], *, own_work: bool
) -> list[Outcome]:
    """Call `function` on each list of arguments, stopping at an outcome that is final.

    With `own_work`, handing the job to the reference or to torchvision's version is such an
    outcome.
    """
    outcomes = []
    for arguments in inputs:
        outcomes.append(call(exercise, function, arguments, own_work=own_work))
        if outcomes[-1].is_final:
            break
    return outcomes


def call(
    exercise: Exercise, function: Function, arguments: Sequence[Any], *, own_work: bool = False
) -> Outcome:
    """Call `function` on a copy of `arguments`, with reference helpers and without warnings."""
    given = _copy(arguments)
    watch = _Watch(exercise)
    try:
        with (
            _with_helpers(exercise, function) as helped,
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stderr(io.StringIO()),
            watch,
        ):
            result = exercise.adapter(helped, *given) if exercise.adapter else helped(*given)
        outcome = Outcome("returned", to_data(result), changed_input=_differs(given, arguments))
    except _OutOfTime:
        outcome = Outcome("endless")
    except _Unusable as what:
        outcome = Outcome("unusable", detail=str(what))
    except (Exception, SystemExit) as error:
        # PyTorch raises NotImplementedError too, as for a wrong dtype, but always with a message.
        if isinstance(error, NotImplementedError) and not error.args:
            outcome = Outcome("unfinished")
        else:
            outcome = Outcome("raised", detail=_describe(error, function))
    return Outcome("borrowed", detail=watch.borrowed) if own_work and watch.borrowed else outcome


def _copy(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.clone()
    if isinstance(value, list | tuple):
        return type(value)(_copy(item) for item in value)
    return copy.deepcopy(value)


def _differs(after: Any, before: Any) -> bool:
    if isinstance(before, torch.Tensor):
        return not torch.equal(after, before)
    if isinstance(before, list | tuple):
        return len(after) != len(before) or any(map(_differs, after, before))
    return bool(after != before)


def _namespace(function: Function) -> dict[str, Any]:
    return getattr(inspect.unwrap(function), "__globals__", {})


@contextlib.contextmanager
def _with_helpers(exercise: Exercise, function: Function) -> Iterator[Function]:
    """Supply the helpers both ways an answer can reach them: as globals and as keywords."""
    namespace = _namespace(function)
    theirs = {name: namespace[name] for name in exercise.helpers if name in namespace}
    parameters = inspect.signature(function).parameters if exercise.helpers else ()
    keywords = {name: helper for name, helper in exercise.helpers.items() if name in parameters}
    namespace.update(exercise.helpers)
    try:
        yield functools.partial(function, **keywords)
    finally:
        for name in exercise.helpers:
            namespace.pop(name, None)
        namespace.update(theirs)


def _describe(error: BaseException, function: Function) -> str:
    """The exception in one line, and the student's own line that led to it."""
    text = f"{type(error).__name__}: {error}"[:400]
    frames = traceback.walk_tb(error.__traceback__)
    theirs = [(frame, line) for frame, line in frames if frame.f_globals is _namespace(function)]
    source = traceback.StackSummary.extract(iter(theirs))[-1].line if theirs else None
    return f"{text}\nat: {source[:200]}" if source else text


class _Watch:
    """Sees every call that an answer makes: notes a borrowed one, and ends an endless loop."""

    def __init__(self, exercise: Exercise) -> None:
        self.names = {exercise.id, *exercise.shortcuts}
        self.borrowed = ""
        self.events = 0

    def __enter__(self) -> None:
        self.deadline = time.thread_time() + SECONDS_PER_CASE
        self.previous = sys.getprofile()
        sys.setprofile(self.observe)

    def __exit__(self, *exception: object) -> None:
        sys.setprofile(self.previous if callable(self.previous) else None)

    def observe(self, frame: FrameType, event: str, _: object) -> None:
        self.events += 1
        if self.events % 1024 == 0 and time.thread_time() > self.deadline:
            raise _OutOfTime
        if event != "call" or self.borrowed:
            return
        name, module = frame.f_code.co_name, frame.f_globals.get("__name__", "")
        if name == "__call__" and module == "torch._ops":  # as in torch.ops.torchvision.nms(...)
            module, _, name = str(frame.f_locals["self"]).removesuffix(".default").rpartition(".")
        if name in self.names and module.partition(".")[0] in _LIBRARIES:
            self.borrowed = f"{module.partition('.')[0]}'s {name}"
