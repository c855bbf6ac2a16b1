"""Two boxes to drag and resize, with the arithmetic of their IoU beside them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
import traitlets
from matplotlib.figure import Figure
from torch import Tensor

from course_lib import ops
from course_lib.data import street_example
from course_lib.plots import draw_boxes, palette
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.pictures import Picture, checked_boxes, rounded
from course_lib.widgets.base.trial import Trial, Verdict

Box = Sequence[float]
Pair = list[list[float]]

# In twentieths of the picture. Each of the usual mistakes shows on at least one pair.
_PRESETS = {
    "Apart": [[3, 2, 12, 8], [7, 11, 17, 18]],
    "Diagonal": [[2, 2, 8, 8], [11, 11, 18, 18]],
    "Nested": [[3, 3, 17, 17], [6, 7, 11, 14]],
    "Small": [[9, 9, 10, 11], [9.3, 9.4, 10.3, 11.4]],
}


def iou_presets(start: Pair, frame: Sequence[float]) -> tuple[dict[str, Pair], float]:
    """Pairs of boxes worth trying in this `frame`, and the grid that dragging snaps to."""
    low, high = torch.tensor(frame, dtype=torch.float64).reshape(2, 2)
    snap = 10.0 ** min(0, int((((high - low).max()) / 60).log10().floor()))
    presets = {"Start": start}
    for name, pair in _PRESETS.items():
        corners = low + torch.tensor(pair).reshape(2, 2, 2) / 20 * (high - low)
        presets[name] = rounded((corners.reshape(2, 4) / snap).round() * snap, 6)
    return presets, snap


class IouPlayground(TraceWidget):
    """Drag and resize two boxes, and watch their intersection over union being worked out.

    Args:
        a, b: the boxes to start from, each (x1, y1, x2, y2). Left out, they are the car of the
            running example and a detection of it.
        iou: a function like `ops.pair_iou`, whose value is shown beside the reference's.
        image: a (3, H, W) picture to put behind the boxes.
    """

    _esm = bundle("iou_playground.js")

    boxes = setting(traitlets.List())

    def __init__(
        self,
        a: Box | Tensor | None = None,
        b: Box | Tensor | None = None,
        *,
        iou: Callable[[Box, Box], float] = ops.pair_iou,
        image: Tensor | None = None,
    ) -> None:
        if a is None and b is None:
            street = street_example()
            a = street.targets.boxes[-1]
            overlaps = ops.box_iou(a[None], street.detections.boxes)[0]
            b = street.detections.boxes[(overlaps - 0.5).abs().argmin()]
            image = street.image if image is None else image
        if a is None or b is None or len(a) != 4 or len(b) != 4:
            raise ValueError("give two boxes, a and b, of four numbers each, or neither")
        start = checked_boxes([[float(value) for value in box] for box in (a, b)], "boxes")
        picture = Picture.of(image, start)
        self._iou = iou
        self._presets, self._snap = iou_presets(rounded(start, 4), picture.frame)
        super().__init__("Intersection over union", [picture], boxes=self._presets["Start"])

    def page_data(self, **choices: Sequence[Any]) -> dict[str, Any]:
        return super().page_data(**choices or {"boxes": list(self._presets.values())})

    def compute(self, boxes: Pair) -> tuple[Trace, list[Verdict]]:
        checked_boxes(boxes, "boxes")
        yours, verdicts = self._try(boxes, "these boxes")
        trials = {
            name: self._try(pair, f"the {name} pair", at=index)[1]
            for index, (name, pair) in enumerate(self._presets.items())
        }
        faults = {name: v for name, v in trials.items() if v and v[0].status != "agrees"}
        if faults and verdicts[0].status == "agrees":
            verdicts = next(iter(faults.values()))
        trace = {
            "presets": [[name, pair, name in faults] for name, pair in self._presets.items()],
            "snap": self._snap,
            "asked": boxes if verdicts else None,
            "yours": yours,
        }
        return trace, verdicts

    def _try(
        self, pair: Pair, where: str, at: int | None = None
    ) -> tuple[float | None, list[Verdict]]:
        a, b = (tuple(map(float, box)) for box in pair)
        yours, expected = None, ops.pair_iou(a, b)
        with Trial("pair_iou", self._iou, ops.pair_iou, at=at) as trial:
            if trial.needed:
                yours = float(trial.numbers(a, b, shape=()))
                if abs(yours - expected) > 1e-4:
                    trial.differs(f"gives {yours:.4g} for {where}, not {expected:.4g}")
        return yours, trial.verdicts

    def draw(self, figure: Figure) -> None:
        a, b = boxes = torch.tensor(self.boxes, dtype=torch.float64)
        corners = torch.cat([torch.maximum(a[:2], b[:2]), torch.minimum(a[2:], b[2:])])
        width, height = (corners[2:] - corners[:2]).clamp(min=0).tolist()
        (area_a, area_b), shared = ops.box_area(boxes).tolist(), width * height
        left, right = figure.subplots(1, 2)
        self._pictures[0].plot(left)
        if shared > 0:
            draw_boxes(left, corners, colors=palette.GREEN, linewidth=0.5).set_hatch("//")
        draw_boxes(left, self.boxes[:1], ["A"], palette.SKY_BLUE)
        draw_boxes(left, self.boxes[1:], ["B"], palette.ORANGE, "--")
        union = area_a + area_b - shared
        lines = [
            f"intersection = {width:g} × {height:g} = {shared:.8g}",
            f"union = {area_a:.8g} + {area_b:.8g} − {shared:.8g} = {union:.8g}",
            f"IoU = {shared:.8g} / {union:.8g} = {ops.pair_iou(*self.boxes):.3f}",
        ]
        right.text(0.03, 0.5, "\n\n".join(lines), fontsize=13, va="center")
        right.set_axis_off()
