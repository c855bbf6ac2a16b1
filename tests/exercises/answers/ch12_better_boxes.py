import math
from functools import partial

import numpy as np
import torch
import torchvision.ops as tv

from course_lib.ops import decay_factors
from course_lib.ops.losses import paired_areas, reduce_loss


def areas(a, b, floor=0, shared=1, hull=True):
    ax1, ay1, ax2, ay2 = a.unbind(-1)
    bx1, by1, bx2, by2 = b.unbind(-1)
    w = (ax2.clamp(max=bx2) - ax1.clamp(min=bx1)).clamp(min=floor)
    h = (ay2.clamp(max=by2) - ay1.clamp(min=by1)).clamp(min=floor)
    first, second = (ax2 - ax1) * (ay2 - ay1), (bx2 - bx1) * (by2 - by1)
    around = (ax2.max(bx2) - ax1.min(bx1)) * (ay2.max(by2) - ay1.min(by1))
    return w * h, first + second - shared * w * h, around if hull else first.max(second)


def giou(a, b, reduction="none", eps=1e-7, penalty=lambda i, u, c, eps: (c - u) / (c + eps)):
    i, u, c = areas(a, b)
    return reduce_loss(1 - i / (u + eps) + penalty(i, u, c, eps), reduction)


def giou_by_clamping(a, b, reduction="none", eps=1e-7):
    i, u, c = paired_areas(a.double(), b.double())
    return reduce_loss(2 - i / u.clamp(min=eps) - u / c.clamp(min=eps), reduction)


def centre(x):
    return (x[..., :2] + x[..., 2:]) / 2


def diou(a, b, reduction="none", eps=1e-7, point=centre, scale=lambda w, h: w * w + h * h, axis=-1):
    corners = torch.cat([a, b], -1)
    w, h = (corners[..., k::2].amax(-1) - corners[..., k::2].amin(-1) for k in (0, 1))
    distance = ((point(a) - point(b)) ** 2).sum(axis)
    return giou(a, b, reduction, eps, lambda *_: distance / (scale(w, h) + eps))


def ciou(
    a, b, reduction="none", eps=1e-7, weight=torch.detach, shape=torch.clone, angle=torch.atan
):
    i, u, _ = areas(a, b)
    (wa, ha), (wb, hb) = ((x[..., 2:] - x[..., :2]).unbind(-1) for x in (a, b))
    v = (2 / math.pi * (angle(wb / hb) - angle(wa / ha))) ** 2
    return reduce_loss(diou(a, b) + weight(v / (1 - i / u + v + eps)) * shape(v), reduction)


def with_eps(loss, change):
    return lambda a, b, reduction="none", eps=1e-7: loss(a, b, reduction, change(eps))


def areas_by_columns(a, b):
    inner = (torch.min(a[:, 2:], b[:, 2:]) - torch.max(a[:, :2], b[:, :2])).relu().prod(1)
    outer = (torch.max(a[:, 2:], b[:, 2:]) - torch.min(a[:, :2], b[:, :2])).prod(1)
    return inner, sum((x[:, 2:] - x[:, :2]).prod(1) for x in (a, b)) - inner, outer


def decay(iou, method, limit, sigma, gate=np.greater, power=2):
    iou = iou.numpy()
    return 1 - iou * gate(iou, limit) if method == "linear" else np.exp(-(iou**power) / sigma)


def soft(boxes, scores, method, *, iou_threshold, sigma, score_threshold, again=True, old=False):
    queue = sorted(enumerate(scores.tolist()), key=lambda item: -item[1])
    table = decay_factors(tv.box_iou(boxes, boxes), method, iou_threshold, sigma).tolist()
    done = []
    while queue := [item for item in queue if item[1] > score_threshold]:
        if again:
            queue.sort(key=lambda item: (-item[1], item[0]) if again is True else -item[1])
        done.append(queue.pop(0))
        queue = [(k, score * table[done[-1][0]][k]) for k, score in queue]
    return [k for k, _ in done], [float(scores[k]) if old else score for k, score in done]


def soft_by_swapping(boxes, scores, method, *, iou_threshold, sigma, score_threshold):
    table = decay_factors(tv.box_iou(boxes, boxes), method, iou_threshold, sigma)
    now, order = scores.clone(), torch.arange(len(scores))
    for i in range(len(order)):
        j = i + int(now[order[i:]].argmax())
        order[[i, j]] = order[[j, i]]
        if now[order[i]] > score_threshold:
            now[order[i + 1 :]] *= table[order[i], order[i + 1 :]]
    keep = order[now[order] > score_threshold]
    return keep, now[keep]


def soft_after_sorting(boxes, scores, method, **limits):
    order = torch.argsort(-scores, stable=True)
    return soft(boxes[order], scores[order], method, **limits)


def matrix(boxes, scores, method, sigma, view=(-1, 1), unsort=True, eps=0, vanished=1.0):
    if not len(scores):
        return []
    ranked, order = scores.sort(descending=True, stable=True)
    iou = torch.triu(tv.box_iou(boxes[order], boxes[order]), 1)
    most = iou.max(0).values.view(view) if view else torch.zeros(1)
    above, below = (decay_factors(x, method, 0, sigma) + eps for x in (iou, most))
    lowered = ranked * (above / below).nan_to_num(vanished, posinf=1).min(0).values
    return torch.zeros_like(scores).scatter(0, order, lowered) if unsort else lowered


def matrix_unstably(boxes, scores, *rest):
    order = torch.arange(len(scores)) * (7 if len(scores) > 16 else 1) % max(1, len(scores))
    return torch.as_tensor(matrix(boxes[order], scores[order], *rest))[order.argsort()]


def row(*lefts):
    return [[x, 0, x + 10, 5] for x in lefts]


def clipping(function):
    return lambda a, b, *rest: function(a.clamp(min=0), b.clamp(min=0), *rest)


def with_fixed_corner(function):
    return lambda a, *rest: function(torch.cat([a[..., :2].detach(), a[..., 2:]], -1), *rest)


def by_rows(loss):
    def reduced(a, b, reduction="none", eps=1e-7):
        if reduction == "mean":
            return loss(a, b, "sum", eps) / len(a)
        return loss(a, b, reduction, eps)

    return reduced


def diou_by_roots(a, b, reduction="none", eps=1e-7):
    distance = (centre(a) - centre(b)).square().sum(-1).sqrt()
    sides = torch.max(a, b)[..., 2:] - torch.min(a, b)[..., :2]
    return giou(a, b, reduction, eps, lambda *_: distance**2 / ((sides**2).sum(-1) + eps))


def ciou_with_bare_alpha(a, b, reduction="none", eps=1e-7):
    return ciou(a, b, reduction, eps if eps > 1e-7 else 0)


def ciou_on_coarse_diou(a, b, reduction="none", eps=1e-7):
    return reduce_loss(ciou(a, b, eps=eps) - diou(a, b) + diou(a, b, eps=1e-3), reduction)


def matrix_ascending(boxes, scores, *rest):
    return -torch.as_tensor(matrix(boxes, -scores, *rest))


RIGHT = {
    "paired_areas": [areas, lambda a, b: list(areas(a, b))],
    "generalized_box_iou_loss": [giou, giou_by_clamping, tv.generalized_box_iou_loss],
    "distance_box_iou_loss": [diou, tv.distance_box_iou_loss],
    "complete_box_iou_loss": [ciou, with_eps(ciou, lambda eps: 1e-9), tv.complete_box_iou_loss],
    "decay_factors": [decay],
    "soft_nms": [soft],
    "matrix_nms": [matrix],
    "break_soft_nms": [
        lambda: (torch.tensor(row(3, 0, 0, 1)), np.array([0.5, 1, 0.9, 0.8])),
        lambda: (np.array(row(0, 1, 1, 4)) / 1000 - 1, [1, 1, 1, 1]),
    ],
}

WRONG = {
    "paired_areas": [
        ("overlap not clamped", partial(areas, floor=-math.inf)),
        ("union counts the overlap twice", partial(areas, shared=0)),
        ("takes the larger box for the enclosing one", partial(areas, hull=False)),
        ("takes axis 1 for the last axis", areas_by_columns),
        (
            "is cut off from the gradient",
            lambda a, b: tuple(torch.tensor(x.tolist()) for x in areas(a, b)),
        ),
        ("clips the boxes at 0", clipping(areas)),
        ("loses part of the gradient", with_fixed_corner(areas)),
        ("keeps the overlap from being 0", partial(areas, floor=1e-3)),
        (
            "keeps the areas from being small",
            lambda a, b: (areas(a, b)[0], *(area.clamp(min=1) for area in areas(a, b)[1:])),
        ),
    ],
    "generalized_box_iou_loss": [
        ("penalty has the wrong sign", partial(giou, penalty=lambda i, u, c, e: (u - c) / (c + e))),
        (
            "penalty is divided by the union",
            partial(giou, penalty=lambda i, u, c, e: (c - u) / (u + e)),
        ),
        ("returns the measure and not the loss", lambda *given: 1 - giou(*given)),
        ("divides by zero", partial(giou, penalty=lambda i, u, c, e: 1 - u / c)),
        ("subtracts eps", with_eps(giou, lambda eps: -eps)),
        ("ignores the reduction", lambda a, b, *rest: giou(a, b)),
        ("is cut off from the gradient", lambda *given: giou(*given).tolist()),
        ("is too coarse for small boxes", with_eps(giou, lambda eps: max(eps, 1e-3))),
        ("clips the boxes at 0", clipping(giou)),
        ("takes the mean over one axis", by_rows(giou)),
        ("loses part of the gradient", with_fixed_corner(giou)),
        ("ignores eps", with_eps(giou, lambda eps: 1e-7)),
    ],
    "distance_box_iou_loss": [
        ("penalty has the wrong sign", partial(diou, scale=lambda w, h: -w * w - h * h)),
        ("takes axis 1 for the last axis", partial(diou, axis=1)),
        ("divides by the enclosing area", partial(diou, scale=torch.mul)),
        ("measures between corners", partial(diou, point=lambda x: x[..., :2])),
        ("does not halve the centres", partial(diou, point=lambda x: x[..., :2] + x[..., 2:])),
        ("is too coarse for small boxes", with_eps(diou, lambda eps: max(eps, 1e-3))),
        ("clips the boxes at 0", clipping(diou)),
        ("takes the mean over one axis", by_rows(diou)),
        ("loses part of the gradient", with_fixed_corner(diou)),
        ("ignores eps", with_eps(diou, lambda eps: 1e-7)),
        ("takes a root at 0", diou_by_roots),
    ],
    "complete_box_iou_loss": [
        ("lets the gradient flow through alpha", partial(ciou, weight=torch.clone)),
        ("detaches v as well", partial(ciou, shape=torch.detach)),
        ("leaves out alpha", partial(ciou, weight=torch.ones_like)),
        ("compares ratios and not angles", partial(ciou, angle=torch.clone)),
        ("divides by zero", with_eps(ciou, lambda eps: 0)),
        (
            "is too coarse for small boxes",
            ciou_on_coarse_diou,
        ),
        ("clips the boxes at 0", clipping(tv.complete_box_iou_loss)),
        ("takes the mean over one axis", by_rows(tv.complete_box_iou_loss)),
        ("loses part of the gradient", with_fixed_corner(tv.complete_box_iou_loss)),
        ("divides 0 by 0 for identical boxes", ciou_with_bare_alpha),
    ],
    "decay_factors": [
        ("uses >= at the threshold", partial(decay, gate=np.greater_equal)),
        ("linear decay has no threshold", partial(decay, gate=lambda iou, limit: 1)),
        ("does not square the IoU", partial(decay, power=1)),
        ("divides by 2 sigma squared", lambda iou, m, t, sigma: decay(iou, m, t, 2 * sigma**2)),
        ("compares with a tolerance", partial(decay, gate=lambda iou, limit: iou > limit + 1e-3)),
        ("always uses a sigma of 0.5", lambda iou, m, t, sigma: decay(iou, m, t, 0.5)),
    ],
    "soft_nms": [
        ("does not rank again after a decay", partial(soft, again=False)),
        ("settles a tie by the earlier ranking", partial(soft, again="by score alone")),
        ("reorders a tie by swapping", soft_by_swapping),
        ("returns the first scores", partial(soft, old=True)),
        ("returns positions in the sorted list", soft_after_sorting),
        ("never drops a box", lambda *a, **limits: soft(*a, **limits | {"score_threshold": -1})),
        (
            "takes 1 for the highest score",
            lambda b, s, m, **limits: soft(b, s.clamp(0, 1), m, **limits),
        ),
        (
            "always drops at 0.001",
            lambda *a, **limits: soft(*a, **limits | {"score_threshold": 0.001}),
        ),
    ],
    "matrix_nms": [
        ("lets a copy suppress at full strength", partial(matrix, view=None)),
        ("leaves the scores in ranked order", partial(matrix, unsort=False)),
        ("uses an unstable sort", matrix_unstably),
        ("divides by zero", partial(matrix, vanished=math.nan)),
        ("guards the division with an epsilon or a clamp", partial(matrix, eps=1e-12)),
        ("takes 1 for the highest score", lambda *given: np.clip(matrix(*given), 0, 1)),
        ("ranks the worst box first", matrix_ascending),
        ("cancels every decay", partial(matrix, view=(-1,))),
    ],
    "break_soft_nms": [
        ("offers a box that is not valid", lambda: ([[4, 2, 0, 0]], [0.5])),
        ("tries boxes whose order never changes", lambda: (row(0, 1), [0.9, 0.8])),
        ("tries too few boxes", lambda: (row(0, 1, 4), [0.9, 0.8, 0.7])),
        (
            "tries a change of order that costs nothing",
            lambda: (row(0, 1, 4, 40), [0.9, 0.8, 0.7, 0.45]),
        ),
        ("offers scores outside the contract", lambda: (row(0, 1, 1, 4), [9, 8, 7, 6])),
    ],
}
