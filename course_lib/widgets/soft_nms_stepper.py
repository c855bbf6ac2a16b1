"""The NMS stepper with scores that decay, and a ranking that changes as they do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
import traitlets
from matplotlib.figure import Figure
from torch import Tensor

from course_lib import ops
from course_lib.data import compose_scene
from course_lib.data.example import Example
from course_lib.data.scenes.scene import CLASSES
from course_lib.plots import draw_boxes, palette
from course_lib.structures import Detections, Targets
from course_lib.widgets.base import Trace, bundle, setting
from course_lib.widgets.base.pictures import checked_boxes
from course_lib.widgets.base.trial import Trial, Verdict
from course_lib.widgets.nms_stepper import NmsStepper

METHODS = ("hard", "linear", "gaussian")


def crowd_example() -> Example:
    """Three pedestrians and four boxes. B is a copy of A, and C is on A's close neighbour."""
    boxes = torch.tensor([[x, 140.0, x + 100, 380] for x in (200, 210, 240, 440)])
    found = Detections(boxes, torch.tensor([0.9, 0.8, 0.7, 0.45]), torch.zeros(4).long())
    people = Targets(boxes[[0, 2, 3]], found.labels[:3])
    return Example(compose_scene(people, (480, 640), seed=3), people, found, tuple("ABCD"), CLASSES)


def soft_nms_trace(
    found: Detections,
    method: str,
    iou_threshold: float,
    sigma: float,
    score_threshold: float,
    per_class: bool,
) -> Trace:
    """Run Soft-NMS and record it. The method "hard" has a factor of 0 above the threshold.

    ``steps`` holds [kind, box, pick, IoU, factor, new score] rows, or as many of those columns as
    the kind has. The kinds are start, keep, decay, drop (the score fell too low) and end. Boxes
    that do not overlap the pick get no step. ``curve`` is the factor from IoU 0 to 1.
    """

    def decay(iou: Tensor) -> Tensor:
        if method == "hard":
            return (iou <= iou_threshold).float()
        return ops.decay_factors(iou, method, iou_threshold, sigma)

    rivals = (found.labels[:, None] == found.labels) | (not per_class)
    overlaps = ops.box_iou(found.boxes, found.boxes) * rivals
    factors, scores = decay(overlaps), found.scores.clone()
    waiting = entered = torch.where(scores > score_threshold)[0].tolist()
    steps: list[list[Any]] = [["start"]]
    while waiting:
        pick = max(waiting, key=scores.__getitem__)
        steps.append(["keep", pick])
        rest = [box for box in waiting if box != pick]
        for box in sorted(rest, key=scores.__getitem__, reverse=True):
            if overlaps[pick, box] > 0:
                scores[box] *= factors[pick, box]
                numbers = (overlaps[pick, box], factors[pick, box], scores[box])
                kind = "decay" if scores[box] > score_threshold else "drop"
                steps.append([kind, box, pick, *(round(float(n), 6) for n in numbers)])
        waiting = [box for box in rest if scores[box] > score_threshold]
    return {
        "steps": [*steps, ["end"]],
        "entered": entered,
        "kept": [step[1] for step in steps if step[0] == "keep"],
        "scores": scores.tolist(),
        "curve": decay(torch.linspace(0, 1, 201)).tolist(),
        "method": method,
        "score_threshold": score_threshold,
    }


class SoftNmsStepper(NmsStepper):
    """Step through Soft-NMS: each pick, and each score that it lowers.

    Args:
        detections: up to 100 boxes of one image. Left out, they are those of `crowd_example`.
        image, classes, names, per_class: as for `NmsStepper`.
        soft_nms: a function like `ops.soft_nms`, compared unless the method is "hard".
        method: "linear", "gaussian", or "hard" for ordinary NMS.
        iou_threshold, sigma, score_threshold: as for `ops.soft_nms`.
    """

    _esm = bundle("soft_nms_stepper.js")

    method = setting(traitlets.Enum(METHODS))
    sigma = setting(traitlets.Float())

    page_choices: ClassVar = {
        "method": METHODS,
        "iou_threshold": [0.1, 0.3, 0.5, 0.7],
        "sigma": [0.1, 0.3, 0.5, 1.0],
        "score_threshold": [0.001, 0.1, 0.3],
    }

    def __init__(
        self,
        detections: Detections | None = None,
        *,
        image: Tensor | None = None,
        classes: Sequence[str] | None = None,
        names: Sequence[str] | None = None,
        soft_nms: Callable[..., tuple[Tensor, Tensor]] = ops.soft_nms,
        method: str = "gaussian",
        iou_threshold: float = 0.3,
        sigma: float = 0.5,
        score_threshold: float = 0.001,
        per_class: bool = True,
    ) -> None:
        if detections is None:
            crowd = crowd_example()
            detections, classes = crowd.detections, classes or crowd.classes
            image = crowd.image if image is None else image
        checked_boxes(detections.boxes, "boxes", limit=100)
        self._soft_nms, self.method, self.sigma = soft_nms, method, sigma
        super().__init__(
            detections,
            image=image,
            classes=classes,
            names=names,
            iou_threshold=iou_threshold,
            score_threshold=score_threshold,
            per_class=per_class,
        )
        self.title = "Soft-NMS"

    def compute(  # type: ignore[override]
        self, method: str, per_class: bool, **limits: float
    ) -> tuple[Trace, list[Verdict]]:
        found = self._found
        trace = soft_nms_trace(found, method, per_class=per_class, **limits)
        if method == "hard":
            return trace, []
        groups = found.labels * per_class
        with Trial("soft_nms", self._soft_nms, ops.soft_nms) as trial:
            for group in groups.unique() if trial.needed else ():
                members = torch.where(groups == group)[0].tolist()
                answer = trial.call(found.boxes[members], found.scores[members], method, **limits)
                self._compare_picks(trial, answer, members, trace)
        return trace, trial.verdicts

    def _compare_picks(self, trial: Trial, answer: Any, members: list[int], trace: Trace) -> None:
        """Find the first pick at which the student's answer for one group parts from the trace."""
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            trial.differs("does not return two things, the indices and the scores")
        indices = trial.read(answer[0], (None,)).tolist()
        scores = trial.read(answer[1], (len(indices),)).tolist()
        names = {index: self._names[box] for index, box in enumerate(members)}
        kept = [box for box in trace["kept"] if box in members]
        for box, index, score in zip(kept, indices, scores, strict=False):
            name, wanted = self._names[box], trace["scores"][box]
            at = trace["steps"].index(["keep", box])
            if index != members.index(box):
                picked = names.get(index, f"index {index:g}")
                trial.differs(f"picks {picked} when {name} has the best score left", at)
            if abs(score - wanted) > 1e-3:
                trial.differs(f"gives {name} a score of {score:.3f}, not {wanted:.3f}", at)
        if len(indices) != len(kept):
            trial.differs(f"makes {len(indices)} picks, not {len(kept)}", len(trace["steps"]) - 1)

    def draw(self, figure: Figure) -> None:
        kept, scores = self.trace["kept"], self.trace["scores"]
        left, right = figure.subplots(1, 2)
        self._pictures[0].plot(left, f"{self.method.capitalize()} decay")
        tags = [f"{self._names[box]} {scores[box]:.2f}" for box in kept]
        draw_boxes(left, self._found.boxes[kept], tags, palette.GREEN)
        right.bar(range(len(scores)), self.scene["scores"], color="lightgrey", label="before")
        right.bar(kept, [scores[box] for box in kept], 0.5, color=palette.GREEN, label="after")
        right.set_xticks(range(len(scores)), self._names, parse_math=False)
        right.set_ylabel("score")
        right.legend()
