"""Checks for chapter 14: attention, the matching cost, the Hungarian algorithm and the set loss."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from autograder.checks.comparing import as_array, show
from autograder.checks.draws import Draw
from autograder.checks.exercise import Case, Data, Exercise, Mistake, Wrong, flawed
from autograder.checks.finite import must_stay_finite
from autograder.checks.gradients import SeveralLosses, WithGradients, cut_off
from course_lib import ops
from course_lib.layers.transformer import attention_weights
from course_lib.ops import sets
from course_lib.ops.hungarian import make_new_zero


def _attention_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, bias: Tensor, width: int) -> Case:
        *batch, queries, keys = bias.shape
        return Case(
            name,
            queries=draw.uniform(*batch, queries, width, low=-2, high=2),
            keys=draw.uniform(*batch, keys, width, low=-2, high=2),
            bias=bias,
        )

    yield case("two queries and three keys", torch.zeros(2, 3), 4)
    yield case("as many queries as keys", torch.zeros(2, 2), 3)
    yield case("a bias", draw.uniform(2, 3, low=-3, high=3), 4)
    yield case("a hidden key", torch.tensor([[0, -torch.inf, 0], [0, 0, -torch.inf]]), 2)
    yield case("scores too large for exp", draw.uniform(2, 3) + 100, 4)
    yield case("images and heads in front", draw.uniform(2, 2, 1, 3), 4)
    shared = case("one bias for all the queries", draw.uniform(2, 3, low=-3, high=3), 4)
    yield Case(shared.name, **shared.arguments | {"bias": shared["bias"][:1]})


def _flawed_attention(flaw: str, queries: Tensor, keys: Tensor, bias: Tensor) -> Tensor:
    width = queries.shape[-1]
    scale = {"unscaled": 1, "width": width, "keys": keys.shape[-2] ** 0.5}.get(flaw, width**0.5)
    added = {"unbiased": 0, "scaled bias": bias / scale}.get(flaw, bias)
    scores = queries @ keys.mT / scale + added
    if flaw == "unstable":
        return scores.exp() / scores.exp().sum(dim=-1, keepdim=True)
    return scores if flaw == "raw" else scores.softmax(dim=-2 if flaw == "axis" else -1)


_ATTENTION_FLAWS = {
    "unscaled": (
        "omits the scale",
        "Your weights are too sharp. What keeps a sum of D products from growing with D?",
    ),
    "width": (
        "divides by D",
        "Your weights are too flat. A sum of D products has variance D. What is its spread?",
    ),
    "keys": (
        "scales by the number of keys",
        "You divide by the root of M. Which axis does the dot product sum over?",
    ),
    "unbiased": ("ignores the bias", "A hidden key is still read. Where is `bias` used?"),
    "scaled bias": (
        "scales the bias too",
        "The bias has been divided by √D as well. Which comes first, dividing or adding?",
    ),
    "axis": (
        "takes the softmax over the queries",
        "Your columns add up to 1. Whose weights should: a key's, or a query's?",
    ),
    "raw": ("omits the softmax", "Those are the scores. What makes each row add up to 1?"),
    "unstable": (
        "takes an unstable softmax",
        "A float32 cannot hold exp(100). Can you leave the exponentials to `softmax`?",
    ),
}

ATTENTION_WEIGHTS = Exercise(
    id="attention_weights",
    cases=_attention_cases,
    reference=attention_weights,
    mistakes=flawed(_flawed_attention, _ATTENTION_FLAWS),
)


def _boxes(draw: Draw, *shape: int) -> Tensor:
    """(*shape, 4) rows of (cx, cy, w, h): tall or wide, and away from the origin."""
    sizes = [draw.distinct(2, 10, 40) for _ in range(int(np.prod(shape)))]
    sides = torch.tensor(sizes).reshape(*shape, 2) / 100
    return torch.cat([draw.uniform(*shape, 2, low=0.25, high=0.75), sides], dim=-1)


def _cost_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, labels: Tensor, queries: int, weights: tuple[int, ...] = (1, 5, 2)) -> Case:
        shape = (*labels.shape[:-1], queries)
        shares = [[n / 20 for n in draw.distinct(3, 1, 7)] for _ in range(int(np.prod(shape)))]
        probs = torch.tensor([[*row, 1 - sum(row)] for row in shares]).reshape(*shape, 4)
        return Case(
            name,
            probs=probs,
            pred_boxes=_boxes(draw, *shape),
            gt_labels=labels,
            gt_boxes=_boxes(draw, *labels.shape),
            weights=weights,
        )

    perfect = case("a perfect query beside a poor one", torch.tensor([1]), 2)
    perfect["probs"][1], perfect["pred_boxes"][1] = torch.eye(4)[1], perfect["gt_boxes"][0]
    yield perfect
    yield case("the class term alone", torch.tensor([2]), 2, (1, 0, 0))
    yield case("the L1 term alone", torch.tensor([0]), 2, (0, 1, 0))
    yield case("the GIoU term alone", torch.tensor([0]), 2, (0, 0, 1))
    yield case("two objects and three queries", torch.tensor([2, 0]), 3)
    yield case("as many objects as queries, and other weights", torch.tensor([1, 0]), 2, (2, 3, 4))
    yield case("no objects", torch.zeros(0, dtype=torch.int64), 3)
    yield case("layers and images in front", torch.tensor([[[2, 0], [1, 1]], [[0, 1], [2, 1]]]), 3)


def _flawed_cost(
    flaw: str, probs: Tensor, boxes: Tensor, labels: Tensor, truth: Tensor, weights: Sequence[float]
) -> Tensor:
    probs = {"log": probs.clamp(min=1e-9).log(), "softmax": probs.softmax(dim=-1)}.get(flaw, probs)
    p = probs.mT.take_along_dim(labels[..., None], dim=-2)
    corners = ops.cxcywh_to_xyxy(truth), ops.cxcywh_to_xyxy(boxes)
    a, b = corners if flaw == "corners" else (truth, boxes)
    l1 = (a[..., None, :] - b[..., None, :, :]).abs().sum(dim=-1) / (4 if flaw == "mean" else 1)
    overlap = ops.box_iou if flaw == "iou" else ops.generalized_box_iou
    giou = overlap(*((truth, boxes) if flaw == "format" else corners))
    giou = {"giou sign": -giou, "loss": giou - 1}.get(flaw, giou)
    weights = (1, 5, 2) if flaw == "weights" else weights
    cost = weights[0] * (p if flaw == "class sign" else -p) + weights[1] * l1 - weights[2] * giou
    return cost.mT if flaw == "transposed" else cost


_FORMAT = (
    "passes centre-size boxes to GIoU",
    "GIoU has read (cx, cy, w, h) as two corners. Which function converts them?",
)
_MEAN = (
    "averages L1 over the four numbers",
    "Your L1 distance is a quarter of what it should be. Are the four numbers summed?",
)
_CORNERS = (
    "takes L1 between corners",
    "Your L1 distance compares corners. Which of the two terms needs the conversion?",
)
_COST_FLAWS = {
    "class sign": (
        "has the wrong sign on the class",
        "A query that is sure of the right class costs more. Should a perfect query win or lose?",
    ),
    "giou sign": (
        "has the wrong sign on GIoU",
        "A box that fits costs more than one that misses. Is a high GIoU good or bad?",
    ),
    "loss": (
        "uses 1 - GIoU",
        "That would give the same matching, but every entry is too high by the GIoU's weight. "
        "Does the docstring's formula have a 1 in it?",
    ),
    "log": (
        "uses the log-probability",
        "That is the loss's cross-entropy. What does the cost use in its place?",
    ),
    "softmax": (
        "applies the softmax again",
        "Your class term is too flat. Has `probs` been through a softmax already?",
    ),
    "format": _FORMAT,
    "iou": (
        "uses plain IoU",
        "Your overlap term is 0 for all boxes that miss. Which measure tells near from far?",
    ),
    "mean": _MEAN,
    "corners": _CORNERS,
    "weights": ("ignores the weights", "You always use 1, 5 and 2. Where is `weights` used?"),
    "transposed": (
        "gives each query a row",
        "Your matrix is (Q, M). Which of the two has a row each?",
    ),
}

MATCHING_COST = Exercise(
    id="matching_cost",
    cases=_cost_cases,
    reference=sets.matching_cost,
    mistakes=flawed(_flawed_cost, _COST_FLAWS),
)


def _zero_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, rows: str, columns: str, *layout: list[int]) -> Case:
        """A + marks a row or a column that is in the contest."""
        slack = torch.tensor(layout) * draw.integer(2, 9) / 2
        down, across = draw.order(len(rows)), draw.order(len(columns))
        inside = [torch.tensor([sign == "+" for sign in signs]) for signs in (rows, columns)]
        return Case(
            name, slack=slack[down][:, across], rows=inside[0][down], columns=inside[1][across]
        )

    yield case("two rows that want one column", "++", "+--", [0, 2, 5], [0, 7, 3])
    yield case("a row outside the contest", "++-", "+--", [0, 4, 3], [0, 6, 5], [2, 0, 1])
    wide = [0, 1, 6, 4], [0, 0, 3, 8], [2, 0, 7, 5], [3, 9, 1, 0]
    yield case("three rows that want two columns", "+++-", "++--", *wide)
    yield case("no column in the contest", "+-", "---", [4, 2, 3], [1, 0, 5])
    yield case("a zero that is there already", "++", "+--", [0, 0, 4], [0, 3, 2])


def _flawed_zero(flaw: str, slack: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    searched = slack if flaw == "all rows" else slack[rows]
    searched = searched if flaw == "all columns" else searched[:, ~columns]
    least = searched[searched > 0].min() if flaw == "positive" else searched.min()
    result = slack if flaw == "in place" else slack.clone()
    result -= least * (rows[:, None] & ~columns if flaw == "block" else rows[:, None])
    if flaw not in ("no columns", "block"):
        result += least * columns
    return result


_ZERO_FLAWS = {
    "all rows": (
        "searches every row",
        "Your least entry came from a row outside the contest. Who needs the new zero?",
    ),
    "all columns": (
        "searches the contested columns too",
        "You found a zero that the rows already fight over. Where must the new one lie?",
    ),
    "positive": (
        "skips zeros in the search",
        "You took the least entry above 0, and a slack went negative. What if a way out is free?",
    ),
    "no columns": (
        "does not add to the columns",
        "The old zeros have become negative. What brings them back to 0?",
    ),
    "block": (
        "leaves the other rows alone",
        "The contest's rows are right. What happens to a contested column in the other rows?",
    ),
    "in place": (
        "changes the caller's matrix",
        "`-=` and `+=` have changed `slack` itself. Can you work on a `.clone()`?",
    ),
}

MAKE_NEW_ZERO = Exercise(
    id="make_new_zero",
    cases=_zero_cases,
    reference=make_new_zero,
    mistakes=flawed(_flawed_zero, _ZERO_FLAWS),
)


def _match_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, *rows: list[int]) -> Case:
        return Case(name, cost=torch.tensor(rows) * 1.0 * draw.integer(1, 4) - draw.integer(0, 9))

    yield Case("a trap for greed", cost=torch.tensor([[1.0, 2], [2, 100]]))
    yield case("one object", [5, 7, 2, 4])
    yield case("spare queries", [9, 7, 2, 1], [8, 9, 30, 3])
    yield case("three that must all move along", [20, 1, 3], [4, 20, 2], [25, 3, 20])
    yield case("a first row that must give way", [3, 30, 4, 20], [1, 20, 30, 25])
    yield case("more objects than queries", [9, 8], [2, 1], [20, 3])
    yield case("several pairings that tie", [4, 1, 1], [4, 1, 1])
    drawn = torch.tensor(draw.distinct(20, -20, 40)).reshape(4, 5) / 10
    yield Case("four objects and five queries", cost=drawn)
    yield Case("no objects", cost=torch.zeros(0, draw.integer(2, 5)))


def _least_total(cost: np.ndarray) -> float:
    """By trying every pairing."""
    wide = cost if len(cost) <= cost.shape[1] else cost.T
    pairings = itertools.permutations(range(wide.shape[1]), len(wide))
    return min(float(sum(wide[m, q] for m, q in enumerate(pairing))) for pairing in pairings)


def _judge_matching(case: Case, answer: Data) -> None:
    cost, matches = case["cost"].double().numpy(), as_array(answer)
    if matches.shape != cost.shape[1:]:
        wanted = f"shape {cost.shape[1:]}, not {matches.shape}"
        raise Wrong(f"the result should have {wanted}\ngot {show(matches)}")
    if matches.dtype.kind not in "iu":
        raise Wrong(f"the result should hold integers, not {matches.dtype}")
    if not ((matches >= ops.NEGATIVE) & (matches < len(cost))).all():
        raise Wrong(f"got {show(matches)}, but each entry must be a row's index or -1")
    paired = matches[matches >= 0]
    if not len(paired) == len(set(paired.tolist())) == min(cost.shape):
        raise Wrong(f"got {show(matches)}, which is not {min(cost.shape)} pairs, one to one")
    total, least = float(cost[paired, matches >= 0].sum()), _least_total(cost)
    if total > least + 1e-4:
        raise Wrong(f"got {show(matches)}, which costs {show(total)}. The least is {show(least)}")


def _flawed_match(flaw: str, cost: Tensor) -> Tensor:
    if flaw == "greedy":
        return sets.greedy_match(cost)
    if flaw == "objects":
        return sets.hungarian_match(cost.T)
    if flaw == "dearest":
        return sets.hungarian_match(-cost)
    if flaw == "zeros":
        return sets.hungarian_match(cost).relu()
    matches = torch.full(cost.shape[1:], ops.NEGATIVE)
    if flaw == "swapped":
        right = sets.hungarian_match(cost)
        matches[right[right >= 0]] = torch.where(right >= 0)[0]
        return matches
    for row, costs in enumerate(cost[: len(matches)] if flaw == "turns" else cost):
        matches[costs.masked_fill((matches >= 0) & (flaw == "turns"), torch.inf).argmin()] = row
    return matches


_MATCH_FLAWS = {
    "greedy": (
        "matches greedily",
        "You took the cheapest pair first, and it left a dear one for later. Which function "
        "minimises the total?",
    ),
    "turns": (
        "lets objects choose in turn",
        "The first object kept a query that a later one needed more. Can anything you wrote "
        "take a choice back?",
    ),
    "favourites": (
        "gives each object its favourite",
        "Two objects chose the same query, and one was overwritten. Who settles such a contest?",
    ),
    "objects": (
        "returns each object's query",
        "The pairs are right, but listed by object. What should entry q of the result hold?",
    ),
    "swapped": (
        "writes each column at its row",
        "The pairs are right, but each pair's column stands at the place of its row. Which of the "
        "two is the query?",
    ),
    "dearest": ("maximises the cost", "That is the dearest pairing. Are these scores or costs?"),
    "zeros": (
        "gives spare queries object 0",
        "An unmatched query says 0, which is the first object. What should the result start as?",
    ),
}

HUNGARIAN_MATCH = Exercise(
    id="hungarian_match",
    cases=_match_cases,
    reference=sets.hungarian_match,
    judge=_judge_matching,
    mistakes=flawed(_flawed_match, _MATCH_FLAWS),
    helpers={"make_new_zero": make_new_zero},
    shortcuts=("hungarian_steps", "match_batch"),
)


def _class_cases(draw: Draw) -> Iterator[Case]:
    def case(
        name: str, labels: list[list[int]], matches: list[list[int]], weight: float = 0.1
    ) -> Case:
        return Case(
            name,
            logits=draw.uniform(len(matches), len(matches[0]), 3, low=-2, high=2),
            gt_labels=torch.tensor(labels),
            matches=torch.tensor(matches),
            no_object_weight=weight,
        )

    yield case("one matched query and one spare", [[1]], [[-1, 0]])
    yield case("objects matched out of order", [[0, 1]], [[1, 0]])
    yield case("many spare queries", [[1, 0]], [[-1, 1, -1, -1, 0]])
    yield case("another weight", [[0, 1]], [[1, -1, 0]], 0.3)
    yield case("an empty image", [[-1]], [[-1, -1, -1]])
    yield case("images with unequal numbers of objects", [[1, -1], [0, 1]], [[-1, 0], [1, 0]])
    huge = case("a huge logit", [[0]], [[0, -1]])
    huge["logits"][..., 1] += 190
    yield huge


def _in_order(matches: Tensor) -> Tensor:
    """The matches that result from keeping only which queries are matched."""
    return torch.where(matches >= 0, (matches >= 0).cumsum(dim=1) - 1, ops.NEGATIVE)


def _flawed_class_loss(
    flaw: str, logits: Tensor, labels: Tensor, matches: Tensor, weight: float
) -> Tensor:
    matched, matches = matches >= 0, _in_order(matches) if flaw == "order" else matches
    found = matches if flaw == "index" else labels.gather(1, matches.clamp(min=0))
    targets = torch.where(matched, found, 0 if flaw == "first" else logits.shape[-1] - 1)
    logits = logits.softmax(dim=-1) if flaw == "twice" else logits
    losses = F.cross_entropy(logits.mT, targets, reduction="none")
    spare = {"dropped": 0.0, "equal": 1.0, "fixed": 0.1}.get(flaw, weight)
    weights = torch.where(matched, 1.0, spare)
    if flaw == "images":
        return ((weights * losses).sum(dim=1) / weights.sum(dim=1)).mean()
    count = losses.numel() if flaw == "count" else weights.sum().clamp(min=1e-9)
    return (weights * losses).sum() / count


_ORDER = (
    "loses the permutation",
    "You pair the first matched query with the first object, and so on. Which object does "
    "`matches` give it?",
)
_CLASS_FLAWS = {
    "dropped": (
        "drops the no-object loss",
        "Only matched queries add to your loss. What would teach a duplicate to keep quiet?",
    ),
    "equal": (
        "does not down-weight no object",
        "Every query counts the same, so the spare ones drown the rest. Where is "
        "`no_object_weight` used?",
    ),
    "fixed": ("always weights by 0.1", "0.1 is only the default. Which argument holds the weight?"),
    "count": (
        "divides by the number of queries",
        "Your weighted sum is right. What does a weighted mean divide by?",
    ),
    "images": (
        "normalises each image by itself",
        "You take a mean for each image, then the mean of those. Can you sum the whole batch?",
    ),
    "first": (
        "takes class 0 for no object",
        "Spare queries are taught output 0, as in SSD. Which output is DETR's 'no object'?",
    ),
    "index": (
        "uses the object's index as its class",
        "A match says which object, not which class. Where is `gt_labels` used?",
    ),
    "order": _ORDER,
    "twice": (
        "applies the softmax twice",
        "`F.cross_entropy` takes the softmax itself. What are you giving it?",
    ),
}

SET_CLASS_LOSS = must_stay_finite(
    Exercise(
        id="set_class_loss",
        cases=_class_cases,
        reference=sets.set_class_loss,
        adapter=WithGradients(0),
        mistakes=(*flawed(_flawed_class_loss, _CLASS_FLAWS), cut_off(sets.set_class_loss)),
    ),
    "is not finite",
    "Either a probability rounded to 0 before its log was taken, or an empty image made you "
    "divide by 0. Do you use `F.cross_entropy`, and do the spare queries count?",
)


def _box_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, objects: int, *matches: list[int]) -> Case:
        # No number or edge of a prediction equals an object's, where the gradient has a kink.
        nudge = torch.tensor([0.003, 0.003, 0.002, 0.002])
        return Case(
            name,
            pred_boxes=_boxes(draw, len(matches), len(matches[0])) + nudge,
            gt_boxes=_boxes(draw, len(matches), objects),
            matches=torch.tensor(matches),
        )

    near = case("one box that nearly fits", 1, [0])
    near["pred_boxes"][:] = near["gt_boxes"] + torch.tensor([0.033, -0.023, 0.012, 0.022])
    yield near
    yield case("a spare query", 1, [-1, 0])
    yield case("objects matched out of order", 2, [1, 0])
    yield case("three objects in a cycle", 3, [2, -1, 0, 1])
    yield case("images with unequal numbers of objects", 2, [-1, 0, -1], [1, -1, 0])
    yield case("no matches at all", 1, [-1, -1])


def _flawed_box_losses(
    flaw: str, boxes: Tensor, truth: Tensor, matches: Tensor
) -> tuple[Tensor, ...]:
    used = torch.ones_like(matches) if flaw == "spare" else matches >= 0
    matches = _in_order(matches) if flaw == "order" else matches
    wanted = truth[torch.arange(len(truth))[:, None], matches]
    corners = ops.cxcywh_to_xyxy(boxes), ops.cxcywh_to_xyxy(wanted)
    l1 = (corners[0] - corners[1] if flaw == "corners" else boxes - wanted).abs().sum(dim=-1)
    giou = ops.generalized_box_iou_loss(*((boxes, wanted) if flaw == "format" else corners))
    terms = l1 / (4 if flaw == "mean" else 1), 1 - giou if flaw == "giou" else giou
    count = {"queries": matches.numel(), "sum": 1}.get(flaw, max(1, int(used.sum())))
    losses = [(term * used).sum() / count for term in terms]
    if flaw == "weighted":
        return 5 * losses[0], 2 * losses[1]
    return tuple(losses)


_BOX_FLAWS = {
    "order": _ORDER,
    "spare": (
        "regresses the spare queries",
        "A match of -1 has looked up the last object. Which queries have a box to move towards?",
    ),
    "format": _FORMAT,
    "corners": _CORNERS,
    "mean": _MEAN,
    "giou": (
        "returns the GIoU, not its loss",
        "Your second result rises as the box improves. What does `generalized_box_iou_loss` "
        "already give?",
    ),
    "queries": (
        "divides by the number of queries",
        "Adding spare queries shrinks your losses. What are they a mean over?",
    ),
    "sum": ("does not divide", "Your losses grow with the number of objects. Are they means?"),
    "weighted": (
        "applies the weights",
        "You have multiplied by 5 and 2, and the detector will do so again. What does the "
        "docstring say of weights?",
    ),
}

SET_BOX_LOSSES = must_stay_finite(
    Exercise(
        id="set_box_losses",
        cases=_box_cases,
        reference=sets.set_box_losses,
        adapter=SeveralLosses(0),
        mistakes=(*flawed(_flawed_box_losses, _BOX_FLAWS), cut_off(sets.set_box_losses)),
    ),
    "divides by no matches",
    "The mean of nothing is 0 / 0. What should the divisor be when no query is matched?",
)


def _decode_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, *nothing: float) -> Case:
        """Each query is given by its logit for "no object". The others are from -2 to 2."""
        logits = [[*(n / 10 for n in draw.distinct(3, -20, 20)), last] for last in nothing]
        size = 100 * draw.integer(1, 3), 100 * draw.integer(4, 6)
        boxes = _boxes(draw, len(nothing))
        return Case(name, logits=torch.tensor(logits), boxes=boxes, image_size=size)

    yield case("one query that sees an object", -2.5)
    yield case("queries that all say no object", 3, 4)
    yield case("the surest query in the middle", 4, -2.5, 3)
    outside = case("a box that leaves the image", -2.5)
    outside["boxes"][0, :2] = torch.tensor([0.02, 0.98])
    yield outside


def _flawed_decoding(
    flaw: str, logits: Tensor, boxes: Tensor, size: tuple[int, int]
) -> tuple[Tensor, ...]:
    probs = {
        "without": logits[:, :-1].softmax(dim=1),
        "with": logits.softmax(dim=1),
        "first": logits.softmax(dim=1)[:, 1:],
        "sigmoid": logits[:, :-1].sigmoid(),
    }.get(flaw, logits.softmax(dim=1)[:, :-1])
    scores, labels = probs.max(dim=1)
    corners = boxes if flaw == "format" else ops.cxcywh_to_xyxy(boxes)
    corners = corners.clamp(0, 1) if flaw == "clipped" else corners
    scale = {"swapped": size, "fractions": (1, 1)}.get(flaw, size[::-1])
    order = scores.argsort(descending=True) if flaw == "sorted" else slice(None)
    return (corners * torch.tensor(scale * 2))[order], scores[order], labels[order]


_DECODE_FLAWS = {
    "without": (
        "takes the softmax without no object",
        "A query that says 'no object' has a high score, because its real classes were made to "
        "add up to 1. Should that column go before the softmax, or after it?",
    ),
    "with": (
        "reports no object as a class",
        "A query has the label K, with a high score. Which columns may the maximum look at?",
    ),
    "first": (
        "drops the first class",
        "You dropped column 0, as for SSD. Which column is DETR's 'no object'?",
    ),
    "sigmoid": (
        "scores with a sigmoid",
        "Your scores ignore the other logits. Which function was the class loss built on?",
    ),
    "format": (
        "leaves the boxes as centres and sizes",
        "Those are (cx, cy, w, h) in pixels. Which function gives the corners?",
    ),
    "swapped": (
        "swaps height and width",
        "You multiplied x by the height. In which order does `image_size` come?",
    ),
    "fractions": (
        "leaves the boxes as fractions",
        "Your corners lie between 0 and 1. Where is `image_size` used?",
    ),
    "clipped": ("clips the boxes", "The detector clips later. What does the docstring ask for?"),
    "sorted": (
        "sorts by score",
        "Your rows no longer say which query they came from. Which order should they keep?",
    ),
}

DECODE_QUERIES = Exercise(
    id="decode_queries",
    cases=_decode_cases,
    reference=sets.decode_queries,
    mistakes=flawed(_flawed_decoding, _DECODE_FLAWS),
)


def suspect_matching(cost: Sequence[Sequence[float]]) -> list[int]:
    """Each row's column in the cheapest pairing of a square matrix. Or is it?"""
    columns = list(range(len(cost)))
    improved = True
    while improved:
        improved = False
        for i in range(len(cost)):
            for j in range(i):
                a, b = columns[i], columns[j]
                if cost[i][b] + cost[j][a] < cost[i][a] + cost[j][b]:
                    columns[i], columns[j], improved = b, a, True
    return columns


_OUTSIDE = Mistake(
    "offers a matrix outside the contract",
    "Can you fool it with a square matrix of at most 6 rows, and costs from -1000 to 1000?",
)
_TOO_SMALL = Mistake(
    "tries a matrix that one swap covers",
    "With two rows there are two pairings, and it tries both. How many rows does it take for a "
    "pairing to be more than one swap away?",
)
_SOLVED = Mistake(
    "tries a matrix that swaps can solve",
    "It reached the best pairing. Can you make every single swap away from the diagonal dear, "
    "and yet leave a cheaper pairing?",
)


def _judge_counterexample(case: Case, answer: Data) -> None:
    cost = as_array(answer).astype(float)
    if cost.ndim != 2 or cost.size == 0:
        raise Wrong(f"expected a matrix, got {show(answer)}")
    if not (len(cost) == cost.shape[1] <= 6 and (np.abs(cost) <= 1000).all()):
        raise Wrong(f"{show(cost)} is outside the docstring's limits", _OUTSIDE)
    columns = suspect_matching(cost.tolist())
    if (total := float(cost[range(len(cost)), columns].sum())) <= _least_total(cost) + 1e-9:
        text = f"suspect_matching gives {columns}, and its total of {show(total)} is the least"
        raise Wrong(text, _TOO_SMALL if len(cost) < 3 else _SOLVED)


BREAK_MATCHING = Exercise(
    id="break_matching",
    cases=lambda draw: [Case("your matrix")],
    judge=_judge_counterexample,
    mistakes=(_OUTSIDE, _TOO_SMALL, _SOLVED),
)

EXERCISES = (
    ATTENTION_WEIGHTS,
    MATCHING_COST,
    MAKE_NEW_ZERO,
    HUNGARIAN_MATCH,
    SET_CLASS_LOSS,
    SET_BOX_LOSSES,
    DECODE_QUERIES,
    BREAK_MATCHING,
)
