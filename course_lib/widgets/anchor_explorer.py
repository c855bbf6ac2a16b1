"""An anchor grid to explore cell by cell, and k-means choosing anchor shapes from data."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
import traitlets
from matplotlib.figure import Figure
from torch import Tensor

from course_lib import ops
from course_lib.data import Scenes, street_example
from course_lib.plots import draw_boxes, palette
from course_lib.structures import Targets
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.pictures import Picture, checked_boxes, object_names, rounded
from course_lib.widgets.base.trial import Trial, Verdict

MAX_ANCHORS = 200_000
MAX_SHAPES = 2_000
"""A larger data set is sampled down to this many shapes."""
MAX_ROUNDS = 60


def grid_trace(objects: Tensor, shapes: Tensor, grid: tuple[int, int], stride: float) -> Trace:
    """A grid, and for each object [its best anchor, their IoU, how many anchors reach 0.5]."""
    if (count := grid[0] * grid[1] * len(shapes)) > MAX_ANCHORS:
        raise ValueError(f"this widget lays out at most {MAX_ANCHORS:,} anchors, not {count:,}")
    anchors = ops.anchor_grid(shapes, grid, stride)
    rows = (ops.box_iou(box[None], anchors)[0] for box in objects)
    best = [
        [int(iou.argmax()), round(float(iou.max()), 4), int((iou >= 0.5).sum())] for iou in rows
    ]
    return {"shapes": rounded(shapes), "grid": list(grid), "stride": stride, "best": best}


def kmeans_rounds(shapes: Tensor, k: int) -> list[Tensor]:
    """The centroids at the start, which are shapes drawn at random, and after each round."""
    distinct = shapes.unique(dim=0)
    drawn = torch.randperm(len(distinct), generator=torch.Generator().manual_seed(0))[:k]
    rounds = [distinct[drawn]]
    while len(rounds) <= MAX_ROUNDS:
        moved = ops.kmeans_step(shapes, rounds[-1])
        if torch.equal(moved, rounds[-1]):
            break
        rounds.append(moved)
    return rounds


def kmeans_trace(shapes: Tensor, rounds: Sequence[Tensor]) -> Trace:
    """Each round's centroids, the mean best IoU, and every shape's nearest centroid as a digit.

    Step 0 is the start, step 2r + 1 assigns shapes to round r's centroids, and 2r + 2 moves them.
    """
    nearest = [ops.shape_iou(shapes, centroids).max(dim=1) for centroids in rounds]
    return {
        "centroids": [rounded(centroids) for centroids in rounds],
        "nearest": ["".join(map(str, each.indices.tolist())) for each in nearest],
        "mean_iou": [round(float(each.values.mean()), 4) for each in nearest],
        "converged": len(rounds) <= MAX_ROUNDS,
    }


@functools.cache
def _scene_shapes() -> Tensor:
    """The widths and heights in the first training scenes, at their usual 128 pixels."""
    # A scene is the same at any resolution, and a small one is quicker to draw.
    boxes = torch.cat([targets.boxes for _, targets in Scenes("train", 100, size=16)]) * 8
    return boxes[:, 2:] - boxes[:, :2]


def _checked_shapes(shapes: Tensor) -> Tensor:
    shapes = torch.as_tensor(shapes).detach().cpu().float()
    if shapes.ndim != 2 or shapes.shape[1] != 2:
        raise ValueError(f"shapes must be (N, 2) widths and heights, not {tuple(shapes.shape)}")
    if len(shapes) == 0 or not (shapes.isfinite() & (shapes > 0)).all():
        raise ValueError("shapes must hold at least one row, and only positive finite numbers")
    if len(shapes) <= MAX_SHAPES:
        return shapes
    order = torch.randperm(len(shapes), generator=torch.Generator().manual_seed(0))
    return shapes[order[:MAX_SHAPES]]


def _first_difference(got: Tensor, want: Tensor) -> tuple[int, str] | None:
    """The first row that differs, and the two versions of it in words."""
    for row in torch.where(((got - want).abs() > 1e-3 + 1e-4 * want.abs()).any(dim=1))[0][
        :1
    ].tolist():
        yours, right = (", ".join(f"{v:.4g}" for v in each[row].tolist()) for each in (got, want))
        return row, f"({yours}), not ({right})"
    return None


class AnchorExplorer(TraceWidget):
    """Explore a grid of anchors over a picture, and watch k-means choose their shapes.

    Args:
        image, targets: a (3, H, W) picture and its objects. Left out, the running example.
        classes: the name of each label.
        stride: the side of a cell in pixels.
        sizes, ratios: as for `ops.anchor_shapes`.
        shapes: (N, 2) widths and heights of a data set's boxes. The default is from `scenes`.
        k: the number of centroids, from 1 to 9.
        mode: the tab to open on, "grid" or "kmeans".
        anchor_shapes, anchor_grid, kmeans_step: functions to compare with those of `ops`.
    """

    _esm = bundle("anchor_explorer.js")

    stride = setting(traitlets.Float(min=1))
    sizes = setting(traitlets.List(traitlets.CFloat(min=1e-3, max=1e6)))
    ratios = setting(traitlets.List(traitlets.CFloat(min=1e-3, max=1e3)))
    k = setting(traitlets.Int(min=1, max=9))

    page_choices: ClassVar = {
        "stride": [16, 32, 64, 128],
        "ratios": [[0.5], [1], [2], [0.5, 1], [0.5, 2], [1, 2], [0.5, 1, 2]],
        "k": [2, 3, 5],
    }

    def __init__(
        self,
        image: Tensor | None = None,
        targets: Targets | None = None,
        *,
        classes: Sequence[str] | None = None,
        stride: float = 64,
        sizes: Sequence[float] = (64, 128),
        ratios: Sequence[float] = (0.5, 1, 2),
        shapes: Tensor | None = None,
        k: int = 3,
        mode: str = "grid",
        anchor_shapes: Callable[[Sequence[float], Sequence[float]], Tensor] = ops.anchor_shapes,
        anchor_grid: Callable[[Tensor, tuple[int, int], float], Tensor] = ops.anchor_grid,
        kmeans_step: Callable[[Tensor, Tensor], Tensor] = ops.kmeans_step,
    ) -> None:
        if mode not in ("grid", "kmeans"):
            raise ValueError(f'mode must be "grid" or "kmeans", not {mode!r}')
        if image is None and targets is None:
            street = street_example()
            image, targets, classes = street.image, street.targets, classes or street.classes
        if targets is None:
            targets = Targets(torch.empty(0, 4), torch.empty(0, dtype=torch.int64))
        if shapes is None:
            shapes = _scene_shapes()
        self._objects = checked_boxes(targets.boxes, "objects", limit=200)
        self._shapes = _checked_shapes(shapes)
        self._anchor_shapes, self._anchor_grid = anchor_shapes, anchor_grid
        self._kmeans_step = kmeans_step
        self._rounds = functools.cache(functools.partial(kmeans_rounds, self._shapes))
        scene = {
            "objects": rounded(self._objects),
            "names": object_names(targets.labels, classes),
            "shapes": rounded(self._shapes),
            "mode": mode,
        }
        picture = Picture.of(image, self._objects, torch.zeros(1, 4))
        settings = {"stride": stride, "sizes": list(sizes), "ratios": list(ratios), "k": k}
        super().__init__("Anchors", [picture], scene, **settings)

    def compute(
        self, stride: float, sizes: list[float], ratios: list[float], k: int
    ) -> tuple[Trace, list[Verdict]]:
        if not sizes or not ratios:
            raise ValueError("there must be at least one size and one ratio")
        _, _, width, height = self._pictures[0].frame
        grid = (math.ceil(height / stride), math.ceil(width / stride))
        shapes, rounds = ops.anchor_shapes(sizes, ratios), self._rounds(k)
        trace = grid_trace(self._objects, shapes, grid, stride) | kmeans_trace(self._shapes, rounds)

        with Trial("anchor_shapes", self._anchor_shapes, ops.anchor_shapes) as shaping:
            if shaping.needed:
                yours = shaping.numbers(sizes, ratios, shape=(len(shapes), 2))
                if difference := _first_difference(yours, shapes):
                    trace["your_shapes"], (row, how) = rounded(yours), difference
                    which = (
                        f"size {sizes[row // len(ratios)]:g} at ratio {ratios[row % len(ratios)]:g}"
                    )
                    shaping.differs(f"makes {which} {how}", grid[0] // 2 * grid[1] + grid[1] // 2)
        with Trial("anchor_grid", self._anchor_grid, ops.anchor_grid) as placing:
            if placing.needed:
                anchors = ops.anchor_grid(shapes, grid, stride)
                yours = placing.numbers(shapes, grid, stride, shape=(len(anchors), 4))
                if difference := _first_difference(yours, anchors):
                    trace["your_anchors"], (row, how) = rounded(yours[:20_000], 1), difference
                    placing.differs(f"puts anchor {row} at {how}", row // len(shapes))
        with Trial("kmeans_step", self._kmeans_step, ops.kmeans_step) as moving:
            for index, centroids in enumerate(rounds if moving.needed else ()):
                yours = moving.numbers(self._shapes, centroids, shape=(len(centroids), 2))
                if difference := _first_difference(yours, ops.kmeans_step(self._shapes, centroids)):
                    step, (row, how) = min(2 * index + 2, 2 * len(rounds) - 1), difference
                    trace["your_centroids"] = [step, rounded(yours)]
                    moving.differs(f"moves centroid {row} in round {index + 1} to {how}", step)
        return trace, shaping.verdicts + placing.verdicts + moving.verdicts

    def draw(self, figure: Figure) -> None:
        trace, scene = self.trace, self.scene
        left, right = figure.subplots(1, 2)
        anchors = ops.anchor_grid(torch.tensor(trace["shapes"]), trace["grid"], trace["stride"])
        self._pictures[0].plot(left, f"The best of {len(anchors):,} anchors for each object")
        draw_boxes(left, scene["objects"], colors=palette.SKY_BLUE)
        best: list[Any] = [anchors[index].tolist() for index, _, _ in trace["best"]]
        tags = [f"IoU {iou:.2f}" for _, iou, _ in trace["best"]]
        draw_boxes(left, best, tags, palette.ORANGE, "--")
        nearest = [palette.class_color(int(digit)) for digit in trace["nearest"][-1]]
        right.scatter(*self._shapes.T, c=nearest, s=8, linewidths=0)
        right.scatter(*torch.tensor(trace["centroids"][-1]).T, c="black", marker="P", s=90)
        title = f"k-means, k = {self.k}: mean IoU {trace['mean_iou'][-1]:.2f}"
        right.set(xlabel="width", ylabel="height", title=title, xlim=(0, None), ylim=(0, None))
