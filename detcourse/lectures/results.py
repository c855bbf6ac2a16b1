"""Run a students' notebook, and read what its demos showed: figures, widgets and printed text."""

import base64
import io
import tempfile
from typing import Any
from xml.etree.ElementTree import fromstring

import msgspec
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell
from PIL import Image

from autograder.checks.notebook import DEMO_MARK
from detcourse import course

_AS_DATA = "from detcourse.lectures.recording import show_as_data; show_as_data()\n"


class Figure(msgspec.Struct, tag=True):
    mime: str
    content: bytes
    description: str
    size: tuple[int, int]
    """Width and height as a notebook shows it. A plot has twice as many pixels each way."""
    panels: list[tuple[float, float, float, float]] = []
    """The xyxy box of each axes of a plot, with its labels, as shares of the size."""


class Widget(msgspec.Struct, tag=True):
    data: dict[str, Any]
    """What `mountPage` in the widgets' page.js takes."""


class Printed(msgspec.Struct, tag=True):
    text: str


Result = Figure | Widget | Printed


class StoppedError(ValueError):
    """A cell raised."""


def run(notebook: NotebookNode, first: str) -> None:
    """Run a notebook in place, in an empty folder, after the code `first`."""
    notebook.cells.insert(0, new_code_cell(_AS_DATA + first))
    with tempfile.TemporaryDirectory() as folder:
        try:
            NotebookClient(
                notebook,
                resources={"metadata": {"path": folder}},
                extra_arguments=[*course.QUIET_KERNEL],
            ).execute()
        except CellExecutionError as error:
            cause = f"{error.ename}: {error.evalue}"
            raise StoppedError(f"the chapter stopped with {cause}") from None
        finally:
            del notebook.cells[0]


def is_demo(cell: NotebookNode) -> bool:
    return cell.cell_type == "code" and cell.source.startswith(DEMO_MARK)


def title_of(demo: NotebookNode) -> str:
    """What its lesson gives as `demo=` or `figure=`, or an empty string."""
    return demo.source.partition("\n")[0].removeprefix(DEMO_MARK).lstrip(": ")


def results_of(demo: NotebookNode) -> list[Result]:
    """In order. Progress bars, warnings and notes about unwritten exercises are left out."""
    results: list[Result] = []
    for output in demo.outputs:
        data = output.get("data", {})
        recorded = data.get("application/json", {})
        if widget := recorded.get("widget"):
            for state in widget["state"], *widget["variants"]:
                state["verdicts"] = []  # they are about exercises that nobody has written
            results.append(Widget(widget))
        elif plot := recorded.get("plot"):
            about = {"mime": "image/webp", "description": title_of(demo)}
            results.append(msgspec.convert(plot | about, Figure))
        elif svg := data.get("image/svg+xml"):
            drawing = fromstring(svg).attrib
            size = int(drawing["width"]), int(drawing["height"])
            results.append(Figure("image/svg+xml", svg.encode(), data["text/plain"], size))
        elif png := data.get("image/png"):  # a training's curves, which draw themselves
            content = base64.b64decode(png)
            size = Image.open(io.BytesIO(content)).size
            results.append(Figure("image/png", content, title_of(demo), size))
        elif output.get("name") == "stdout" or output.output_type == "execute_result":
            text = output.text if "text" in output else data["text/plain"]
            if results and isinstance(results[-1], Printed):
                results[-1].text += text
            else:
                results.append(Printed(text))
    return results
