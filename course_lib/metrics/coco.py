"""COCO's box metrics (Lin et al. 2014), with the same results as pycocotools.

Shapes use A area ranges, T IoU thresholds, R recall levels and K classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from course_lib.metrics.matching import match_greedily
from course_lib.metrics.tables import (
    Table,
    count_classes,
    mean_of_defined,
    rank_in_group,
    ranked,
    require_sound,
    tabulate,
)
from course_lib.structures import Detections, Targets

# Rounding makes some of these a hair more or less than their decimals. Published numbers depend
# on that, so they are computed as pycocotools computes them.
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_LEVELS = np.linspace(0, 1, 101)
AREA_RANGES = {"": (0, 1e10), "s": (0, 32**2), "m": (32**2, 96**2), "l": (96**2, 1e10)}


@dataclass(frozen=True, eq=False)
class CocoResult:
    """COCO's numbers, from 0 to 1. One that has no object to be measured on is NaN."""

    stats: dict[str, float]  # AP, AP50, AP75, APs, APm, APl, AR1, AR10, AR100, ARs, ARm, ARl
    precision: NDArray  # (K, T, R) the envelope of each class's curve, at RECALL_LEVELS
    num_objects: NDArray  # (K,) not counting crowds and difficult objects

    @property
    def class_ap(self) -> NDArray:
        """(K,) each class's AP, averaged over the IoU thresholds."""
        return self.precision.mean(axis=(1, 2))

    @property
    def class_ap50(self) -> NDArray:
        """(K,) each class's AP at IoU 0.5."""
        return self.precision[:, 0].mean(axis=1)


def _in_area_ranges(table: Table) -> NDArray:
    """(A, N) bool. A box exactly on a border belongs to both sides."""
    return np.stack([(lo <= table.areas) & (table.areas <= hi) for lo, hi in AREA_RANGES.values()])


def sample_envelope(at_hit: NDArray) -> NDArray:
    """(..., R) the envelope of one class's curves at `RECALL_LEVELS`.

    Args:
        at_hit: (..., M + 1) for M objects. Entry i is the precision at the i-th hit, or else 0.
    """
    recalls = np.arange(at_hit.shape[-1]) / (at_hit.shape[-1] - 1)
    envelope = np.maximum.accumulate(at_hit[..., ::-1], axis=-1)[..., ::-1]
    return envelope[..., np.searchsorted(recalls, RECALL_LEVELS)]


def _running_count(flags: NDArray) -> NDArray:
    """Entry i is how many of the first i flags are set."""
    return np.concatenate([[0], flags.cumsum()])


def evaluate_coco(
    targets: Sequence[Targets],
    detections: Sequence[Detections],
    *,
    num_classes: int | None = None,
    max_detections: int = 100,
) -> CocoResult:
    """Score detections by COCO's rules.

    Crowds and difficult objects need not be found, and a detection of one is neither a hit nor a
    false positive. A class without objects is left out of every mean.

    Args:
        targets, detections: one entry per image, in the same order, which also settles equal
            scores. Pass every detection, however low its score.
        num_classes: the length of the per-class results. By default, up to the last object's label.
        max_detections: only the best so many of each class in each image count. It is also the
            number in the name of the third recall, AR100.
    """
    gt, pred = tabulate(targets, detections)
    return score_coco(gt, pred, num_classes=num_classes, max_detections=max_detections)


def score_coco(
    gt: Table, pred: Table, *, num_classes: int | None, max_detections: int
) -> CocoResult:
    """`evaluate_coco`, for tables whose rows are in the order of their images."""
    if max_detections <= 10:
        raise ValueError(f"the cap on detections must be above AR10's 10, not {max_detections}")
    require_sound(gt, pred)
    num_classes, pred = count_classes(gt, num_classes), ranked(pred)
    ranks = rank_in_group(pred.labels, pred.images)
    if ranks.max(initial=0) >= max_detections:
        best = np.flatnonzero(ranks < max_detections)
        pred, ranks = pred.take(best), ranks[best]

    wanted = _in_area_ranges(gt) & ~(gt.crowd | gt.difficult)  # (A, M)
    pairs, taken = match_greedily(gt, pred, wanted, IOU_THRESHOLDS)
    caps = (1, 10, max_detections)
    shape = (len(AREA_RANGES), num_classes, len(IOU_THRESHOLDS))
    precision = np.full((*shape, len(RECALL_LEVELS)), np.nan)
    recall = np.full((*shape, len(caps)), np.nan)
    starts = np.searchsorted(pred.labels, np.arange(num_classes))  # each class's first detection
    for a, in_range in enumerate(_in_area_ranges(pred)):
        num_objects = np.bincount(gt.labels[wanted[a]], minlength=num_classes)
        present = np.flatnonzero(num_objects)
        slots = _running_count(num_objects + 1)  # the classes' curves lie end to end
        at_hit, seen = np.zeros((len(IOU_THRESHOLDS), slots[-1])), _running_count(in_range)
        for t, chosen in enumerate(map(np.flatnonzero, taken[a])):
            matched = pairs.pred[chosen]
            is_hit = wanted[a][pairs.gt[chosen]]
            hits, labels = matched[is_hit], pred.labels[matched[is_hit]]
            # A false positive is in the range and unmatched. Count them from each class's start.
            excused = _running_count(in_range[matched])
            earlier = seen[starts] - excused[np.searchsorted(matched, starts)]
            false = seen[hits] - excused[:-1][is_hit] - earlier[labels]
            true = np.arange(1, len(hits) + 1) - np.searchsorted(hits, starts)[labels]
            at_hit[t, slots[labels] + true] = true / (true + false)
            for c, cap in enumerate(caps):
                found = np.bincount(labels[ranks[hits] < cap], minlength=num_classes)
                recall[a, present, t, c] = found[present] / num_objects[present]
        for k in present:
            precision[a, k] = sample_envelope(at_hit[:, slots[k] : slots[k + 1]])

    sizes = list(enumerate(AREA_RANGES))[1:]
    parts = {"AP": precision[0], "AP50": precision[0, :, 0], "AP75": precision[0, :, 5]}
    parts |= {f"AP{size}": precision[a] for a, size in sizes}
    parts |= {f"AR{cap}": recall[0, ..., c] for c, cap in enumerate(caps)}
    parts |= {f"AR{size}": recall[a, ..., -1] for a, size in sizes}
    stats = {name: mean_of_defined(values) for name, values in parts.items()}
    return CocoResult(stats, precision[0], np.bincount(gt.labels[wanted[0]], minlength=num_classes))
