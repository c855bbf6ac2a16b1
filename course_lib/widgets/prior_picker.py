"""An object to resize, and the prior, level and cell that YOLOv3 gives it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
import traitlets
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from torch import Tensor

from course_lib import ops
from course_lib.detectors.yolov3 import PAPER
from course_lib.ops import yolo_priors
from course_lib.plots import draw_boxes, draw_grid, palette
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.cutouts import cutout_urls, empty_street, plot_cutout
from course_lib.widgets.base.pictures import Picture, checked_boxes, rounded
from course_lib.widgets.base.trial import Trial, Verdict

MAX_PRIORS, MAX_LEVELS = 12, 4
_SMALLEST, _SAMPLES = 4, 72  # the chart's shortest side in pixels, and its resolution


class PriorPicker(TraceWidget):
    """Resize an object, and watch it pass from prior to prior and from level to level.

    Args:
        box: the object to start from, as (x1, y1, x2, y2). Left out, a pedestrian.
        priors: up to 12 (width, height) pairs, the finest level's first. Left out, YOLOv3's nine.
        strides: of up to 4 levels, which share the priors evenly.
        side: of the square image in pixels, a multiple of every stride.
        best_priors: a function to compare with that of `ops.yolo_priors`.
    """

    _esm = bundle("prior_picker.js")

    boxes = setting(traitlets.List())

    def __init__(
        self,
        box: Sequence[float] | None = None,
        *,
        priors: Tensor | Sequence[Sequence[float]] = PAPER.priors,
        strides: Sequence[int] = PAPER.strides,
        side: int = PAPER.image_size,
        best_priors: Callable[[Tensor, Tensor], Tensor] = yolo_priors.best_priors,
    ) -> None:
        shapes = torch.as_tensor(priors).detach().cpu().float()
        if shapes.shape[1:] != (2,) or not (shapes.isfinite() & (shapes > 0)).all():
            raise ValueError("priors must be positive (width, height) pairs")
        if not 0 < len(strides) <= min(MAX_LEVELS, len(shapes)) or len(shapes) % len(strides):
            raise ValueError(f"{len(strides)} levels cannot share {len(shapes)} priors here")
        if len(shapes) > MAX_PRIORS:
            raise ValueError(f"this widget shows at most {MAX_PRIORS} priors, not {len(shapes)}")
        if not 32 <= side <= 1024 or any(stride < 4 or side % stride for stride in strides):
            raise ValueError("side must be 32 to 1024, and a multiple of strides of 4 or more")
        box = [round(side * share) for share in (0.42, 0.5, 0.55, 0.8)] if box is None else box

        self._priors, self._best_priors = shapes, best_priors
        self._slots = yolo_priors.lay_out_slots(
            shapes, [(side // s,) * 2 for s in strides], strides
        )
        self._sides = _SMALLEST * (side / _SMALLEST) ** ((torch.arange(_SAMPLES) + 0.5) / _SAMPLES)
        chart = torch.cartesian_prod(self._sides, self._sides).flip(1)  # row by row of heights
        scene = {
            "side": side,
            "smallest": _SMALLEST,
            "priors": rounded(shapes),
            "strides": list(strides),
            "regions": ops.shape_iou(chart, shapes).argmax(dim=1).view(_SAMPLES, -1).tolist(),
            "cutouts": cutout_urls(),
        }
        picture = Picture((0, 0, side, side), empty_street())
        start = [[float(edge) for edge in box]]
        super().__init__("An object's prior and level", [picture], scene, boxes=start)

    def compute(self, boxes: list[list[float]]) -> tuple[Trace, list[Verdict]]:
        box, priors, slots = checked_boxes(boxes, "boxes", 1), self._priors, self._slots
        chosen = yolo_priors.best_priors(box, priors)
        (taken,) = torch.where(yolo_priors.assign_slots(box, chosen, slots) == 0)
        if len(taken) == 0:
            raise ValueError("the box needs an area, and a centre inside the image")
        cell, shape, stride, _ = (column[taken] for column in slots)
        trace = {
            "prior": int(chosen),
            "stride": int(stride),
            "cell": cell[0].tolist(),
            "targets": rounded(yolo_priors.encode_prior_boxes(box, cell, shape, stride)[0], 4),
        }

        with Trial("best_priors", self._best_priors, yolo_priors.best_priors, at=0) as trial:
            if trial.needed:  # on this box, and on one of each prior's shape, slightly stretched
                others = torch.cat([priors + 50, priors * torch.tensor([2.1, 1.9]) + 50], dim=1)
                tried = torch.cat([box, others])
                yours = trial.integers(tried, priors, length=len(tried), among=range(len(priors)))
                sizes = tried[:, 2:] - tried[:, :2]
                for size, got, fits in zip(sizes, yours, ops.shape_iou(sizes, priors), strict=True):
                    if fits[got] < fits.max() - 1e-6:
                        names = (
                            "{:.0f} × {:.0f}".format(*s)
                            for s in (size, priors[got], priors[fits.argmax()])
                        )
                        trial.differs("gives a box of {} the prior {}, not {}".format(*names))
        return trace, trial.verdicts

    def draw(self, figure: Figure) -> None:
        scene, trace, box = self.scene, self.trace, torch.tensor(self.boxes[0])
        left, right = figure.subplots(1, 2)
        shape, stride = self._priors[trace["prior"]], trace["stride"]
        self._pictures[0].plot(left, "Prior {:.0f} × {:.0f}, at stride {}".format(*shape, stride))
        plot_cutout(left, 0 if box[2] - box[0] < box[3] - box[1] else 1, box)
        draw_grid(left, scene["side"], scene["side"] // stride)
        anchor = ops.cxcywh_to_xyxy(
            torch.cat([(torch.tensor(trace["cell"]) + 0.5) * stride, shape])
        )
        draw_boxes(left, torch.stack([box, anchor]), ["object", "prior"], ["w", palette.ORANGE])
        levels = torch.tensor(scene["regions"]) // (len(self._priors) // len(scene["strides"]))
        colours = ListedColormap([palette.BLUE, palette.ORANGE, palette.GREEN, palette.PURPLE])
        sides = self._sides.tolist()
        right.pcolormesh(sides, sides, levels.tolist(), cmap=colours, vmin=0, vmax=3, alpha=0.4)
        right.scatter(*self._priors.T.tolist(), c="k", s=18, label="priors")
        right.scatter(*(box[2:] - box[:2]).tolist(), c="k", marker="x", s=70, label="object")
        right.set(xscale="log", yscale="log", xlabel="width", ylabel="height", aspect="equal")
        right.set_title("The level of every shape")
        right.legend(loc="upper left")
