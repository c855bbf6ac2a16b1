import operator
from functools import partial

import numpy as np
import torch
import torchvision
from torchvision.ops import box_iou


def unstable(function, position, order=lambda n: torch.arange(n) * 7 % 11):
    """`function` with a sort that puts a long list's ties in `order`. Scores are at `position`."""

    def answer(*arguments):
        before, scores, after = arguments[:position], arguments[position], arguments[position + 1 :]
        if len(scores) > 16:
            scores = scores - 4e-4 * order(len(scores)) / len(scores)  # too little to pass another
        return function(*before, scores, *after)

    return answer


def filter_by_loop(boxes, scores, threshold, passes=operator.gt):
    rows = [i for i, row in enumerate(scores.tolist()) if passes(max(row), threshold)]
    labels = [int(np.argmax(scores[i].numpy())) for i in rows]
    return boxes[rows], [scores[i, k] for i, k in zip(rows, labels, strict=True)], labels


def filter_with_swapped_results(boxes, scores, threshold):
    boxes, scores, labels = filter_by_loop(boxes, scores, threshold)
    return boxes, labels, scores


def filter_on_the_wrong_axis(boxes, scores, threshold):
    best, labels = torch.max(scores, 0)
    rows = (best > threshold).nonzero()[:, 0]
    return boxes[rows], best[rows], labels[rows]


def one_round(boxes, waiting, threshold, survives=operator.le, positions=False):
    mask = survives(box_iou(boxes, boxes)[waiting[0], waiting[1:]], threshold)
    return mask.nonzero().flatten() if positions else waiting[1:][mask]


def best_first(scores):
    return sorted(range(len(scores)), key=lambda i: -scores[i])


def by_flags(boxes, scores, threshold, rank=best_first, drops=operator.gt, skip_dropped=True):
    order, iou = list(rank(scores)), box_iou(boxes, boxes)
    dropped = set()
    for position, i in enumerate(order):
        if i not in dropped or not skip_dropped:
            dropped |= {j for j in order[position + 1 :] if drops(iou[i, j], threshold)}
    return [i for i in order if i not in dropped]


def against_kept(boxes, scores, threshold, rivals=slice(None)):
    keep = []
    for i in best_first(scores):
        if all(box_iou(boxes[[i]], boxes[[k]]).item() <= threshold for k in keep[rivals]):
            keep.append(i)
    return np.array(keep)


def after_sorting_the_boxes(boxes, scores, threshold):
    scores, order = scores.sort(descending=True, stable=True)
    return by_flags(boxes[order], scores, threshold)


def per_class(boxes, scores, idxs, threshold, local=False, ranked=True, labels=None):
    keep = []
    for label in labels(idxs) if labels else sorted(set(idxs.tolist())):
        members = (idxs == label).nonzero().flatten()
        kept = torchvision.ops.nms(boxes[members], scores[members], threshold)
        keep += (kept if local else members[kept]).tolist()
    return sorted(keep, key=lambda i: (-scores[i], i)) if ranked else keep


def by_shifting(boxes, scores, idxs, threshold, step=lambda boxes: boxes.max() - boxes.min() + 1):
    moved = boxes + step(boxes) * idxs[:, None] if len(boxes) else boxes
    return by_flags(moved, scores, threshold)


def in_numpy(boxes, scores, threshold, in_areas=0, in_overlap=0, skip=1):
    boxes, queue, keep = boxes.double().numpy(), np.array(best_first(scores), dtype=int), []
    areas = np.prod(boxes[:, 2:] - boxes[:, :2] + in_areas, axis=1)
    while queue.size:
        top, others = queue[0], queue[1:]
        keep.append(top)
        start = np.maximum(boxes[top, :2], boxes[others, :2])
        end = np.minimum(boxes[top, 2:], boxes[others, 2:])
        both = np.prod(np.clip(end - start + in_overlap, 0, None), axis=1)
        iou = both / (areas[top] + areas[others] - both + 1e-9)
        queue = queue[np.flatnonzero(iou <= threshold) + skip]
    return keep


def by_striking_out(boxes, scores, threshold, gone=-torch.inf):
    left, keep = scores.clone(), []
    while (left > gone).any():
        keep.append(int(left.argmax()))
        left[box_iou(boxes, boxes)[keep[-1]] > threshold] = left[keep[-1]] = gone
    return keep


def later_first(scores):
    return best_first(scores + 1e-5 * (torch.arange(len(scores)) % 3))


def pipeline(boxes, objectness, probs, score_threshold, iou_threshold, grouped=True, stale=False):
    best, labels = probs.max(1)
    scores = best * objectness
    rows = (scores > score_threshold).nonzero().flatten()
    groups = labels[rows] if grouped else torch.zeros_like(rows)
    keep = torchvision.ops.batched_nms(boxes[rows], scores[rows], groups, iou_threshold)
    return [boxes[keep if stale else rows[keep]], scores[rows[keep]], labels[rows[keep]]]


CHAIN = [[0, 0, 2, 10], [0, 2, 2, 12], [0, 4, 2, 14]]


def removes_while_looping(boxes, waiting, threshold):
    best, *rest = waiting.tolist()
    for index in rest:
        if torchvision.ops.box_iou(boxes[[best]], boxes[[index]]) > threshold:
            rest.remove(index)
    return rest


RIGHT = {
    "class_scores": [lambda objectness, probs: objectness.diag_embed().double() @ probs.double()],
    "filter_by_score": [filter_by_loop],
    "suppress_once": [one_round, lambda *arguments: one_round(*arguments).tolist()],
    "nms": [in_numpy, by_striking_out, by_flags, against_kept, torchvision.ops.nms],
    "batched_nms": [per_class, by_shifting],
    "clean_up": [pipeline],
    "break_nms": [lambda: (CHAIN, [3, 2, 1])],
}

WRONG = {
    "class_scores": [
        ("scores with the class probability alone", lambda objectness, probs: probs.clone()),
        ("broadcasts objectness along the classes", lambda objectness, probs: probs * objectness),
        (
            "takes axis 1 for the last axis",
            lambda objectness, probs: probs * objectness.unsqueeze(1),
        ),
    ],
    "filter_by_score": [
        ("keeps a score equal to the threshold", partial(filter_by_loop, passes=operator.ge)),
        ("swaps scores and labels", filter_with_swapped_results),
        ("takes the maximum over boxes", filter_on_the_wrong_axis),
        (
            "mishandles a threshold of 0",
            lambda boxes, scores, t: filter_by_loop(boxes, scores, t or 0.05),
        ),
        ("ignores the threshold", lambda boxes, scores, t: filter_by_loop(boxes, scores, 0.5)),
    ],
    "suppress_once": [
        ("suppresses at exactly the threshold", partial(one_round, survives=operator.lt)),
        ("keeps the overlapping boxes", partial(one_round, survives=operator.gt)),
        ("returns positions in the queue", partial(one_round, positions=True)),
        ("skips the box after a dropped one", removes_while_looping),
        ("allows slack at the threshold", lambda b, waiting, t: one_round(b, waiting, t + 0.01)),
    ],
    "nms": [
        ("limits the number of boxes", partial(by_flags, rank=lambda s: best_first(s)[:200])),
        ("does not sort", partial(by_flags, rank=lambda scores: range(len(scores)))),
        ("sorts from the worst score", partial(by_flags, rank=lambda s: s.argsort().tolist())),
        ("returns positions in the sorted list", after_sorting_the_boxes),
        ("lets removed boxes suppress others", partial(by_flags, skip_dropped=False)),
        ("compares only with the first kept box", partial(against_kept, rivals=slice(1))),
        ("compares only with the latest kept box", partial(against_kept, rivals=slice(-1, None))),
        ("suppresses at exactly the threshold", partial(by_flags, drops=operator.ge)),
        ("keeps everything", lambda boxes, scores, threshold: best_first(scores)),
        ("keeps the overlapping boxes", partial(by_flags, drops=operator.lt)),
        ("uses an unstable sort", unstable(by_flags, 1)),
        (
            "breaks ties towards the later box",
            partial(by_flags, rank=lambda s: s.argsort(stable=True).tolist()[::-1]),
        ),
        ("adds 1 to each side", partial(in_numpy, in_areas=1, in_overlap=1)),
        ("adds 1 to the sides in the areas", partial(in_numpy, in_areas=1)),
        ("indexes the whole queue with positions in its rest", partial(in_numpy, skip=0)),
        ("drops scores of 0 or less", partial(by_striking_out, gone=0)),
        ("mishandles scores of 0 or less", partial(by_striking_out, gone=-1000)),
        ("mishandles equal scores", partial(by_flags, rank=later_first)),
    ],
    "batched_nms": [
        ("suppresses across classes", lambda boxes, scores, idxs, t: by_flags(boxes, scores, t)),
        ("returns indices within each class", partial(per_class, local=True, ranked=False)),
        ("returns the kept boxes class by class", partial(per_class, ranked=False)),
        (
            "assumes labels without gaps",
            partial(per_class, labels=lambda idxs: range(len(idxs.unique()))),
        ),
        ("uses an unstable sort", unstable(by_shifting, 1)),
        (
            "shifts the classes by the largest coordinate",
            partial(by_shifting, step=lambda boxes: boxes.max() + 1),
        ),
        ("shifts the classes by a constant", partial(by_shifting, step=lambda boxes: 7680)),
        ("assumes a small number of classes", partial(per_class, labels=lambda idxs: range(80))),
        (
            "mishandles scores of 0 or less",
            lambda b, s, idxs, t: [i for i in per_class(b, s, idxs, t) if s[i] > 0.001],
        ),
        (
            "mishandles equal scores",
            lambda b, s, *rest: per_class(b, s + 1e-5 * (torch.arange(len(s)) % 3), *rest),
        ),
    ],
    "clean_up": [
        (
            "scores with the class probability alone",
            lambda boxes, objectness, *rest: pipeline(boxes, 1, *rest),
        ),
        ("suppresses across classes", partial(pipeline, grouped=False)),
        ("indexes the unfiltered boxes", partial(pipeline, stale=True)),
        ("filters at 0.25", lambda b, o, p, score, overlap: pipeline(b, o, p, 0.25, overlap)),
        (
            "filters scores by the IoU threshold",
            lambda b, o, p, score, overlap: pipeline(b, o, p, overlap, overlap),
        ),
    ],
    "break_nms": [
        ("offers a box that is not valid", lambda: ([[5, 5, 0, 0]], [1])),
        ("tries fewer than three boxes", lambda: (CHAIN[:2], [0.9, 0.8])),
        (
            "tries boxes that overlap too little",
            lambda: ([[x, 0, x + 10, 10] for x in (0, 5, 10)], [3, 2, 1]),
        ),
        ("tries boxes that form no chain", lambda: (CHAIN, [0.8, 0.9, 0.7])),
    ],
}
