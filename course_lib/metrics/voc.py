"""Pascal VOC's mean average precision (Everingham et al. 2010)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from course_lib.metrics.matching import overlapping_pairs
from course_lib.metrics.precision import (
    average_precision,
    precision_recall,
    sampled_average_precision,
)
from course_lib.metrics.tables import (
    Table,
    count_classes,
    mean_of_defined,
    ranked,
    require_sound,
    tabulate,
)
from course_lib.structures import Detections, Targets


@dataclass(frozen=True, eq=False)
class VocResult:
    """VOC's numbers, from 0 to 1. A class without objects has the AP NaN and no curve."""

    class_ap: NDArray  # (K,)
    num_objects: NDArray  # (K,) not counting difficult objects and crowds
    curves: dict[int, tuple[Tensor, Tensor]]  # label -> raw precision and recall, best score first

    @property
    def mean_ap(self) -> float:
        return mean_of_defined(self.class_ap)


def _with_last_pixel(table: Table) -> Table:
    boxes = table.boxes + np.array([0, 0, 1, 1])
    return replace(table, boxes=boxes, box_areas=(boxes[:, 2:] - boxes[:, :2]).prod(axis=1))


def evaluate_voc(
    targets: Sequence[Targets],
    detections: Sequence[Detections],
    *,
    iou_threshold: float = 0.5,
    eleven_point: bool = False,
    inclusive_pixels: bool = True,
    num_classes: int | None = None,
) -> VocResult:
    """Score detections by VOC's rules, which `match_detections` spells out.

    Difficult objects and crowds need not be found, and a detection that points at one is neither
    a hit nor a false positive.

    Args:
        targets, detections: one entry per image, in the same order, which also settles equal
            scores. Pass every detection, however low its score.
        iou_threshold: the least IoU of a hit.
        eleven_point: sample the curve as VOC did before 2010, instead of taking its area.
        inclusive_pixels: a box is x2 - x1 + 1 wide, as in VOC's own code. Turn this off to measure
            overlap as `box_iou` does.
        num_classes: the length of the per-class results. By default, up to the last object's label.
    """
    if not 0 < iou_threshold <= 1:
        raise ValueError(f"the IoU threshold must be above 0 and at most 1, not {iou_threshold}")
    gt, pred = tabulate(targets, detections)
    require_sound(gt, pred)
    pred = ranked(pred)
    if inclusive_pixels:
        gt, pred = _with_last_pixel(gt), _with_last_pixel(pred)
    optional = gt.difficult | gt.crowd

    pairs = overlapping_pairs(gt, pred, iou_threshold)
    order = np.lexsort((-pairs.iou, pairs.pred))
    near, favourite = np.unique(pairs.pred[order], return_index=True)
    chosen = pairs.gt[order][favourite]
    hits, counted = np.zeros(len(pred), dtype=bool), np.ones(len(pred), dtype=bool)
    hits[near[np.unique(chosen, return_index=True)[1]]] = True  # the first to choose each object
    counted[near] = ~optional[chosen]

    num_objects = np.bincount(gt.labels[~optional], minlength=count_classes(gt, num_classes))
    class_ap, curves = np.full(len(num_objects), np.nan), {}
    for label in np.flatnonzero(num_objects).tolist():
        ranking = torch.from_numpy(hits[counted & (pred.labels == label)]).double()
        curve = curves[label] = precision_recall(ranking, int(num_objects[label]))
        class_ap[label] = (
            sampled_average_precision(*curve, 11) if eleven_point else average_precision(*curve)
        )
    return VocResult(class_ap, num_objects, curves)
