"""A progress bar, with a live loss curve under it in a notebook."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from course_lib.training.history import History

Progress = bool | Literal["bar"]

REDRAW_SECONDS = 4.0  # a drawing costs as much as a few training steps


@contextmanager
def show_progress(history: History, steps: int, shown: Progress) -> Iterator[Callable[[], None]]:
    """Yield a function to call whenever `history` has grown by a step."""
    if not shown:
        yield lambda: None
        return
    curve = _LiveCurve(history, steps) if _in_notebook() and shown != "bar" else None
    bar = progress_bar(total=steps, initial=len(history), unit="step")

    def advance() -> None:
        bar.set_postfix_str(f"loss {sum(history.recent().values()):.3f}", refresh=False)
        bar.update()
        if curve and time.monotonic() > curve.drawn_at + REDRAW_SECONDS:
            curve.draw()

    try:
        yield advance
    finally:
        bar.close()
        if curve and len(history):
            curve.draw()


def progress_bar(*args: Any, **options: Any) -> Any:
    """A tqdm bar that suits where it runs: a notebook, a terminal or a log file."""
    if _in_notebook():
        from course_lib.training.notebook_bar import NotebookBar

        return NotebookBar(*args, **options, mininterval=0.5)
    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else 15  # a log file keeps every refresh, so it gets few
    return tqdm(*args, **options, mininterval=interval, maxinterval=60)


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _LiveCurve:
    def __init__(self, history: History, steps: int) -> None:
        from IPython.display import DisplayHandle

        self.history, self.steps, self.drawn_at = history, steps, time.monotonic()
        self.handle = DisplayHandle()
        self.show = self.handle.display

    def draw(self) -> None:
        from IPython.display import Image

        about = {"alt": "The training losses against the step"}  # Colab's IPython has no `alt=`
        self.show(Image(self.history.png(self.steps), metadata=about))
        self.show, self.drawn_at = self.handle.update, time.monotonic()
