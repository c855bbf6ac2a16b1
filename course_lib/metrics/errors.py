"""Why AP is lost: six kinds of error, and what each one costs (TIDE, Bolya et al. 2020).

Departures from the authors' code:
- An IoU exactly on a threshold counts as reaching it.
- The cap on detections is per image and class, as in COCO, and not per image.
- A class whose objects are all missed gets AP 1 when the misses are forgiven.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from course_lib.metrics.coco import sample_envelope
from course_lib.metrics.matching import match_greedily, overlap
from course_lib.metrics.tables import Table, require_sound, tabulate
from course_lib.structures import Detections, Targets

KINDS = ("hit", "class", "localisation", "both", "duplicate", "background", "missed")
HIT, CLASS, LOCALISATION, BOTH, DUPLICATE, BACKGROUND, MISSED = range(len(KINDS))

BACKGROUND_IOU = 0.1
"""A detection that overlaps every object by less than this is about none of them."""


def name_errors(
    iou: Tensor, pred_labels: Tensor, gt_labels: Tensor, low: float, high: float
) -> tuple[Tensor, Tensor]:
    """Say what is wrong with each false positive in one image, and which object it is about.

    Let `own` be a detection's best IoU with an object of the class that it names, and `other` its
    best with an object of any other class. Each is 0 if there is no such object. Of two equal
    overlaps, the lower index wins. The first rule that fits decides:

        1. low <= own < high    LOCALISATION, about the object that gave `own`
        2. other >= high        CLASS, about the object that gave `other`
        3. own >= high          DUPLICATE, about the object that gave `own`
        4. other >= low         BOTH, about the object that gave `other`
        5. otherwise            BACKGROUND, about no object: -1

    Args:
        iou: (N, M) each false positive against each object. N or M may be 0.
        pred_labels: (N,) the class that each false positive names.
        gt_labels: (M,) the class of each object.
        low, high: thresholds, with 0 < low < high.

    Returns:
        kinds (N,) and objects (N,), both of integers.
    """
    same = pred_labels[:, None] == gt_labels
    spare = iou.new_zeros(len(iou), 1)  # so that a maximum exists when there is no object
    own, own_object = torch.cat([iou * same, spare], dim=1).max(dim=1)
    other, other_object = torch.cat([iou * ~same, spare], dim=1).max(dim=1)
    kinds, objects = torch.full_like(own_object, BACKGROUND), torch.full_like(own_object, -1)
    for fits, kind, about in [  # from the last rule to the first, so that the first prevails
        (other >= low, BOTH, other_object),
        (own >= high, DUPLICATE, own_object),
        (other >= high, CLASS, other_object),
        ((low <= own) & (own < high), LOCALISATION, own_object),
    ]:
        kinds[fits], objects[fits] = kind, about[fits]
    return kinds, objects


def find_missed(kinds: Tensor, objects: Tensor, num_objects: int) -> Tensor:
    """Find the objects that no HIT, no CLASS error and no LOCALISATION error is about.

    Args:
        kinds: (N,) the kind of each detection in one image, hits included. N may be 0.
        objects: (N,) the index of the object that each is about, or -1 for none.
        num_objects: M, which may be 0.

    Returns:
        (M,) bool, True for a missed object.
    """
    noticed = (kinds == HIT) | (kinds == CLASS) | (kinds == LOCALISATION)
    missed = torch.ones(num_objects, dtype=torch.bool)
    missed[objects[noticed]] = False
    return missed


def repairable_errors(kinds: Tensor, objects: Tensor) -> Tensor:
    """Choose the errors that would become hits if they were put right.

    Only a CLASS or a LOCALISATION error can, and only if its object has no HIT anywhere in the
    ranking. Where several errors of those two kinds are about one object, only the first can.

    Args:
        kinds: (N,) the kind of each detection in one image, best score first. N may be 0.
        objects: (N,) the index of the object that each is about, or -1 for none.

    Returns:
        (N,) bool, True for a repairable error.
    """
    repairable = torch.zeros(len(kinds), dtype=torch.bool)
    taken = set(objects[kinds == HIT].tolist())
    for rank, (kind, about) in enumerate(zip(kinds.tolist(), objects.tolist(), strict=True)):
        if kind in (CLASS, LOCALISATION) and about not in taken:
            repairable[rank] = True
            taken.add(about)
    return repairable


@dataclass(frozen=True, eq=False)
class ImageErrors:
    """One image's M objects and N detections, less the crowds and all else that does not count."""

    targets: Targets
    detections: Detections  # best score first
    iou: Tensor  # (N, M)
    kinds: Tensor  # (N,)
    objects: Tensor  # (N,) the object that each detection is about, or -1
    repairable: Tensor  # (N,) bool
    missed: Tensor  # (M,) bool


@dataclass(frozen=True, eq=False)
class ErrorAnalysis:
    """`counts` and `costs` have an entry for each name in `KINDS` but "hit"."""

    ap: float  # COCO's, at the one IoU threshold
    counts: dict[str, int]
    costs: dict[str, float]  # what AP would gain if this kind alone were put right
    images: list[ImageErrors]


def analyse_errors(
    targets: Sequence[Targets],
    detections: Sequence[Detections],
    *,
    iou_threshold: float = 0.5,
    max_detections: int = 100,
    name_errors: Callable[..., tuple[Tensor, Tensor]] = name_errors,
    find_missed: Callable[..., Tensor] = find_missed,
    repairable_errors: Callable[..., Tensor] = repairable_errors,
) -> ErrorAnalysis:
    """Match detections by COCO's rules, then name each error and measure what each kind costs.

    Args:
        targets, detections, max_detections: as for `evaluate_coco`.
        iou_threshold: the least IoU of a hit.
        name_errors, find_missed, repairable_errors: the steps to build on.
    """
    if not BACKGROUND_IOU < iou_threshold <= 1:
        raise ValueError(
            f"the IoU threshold must be above {BACKGROUND_IOU} and at most 1, not {iou_threshold}"
        )
    gt, pred = tabulate(targets, detections)
    require_sound(gt, pred)
    if (gt.crowd | gt.difficult).all():
        raise ValueError("there is no object to find, so there is no AP to explain")

    images = []
    ranked = [_best_of_each_class(found.to("cpu"), max_detections) for found in detections]
    for wanted, found, iou, objects in _match(gt, targets, ranked, iou_threshold):
        kinds, wrong = torch.full_like(objects, HIT), objects < 0
        kinds[wrong], objects[wrong] = name_errors(
            iou[wrong], found.labels[wrong], wanted.labels, BACKGROUND_IOU, iou_threshold
        )
        repairable = repairable_errors(kinds, objects)
        missed = find_missed(kinds, objects, len(wanted))
        images.append(ImageErrors(wanted, found, iou, kinds, objects, repairable, missed))

    ap, *fixed = _aps_with_each_kind_fixed(images)
    counts = torch.cat([image.kinds for image in images]).bincount(minlength=len(KINDS))
    counts[MISSED] = sum(int(image.missed.sum()) for image in images)
    return ErrorAnalysis(
        ap,
        dict(zip(KINDS[1:], counts[1:].tolist(), strict=True)),
        {name: better - ap for name, better in zip(KINDS[1:], fixed, strict=True)},
        images,
    )


def _best_of_each_class(found: Detections, cap: int) -> Detections:
    found = Detections(found.boxes.detach(), found.scores.detach(), found.labels.long())
    found = found[found.scores.argsort(descending=True, stable=True)]
    keep = torch.ones(len(found), dtype=torch.bool)
    for label in found.labels.unique():
        keep[torch.where(found.labels == label)[0][cap:]] = False
    return found[keep]


def _match(
    gt: Table, targets: Sequence[Targets], ranked: Sequence[Detections], threshold: float
) -> Iterator[tuple[Targets, Detections, Tensor, Tensor]]:
    """By image: the objects and detections that count, their IoUs, and each one's object or -1."""
    pred, wanted = Table.of_detections(ranked), ~(gt.crowd | gt.difficult)
    pairs, ((taken,),) = match_greedily(gt, pred, wanted[None], np.array([threshold]))
    matches = np.full(len(pred), -1)
    matches[pairs.pred[taken]] = pairs.gt[taken]
    counted = (matches < 0) | wanted[matches]

    gt_start = pred_start = 0
    for everything, found in zip(targets, ranked, strict=True):
        g = np.arange(gt_start, gt_start := gt_start + len(everything))
        p = np.arange(pred_start, pred_start := pred_start + len(found))
        kept = Targets(everything.boxes, everything.labels.long()).to("cpu")
        kept, found = kept[torch.from_numpy(wanted[g])], found[torch.from_numpy(counted[p])]
        g, p = g[wanted[g]], p[counted[p]]
        objects = np.where(matches[p] < 0, -1, np.searchsorted(g, matches[p]))
        iou = overlap(gt, pred, g[None], p[:, None])
        yield kept, found, torch.from_numpy(iou), torch.from_numpy(objects)


def _aps_with_each_kind_fixed(images: Sequence[ImageErrors]) -> list[float]:
    """One AP for each of `KINDS`. Hits need no fixing, so the first is the AP as it stands."""
    order = torch.cat([i.detections.scores for i in images]).argsort(descending=True, stable=True)
    named, true, kinds, repairable = (
        torch.cat(column)[order].numpy()
        for column in (
            [i.detections.labels for i in images],
            [torch.cat([i.targets.labels, torch.tensor([-1])])[i.objects] for i in images],
            [i.kinds for i in images],
            [i.repairable for i in images],
        )
    )
    gt_labels = torch.cat([i.targets.labels for i in images]).numpy()
    missed = torch.cat([i.missed for i in images]).numpy()

    def class_ap(hits: np.ndarray, count: int) -> float:
        if count == 0:
            return 1.0
        places = np.flatnonzero(hits) + 1
        at_hit = np.zeros(max(count, len(places)) + 1)  # a student's steps may find an object twice
        at_hit[1 : len(places) + 1] = np.arange(1, len(places) + 1) / places
        return sample_envelope(at_hit).mean()

    aps = []
    for kind in range(len(KINDS)):
        hits = (kinds == HIT) | ((kinds == kind) & repairable)
        labels, kept = np.where(hits, true, named), hits | (kinds != kind)
        to_find = gt_labels[~missed] if kind == MISSED else gt_labels
        per_class = [
            class_ap(hits[kept & (labels == label)], int((to_find == label).sum()))
            for label in np.unique(gt_labels)
        ]
        aps.append(float(np.mean(per_class)))
    return aps
