"""What every widget shares: settings go in, a trace comes out, and the browser plays it."""

from __future__ import annotations

import base64
import io
import itertools
import math
import uuid
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar

import anywidget
import traitlets
from IPython.display import display
from matplotlib.figure import Figure

from course_lib.widgets.base.page import read_asset, render_page
from course_lib.widgets.base.pictures import Picture
from course_lib.widgets.base.snapshot import snapshot_output
from course_lib.widgets.base.trial import Verdict

Trace = dict[str, Any]
"""All that the browser needs to draw every step, as plain JSON values."""

MAX_PAGE_TRACES = 500

_SHARED_SCRIPTS = ("elements", "drawing", "dragging", "controls", "player", "kernel", "shell")


def bundle(script: str) -> str:
    """One JavaScript module: the shared code, then a widget's own file."""
    names = [*(f"base/assets/{name}.js" for name in _SHARED_SCRIPTS), script]
    return "\n".join(map(read_asset, names))


def setting(trait: traitlets.TraitType) -> Any:
    """Mark a trait that the browser or the notebook may change to get a new trace."""
    return trait.tag(sync=True, setting=True)


class NotebookFigure(Figure):
    """A figure that pyplot does not track, and that a notebook can show without pyplot's help."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png", dpi=90)
        return png.getvalue()


class TraceWidget(anywidget.AnyWidget):
    """A subclass sets `_esm` with `bundle`, declares settings, and writes `compute` and `draw`."""

    _css = read_asset("base/assets/widget.css")

    kind = traitlets.Unicode().tag(sync=True)
    title = traitlets.Unicode().tag(sync=True)
    pictures: Any = traitlets.List().tag(sync=True)
    scene: Any = traitlets.Dict().tag(sync=True)  # what no setting changes, and so is sent once
    trace: Any = traitlets.Dict().tag(sync=True)
    verdicts: Any = traitlets.List().tag(sync=True)
    answered: Any = traitlets.Dict().tag(sync=True)  # the settings that those two are for
    snapshot_key = traitlets.Unicode().tag(sync=True)

    page_choices: ClassVar[dict[str, Sequence[Any]]] = {}
    """The values of each setting that `to_html` offers unless it is told otherwise."""

    def __init__(
        self,
        title: str,
        pictures: Sequence[Picture],
        scene: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        self._pictures = list(pictures)
        encoded = [picture.to_json() for picture in pictures]
        kind = type(self).__name__
        fixed = {"kind": kind, "title": title, "pictures": encoded, "scene": scene or {}}
        super().__init__(**fixed, snapshot_key=uuid.uuid4().hex, **settings)
        for name in self.settings:  # one by one, since to traitlets an empty list means every trait
            self.observe(self._update, names=name)

    def open(self) -> None:
        """Compute before ipywidgets announces the widget, so that no browser sees it half made."""
        self._update()
        super().open()

    @property
    def settings(self) -> dict[str, Any]:
        return self.trait_values(setting=True)

    def compute(self, *args: Any, **settings: Any) -> tuple[Trace, list[Verdict]]:
        """The reference's trace for the settings, passed by name, and the student's verdicts."""
        raise NotImplementedError

    def draw(self, figure: Figure) -> None:
        """Draw the outcome of the current trace on an empty matplotlib figure."""
        raise NotImplementedError

    def figure(self) -> NotebookFigure:
        """The outcome as a matplotlib figure, for print and for slides."""
        figure = NotebookFigure(figsize=(9, 3.8), layout="constrained")
        self.draw(figure)
        return figure

    def to_html(self, **choices: Sequence[Any]) -> str:
        """The widget as a self-contained page.

        The page holds a trace for each combination of the `choices`, such as
        ``iou_threshold=[0.3, 0.5, 0.7]``. Other settings stay as they are now.
        """
        return render_page(self.title, self._css, self.page_data(**choices))

    def live_data(self) -> dict[str, Any]:
        """What `mountPage` in base/assets/page.js takes, where a server computes further traces."""
        names = ["kind", "title", "pictures", "scene", "trace", "verdicts", *self.settings]
        return {"source": self._esm, "state": self.get_state(names)}

    def page_data(self, **choices: Sequence[Any]) -> dict[str, Any]:
        """What `mountPage` takes where there is no server. `to_html` explains the `choices`."""
        current = self.settings
        if unknown := choices.keys() - current.keys():
            raise ValueError(f"{min(unknown)} is not one of the settings: {', '.join(current)}")
        offered = {name: [value] for name, value in current.items()}
        for name, values in (choices or self.page_choices).items():
            offered[name] += [value for value in values if value != current[name]]
        if (count := math.prod(map(len, offered.values()))) > MAX_PAGE_TRACES:
            raise ValueError(f"a page holds at most {MAX_PAGE_TRACES} traces, not {count}")
        combinations = (
            dict(zip(offered, row, strict=True)) for row in itertools.product(*offered.values())
        )
        return {
            **self.live_data(),
            "choices": offered,
            "variants": [{"settings": each, **self._state(each)} for each in combinations],
        }

    def _state(self, settings: dict[str, Any]) -> dict[str, Any]:
        trace, verdicts = self.compute(**settings)
        return {"trace": trace, "verdicts": [asdict(verdict) for verdict in verdicts]}

    def _update(self, change: Any = None) -> None:
        settings = self.settings
        try:
            state = self._state(settings)
        except ValueError as error:
            if change is None:
                raise
            # Raised in answer to a slider, the error would reach only the log console.
            refusal = Verdict("settings", "error", f"These settings cannot be shown: {error}.")
            state = {"trace": self.trace, "verdicts": [asdict(refusal)]}
        with self.hold_sync():
            self.trace, self.verdicts = state["trace"], state["verdicts"]
            self.answered = settings

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        """Add the figure, which is what a notebook shows when it is read without a kernel."""
        data, metadata = super()._repr_mimebundle_(**kwargs) or ({}, {})
        text = "\n".join([self.title, *(verdict["message"] for verdict in self.verdicts)])
        picture = base64.b64encode(self.figure()._repr_png_()).decode("ascii")
        return {**data, "text/plain": text, "image/png": picture}, metadata

    def _ipython_display_(self, **kwargs: Any) -> None:
        """Show the widget, and after it what stands in for it when the notebook is reopened."""
        data, metadata = self._repr_mimebundle_()
        display(data, metadata=metadata, raw=True)
        png = base64.b64decode(data["image/png"])
        display(snapshot_output(self.snapshot_key, self.title, png), raw=True)
