"""Greedy non-maximum suppression, one decision at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
import traitlets
from matplotlib.figure import Figure
from torch import Tensor

from course_lib import ops
from course_lib.data import street_example
from course_lib.plots import draw_boxes, palette
from course_lib.structures import Detections
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.pictures import (
    Picture,
    box_names,
    checked_boxes,
    checked_scores,
    class_names,
    rounded,
)
from course_lib.widgets.base.trial import Trial, Verdict

EVERY_COMPARISON_UP_TO = 12
"""With more boxes, a pick shows only its suppressions and its nearest miss: at most 2N steps."""


def nms_trace(
    found: Detections, iou_threshold: float, score_threshold: float, per_class: bool
) -> Trace:
    """Run NMS and record it.

    ``steps`` holds [kind, box, pick, IoU] rows, or as many of those columns as the kind has.
    The kinds are start, filter, keep, drop, spare (too little overlap), skip (another class) and
    end. ``decided`` gives the step at which each box's fate is settled.
    """
    ranking = found.scores.argsort(descending=True, stable=True)
    passes = found.scores[ranking] > score_threshold
    waiting, decided = ranking[passes], [1] * len(found)
    steps: list[list[Any]] = [["start"]] if passes.all() else [["start"], ["filter"]]
    in_full = len(waiting) <= EVERY_COMPARISON_UP_TO
    while len(waiting) > 0:
        pick, rest = int(waiting[0]), waiting[1:]
        decided[pick] = len(steps)
        steps.append(["keep", pick])
        overlap = ops.box_iou(found.boxes[pick, None], found.boxes[rest])[0]
        rivals = (found.labels[rest] == found.labels[pick]) | (not per_class)
        dropped = rivals & (overlap > iou_threshold)
        shown = dropped | in_full
        near_misses = overlap * (rivals & ~dropped)
        if near_misses.any():
            shown[near_misses.argmax()] = True
        columns = (column[shown].tolist() for column in (rest, overlap, rivals, dropped))
        for box, iou, rival, drop in zip(*columns, strict=True):
            if drop:
                decided[box] = len(steps)
            steps.append(
                ["drop" if drop else "spare" if rival else "skip", box, pick, round(iou, 6)]
            )
        waiting = rest[~dropped]
    return {
        "steps": [*steps, ["end"]],
        "decided": decided,
        "ranking": ranking.tolist(),
        "kept": [step[1] for step in steps if step[0] == "keep"],
        "iou_threshold": iou_threshold,
        "score_threshold": score_threshold,
    }


class NmsStepper(TraceWidget):
    """Step through NMS: each pick, each comparison and each suppression, with its reason.

    Args:
        detections: one image's boxes before NMS. Left out, they are the running example's.
        image: the (3, H, W) picture that they belong to.
        classes: the name of each label.
        names: a short name for each box. The default is A, B, C and so on.
        nms: a function like `ops.nms` to compare with the reference. With `per_class` on, it is
            called once for each class.
        batched_nms: a function like `ops.batched_nms`, compared while `per_class` is on.
        iou_threshold: a box is suppressed if its IoU with a kept box is above this.
        score_threshold: a box takes part only if its score is above this.
        per_class: whether a box can suppress only boxes of its own class.
    """

    _esm = bundle("nms_stepper.js")

    iou_threshold = setting(traitlets.Float(min=0, max=1))
    score_threshold = setting(traitlets.Float())
    per_class = setting(traitlets.Bool())

    page_choices: ClassVar = {
        "iou_threshold": [tenth / 10 for tenth in range(1, 10)],
        "score_threshold": [0.0, 0.25, 0.5, 0.75],
        "per_class": [True, False],
    }

    def __init__(
        self,
        detections: Detections | None = None,
        *,
        image: Tensor | None = None,
        classes: Sequence[str] | None = None,
        names: Sequence[str] | None = None,
        nms: Callable[[Tensor, Tensor, float], Tensor] = ops.nms,
        batched_nms: Callable[[Tensor, Tensor, Tensor, float], Tensor] = ops.batched_nms,
        iou_threshold: float = 0.5,
        score_threshold: float = 0.0,
        per_class: bool = True,
    ) -> None:
        if detections is None:
            street = street_example()
            detections, classes = street.detections, classes or street.classes
            image = street.image if image is None else image
        boxes = checked_boxes(detections.boxes, "boxes", limit=10_000)
        found = Detections(boxes, checked_scores(detections.scores), detections.labels.cpu())
        self._names = box_names(len(found)) if names is None else [str(name) for name in names]
        if len(self._names) != len(found):
            raise ValueError(f"{len(found)} boxes came with {len(self._names)} names")
        self._found, self._nms, self._batched_nms = found, nms, batched_nms
        scene = {
            "boxes": rounded(boxes),
            "scores": rounded(found.scores, 4),
            "names": self._names,
            "classes": class_names(found.labels, classes),
        }
        super().__init__(
            "Non-maximum suppression",
            [Picture.of(image, boxes)],
            scene,
            iou_threshold=iou_threshold,
            score_threshold=score_threshold,
            per_class=per_class,
        )

    def compute(
        self, iou_threshold: float, score_threshold: float, per_class: bool
    ) -> tuple[Trace, list[Verdict]]:
        found = self._found
        trace = nms_trace(found, iou_threshold, score_threshold, per_class)
        (everyone,) = torch.where(found.scores > score_threshold)
        labels = found.labels[everyone]
        groups = [everyone[labels == k] for k in labels.unique()] if per_class else [everyone]

        def kept_by(trial: Trial, members: Tensor, *labels: Tensor) -> list[int]:
            arguments = (found.boxes[members], found.scores[members], *labels, iou_threshold)
            kept = trial.integers(*arguments, length=None, among=range(len(members)))
            return members[kept].tolist()

        with Trial("nms", self._nms, ops.nms) as plain:
            if plain.needed:
                self._compare_kept(plain, [kept_by(plain, members) for members in groups], trace)
        if not per_class:
            return trace, plain.verdicts
        with Trial("batched_nms", self._batched_nms, ops.batched_nms) as batched:
            if batched.needed:
                self._compare_kept(batched, [kept_by(batched, everyone, labels)], trace)
        return trace, plain.verdicts + batched.verdicts

    def _compare_kept(self, trial: Trial, answers: list[list[int]], trace: Trace) -> None:
        """Note the student's boxes in the trace, and find the first step that they contradict."""
        yours, kept = {box for answer in answers for box in answer}, set(trace["kept"])
        if yours != kept or "yours" not in trace:
            trace["yours"] = sorted(yours)
        if yours != kept:
            box = min(yours ^ kept, key=trace["decided"].__getitem__)
            name, at = self._names[box], trace["decided"][box]
            if box in kept:
                trial.differs(f"drops {name}, which no kept box suppresses", at)
            _, _, pick, iou = trace["steps"][at]
            trial.differs(
                f"keeps {name}, which {self._names[pick]} suppresses at IoU {iou:.2f}", at
            )
        for answer in answers:
            members = set(answer)
            if answer != [box for box in trace["kept"] if box in members]:
                trial.differs("keeps the right boxes, but does not list each once, best first")

    def draw(self, figure: Figure) -> None:
        scene, kept = self.scene, self.trace["kept"]
        titles = [
            f"Before: {len(scene['boxes'])} boxes",
            f"After NMS at IoU {self.iou_threshold:g}: {len(kept)} kept",
        ]
        panels = zip(figure.subplots(1, 2), titles, (self.trace["ranking"], kept), strict=True)
        for (axes, title, shown), colour in zip(
            panels, (palette.ORANGE, palette.GREEN), strict=True
        ):
            self._pictures[0].plot(axes, title)
            tags = [f"{scene['names'][i]} {scene['scores'][i]:.2f}" for i in shown]
            few = len(shown) <= 26
            boxes = [scene["boxes"][i] for i in shown]
            draw_boxes(axes, boxes, tags if few else None, colour, linewidth=2.2 if few else 0.3)
