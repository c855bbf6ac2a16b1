"""Which anchor answers for which object, one rule at a time, beside the matrix it is read from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
import traitlets
from matplotlib.figure import Figure
from torch import Tensor

from course_lib import ops
from course_lib.data import street_example
from course_lib.ops import IGNORED, NEGATIVE
from course_lib.plots import draw_boxes, palette
from course_lib.structures import Targets
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.pictures import Picture, checked_boxes, object_names, rounded
from course_lib.widgets.base.trial import Trial, Verdict

UNDECIDED = -3
"""The match of an anchor that no rule has reached yet."""

MAX_CELLS = 500_000
IN_ORDER_UP_TO = 8
"""More anchors than fit across the matrix are listed by their best overlap instead."""


@dataclass(frozen=True, eq=False)
class Rule:
    """One step of an assignment, and every anchor's match once it has been applied."""

    title: str
    sentence: str
    matches: Tensor  # (A,) an object's index, NEGATIVE, IGNORED or UNDECIDED
    best_of: Literal["anchor", "object"] | None = None  # ring each column's or each row's maximum


def threshold_rules(iou: Tensor, names: Sequence[str], low: float, high: float) -> list[Rule]:
    """What `ops.match_by_threshold` and then `ops.force_best_anchors` do, told in steps."""
    matches = ops.match_by_threshold(iou, low, high)
    forced = ops.force_best_anchors(iou, matches)
    blank = torch.full_like(matches, UNDECIDED)

    def count(mask: Tensor) -> str:
        return f"{int(mask.sum()):,} of {len(mask):,}"

    changes = [
        f"Anchor {a} goes to {names[int(forced[a])]} with IoU {iou[forced[a], a]:.2f}."
        for a in torch.where(forced != matches)[0].tolist()
    ]
    if len(changes) > 2:
        changes = [f"That changes {len(changes)} anchors."]
    if left_out := [name for m, name in enumerate(names) if not (forced == m).any()]:
        more = f" and {len(left_out) - 3} more" if len(left_out) > 3 else ""
        changes.append(f"Still without an anchor: {', '.join(left_out[:3])}{more}.")
    return [
        Rule(
            "Measure",
            "Compute the IoU of every object (a row) with every anchor (a column).",
            blank,
        ),
        Rule(
            "Positive",
            f"Each anchor looks down its column for its best object. With an IoU of {high:.2f} or "
            f"more, it learns that object's class and box: {count(matches >= 0)} anchors.",
            torch.where(matches >= 0, matches, blank),
            "anchor",
        ),
        Rule(
            "Negative",
            f"An anchor whose best IoU is below {low:.2f} learns to say “background”, and gets no "
            f"box to learn: {count(matches == NEGATIVE)} anchors.",
            torch.where(matches != IGNORED, matches, blank),
            "anchor",
        ),
        Rule(
            "Ignored",
            "An anchor between the thresholds is too close to punish and too far to reward, so it "
            f"takes no part in the loss: {count(matches == IGNORED)} anchors.",
            matches,
            "anchor",
        ),
        Rule(
            "Best anchor",
            "Now each object looks along its row and claims its best anchor, however low the IoU. "
            + (" ".join(changes) or "Here every object has its best anchor already."),
            forced,
            "object",
        ),
    ]


def rules_trace(rules: Sequence[Rule], objects: int, anchors: int) -> Trace:
    """Rules in the form that the browser plays, checked against the size of the matrix."""
    if not rules:
        raise ValueError("there must be at least one rule")
    for rule in rules:
        matches = rule.matches
        if matches.shape != (anchors,) or matches.is_floating_point():
            raise ValueError(f"rule {rule.title!r} must have {anchors} integer matches")
        if ((matches < UNDECIDED) | (matches >= objects)).any():
            raise ValueError(f"rule {rule.title!r} has a match outside {UNDECIDED}..{objects - 1}")
    return {"rules": [{**vars(rule), "matches": rule.matches.tolist()} for rule in rules]}


class AssignmentStepper(TraceWidget):
    """Label anchors as positive, negative or ignored, with the IoU matrix beside the picture.

    Args:
        targets: the objects. Left out, they are the running example's.
        anchors: (A, 4) boxes. Left out, a tall and a wide one in each cell of a coarse grid.
        image: the (3, H, W) picture.
        classes: the name of each label.
        low, high: the thresholds of `ops.match_by_threshold`. A `low` above `high` acts as `high`.
        match_by_threshold, force_best_anchors: functions to compare with those of `ops`.
    """

    _esm = bundle("assignment_stepper.js")

    low = setting(traitlets.Float(min=0, max=1))
    high = setting(traitlets.Float(min=0, max=1))

    page_choices: ClassVar = {"low": [0.1, 0.2, 0.3, 0.4, 0.5], "high": [0.3, 0.4, 0.5, 0.6, 0.7]}

    _rules: Sequence[Rule] | None = None

    def __init__(
        self,
        targets: Targets | None = None,
        anchors: Tensor | None = None,
        *,
        image: Tensor | None = None,
        classes: Sequence[str] | None = None,
        low: float = 0.3,
        high: float = 0.5,
        match_by_threshold: Callable[[Tensor, float, float], Tensor] = ops.match_by_threshold,
        force_best_anchors: Callable[[Tensor, Tensor], Tensor] = ops.force_best_anchors,
    ) -> None:
        if targets is None:
            street = street_example()
            targets, classes = street.targets, classes or street.classes
            image = street.image if image is None else image
        if anchors is None:
            _, _, width, height = Picture.of(image, targets.boxes).frame
            stride = max(width, height) / 8
            grid = (max(1, round(height / stride)), max(1, round(width / stride)))
            anchors = ops.anchor_grid(ops.anchor_shapes([2 * stride], [0.5, 2]), grid, stride)
        self._match, self._force = match_by_threshold, force_best_anchors
        parts = self._lay_out(targets, anchors, image, classes)
        super().__init__("Assigning anchors to objects", *parts, low=low, high=high)

    @classmethod
    def from_rules(
        cls,
        targets: Targets,
        anchors: Tensor,
        rules: Sequence[Rule],
        *,
        image: Tensor | None = None,
        classes: Sequence[str] | None = None,
        quality: Tensor | None = None,
        quality_name: str = "IoU",
        noun: str = "anchor",
        title: str | None = None,
    ) -> AssignmentStepper:
        """Show any detector's assignment, from the matches after each of its rules.

        `anchors` are (A, 4) boxes or (A, 2) points. `quality` is the (M, A) matrix to show in
        place of the IoU, with values from 0 to 1. `noun` is what the boxes are called.
        """
        widget = cls.__new__(cls)
        widget._rules = list(rules)
        points = anchors.ndim == 2 and anchors.shape[1] == 2
        boxes = anchors.repeat(1, 2) if points else anchors
        pictures, scene = widget._lay_out(targets, boxes, image, classes, quality)
        scene |= {"quality_name": quality_name, "noun": "point" if points else noun}
        title = title or f"Assigning {scene['noun']}s to objects"
        TraceWidget.__init__(widget, title, pictures, scene | {"fixed": True})
        return widget

    def _lay_out(
        self,
        targets: Targets,
        anchors: Tensor,
        image: Tensor | None,
        classes: Sequence[str] | None,
        quality: Tensor | None = None,
    ) -> tuple[list[Picture], dict[str, Any]]:
        objects, anchors = (
            checked_boxes(targets.boxes, "objects"),
            checked_boxes(anchors, "anchors"),
        )
        shape = (len(objects), len(anchors))
        if len(anchors) == 0 or shape[0] * shape[1] > MAX_CELLS:
            raise ValueError(f"the matrix needs an anchor and at most {MAX_CELLS:,} cells: {shape}")
        matrix = (
            ops.box_iou(objects, anchors) if quality is None else quality.detach().cpu().float()
        )
        if matrix.shape != shape or not matrix.isfinite().all():
            raise ValueError(
                f"quality must be finite with shape {shape}, not {tuple(matrix.shape)}"
            )
        order = torch.arange(len(anchors))
        if len(objects) > 0 and len(anchors) > IN_ORDER_UP_TO:
            order = matrix.amax(dim=0).argsort(descending=True, stable=True)
        self._matrix = matrix
        return [Picture.of(image, objects, anchors)], {
            "objects": rounded(objects),
            "names": object_names(targets.labels, classes),
            "anchors": rounded(anchors),
            "matrix": rounded(matrix, 4),
            "best_anchor": matrix.argmax(dim=1).tolist(),
            "order": order.tolist(),
            "quality_name": "IoU",
            "noun": "anchor",
        }

    def page_data(self, **choices: Sequence[Any]) -> dict[str, Any]:
        return super().page_data(**({"low": []} if self._rules else choices))

    def compute(self, low: float, high: float) -> tuple[Trace, list[Verdict]]:
        iou, names, low = self._matrix, self.scene["names"], min(low, high)
        if self._rules is not None:
            return rules_trace(self._rules, *iou.shape), []
        rules = threshold_rules(iou, names, low, high)
        trace = rules_trace(rules, *iou.shape)

        def word(match: int) -> str:
            return {NEGATIVE: "negative", IGNORED: "ignored"}.get(
                match
            ) or f"positive for {names[match]}"

        def compare(trial: Trial, step: int, *arguments: Any) -> None:
            rule = trace["rules"][step]
            possible = range(IGNORED, len(names))
            yours = rule["yours"] = trial.integers(*arguments, length=iou.shape[1], among=possible)
            if wrong := [a for a in self.scene["order"] if yours[a] != rule["matches"][a]]:
                a, more = wrong[0], f" ({len(wrong):,} anchors differ)" if len(wrong) > 1 else ""
                trial.differs(
                    f"makes anchor {a} {word(yours[a])}, not {word(rule['matches'][a])}{more}", step
                )

        with Trial("match_by_threshold", self._match, ops.match_by_threshold) as match:
            if match.needed:
                compare(match, 3, iou, low, high)
        with Trial("force_best_anchors", self._force, ops.force_best_anchors) as force:
            if force.needed:
                compare(force, 4, iou, rules[3].matches)
        return trace, match.verdicts + force.verdicts

    def draw(self, figure: Figure) -> None:
        scene, matches = self.scene, self.trace["rules"][-1]["matches"]
        left, right = figure.subplots(1, 2)
        positive = [box for box, match in zip(scene["anchors"], matches, strict=True) if match >= 0]
        counts = (len(positive), matches.count(IGNORED), matches.count(NEGATIVE))
        self._pictures[0].plot(left, "{} positive, {} ignored, {} negative".format(*counts))
        draw_boxes(left, positive, colors=palette.GREEN)
        draw_boxes(left, scene["objects"], scene["names"], palette.SKY_BLUE, "--")
        columns, names = scene["order"][:IN_ORDER_UP_TO], scene["names"][:8]
        if not names:
            right.set_axis_off()
            return
        cells = self._matrix[: len(names), columns]
        right.imshow(cells.numpy(), cmap="Blues", vmin=0, vmax=1.5)
        for m, row in enumerate(cells.tolist()):
            for column, value in enumerate(row):
                right.text(column, m, f"{value:.2f}", ha="center", va="center", fontsize=9)
        signs = {NEGATIVE: "neg", IGNORED: "ign", UNDECIDED: "?"}
        right.set_xticks(
            range(len(columns)), [f"{a}\n{signs.get(matches[a], 'pos')}" for a in columns]
        )
        right.set_yticks(range(len(names)), names, parse_math=False)
        right.set_title(f"{scene['quality_name']} of object and {scene['noun']}", parse_math=False)
