"""NMS as a GPU does it: all the overlaps at once, packed into bits, then one sweep."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
import traitlets
from matplotlib.figure import Figure
from torch import Tensor

from course_lib import ops
from course_lib.data import street_example
from course_lib.ops import bitmask
from course_lib.plots import draw_boxes, palette
from course_lib.structures import Detections
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.pictures import (
    Picture,
    box_names,
    checked_boxes,
    checked_scores,
    rounded,
)
from course_lib.widgets.base.trial import Trial, Verdict

MAX_BOXES = 10
PACKED_STEP = 3
"""The step that shows the masks as integers. The sweep follows, one box a step."""


class BitmaskStepper(TraceWidget):
    """Step from the IoU matrix to each box's mask, and then sweep the masks. Labels are ignored.

    Args:
        detections: up to ten boxes, which are named A, B, C and so on from the best score down.
            Left out, the running example's five, and a sixth that only C overlaps much.
        image: the (3, H, W) picture that they belong to.
        iou_threshold: a bit is set where the IoU is above this.
        suppression_masks, sweep_masks: functions to compare with those of `ops.bitmask`.
    """

    _esm = bundle("bitmask_stepper.js")

    iou_threshold = setting(traitlets.Float(min=0, max=1))

    page_choices: ClassVar = {"iou_threshold": [tenth / 10 for tenth in range(1, 10)]}

    def __init__(
        self,
        detections: Detections | None = None,
        *,
        image: Tensor | None = None,
        iou_threshold: float = 0.5,
        suppression_masks: Callable[[Tensor, float], list[int]] = bitmask.suppression_masks,
        sweep_masks: Callable[[Sequence[int]], list[int]] = bitmask.sweep_masks,
    ) -> None:
        if detections is None:
            street = street_example()
            boxes = torch.cat([street.detections.boxes, torch.tensor([[60.0, 250, 380, 390]])])
            image = street.image if image is None else image
        else:
            boxes = checked_boxes(detections.boxes, "boxes", limit=MAX_BOXES)
            boxes = boxes[checked_scores(detections.scores).argsort(descending=True, stable=True)]
        self._boxes, self._pack, self._sweep = boxes, suppression_masks, sweep_masks
        scene = {
            "boxes": rounded(boxes),
            "names": box_names(len(boxes)),
            "overlaps": rounded(ops.box_iou(boxes, boxes)),
        }
        pictures = [Picture.of(image, boxes)]
        super().__init__("Bitmask NMS", pictures, scene, iou_threshold=iou_threshold)

    def compute(self, iou_threshold: float) -> tuple[Trace, list[Verdict]]:
        masks, names = bitmask.suppression_masks(self._boxes, iou_threshold), self.scene["names"]
        kept = bitmask.sweep_masks(masks)
        with Trial("suppression_masks", self._pack, bitmask.suppression_masks, PACKED_STEP) as pack:
            if pack.needed:
                yours = pack.numbers(self._boxes, iou_threshold, shape=(len(masks),)).tolist()
                for name, mask, theirs in zip(names, masks, yours, strict=True):
                    if theirs != mask:
                        pack.differs(f"gives {name} the mask {theirs:g}, not {mask}")
        with Trial("sweep_masks", self._sweep, bitmask.sweep_masks) as sweep:
            if sweep.needed:
                survivors = sweep.integers(masks, length=None, among=range(len(masks)))
                for i in sorted(set(survivors) ^ set(kept)):
                    how = "removes" if i in kept else "keeps"
                    sweep.differs(f"{how} {names[i]}", at=PACKED_STEP + 1 + i)
                if survivors != kept:
                    sweep.differs("does not list the kept boxes once each, in rising order")
        trace = {"masks": masks, "kept": kept, "iou_threshold": iou_threshold}
        return trace, pack.verdicts + sweep.verdicts

    def draw(self, figure: Figure) -> None:
        masks, kept, names = self.trace["masks"], self.trace["kept"], self.scene["names"]
        left, right = figure.subplots(1, 2)
        self._pictures[0].plot(left, f"{len(kept)} of {len(masks)} boxes kept")
        draw_boxes(left, self._boxes[kept], [names[i] for i in kept], colors=palette.GREEN)
        lines = [f"   {''.join(reversed(names))}"] + [
            f"{name}  {mask:0{len(masks)}b} = {mask:<4} {'kept' if i in kept else 'removed'}"
            for i, (name, mask) in enumerate(zip(names, masks, strict=True))
        ]
        right.text(0.1, 0.5, "\n".join(lines), family="monospace", size=14, va="center")
        right.set_axis_off()
