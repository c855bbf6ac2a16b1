"""Chapter 2: scoring, filtering and non-maximum suppression."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from autograder.checks.assumptions import must_not_assume
from autograder.checks.comparing import as_array, as_parts, show
from autograder.checks.counterexamples import INSIDE_OUT, offered_boxes
from autograder.checks.draws import MANY_TIES, Draw
from autograder.checks.exercise import Case, Data, Exercise, Mistake, Wrong, flawed
from autograder.checks.slips import slips, works_in_place
from autograder.checks.symptoms import Symptom, anything, with_symptoms
from autograder.checks.ties import TIED, must_sort_stably
from course_lib import ops
from course_lib.ops import box_iou


def _probabilities(draw: Draw, boxes: int, classes: int) -> Tensor:
    """Rows of different values that sum to 1."""
    counts = torch.tensor([draw.distinct(classes, 1, 12) for _ in range(boxes)])
    return (counts / counts.sum(dim=-1, keepdim=True)).reshape(boxes, classes)


def _score_cases(draw: Draw) -> Iterator[Case]:
    for name, boxes, classes in (
        ("one box and three classes", 1, 3),
        ("four boxes and two classes", 4, 2),
        ("as many boxes as classes", 3, 3),
    ):
        yield Case(
            name, objectness=draw.scores(boxes), class_probs=_probabilities(draw, boxes, classes)
        )
    objectness, class_probs = draw.scores(6).view(2, 3), _probabilities(draw, 6, 2).view(2, 3, 2)
    objectness[0, 1], objectness[1, 2] = 0, 1
    yield Case("a batch of two images", objectness=objectness, class_probs=class_probs)
    yield Case("no boxes", objectness=torch.zeros(0), class_probs=torch.zeros(0, 3))


def _flawed_scores(flaw: str, objectness: Tensor, probs: Tensor) -> Tensor:
    column = objectness[..., None]
    return {
        "sum": column + probs,
        "mean": (column + probs) / 2,
        "root": (column * probs).sqrt(),
        "divided": probs / column,
        "objectness": column.expand_as(probs),
        "gate": (column > 0.5) * probs,
        "sigmoid": column.sigmoid() * probs,
        "both": column.sigmoid() * probs.softmax(dim=-1),
        "sigmoids": column.sigmoid() * probs.sigmoid(),
        "normalised": column * probs / (column * probs).sum(-1, keepdim=True).clamp(min=1e-12),
    }[flaw]


_CHAIN_RULE = "How does the probability of A and B follow from those of A, and of B given A?"
_LOGITS = "Are the inputs logits or probabilities?"
_SCORE_FLAWS = {
    "sum": ("adds the probabilities", f"That is the sum of the two. {_CHAIN_RULE}"),
    "mean": ("averages the probabilities", f"That is the mean of the two. {_CHAIN_RULE}"),
    "root": ("takes the geometric mean", f"That is the geometric mean of the two. {_CHAIN_RULE}"),
    "divided": ("divides by objectness", f"You divide by the objectness. {_CHAIN_RULE}"),
    "objectness": ("scores with objectness alone", f"Every class scores the same. {_CHAIN_RULE}"),
    "gate": ("thresholds the objectness", f"Your objectness counts as 0 or 1. {_CHAIN_RULE}"),
    "sigmoid": ("takes a sigmoid of objectness", f"That has a sigmoid in it. {_LOGITS}"),
    "both": ("takes a sigmoid and a softmax", f"That has a sigmoid and a softmax in it. {_LOGITS}"),
    "sigmoids": ("takes a sigmoid of both", f"That is a product of two sigmoids. {_LOGITS}"),
    "normalised": (
        "normalises the scores",
        "Your rows sum to 1 again, which cancels the objectness. What should they sum to for a "
        "box that probably holds nothing?",
    ),
}

CLASS_SCORES = Exercise(
    id="class_scores",
    cases=_score_cases,
    reference=ops.class_scores,
    mistakes=(
        Mistake(
            "scores with the class probability alone",
            "Those are the class probabilities, untouched. They sum to 1 even over empty sky. "
            "Which input says whether anything is there at all?",
            lambda objectness, class_probs: class_probs,
        ),
        Mistake(
            "broadcasts objectness along the classes",
            "A shape of (N,) lines up with the last axis, which holds the classes. "
            "What shape would give each row its own objectness?",
            lambda objectness, class_probs: objectness * class_probs,
        ),
        Mistake(
            "keeps only the best class",
            "That is one score for each box, its best. How many does the docstring ask for?",
            lambda objectness, class_probs: objectness * class_probs.amax(dim=-1),
        ),
        Mistake(
            "takes a softmax of probabilities",
            "That is what a softmax over `class_probs` gives. Are they logits or probabilities?",
            lambda objectness, class_probs: objectness[..., None] * class_probs.softmax(dim=-1),
        ),
        Mistake(
            "takes axis 1 for the last axis",
            "Only a batch goes wrong. There `objectness` is (2, 3), and it must become (2, 3, 1). "
            "Where does your code put the new axis, and where would `[..., None]`?",
            lambda objectness, class_probs: objectness[:, None] * class_probs,
        ),
        *flawed(_flawed_scores, _SCORE_FLAWS),
        Mistake(
            "changes its input",
            "`*=` writes into the caller's `class_probs`. Can you make a new tensor?",
            lambda objectness, class_probs: class_probs.mul_(objectness[..., None]),
        ),
    ),
)


def _filter_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, rows: Sequence[Sequence[float]], threshold: int) -> Case:
        scores = torch.tensor(rows).reshape(len(rows), -1) / 16  # sixteenths are exact in binary
        return Case(name, boxes=draw.boxes(len(rows)), scores=scores, threshold=threshold / 16)

    low, high = draw.distinct(3, 1, 4), sorted(draw.distinct(3, 8, 15))
    yield case("a weak box and a strong one", [low, [low[0], low[1], high[0]]], 6)
    rising = [[6, 0, 1, 2, 0], [*low, 0, 4], [1, 0, 0, 3, high[2]], [0, high[1], 1, 0, 2]]
    yield case("survivors that are not in order of score", rising, 5)
    yield case("a score exactly at the threshold", [[1, high[0], 0], [high[1], 1, 0]], high[0])
    yield case("two classes that tie", [[low[0], high[0], high[0]]], 5)
    yield case("two classes above the threshold", [[high[0], high[1], low[0]]], 5)
    yield case("a threshold of 0", [[0, 0, 0], [0, low[0] / 1000, 0]], 0)
    yield case("no survivors", [low, low[::-1]], 5)
    yield Case("no boxes", boxes=torch.zeros(0, 4), scores=torch.zeros(0, 3), threshold=0.5)


def _flawed_filter(flaw: str, boxes: Tensor, scores: Tensor, threshold: float) -> Data:
    if flaw == "every class":
        rows, labels = torch.where(scores > threshold)
        return boxes[rows], scores[rows, labels], labels
    table = {"softmax": scores.softmax(dim=1), "background": scores[:, 1:], "late": scores.flip(1)}
    best, labels = table.get(flaw, scores).max(dim=0 if flaw == "axis" else 1)
    labels = {
        "late": scores.shape[1] - 1 - labels,
        "background": labels + 1,
        "from 1": labels + 1,
        "floats": labels.float(),
        "rows": torch.arange(len(labels)),
    }.get(flaw, labels)
    passes = {
        ">=": best >= threshold,
        "<": best < threshold,
        "0.5": best > 0.5,
        "sum": scores.sum(dim=1) > threshold,
        "all": (scores > threshold).all(dim=1),
    }.get(flaw, best > threshold)
    (keep,) = torch.where(passes)
    if flaw == "sorted":
        keep = keep[best[keep].argsort(descending=True)]
    if flaw == "swapped":
        return boxes[keep], labels[keep], best[keep]
    keep = {"squeezed": keep.squeeze(), "column": keep[:, None]}.get(flaw, keep)
    return (
        boxes if flaw == "boxes" else boxes[keep],
        {"scores": best, "whole rows": scores[keep]}.get(flaw, best[keep]),
        labels if flaw == "labels" else labels[keep],
    )


_FILTER_FLAWS = {
    ">=": (
        "keeps a score equal to the threshold",
        "You keep a box whose score equals the threshold. What does 'strictly above' ask for?",
    ),
    "axis": (
        "takes the maximum over boxes",
        "That is the best box for each class. Along which axis do one box's classes lie?",
    ),
    "every class": (
        "keeps every class above the threshold",
        "A box comes back once for each class that passes. How many labels may a box have here?",
    ),
    "sorted": (
        "reorders the survivors",
        "These are the right boxes, sorted by score. Which order does the docstring ask for?",
    ),
    "swapped": (
        "swaps scores and labels",
        "Scores and labels have changed places. Which does `max(dim=...)` return first?",
    ),
    "labels": (
        "leaves the labels unfiltered",
        "There is still a label for every box that came in. Does each of the three get the mask?",
    ),
    "scores": (
        "leaves the scores unfiltered",
        "There is still a score for every box that came in. Does each of the three get the mask?",
    ),
    "boxes": (
        "leaves the boxes unfiltered",
        "Every box that came in is still there. Does each of the three get the mask?",
    ),
    "whole rows": (
        "returns every class's score",
        "Each survivor still has a score for every class. What shape does the docstring ask for?",
    ),
    "rows": (
        "returns the boxes' indices as labels",
        "Your labels are the survivors' rows in the input. Along which axis do the classes lie?",
    ),
    "<": (
        "keeps the low scores",
        "You keep the boxes below the threshold. Which side of it survives?",
    ),
    "0.5": (
        "ignores the threshold",
        "That is the result for a threshold of 0.5. Where do you use `threshold`?",
    ),
    "sum": (
        "thresholds the sum of the scores",
        "A box survives on the sum of its scores. Which one score should decide?",
    ),
    "all": (
        "needs every class to pass",
        "A box survives only if all its scores pass, even the lowest. Which one score should "
        "decide?",
    ),
    "late": (
        "breaks ties towards the higher label",
        "Of two equal scores you take the later class. Which does the docstring ask for?",
    ),
    "from 1": (
        "counts labels from 1",
        "Every label is 1 too large. What is the label of the first column?",
    ),
    "background": (
        "skips class 0",
        "Column 0 never wins, as if it were the background. Does the docstring set any class "
        "aside?",
    ),
    "softmax": (
        "takes a softmax of scores",
        "That is what a softmax over the scores gives. Are they logits?",
    ),
    "floats": (
        "returns labels as floats",
        "The values are right, but your labels are floats. What does the docstring ask for?",
    ),
    "squeezed": (
        "squeezes away a single survivor",
        "With one survivor your results have lost an axis, as `.squeeze()` makes them. Do you "
        "need indices, where a mask would do?",
    ),
    "column": (
        "keeps the extra axis of nonzero",
        "Your results have an extra axis, as when `nonzero()` supplies the indices. What shape "
        "does it return?",
    ),
}

_NEAR_ZERO = Mistake(
    "mishandles a threshold of 0",
    "This goes wrong for a tiny score and a threshold of 0. Do you round, add a tolerance, or "
    "take 0 to mean that no threshold was given?",
)

FILTER_BY_SCORE = Exercise(
    id="filter_by_score",
    cases=_filter_cases,
    reference=ops.filter_by_score,
    mistakes=(
        *flawed(_flawed_filter, _FILTER_FLAWS),
        Mistake(
            "loses the shape of an empty result",
            "With no survivors your boxes have the shape (0,). What shape has a table of four "
            "columns and no rows?",
            lambda *given: tuple(
                torch.tensor(part.tolist()) for part in ops.filter_by_score(*given)
            ),
        ),
    ),
)

_HUNDREDS = "hundreds of boxes"

Layout = tuple[tuple[float, float, float, float], ...]

# Each layout is listed from its best box to its worst.
_PAIR: Layout = ((0, 0, 10, 6), (1, 0, 11, 6))
_APART: Layout = ((0, 0, 4, 3), (7, 6, 11, 9), (0, 7, 5, 9))  # the first two, diagonally
_CLUSTER: Layout = ((1, 0, 11, 6), (0, 0, 10, 6), (2, 0, 12, 7))
_CHAIN: Layout = ((0, 0, 10, 4), (3, 0, 13, 4), (6, 0, 16, 4))  # neighbours 0.54, ends 0.25
_HALF: Layout = ((0, 0, 5, 2), (0, 0, 2.5, 2), (2.496, 0, 5, 2))  # 0.5 and 0.5008 with the first
_FLAT: Layout = ((0, 0, 0, 5), (2, 1, 6, 4))  # the first has an IoU of 0 even with itself
_TWO_CLUSTERS: Layout = ((0, 0, 10, 6), (20, 1, 24, 11), (1, 0, 11, 6), (20, 2, 24, 12))


def _shuffle(draw: Draw, count: int) -> Tensor:
    return draw.order(count) if count != 2 else torch.tensor([1, 0])


def _ranked(draw: Draw, layout: Layout) -> dict[str, Tensor]:
    """A layout's boxes in shuffled order, with scores that keep its ranking."""
    order = _shuffle(draw, len(layout))
    scores = draw.scores(len(layout)).sort(descending=True).values
    return {"boxes": draw.place(*layout)[order], "scores": scores[order]}


def _logits(draw: Draw, layout: Layout) -> dict[str, Tensor]:
    """`_ranked`, with scores from 0 down to the thousands below it."""
    boxes, scores = _ranked(draw, layout).values()
    logits = torch.tensor([0.0, -draw.integer(2, 9), -1000 * draw.integer(11, 19)])
    return {"boxes": boxes, "scores": logits[scores.argsort(descending=True).argsort()]}


def _overlaps(flaw: str, boxes: Tensor) -> Tensor:
    """The IoU of every box with every box, or what `flaw` makes of it."""
    sides = boxes[:, None, 2:].minimum(boxes[:, 2:]) - boxes[:, None, :2].maximum(boxes[:, :2])
    sides = sides + (flaw in ("+1", "+1 overlap"))
    shared = (sides if flaw == "no clamp" else sides.relu()).prod(dim=-1)
    areas = (boxes[:, 2:] - boxes[:, :2] + (flaw in ("+1", "+1 areas"))).prod(dim=-1)
    union = {"own area": areas[:, None], "sum": areas[:, None] + areas}
    return (shared / union.get(flaw, areas[:, None] + areas - shared)).nan_to_num()


def _crowd(draw: Draw) -> dict[str, Tensor]:
    return {"boxes": draw.boxes(12, spread=5, largest=12), "scores": draw.scores(12)}


def _ties(draw: Draw) -> dict[str, Tensor]:
    return {"boxes": draw.row(MANY_TIES, step=12), "scores": draw.tied_scores()}


def _heap(draw: Draw) -> dict[str, Tensor]:
    """Over 300 copies of one box, which one round removes, and a worse box apart from them."""
    ranks = torch.cat([draw.order(309), torch.tensor([309])])
    boxes = draw.row(2, step=12)[ranks // 309]
    return {"boxes": boxes, "scores": 1 - ranks / 512}


def _odd_threshold(draw: Draw) -> float:
    """No IoU of small whole-numbered boxes comes within rounding of these."""
    return (0.3083, 0.3821, 0.4142)[draw.integer(0, 2)]


def _round_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, layout: Layout, threshold: float = 0.5, waiting: int = 9) -> Case:
        boxes, scores = _ranked(draw, layout).values()
        ranking = scores.argsort(descending=True)[:waiting]
        return Case(name, boxes=boxes, waiting=ranking, iou_threshold=threshold)

    yield case("a box and its near copy", _PAIR)
    yield case("two objects with two boxes each", _TWO_CLUSTERS)
    yield case("three boxes on one object", _CLUSTER)
    yield case("boxes that do not overlap", _APART)
    yield case("some boxes no longer waiting", (*_TWO_CLUSTERS, (30, 0, 33, 5)), waiting=4)
    yield case("a high threshold", _CHAIN, 0.6)
    yield case("IoUs at the threshold and just above", _HALF)
    yield case("a best box with no area", _FLAT)
    yield case("only one box waiting", _APART, waiting=1)


def suppress_once(boxes: Tensor, waiting: Tensor, iou_threshold: float) -> Tensor:
    best, *rest = waiting.tolist()
    rows = boxes.tolist()
    left = [index for index in rest if ops.pair_iou(rows[best], rows[index]) <= iou_threshold]
    return torch.tensor(left, dtype=torch.int64)


_AT_THRESHOLD = (
    "suppresses at exactly the threshold",
    "You drop a box whose IoU equals the threshold. What does 'strictly above' ask for?",
)
_BACKWARDS = (
    "keeps the overlapping boxes",
    "You keep the near copies and drop the distant boxes. Which side of the threshold survives?",
)

_FIXED = (
    "ignores the threshold",
    "That is the result for a threshold of 0.5. Where do you use `iou_threshold`?",
)
_SLACK = (
    "allows slack at the threshold",
    "You keep a box whose IoU is a little above the threshold. Do you round, or add a tolerance?",
)
_ANY_OVERLAP = (
    "suppresses at any overlap",
    "That is the result for a threshold of 0. How much overlap may a box have and stay?",
)


def _flawed_round(flaw: str, boxes: Tensor, waiting: Tensor, threshold: float) -> Tensor:
    if flaw == "last":
        waiting = waiting.roll(1)
    rest = waiting if flaw == "itself" else waiting[1:]
    if flaw == "all boxes":
        rest = torch.tensor([i for i in range(len(boxes)) if i != waiting[0]])
    iou = ops.box_iou(boxes, boxes)[0 if flaw in ("box 0", "unranked") else waiting[0]]
    overlap = iou[1 : len(waiting)] if flaw == "unranked" else iou[rest]
    limits = {">=": threshold - 1e-6, "slack": threshold + 2e-3, "0.5": 0.5, "0": 0, "1": 1}
    stays = overlap > threshold if flaw == "backwards" else overlap <= limits.get(flaw, threshold)
    if flaw == "skips":  # the box that moves into a removed one's place is never looked at
        for place in range(1, len(stays)):
            stays[place] |= ~stays[place - 1]
    (positions,) = torch.where(stays)
    return {
        "positions": positions,
        "positions + 1": positions + 1,
        "shifted": waiting[positions] if len(rest) < len(waiting) else positions,
        "stays": torch.cat([waiting[:1], rest[stays]]),
        "sorted": rest[stays].sort().values,
        "mask": stays,
        "boxes": boxes[rest[stays]],
        "squeezed": rest[stays.squeeze()],
    }.get(flaw, rest[stays])


_POSITIONS = (
    "Those are positions in the queue, and the caller needs indices into `boxes`. "
    "What should your mask be applied to?"
)
_ROUND_FLAWS = {
    ">=": _AT_THRESHOLD,
    "backwards": _BACKWARDS,
    "0.5": _FIXED,
    "slack": _SLACK,
    "0": _ANY_OVERLAP,
    "positions": ("returns positions in the queue", _POSITIONS),
    "positions + 1": ("returns positions in the whole queue", _POSITIONS),
    "stays": (
        "leaves the best box waiting",
        "The best box is still in the queue, so a loop around this would never end. Which part of "
        "`waiting` is left to decide?",
    ),
    "itself": (
        "relies on the best box to suppress itself",
        "A best box with no area is still in your queue, because its IoU with itself is 0. How "
        "else can it leave?",
    ),
    "skips": (
        "skips the box after a dropped one",
        "The box just after one that you drop is never tested. Do you remove items from a list "
        "while you loop over it?",
    ),
    "1": (
        "drops nothing",
        "Only the first box leaves your queue. Is the result of your comparison ever used?",
    ),
    "shifted": (
        "indexes the whole queue with positions in its rest",
        "Each index is from one place too early in the queue. Which list do your IoUs line up "
        "with?",
    ),
    "box 0": (
        "compares with box 0",
        "That is what comparing with `boxes[0]` gives. Which box is first in the queue?",
    ),
    "unranked": (
        "takes the boxes to be in the queue's order",
        "That is what comparing `boxes[0]` with the boxes after it gives. What do the entries of "
        "`waiting` tell you?",
    ),
    "last": (
        "takes the last box of the queue",
        "That is a round for the box at the back of the queue. At which end is the best?",
    ),
    "all boxes": (
        "goes through all the boxes",
        "Your result comes from all of `boxes`, in their order. Which are still waiting, and in "
        "what order?",
    ),
    "sorted": (
        "sorts the queue by index",
        "These are the right boxes, in order of index. What did the queue's order stand for?",
    ),
    "mask": (
        "returns a mask",
        "That is the mask of who stays. What should it be applied to?",
    ),
    "boxes": (
        "returns boxes, not indices",
        "Those are the boxes themselves. What does the next round need as `waiting`?",
    ),
    "squeezed": (
        "squeezes away a single box",
        "With one box left to decide, your result gains an axis, because `.squeeze()` leaves a "
        "mask with none. Which one axis do you mean to remove?",
    ),
}

SUPPRESS_ONCE = Exercise(
    id="suppress_once",
    cases=_round_cases,
    reference=suppress_once,
    helpers={"box_iou": ops.box_iou},
    picture=lambda case, answer: {
        "the best box": case["boxes"][case["waiting"][:1]],
        "still waiting afterwards": case["boxes"][torch.as_tensor(answer).long()],
    },
    mistakes=flawed(_flawed_round, _ROUND_FLAWS),
)


def _nms_cases(draw: Draw) -> Iterator[Case]:
    yield Case("a box and its near copy", **_ranked(draw, _PAIR), iou_threshold=0.4)
    for name, layout in (
        ("three boxes on one object", _CLUSTER),
        ("boxes that do not overlap", _APART),
        ("two objects with interleaved scores", _TWO_CLUSTERS),
        ("a chain of three boxes", _CHAIN),
        ("IoUs at the threshold and just above", _HALF),
        ("a box with no area", _FLAT),
    ):
        yield Case(name, **_ranked(draw, layout), iou_threshold=0.5)
    yield Case("a high threshold", **_ranked(draw, _CHAIN), iou_threshold=0.6)
    tied = draw.scores(1).repeat(2)
    yield Case("equal scores", boxes=draw.place(*_PAIR), scores=tied, iou_threshold=0.5)
    yield Case(TIED, **_ties(draw), iou_threshold=0.5)
    yield Case("a dozen boxes", **_crowd(draw), iou_threshold=_odd_threshold(draw))
    yield Case("scores that are logits", **_logits(draw, _APART), iou_threshold=0.5)
    boxes, scores = _ranked(draw, _CHAIN).values()
    yield Case(
        "boxes in fractions of an image", boxes=boxes / 128, scores=scores, iou_threshold=0.5
    )
    yield Case(_HUNDREDS, **_heap(draw), iou_threshold=0.5)
    yield Case("a single box", boxes=draw.boxes(1), scores=draw.scores(1), iou_threshold=0.5)
    yield Case("no boxes", boxes=torch.zeros(0, 4), scores=torch.zeros(0), iou_threshold=0.5)


def _flawed_nms(flaw: str, boxes: Tensor, scores: Tensor, threshold: float) -> Data:
    """Greedy NMS with the one step named by `flaw` done wrongly."""
    ranking = {
        "unsorted": torch.arange(len(scores)),
        "ascending": scores.argsort(stable=True),
        "late ties": scores.argsort(stable=True).flip(0),
    }.get(flaw, scores.argsort(descending=True, stable=True))
    floor = {"floor": 0, "score threshold": threshold}.get(flaw, -torch.inf)
    order, iou = ranking[scores[ranking] > floor].tolist(), _overlaps(flaw, boxes)
    limits = {"everything": 1, "0.5": 0.5, "0": 0, "slack": threshold + 2e-3}
    clashes = {">=": iou >= threshold, "backwards": iou <= threshold}
    clash = clashes.get(flaw, iou > limits.get(flaw, threshold)).tolist()
    keep: list[int] = []
    for position, index in enumerate(order):
        rivals = {"removed": order[:position], "first": keep[:1], "latest": keep[-1:]}
        if not any(clash[index][rival] for rival in rivals.get(flaw, keep)):
            keep.append(index)
    return {
        "positions": [order.index(index) for index in keep],
        "by index": sorted(keep),
        "reversed": keep[::-1],
        "no first": keep[1:],
        "mask": [index in keep for index in range(len(boxes))],
    }.get(flaw, keep)


_INDEX_ORDER = (
    "returns the kept boxes in input order",
    "These are the right boxes, in the order of the input. Which order does the docstring ask for?",
)
_SCORE_FLOOR = (
    "drops scores of 0 or less",
    "This goes wrong for scores of 0 or less. Do you leave low scores out, or mark a box as gone "
    "with a score that a real box could have?",
)
_NMS_FLAWS = {
    "unsorted": (
        "does not sort",
        "That is what walking through the boxes in their given order gives. "
        "Which box should get the first say?",
    ),
    "ascending": (
        "sorts from the worst score",
        "That is what starting from the lowest score gives. Which way does `argsort` sort?",
    ),
    "late ties": (
        "breaks ties towards the later box",
        "Of two equal scores you prefer the later, as reversing an ascending sort does. "
        "What would `descending=True, stable=True` do?",
    ),
    "positions": (
        "returns positions in the sorted list",
        "Those are positions in the sorted list. The caller has the unsorted `boxes`: "
        "how do you get from a position back to an index into them?",
    ),
    "by index": _INDEX_ORDER,
    "removed": (
        "lets removed boxes suppress others",
        "That is what happens when a box that was itself dropped still drops others. "
        "Which boxes have the right to suppress?",
    ),
    "first": (
        "compares only with the first kept box",
        "Only the very best box suppresses anything. What happens to the second object's copies?",
    ),
    "latest": (
        "compares only with the latest kept box",
        "Each box is compared only with the one kept just before it. "
        "Could it be a copy of one that was kept earlier?",
    ),
    ">=": _AT_THRESHOLD,
    "backwards": _BACKWARDS,
    "everything": (
        "keeps everything",
        "Every box is kept. Is the result of your comparison ever used to drop one?",
    ),
    "0.5": _FIXED,
    "slack": _SLACK,
    "0": _ANY_OVERLAP,
    "no first": (
        "leaves out the best box",
        "The very best box is missing. Do you record the front of the queue before you shorten "
        "it, or after?",
    ),
    "reversed": (
        "returns the worst first",
        "These are the right boxes, from worst to best. Which order does the docstring ask for?",
    ),
    "mask": (
        "returns a mask",
        "That is a mask of the kept boxes, which has no order. What does the docstring ask for?",
    ),
    "score threshold": (
        "applies the threshold to the scores",
        "Boxes that score below `iou_threshold` are missing. What should that number be compared "
        "with?",
    ),
    "+1": (
        "adds 1 to each side",
        "That is what an IoU with `x2 - x1 + 1` gives, which counts pixels inclusively. How wide "
        "is a box from x = 0.2 to x = 0.5?",
    ),
    "+1 areas": (
        "adds 1 to the sides in the areas",
        "That is what areas of `(x2 - x1 + 1) * (y2 - y1 + 1)` give. How wide is a box from x = "
        "0.2 to x = 0.5?",
    ),
    "+1 overlap": (
        "adds 1 to the overlap's sides",
        "That is what a `+ 1` in the overlap's width and height gives. How much do boxes that "
        "only touch share?",
    ),
    "no clamp": (
        "overlap not clamped",
        "That is what an IoU gives whose overlap may have negative sides. What is their product "
        "for boxes that are apart diagonally?",
    ),
    "own area": (
        "divides by one box's area",
        "That is what the intersection over the weaker box's area gives. What does IoU divide by?",
    ),
    "sum": (
        "union counts the overlap twice",
        "That is what the intersection over the sum of the areas gives. How often does that sum "
        "count the shared part?",
    ),
    "floor": _SCORE_FLOOR,
}
_CAPPED = Symptom(
    (_HUNDREDS,),
    "limits the number of boxes",
    "This goes wrong only for hundreds of boxes. Do you stop at a fixed number of them, "
    "or keep indices in a dtype that is too narrow?",
    anything,
)
_RANKING_ASSUMPTIONS = {
    "equal scores": Mistake(
        "mishandles equal scores",
        "This goes wrong for two equal scores. Does your sort keep the lower index first, and "
        "does anything reverse or regroup its result?",
    ),
    "scores that are logits": Mistake("mishandles scores of 0 or less", _SCORE_FLOOR[1]),
}


def _flawed_queue(flaw: str, boxes: Tensor, scores: Tensor, threshold: float) -> list[int]:
    """Greedy NMS that loses track of its queue in the way named by `flaw`."""
    clash = (ops.box_iou(boxes, boxes) > threshold).tolist()
    waiting, keep = scores.argsort(descending=True, stable=True).tolist(), []
    while waiting and not (flaw == "stops early" and len(waiting) == 1):
        best, *rest = waiting
        keep.append(best)
        drops = clash[0][1:] if flaw == "unranked" else [clash[best][index] for index in rest]
        for position in range(1, len(rest)) if flaw == "skips" else ():
            drops[position] &= not drops[position - 1]
        pairs = zip(waiting if flaw == "shifted" else rest, drops, strict=False)
        waiting = [index for index, dropped in list(pairs)[: len(rest)] if not dropped]
    return keep


_QUEUE_FLAWS = {
    "shifted": _ROUND_FLAWS["shifted"],
    "unranked": _ROUND_FLAWS["unranked"],
    "stops early": (
        "stops with one box still waiting",
        "A box that is left alone in the queue never reaches your result. When should the loop "
        "stop?",
    ),
    "skips": (
        "removes from the list that it loops over",
        "The box after a dropped one escapes the comparison. What does a `for` loop do when its "
        "list shrinks under it?",
    ),
}


def _kept_and_dropped(case: Case, answer: Data) -> dict[str, Tensor]:
    kept = torch.zeros(len(case["boxes"]), dtype=torch.bool)
    kept[torch.as_tensor(answer).long()] = True
    return {"kept": case["boxes"][kept], "dropped": case["boxes"][~kept]}


NMS = Exercise(
    id="nms",
    cases=_nms_cases,
    reference=ops.nms,
    helpers={"box_iou": ops.box_iou, "suppress_once": suppress_once},
    shortcuts=("batched_nms",),
    picture=_kept_and_dropped,
    mistakes=(
        *flawed(_flawed_nms, _NMS_FLAWS),
        *flawed(_flawed_queue, _QUEUE_FLAWS),
        Mistake(
            "returns boxes, not indices",
            "Those are the kept boxes themselves. What would let the caller pick out their scores "
            "and labels too?",
            lambda boxes, scores, threshold: boxes[ops.nms(boxes, scores, threshold)],
        ),
        Mistake(
            "writes into the scores",
            "You mark boxes by overwriting the caller's `scores`. What could you work on instead?",
            lambda boxes, scores, threshold: ops.nms(boxes, scores.neg_(), threshold),
        ),
        *slips(ops.nms, "floats"),
    ),
)


def _grouped_cases(draw: Draw) -> Iterator[Case]:
    def case(
        name: str, layout: Layout, groups: list[int], threshold: float = 0.5, scale: int = 1
    ) -> Case:
        boxes, scores = _ranked(draw, layout).values()
        idxs = torch.tensor(groups)[scores.argsort(descending=True).argsort()]
        return Case(name, boxes=boxes * scale, scores=scores, idxs=idxs, iou_threshold=threshold)

    yield case("near copies of one class", _PAIR, [1, 1])
    yield case("near copies of different classes", _PAIR, [1, 0])
    yield case("two classes with two boxes each", _TWO_CLUSTERS, [1, 0, 1, 0])
    yield case("classes whose scores interleave", _APART, [0, 1, 0])
    yield case("labels with gaps", _CLUSTER, [draw.integer(101, 120), 2, 2])
    yield case("a high threshold", _CHAIN, [1, 1, 0], threshold=0.6)
    yield case("enormous boxes", _PAIR, [1, 0], scale=10**7)
    # Shifting class 1 by the largest coordinate would put its boxes on top of class 0's.
    side = draw.integer(20, 40)
    boxes = torch.tensor([[-side, -side, 0.0, 0], [0, 0, side, side], [-side, 1 - side, 0, 0]])
    idxs = torch.tensor([1, 0, 1])
    yield Case(
        "negative coordinates", boxes=boxes, scores=draw.scores(3), idxs=idxs, iou_threshold=0.5
    )
    yield Case("scores that are logits", **_logits(draw, _APART), idxs=idxs, iou_threshold=0.5)
    tied, groups = draw.scores(1).repeat(2), torch.tensor([1, 0])
    yield Case(
        "equal scores", boxes=draw.place(*_PAIR), scores=tied, idxs=groups, iou_threshold=0.5
    )
    yield Case(
        "a dozen boxes", **_crowd(draw), idxs=draw.order(12) % 3, iou_threshold=_odd_threshold(draw)
    )
    groups = draw.order(MANY_TIES) % 2
    yield Case(TIED, **_ties(draw), idxs=groups, iou_threshold=0.5)
    none = torch.zeros(0)
    yield Case(
        "no boxes", boxes=torch.zeros(0, 4), scores=none, idxs=none.long(), iou_threshold=0.5
    )


def _flawed_groups(
    flaw: str, boxes: Tensor, scores: Tensor, idxs: Tensor, threshold: float
) -> list[int]:
    groups = idxs.unique().tolist()
    visited = {
        "no gaps": range(len(groups)),
        "few": [group for group in groups if group < 20],
        "no highest": groups[:-1],
        "no zero": [group for group in groups if group],
        "last only": groups[-1:],
        "repeats": idxs.tolist(),
    }
    keep = []
    for group in visited.get(flaw, groups):
        (members,) = torch.where(idxs == group)
        local = ops.nms(boxes[members], scores[members], 0.5 if flaw == "0.5" else threshold)
        kept = (local if flaw.startswith("local") else members[local]).tolist()
        keep += kept[:1] if flaw == "best only" else kept
    if flaw in ("by class", "local"):
        return keep
    if flaw == "by index":
        return sorted(keep)
    keep = keep if flaw in ("ties", "positions by class") else sorted(keep)
    keys = (scores[keep] if flaw == "ascending" else -scores[keep]).tolist()
    positions = sorted(range(len(keep)), key=keys.__getitem__)
    return positions if flaw.startswith("positions") else [keep[i] for i in positions]


def _shifted(flaw: str, boxes: Tensor, scores: Tensor, idxs: Tensor, threshold: float) -> Tensor:
    """Plain NMS after moving each class aside, by a step that `flaw` chooses badly."""
    largest = max(boxes.flatten().tolist(), default=0)
    step = {"constant": 4096, "huge": 1e9, "largest": largest + 1}[flaw]
    return ops.nms(boxes + step * idxs[:, None], scores, threshold)


_LOCAL_ADVICE = (
    "`nms` answers with indices into the boxes that you gave it, which are one group's. "
    "How do you turn those into indices into all of `boxes`?"
)
_AMONG_KEPT = (
    "Those are positions in your list of kept boxes, as the last `argsort` gives them. "
    "What should they index?"
)
_GROUP_FLAWS = {
    "local": ("returns indices within each class", _LOCAL_ADVICE),
    "local, sorted": ("sorts indices from within each class", _LOCAL_ADVICE),
    "by class": (
        "returns the kept boxes class by class",
        "These are the right boxes, one class after another. What is left to do once the classes "
        "are joined?",
    ),
    "by index": _INDEX_ORDER,
    "no gaps": (
        "assumes labels without gaps",
        "A class is missing, as if the labels were 0, 1, 2 and so on. Which labels are there?",
    ),
    "ties": (
        "breaks ties by class",
        "Equal scores come out in the order of their classes. What if you put the kept indices in "
        "increasing order before the stable sort by score?",
    ),
    "0.5": _FIXED,
    "ascending": _NMS_FLAWS["ascending"],
    "positions": ("returns positions among the kept boxes", _AMONG_KEPT),
    "positions by class": ("returns positions among the joined classes", _AMONG_KEPT),
    "few": (
        "assumes a small number of classes",
        "A class with a high label is missing. Does your loop run over a fixed count, or over the "
        "labels that occur?",
    ),
    "no highest": (
        "skips the highest label",
        "The class with the highest label is missing. Does `range(n)` include n?",
    ),
    "no zero": (
        "skips class 0",
        "Class 0 is missing, as if it were the background. Does the docstring set any group aside?",
    ),
    "last only": (
        "keeps only the last class",
        "Only the last class is in your result. Does each pass add to what the earlier ones found?",
    ),
    "repeats": (
        "visits a class once for each of its boxes",
        "Kept boxes come back several times. How often does your loop visit each class?",
    ),
    "best only": (
        "keeps one box for each class",
        "Each class has only its best box. Can an image hold two objects of one class?",
    ),
}
_SHIFT_FLAWS = {
    "huge": (
        "shifts the classes beyond float32's precision",
        "That is what a huge shift for each class gives. How much of a box's width is left in a "
        "float32 near a billion?",
    ),
    "constant": (
        "shifts the classes by a constant",
        "Enormous boxes of different classes suppress each other, as when a fixed shift keeps the "
        "classes apart. Is any constant larger than every box?",
    ),
    "largest": (
        "shifts the classes by the largest coordinate",
        "That is what moving each class by the largest coordinate gives. How far do the boxes "
        "reach when some coordinates are negative?",
    ),
}
_ACROSS_CLASSES = (
    "suppresses across classes",
    "That is plain NMS over all boxes together. Should a car be able to remove a pedestrian?",
)

BATCHED_NMS = Exercise(
    id="batched_nms",
    cases=_grouped_cases,
    reference=ops.batched_nms,
    helpers={"nms": ops.nms, **NMS.helpers},
    shortcuts=("_batched_nms_vanilla", "_batched_nms_coordinate_trick"),
    picture=_kept_and_dropped,
    mistakes=(
        Mistake(*_ACROSS_CLASSES, lambda boxes, scores, idxs, limit: ops.nms(boxes, scores, limit)),
        *flawed(_flawed_groups, _GROUP_FLAWS),
        *flawed(_shifted, _SHIFT_FLAWS),
        *slips(ops.batched_nms, "floats"),
        works_in_place(ops.batched_nms),
    ),
)


def _raw_cases(draw: Draw) -> Iterator[Case]:
    def case(
        name: str,
        layout: Layout,
        rows: list[tuple[float, int, float]],
        thresholds: tuple[float, float] = (0.25, 0.6),
    ) -> Case:
        """A row is a box's objectness, its likeliest class, and that class's probability."""
        order = _shuffle(draw, len(rows))
        objectness = torch.tensor([row[0] for row in rows])
        objectness += draw.uniform(len(rows), high=0.02) * (objectness != 0.5)  # 0.5 stays exact
        probs = [[p if k == label else (1 - p) / 2 for k in range(3)] for _, label, p in rows]
        return Case(
            name,
            boxes=draw.place(*layout)[order],
            objectness=objectness[order],
            class_probs=torch.tensor(probs)[order],
            score_threshold=thresholds[0],
            iou_threshold=thresholds[1],
        )

    yield case("a box and its near copy", _PAIR, [(0.9, 2, 0.8), (0.6, 2, 0.8)])
    yield case("near copies of different classes", _PAIR, [(0.9, 2, 0.8), (0.6, 0, 0.8)])
    yield case("a sure class with low objectness", _PAIR, [(0.7, 0, 0.6), (0.02, 1, 0.9)])
    yield case("the class decides the winner", _PAIR, [(0.9, 1, 0.5), (0.7, 1, 0.9)])
    yield case("a mild overlap", _CHAIN, [(0.8, 0, 0.9), (0.9, 0, 0.9), (0.7, 0, 0.8)])
    faint = [(0.9, 0, 0.6), (0.6, 0, 0.8), (0.1, 0, 0.8)]
    yield case("low thresholds", _CHAIN, faint, (0.03, 0.4))
    yield case("no survivors", _CLUSTER, [(0.1, 0, 0.8), (0.4, 1, 0.4), (0.5, 2, 0.5)])


def clean_up(
    boxes: Tensor,
    objectness: Tensor,
    class_probs: Tensor,
    score_threshold: float,
    iou_threshold: float,
) -> tuple[Tensor, ...]:
    return _pipeline("", boxes, objectness, class_probs, score_threshold, iou_threshold)


def _pipeline(
    flaw: str, boxes: Tensor, objectness: Tensor, probs: Tensor, score: float, overlap: float
) -> tuple[Tensor, ...]:
    score, overlap = {
        "swapped": (overlap, score),
        "score twice": (score, score),
        "overlap twice": (overlap, overlap),
        "fixed overlap": (score, 0.5),
        "score 0.5": (0.5, overlap),
        "score 0.25": (0.25, overlap),
        "score 0.05": (0.05, overlap),
        "no filter": (-1, overlap),
        "no nms": (score, 1),
    }.get(flaw, (score, overlap))
    scores = probs if flaw == "class alone" else ops.class_scores(objectness, probs)
    best, labels = scores.max(dim=1)
    best = objectness if flaw == "objectness alone" else best
    passes = {"objectness filters": objectness > score, ">=": best >= score}.get(flaw, best > score)
    (rows,) = torch.where(passes)
    best, labels = best[rows], labels[rows]
    if flaw == "every class":
        rows, labels = torch.where(scores > score)
        best = scores[rows, labels]
    ranked_by = objectness[rows] if flaw == "objectness ranks" else best
    columns = ranked_by, labels * (flaw != "one group")
    ranked_by, groups = columns[::-1] if flaw == "arguments" else columns
    keep = ops.batched_nms(boxes[rows], ranked_by, groups, overlap)
    keep = {"by index": keep.sort().values, "unused": torch.arange(len(rows))}.get(flaw, keep)
    results = boxes[keep if flaw == "stale" else rows[keep]], best[keep], labels[keep]
    return (results[0], results[2], results[1]) if flaw == "labels first" else results


_PIPELINE_FLAWS = {
    "class alone": (
        "scores with the class probability alone",
        "That is the result of scoring by `class_probs` alone. What says that anything is there?",
    ),
    "one group": _ACROSS_CLASSES,
    "swapped": (
        "swaps the two thresholds",
        "That is the result with the thresholds swapped. Which belongs to which filter?",
    ),
    "stale": (
        "indexes the unfiltered boxes",
        "The scores are right but belong to other boxes. "
        "Into which boxes do NMS's indices point: all of them, or those that it was given?",
    ),
    "fixed overlap": _FIXED,
    ">=": _FILTER_FLAWS[">="],
    "every class": _FILTER_FLAWS["every class"],
    "by index": _INDEX_ORDER,
    **{
        f"score {value}": (
            f"filters at {value}",
            f"That is the result of filtering at {value}. Where do you use `score_threshold`?",
        )
        for value in (0.5, 0.25, 0.05)
    },
    "score twice": (
        "gives NMS the score threshold",
        "That is the result of using `score_threshold` in both filters. Which number belongs to "
        "NMS?",
    ),
    "overlap twice": (
        "filters scores by the IoU threshold",
        "That is the result of using `iou_threshold` in both filters. Which number belongs to the "
        "scores?",
    ),
    "no filter": (
        "leaves out the score filter",
        "Boxes with low scores are still there. Where do you use `score_threshold`?",
    ),
    "no nms": (
        "leaves out NMS",
        "Near copies of one class are still there. Which step removes them?",
    ),
    "unused": (
        "never applies the result of NMS",
        "Those are the boxes as the score filter leaves them. What do you do with the indices "
        "from NMS?",
    ),
    "objectness alone": (
        "scores with objectness alone",
        "Your scores are the objectness. What says how sure the detector is of the class?",
    ),
    "objectness filters": (
        "filters on objectness",
        "A box has passed on its objectness, though its class score is too low. Which of them is "
        "the threshold for?",
    ),
    "objectness ranks": (
        "ranks by objectness",
        "Of two near copies, you keep the one with more objectness. Which score should NMS rank "
        "by?",
    ),
    "arguments": (
        "gives NMS the labels for the scores",
        "That is the result of NMS with scores and labels exchanged. In which order does "
        "`batched_nms` take them?",
    ),
    "labels first": (
        "swaps scores and labels",
        "Scores and labels have changed places. In which order does the docstring list them?",
    ),
}

CLEAN_UP = Exercise(
    id="clean_up",
    cases=_raw_cases,
    reference=clean_up,
    helpers={
        "class_scores": ops.class_scores,
        "filter_by_score": ops.filter_by_score,
        "batched_nms": ops.batched_nms,
        **BATCHED_NMS.helpers,
    },
    shortcuts=("_pipeline", "select_detections"),
    picture=lambda case, answer: {"final boxes": answer[0]},
    mistakes=flawed(_pipeline, _PIPELINE_FLAWS),
)


def suspect_nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Greedy NMS without the loop. Or so it claims."""
    order = scores.argsort(descending=True, stable=True)
    iou = box_iou(boxes[order], boxes[order]).triu(diagonal=1)  # [i, j] only where i beats j
    return order[~(iou > iou_threshold).any(dim=0)]


_TOO_FEW = Mistake(
    "tries fewer than three boxes",
    "With two boxes the better one is always kept, so both versions agree. "
    "What can happen to the second box before a third is looked at?",
)
_NO_OVERLAP = Mistake(
    "tries boxes that overlap too little",
    "No two of these boxes have an IoU above 0.5, so neither version drops any. What is the IoU of "
    "two neighbours, and how much closer must they be?",
)
_NO_CHAIN = Mistake(
    "tries boxes that form no chain",
    "Here every dropped box overlaps a kept one enough. Does `suspect_nms` ever ask whether the "
    "better box was itself kept, and how could you arrange boxes so that this matters?",
)


def _judge_counterexample(case: Case, answer: Data) -> None:
    offered, scores = as_parts(answer, 2)
    boxes, scores = offered_boxes(offered), as_array(scores, "the scores").astype(np.float32)
    if scores.shape != (len(boxes),) or not np.isfinite(scores).all():
        raise Wrong(f"expected a finite score for each box, got {show(scores)}")
    arguments = boxes, torch.from_numpy(scores), 0.5
    right = ops.nms(*arguments)
    if torch.equal(suspect_nms(*arguments), right):
        chain = _NO_OVERLAP if len(right) == len(scores) else _NO_CHAIN
        mistake = _TOO_FEW if len(scores) < 3 else chain
        raise Wrong(f"suspect_nms keeps {show(right)}, which is right", mistake)


BREAK_NMS = Exercise(
    id="break_nms",
    cases=lambda draw: [Case("your boxes and scores")],
    judge=_judge_counterexample,
    picture=lambda case, answer: {"your boxes": answer[0]},
    mistakes=(INSIDE_OUT, _TOO_FEW, _NO_OVERLAP, _NO_CHAIN),
)

EXERCISES = (
    CLASS_SCORES,
    must_not_assume(FILTER_BY_SCORE, {"a threshold of 0": _NEAR_ZERO}),
    SUPPRESS_ONCE,
    with_symptoms(must_not_assume(must_sort_stably(NMS), _RANKING_ASSUMPTIONS), _CAPPED),
    must_not_assume(must_sort_stably(BATCHED_NMS), _RANKING_ASSUMPTIONS),
    CLEAN_UP,
    BREAK_NMS,
)
