"""One region of interest to drag over a feature map, read by RoI Pool and by RoI Align."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
import traitlets
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn import functional as F

from course_lib import ops
from course_lib.data import street_example
from course_lib.ops.roi import pool_bins
from course_lib.plots import draw_boxes, palette
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.pictures import Picture, checked_boxes, rounded
from course_lib.widgets.base.trial import Trial, Verdict

MAX_SIDE = 32
"""In cells. The values of a larger map could not be read."""


class RoiExplorer(TraceWidget):
    """Drag an RoI, and step through its bins as RoI Pool and RoI Align work each one out.

    The browser repeats the arithmetic, so that it can follow the pointer without a kernel.

    Args:
        features: one (H, W) channel of a feature map. Left out, it is the brightness of each cell
            of the running example, from 0 to 9.
        roi: the (x1, y1, x2, y2) to start from, in pixels and inside the map.
        image: a (3, H, W) picture to stretch behind the map.
        stride: the side of a cell in pixels.
        bins: along each side of the output.
        samples: along each side of one of RoI Align's bins.
        roi_pool, roi_align: functions to compare with those of `ops`.
    """

    _esm = bundle("roi_explorer.js")

    boxes = setting(traitlets.List())  # the one RoI
    bins = setting(traitlets.Int(min=1, max=4))
    samples = setting(traitlets.Int(min=1, max=4))

    page_choices: ClassVar = {"bins": [2, 3, 4], "samples": [1, 2, 3]}

    def __init__(
        self,
        features: Tensor | None = None,
        roi: Sequence[float] | Tensor | None = None,
        *,
        image: Tensor | None = None,
        stride: int = 16,
        bins: int = 2,
        samples: int = 2,
        roi_pool: Callable[..., Tensor] = ops.roi_pool,
        roi_align: Callable[..., Tensor] = ops.roi_align,
    ) -> None:
        if features is None:
            image = street_example().image[:, :448] if image is None else image
            grey = F.adaptive_avg_pool2d(image.float().mean(dim=0, keepdim=True), (7, 10))[0]
            features = (9 * (grey - grey.min()) / (grey.max() - grey.min()).clamp(1e-6)).round()
        self._map = torch.as_tensor(features).detach().cpu().float()
        shape = tuple(self._map.shape)
        if len(shape) != 2 or not 0 < min(shape) <= max(shape) <= MAX_SIDE:
            raise ValueError(f"features must be (H, W) with 1 to {MAX_SIDE} a side, not {shape}")
        if not self._map.isfinite().all() or not stride > 0:
            raise ValueError("features must be finite, and the stride positive")
        self._stride, self._pool, self._align = stride, roi_pool, roi_align
        height, width = (side * stride for side in shape)
        picture = replace(Picture.of(image), frame=(0, 0, width, height))
        if roi is None:
            roi = [round(x) for x in (0.26 * width, 0.45 * height, 0.73 * width, 0.77 * height)]
        scene = {"features": rounded(self._map, 5), "stride": stride}
        start = [[float(edge) for edge in roi]]
        title = "RoI Pool and RoI Align"
        super().__init__(title, [picture], scene, boxes=start, bins=bins, samples=samples)

    def compute(
        self, boxes: list[list[float]], bins: int, samples: int
    ) -> tuple[Trace, list[Verdict]]:
        roi = checked_boxes(boxes, "RoIs", 1)
        height, width = (side * self._stride for side in self._map.shape)
        if len(roi) != 1 or not torch.equal(roi, ops.clip_boxes_to_image(roi, (height, width))):
            raise ValueError(f"the RoI must lie inside the map's {width} × {height} pixels")
        shared = self._map[None, None], F.pad(roi, (1, 0)), bins, 1 / self._stride
        trace: Trace = {"boxes": boxes, "bins": bins, "samples": samples}
        trials: list[tuple[Any, Any, tuple[Any, ...]]] = [
            (self._pool, ops.roi_pool, shared),
            (self._align, ops.roi_align, (*shared, samples, True)),
        ]
        verdicts = []
        for function, reference, arguments in trials:
            right, name = reference(*arguments), reference.__name__
            trace[name] = {"values": rounded(right.flatten(), 5)}
            with Trial(name, function, reference) as trial:
                if trial.needed:
                    yours = trial.numbers(*arguments, shape=tuple(right.shape)).flatten()
                    trace[name]["yours"] = rounded(yours, 5)
                    for k, (got, wanted) in enumerate(zip(yours, right.flatten(), strict=True)):
                        if not torch.isclose(got.float(), wanted, rtol=1e-4, atol=1e-4):
                            where = f"row {k // bins}, column {k % bins}"
                            trial.differs(f"gives {got:.4g} in {where}, not {wanted:.4g}", k + 1)
            verdicts += trial.verdicts
        return trace, verdicts

    def draw(self, figure: Figure) -> None:
        stride, bins, (rows, columns) = self._stride, self.bins, self._map.shape
        x1, y1, x2, y2 = torch.tensor(self.boxes).T / stride
        (top,), (bottom,) = pool_bins(y1, y2, bins, rows)
        (left,), (right,) = pool_bins(x1, x2, bins, columns)
        steps = torch.arange(bins + 1) / bins
        xs, ys = x1 + steps * (x2 - x1), y1 + steps * (y2 - y1)
        edges = {
            "roi_pool": ("RoI Pool", left, top, right, bottom),
            "roi_align": ("RoI Align", xs[:-1], ys[:-1], xs[1:], ys[1:]),
        }
        for axes, name in zip(figure.subplots(1, 2), edges, strict=True):
            title, a, b, c, d = edges[name]
            cells = torch.tensor(
                [[a[j], b[i], c[j], d[i]] for i in range(bins) for j in range(bins)]
            )
            axes.imshow(self._map.numpy(), "gray", extent=(0, columns * stride, rows * stride, 0))
            draw_boxes(axes, cells * stride, colors=palette.ORANGE)
            draw_boxes(axes, self.boxes, colors=palette.SKY_BLUE, linestyle="--")
            values = ", ".join(f"{value:.3g}" for value in self.trace[name]["values"][:4])
            axes.set(title=f"{title}: {values}{', …' if bins > 2 else ''}", xticks=[], yticks=[])
