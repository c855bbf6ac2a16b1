"""Chapter 5: Selective Search's cues, proposal recall, warping, and R-CNN's linear models."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from autograder.checks.batches import BATCH, must_take_batches, two_images
from autograder.checks.comparing import as_parts, show
from autograder.checks.counterexamples import INSIDE_OUT, offered_boxes
from autograder.checks.draws import Draw
from autograder.checks.exercise import Case, Data, Exercise, Function, Mistake, Wrong, flawed
from autograder.checks.gradients import WithGradients, cut_off
from autograder.checks.ties import TIED, must_sort_stably
from course_lib import ops
from course_lib.ops import box_iou
from course_lib.ops.linear import find_hard_negatives, hinge_loss, ridge_regression
from course_lib.ops.proposals import proposal_recall
from course_lib.ops.roi import add_context
from course_lib.ops.selective_search import fill_similarity, histogram_intersection


def _on_arrays(function: Function, *arguments: Any) -> Any:
    """Selective Search works in NumPy. The arrays share the tensors' memory, so writes show."""
    return function(*(a.numpy() if isinstance(a, Tensor) else a for a in arguments))


def _histogram_cases(draw: Draw) -> Iterator[Case]:
    def histograms(count: int, bins: int) -> Tensor:
        return torch.tensor(draw.rng.multinomial(20, [1 / bins] * bins, count)).float() / 20

    low, high = draw.integer(1, 3) / 10, draw.integer(5, 6) / 10
    a, b = torch.tensor([[low, 0.3, 0.7 - low]]), torch.tensor([[high, 0.8 - high, 0.2]])
    yield Case("one pair", a=a, b=b)
    yield Case("equal histograms", a=a, b=a.clone())
    left, right = torch.tensor([[low, 1 - low, 0]]), torch.tensor([[0.0, 0, 1]])
    yield Case("histograms with no bin in common", a=left, b=right)
    yield Case("three pairs with four bins", a=histograms(3, 4), b=histograms(3, 4))
    yield Case("no pairs", a=torch.zeros(0, 4), b=torch.zeros(0, 4))


HISTOGRAM_INTERSECTION = Exercise(
    id="histogram_intersection",
    cases=_histogram_cases,
    reference=histogram_intersection,
    adapter=_on_arrays,
    mistakes=(
        Mistake(
            "takes the larger value",
            "That is the sum of the larger values, which grows as histograms differ. "
            "How much of a bin do two regions have in common?",
            lambda a, b: np.maximum(a, b).sum(axis=1),
        ),
        Mistake(
            "multiplies the bins",
            "That is the dot product. Does it give 1 for a histogram and its own copy?",
            lambda a, b: (a * b).sum(axis=1),
        ),
        Mistake(
            "sums over the pairs",
            "You have one number for each bin. Which axis should the sum remove?",
            lambda a, b: np.minimum(a, b).sum(axis=0),
        ),
        Mistake(
            "sums everything",
            "You have one number for all the pairs together. Which axis should the sum leave?",
            lambda a, b: np.minimum(a, b).sum(),
        ),
    ),
)


def _fill_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, boxes: Tensor, share: float) -> Case:
        a, b = boxes.view(2, len(boxes) // 2, 4)
        sizes_a, sizes_b = ((ops.box_area(boxes) * share).long() for boxes in (a, b))
        return Case(
            name,
            boxes_a=a.long(),
            boxes_b=b.long(),
            sizes_a=sizes_a,
            sizes_b=sizes_b,
            image_area=500 * draw.integer(8, 10),
        )

    yield case("two halves of a rectangle", draw.place((0, 0, 2, 5), (2, 0, 6, 5)), 1)
    yield case("regions that meet at a corner", draw.place((3, 0, 7, 2), (0, 2, 4, 7)), 1)
    nested = draw.place((0, 0, 8, 6), (2, 1, 6, 4))
    yield case("ragged regions, one inside the other", nested, 0.5)
    yield case("three pairs of ragged regions", draw.boxes(6), 0.4)
    yield case("no pairs", draw.boxes(0), 1)


def _flawed_fill(
    flaw: str, a: NDArray, b: NDArray, sizes_a: NDArray, sizes_b: NDArray, image_area: float
) -> NDArray:
    low, high = (np.maximum, np.minimum) if flaw == "overlap" else (np.minimum, np.maximum)
    sides = high(a[:, 2:], b[:, 2:]) - low(a[:, :2], b[:, :2]) + (flaw == "+1")
    joint = sides.prod(axis=1)
    if flaw == "areas":
        sizes_a, sizes_b = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (a, b))
    empty = (joint - sizes_a - sizes_b) / (joint if flaw == "joint" else image_area)
    return empty if flaw == "gap" else 1 - empty


_FILL_FLAWS = {
    "gap": (
        "gives the gap and not the similarity",
        "That is the empty share itself. Should two regions that fill their box score 0 or 1?",
    ),
    "areas": (
        "uses the boxes' areas for the sizes",
        "That takes each region to fill its own box. Which arguments say how many pixels it has?",
    ),
    "joint": (
        "divides by the joint box",
        "That is the gap as a share of the joint box. What does the formula divide by?",
    ),
    "overlap": (
        "intersects the boxes",
        "Your joint box is built like an intersection. Which left edge encloses both boxes?",
    ),
    "+1": (
        "adds 1 to each side",
        "Your joint box is a pixel too wide and too high. How wide is a box from 2 to 5?",
    ),
}

FILL_SIMILARITY = Exercise(
    id="fill_similarity",
    cases=_fill_cases,
    reference=fill_similarity,
    adapter=_on_arrays,
    picture=lambda case, answer: {"a": case["boxes_a"], "b": case["boxes_b"]},
    mistakes=flawed(_flawed_fill, _FILL_FLAWS),
)


def _recall_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, threshold: float, *images: tuple[Tensor, Tensor]) -> Case:
        proposals, objects = map(list, zip(*images, strict=True))
        return Case(name, proposals=proposals, objects=objects, iou_threshold=threshold)

    # Proposal 0 has IoU 0.6 with object 0, proposal 1 has 0.8 with it, and proposal 2 is astray.
    layout = (0, 0, 6, 4), (0, 0, 8, 4), (30, 9, 33, 14), (0, 0, 10, 4), (14, 2, 17, 9)
    proposals, objects = draw.place(*layout).split(3)
    nothing = torch.zeros(0, 4)
    yield case("two proposals on one of two objects", 0.5, (proposals, objects))
    yield case("a strict threshold", 0.7, (proposals[::2], objects))
    exactly_half = draw.place((0, 0, 2, 2), (0, 0, 4, 2))
    yield case("an IoU exactly at the threshold", 0.5, (exactly_half[:1], exactly_half[1:]))
    crowd = draw.place((1, 0, 11, 4), (0, 0, 10, 4), (2, 0, 12, 4), (20, 0, 23, 7))
    yield case("one proposal on two objects", 0.5, (crowd[:1], crowd[1:]))
    images = (proposals, objects[:1]), (proposals[2:] + 99, crowd[1:])
    yield case("images with one object and with three", 0.5, *images)
    images = (proposals[1:], objects), (proposals[2:], objects[:1])
    yield case("a proposal that belongs to another image", 0.5, *images)
    yield case("an image with no proposals", 0.5, (nothing, objects), (proposals, objects))
    yield case("no objects at all", 0.5, (proposals, nothing))


def _flawed_recall(flaw: str, proposals: list[Tensor], objects: list[Tensor], t: float) -> float:
    if flaw == "mixed":
        proposals, objects = [torch.cat(proposals)], [torch.cat(objects)]
    tables = [box_iou(*pair) for pair in zip(objects, proposals, strict=True)]
    hits = [iou > t if flaw == ">" else iou >= t for iou in tables]
    if flaw == "max":
        hits = [iou.amax(dim=1, keepdim=True) >= t for iou in tables]
    found = [each.any(dim=0 if flaw == "precision" else 1).float() for each in hits]
    if flaw == "per image":
        return sum(float(each.sum()) / max(1, len(each)) for each in found) / len(found)
    covered = sum(float(each.sum()) for each in (hits if flaw == "pairs" else found))
    total = sum(map(len, found))
    return covered / (total if flaw == "unguarded" else max(1, total))


_RECALL_FLAWS = {
    "precision": (
        "counts proposals and not objects",
        "That is the share of proposals that cover something. Whose share is recall, and which "
        "axis of the IoU matrix should be reduced?",
    ),
    "pairs": (
        "counts an object once for each proposal",
        "That counts every good pair. How many times may one object count?",
    ),
    ">": (
        "excludes the threshold",
        "That is what `>` gives. Does an IoU exactly at the threshold cover the object?",
    ),
    "per image": (
        "averages the images' recalls",
        "That is the mean of each image's recall. Should a lone object weigh more than one of "
        "three?",
    ),
    "mixed": (
        "matches across images",
        "One image's proposal has covered another image's object. Which boxes may be compared?",
    ),
    "max": (
        "fails on an image with no proposals",
        "A maximum over no proposals is not defined. Can you ask whether `any` is good enough?",
    ),
    "unguarded": (
        "divides by no objects",
        "With no objects the share is 0 / 0. What does the docstring ask for then?",
    ),
}

PROPOSAL_RECALL = Exercise(
    id="proposal_recall",
    cases=_recall_cases,
    reference=proposal_recall,
    picture=lambda case, answer: {name: case[name][0] for name in ("objects", "proposals")},
    mistakes=flawed(_flawed_recall, _RECALL_FLAWS),
)


def _context_cases(draw: Draw) -> Iterator[Case]:
    yield Case("one box", boxes=draw.boxes(1) + 20, size=32, context=draw.integer(3, 8))
    yield Case("the paper's crop", boxes=10 * draw.boxes(2) + 100, size=227, context=16)
    corner = torch.tensor([[0.0, 1, *draw.distinct(2, 20, 40)]])
    yield Case("a box in the image's corner", boxes=corner, size=16, context=4)
    yield Case("no context", boxes=draw.boxes(2), size=32, context=0)
    yield Case(BATCH, boxes=two_images(draw.boxes(4) + 20), size=20, context=2)
    yield Case("no boxes", boxes=draw.boxes(0), size=32, context=4)


def _grown(margin: Callable[[Tensor, int, int], Tensor]) -> Function:
    def grow(boxes: Tensor, size: int, context: int) -> Tensor:
        by = margin(boxes[..., 2:] - boxes[..., :2], size, context)
        return boxes + torch.cat([-by, by], dim=-1)

    return grow


ADD_CONTEXT = Exercise(
    id="add_context",
    cases=_context_cases,
    reference=add_context,
    picture=lambda case, answer: {"before": case["boxes"], "after": answer},
    mistakes=(
        Mistake(
            "adds the context in image pixels",
            "You add `context` pixels of the image, but the border is measured in the warped "
            "square. How many pixels of the image does one pixel of the square cover?",
            _grown(lambda sides, size, context: 0 * sides + context),
        ),
        Mistake(
            "lets the box fill the whole square",
            "That margin is side × context / size, and the border comes out too thin. "
            "How many of the square's pixels are left for the box itself?",
            _grown(lambda sides, size, context: sides * context / size),
        ),
        Mistake(
            "allows for one border",
            "That margin is side × context / (size − context). How many borders has each axis?",
            _grown(lambda sides, size, context: sides * context / (size - context)),
        ),
        Mistake(
            "clips the grown box",
            "You cut the box at 0. Where in the square would the object then sit?",
            lambda boxes, size, context: add_context(boxes, size, context).clamp(min=0),
        ),
    ),
)


def _hinge_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, signs: list[int], low: float, high: float) -> Case:
        y = torch.tensor(signs, dtype=torch.int64)
        return Case(name, scores=y * draw.uniform(len(y), low=low, high=high), signs=y)

    yield case("positives inside the margin", [1, 1], 0.1, 0.9)
    yield case("negatives inside the margin", [-1, -1], 0.1, 0.9)
    yield case("examples on the wrong side", [-1, 1, -1], -3, -0.1)
    yield case("examples safely on the right side", [1, -1, -1], 1.1, 4)
    yield case("no examples", [], 0, 1)


HINGE_LOSS = Exercise(
    id="hinge_loss",
    cases=_hinge_cases,
    reference=hinge_loss,
    adapter=WithGradients(0),
    mistakes=(
        Mistake(
            "has no margin",
            "That is the perceptron's loss, which is content at a score of 0. "
            "How far on the right side must an example be?",
            lambda scores, signs: (-signs * scores).clamp(min=0),
        ),
        Mistake(
            "rewards easy examples",
            "Your loss goes below 0. What should an example beyond the margin contribute?",
            lambda scores, signs: 1 - signs * scores,
        ),
        Mistake(
            "ignores the signs",
            "Every example is treated as a positive. Which way should a negative's score go?",
            lambda scores, signs: (1 - scores).clamp(min=0),
        ),
        Mistake(
            "averages the losses",
            "That is the mean. What shape does the docstring ask for?",
            lambda scores, signs: hinge_loss(scores, signs).mean(),
        ),
        cut_off(hinge_loss),
    ),
)


def _mining_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, scores: list[float], known: list[int], limit: int) -> Case:
        order = draw.order(len(scores))
        flags = torch.tensor([rank in known for rank in range(len(scores))])
        return Case(name, scores=torch.tensor(scores)[order], known=flags[order], limit=limit)

    top = draw.integer(11, 29) / 10
    yield case("hard and easy negatives", [top, 0.4, 0.2, -1.5, -2.5], [], 5)
    yield case("right, but inside the margin", [top, -0.3, -0.8, -1.2], [], 4)
    yield case("more than the limit", [top, 0.9, 0.5, 0.3, 0.1], [], draw.integer(2, 3))
    yield case("one that is known already", [top, 0.6, 0.2, -3.0], [1], 4)
    yield case("the hardest are known already", [top, 0.9, 0.5, 0.3, 0.1], [0, 1], 2)
    yield case("a score exactly on the margin", [top, -1.0, -2.0], [], 3)
    yield case("equal scores", [top, 0.5, 0.5, -1.5], [], 4)
    yield case("nothing hard is left", [top, -1.1, -4.0], [0], 2)
    yield case(TIED, draw.tied_scores().tolist(), [], 8)


def _flawed_mining(flaw: str, scores: Tensor, known: Tensor, limit: int) -> Tensor:
    ranking = scores.argsort(descending=flaw != "ascending", stable=True)
    if flaw == "unsorted":
        ranking = torch.arange(len(scores))
    if flaw == "limit first":
        ranking = ranking[:limit]
    hard = {"0": scores > 0, ">=": scores >= -1, "all": scores > -torch.inf}.get(flaw, scores > -1)
    wanted = hard if flaw == "known" else hard & ~known
    if flaw == "positions":
        return scores[wanted].argsort(descending=True, stable=True)[:limit]
    return ranking[wanted[ranking]][:limit]


_MINING_FLAWS = {
    "ascending": (
        "mines the easiest first",
        "Your list starts with the lowest score. Which negative is the SVM most wrong about?",
    ),
    "unsorted": (
        "does not rank the negatives",
        "These come in the order of the input. When the limit bites, which should be chosen?",
    ),
    "0": (
        "takes only the misclassified",
        "You take scores above 0. What is the hinge loss of a negative that scores -0.5?",
    ),
    ">=": (
        "takes a score on the margin",
        "You take a score of exactly -1. What is that negative's hinge loss?",
    ),
    "all": (
        "takes easy negatives too",
        "You fill the list whatever the scores. Would a negative at -2 change the SVM?",
    ),
    "known": (
        "chooses known negatives again",
        "A negative that is in the training set already has come back. Where do you use `known`?",
    ),
    "limit first": (
        "applies the limit too early",
        "Known negatives have used up the limit, so mining would stop while hard ones remain. "
        "Which should come first, the filter or the limit?",
    ),
    "positions": (
        "returns positions in the filtered list",
        "These index the scores that passed your filter. How do you get back to `scores`?",
    ),
}

FIND_HARD_NEGATIVES = Exercise(
    id="find_hard_negatives",
    cases=_mining_cases,
    reference=find_hard_negatives,
    mistakes=flawed(_flawed_mining, _MINING_FLAWS),
)


def _ridge_cases(draw: Draw) -> Iterator[Case]:
    for name, count, width, outputs in (
        ("one feature and one target", 2, 1, 1),
        ("more examples than features", 5, 2, 4),
        ("fewer examples than features", 2, 3, 4),
        ("no examples", 0, 3, 4),
    ):
        features = draw.uniform(count, width, low=0.5, high=2)
        targets = draw.uniform(count, outputs, low=0.2, high=1)
        yield Case(name, features=features, targets=targets, penalty=draw.integer(3, 8) / 2)


def _penalised(penalty_matrix: Callable[[Tensor, float], Tensor | float]) -> Function:
    return lambda x, y, penalty: torch.linalg.pinv(x.T @ x + penalty_matrix(x, penalty)) @ x.T @ y


RIDGE_REGRESSION = Exercise(
    id="ridge_regression",
    cases=_ridge_cases,
    reference=ridge_regression,
    mistakes=(
        Mistake(
            "leaves out the penalty",
            "That is plain least squares. Where does λ enter the equation?",
            _penalised(lambda x, penalty: 0),
        ),
        Mistake(
            "adds the penalty to every entry",
            "`matrix + penalty` adds λ everywhere. Which entries does λI change?",
            lambda x, y, penalty: torch.linalg.solve(x.T @ x + penalty, x.T @ y),
        ),
        Mistake(
            "scales the penalty by the number of examples",
            "That minimises the mean squared error plus the penalty. Is ours a mean or a sum?",
            _penalised(lambda x, penalty: len(x) * penalty * torch.eye(x.shape[1])),
        ),
        Mistake(
            "transposed weights",
            "The values are right, but laid out as (T, D). What shape makes `features @ W` work?",
            lambda x, y, penalty: ridge_regression(x, y, penalty).T,
        ),
    ),
)


def suspect_recall(proposals: Tensor, objects: Tensor) -> float:
    """The share of one image's (M, 4) objects that (P, 4) proposals cover at IoU 0.5. Is it?"""
    best_iou, best_object = box_iou(objects, proposals).max(dim=0)
    covered = best_object[best_iou >= 0.5].unique()
    return len(covered) / len(objects)


_ONE_EACH = Mistake(
    "tries proposals that cover one object at most",
    "Here no proposal covers more than one object, and then all is well. "
    "How many objects can `max(dim=0)` credit to one proposal, and how many might it cover?",
)
_OWN_PROPOSAL = Mistake(
    "gives the second object a proposal of its own",
    "Close! One proposal covers two objects, but another proposal gets the second one counted. "
    "What if that other proposal were not there?",
)


def _judge_counterexample(case: Case, answer: Data) -> None:
    proposals, objects = map(offered_boxes, as_parts(answer, 2))
    right = proposal_recall([proposals], [objects], 0.5)
    if suspect_recall(proposals, objects) == right:
        shared = ((box_iou(objects, proposals) >= 0.5).sum(dim=0) > 1).any()
        raise Wrong(
            f"suspect_recall gives {show(right)}, which is right",
            _OWN_PROPOSAL if shared else _ONE_EACH,
        )


BREAK_RECALL = Exercise(
    id="break_recall",
    cases=lambda draw: [Case("your proposals and objects")],
    judge=_judge_counterexample,
    picture=lambda case, answer: {"proposals": answer[0], "objects": answer[1]},
    mistakes=(INSIDE_OUT, _ONE_EACH, _OWN_PROPOSAL),
)

EXERCISES = (
    HISTOGRAM_INTERSECTION,
    FILL_SIMILARITY,
    PROPOSAL_RECALL,
    must_take_batches(ADD_CONTEXT),
    HINGE_LOSS,
    must_sort_stably(FIND_HARD_NEGATIVES),
    RIDGE_REGRESSION,
    BREAK_RECALL,
)
