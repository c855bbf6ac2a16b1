"""Average precision, one step at a time: match, count, smooth, integrate, average.

These are the short versions, written to be read. `evaluate_voc` and `evaluate_coco` add each
benchmark's special cases and handle large data sets.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from course_lib.ops.boxes import box_iou


def match_detections(
    pred_boxes: Tensor,
    pred_scores: Tensor,
    pred_images: Tensor,
    gt_boxes: Tensor,
    gt_images: Tensor,
    iou_threshold: float,
    *,
    box_iou: Callable[[Tensor, Tensor], Tensor] = box_iou,
) -> Tensor:
    """Decide which detections of one class are true positives, by the Pascal VOC rule.

    Going from the best score to the worst, each detection points at the object in its own image
    that it overlaps most. It is a hit if the overlap is enough and no earlier detection has
    claimed that object. It never falls back on its second choice.

    Args:
        pred_boxes: (N, 4) rows of (x1, y1, x2, y2), from all images, in any order. N may be 0.
        pred_scores: (N,) of any sign. Of two equal scores, the lower index counts as better.
        pred_images: (N,) integers that name the image of each detection.
        gt_boxes: (M, 4) the objects. M may be 0. Of two equal overlaps, the lower index wins.
        gt_images: (M,) integers that name the image of each object.
        iou_threshold: the IoU must be at least this, which is above 0.
        box_iou: the function that measures overlap.

    Returns:
        (N,) bool, True for a hit, in ranked order: entry 0 is the best-scoring detection.
    """
    hits = torch.zeros_like(pred_scores, dtype=torch.bool)
    claimed = set()
    for rank, index in enumerate(pred_scores.argsort(descending=True, stable=True)):
        (objects,) = torch.where(gt_images == pred_images[index])
        if len(objects) == 0:
            continue
        overlap = box_iou(pred_boxes[index][None], gt_boxes[objects])[0]
        best = int(objects[overlap.argmax()])
        if overlap.max() >= iou_threshold and best not in claimed:
            claimed.add(best)
            hits[rank] = True
    return hits


def precision_recall(hits: Tensor, num_objects: int) -> tuple[Tensor, Tensor]:
    """Walk down a ranking, and measure precision and recall after each detection.

    Args:
        hits: (N,) bool, True for a true positive, best score first. N may be 0.
        num_objects: how many objects there are to find, at least 1. Some may never be found.

    Returns:
        precision (N,) and recall (N,), as floats. Entry i describes the first i + 1 detections.
    """
    found = hits.cumsum(dim=0)
    reported = torch.arange(1, len(hits) + 1, device=hits.device)
    return found / reported, found / num_objects


def precision_envelope(precision: Tensor) -> Tensor:
    """Smooth a precision curve: replace each value by the best at that point or any later one.

    Args:
        precision: (N,) in ranked order. N may be 0. Leave it unchanged.

    Returns:
        (N,) values that never rise from one entry to the next.
    """
    backwards = precision.flip(0)
    best_so_far = backwards.cummax(dim=0).values
    return best_so_far.flip(0)


def average_precision(
    precision: Tensor,
    recall: Tensor,
    *,
    precision_envelope: Callable[[Tensor], Tensor] = precision_envelope,
) -> float:
    """Compute all-point AP, as VOC has since 2010: the exact area under the envelope.

    The area is a sum of rectangles, one for each rise in recall, as high as the envelope where
    the rise ends. The first starts at recall 0, and there is none beyond the last recall reached.

    Args:
        precision: (N,) the raw curve, not yet smoothed. N may be 0, which gives 0.
        recall: (N,) never falling. Two points may be several detections apart.
        precision_envelope: the function that smooths the curve.

    Returns:
        A number from 0 to 1.
    """
    heights = precision_envelope(precision)
    widths = recall.diff(prepend=recall.new_zeros(1))
    return float((widths * heights).sum())


def sampled_average_precision(precision: Tensor, recall: Tensor, num_points: int) -> float:
    """Compute AP from evenly spaced recall levels: 11 for VOC 2007, 101 for COCO.

    The levels run from 0 to 1, both included. Each is worth the best precision among the points
    whose recall reaches it, or 0 if none does, and AP is their mean. Floats are inexact (3 * 0.1
    is more than 3 / 10), so let a recall that falls short by under 1e-6 count as reaching a level.

    Args:
        precision: (N,) the raw curve, not yet smoothed. N may be 0, which gives 0.
        recall: (N,) never falling.
        num_points: the number of levels, at least 2.

    Returns:
        A number from 0 to 1.
    """
    total = 0.0
    for level in torch.linspace(0, 1, num_points):
        reached = recall >= level - 1e-6
        if reached.any():
            total += float(precision[reached].max())
    return total / num_points


def mean_average_precision(
    pred_boxes: Tensor,
    pred_scores: Tensor,
    pred_labels: Tensor,
    pred_images: Tensor,
    gt_boxes: Tensor,
    gt_labels: Tensor,
    gt_images: Tensor,
    iou_threshold: float,
    *,
    match_detections: Callable[..., Tensor] = match_detections,
    precision_recall: Callable[[Tensor, int], tuple[Tensor, Tensor]] = precision_recall,
    average_precision: Callable[[Tensor, Tensor], float] = average_precision,
) -> float:
    """Compute mAP: the all-point AP of each class over the whole data set, then their mean.

    Every class that has an object counts equally, even one that was never detected. A class with
    no object has no recall, so it is left out. Every detection counts, however low its score.

    Args:
        pred_boxes, pred_scores, pred_images: as for `match_detections`, but of all classes.
        pred_labels: (N,) the integer class of each detection. N may be 0.
        gt_boxes, gt_images: as for `match_detections`, but of all classes.
        gt_labels: (M,) the integer class of each object. Labels may have gaps. M = 0 gives 0.
        iou_threshold: as for `match_detections`.
        match_detections, precision_recall, average_precision: the steps to build on.

    Returns:
        A number from 0 to 1.
    """
    per_class = []
    for label in gt_labels.unique():
        p, g = pred_labels == label, gt_labels == label
        hits = match_detections(
            pred_boxes[p], pred_scores[p], pred_images[p], gt_boxes[g], gt_images[g], iou_threshold
        )
        precision, recall = precision_recall(hits, int(g.sum()))
        per_class.append(average_precision(precision, recall))
    return sum(per_class) / len(per_class) if per_class else 0.0
