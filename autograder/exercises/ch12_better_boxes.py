"""Chapter 12: the IoU losses, Soft-NMS and Matrix NMS."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from autograder.checks.batches import BATCH, must_take_batches, two_images
from autograder.checks.comparing import as_array, as_parts, show
from autograder.checks.counterexamples import INSIDE_OUT, offered_boxes
from autograder.checks.draws import MANY_TIES, Draw
from autograder.checks.exercise import (
    Case,
    Data,
    Exercise,
    Failure,
    Function,
    Mistake,
    Wrong,
    flawed,
)
from autograder.checks.gradients import SeveralLosses, WithGradients, cut_off
from autograder.checks.slips import works_in_place
from autograder.checks.symptoms import (
    LOSES_A_SLOPE,
    Results,
    Symptom,
    agree,
    anything,
    not_finite,
    other_values,
    with_symptoms,
)
from autograder.checks.ties import TIED, must_sort_stably
from course_lib import ops
from course_lib.ops import box_iou
from course_lib.ops.losses import paired_areas, reduce_loss

_NO_AREA, _IDENTICAL = "two boxes with no area", "identical boxes"
_SMALL, _NEGATIVE = "boxes in fractions of an image", "boxes beyond the top-left corner"
_LARGE_EPS, _MEAN_OF_A_BATCH = "a large eps", "the mean of a batch"
_CLIPS = Symptom(
    (_NEGATIVE,),
    "clips the boxes at 0",
    "Only boxes with negative coordinates go wrong, and a prediction may well have them. "
    "Which of your steps takes 0 for the least coordinate?",
    anything,
)
_TOO_COARSE = Symptom(
    (_SMALL,),
    "is too coarse for small boxes",
    "Boxes in pixels are right, but those whose sides are below 1 are not. Does a clamp at 1, "
    "or an epsilon of your own, swamp them?",
)


def _pairs(draw: Draw, count: int) -> dict[str, Tensor]:
    # The half keeps every edge clear of the other box's edges, where the gradient has a kink.
    return {"boxes1": draw.boxes(count, spread=6), "boxes2": draw.boxes(count, spread=6) + 0.5}


def _pair_cases(draw: Draw) -> Iterator[Case]:
    layouts = {
        "overlapping corners": ((0, 0, 4, 2), (1, 1, 7, 6)),
        "a cross": ((0, 2, 9, 4), (3, 0, 5, 7)),
        "the first box inside the second": ((1, 1, 3, 4), (0, 0, 9, 5)),
        "the second box inside the first": ((0, 0, 9, 5), (5, 1, 8, 2)),
        "boxes apart vertically": ((0, 0, 4, 2), (1, 4, 6, 7)),
        "boxes apart diagonally": ((6, 3, 9, 7), (0, 0, 4, 2)),
        "boxes far apart": ((0, 0, 4, 2), (30, 12, 33, 19)),
        "a close fit": ((0, 2, 14, 10), (2, 0, 11, 11)),
        _IDENTICAL: ((0, 0, 5, 3), (0, 0, 5, 3)),
    }
    for name, layout in layouts.items():
        boxes1, boxes2 = draw.place(*layout).split(1)
        yield Case(name, boxes1=boxes1, boxes2=boxes2)
    boxes1, boxes2 = (draw.place((0, 2, 12, 6), (4, 0, 9, 14)) / 64).split(1)
    yield Case(_SMALL, boxes1=boxes1, boxes2=boxes2)
    boxes1, boxes2 = (draw.place((0, 0, 40, 50), (10, 20, 70, 45)) - 60).split(1)
    yield Case(_NEGATIVE, boxes1=boxes1, boxes2=boxes2)
    yield Case("three pairs", **_pairs(draw, 3))
    yield Case(BATCH, **{name: two_images(boxes) for name, boxes in _pairs(draw, 4).items()})
    yield Case("no pairs", **_pairs(draw, 0))


def _area_cases(draw: Draw) -> Iterator[Case]:
    yield from _pair_cases(draw)
    boxes1, boxes2 = draw.place((1, 1, 1, 1), (1, 1, 1, 1)).split(1)
    yield Case(_NO_AREA, boxes1=boxes1, boxes2=boxes2)


def _loss_cases(draw: Draw) -> Iterator[Case]:
    yield from _pair_cases(draw)
    for reduction in ("sum", "mean"):
        yield Case(f"the {reduction} of three pairs", **_pairs(draw, 3), reduction=reduction)
    batch = {name: two_images(boxes) for name, boxes in _pairs(draw, 4).items()}
    yield Case(_MEAN_OF_A_BATCH, **batch, reduction="mean")


def _eps_case(draw: Draw, name: str, boxes1: list[list[float]], boxes2: list[list[float]]) -> Case:
    """A case whose values depend on just how `eps` is used, so any finite ones are right."""
    shift = torch.tensor(draw.distinct(2, 1, 30) * 2)
    moved = {"boxes1": torch.tensor(boxes1) + shift, "boxes2": torch.tensor(boxes2) + shift}
    return Case(name, **moved, reduction="none", eps=0.25)


def _cases_with_flat_boxes(draw: Draw) -> Iterator[Case]:
    yield from _loss_cases(draw)
    point = [[0.0, 0, 0, 0]]
    yield _eps_case(draw, _NO_AREA, point, point)
    small = [[0, 0, 1, 0.25], [0, 0, 0.5, 0]]  # an area of eps, and a squared diagonal of eps
    yield _eps_case(draw, "denominators as small as eps", small, small)
    yield _eps_case(draw, _LARGE_EPS, [[0, 0, 0.25, 0.5]], [[0, 0.25, 0.125, 0.375]])


def _ciou_cases(draw: Draw) -> Iterator[Case]:
    yield from _loss_cases(draw)
    same = [0, 0, 1.5, 0.5]  # 1 - IoU comes to eps. In the other pair, the union does
    first, second = [same, [0, 0, 0.25, 0.5]], [same, [1, 1, 1.25, 1.5]]
    yield _eps_case(draw, "denominators as small as eps", first, second)


class _WithSlope(WithGradients):
    """Add the gradient for `boxes1`. Where edges coincide, any finite gradient is right."""

    def __call__(self, function: Function, *arguments: Any) -> Any:
        result = super().__call__(function, *arguments)
        if result is None:
            return None
        return (*result[:-1], result[-1] * (arguments[0] != arguments[1]).all(dim=-1, keepdim=True))


class _AreasWithSlope(_WithSlope, SeveralLosses):
    """The same for three results, which may come as a list."""


def _both_sets(case: Case, answer: Data) -> dict[str, Any]:
    return {name: case[name] for name in ("boxes1", "boxes2")}


_LOSS_FLAWS = {
    "no eps": ("divides by zero", "That is what 0 / 0 gives. Which denominators still need `eps`?"),
    "minus eps": (
        "subtracts eps",
        "A denominator was as small as `eps`, and has become 0. Which way should `eps` move it?",
    ),
    "unreduced": (
        "ignores the reduction",
        "You return a loss for each pair, whatever is asked for. Where is `reduction` used?",
    ),
    "mean": (
        "always takes the mean",
        "You return the mean, whatever is asked for. Where is `reduction` used?",
    ),
    "sum": (
        "always takes the sum",
        "You return the sum, whatever is asked for. Where is `reduction` used?",
    ),
    "plain": (
        "leaves out the penalty",
        "That is 1 - IoU, which is flat for boxes that are apart. What does this loss add to it?",
    ),
    "capped": (
        "clamps the loss at 1",
        "Your loss never passes 1, so boxes that are apart get no slope. Can the measure be "
        "negative?",
    ),
    "late": (
        "reduces before subtracting from 1",
        "Your sum is 1 minus the sum of the measures. How many 1s should it hold?",
    ),
}


def _loss_mistakes(
    losses: Callable[[str, Tensor, Tensor, float], Tensor], flaws: Mapping[str, tuple[str, str]]
) -> tuple[Mistake, ...]:
    """The `flaws` of ``losses(flaw, boxes1, boxes2, eps)``, and those of any IoU loss."""

    def loss(flaw: str, a: Tensor, b: Tensor, reduction: str = "none", eps: float = 1e-7) -> Tensor:
        each = losses(flaw, a, b, {"no eps": 0, "minus eps": -eps}.get(flaw, eps))
        each = ops.box_iou_loss(a, b) if flaw == "plain" else each
        how = {"unreduced": "none", "mean": "mean", "sum": "sum"}.get(flaw, reduction)
        if flaw == "late":
            return 1 - reduce_loss(1 - each, how)
        return reduce_loss(each.clamp(max=1) if flaw == "capped" else each, how)

    return flawed(loss, {**flaws, **_LOSS_FLAWS})


_OWN_EPS = Symptom(
    (_LARGE_EPS,),
    "ignores eps",
    "Your result is the same whatever `eps` is. Do you use a number of your own in its place?",
)


def _iou_loss(exercise: Exercise, *symptoms: Symptom) -> Exercise:
    """Judge a loss's values and gradients, but for an `_eps_case` only that they are finite."""
    reference = exercise.reference
    assert reference is not None
    mistakes = (*exercise.mistakes, cut_off(reference))

    def explain(failure: Failure) -> str:
        case, expected, got = failure.case, failure.expected, failure.got
        if failure.part or not (at := failure.place):
            return ""
        a, b = case["boxes1"][at], case["boxes2"][at]
        base, start = ops.box_iou_loss(a, b).item(), "1 - IoU"
        if reference is ops.complete_box_iou_loss:
            base, start = ops.distance_box_iou_loss(a, b).item(), "the DIoU loss"
        yours, right = got[0][at] - base, expected[0][at] - base
        times = f", so yours is {yours / right:.3g} times as large" if right > 1e-3 else ""
        return (
            f"Here {start} is {base:.4g}. You add {yours:.4g} to that, and the penalty is "
            f"{right:.4g}{times}. Which of your two terms differs, and in which of its parts?"
        )

    exact = must_take_batches(
        replace(
            exercise, adapter=_WithSlope(0), picture=_both_sets, mistakes=mistakes, explain=explain
        )
    )

    def judge(case: Case, answer: Data) -> None:
        if "eps" not in case.arguments:
            assert exact.judge is not None
            return exact.judge(case, answer)
        losses, slopes = map(as_array, as_parts(answer, 2))
        if not (np.isfinite(losses).all() and np.isfinite(slopes).all()):
            unguarded = case.name == _NO_AREA and np.isnan(losses).any()
            text = f"expected finite losses and gradients, got {show(losses)} and {show(slopes)}"
            raise Wrong(text, Mistake(*_LOSS_FLAWS["no eps"]) if unguarded else None)
        if case.name == _LARGE_EPS and agree(reference(case["boxes1"], case["boxes2"]), losses):
            raise Wrong(f"got {show(losses)}, which is the loss for an eps of next to 0")

    return with_symptoms(
        replace(exact, judge=judge),
        _TOO_COARSE,
        _CLIPS,
        Symptom(
            (_MEAN_OF_A_BATCH,),
            "takes the mean over one axis",
            "Only the mean of a batch is wrong. How many pairs does a (2, 3, 4) tensor hold?",
            anything,
        ),
        LOSES_A_SLOPE,
        *symptoms,
    )


def _flawed_areas(flaw: str, a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    if flaw == "all pairs":
        return paired_areas(a[..., None, :], b[..., None, :, :])
    if flaw == "plus 1":
        a, b = (boxes + torch.tensor([0, 0, 1, 1]) for boxes in (a, b))
    low, high = torch.minimum(a, b), torch.maximum(a, b)
    inner, outer = low[..., 2:] - high[..., :2], high[..., 2:] - low[..., :2]
    sides = {
        "no clamp": inner,
        "late clamp": inner,
        "abs": inner.abs(),
        "exchanged": outer,
        "floor": inner.clamp(min=1),
    }
    shared = sides.get(flaw, inner.relu()).prod(dim=-1)
    shared = shared.relu() if flaw == "late clamp" else shared
    first, second = ops.box_area(a), ops.box_area(b)
    union = first + second - {"sum": 0, "twice": 2, "added": -1}.get(flaw, 1) * shared
    enclosing = {
        "larger": torch.maximum(first, second),
        "origin": high[..., 2:].prod(dim=-1),
        "maxima": ops.box_area(high),
        "diagonal": outer.square().sum(dim=-1),
        "inner": shared,
    }.get(flaw, outer.prod(dim=-1))
    return {
        "order": (union, shared, enclosing),
        "last": (shared, enclosing, union),
        "iou": (shared / union, union, enclosing),
    }.get(flaw, (shared, union, enclosing))


_AREA_FLAWS = {
    "no clamp": (
        "overlap not clamped",
        "That is what a negative overlap width or height gives. "
        "How long is the overlap along an axis on which the boxes are apart?",
    ),
    "sum": (
        "union counts the overlap twice",
        "Your union is the sum of the areas. How often does that count what they share?",
    ),
    "larger": (
        "takes the larger box for the enclosing one",
        "Your third area is that of the larger box, which need not hold the other. "
        "Which left edge, and which right edge, does a box round both need?",
    ),
    "late clamp": (
        "clamps the area and not the sides",
        "Boxes that are apart on both axes overlap for you. What is the product of two negative "
        "sides?",
    ),
    "abs": (
        "takes the gap for an overlap",
        "Your boxes overlap by the size of the gap between them. What should a negative side "
        "become?",
    ),
    "plus 1": (
        "adds 1 to the sides",
        "That counts pixels with both ends included. How wide is a box from x = 0 to x = 4?",
    ),
    "all pairs": (
        "compares every box with every box",
        "That has two axes, like a matrix from `box_iou`, where a number for each pair needs one. "
        "Which box does row i meet here?",
    ),
    "exchanged": (
        "takes the outer edges for the overlap",
        "Your intersection is the enclosing box. Which of two left edges bounds the overlap?",
    ),
    "twice": (
        "takes the overlap out twice",
        "Your union leaves out what the boxes share. How often should that count?",
    ),
    "added": (
        "adds the overlap to the union",
        "Your union is more than both areas together. How often does their sum count the overlap?",
    ),
    "origin": (
        "starts the enclosing box at the origin",
        "Your third area reaches back to (0, 0). Where are its left and top edges?",
    ),
    "maxima": (
        "takes the maximum of every edge",
        "Your enclosing box starts at the larger x1 and y1. Does that hold both boxes?",
    ),
    "diagonal": (
        "returns the squared diagonal",
        "Your third result is width squared plus height squared. What is an area?",
    ),
    "inner": (
        "takes the inner edges for the enclosing box",
        "Your third area is the intersection again. Where must minimum and maximum change places?",
    ),
    "order": (
        "returns the union first",
        "Your first two results have changed places. In which order does the docstring list them?",
    ),
    "last": (
        "returns the union last",
        "Your last two results have changed places. In which order does the docstring list them?",
    ),
    "iou": (
        "returns the IoU for the intersection",
        "Your first result is a ratio. What are all three meant to be?",
    ),
    "floor": (
        "clamps the overlap at 1",
        "Boxes that are apart share a strip one pixel wide for you. What is the least that a side "
        "of the overlap can be?",
    ),
}


def _overlaps_when_apart(expected: Results, got: Results) -> bool:
    if not other_values(expected, got):
        return False
    apart = expected[0] == 0
    return bool(
        apart.any()
        and (abs(got[0][apart] - 0.25) < 0.25).all()
        and agree(expected[0][~apart], got[0][~apart])
    )


PAIRED_AREAS = with_symptoms(
    must_take_batches(
        Exercise(
            id="paired_areas",
            cases=_area_cases,
            reference=paired_areas,
            adapter=_AreasWithSlope(0),
            shortcuts=("_loss_inter_union",),
            picture=_both_sets,
            mistakes=(*flawed(_flawed_areas, _AREA_FLAWS), cut_off(paired_areas)),
        )
    ),
    _CLIPS,
    Symptom(
        (_SMALL, _NO_AREA),
        "keeps the areas from being small",
        "Areas of 0, or below 1, come out too large. Does anything here divide, so that it needs "
        "a guard?",
        lambda right, got: other_values(right, got) and got[1] > right[1],
    ),
    Symptom(
        None,
        "keeps the overlap from being 0",
        "Boxes that are apart have an overlap above 0 for you, and the others are right. What is "
        "the least that a side of the overlap can be?",
        _overlaps_when_apart,
    ),
    LOSES_A_SLOPE,
)


def _flawed_giou(flaw: str, a: Tensor, b: Tensor, eps: float) -> Tensor:
    intersection, union, enclosing = paired_areas(a, b)
    if flaw == "unpacked":
        intersection, union = union, intersection
    empty = {"intersection": enclosing - intersection, "covered": union}.get(
        flaw, enclosing - union
    )
    penalty = empty / ((union if flaw == "denominator" else enclosing) + eps)
    penalty = {
        "sign": -penalty,
        "area": empty,
        "brackets": enclosing - union / (enclosing + eps),
    }.get(flaw, penalty)
    giou = intersection / (union + eps) - penalty
    return {"measure": giou, "minus": -giou, "plus": 1 + giou, "abs": 1 - giou.abs()}.get(
        flaw, 1 - giou
    )


_SIGN = (
    "penalty has the wrong sign",
    "Your penalty makes the loss smaller, so it would push the boxes apart. "
    "Should the loss rise or fall as they separate?",
)
_MEASURE = (
    "returns the measure and not the loss",
    "That is the measure of agreement, which is 1 for a perfect box. What should its loss be?",
)

_GIOU_FLAWS = {
    "sign": _SIGN,
    "denominator": (
        "penalty is divided by the union",
        "That is the empty area over the union, which grows without limit. "
        "Of which area is the empty part a share?",
    ),
    "intersection": (
        "subtracts the intersection from the enclosing box",
        "Your penalty counts all that lies outside the intersection as empty. "
        "Which part of the enclosing box does neither box cover?",
    ),
    "measure": _MEASURE,
    "covered": (
        "charges for the covered part",
        "Your penalty is the union's share of the enclosing box. Which part is waste?",
    ),
    "area": (
        "does not divide the empty area",
        "Your penalty is in square pixels. Of which area is it a share?",
    ),
    "brackets": (
        "divides only the union",
        "That is enclosing - union / enclosing. Where do the brackets go?",
    ),
    "minus": (
        "returns minus the measure",
        "Your loss is 1 too low. What should a perfect box cost?",
    ),
    "plus": (
        "adds the measure to 1",
        "A perfect box costs you 2. Should a higher GIoU cost more, or less?",
    ),
    "abs": (
        "takes the size of the measure",
        "Boxes that are far apart cost you little. What does a negative GIoU say?",
    ),
    "unpacked": (
        "takes the union for the intersection",
        "Your first two areas have changed places. In which order does `paired_areas` return them?",
    ),
}

GIOU_LOSS = _iou_loss(
    Exercise(
        id="generalized_box_iou_loss",
        cases=_cases_with_flat_boxes,
        reference=ops.generalized_box_iou_loss,
        helpers={"paired_areas": paired_areas},
        shortcuts=("generalized_box_iou",),
        mistakes=_loss_mistakes(_flawed_giou, _GIOU_FLAWS),
    ),
    _OWN_EPS,
)


def _flawed_diou(flaw: str, a: Tensor, b: Tensor, eps: float) -> Tensor:
    apart, low, high = a - b, torch.minimum(a, b), torch.maximum(a, b)
    near, far = apart[..., :2], apart[..., 2:]
    between = {
        "corner": near,
        "no half": near + far,
        "sizes": (far - near) / 2,
        "brackets": near + far / 2,
    }.get(flaw, (near + far) / 2)
    sides = low[..., 2:] - high[..., :2] if flaw == "inner" else high[..., 2:] - low[..., :2]
    sides = high[..., 2:] - high[..., :2] if flaw == "maxima" else sides
    above = (
        between.norm(dim=-1) if flaw in ("roots", "root above") else between.square().sum(dim=-1)
    )
    above = {"summed": between.sum(dim=-1) ** 2, "all": above.sum()}.get(flaw, above)
    below = sides.norm(dim=-1) if flaw in ("roots", "root below") else sides.square().sum(dim=-1)
    below = {"area": sides.prod(dim=-1), "perimeter": sides.sum(dim=-1) ** 2}.get(flaw, below)
    penalty = above / (below + eps)
    penalty = {"late half": 2 * penalty, "squared": penalty**2}.get(flaw, penalty)
    start = (ops.generalized_box_iou_loss if flaw == "giou" else ops.box_iou_loss)(a, b, eps=eps)
    return {"sign": start - penalty, "measure": 1 - start - penalty, "alone": penalty}.get(
        flaw, start + penalty
    )


_DIOU_FLAWS = {
    "sign": _SIGN,
    "area": (
        "divides by the enclosing area",
        "That is the squared distance over the enclosing box's area. "
        "Which length in that box can the distance between the centres never exceed?",
    ),
    "roots": (
        "leaves out the squares",
        "That is the distance over the diagonal. What is done to both in the formula?",
    ),
    "corner": (
        "measures between corners",
        "That is the distance between the top-left corners. Which two points should meet?",
    ),
    "no half": (
        "does not halve the centres",
        "Your penalty is four times too large. Where is the centre of x1 and x2?",
    ),
    "measure": _MEASURE,
    "root above": (
        "does not square the distance",
        "You divide a length by a squared length. Which power have both in the formula?",
    ),
    "root below": (
        "does not square the diagonal",
        "You divide a squared length by a length. Which power have both in the formula?",
    ),
    "summed": (
        "adds the offsets before squaring",
        "That is (dx + dy) ** 2. Which comes first in Pythagoras, the squares or the sum?",
    ),
    "perimeter": (
        "adds the sides before squaring",
        "You divide by (width + height) ** 2. What is the square of a diagonal?",
    ),
    "all": (
        "sums the distances of all pairs",
        "Every pair is charged for all the distances. Along which axis do x and y lie?",
    ),
    "sizes": (
        "takes half the size for the centre",
        "(x2 - x1) / 2 is half the width. Which point lies midway between x1 and x2?",
    ),
    "inner": (
        "takes the overlap's diagonal",
        "Your diagonal runs between the inner edges. Which edges bound a box round both?",
    ),
    "late half": (
        "doubles the penalty",
        "Your penalty is twice too large. If you halve the centres after squaring, what must "
        "you divide by?",
    ),
    "squared": (
        "squares twice",
        "Your penalty is the square of the right one. Are your distance and diagonal squared "
        "already?",
    ),
    "brackets": (
        "halves only the far corner",
        "Your centre is x1 + x2 / 2. Where do the brackets go?",
    ),
    "maxima": (
        "takes the maximum of every edge",
        "Your enclosing box starts at the larger x1 and y1. Does that hold both boxes?",
    ),
    "giou": (
        "keeps GIoU's penalty too",
        "That is the GIoU loss plus the new penalty. Which loss does DIoU start from?",
    ),
    "alone": (
        "returns the penalty alone",
        "Boxes with one centre cost you nothing, whatever their sizes. Where is the IoU?",
    ),
}

_ROOT = Symptom(
    None,
    "takes a root at 0",
    "The values are right, but the gradient is NaN where the centres meet, because a square "
    "root has no slope at 0. Do you need the distance, or only its square?",
    lambda right, got: not_finite(right, got) and agree(right[0], got[0]),
)

DIOU_LOSS = _iou_loss(
    Exercise(
        id="distance_box_iou_loss",
        cases=_cases_with_flat_boxes,
        reference=ops.distance_box_iou_loss,
        helpers={"paired_areas": paired_areas},
        shortcuts=("distance_box_iou", "_diou_iou_loss"),
        mistakes=_loss_mistakes(_flawed_diou, _DIOU_FLAWS),
    ),
    _OWN_EPS,
    _ROOT,
)


def _flawed_ciou(flaw: str, a: Tensor, b: Tensor, eps: float) -> Tensor:
    sizes = [x[..., 2:] - (0 if flaw == "corners" else x[..., :2]) for x in (a, b)]
    sizes[0] = sizes[0].flip(-1) if flaw == "upturned" else sizes[0]
    functions: dict[str, Function] = {"no atan": torch.clone, "tan": torch.tan}
    angle = functions.get(flaw, torch.atan)
    gap = angle(sizes[0][..., 0] / sizes[0][..., 1]) - angle(sizes[1][..., 0] / sizes[1][..., 1])
    factors = {"pi": 4 / math.pi, "no factor": 1, "squared": (4 / math.pi) ** 2}
    v = {"no square": gap, "abs": gap.abs()}.get(flaw, gap**2) * factors.get(flaw, 4 / math.pi**2)
    miss, diou = ops.box_iou_loss(a, b, eps=eps), ops.distance_box_iou_loss(a, b)
    below = {"iou": 1 - miss + v, "no v": miss, "minus v": miss - v, "diou": diou + v}
    alpha = v / (below.get(flaw, miss + v) + eps)
    weight = {
        "alpha": alpha,
        "no alpha": torch.ones_like(v),
        "gated": alpha.detach() * (miss < 0.5),
        "no term": torch.zeros_like(v),
    }.get(flaw, alpha.detach())
    term = weight * {"v": v.detach(), "alpha alone": 1, "sign": -v}.get(flaw, v)
    return {"no distance": miss, "measure": 1 - diou}.get(flaw, diou) + term


_CIOU_FLAWS = {
    "alpha": (
        "lets the gradient flow through alpha",
        "The values are right, but your gradient includes that of alpha. "
        "How do you tell PyTorch to treat a weight as a constant?",
    ),
    "v": (
        "detaches v as well",
        "The values are right, but the gradient is DIoU's, so the new term does nothing. "
        "Which one of alpha and v is a constant?",
    ),
    "no alpha": ("leaves out alpha", "That is the DIoU loss plus v. What weighs v?"),
    "no atan": (
        "compares ratios and not angles",
        "That is what the bare ratios give, and they have no upper limit. "
        "What turns a ratio of sides into the angle of the diagonal?",
    ),
    "pi": (
        "does not square pi",
        "Your v is pi times too large. What must v be when the angles differ by pi / 2?",
    ),
    "sign": (
        "subtracts the shape term",
        "Your loss is below DIoU's. Should the wrong proportions cost more, or less?",
    ),
    "tan": (
        "takes the tangent",
        "That is tan(width / height). Which function turns a ratio into an angle?",
    ),
    "upturned": (
        "turns one ratio upside down",
        "One box has width / height and the other height / width. What should v be for identical "
        "boxes?",
    ),
    "corners": (
        "takes the far corner for the size",
        "Your ratio is x2 / y2. What are a box's width and height?",
    ),
    "no square": (
        "does not square the difference",
        "Your v can be negative. Should it matter which box is the wider?",
    ),
    "abs": (
        "takes the size of the difference",
        "Your v grows in step with the difference of the angles. Which power has it in the "
        "formula?",
    ),
    "no factor": (
        "leaves out 4 / pi^2",
        "Your v can pass 1. What must it be when the angles differ by pi / 2?",
    ),
    "squared": (
        "squares the 4 as well",
        "Your v is four times too large. Which part of 4 / pi^2 is squared?",
    ),
    "iou": (
        "uses the IoU for 1 - IoU",
        "Your alpha is v / (IoU + v). Should the shape count more when the overlap is good, or "
        "bad?",
    ),
    "no v": (
        "leaves v out of alpha's denominator",
        "Your alpha is v / (1 - IoU), which can pass 1. What else is in the denominator?",
    ),
    "minus v": (
        "subtracts v in alpha's denominator",
        "Your alpha is v / (1 - IoU - v). Where do the brackets go?",
    ),
    "diou": (
        "uses the DIoU loss in alpha",
        "Your alpha has the distance penalty in its denominator. Which overlap does the docstring "
        "put there?",
    ),
    "gated": (
        "drops the shape term at low overlap",
        "You set alpha to 0 below an IoU of 0.5, as a later paper does. Does the docstring?",
    ),
    "no term": (
        "leaves out the shape term",
        "That is the DIoU loss. What is added for the wrong proportions?",
    ),
    "alpha alone": (
        "adds alpha without v",
        "That is the DIoU loss plus alpha. What does alpha weigh?",
    ),
    "no distance": (
        "leaves out the distance",
        "That is 1 - IoU plus the shape term. Which loss does CIoU build on?",
    ),
    "measure": (
        "starts from 1 minus the DIoU loss",
        "A perfect box costs you 1. Does `distance_box_iou_loss` give the measure, or the loss?",
    ),
}


def _reduces_twice(a: Tensor, b: Tensor, reduction: str = "none", eps: float = 1e-7) -> Tensor:
    diou = ops.distance_box_iou_loss(a, b, eps=eps)
    term = ops.complete_box_iou_loss(a, b, eps=eps) - diou
    return reduce_loss(reduce_loss(diou, reduction) + term, reduction)


_TWICE = Mistake(
    "reduces the DIoU loss first",
    "Your sum holds the DIoU total once for every pair. Which step alone should get `reduction`?",
    _reduces_twice,
)

CIOU_LOSS = _iou_loss(
    Exercise(
        id="complete_box_iou_loss",
        cases=_ciou_cases,
        reference=ops.complete_box_iou_loss,
        helpers={"paired_areas": paired_areas, "distance_box_iou_loss": ops.distance_box_iou_loss},
        shortcuts=("complete_box_iou",),
        mistakes=(*_loss_mistakes(_flawed_ciou, _CIOU_FLAWS), _TWICE),
    ),
    Symptom(
        (_IDENTICAL,),
        "divides 0 by 0 for identical boxes",
        "Only identical boxes give NaN. What are the top and the bottom of alpha there?",
        not_finite,
    ),
)


_JUST_ABOVE = "an overlap just above the threshold"


def _decay_cases(draw: Draw) -> Iterator[Case]:
    def overlaps() -> Tensor:
        return torch.cat([draw.uniform(1, low=0.5, high=0.9), draw.uniform(1, low=0.1, high=0.2)])

    for method in ("linear", "gaussian"):
        inputs = {
            "a large and a small overlap": (overlaps(), 0.3),
            "no overlap and a copy": (torch.tensor([0.0, 1]), 0.3),
            "an overlap exactly at the threshold": (torch.tensor([0.5, 0.75]), 0.5),
            "a matrix": (torch.stack([overlaps(), overlaps(), overlaps()]), 0),
        }
        for name, (iou, limit) in inputs.items():
            sigma = draw.integer(2, 8) / 10
            yield Case(
                f"{method}, {name}", iou=iou, method=method, iou_threshold=limit, sigma=sigma
            )
    limit = draw.integer(60, 80) / 100
    around = torch.tensor([limit - 0.01, limit + 0.00002])
    yield Case(_JUST_ABOVE, iou=around, method="linear", iou_threshold=limit, sigma=0.5)
    for name, sigma in (("a tiny sigma", 0.005), ("a large sigma", 4.0)):
        iou = draw.uniform(2, low=0.03, high=0.09)
        yield Case(f"gaussian, {name}", iou=iou, method="gaussian", iou_threshold=0.3, sigma=sigma)


def _flawed_decay(flaw: str, iou: Tensor, method: str, limit: float, sigma: float) -> Tensor:
    if method == "linear":
        limit = {"no gate": -1, "0.3": 0.3, "0.5": 0.5, "or": limit or 0.3}.get(flaw, limit)
        gate = {">=": iou >= limit, "<": iou < limit, "<=": iou <= limit}.get(flaw, iou > limit)
        above = {"hard": 0 * iou, "iou": iou}.get(flaw, 1 - iou)
        return torch.where(gate, above, {"zero": 0 * iou, "kept": iou}.get(flaw, 1))
    sigma = {
        "normal": 2 * sigma**2,
        "squared": sigma**2,
        "doubled": 2 * sigma,
        "times": 1 / sigma,
        "fixed": 0.5,
        "sign": -sigma,
    }.get(flaw, sigma)
    factors = (-(iou if flaw == "no square" else iou**2) / sigma).exp()
    return {
        "gate": torch.where(iou > limit, factors, 1),
        "outside": (-(iou**2)).exp() / sigma,
        "lost": 1 - factors,
    }.get(flaw, factors)


_DECAY_FLAWS = {
    "no gate": (
        "linear decay has no threshold",
        "You lower the score of a box that barely overlaps. When does linear decay act?",
    ),
    ">=": (
        "uses >= at the threshold",
        "You lower a score at exactly the threshold. What does 'strictly above' allow?",
    ),
    "gate": (
        "gives the Gaussian a threshold",
        "Your Gaussian leaves small overlaps alone. Which method has the threshold?",
    ),
    "normal": (
        "divides by 2 sigma squared",
        "That is the normal density's 2 * sigma ** 2. What does this formula divide by?",
    ),
    "no square": ("does not square the IoU", "That is exp(-iou / sigma). What is missing?"),
    "times": (
        "multiplies by sigma",
        "That is exp(-sigma * iou ** 2). Should a larger sigma be gentler, or harsher?",
    ),
    "<": (
        "decays the small overlaps",
        "You lower the scores below the threshold, and spare those above. Which boxes are copies?",
    ),
    "<=": (
        "swaps the two linear cases",
        "Your 1 and your 1 - iou have changed places. Which value does `torch.where` take where "
        "the condition holds?",
    ),
    "0.3": (
        "always uses a threshold of 0.3",
        "Your linear decay starts at 0.3. Where is `iou_threshold` used?",
    ),
    "0.5": (
        "always uses a threshold of 0.5",
        "Your linear decay starts at 0.5. Where is `iou_threshold` used?",
    ),
    "or": (
        "replaces a threshold of 0",
        "A threshold of 0 has become 0.3. Is 0 a threshold like any other?",
    ),
    "hard": (
        "gives large overlaps a factor of 0",
        "That is ordinary NMS. What share does a box keep above the threshold?",
    ),
    "iou": (
        "keeps the IoU as the share",
        "The more a box overlaps, the more it keeps. What should an exact copy keep?",
    ),
    "zero": (
        "gives small overlaps a factor of 0",
        "A box that barely overlaps loses its whole score. Which factor changes nothing?",
    ),
    "kept": (
        "leaves small overlaps as they are",
        "Below the threshold you return the IoU itself. Which factor changes nothing?",
    ),
    "squared": ("squares sigma", "You divide by sigma ** 2. What does this formula divide by?"),
    "doubled": ("doubles sigma", "You divide by 2 * sigma. What does this formula divide by?"),
    "fixed": ("always uses a sigma of 0.5", "Your Gaussian has one width. Where is `sigma` used?"),
    "sign": (
        "loses the exponent's sign",
        "Your factors are above 1, so overlap raises a score. Which sign has the exponent?",
    ),
    "outside": (
        "divides outside the exponential",
        "That is exp(-iou ** 2) / sigma. What should no overlap give?",
    ),
    "lost": (
        "returns the share that is lost",
        "That is 1 minus the Gaussian. What should no overlap give?",
    ),
}

DECAY_FACTORS = with_symptoms(
    Exercise(
        id="decay_factors",
        cases=_decay_cases,
        reference=ops.decay_factors,
        mistakes=(*flawed(_flawed_decay, _DECAY_FLAWS), works_in_place(ops.decay_factors)),
    ),
    Symptom(
        (_JUST_ABOVE,),
        "compares with a tolerance",
        "An overlap that is only just above the threshold keeps its whole score. Does the "
        "docstring allow a margin, or rounding?",
    ),
)


def _row(draw: Draw, lefts: tuple[int, ...], scores: tuple[float, ...]) -> dict[str, Tensor]:
    """Boxes 10 wide that start at `lefts`, stretched and shuffled."""
    order = draw.order(len(lefts))
    boxes = draw.place(*((x, 0, x + 10, 7) for x in lefts))
    return {"boxes": boxes[order], "scores": torch.tensor(scores)[order]}


def _crowds(draw: Draw) -> Iterator[tuple[str, dict[str, Tensor], str]]:
    yield "a box and its near copy", _row(draw, (0, 2), (0.9, 0.8)), "gaussian"
    for method in ("linear", "gaussian"):
        neighbours = _row(draw, (0, 1, 4), (0.9, 0.8, 0.7))
        yield f"{method}, a copy that outscores a neighbour", neighbours, method
        yield f"{method}, a chain", _row(draw, (0, 2, 6, 9), (0.95, 0.85, 0.6, 0.4)), method
    yield "a box between two better ones", _row(draw, (0, 10, 4), (0.9, 0.8, 0.6)), "gaussian"
    yield "a crowd", {"boxes": draw.boxes(6, spread=5), "scores": draw.scores(6)}, "gaussian"
    yield "equal scores", _row(draw, (0, 2, 30), (0.7, 0.7, 0.7)), "gaussian"
    yield "exact copies", _row(draw, (0, 0, 4, 30), (0.9, 0.8, 0.7, 0.3)), "linear"
    yield "no boxes", {"boxes": torch.zeros(0, 4), "scores": torch.zeros(0)}, "gaussian"


_ABOVE_1 = "scores in per cent"
_CAPS_SCORES = Symptom(
    (_ABOVE_1,),
    "takes 1 for the highest score",
    "Only scores above 1 go wrong. Does the docstring promise probabilities?",
)


def _soft_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, found: dict[str, Tensor], method: str, **changes: float) -> Case:
        usual = {"iou_threshold": 0.3, "sigma": draw.integer(3, 6) / 10, "score_threshold": 0.001}
        return Case(name, **found, method=method, **usual | changes)

    for crowd in _crowds(draw):
        yield case(*crowd)
    row = _row(draw, (0, 1, 4), (0.9, 0.8, 0.7))
    yield case("a higher IoU threshold", row, "linear", iou_threshold=0.6)
    yield case("a score that falls too low", row, "linear", score_threshold=0.2)
    low = _row(draw, (0, 20, 40), (0.9, 0.25, 0.5))
    yield case("a score exactly at the threshold", low, "linear", score_threshold=0.25)
    yield case("every score too low", low, "gaussian", score_threshold=0.95)
    best = _row(draw, (0, 20), (0.5, 0.25))
    yield case("the best score exactly at the threshold", best, "linear", score_threshold=0.5)
    halved = {"boxes": draw.place((0, 0, 2, 2), (0, 0, 4, 2)), "scores": torch.tensor([0.5, 0.9])}
    yield case(
        "a score that falls exactly to the threshold", halved, "linear", score_threshold=0.25
    )
    level = draw.place((0, 0, 4, 4), (20, 0, 24, 4), (0, 0, 4, 2))
    tied = {"boxes": level, "scores": torch.tensor([0.9, 0.375, 0.75])}
    yield case("a score that falls to exactly another's", tied, "linear")
    apart = draw.place(*((x, 0, x + 10, 7) for x in (0, 20, 40)))
    tied = {"boxes": apart, "scores": torch.tensor([0.5, 0.5, 0.9])}
    yield case("a tie that comes before the best", tied, "linear")
    faint = _row(draw, (0, 20, 2), (0.0009, 0.0004, 0.0008))
    yield case("faint scores and a threshold of 0", faint, "linear", score_threshold=0)
    yield case(_ABOVE_1, _row(draw, (0, 1, 4), (90.0, 80.0, 70.0)), "gaussian")


def _by_keyword(
    function: Function, boxes: Tensor, scores: Tensor, method: str, *limits: float
) -> Any:
    names = ("iou_threshold", "sigma", "score_threshold")
    return function(boxes, scores, method, **dict(zip(names, limits, strict=True)))


def _flawed_soft_factors(
    flaw: str, boxes: Tensor, method: str, limit: float, sigma: float
) -> Tensor:
    iou = ops.box_iou(boxes, boxes)
    settings = {
        "gaussian": ("gaussian", limit, sigma),
        "0.3": (method, 0.3, sigma),
        "0.5": (method, limit, 0.5),
        "swapped": (method, sigma, limit),
    }
    factors = ops.decay_factors(iou, *settings.get(flaw, (method, limit, sigma)))
    changed = {
        "gate": factors.where(iou > limit, 1),
        "hard": factors * (iou <= limit),
        "lost": 1 - factors,
    }
    return changed.get(flaw, factors)


def _flawed_soft(
    flaw: str, boxes: Tensor, scores: Tensor, method: str, **limits: float
) -> tuple[Tensor, Tensor]:
    factors = _flawed_soft_factors(flaw, boxes, method, limits["iou_threshold"], limits["sigma"])
    floor = {"no drop": -math.inf, "0": 0, "0.001": 0.001}.get(flaw, limits["score_threshold"])
    now, picks = scores if flaw == "in place" else scores.clone(), list[int]()

    def above(waiting: list[int], *, equal: bool) -> list[int]:
        return [k for k in waiting if (now[k] >= floor if equal else now[k] > floor)]

    waiting = list(range(len(boxes)))
    waiting = waiting if flaw == "unfiltered" else above(waiting, equal=flaw == ">=")
    while waiting:
        ranks = {"sorts once": scores, "ascending": -now, "unsorted": 0 * now}.get(
            flaw, now
        ).tolist()
        if flaw == "sorts again":
            waiting.sort(key=ranks.__getitem__, reverse=True)
        best = max(waiting[::-1] if flaw == "last" else waiting, key=ranks.__getitem__)
        if flaw == "to the front":
            waiting[waiting.index(best)], waiting[0] = waiting[0], best
        waiting.remove(best)
        lowered = waiting + {"picked": picks, "itself": [*picks, best]}.get(flaw, [])
        picks.append(best)
        start = {"latest": scores, "replaced": torch.ones_like(now)}.get(flaw, now)
        now[lowered] = start[lowered] * factors[best, lowered]
        waiting = waiting if flaw == "early" else above(waiting, equal=flaw in (">=", "late >="))
    keep = torch.tensor(sorted(picks) if flaw == "by index" else picks, dtype=torch.int64)
    places = scores.argsort(descending=True, stable=True).argsort()
    local = keep - (keep < keep[:, None]).tril().sum(dim=1)
    return {
        "places": (places[keep], now[keep]),
        "old": (keep, scores[keep]),
        "all": (keep, now),
        "boxes": (boxes[keep], now[keep]),
        "order": (now[keep], keep),
        "local": (local, now[local]),
    }.get(flaw, (keep, now[keep]))


_SOFT_FLAWS = {
    "sorts once": (
        "does not rank again after a decay",
        "You pick boxes in the order of their first scores. "
        "Once a copy has been marked down, is it still the best box left?",
    ),
    "latest": (
        "decays from the first score each time",
        "Only the latest pick's factor survives in your scores. "
        "Which score should a second factor multiply?",
    ),
    "old": (
        "returns the first scores",
        "The order is right, but these scores are the ones that came in. "
        "Which tensor holds the lowered ones?",
    ),
    "places": (
        "returns positions in the sorted list",
        "These are places in the ranking. How do you get back to indices into `boxes`?",
    ),
    "no drop": (
        "never drops a box",
        "You keep every box, however low its score. What is `score_threshold` for?",
    ),
    ">=": (
        "keeps a score at the threshold",
        "You keep a score that equals the threshold. What does the docstring say of it?",
    ),
    "in place": (
        "changes its input",
        "You lower the scores in the caller's tensor. What should you make first?",
    ),
    "late >=": (
        "keeps a score that falls to the threshold",
        "A score that decays to exactly the threshold stays. What does the docstring say of it?",
    ),
    "unfiltered": (
        "picks a box that came in too low",
        "Your first pick is made before any score is tested. Which scores does the threshold "
        "apply to?",
    ),
    "early": (
        "tests only the scores that come in",
        "A score that has decayed below the threshold is still picked. When else must you test?",
    ),
    "0": (
        "drops a box only at a score of 0",
        "A box stays until it has no score left. Where is `score_threshold` used?",
    ),
    "0.001": (
        "always drops at 0.001",
        "0.001 is only the default. Which argument holds the threshold?",
    ),
    "ascending": (
        "picks the worst box first",
        "Your picks start from the lowest score. Which end does `argsort` put first, and which "
        "box should lead?",
    ),
    "unsorted": (
        "takes the input for sorted",
        "You pick the boxes in the order in which they came. Are they ranked?",
    ),
    "last": (
        "gives a tie to the higher index",
        "Of two equal scores you pick the later. Which does the docstring put first?",
    ),
    "sorts again": (
        "settles a tie by the earlier ranking",
        "Two scores have become equal through a decay, and you pick the one that was higher "
        "before. A stable sort keeps the order that it is given: is that still the order of the "
        "indices?",
    ),
    "to the front": (
        "reorders a tie by swapping",
        "Two equal scores come out with the higher index first. If you swap each pick to the "
        "front, where does the box go that stood there?",
    ),
    "replaced": (
        "replaces the score with the factor",
        "Your new scores are the factors themselves. What is a factor a share of?",
    ),
    "lost": (
        "multiplies by the share that is lost",
        "A box that overlaps nothing loses its whole score. What does `decay_factors` return for "
        "it?",
    ),
    "picked": (
        "lowers boxes that are already picked",
        "A later pick has lowered an earlier one's score. When is a score final?",
    ),
    "itself": (
        "lets a pick lower its own score",
        "A box overlaps itself with IoU 1, and you charged it for that. Which boxes should a pick "
        "lower?",
    ),
    "gaussian": (
        "always uses the Gaussian",
        "You decay by the Gaussian whatever is asked for. Where is `method` used?",
    ),
    "0.3": (
        "always uses an IoU threshold of 0.3",
        "0.3 is only the default. What do you pass to `decay_factors`?",
    ),
    "0.5": (
        "always uses a sigma of 0.5",
        "0.5 is only the default. What do you pass to `decay_factors`?",
    ),
    "swapped": (
        "swaps sigma and the IoU threshold",
        "Two of your arguments to `decay_factors` have changed places. In which order does it "
        "take them?",
    ),
    "gate": (
        "gives the Gaussian a threshold",
        "You spare small overlaps whatever the method. Does `decay_factors` not see to that "
        "already?",
    ),
    "hard": (
        "removes boxes above the IoU threshold",
        "A box with a large overlap has vanished, as in ordinary NMS. What alone may drop a box "
        "here?",
    ),
    "by index": (
        "returns the picks by index",
        "The picks are right, but sorted by index. Which order does the docstring ask for?",
    ),
    "all": (
        "returns every box's score",
        "Your scores are in the order of `boxes`. Which score should stand beside each index?",
    ),
    "boxes": (
        "returns boxes for indices",
        "Those are the picked boxes themselves. What does the docstring ask for?",
    ),
    "order": (
        "returns the scores first",
        "Your two results have changed places. In which order does the docstring list them?",
    ),
    "local": (
        "returns positions among the waiting boxes",
        "`argmax` counts within the boxes that are left. How do you get back to indices into "
        "`boxes`?",
    ),
}

SOFT_NMS = with_symptoms(
    Exercise(
        id="soft_nms",
        cases=_soft_cases,
        reference=ops.soft_nms,
        adapter=_by_keyword,
        helpers={"decay_factors": ops.decay_factors},
        picture=lambda case, answer: {"the boxes": case["boxes"]},
        mistakes=flawed(_flawed_soft, _SOFT_FLAWS),
    ),
    _CAPS_SCORES,
)


_FAINT = "a tiny sigma, with which f(m) is nearly 0"


def _matrix_cases(draw: Draw) -> Iterator[Case]:
    for name, found, method in _crowds(draw):
        yield Case(name, **found, method=method, sigma=draw.integer(3, 6) / 10)
    cycle = {
        "boxes": draw.place(*((x, 0, x + 10, 7) for x in (2, 5, 0))),
        "scores": torch.tensor([0.8, 0.7, 0.9]),
    }
    yield Case("the best box last", **cycle, method="gaussian", sigma=0.5)
    copies = _row(draw, (0, 0, 0), (0.9, 0.8, 0.7))
    yield Case("one box three times", **copies, method="linear", sigma=0.5)
    copies = _row(draw, (0, 4, 4, 8), (0.9, 0.8, 0.7, 0.6))
    yield Case(
        "an exact copy of a box that is itself lowered", **copies, method="linear", sigma=0.5
    )
    yield Case(_ABOVE_1, **_row(draw, (0, 1, 4), (90.0, 80.0, 70.0)), method="gaussian", sigma=0.8)
    chains = _row(draw, (0, 5, 11, 40, 45, 49), (0.9, 0.8, 0.7, 0.6, 0.5, 0.4))
    yield Case(_FAINT, **chains, method="gaussian", sigma=0.002)
    # Pairs of equal score that overlap only each other, with one of each in either half.
    lefts = [30 * pair + shift for shift in (0, 2) for pair in range(MANY_TIES // 2)]
    boxes = draw.place(*((x, 0, x + 10, 7) for x in lefts))
    scores = draw.tied_scores()[: MANY_TIES // 2].repeat(2)
    yield Case(TIED, boxes=boxes, scores=scores, method="gaussian", sigma=0.5)


def _scores_by_pair(case: Case, scores: np.ndarray) -> list[list[float]]:
    """The two new scores of each tied pair, whichever box has which."""
    return np.sort(scores.astype(float).reshape(2, -1), axis=0).round(3).tolist()


def _flawed_matrix(flaw: str, boxes: Tensor, scores: Tensor, method: str, sigma: float) -> Tensor:
    if len(boxes) == 0:
        return scores
    order = {
        "no sort": torch.arange(len(scores)),
        "ascending": scores.argsort(stable=True),
        "reversed": scores.argsort(stable=True).flip(0),
    }.get(flaw, scores.argsort(descending=True, stable=True))
    iou = ops.box_iou(boxes, boxes)[order][:, order]
    iou = iou.tril(-1) if flaw == "lower" else iou.triu(1)
    method, sigma = "gaussian" if flaw == "gaussian" else method, 0.5 if flaw == "sigma" else sigma
    factors = ops.decay_factors(iou, method, 0.3 if flaw == "threshold" else 0, sigma)
    own = factors.amin(dim=0, keepdim=True)
    below = {"no discount": torch.ones_like(own), "column": own}.get(flaw, own.T)
    ratios = {"times": factors * below, "inverse": below / factors}.get(flaw, factors / below)
    if flaw != "0 / 0":
        ratios = ratios.where(below > 0, {"vanished": factors, "deadly": 0 * factors}.get(flaw, 1))
    decay = {
        "rows": ratios.amin(dim=1),
        "most": ratios.amax(dim=0),
        "product": ratios.prod(dim=0),
    }.get(flaw, ratios.amin(dim=0))
    return {
        "sorted": scores[order] * decay,
        "ranked": scores * decay,
        "twice": scores * decay[order],
        "twice over": (scores[order] * decay)[order],
        "factors": decay[order.argsort()],
    }.get(flaw, scores * decay[order.argsort()])


_MATRIX_FLAWS = {
    "no discount": (
        "lets a copy suppress at full strength",
        "That is the least f(iou[i, j]), with no division. "
        "How much harm should box i do if it is itself a copy of a better box?",
    ),
    "no sort": (
        "takes the input for sorted",
        "In your matrix an earlier box counts as better. Do the boxes come in ranked?",
    ),
    "sorted": (
        "leaves the scores in ranked order",
        "The scores are right, but in the order of the ranking. How can you undo a sort?",
    ),
    "0 / 0": (
        "divides by zero",
        "An exact copy has f(m) = 0, and 0 / 0 is NaN. What should its row hold instead?",
    ),
    "ascending": (
        "ranks the worst box first",
        "In your matrix the lower score counts as better. Which way does `argsort` go unless told?",
    ),
    "reversed": (
        "gives a tie to the higher index",
        "Reversing a sort reverses its ties as well. Which of two equal scores counts as better?",
    ),
    "lower": (
        "keeps the lower triangle",
        "Your worse boxes lower the better ones. If row i suppresses column j, which triangle is "
        "that?",
    ),
    "rows": (
        "takes the least of each row",
        "Your minimum runs over the boxes that i lowers. Is the box whose score falls a row or a "
        "column?",
    ),
    "most": (
        "takes the greatest factor",
        "You let the gentlest box decide. Which factor does box j keep?",
    ),
    "product": (
        "multiplies the factors",
        "That is Soft-NMS's rule. How many of the better boxes count here?",
    ),
    "times": (
        "multiplies by f(m)",
        "A box that is itself a copy does more harm for you. Should it do more, or less?",
    ),
    "inverse": (
        "divides the wrong way round",
        "That is f(m[i]) / f(iou[i, j]). Should more overlap leave more, or less?",
    ),
    "vanished": (
        "lets a vanished box suppress",
        "A box whose f(m) is 0 still lowers others. Which factor changes nothing?",
    ),
    "deadly": (
        "gives a vanished box's row a factor of 0",
        "One exact copy has wiped out every score. Which factor changes nothing?",
    ),
    "threshold": (
        "decays with a threshold of 0.3",
        "Your linear decay spares small overlaps. Which threshold does the docstring give f?",
    ),
    "gaussian": (
        "always uses the Gaussian",
        "You decay by the Gaussian whatever is asked for. Where is `method` used?",
    ),
    "sigma": (
        "always uses a sigma of 0.5",
        "0.5 is only the default. What do you pass to `decay_factors`?",
    ),
    "ranked": (
        "leaves the factors in ranked order",
        "Your factors follow the ranking, and your scores the boxes. How can you undo a sort?",
    ),
    "twice": (
        "sorts the factors again to undo the sort",
        "Indexing by the ranking twice does not bring the factors back. Which permutation undoes "
        "it?",
    ),
    "twice over": (
        "sorts the scores again to undo the sort",
        "Indexing by the ranking twice does not bring the scores back. Which permutation undoes "
        "it?",
    ),
    "factors": ("returns the factors", "Those are the shares that the boxes keep. Shares of what?"),
    "column": (
        "cancels every decay",
        "No score of yours falls, because each factor meets a divisor that is as small. That "
        "happens when m is found, or laid out, along the wrong axis, or when a box counts among "
        "its own betters. Is the suppressing box i a row or a column, and what is on your "
        "diagonal?",
    ),
}

MATRIX_NMS = with_symptoms(
    must_sort_stably(
        Exercise(
            id="matrix_nms",
            cases=_matrix_cases,
            reference=ops.matrix_nms,
            helpers={"decay_factors": ops.decay_factors},
            picture=lambda case, answer: {"the boxes": case["boxes"]},
            mistakes=flawed(_flawed_matrix, _MATRIX_FLAWS),
        ),
        _scores_by_pair,
    ),
    Symptom(
        (_FAINT,),
        "guards the division with an epsilon or a clamp",
        "Only a tiny f(m) goes wrong, as it does when an epsilon or a clamp takes its place. Can "
        "you divide by f(m) itself, and treat apart the boxes for which it is exactly 0?",
    ),
    _CAPS_SCORES,
)


def suspect_soft_nms(boxes: Tensor, scores: Tensor) -> Tensor:
    """Each box's score after Gaussian Soft-NMS with sigma 0.5, dropping none. Or so it claims."""
    scores = scores.clone()
    queue = scores.argsort(descending=True, stable=True).tolist()
    while len(queue) > 1:
        best, *queue = queue
        scores[queue] *= torch.exp(-(box_iou(boxes[best, None], boxes[queue])[0] ** 2) / 0.5)
        if len(queue) > 1 and scores[queue[1]] > scores[queue[0]]:  # a copy gives way
            queue[0], queue[1] = queue[1], queue[0]
    return scores


_BAD_SCORES = Mistake(
    "offers scores outside the contract",
    "Any function can be fooled by input that breaks its contract. Can you fool this one with "
    "a score for each box, above 0 and at most 1?",
)
_SAME_ORDER = Mistake(
    "tries boxes whose order never changes",
    "Here the picks come in the order of the first scores, so one sort is enough. "
    "Can you make a decay push one box below another?",
)
_TOO_FEW = Mistake(
    "tries too few boxes",
    "After the first pick only two boxes wait, and the function compares them both. "
    "How many must wait for the best one to be overlooked?",
)
_HARMLESS = Mistake(
    "tries a change of order that costs nothing",
    "Close! The order of the picks does change, but one swap keeps up with it, or no score depends "
    "on it by 0.01. What if the best box left were out of the swap's reach, and overlapped those "
    "in front of it?",
)


def _judge_counterexample(case: Case, answer: Data) -> None:
    offered, values = as_parts(answer, 2)
    boxes, scores = offered_boxes(offered), torch.tensor(as_array(values, "the scores")).float()
    if scores.shape != (len(boxes),) or not ((scores > 0) & (scores <= 1)).all():
        raise Wrong(
            f"expected one score above 0 and up to 1 for each box, got {show(values)}", _BAD_SCORES
        )
    picks, right = ops.soft_nms(boxes, scores, score_threshold=-1)
    claimed = suspect_soft_nms(boxes, scores)
    if (claimed[picks] - right).abs().max() < 0.01:
        same = picks.equal(scores.argsort(descending=True, stable=True))
        text = f"suspect_soft_nms gives {show(claimed)}, which is right to within 0.01"
        raise Wrong(text, _SAME_ORDER if same else _TOO_FEW if len(boxes) < 4 else _HARMLESS)


BREAK_SOFT_NMS = Exercise(
    id="break_soft_nms",
    cases=lambda draw: [Case("your boxes and scores")],
    judge=_judge_counterexample,
    picture=lambda case, answer: {"your boxes": answer[0]},
    mistakes=(INSIDE_OUT, _BAD_SCORES, _SAME_ORDER, _TOO_FEW, _HARMLESS),
)

EXERCISES = (
    PAIRED_AREAS,
    GIOU_LOSS,
    DIOU_LOSS,
    CIOU_LOSS,
    DECAY_FACTORS,
    SOFT_NMS,
    MATRIX_NMS,
    BREAK_SOFT_NMS,
)
