"""The part of a lesson's result that a slide asks for: some panels, some lines, or one setting."""

import io
import json
import textwrap
from collections.abc import Sequence
from typing import Any, TypeVar
from xml.etree import ElementTree

from PIL import Image

from detcourse.lectures.cache import Run
from detcourse.lectures.results import Figure, Printed, Widget
from detcourse.slides.source import FigureReference, PrintedReference, Reference, WidgetReference

T = TypeVar("T")

ElementTree.register_namespace("", "http://www.w3.org/2000/svg")


class MissingError(ValueError):
    """The cell showed no such result."""


def figure(run: Run, wanted: FigureReference) -> Figure:
    whole = _find(run, wanted, Figure)
    if wanted.panels and wanted.crop:
        raise ValueError(f"{wanted.place}: give panels or crop, and not both")
    if wanted.panels:
        x1, y1, x2, y2 = zip(*_chosen(whole.panels, wanted.panels, "panels", wanted), strict=True)
        return _cropped(whole, max(0, min(x1)), max(0, min(y1)), min(1, max(x2)), min(1, max(y2)))
    if wanted.crop:
        left, top, right, bottom = (float(edge) / 100 for edge in wanted.crop.split(","))
        if not (left + 0.01 <= right <= 1 and top + 0.01 <= bottom <= 1):
            raise ValueError(f"{wanted.place}: crop is left,top,right,bottom, each from 0 to 100")
        return _cropped(whole, left, top, right, bottom)
    return whole


def printed(run: Run, wanted: PrintedReference) -> str:
    lines: Sequence[str] = _find(run, wanted, Printed).text.strip("\n").split("\n")
    lines = _chosen(lines, wanted.lines, "lines", wanted) if wanted.lines else lines
    return textwrap.dedent("\n".join(lines))


def widget(run: Run, wanted: WidgetReference) -> tuple[Widget, dict[str, Any]]:
    """The widget, and the settings that the slide starts it with."""
    whole, settings = _find(run, wanted, Widget), {}
    choices = {
        name: {value if isinstance(value, str) else json.dumps(value): value for value in values}
        for name, values in whole.data["choices"].items()
        if len(values) > 1
    }
    for name, _, value in (pair.partition(":") for pair in (wanted.set or "").split(",") if pair):
        if value not in choices.get(name, {}):
            stored = "; ".join(f"{each}: {', '.join(values)}" for each, values in choices.items())
            raise ValueError(f"{wanted.place}: {name}:{value} is not stored. It has {stored}")
        settings[name] = choices[name][value]
    return whole, settings


def _find(run: Run, wanted: Reference, kind: type[T]) -> T:
    found = [result for result in run.titled(wanted.title) if isinstance(result, kind)]
    if len(found) < wanted.number:
        cause = f"{wanted.title!r} shows {len(found)} of the kind {kind.__name__}"
        raise MissingError(f"{wanted.place}: {cause}, so it has no number {wanted.number}")
    return found[wanted.number - 1]


def _chosen(items: Sequence[T], spans: str, name: str, wanted: Reference) -> list[T]:
    chosen: list[T] = []
    for span in spans.split(","):
        first, last = int(span.split("-")[0]), int(span.split("-")[-1])
        if not 1 <= first <= last <= len(items):
            raise MissingError(f"{wanted.place}: {name}={spans}, but it has {len(items)} {name}")
        chosen += items[first - 1 : last]
    return chosen


def _cropped(whole: Figure, left: float, top: float, right: float, bottom: float) -> Figure:
    width, height = whole.size
    size = round((right - left) * width), round((bottom - top) * height)
    if whole.mime == "image/svg+xml":
        drawing = ElementTree.fromstring(whole.content)
        view = f"{left * width:.1f} {top * height:.1f} {size[0]} {size[1]}"
        drawing.attrib |= {"viewBox": view, "width": str(size[0]), "height": str(size[1])}
        return Figure(whole.mime, ElementTree.tostring(drawing), whole.description, size)
    image, saved = Image.open(io.BytesIO(whole.content)), io.BytesIO()
    box = left * image.width, top * image.height, right * image.width, bottom * image.height
    image.crop(box).save(saved, "webp", quality=90)
    return Figure("image/webp", saved.getvalue(), whole.description, size)
