"""Objects to drag over the points of FCOS's pyramid, and the rules that make a point positive."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
import traitlets
from matplotlib.figure import Figure
from torch import Tensor

from course_lib import ops
from course_lib.data.scenes.scene import CLASSES
from course_lib.detectors import fcos
from course_lib.plots import draw_boxes, palette
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.cutouts import cutout_urls, empty_street, plot_cutout
from course_lib.widgets.base.pictures import Picture, checked_boxes
from course_lib.widgets.base.trial import Trial, Verdict

_CONFIG = fcos.FCOSConfig()
_SIDE, _STRIDES = _CONFIG.image_size, _CONFIG.strides
_LIMITS = [0, *(_CONFIG.level_limit * stride for stride in _STRIDES[:-1]), math.inf]
_OBJECTS = ((62, 50, 88, 116), (12, 62, 118, 102), (93, 104, 123, 126))


class PointLevels(TraceWidget):
    """Drag and resize objects, and see which points of which level FCOS trains to find them.

    Args:
        boxes: up to three boxes in an image of 128 by 128: a pedestrian, a car and a dog.
        centre_sampling: whether a positive must also be near its object's centre.
        box_distances, candidate_points, match_smallest, centerness: functions to compare with
            those of `detectors.fcos`.
    """

    _esm = bundle("point_levels.js")

    boxes = setting(traitlets.List())
    centre_sampling = setting(traitlets.Bool())

    page_choices: ClassVar = {"centre_sampling": [False, True]}

    def __init__(
        self,
        boxes: Sequence[Sequence[float]] = _OBJECTS,
        *,
        centre_sampling: bool = False,
        box_distances: Callable[..., Tensor] = fcos.box_distances,
        candidate_points: Callable[..., Tensor] = fcos.candidate_points,
        match_smallest: Callable[..., Tensor] = fcos.match_smallest,
        centerness: Callable[..., Tensor] = fcos.centerness,
    ) -> None:
        self._parts = fcos.FCOSParts(box_distances, candidate_points, match_smallest, centerness)
        grids = [ops.anchor_grid(torch.zeros(1, 2), (_SIDE // s,) * 2, s)[:, :2] for s in _STRIDES]
        self._points = torch.cat(grids)
        self._levels = torch.cat([torch.full((len(grid),), k) for k, grid in enumerate(grids)])
        scene = {
            "points": self._points.tolist(),
            "levels": self._levels.tolist(),
            "strides": list(_STRIDES),
            "limits": _LIMITS[:-1],
            "radius": _CONFIG.centre_radius,
            "names": list(CLASSES),
            "cutouts": cutout_urls(),
        }
        super().__init__(
            "Which points answer for an object?",
            [Picture((0, 0, _SIDE, _SIDE), empty_street())],
            scene,
            boxes=[[float(edge) for edge in box] for box in boxes],
            centre_sampling=centre_sampling,
        )

    def compute(self, boxes: list[Any], centre_sampling: bool) -> tuple[Trace, list[Verdict]]:
        objects, points = checked_boxes(boxes, "boxes", len(CLASSES)), self._points
        ranges = torch.tensor(_LIMITS).unfold(0, 2, 1)[self._levels]
        distances, areas = fcos.box_distances(points, objects[:, None]), ops.box_area(objects)
        candidates = fcos.candidate_points(distances, ranges)
        if centre_sampling:
            radii = self.scene["radius"] * torch.tensor(_STRIDES)[self._levels]
            candidates &= fcos.near_centre(distances, radii)
        matches = fcos.match_smallest(candidates, areas)
        (positive,) = torch.where(matches >= 0)

        calls: dict[str, tuple[Any, ...]] = {  # each function's step, and its arguments
            "box_distances": (1, points, objects[:, None]),
            "candidate_points": (2, distances, ranges),
            "match_smallest": (4, candidates, areas),
            "centerness": (5, distances[matches[positive], positive]),
        }
        verdicts = []
        for name, (step, *arguments) in calls.items():
            with Trial(name, getattr(self._parts, name), getattr(fcos, name), at=step) as trial:
                if trial.needed:
                    wanted = getattr(fcos, name)(*arguments).double()
                    yours = trial.numbers(*arguments, shape=tuple(wanted.shape))
                    for index in ((yours - wanted).abs() > 1e-3).nonzero().tolist():
                        got, right = yours[tuple(index)], wanted[tuple(index)]
                        trial.differs(f"gives {got:.3g} at index {index}, not {right:.3g}")
            verdicts += trial.verdicts
        return {"matches": matches.tolist()}, verdicts

    def draw(self, figure: Figure) -> None:
        boxes, matches = torch.tensor(self.boxes).float(), torch.tensor(self.trace["matches"])
        colours = [palette.class_color(label) for label in range(len(boxes))]
        for level, axes in enumerate(figure.subplots(1, len(_STRIDES))):
            positive = (self._levels == level) & (matches >= 0)
            self._pictures[0].plot(axes, f"Stride {_STRIDES[level]}: {positive.sum()} positive")
            for label in boxes[:, 3].argsort().tolist():
                plot_cutout(axes, label, boxes[label])
            draw_boxes(axes, boxes, colors=colours)
            axes.scatter(*self._points[self._levels == level].T, s=3, c="black")
            owners = [colours[match] for match in matches[positive].tolist()]
            axes.scatter(*self._points[positive].T, s=50, c=owners, edgecolors="black", zorder=4)
