"""A trained SSD's negatives, ranked by their loss, and the few that mining keeps."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

import torch
import traitlets
from matplotlib.figure import Figure
from torch import Tensor

from course_lib import ops
from course_lib.detectors.base import Detector
from course_lib.detectors.ssd import SSD, softmax_losses, softmax_targets
from course_lib.ops import mining
from course_lib.plots import draw_boxes, palette
from course_lib.structures import Targets
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.anchor_outputs import anchor_outputs
from course_lib.widgets.base.models import own_detector
from course_lib.widgets.base.pictures import rounded
from course_lib.widgets.base.trial import Trial, Verdict

QUOTA_STEP = 5
"""The step that shows every picked negative."""


class NegativeMiner(TraceWidget):
    """Go down one picture's negatives from the hardest, and see where the quota cuts them off.

    Args:
        model: an SSD. Left out, the one that comes with the course.
        image, targets: a (3, H, W) picture and its objects. Left out, a test scene.
        ratio: how many negatives are picked for each positive.
        mine_hard_negatives: a function to compare with that of `ops.mining`.
    """

    _esm = bundle("negative_miner.js")

    ratio = setting(traitlets.Float(min=0, max=1e6))

    page_choices: ClassVar = {"ratio": [1.0, 2.0, 3.0, 5.0, 10.0, 30.0, 100.0]}

    def __init__(
        self,
        model: Detector | None = None,
        image: Tensor | None = None,
        targets: Targets | None = None,
        *,
        ratio: float = 3,
        mine_hard_negatives: Callable[[Tensor, Tensor, float], Tensor] = mining.mine_hard_negatives,
    ) -> None:
        seen = self._seen = anchor_outputs(own_detector(SSD, model), image, targets)
        self._mine, self._positive = mine_hard_negatives, seen.matches >= 0
        self._losses = softmax_losses(seen.logits, softmax_targets(seen.labels, seen.matches))
        order = self._losses[0].argsort(descending=True, stable=True)
        ranked = self._ranked = order[~self._positive[0, order]]
        if len(ranked) < QUOTA_STEP:
            raise ValueError(f"this picture leaves only {len(ranked)} negatives to rank")
        overlaps = ops.box_iou(seen.objects.boxes, seen.anchors[ranked])
        scene = {
            "objects": rounded(seen.objects.boxes, 1),
            "positives": rounded(seen.anchors[self._positive[0]], 0),
            "negatives": rounded(seen.anchors[ranked], 0),
            "losses": rounded(self._losses[0, ranked], 6),
            "overlaps": rounded(torch.cat([overlaps, torch.zeros(1, len(ranked))]).amax(dim=0)),
        }
        super().__init__("Negatives ranked by loss", [seen.picture], scene, ratio=ratio)

    def compute(self, ratio: float) -> tuple[Trace, list[Verdict]]:
        picked = mining.mine_hard_negatives(self._losses, self._positive, ratio)
        reference = mining.mine_hard_negatives
        with Trial("mine_hard_negatives", self._mine, reference, at=QUOTA_STEP) as trial:
            if trial.needed:
                shape = tuple(picked.shape)
                yours = trial.numbers(self._losses, self._positive, ratio, shape=shape) != 0
                if strays := int((yours & self._positive).sum()):
                    trial.differs(f"picks {strays} of the positives")
                if yours.sum() != picked.sum():
                    trial.differs(f"picks {int(yours.sum())} negatives, not {int(picked.sum())}")
                if (missed := (picked & ~yours)[0, self._ranked]).any():
                    trial.differs(f"passes over the negative of rank {missed.int().argmax() + 1}")
        return {"ratio": ratio, "picked": int(picked.sum())}, trial.verdicts

    def draw(self, figure: Figure) -> None:
        count, losses = self.trace["picked"], self._losses[0, self._ranked].numpy()
        left, right = figure.subplots(1, 2)
        self._pictures[0].plot(left, f"The {count} hardest of {len(losses):,} negatives")
        hardest = self._seen.anchors[self._ranked[:count]]
        draw_boxes(left, hardest, colors=palette.ORANGE, linewidth=0.7)
        draw_boxes(left, self._seen.objects.boxes, colors="white")
        ranks = range(1, len(losses) + 1)
        right.plot(ranks, losses, color=palette.BLUE)
        right.fill_between(ranks[:count], losses[:count], color=palette.ORANGE, label="picked")
        right.set(xscale="log", xlabel="rank", ylabel="loss")
        right.legend()
