from functools import partial
from itertools import accumulate

import numpy as np
import torch
import torchvision

from tests.exercises.answers.ch02_nms import unstable


def devkit(boxes, scores, images, truths, truth_images, threshold, bug=None):
    """Matching in the manner of VOC's NumPy code: a table of flags, and a search for the best."""
    overlaps = torchvision.ops.box_iou(boxes, truths).numpy()
    order = np.argsort(-scores.numpy(), kind="stable")
    if bug in ("ascending", "reversed"):
        order = np.argsort(scores.numpy(), kind="stable")[:: 1 if bug == "ascending" else -1]
    if bug == "unsorted":
        order = np.arange(len(scores))
    used, tp = np.zeros(len(truths), dtype=bool), np.zeros(len(boxes))
    for rank, d in enumerate(order):
        best, most = None, 0
        for g in range(len(truths)):
            elsewhere = truth_images[g] != images[d] and bug != "images"
            if not elsewhere and not (bug == "coco" and used[g]) and overlaps[d, g] > most:
                best, most = g, overlaps[d, g]
        if best is None:
            continue
        if (most > threshold if bug == ">" else most >= threshold) and not used[best]:
            tp[d if bug == "index" else rank] = 1
            used[best] = bug != "forgets"
        if bug == "always claims":
            used[best] = True
    return tp


def match_with_pairs(boxes, scores, images, truths, truth_images, threshold, per_image=True):
    seen, hits = [], []
    for d in sorted(range(len(boxes)), key=lambda d: -scores[d]):
        iou = torchvision.ops.box_iou(boxes[d : d + 1], truths[truth_images == images[d]])[0]
        if len(iou) == 0 or iou.max() < threshold:
            hits.append(False)
            continue
        key = (images[d].item() if per_image else 0, iou.argmax().item())
        hits.append(key not in seen)
        seen.append(key)
    return hits


def objects_choose(boxes, scores, images, truths, truth_images, threshold):
    hits = torch.zeros(len(boxes), dtype=torch.bool)
    iou = torchvision.ops.box_iou(truths, boxes) * (truth_images[:, None] == images)
    for row in iou if len(boxes) else []:
        hits[row.argmax()] |= row.max() >= threshold
    return hits[scores.argsort(descending=True, stable=True)]


def curve(hits, total):
    tp, fp = np.cumsum(np.asarray(hits) == 1), np.cumsum(np.asarray(hits) == 0)
    return tp / np.maximum(tp + fp, 1e-12), tp / total


def curve_in_lists(hits, total):
    found = list(accumulate(int(hit) for hit in hits))
    return [n / (i + 1) for i, n in enumerate(found)], [n / total for n in found]


def smooth(p, backwards=True):
    steps = range(len(p) - 1)
    for i in reversed(steps) if backwards else steps:
        p[i] = max(p[i], p[i + 1])
    return p


def area(p, r, envelope=True, least=0):
    p, r = np.concatenate([[0], p, [0]]), np.concatenate([[0], r, [1]])
    p = smooth(p) if envelope else p
    rises = np.flatnonzero(np.diff(r) > least)
    return np.sum((r[rises + 1] - r[rises]) * p[rises + 1])


def samples(p, r, n, pick=max, slack=1e-6, empty=(0,)):
    values = []
    for i in range(n):
        reached = [float(a) for a, b in zip(p, r, strict=True) if b + slack >= i / (n - 1)]
        values += [pick(reached)] if reached else empty
    return np.mean(values) if values else 0


def samples_by_search(p, r, n):
    heights = np.append(smooth(p.numpy().copy()), 0)
    return heights[np.searchsorted(r.numpy() + 1e-6, np.linspace(0, 1, n))].mean()


def mean_ap(boxes, scores, labels, images, truths, kinds, truth_images, threshold, bug=None):
    aps = []
    for k in set(kinds.tolist()) | (set(labels.tolist()) if bug == "union" else set()):
        mine = (labels == k) & (scores >= (0.001 if bug == "cut" else -np.inf))
        theirs = kinds >= 0 if bug == "all truths" else kinds == k
        if bug == "continue" and not mine.any():
            continue
        found = boxes[mine], scores[mine], images[mine]
        hits = devkit(*found, truths[theirs], truth_images[theirs], threshold)
        total = {"len": len(truths), "hits": hits.sum()}.get(bug, (kinds == k).sum().item())
        aps.append(area(*curve(hits, total)) if total else 0)
    return np.mean(aps) if aps else 0


def mean_over_images(boxes, scores, labels, images, truths, kinds, truth_images, threshold):
    aps = []
    for image in truth_images.unique():
        found = [column[images == image] for column in (boxes, scores, labels, images)]
        there = [column[truth_images == image] for column in (truths, kinds, truth_images)]
        aps.append(mean_ap(*found, *there, threshold))
    return np.mean(aps) if aps else 0


def one_ranking(boxes, scores, labels, images, truths, kinds, truth_images, threshold):
    hits = devkit(boxes, scores, images, truths, truth_images, threshold)
    return area(*curve(hits, max(1, len(truths))))


def only_confident(boxes, scores, *rest):
    return devkit(boxes, scores, *rest) * (scores.sort(descending=True).values.numpy() > 0.05)


def samples_without_slack(p, r, n):
    return np.mean(
        [np.max(p.numpy(), where=r.numpy() >= x, initial=0) for x in np.linspace(0, 1, n)]
    )


def of_classes(wanted):
    def answer(boxes, scores, labels, images, truths, kinds, truth_images, threshold):
        objects = (column[wanted(kinds)] for column in (truths, kinds, truth_images))
        return mean_ap(boxes, scores, labels, images, *objects, threshold)

    return answer


def mean_ap_of_the_best_hundred(*arguments):
    top = arguments[1].argsort(descending=True, stable=True)[:100]
    return mean_ap(*(column[top] for column in arguments[:4]), *arguments[4:])


def samples_at(precision, recall, levels):
    return np.mean([max(precision[recall >= t - 1e-6].tolist(), default=0) for t in levels])


def samples_nearest(precision, recall, count):
    picks = [int((recall - t).abs().argmin()) for t in np.linspace(0, 1, count) if len(recall)]
    return sum(precision[i:].max() for i in picks) / count


RIGHT = {
    "match_detections": [devkit, match_with_pairs],
    "precision_recall": [curve, curve_in_lists],
    "precision_envelope": [
        lambda p: smooth(p.clone()),
        lambda p: [p[i:].max() for i in range(len(p))],
    ],
    "average_precision": [area],
    "sampled_average_precision": [samples, samples_by_search],
    "mean_average_precision": [mean_ap],
    "break_ap": [lambda: ([0, 1, 1, 1], 3), lambda: (torch.tensor([0, 1, 0, 1, 1]).bool(), 5)],
}

WRONG = {
    "match_detections": [
        ("counts duplicates as true positives", partial(devkit, bug="forgets")),
        ("matches across images", partial(devkit, bug="images")),
        ("confuses the objects of different images", partial(match_with_pairs, per_image=False)),
        ("does not sort by score", partial(devkit, bug="unsorted")),
        ("starts from the worst score", partial(devkit, bug="ascending")),
        ("puts the later of equal scores first", partial(devkit, bug="reversed")),
        ("answers in the order of the input", partial(devkit, bug="index")),
        ("gives each object to the best overlap", objects_choose),
        ("lets a miss claim an object", partial(devkit, bug="always claims")),
        ("falls back on a second choice", partial(devkit, bug="coco")),
        ("rejects an IoU at the threshold", partial(devkit, bug=">")),
        ("ignores the threshold", lambda *arguments: devkit(*arguments[:-1], 0.5)),
        ("uses an unstable sort", unstable(devkit, 1)),
        (
            "allows slack at the threshold",
            lambda *arguments: devkit(*arguments[:-1], arguments[-1] - 0.005),
        ),
        ("mishandles scores of 0 or less", only_confident),
        (
            "mishandles a class with no objects",
            lambda *given: devkit(*given) if len(given[3]) else [True, True],
        ),
        (
            "mishandles equal scores",
            lambda b, s, *rest: devkit(b, s + 1e-5 * (torch.arange(len(s)) % 3), *rest),
        ),
    ],
    "precision_recall": [
        ("recall ignores missed objects", lambda hits, n: curve(hits, hits.sum().item())),
        ("swaps precision and recall", lambda hits, n: curve_in_lists(hits, n)[::-1]),
        (
            "divides by all the detections",
            lambda hits, n: (curve(hits, len(hits))[1], curve(hits, n)[1]),
        ),
    ],
    "precision_envelope": [
        ("looks at earlier points", lambda p: np.maximum.accumulate(p.numpy())),
        ("looks only one point ahead", lambda p: smooth(p.tolist(), backwards=False)),
        ("leaves the result reversed", lambda p: list(accumulate(reversed(p.tolist()), max))),
        ("changes its input", smooth),
    ],
    "average_precision": [
        ("omits the envelope", partial(area, envelope=False)),
        ("gives 11-point AP", partial(samples, n=11)),
        ("gives 101-point AP", partial(samples, n=101)),
        ("drops the first rectangle", lambda p, r: area(p, r - r[:1])),
        ("uses trapezoids under the envelope", lambda p, r: torch.trapezoid(smooth(p.clone()), r)),
        ("averages over detections", lambda p, r: smooth(p.clone()).mean()),
        ("ignores small rises in recall", partial(area, least=1e-3)),
        (
            "assumes one detection between points",
            lambda p, r: torch.trapezoid(*map(torch.tensor, (smooth(np.r_[1, p]), np.r_[0, r]))),
        ),
    ],
    "sampled_average_precision": [
        ("rounds the levels", lambda p, r, n: samples_at(p, r, np.linspace(0, 1, n).round(2))),
        ("takes the smoothed precision at the nearest recall", samples_nearest),
        ("omits the envelope", partial(samples, pick=lambda reached: reached[0])),
        ("skips the levels that are never reached", partial(samples, empty=())),
        ("needs recall to pass the level", partial(samples, slack=-1e-7)),
        ("always takes 11 points", lambda p, r, n: samples(p, r, 11)),
        ("gives all-point AP", lambda p, r, n: area(p, r)),
        ("allows too little for rounding", samples_without_slack),
        ("allows too little for rounding", partial(samples, slack=1e-7)),
        ("allows too much for rounding", partial(samples, slack=1e-4)),
    ],
    "mean_average_precision": [
        ("limits the number of detections", mean_ap_of_the_best_hundred),
        ("pools the classes", one_ranking),
        ("matches across classes", partial(mean_ap, bug="all truths")),
        ("averages the APs of single images", mean_over_images),
        ("skips a class with no detections", partial(mean_ap, bug="continue")),
        ("counts a class with no objects", partial(mean_ap, bug="union")),
        ("drops low scores", partial(mean_ap, bug="cut")),
        ("divides recall by the objects of all classes", partial(mean_ap, bug="len")),
        ("recall ignores missed objects", partial(mean_ap, bug="hits")),
        ("takes class 0 for background", of_classes(lambda kinds: kinds > 0)),
        ("assumes a small number of classes", of_classes(lambda kinds: kinds < 80)),
        (
            "mishandles a data set with no objects",
            lambda *given: mean_ap(*given) if len(given[4]) else 1,
        ),
    ],
    "break_ap": [
        ("offers more hits than objects", lambda: ([True, True], 1)),
        ("offers more hits than objects", lambda: ([], 0)),
        ("tries a ranking that needs no envelope", lambda: ([True, False, True], 2)),
        ("tries a dip that one step fills", lambda: ([True, False, False, True, True], 4)),
    ],
}
