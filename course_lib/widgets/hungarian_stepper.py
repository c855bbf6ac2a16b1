"""The Hungarian algorithm on DETR's matching cost, step by step beside the picture."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
import traitlets
from matplotlib.figure import Figure
from torch import Tensor

from course_lib import ops
from course_lib.data import Scenes, compose_scene
from course_lib.ops import hungarian, sets
from course_lib.plots import draw_boxes, palette
from course_lib.structures import Targets
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.pictures import Picture, box_names, class_names, rounded
from course_lib.widgets.base.trial import Trial, Verdict

MAX_SIDE = 8
TERMS = {"all": (1, 5, 2), "class": (1, 0, 0), "boxes": (0, 5, 2)}

_HEIGHT, _WIDTH = 480, 640
_OBJECTS = Targets(
    torch.tensor(
        [[110.0, 170, 190, 390], [200, 170, 280, 390], [290, 170, 370, 390], [450, 330, 570, 415]]
    ),
    torch.tensor([0, 0, 0, 2]),
)
_BOXES = (
    (58, 135, 138, 355),
    (150, 205, 230, 425),
    (240, 135, 320, 355),
    (470, 300, 600, 395),
    (420, 90, 590, 230),
)
_PROBS = (
    (0.6, 0.05, 0.05, 0.3),
    (0.7, 0.05, 0.1, 0.15),
    (0.8, 0.05, 0.0, 0.15),
    (0.1, 0.1, 0.6, 0.2),
    (0.2, 0.1, 0.2, 0.5),
)


class HungarianStepper(TraceWidget):
    """Pair objects with queries at the least total cost, and see what greed would have paid.

    Args:
        cost: an (M, Q) matrix of up to 8 rows and 8 columns, which is drawn as a graph. Left out,
            the matching cost of five queries in a street.
        matching_cost, make_new_zero, hungarian_match: functions to compare with those of
            `ops.sets` and `ops.hungarian`.
    """

    _esm = bundle("hungarian_stepper.js")

    terms = setting(traitlets.Enum(list(TERMS), default_value="all"))

    page_choices: ClassVar = {"terms": list(TERMS)}

    def __init__(
        self,
        cost: Tensor | Sequence[Sequence[float]] | None = None,
        *,
        matching_cost: Callable[..., Tensor] = sets.matching_cost,
        make_new_zero: Callable[..., Tensor] = hungarian.make_new_zero,
        hungarian_match: Callable[..., Tensor] = sets.hungarian_match,
    ) -> None:
        self._price, self._shift, self._match = matching_cost, make_new_zero, hungarian_match
        self._cost = None if cost is None else _checked_cost(cost)
        if self._cost is None:
            objects, boxes = _OBJECTS.boxes, torch.tensor(_BOXES).float()
            names = class_names(_OBJECTS.labels, Scenes.classes)
            picture = Picture.of(compose_scene(_OBJECTS, (_HEIGHT, _WIDTH), seed=2))
        else:
            objects, boxes = _line(len(self._cost), 90), _line(self._cost.shape[1], 390)
            names, picture = ["object"] * len(objects), Picture((0, 0, _WIDTH, _HEIGHT))
        scene = {
            "objects": rounded(objects),
            "boxes": rounded(boxes),
            "names": [f"{name} {row}" for row, name in enumerate(names)],
            "letters": box_names(len(boxes)),
            "street": cost is None,
        }
        super().__init__("The Hungarian algorithm", [picture], scene, terms="all")

    def compute(self, terms: str) -> tuple[Trace, list[Verdict]]:
        cost, verdicts = self._street_cost(terms) if self._cost is None else (self._cost, [])
        count, queries = cost.shape
        # With too few queries, stand-ins fill the matrix. Every pairing uses all of them.
        spare, dearest = max(0, count - queries), float(cost.max())
        steps = list(hungarian.hungarian_steps(F.pad(cost.double(), (0, spare), value=dearest)))
        matches, greedy = steps[-1].matches[:queries], sets.greedy_match(cost)
        trace = {
            "cost": rounded(cost, 6),
            "steps": [_described(step, step.bound - spare * dearest) for step in steps],
            "matches": matches.tolist(),
            "total": _total(cost, matches),
            "greedy": greedy.tolist(),
            "greedy_total": _total(cost, greedy),
        }
        return trace, verdicts + self._try_shifts(steps) + self._try_match(cost, trace)

    def _street_cost(self, terms: str) -> tuple[Tensor, list[Verdict]]:
        scale = torch.tensor([_WIDTH, _HEIGHT] * 2)
        boxes, objects = (
            ops.xyxy_to_cxcywh(torch.tensor(self.scene[name])) / scale
            for name in ("boxes", "objects")
        )
        arguments = torch.tensor(_PROBS), boxes, _OBJECTS.labels, objects, TERMS[terms]
        cost = sets.matching_cost(*arguments)
        with Trial("matching_cost", self._price, sets.matching_cost, at=0) as trial:
            if trial.needed:
                yours = trial.numbers(*arguments, shape=tuple(cost.shape))
                for m, q in ((yours - cost).abs() > 1e-3).nonzero().tolist():
                    pair = f"{self.scene['names'][m]} with {self.scene['letters'][q]}"
                    trial.differs(f"prices {pair} at {yours[m, q]:.2f}, not {cost[m, q]:.2f}")
        return cost, trial.verdicts

    def _try_shifts(self, steps: list[hungarian.Step]) -> list[Verdict]:
        shifts = [index for index, step in enumerate(steps) if step.kind == "shift"]
        with Trial("make_new_zero", self._shift, hungarian.make_new_zero) as trial:
            for index in shifts if trial.needed else ():
                step, trial.at = steps[index], index + 1
                arguments = steps[index - 1].slack.float(), step.rows, step.columns
                yours = trial.numbers(*arguments, shape=tuple(step.slack.shape))
                for m, q in (~yours.isclose(step.slack, 1e-4, 1e-3)).nonzero().tolist():
                    values = f"{yours[m, q]:.2f}, not {step.slack[m, q]:.2f}"
                    trial.differs(f"gives row {m}, column {box_names(MAX_SIDE)[q]} {values}")
        return trial.verdicts if shifts else []

    def _try_match(self, cost: Tensor, trace: Trace) -> list[Verdict]:
        (count, queries), last = cost.shape, len(trace["steps"]) + 2
        with Trial("hungarian_match", self._match, sets.hungarian_match, at=last) as trial:
            if trial.needed:
                yours = trial.integers(cost, length=queries, among=range(-1, count))
                paired = [row for row in yours if row >= 0]
                if not len(paired) == len(set(paired)) == min(count, queries):
                    trial.differs(f"gives {yours}, not {min(count, queries)} pairs, one to one")
                if (total := _total(cost, torch.tensor(yours))) > trace["total"] + 1e-4:
                    trial.differs(f"pays {total:.2f} where {trace['total']:.2f} is enough")
        return trial.verdicts

    def draw(self, figure: Figure) -> None:
        scene, trace = self.scene, self.trace
        left, right = figure.subplots(1, 2)
        self._pictures[0].plot(left)
        rows = range(len(scene["objects"]))
        colours = [palette.class_color(m) if m >= 0 else "grey" for m in trace["matches"]]
        draw_boxes(left, scene["objects"], [*map(str, rows)], [*map(palette.class_color, rows)])
        draw_boxes(left, scene["boxes"], scene["letters"], colours, "--")
        right.imshow(trace["cost"], cmap="Blues", alpha=0.5)
        for m, row in enumerate(trace["cost"]):
            for q, value in enumerate(row):
                frame = {"fill": False} if trace["matches"][q] == m else None
                right.text(q, m, f"{value:.2f}", ha="center", va="center", bbox=frame)
        right.set_xticks(range(len(colours)), scene["letters"])
        right.set_yticks(rows, scene["names"])
        right.set_title(f"total {trace['total']:.2f}, greedy {trace['greedy_total']:.2f}")


def _checked_cost(cost: Any) -> Tensor:
    matrix = torch.as_tensor(cost).detach().cpu().float()
    if matrix.ndim != 2 or not 1 <= min(matrix.shape) <= max(matrix.shape) <= MAX_SIDE:
        shape = tuple(matrix.shape)
        raise ValueError(f"the costs need 1 to {MAX_SIDE} rows and columns, not shape {shape}")
    if not matrix.isfinite().all():
        raise ValueError("the costs must be finite")
    return matrix


def _line(count: int, y: float) -> Tensor:
    """(count, 4) small squares, evenly spaced across the paper."""
    x = (torch.arange(count) + 0.5) * _WIDTH / count
    return torch.stack([x, torch.full_like(x, y)] * 2, dim=1) + torch.tensor([-25, -25, 25, 25])


def _total(cost: Tensor, matches: Tensor) -> float:
    return float(cost.double()[matches[matches >= 0], matches >= 0].sum())


def _described(step: hungarian.Step, bound: float) -> dict[str, Any]:
    return {
        "kind": step.kind,
        "slack": rounded(step.slack, 9),
        "matches": step.matches.tolist(),
        "rows": step.rows.nonzero()[:, 0].tolist(),
        "columns": step.columns.nonzero()[:, 0].tolist(),
        "cells": [list(cell) for cell in step.cells],
        "bound": bound,
    }
