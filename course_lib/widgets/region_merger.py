"""Selective Search on a photograph, one merge at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
import traitlets
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor

from course_lib import ops
from course_lib.data import photo
from course_lib.data.resize import rescale_boxes, resize_image
from course_lib.ops import selective_search as search
from course_lib.ops.segments import describe_segments, segment_image, touching_pairs
from course_lib.plots import draw_boxes, palette
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.pictures import Picture, checked_boxes, rounded
from course_lib.widgets.base.trial import Trial, Verdict

SEARCH_SIDE = 300
"""A larger picture is segmented at this size, which keeps the merges few enough to watch."""

_ON_THE_TABLE = {
    "cup": (170, 16, 408, 306),
    "saucer": (74, 76, 482, 384),
    "spoon": (324, 66, 424, 328),
}


def merge_trace(hierarchy: search.Hierarchy, boxes: Tensor, objects: Tensor) -> Trace:
    """A hierarchy as steps, given its regions' `boxes` in the pixels of the (M, 4) `objects`.

    ``best[m][step]`` is the region made so far whose box fits object m best, and that IoU.
    """
    best_iou, best_region = ops.box_iou(objects, boxes).cummax(dim=1)
    last_segment = len(hierarchy.merges)
    rows = zip(best_region[:, last_segment:].tolist(), best_iou[:, last_segment:], strict=True)
    return {
        "merges": hierarchy.merges.tolist(),
        "similarities": hierarchy.similarities.round(3).tolist(),
        "boxes": rounded(boxes, 1),
        "best": [list(map(list, zip(regions, rounded(iou), strict=True))) for regions, iou in rows],
    }


def run_lengths(segments: NDArray) -> list[list[int]]:
    """The pixels in reading order, as [segment, count] pairs. No run goes past the end of a row."""
    starts = np.flatnonzero(np.diff(segments, axis=1, prepend=-1))
    counts = np.diff(starts, append=segments.size)
    return np.stack([segments.ravel()[starts], counts], axis=1).tolist()


def _on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """A trial copies and compares tensors, while the cues take NumPy arrays."""
    return functools.wraps(function)(
        lambda *given: function(*(a.numpy() if isinstance(a, Tensor) else a for a in given))
    )


class RegionMerger(TraceWidget):
    """Step through Selective Search: which two regions merge, why, and the box that they give.

    Args:
        image: a (3, H, W) picture. Left out, it is a photograph of a cup of coffee.
        objects: true (x1, y1, x2, y2) boxes by name, to follow how well each has been proposed.
        cues: the letters of those that count, from Colour, Texture, Size and Fill.
        scale: larger gives larger first segments.
        histogram_intersection, fill_similarity: functions to compare with the reference's, on
            every pair of first segments that touch.
    """

    _esm = bundle("region_merger.js")

    cues = setting(traitlets.Unicode())

    page_choices: ClassVar = {"cues": ["CTSF", "C", "T", "S", "F", "CT", "TSF"]}

    def __init__(
        self,
        image: Tensor | None = None,
        objects: Mapping[str, Sequence[float]] | None = None,
        *,
        cues: str = search.CUES,
        scale: float = 100,
        histogram_intersection: Callable[..., NDArray] = search.histogram_intersection,
        fill_similarity: Callable[..., NDArray] = search.fill_similarity,
    ) -> None:
        if image is None:
            image, objects = photo("coffee"), _ON_THE_TABLE if objects is None else objects
        picture, objects = Picture.of(image), objects or {}
        self._objects = checked_boxes(list(objects.values()) or torch.empty(0, 4), "objects", 8)
        small = resize_image(image, min(SEARCH_SIDE, max(image.shape[1:])))
        pixels, self._segments = segment_image(small, "lab", scale, min_segment=50, sigma=0.8)
        self._first = describe_segments(pixels, self._segments)
        self._enlarge = functools.partial(rescale_boxes, source=small, target=image)
        self._verdicts = self._try(histogram_intersection, fill_similarity)
        scene = {
            "shape": list(self._segments.shape),
            "runs": run_lengths(self._segments),
            "objects": rounded(self._objects),
            "names": [str(name) for name in objects],
        }
        super().__init__("Selective Search", [picture], scene, cues=cues)

    def _try(self, intersection: Callable[..., Any], fill: Callable[..., Any]) -> list[Verdict]:
        pairs, verdicts = touching_pairs(self._segments).T, []
        boxes, sizes, colour = (torch.from_numpy(column[pairs]) for column in self._first[:3])
        trials: list[tuple[Any, Any, tuple[Any, ...]]] = [
            (intersection, search.histogram_intersection, (*colour,)),
            (fill, search.fill_similarity, (*boxes, *sizes, self._segments.size)),
        ]
        for function, reference, arguments in trials:
            if function is reference:
                continue
            with Trial(reference.__name__, _on_arrays(function), reference) as trial:
                right = torch.from_numpy(_on_arrays(reference)(*arguments))
                yours = trial.numbers(*arguments, shape=(len(right),))
                for k in torch.where((yours - right).abs() > 1e-4)[0].tolist():
                    where = f"segments {pairs[0, k]} and {pairs[1, k]}"
                    trial.differs(f"gives {yours[k]:.4f} for {where}, not {right[k]:.4f}")
            verdicts += trial.verdicts
        return verdicts

    def compute(self, cues: str) -> tuple[Trace, list[Verdict]]:
        hierarchy = search.merge_regions(self._segments, self._first, cues)
        boxes = self._enlarge(torch.from_numpy(hierarchy.boxes).float())
        return merge_trace(hierarchy, boxes, self._objects) | {"cues": cues}, self._verdicts

    def draw(self, figure: Figure) -> None:
        from skimage.segmentation import find_boundaries

        hierarchy = search.merge_regions(self._segments, self._first, self.cues)
        count, (_, _, width, height) = len(hierarchy.merges) + 1, self._pictures[0].frame
        *stages, last = figure.subplots(1, 3)
        for axes, left in zip(stages, (count, min(count, 8)), strict=True):
            self._pictures[0].plot(axes, f"{left} regions")
            borders = find_boundaries(hierarchy.regions_after(count - left), mode="inner")
            axes.imshow(borders[..., None] * np.ones(4), extent=(0, width, height, 0))
        self._pictures[0].plot(last, f"All {len(hierarchy.boxes)} boxes")
        draw_boxes(last, self.trace["boxes"], colors=palette.YELLOW, linewidth=0.5)
