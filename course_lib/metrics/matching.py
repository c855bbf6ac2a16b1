"""Which detections overlap which objects, and which take them, for a whole data set at once.

This is plain NumPy, since loading compiled loops would take longer than scoring COCO does.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from course_lib.metrics.tables import Table, rank_in_group

_PAIRS_AT_ONCE = 2**15  # crowded images have too many pairs to hold them all


class Pairs(NamedTuple):
    """Detections and objects that overlap, as rows of their tables, ordered by both."""

    pred: NDArray
    gt: NDArray
    iou: NDArray


def overlap(gt: Table, pred: Table, gt_rows: NDArray, pred_rows: NDArray) -> NDArray:
    """The IoU of rows that broadcast together. With a crowd, the detection's share inside it."""
    first, second = pred.boxes.take(pred_rows, axis=0), gt.boxes.take(gt_rows, axis=0)
    width, height = (
        np.minimum(first[..., i + 2], second[..., i + 2])
        - np.maximum(first[..., i], second[..., i])
        for i in (0, 1)
    )
    shared, own = np.maximum(width, 0) * np.maximum(height, 0), pred.box_areas[pred_rows]
    union = np.where(gt.crowd[gt_rows], own, own + gt.box_areas[gt_rows] - shared)
    return shared / np.where(union > 0, union, 1)


def overlapping_pairs(gt: Table, pred: Table, min_iou: float) -> Pairs:
    """Every detection and object of one class and image whose overlap is at least `min_iou`."""
    order = gt.groups.argsort(kind="stable")
    groups, starts, sizes = np.unique(gt.groups[order], return_index=True, return_counts=True)
    own = pred.groups
    group = np.searchsorted(groups, own)
    rows = np.flatnonzero(np.append(groups, -1)[group] == own)
    cuts = np.flatnonzero(np.diff(sizes[group[rows]].cumsum() // _PAIRS_AT_ONCE)) + 1
    found = []
    for some in np.split(rows, cuts):
        first, counts = starts[group[some]], sizes[group[some]]
        p = some.repeat(counts)
        g = order[np.arange(len(p)) + (first - (counts.cumsum() - counts)).repeat(counts)]
        iou = overlap(gt, pred, g, p)
        near = np.flatnonzero(iou >= min_iou)
        found.append((p[near], g[near], iou[near]))
    return Pairs(*map(np.concatenate, zip(*found, strict=True)))


def match_greedily(
    gt: Table, pred: Table, wanted: NDArray, thresholds: NDArray
) -> tuple[Pairs, NDArray]:
    """Let each detection in turn take the free object that it overlaps most, by COCO's rules.

    An object that is not wanted is taken only for want of another. Of equal overlaps the later
    object wins. Crowds and difficult objects stay free however often they are taken.

    Args:
        gt, pred: the detections of each class and image come best first.
        wanted: (A, M) bool, A choices of the objects to find.
        thresholds: (T,) choices of the least IoU of a match. A * T is at most 63.

    Returns:
        The P pairs that could match, and (A, T, P) bool: which of them do.
    """
    pairs = overlapping_pairs(gt, pred, thresholds.min())
    # The pairs of one class and image wait in a queue: by detection, and then its favourite first.
    # Queues do not affect each other, so each step serves the head of them all.
    queue = np.lexsort((pairs.iou, -pairs.pred))[::-1]
    step = rank_in_group(gt.labels[pairs.gt[queue]], gt.images[pairs.gt[queue]])
    steps = np.split(queue[step.argsort(kind="stable")], np.bincount(step).cumsum()[:-1])

    # All choices are played out side by side, as bits: a * T + t stands for choice a and choice t.
    bits = 1 << np.arange(len(wanted) * len(thresholds)).reshape(len(wanted), -1)  # (A, T)
    close = (pairs.iou[:, None] >= thresholds) @ bits.sum(axis=0)
    preferred = bits.sum(axis=1) @ wanted
    single_use = ~(gt.crowd | gt.difficult)
    waiting, taken = np.full(len(pred), bits.sum()), np.zeros_like(pairs.pred)
    for free in preferred, ~preferred:
        for heads in steps:
            p, g = pairs.pred[heads], pairs.gt[heads]
            takes = close[heads] & waiting[p] & free[g]
            taken[heads] |= takes
            waiting[p] ^= takes
            free[g] ^= takes * single_use[g]
    return pairs, np.array([[taken & bit != 0 for bit in row] for row in bits])
