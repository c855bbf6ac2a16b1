"""An object to resize, and the default boxes that match it on each of SSD300's six maps."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
import traitlets
from matplotlib.figure import Figure
from torch import Tensor

from course_lib import ops
from course_lib.detectors import ssd
from course_lib.plots import draw_boxes, palette
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.cutouts import cutout_urls, empty_street, plot_cutout
from course_lib.widgets.base.pictures import Picture, checked_boxes, rounded
from course_lib.widgets.base.trial import Trial, Verdict

CELLS = (38, 19, 10, 5, 3, 1)
STRIDES = (8, 16, 32, 64, 100, 300)
_SCALES = list(zip(ssd.PAPER.sizes, ssd.PAPER.sizes[1:], ssd.PAPER.ratios, strict=False))


class LevelOwners(TraceWidget):
    """Resize an object, and watch it pass from one of SSD300's maps to the next.

    Args:
        box: the object to start from, as (x1, y1, x2, y2) in an image of 300 by 300.
        default_box_shapes: a function to compare with that of `detectors.ssd`.
    """

    _esm = bundle("level_owners.js")

    boxes = setting(traitlets.List())

    def __init__(
        self,
        box: Sequence[float] = (80, 180, 230, 245),
        *,
        default_box_shapes: Callable[..., Tensor] = ssd.default_box_shapes,
    ) -> None:
        self._function = default_box_shapes
        self._shapes = [ssd.default_box_shapes(*scale) for scale in _SCALES]
        maps = list(zip(self._shapes, CELLS, STRIDES, strict=True))
        self._anchors = [ops.anchor_grid(shapes, (n, n), stride) for shapes, n, stride in maps]
        side = ssd.PAPER.image_size
        scene = {
            "side": side,
            "threshold": ssd.PAPER.positive_iou,
            "levels": [{"shapes": rounded(s, 5), "cells": n, "stride": d} for s, n, d in maps],
            "cutouts": cutout_urls(),
        }
        picture = Picture((0, 0, side, side), empty_street())
        start = [[float(edge) for edge in box]]
        super().__init__("Which map owns the object?", [picture], scene, boxes=start)

    def compute(self, boxes: list[list[float]]) -> tuple[Trace, list[Verdict]]:
        box = checked_boxes(boxes, "boxes", 1)
        if not (ops.box_area(box) > 0).all() or box.min() < 0 or box.max() > self.scene["side"]:
            raise ValueError("the box needs an area, and must lie inside the image")
        overlaps = [ops.box_iou(box, anchors)[0] for anchors in self._anchors]
        trace = {
            "best": [round(float(iou.max()), 4) for iou in overlaps],
            "matched": [int((iou >= self.scene["threshold"]).sum()) for iou in overlaps],
        }

        with Trial("default_box_shapes", self._function, ssd.default_box_shapes) as trial:
            for level, shapes in enumerate(self._shapes if trial.needed else ()):
                yours = trial.numbers(*_SCALES[level], shape=tuple(shapes.shape))
                for got, wanted in zip(yours, shapes, strict=True):
                    if (got - wanted).abs().max() > 0.05:
                        sizes = ("{:.1f} × {:.1f}".format(*shape) for shape in (got, wanted))
                        how = "gives map {} a box of {} where {} belongs"
                        trial.differs(how.format(level + 1, *sizes), at=level + 1)
        return trace, trial.verdicts

    def draw(self, figure: Figure) -> None:
        box, anchors = torch.tensor(self.boxes).float(), torch.cat(self._anchors)
        iou, threshold = ops.box_iou(box, anchors)[0], self.scene["threshold"]
        positive = (iou >= threshold).index_fill(0, iou.argmax(), True)
        left, right = figure.subplots(1, 2)
        self._pictures[0].plot(left, f"{int(positive.sum())} of {len(iou):,} boxes are positive")
        width, height = (box[0, 2:] - box[0, :2]).tolist()
        plot_cutout(left, 0 if width < height else 1, box[0])
        draw_boxes(left, anchors[positive], colors=palette.ORANGE, linewidth=1)
        draw_boxes(left, box, colors="white")
        right.bar([f"{n}×{n}" for n in CELLS], self.trace["best"], color=palette.BLUE)
        right.axhline(threshold, color="black", linestyle="--")
        right.set(xlabel="map", ylabel="best IoU", ylim=(0, 1))
