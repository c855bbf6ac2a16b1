"""What a notebook says when a training is stopped, and when a later cell uses what it left."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn


class TrainingStopped(KeyboardInterrupt):
    """The user stopped a training. The text says how far it had come."""

    def _render_traceback_(self) -> list[str]:
        """Have IPython show one sentence, without the frames of the training loop."""
        return [f"Training was {self}: run this cell again for a finished model."]


@contextmanager
def stoppable(
    model: nn.Module, how_far: Callable[[], str], by: type[BaseException] = BaseException
) -> Iterator[None]:
    """Turn Ctrl-C into `TrainingStopped`. In IPython, mark a model that is stopped `by` these."""
    try:
        yield
    except TrainingStopped:
        raise
    except by as error:
        if _shell():
            _mark(model, how_far())
        if isinstance(error, KeyboardInterrupt):
            raise TrainingStopped(f"stopped {how_far()}") from None
        raise


def unmark(model: nn.Module) -> None:
    for hook in vars(model).pop("_unfinished_hooks", ()):
        hook.remove()


def _mark(model: nn.Module, how_far: str) -> None:
    # Lessons call a detector's parts and its `predict`, which need not call the detector itself.
    unmark(model)
    notice = _Notice(how_far)
    parts = [model, *model.children()]
    vars(model)["_unfinished_hooks"] = [part.register_forward_pre_hook(notice) for part in parts]
    events = _shell().events
    if _explain_missing_names not in events.callbacks["post_run_cell"]:
        events.register("post_run_cell", _explain_missing_names)


class _Notice:
    """A forward hook that speaks once in each cell."""

    def __init__(self, how_far: str) -> None:
        self.how_far, self.last_cell = how_far, None

    def __call__(self, *_: object) -> None:
        if (shell := _shell()) and shell.execution_count != self.last_cell:
            self.last_cell = shell.execution_count
            print(
                f"This cell uses an unfinished model: its training was stopped {self.how_far}.\n"
                "Run the training's cell again for results that you can trust.",
                file=sys.stderr,
            )


_stopped_cells: list[str] = []


def _explain_missing_names(result: Any) -> None:
    """The rest of a stopped cell never ran, so later cells lack the names that it would define."""
    error = result and result.error_in_exec
    if isinstance(error, TrainingStopped):
        _stopped_cells.append(result.info.raw_cell)
    elif isinstance(error, NameError) and error.name:
        assignment = re.compile(rf"^[\w, ]*\b{error.name}\b[\w, ]*=|^def {error.name}\b", re.M)
        if any(map(assignment.search, _stopped_cells)):
            notice = f"{error.name} comes from a cell whose training was stopped. Run that again."
            print(notice, file=sys.stderr)


def _shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()
