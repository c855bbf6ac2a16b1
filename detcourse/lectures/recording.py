"""In a lesson's kernel: show figures and widgets as data, for the book and the slides."""

import base64
import io
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import BboxTransformFrom

from course_lib.widgets.base import TraceWidget

_DPI = 200  # a projector or a dense screen would show a notebook's 100 blurred


def show_as_data() -> None:
    """From now on, a figure or a widget is displayed as the JSON of a `results.Result`."""
    shell: Any = InteractiveShell.instance()
    formatter = shell.display_formatter.ipython_display_formatter
    formatter.for_type(TraceWidget, lambda widget: _show(widget=widget.page_data()))
    formatter.for_type(Figure, lambda figure: _show(plot=plot_data(figure)))


def plot_data(figure: Figure) -> dict[str, Any]:
    """The figure as WebP, its size in a notebook, and each axes' xyxy box as a share of that."""
    figure.set_dpi(_DPI)
    FigureCanvasAgg(figure).draw()
    figure.set_layout_engine("none")  # so that the axes stay where they are measured
    whole = figure.get_tightbbox().padded(0.1)  # in inches, with y upwards
    to_shares = figure.dpi_scale_trans.inverted() + BboxTransformFrom(whole)
    boxes = filter(None, (axes.get_tightbbox() for axes in figure.axes))
    shares = [box.padded(4).transformed(to_shares) for box in boxes]
    image = io.BytesIO()
    figure.savefig(image, format="webp", dpi=_DPI, bbox_inches=whole, pil_kwargs={"quality": 90})
    return {
        "content": base64.b64encode(image.getvalue()).decode(),
        "size": [round(100 * inches) for inches in whole.size],
        "panels": [[box.x0, 1 - box.y1, box.x1, 1 - box.y0] for box in shares],
    }


def _show(**data: Any) -> None:
    display({"application/json": data}, raw=True)
