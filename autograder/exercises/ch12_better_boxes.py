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
from autograder.checks.exercise import Case, Data, Exercise, Function, Mistake, Wrong, flawed
from autograder.checks.gradients import SeveralLosses, WithGradients, cut_off
from autograder.checks.ties import TIED, must_sort_stably
from course_lib import ops
from course_lib.ops import box_iou
from course_lib.ops.losses import paired_areas, reduce_loss

_NO_AREA = "two boxes with no area"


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
        "identical boxes": ((0, 0, 5, 3), (0, 0, 5, 3)),
    }
    for name, layout in layouts.items():
        boxes1, boxes2 = draw.place(*layout).split(1)
        yield Case(name, boxes1=boxes1, boxes2=boxes2)
    boxes1, boxes2 = (draw.place((0, 2, 12, 6), (4, 0, 9, 14)) / 32).split(1)
    yield Case("boxes in fractions of an image", boxes1=boxes1, boxes2=boxes2)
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
}


def _loss_mistakes(
    losses: Callable[[str, Tensor, Tensor, float], Tensor], flaws: Mapping[str, tuple[str, str]]
) -> tuple[Mistake, ...]:
    """The `flaws` of ``losses(flaw, boxes1, boxes2, eps)``, and those of any IoU loss."""

    def loss(flaw: str, a: Tensor, b: Tensor, reduction: str = "none", eps: float = 1e-7) -> Tensor:
        each = losses(flaw, a, b, {"no eps": 0, "minus eps": -eps}.get(flaw, eps))
        return each if flaw == "unreduced" else reduce_loss(each, reduction)

    return flawed(loss, {**flaws, **_LOSS_FLAWS})


def _iou_loss(exercise: Exercise) -> Exercise:
    """Judge a loss's values and gradients, but for an `_eps_case` only that they are finite."""
    assert exercise.reference is not None
    mistakes = (*exercise.mistakes, cut_off(exercise.reference))
    exact = must_take_batches(
        replace(exercise, adapter=_WithSlope(0), picture=_both_sets, mistakes=mistakes)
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

    return replace(exact, judge=judge)


def _flawed_areas(flaw: str, a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    intersection, union, enclosing = paired_areas(a, b)
    total = union + intersection
    if flaw == "no clamp":
        sides = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
        intersection = sides.prod(dim=-1)
    if flaw == "larger":
        enclosing = torch.maximum(ops.box_area(a), ops.box_area(b))
    return intersection, total if flaw == "sum" else total - intersection, enclosing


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
}

PAIRED_AREAS = must_take_batches(
    Exercise(
        id="paired_areas",
        cases=_area_cases,
        reference=paired_areas,
        adapter=_AreasWithSlope(0),
        shortcuts=("_loss_inter_union",),
        picture=_both_sets,
        mistakes=(*flawed(_flawed_areas, _AREA_FLAWS), cut_off(paired_areas)),
    )
)


def _flawed_giou(flaw: str, a: Tensor, b: Tensor, eps: float) -> Tensor:
    intersection, union, enclosing = paired_areas(a, b)
    empty = enclosing - (intersection if flaw == "intersection" else union)
    penalty = empty / ((union if flaw == "denominator" else enclosing) + eps)
    giou = intersection / (union + eps) - (-penalty if flaw == "sign" else penalty)
    return giou if flaw == "measure" else 1 - giou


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
}

GIOU_LOSS = _iou_loss(
    Exercise(
        id="generalized_box_iou_loss",
        cases=_cases_with_flat_boxes,
        reference=ops.generalized_box_iou_loss,
        helpers={"paired_areas": paired_areas},
        shortcuts=("generalized_box_iou",),
        mistakes=_loss_mistakes(_flawed_giou, _GIOU_FLAWS),
    )
)


def _flawed_diou(flaw: str, a: Tensor, b: Tensor, eps: float) -> Tensor:
    between = (ops.xyxy_to_cxcywh(a) - ops.xyxy_to_cxcywh(b))[..., :2]
    between = {"corner": (a - b)[..., :2], "no half": 2 * between}.get(flaw, between)
    sides = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    below = sides.prod(dim=-1) if flaw == "area" else sides.square().sum(dim=-1)
    penalty = between.square().sum(dim=-1) / (below + eps)
    if flaw == "roots":
        penalty = between.norm(dim=-1) / (sides.norm(dim=-1) + eps)
    loss = ops.box_iou_loss(a, b, eps=eps) + (-penalty if flaw == "sign" else penalty)
    return 1 - loss if flaw == "measure" else loss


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
}

DIOU_LOSS = _iou_loss(
    Exercise(
        id="distance_box_iou_loss",
        cases=_cases_with_flat_boxes,
        reference=ops.distance_box_iou_loss,
        helpers={"paired_areas": paired_areas},
        shortcuts=("distance_box_iou", "_diou_iou_loss"),
        mistakes=_loss_mistakes(_flawed_diou, _DIOU_FLAWS),
    )
)


def _flawed_ciou(flaw: str, a: Tensor, b: Tensor, eps: float) -> Tensor:
    ratios = [(x[..., 2] - x[..., 0]) / (x[..., 3] - x[..., 1]) for x in (a, b)]
    first, second = ratios if flaw == "no atan" else (ratio.atan() for ratio in ratios)
    v = (first - second).square() * (4 / math.pi if flaw == "pi" else 4 / math.pi**2)
    alpha = v / (ops.box_iou_loss(a, b, eps=eps) + v + eps)
    weight = {"alpha": alpha, "no alpha": torch.ones_like(v)}.get(flaw, alpha.detach())
    term = weight * (v.detach() if flaw == "v" else v)
    return ops.distance_box_iou_loss(a, b) + (-term if flaw == "sign" else term)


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
}

CIOU_LOSS = _iou_loss(
    Exercise(
        id="complete_box_iou_loss",
        cases=_ciou_cases,
        reference=ops.complete_box_iou_loss,
        helpers={"paired_areas": paired_areas, "distance_box_iou_loss": ops.distance_box_iou_loss},
        shortcuts=("complete_box_iou",),
        mistakes=_loss_mistakes(_flawed_ciou, _CIOU_FLAWS),
    )
)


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


def _flawed_decay(flaw: str, iou: Tensor, method: str, limit: float, sigma: float) -> Tensor:
    if method == "linear":
        gate = {"no gate": iou >= 0, ">=": iou >= limit}.get(flaw, iou > limit)
        return torch.where(gate, 1 - iou, 1)
    exponent = {
        "gate": iou**2 / sigma * (iou > limit),
        "normal": iou**2 / (2 * sigma**2),
        "no square": iou / sigma,
        "times": iou**2 * sigma,
    }.get(flaw, iou**2 / sigma)
    return (-exponent).exp()


DECAY_FACTORS = Exercise(
    id="decay_factors",
    cases=_decay_cases,
    reference=ops.decay_factors,
    mistakes=flawed(
        _flawed_decay,
        {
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
        },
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


def _by_keyword(
    function: Function, boxes: Tensor, scores: Tensor, method: str, *limits: float
) -> Any:
    names = ("iou_threshold", "sigma", "score_threshold")
    return function(boxes, scores, method, **dict(zip(names, limits, strict=True)))


def _flawed_soft(
    flaw: str, boxes: Tensor, scores: Tensor, method: str, **limits: float
) -> tuple[Tensor, Tensor]:
    iou, floor = ops.box_iou(boxes, boxes), limits["score_threshold"]
    factors = ops.decay_factors(iou, method, limits["iou_threshold"], limits["sigma"])
    now, picks = scores if flaw == "in place" else scores.clone(), list[int]()

    def stays(box: int) -> bool:
        return flaw == "no drop" or bool(now[box] >= floor if flaw == ">=" else now[box] > floor)

    waiting = list(filter(stays, range(len(boxes))))
    while waiting:
        picks.append(max(waiting, key=(scores if flaw == "sorts once" else now).__getitem__))
        waiting.remove(picks[-1])
        now[waiting] = (scores if flaw == "latest" else now)[waiting] * factors[picks[-1], waiting]
        waiting = list(filter(stays, waiting))
    keep = torch.tensor(picks, dtype=torch.int64)
    places = scores.argsort(descending=True, stable=True).argsort()
    return places[keep] if flaw == "places" else keep, (scores if flaw == "old" else now)[keep]


SOFT_NMS = Exercise(
    id="soft_nms",
    cases=_soft_cases,
    reference=ops.soft_nms,
    adapter=_by_keyword,
    helpers={"decay_factors": ops.decay_factors},
    picture=lambda case, answer: {"the boxes": case["boxes"]},
    mistakes=flawed(
        _flawed_soft,
        {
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
        },
    ),
)


def _matrix_cases(draw: Draw) -> Iterator[Case]:
    for name, found, method in _crowds(draw):
        yield Case(name, **found, method=method, sigma=draw.integer(3, 6) / 10)
    copies = _row(draw, (0, 0, 0), (0.9, 0.8, 0.7))
    yield Case("one box three times", **copies, method="linear", sigma=0.5)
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
    order = scores.argsort(descending=True, stable=True)
    order = torch.arange(len(scores)) if flaw == "no sort" else order
    factors = ops.decay_factors(
        ops.box_iou(boxes, boxes)[order][:, order].triu(1), method, 0, sigma
    )
    own = factors.amin(dim=0, keepdim=True)
    below = {"no discount": torch.ones_like(own), "column": own}.get(flaw, own.T)
    ratios = factors / below if flaw == "0 / 0" else torch.where(below > 0, factors / below, 1)
    lowered = scores[order] * ratios.amin(dim=0)
    return lowered if flaw == "sorted" else lowered[order.argsort()]


_MATRIX_FLAWS = {
    "no discount": (
        "lets a copy suppress at full strength",
        "That is the least f(iou[i, j]), with no division. "
        "How much harm should box i do if it is itself a copy of a better box?",
    ),
    "column": (
        "divides by the victim's own factor",
        "You divide column j by f(m[j]), which cancels the decay. "
        "Is the suppressing box i a row or a column, and so what shape must f(m) have?",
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
}

MATRIX_NMS = must_sort_stably(
    Exercise(
        id="matrix_nms",
        cases=_matrix_cases,
        reference=ops.matrix_nms,
        helpers={"decay_factors": ops.decay_factors},
        picture=lambda case, answer: {"the boxes": case["boxes"]},
        mistakes=flawed(_flawed_matrix, _MATRIX_FLAWS),
    ),
    _scores_by_pair,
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
        raise Wrong(f"expected one score above 0 and up to 1 for each box, got {show(values)}")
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
    mistakes=(INSIDE_OUT, _SAME_ORDER, _TOO_FEW, _HARMLESS),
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
