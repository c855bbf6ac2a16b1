"""Answers to chapter 16, as students write them."""

from collections import Counter
from functools import partial

import numpy as np
import torch

from course_lib.metrics.errors import BACKGROUND, BOTH, CLASS, DUPLICATE, HIT, LOCALISATION


def hold(groups, count, arrange=sorted, enough=lambda held, size, count: held >= count):
    sizes, chosen, held = Counter(groups.tolist()), [], 0
    for group in arrange(sizes):
        if enough(held, sizes[group], count):
            break
        chosen.append(group)
        held += sizes[group]
    return [group in chosen for group in groups.tolist()]


def scaled(boxes, sizes, image_size, side=max):
    result = boxes.clone()
    for row, (height, width) in enumerate(sizes.tolist()):
        result[row] *= image_size / side(height, width)
    return result


def interval(first, second, coverage):
    return np.percentile((second - first).numpy(), [50 - 50 * coverage, 50 + 50 * coverage])


def named(iou, pred_labels, gt_labels, low, high, order="LCDB", reaches=lambda a, b: a >= b):
    kinds, objects = [], []
    for row, label in zip(iou.tolist(), pred_labels.tolist(), strict=True):
        best = {True: (0, -1), False: (0, -1)}
        for index, truth in enumerate(gt_labels.tolist()):
            if row[index] > best[truth == label][0]:
                best[truth == label] = row[index], index
        (own, mine), (other, theirs) = best[True], best[False]
        rules = {
            "L": (reaches(own, low) and not reaches(own, high), LOCALISATION, mine),
            "C": (reaches(other, high), CLASS, theirs),
            "D": (reaches(own, high), DUPLICATE, mine),
            "B": (reaches(other, low), BOTH, theirs),
            "b": (reaches(other, low) and not reaches(other, high), BOTH, theirs),
        }
        fitting = [rules[letter][1:] for letter in order if rules[letter][0]]
        kind, about = fitting[0] if fitting else (BACKGROUND, -1)
        kinds.append(kind)
        objects.append(about)
    return kinds, objects


def missed(kinds, objects, count, excuses=(HIT, CLASS, LOCALISATION)):
    seen = {int(about) for kind, about in zip(kinds, objects, strict=True) if kind in excuses}
    return [index not in seen for index in range(count)]


def crossed_off(kinds, objects, count):
    result = [True] * count
    for about in objects:
        result[about] = False
    return result


def repairs(kinds, objects):
    result = torch.zeros_like(kinds, dtype=torch.bool)
    for about in objects.unique():
        mine = objects == about
        tries = (mine & ((kinds == CLASS) | (kinds == LOCALISATION))).nonzero()
        if len(tries) and HIT not in kinds[mine]:
            result[tries[0]] = True
    return result


def repairs_in_one_pass(kinds, objects):
    result, done = [], []
    for kind, about in zip(kinds.tolist(), objects.tolist(), strict=True):
        result.append(kind in (CLASS, LOCALISATION) and about not in done)
        if kind == HIT or result[-1]:
            done.append(about)
    return result


def repairs_marking_all(kinds, objects):
    result, done = [], set(objects[kinds == HIT].tolist())
    for kind, about in zip(kinds.tolist(), objects.tolist(), strict=True):
        result.append(kind in (CLASS, LOCALISATION) and about not in done)
        done.add(about)
    return result


def named_after_own(iou, pred_labels, gt_labels, low, high):
    kinds, objects = named(iou, pred_labels, gt_labels, low, high)
    for row, kind in enumerate(kinds):
        if kind != BACKGROUND:
            objects[row] = int((iou[row] * (gt_labels == pred_labels[row])).argmax())
    return kinds, objects


def hold_then_test(groups, count):
    return hold(groups, count, enough=lambda held, size, count: 0 < held >= count)


def interval_by_index(first, second, coverage):
    gains, tail = sorted((second - first).tolist()), (1 - coverage) / 2
    return gains[int(tail * len(gains))], gains[int((1 - tail) * len(gains))]


def named_from_the_end(iou, pred_labels, gt_labels, low, high):
    kinds, objects = named(iou.flip(1), pred_labels, gt_labels.flip(0), low, high)
    return kinds, [about if about < 0 else len(gt_labels) - 1 - about for about in objects]


RIGHT = {
    "hold_out_groups": [hold, lambda g, count: (g[None] < g[:, None]).sum(1) < count],
    "boxes_as_seen": [
        scaled,
        lambda b, sizes, side: b.double().numpy() * side / sizes.numpy().max(1)[:, None],
    ],
    "paired_interval": [interval],
    "name_errors": [named],
    "find_missed": [missed],
    "repairable_errors": [repairs],
    "break_counting": [
        lambda: [BACKGROUND, HIT, DUPLICATE, DUPLICATE],
        lambda: torch.tensor([HIT, DUPLICATE, HIT, BACKGROUND]),
    ],
}

WRONG = {
    "hold_out_groups": [
        ("takes groups as they appear", partial(hold, arrange=list)),
        ("stops short of the count", partial(hold, enough=lambda n, size, c: n + size > c)),
        ("goes on when the count is met", partial(hold, enough=lambda n, size, c: n > c)),
        ("holds a group when none is asked for", hold_then_test),
        (
            "does not hold every image when too many are asked for",
            partial(hold, arrange=lambda ids: sorted(ids)[:-1]),
        ),
        ("assumes positive ids", partial(hold, arrange=lambda ids: range(max(ids) + 1))),
    ],
    "boxes_as_seen": [
        ("resizes the shorter side", partial(scaled, side=min)),
        ("always resizes the width", partial(scaled, side=lambda height, width: width)),
        ("uses one factor for all images", lambda b, sizes, side: b * side / sizes.max()),
        ("clips the boxes", lambda b, sizes, side: scaled(b, sizes, side).clamp(0, side)),
        (
            "lines the factors up with the coordinates",
            lambda b, sizes, side: b * side / sizes.amax(1),
        ),
    ],
    "paired_interval": [
        ("counts equal gains once", lambda a, b, coverage: interval(0, (b - a).unique(), coverage)),
        ("subtracts the wrong way round", lambda a, b, c: interval(b, a, c)),
        ("cuts the whole remainder from each end", lambda a, b, c: np.quantile(b - a, [1 - c, c])),
        ("does not interpolate", interval_by_index),
        ("rounds the ends", lambda *given: interval(*given).round(3)),
        ("always covers 95%", lambda a, b, c: interval(a, b, 0.95)),
    ],
    "name_errors": [
        ("tests the class before the box", partial(named, order="CLDB")),
        ("tests for a duplicate before the class", partial(named, order="DLCB")),
        ("lets a later rule overwrite an earlier one", partial(named, order="bDCL")),
        ("has no kind for both", partial(named, order="LCD")),
        ("blames an object of its own class", named_after_own),
        ("mistakes an overlap on a threshold", partial(named, reaches=lambda a, b: a > b)),
        ("ignores the thresholds", lambda iou, p, g, low, high: named(iou, p, g, 0.1, 0.5)),
        ("compares with a tolerance", partial(named, reaches=lambda a, b: a >= b - 1e-3)),
        ("gives a tie to the later object", named_from_the_end),
        (
            "mishandles an image without objects",
            lambda iou, *rest: named(iou, *rest) if iou.numel() else ([], []),
        ),
        ("returns floats", lambda *given: tuple(map(torch.Tensor, named(*given)))),
    ],
    "find_missed": [
        ("counts every object without a hit", partial(missed, excuses=[HIT])),
        ("lets any error excuse its object", partial(missed, excuses=range(6))),
        ("-1 indexes the last object", crossed_off),
        (
            "lets a duplicate excuse its object",
            partial(missed, excuses=[HIT, CLASS, LOCALISATION, DUPLICATE]),
        ),
    ],
    "repairable_errors": [
        ("overlooks a hit lower in the ranking", repairs_in_one_pass),
        ("lets any error take an object", repairs_marking_all),
        (
            "repairs several errors for one object",
            lambda k, o: ((k == CLASS) | (k == LOCALISATION)) & ~torch.isin(o, o[k == HIT]),
        ),
        ("takes object 0 for none", lambda k, o: repairs(k, o) & (o > 0)),
    ],
    "break_counting": [
        ("offers input outside the contract", lambda: [DUPLICATE, HIT, BACKGROUND, BACKGROUND]),
        ("tries kinds that cost the same", lambda: [HIT, DUPLICATE, DUPLICATE, BACKGROUND]),
        ("makes the commoner kind the costlier", lambda: [BACKGROUND, BACKGROUND, HIT, DUPLICATE]),
    ],
}
