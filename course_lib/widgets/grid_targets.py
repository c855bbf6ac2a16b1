"""Objects to move about on YOLOv1's grid, beside the target tensor that they make."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
import traitlets
from matplotlib.figure import Figure
from torch import Tensor

from course_lib.data import Scenes, street_example
from course_lib.ops import yolo_grid
from course_lib.plots import draw_boxes, draw_grid, palette
from course_lib.structures import Targets
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.cutouts import cutout_urls, empty_street, plot_cutout
from course_lib.widgets.base.pictures import Picture, checked_boxes, object_names, rounded, squared
from course_lib.widgets.base.trial import Trial, Verdict

MAX_OBJECTS, MAX_CLASSES = 12, 7
STREET_SIDE = 640
_DOG = (60.0, 400, 160, 475)
_CODE_NAMES = ("x", "y", "√w", "√h")


class GridTargets(TraceWidget):
    """Drag objects across the grid, and watch what YOLOv1 is asked to output for them.

    Args:
        targets: up to 12 objects. Left out, the running example's and a dog.
        image: the (3, H, W) picture, which is padded to a square. Left out, the objects are drawn
            on a street of 640 pixels, and move with their boxes.
        classes: the names of up to 7 classes. Left out, those of `Scenes`.
        cells: S, from 1 to 20.
        centre_cells, encode_grid_boxes: functions to compare with those of `ops.yolo_grid`.
    """

    _esm = bundle("grid_targets.js")

    boxes = setting(traitlets.List())
    cells = setting(traitlets.Int(min=1, max=20))

    page_choices: ClassVar = {"cells": [3, 5, 7, 10, 14]}

    def __init__(
        self,
        targets: Targets | None = None,
        *,
        image: Tensor | None = None,
        classes: Sequence[str] | None = None,
        cells: int = 7,
        centre_cells: Callable[..., Tensor] = yolo_grid.centre_cells,
        encode_grid_boxes: Callable[..., Tensor] = yolo_grid.encode_grid_boxes,
    ) -> None:
        if targets is None:
            boxes = torch.cat([street_example().targets.boxes, torch.tensor([_DOG])])
            targets = Targets(boxes, torch.arange(3))
        drawn, classes = image is None and classes is None, classes or Scenes.classes
        if len(targets) == 0 or len(classes) > MAX_CLASSES:
            raise ValueError(f"this widget needs an object, and at most {MAX_CLASSES} classes")
        street = Picture((0, 0, STREET_SIDE, STREET_SIDE), empty_street())
        picture = street if image is None else squared(Picture.of(image))
        self._centre_cells, self._encode = centre_cells, encode_grid_boxes
        scene = {
            "side": picture.frame[2],
            "classes": list(classes),
            "labels": targets.labels.tolist(),
            "names": object_names(targets.labels, classes),
            "cutouts": cutout_urls() if drawn else [],
        }
        start = rounded(checked_boxes(targets.boxes, "objects", MAX_OBJECTS))
        super().__init__("YOLOv1's targets", [picture], scene, boxes=start, cells=cells)

    def compute(self, boxes: list[list[float]], cells: int) -> tuple[Trace, list[Verdict]]:
        names, given = self.scene["names"], checked_boxes(boxes, "objects")
        if len(given) != len(names):
            raise ValueError(f"there must be {len(names)} boxes, not {len(given)}")
        arguments = given, self.scene["side"], cells
        places, codes = yolo_grid.centre_cells(*arguments), yolo_grid.encode_grid_boxes(*arguments)
        owners = yolo_grid.assign_cells(*arguments)
        trace: dict[str, Any] = {
            "places": places.tolist(),
            "codes": rounded(codes, 4),
            "kept": [bool((owners == m).any()) for m in range(len(names))],
        }

        with Trial("centre_cells", self._centre_cells, yolo_grid.centre_cells, at=1) as first:
            if first.needed:
                yours = first.numbers(*arguments, shape=(len(names), 2))
                for name, got, wanted in zip(names, yours, places, strict=True):
                    if (got != wanted).any():
                        cell = "column {:g}, row {:g}".format
                        first.differs(f"puts the {name} in {cell(*got)}, not {cell(*wanted)}")
        with Trial("encode_grid_boxes", self._encode, yolo_grid.encode_grid_boxes) as second:
            if second.needed:
                yours = second.numbers(*arguments, shape=(len(names), 4))
                for m, k in ((yours - codes).abs() > 1e-3).nonzero().tolist():
                    values = f"{_CODE_NAMES[k]} = {yours[m, k]:.3f}, not {codes[m, k]:.3f}"
                    second.differs(f"gives the {names[m]} {values}", at=2 + k // 2)
        return trace, first.verdicts + second.verdicts

    def draw(self, figure: Figure) -> None:
        scene, trace, boxes = self.scene, self.trace, torch.tensor(self.boxes)
        left, right = figure.subplots(1, 2, width_ratios=(2, 3))
        self._pictures[0].plot(left)
        for m in boxes[:, 3].argsort().tolist() if scene["cutouts"] else ():
            plot_cutout(left, scene["labels"][m], boxes[m])
        draw_grid(left, scene["side"], self.cells)
        colours = [palette.class_color(label) for label in scene["labels"]]
        draw_boxes(left, boxes, scene["names"], colours)
        centres = (boxes[:, :2] + boxes[:, 2:]).numpy() / 2
        left.scatter(*centres.T, c=colours, edgecolors="k", zorder=4)
        lines = [f"{'':12}{'column':>7}{'row':>5}" + "".join(f"{n:>7}" for n in _CODE_NAMES)]
        for name, (column, row), code, kept in zip(
            scene["names"], trace["places"], trace["codes"], trace["kept"], strict=True
        ):
            numbers = "".join(f"{value:7.3f}" for value in code) if kept else "   has no target"
            lines.append(f"{name:12.12}{column:7}{row:5}{numbers}")
        right.text(0, 0.5, "\n".join(lines), family="monospace", va="center", parse_math=False)
        right.set_axis_off()
