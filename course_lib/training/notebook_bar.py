"""A progress bar for notebooks that is an ordinary output, so that saving keeps its last state."""

import html
import io
from typing import Any

from IPython.display import DisplayHandle
from tqdm import tqdm

_HTML = '<div>{} <progress value="{}" max="{}"></progress> {}</div>'


class NotebookBar(tqdm):
    """tqdm's own notebook bar is a widget, of which a reopened notebook shows only an error."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self.handle = DisplayHandle()
        self.show = self.handle.display
        super().__init__(*args, **options, file=io.StringIO(), bar_format="{l_bar}{r_bar}")

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        left, _, right = str(self).partition("||")
        markup = _HTML.format(html.escape(left), self.n, self.total or 1, html.escape(right))
        self.show({"text/plain": left + right, "text/html": markup}, raw=True)
        self.show = self.handle.update
        return True
