"""Chapter 7: the region proposal network's outputs, labels, sample, loss and proposals."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from autograder.checks.comparing import as_array, as_parts, show
from autograder.checks.counterexamples import INSIDE_OUT, offered_boxes
from autograder.checks.draws import MANY_TIES, Draw
from autograder.checks.exercise import Case, Data, Exercise, Function, Mistake, Wrong, flawed
from autograder.checks.gradients import SeveralLosses, cut_off, must_pass_gradients
from autograder.checks.ties import TIED, must_sort_stably, scores_picked
from course_lib import ops
from course_lib.detectors.faster_rcnn import rpn_loss
from course_lib.detectors.targets import offset_targets
from course_lib.ops import IGNORED, NEGATIVE, clip_boxes_to_image, nms
from course_lib.ops.proposals import select_proposals
from course_lib.ops.sampling import sample_balanced


def _head_cases(draw: Draw) -> Iterator[Case]:
    for name, images, shapes, values, rows, columns in (
        ("one cell with two shapes", 1, 2, 4, 1, 1),
        ("one score in each cell", 1, 1, 1, 2, 3),
        ("two scores in each cell", 1, 2, 1, 2, 3),
        ("four offsets for each of three shapes", 1, 3, 4, 3, 2),
        ("a batch of two images", 2, 3, 2, 2, 4),
    ):
        # Each value spells out its place: tens for the channel, units for the row, then the column.
        places = torch.meshgrid(
            *map(torch.arange, (images, shapes * values, rows, columns)), indexing="ij"
        )
        output = 200 * places[0] + 10 * places[1] + places[2] + places[3] / 10
        yield Case(name, output=output + draw.integer(0, 9) / 100, values_per_anchor=values)


def _in_order(*axes: int, values_first: bool = False) -> Function:
    """Flatten with the axes (shape, value, row, column) taken in another order."""

    def flatten(output: Tensor, values: int) -> Tensor:
        split = output.unflatten(1, (values, -1) if values_first else (-1, values))
        split = split.transpose(1, 2) if values_first else split
        return split.permute(0, *(axis + 1 for axis in axes)).reshape(len(output), -1, values)

    return flatten


FLATTEN_HEAD = Exercise(
    id="flatten_head",
    cases=_head_cases,
    reference=ops.flatten_head,
    shortcuts=("permute_and_flatten",),
    mistakes=(
        Mistake(
            "reshapes without moving the channels",
            "A reshape keeps the order of the values, in which the column changes fastest. "
            "Which axis should change fastest, and how do you move it to the end?",
            _in_order(0, 1, 2, 3),
        ),
        Mistake(
            "lists the anchors shape by shape",
            "You give every cell of shape 0, then every cell of shape 1. "
            "In `anchor_grid`'s order, what comes after shape 0 of the first cell?",
            _in_order(0, 2, 3, 1),
        ),
        Mistake(
            "walks down the columns",
            "Your cells run down a column first. Which cell follows the one in row 0, column 0?",
            _in_order(3, 2, 0, 1),
        ),
        Mistake(
            "groups the channels by value",
            "You read channel v * K + k. Which channels hold the first shape's values?",
            _in_order(2, 3, 0, 1, values_first=True),
        ),
    ),
)


def _rescue_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, *columns: list[float]) -> Case:
        iou = torch.tensor(columns)[draw.order(len(columns))].T.contiguous()
        return Case(name, iou=iou, matches=ops.match_by_threshold(iou, 0.3, 0.7))

    good, fair, poor = (draw.integer(*ends) / 100 for ends in ((75, 95), (45, 65), (15, 25)))
    yield case("an object that needs no rescue", [good], [0.72], [fair], [poor])
    yield case("an object whose best anchor is ignored", [0.35], [fair], [0.1])
    yield case("a tiny object", [good, 0], [0, poor], [0.05, 0.1], [fair, 0])
    yield case("anchors that tie for best", [fair], [0.35], [fair], [0.1])
    yield case("two objects with one best anchor", [fair, 0.4], [0.35, 0.1], [0, poor])
    yield case("a rescued anchor that prefers another object", [good, 0], [fair, poor], [0, 0.1])
    yield case("an object that touches no anchor", [0, fair], [0, 0.1], [0, 0.35])
    yield Case("no objects", iou=torch.zeros(0, 3), matches=torch.full((3,), NEGATIVE))


def _flawed_rescue(flaw: str, iou: Tensor, matches: Tensor) -> Tensor:
    if len(iou) == 0 and flaw != "empty":
        return matches
    best = iou.amax(dim=0 if flaw == "axis" else 1, keepdim=True)
    rescues = (iou == best) & ((best > 0) | (flaw == "zero"))
    if flaw == "first":
        rescues &= rescues.cumsum(dim=1) == 1
    owners = iou.argmax(dim=0)
    if flaw == "rescuer":
        owners = (rescues * torch.arange(1, len(iou) + 1)[:, None]).argmax(dim=0)
    return torch.where(rescues.any(dim=0), owners, matches)


_RESCUE_FLAWS = {
    "axis": (
        "takes the maximum on the wrong axis",
        "Every anchor that touches an object has become positive. An object's best anchor is the "
        "maximum of its row: which axis does that remove?",
    ),
    "first": (
        "rescues only one of the anchors that tie",
        "`argmax` picks one anchor, but several are equally good. How do you find them all?",
    ),
    "zero": (
        "lets an object with no overlap rescue anchors",
        "For a row of zeros every anchor ties for best, and a batch's unused slots are such rows. "
        "What must the best IoU exceed?",
    ),
    "rescuer": (
        "gives the anchor to the last object that rescued it",
        "The anchor went to an object that rescued it, and a later one overwrote an earlier. "
        "Which object does the docstring give it to?",
    ),
    "empty": (
        "fails with no objects",
        "A maximum over no objects is not defined. What should happen to `matches` then?",
    ),
}

RESCUE_BEST_ANCHORS = Exercise(
    id="rescue_best_anchors",
    cases=_rescue_cases,
    reference=ops.rescue_best_anchors,
    shortcuts=("set_low_quality_matches_",),
    mistakes=(
        *flawed(_flawed_rescue, _RESCUE_FLAWS),
        Mistake(
            "rescues nothing",
            "Your result is `matches` as it came. What teaches the network about an object that "
            "no anchor fits at 0.7?",
            lambda iou, matches: matches,
        ),
        Mistake(
            "changes its input",
            "Assigning to `matches[...]` writes into the caller's tensor. Can you work on a copy?",
            lambda iou, matches: matches.copy_(ops.rescue_best_anchors(iou, matches)),
        ),
    ),
)


def _target_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, objects: list[int], matches: list[list[int]], weight: int = 1) -> Case:
        boxes = draw.boxes(2 * len(objects), spread=6).view(-1, 2, 4)
        boxes = boxes * (torch.arange(2) < torch.tensor(objects)[:, None])[..., None]
        return Case(
            name,
            boxes=boxes,
            matches=torch.tensor(matches),
            anchors=draw.boxes(len(matches[0]), spread=6) + 0.5,
            weights=(2 * weight - 1, 2 * weight - 1, weight, weight),
        )

    yield case("every anchor has an object", [2], [[1, 0, 1]])
    yield case("a negative and an ignored anchor", [2], [[NEGATIVE, 1, IGNORED]])
    yield case("weights", [2], [[1, 1]], weight=5)
    yield case("a batch of two images", [2, 2], [[0, 1, 1], [1, 1, 0]])
    yield case("an unused slot", [1], [[0, NEGATIVE, NEGATIVE]])
    yield case("an image with no objects", [0], [[NEGATIVE, NEGATIVE]])


def _flawed_targets(
    flaw: str, boxes: Tensor, matches: Tensor, anchors: Tensor, weights: tuple[float, ...]
) -> Tensor:
    images = torch.arange(len(boxes))[:, None] * (flaw != "batch")
    matched = boxes[images, matches if flaw == "wraps" else matches.clamp(min=0)]
    pair = (anchors.expand_as(matched), matched) if flaw == "reversed" else (matched, anchors)
    offsets = ops.encode_boxes(*pair, (1, 1, 1, 1) if flaw == "weights" else weights)
    positive = (matches > 0 if flaw == "object 0" else matches >= 0)[..., None]
    if flaw in ("wraps", "slot 0"):
        return offsets
    return offsets * positive if flaw == "product" else torch.where(positive, offsets, 0)


_TARGET_FLAWS = {
    "wraps": (
        "lets -1 index the last object",
        "As an index, NEGATIVE (-1) picks the last slot and IGNORED (-2) the one before. "
        "What should an anchor with no object get?",
    ),
    "slot 0": (
        "gives every other anchor the first object",
        "Anchors with no object have been encoded against slot 0. What should they get?",
    ),
    "object 0": (
        "takes object 0 for background",
        "Anchors matched to object 0 got zeros. Which values of `matches` are objects?",
    ),
    "product": (
        "multiplies an infinity by 0",
        "An empty slot encodes to ln(0), and -inf × 0 is NaN. Can you choose with `torch.where` "
        "or a mask, and not multiply?",
    ),
    "batch": (
        "uses the first image's objects",
        "Every image got its targets from `boxes[0]`. Whose objects do `matches[1]` index?",
    ),
    "weights": (
        "does not pass the weights on",
        "Those are the offsets with weights of 1. What is `encode_boxes`'s third argument?",
    ),
    "reversed": (
        "encodes the anchor against the object",
        "These offsets lead from the object to the anchor. Which does `encode_boxes` take first?",
    ),
}

OFFSET_TARGETS = Exercise(
    id="offset_targets",
    cases=_target_cases,
    reference=offset_targets,
    mistakes=flawed(_flawed_targets, _TARGET_FLAWS),
)

_DRAWS = 30
_EVEN_CHANCES = "twice as many of each kind as are needed"  # so each is drawn half the time


def _sample_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, count: int, fraction: float, *images: tuple[int, int, int]) -> Case:
        rows = [
            torch.tensor([i % 3 for i in range(p)] + [NEGATIVE] * n + [IGNORED] * ignored)
            for p, n, ignored in images
        ]
        matches = torch.stack([row[draw.order(len(row))] for row in rows])
        return Case(name, matches=matches, count=count, positive_fraction=fraction)

    yield case(_EVEN_CHANCES, 4, 0.25, (2, 6, 2))
    yield case("too few positives", 6, 0.5, (1, 8, 1))
    yield case("too few negatives", 7, 0.5, (5, 2, 3))
    yield case("a crowded image and an empty one", 4, 0.5, (5, 4, 0), (0, 9, 0))


def _repeatedly(function: Function, *arguments: Any) -> list[Any]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return [function(*arguments) for _ in range(_DRAWS)]


_IGNORED_DRAWN = Mistake(
    "treats ignored anchors as background",
    "`matches < 0` holds for IGNORED as well as for NEGATIVE. Which of them may be drawn?",
)
_OBJECT_0 = Mistake(
    "takes object 0 for background",
    "No anchor of object 0 is ever drawn as a positive. Which values of `matches` are objects?",
)
_NO_TOP_UP = Mistake(
    "does not fill up with negatives",
    "The sample is short although negatives are left. Who takes the missing positives' places?",
)
_UNCAPPED = Mistake(
    "draws too many positives",
    "Positives have more than their share. What is `int(count * positive_fraction)` here?",
)
_ONE_QUOTA = Mistake(
    "uses one quota for the batch",
    "Single images come out right, but not a batch. Does each row get a sample of its own?",
)
_NOT_RANDOM = Mistake(
    "always draws the same anchors",
    "Anchors are listed from the top of the image down. What would the network learn if you "
    "always took the first?",
)


def _judge_sample(case: Case, answer: Data) -> None:
    matches, count = case["matches"].numpy(), case["count"]
    samples = [as_array(sample) for sample in as_parts(answer, _DRAWS)]
    for sample in samples:
        if sample.shape != matches.shape or sample.dtype != bool:
            raise Wrong(f"expected True or False for each anchor, {matches.shape}: {show(sample)}")
    drawn, positive, negative = np.stack(samples), matches >= 0, matches == NEGATIVE
    most = int(count * case["positive_fraction"])
    positives = positive.sum(axis=1).clip(max=most)
    wanted = np.stack([positives, np.minimum(negative.sum(axis=1), count - positives)])
    for sample in drawn:
        if (sample & (matches == IGNORED)).any():
            raise Wrong(f"drew an ignored anchor: {show(sample.astype(int))}", _IGNORED_DRAWN)
        got = np.stack([(sample & kind).sum(axis=1) for kind in (positive, negative)])
        if (got == wanted).all():
            continue
        mistake = None
        if (got[0] > most).any():
            mistake = _UNCAPPED
        elif (got[0] == wanted[0]).all() and (got[1] == wanted[1].clip(max=count - most)).all():
            mistake = _NO_TOP_UP
        elif len(matches) > 1 and got.sum() == count:
            mistake = _ONE_QUOTA
        elif drawn.any() and (got[0] == (matches > 0).sum(axis=1).clip(max=most)).all():
            mistake = _OBJECT_0 if (got[0] < wanted[0]).any() else None
        raise Wrong(
            f"expected {show(wanted[0])} positives and {show(wanted[1])} negatives in each image\n"
            f"got      {show(got[0])} and {show(got[1])}: {show(sample.astype(int))}",
            mistake,
        )
    fixed = (drawn == drawn[0]).all(axis=0) & (positive | negative)
    if case.name == _EVEN_CHANCES and fixed.any():
        never_0 = not (drawn & (matches == 0)).any() and not fixed[negative].any()
        raise Wrong(
            f"in {_DRAWS} calls, anchors {show(np.flatnonzero(fixed))} were always or never drawn",
            _OBJECT_0 if never_0 else _NOT_RANDOM,
        )


SAMPLE_BALANCED = Exercise(
    id="sample_balanced",
    cases=_sample_cases,
    reference=sample_balanced,
    judge=_judge_sample,
    adapter=_repeatedly,
    mistakes=(_IGNORED_DRAWN, _OBJECT_0, _NO_TOP_UP, _UNCAPPED, _ONE_QUOTA, _NOT_RANDOM),
)


def _loss_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, *images: str, beta: float = 1.0, scale: float = 0) -> Case:
        """A letter for each anchor: Positive or Negative, in lower case if it is not sampled."""
        shape = len(images), len(images[0])
        positive = torch.tensor([[kind in "Pp" for kind in image] for image in images])
        return Case(
            name,
            logits=draw.uniform(*shape, low=-2, high=2) + scale * (1 - 2 * positive.float()),
            offsets=draw.uniform(*shape, 4, low=-1, high=1),
            targets=draw.uniform(*shape, 4, low=-1, high=1),
            positive=positive,
            sampled=torch.tensor([[kind.isupper() for kind in image] for image in images]),
            beta=beta,
        )

    yield case("one positive", "P")
    yield case("a positive and two negatives", "NPN")
    yield case("negatives that were not sampled", "nPNn")
    yield case("a positive that was not sampled", "pNP")
    yield case("two images with unequal samples", "PPN", "nNn")
    yield case("a small beta", "PP", beta=0.25)
    yield case("confident and wrong", "PN", scale=120)
    yield case("nothing sampled", "np")


def _flawed_loss(
    flaw: str,
    logits: Tensor,
    offsets: Tensor,
    targets: Tensor,
    positive: Tensor,
    sampled: Tensor,
    beta: float,
) -> tuple[Tensor, Tensor]:
    scores = logits.sigmoid() if flaw in ("sigmoid", "unstable") else logits
    entropy = F.binary_cross_entropy if flaw == "unstable" else F.binary_cross_entropy_with_logits
    objectness = entropy(scores, positive.float(), reduction="none")
    if flaw == "log":
        objectness = -torch.where(positive, logits.sigmoid(), 1 - logits.sigmoid()).log()
    box = ops.smooth_l1_loss(offsets, targets, 1.0 if flaw == "beta" else beta).sum(dim=-1)
    judged = torch.ones_like(sampled) if flaw == "unsampled" else sampled
    moved = {"negatives": sampled, "left out": positive}.get(flaw, positive & sampled)
    count = sampled.numel() if flaw == "all" else max(flaw != "unguarded", int(sampled.sum()))
    box_count = max(1, int(moved.sum())) if flaw == "positives" else count
    first = objectness[judged].mean() if flaw == "unsampled" else objectness[judged].sum() / count
    return first, box[moved].sum() / box_count


_LOSS_FLAWS = {
    "negatives": (
        "regresses negatives",
        "Sampled negatives add to your box loss. Which box should such an anchor move towards?",
    ),
    "left out": (
        "regresses positives that were not sampled",
        "Every positive adds to your box loss. Which two masks must both hold?",
    ),
    "unsampled": (
        "trains anchors outside the sample",
        "Your objectness loss is a mean over every anchor, so ignored ones are taught to be "
        "background. Which anchors take part?",
    ),
    "all": (
        "divides by all the anchors",
        "You divide by B × A. Should anchors outside the sample change the loss?",
    ),
    "positives": (
        "divides the box loss by the positives",
        "Your box loss is a mean over the positives. What divides both terms?",
    ),
    "sigmoid": (
        "applies the sigmoid twice",
        "`binary_cross_entropy_with_logits` applies the sigmoid itself. What are you giving it?",
    ),
    "unstable": (
        "takes the sigmoid and then the cross-entropy",
        "A large logit's sigmoid rounds to 0 or 1, and the gradient is lost just where the network "
        "is most wrong. Which function of `F` works on the logits directly?",
    ),
    "log": (
        "takes the log of a sigmoid",
        "A large logit's sigmoid rounds to 0 or 1, and its log is infinite. "
        "Which function of `F` works on the logits directly?",
    ),
    "beta": (
        "does not pass beta on",
        "That is the box loss for beta = 1. What is the third argument of `smooth_l1_loss`?",
    ),
    "unguarded": (
        "divides by an empty sample",
        "With nothing sampled, you divide 0 by 0. What should the divisor be then?",
    ),
}

RPN_LOSS = Exercise(
    id="rpn_loss",
    cases=_loss_cases,
    reference=rpn_loss,
    helpers={"smooth_l1_loss": ops.smooth_l1_loss},
    adapter=SeveralLosses(0, 1),
    mistakes=(*flawed(_flawed_loss, _LOSS_FLAWS), cut_off(rpn_loss)),
)


def _proposal_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, *ranked: tuple[int, ...], **settings: Any) -> Case:
        order, scale = draw.order(len(ranked)), draw.integer(1, 4)
        usual = {"before_nms": 10, "after_nms": 10, "iou_threshold": 0.7}
        return Case(
            name,
            boxes=scale * torch.tensor(ranked).float().view(-1, 4)[order],
            scores=(draw.scores(len(ranked)).sort(descending=True).values * 4 - 2)[order],
            size=(30 * scale, 50 * scale),
            **usual | settings,
            min_side=2.0 * scale,
        )

    a, near_a, b, c = (1, 2, 11, 8), (2, 2, 12, 8), (20, 3, 24, 13), (5, 15, 12, 27)
    yield case("separate boxes", a, b, c)
    yield case("a near copy", a, near_a, b)
    yield case("a lenient threshold", a, near_a, b, iou_threshold=0.9)
    yield case("the limit before NMS", a, near_a, b, c, before_nms=3)
    yield case("the limit after NMS", a, near_a, b, c, after_nms=2)
    yield case("boxes over the border", (-4, 20, 9, 36), (38, -2, 55, 9))
    yield case("thin boxes, one exactly at the minimum", (5, 5, 6, 20), (30, 4, 45, 6), c)
    yield case("a box that clipping leaves too thin", (49, 5, 60, 20), a)
    yield case("no boxes")
    yield Case(
        TIED,
        boxes=draw.row(MANY_TIES, step=12),
        scores=draw.tied_scores(),
        size=(100, 2000),
        before_nms=8,
        after_nms=6,
        iou_threshold=0.7,
        min_side=2.0,
    )


def _flawed_proposals(
    flaw: str,
    boxes: Tensor,
    scores: Tensor,
    size: tuple[int, int],
    before_nms: int,
    after_nms: int,
    iou_threshold: float,
    min_side: float,
) -> Tensor:
    limit = {"no first limit": len(boxes), "early": min(before_nms, after_nms)}.get(flaw)
    scores = -scores if flaw == "ascending" else scores
    best = scores.argsort(descending=True, stable=True)[: before_nms if limit is None else limit]
    raw, scores = boxes[best], scores[best]
    clipped = clip_boxes_to_image(raw, size[::-1] if flaw == "sides" else size)
    boxes = raw if flaw == "unclipped" else clipped
    measured = raw if flaw == "measured" else boxes
    sides = measured[:, 2:] - measured[:, :2]
    enough = sides > min_side if flaw == ">" else sides >= min_side
    large = enough.any(dim=1) if flaw == "either" else enough.all(dim=1)
    threshold = 1.0 if flaw == "no nms" else iou_threshold
    return boxes[large][nms(boxes[large], scores[large], threshold)[:after_nms]]


_PROPOSAL_FLAWS = {
    "ascending": (
        "starts from the worst scores",
        "Your list starts with the lowest score. Which way does `argsort` sort by default?",
    ),
    "no first limit": (
        "ignores the limit before NMS",
        "A box outside the best `before_nms` has got through. What is the first step?",
    ),
    "early": (
        "applies the last limit before NMS",
        "Near copies have used up your `after_nms` places. When should that limit apply?",
    ),
    "unclipped": (
        "does not clip",
        "Your proposals reach outside the image. What would RoI pooling find there?",
    ),
    "sides": (
        "swaps the image's width and height",
        "You clip x at the image's height. Which comes first in `size`?",
    ),
    "measured": (
        "measures boxes before clipping them",
        "A box that lies almost wholly outside has left a sliver. When should it be measured?",
    ),
    "either": (
        "keeps a box with one long side",
        "A thin box has got through. Must one side reach `min_side`, or both?",
    ),
    ">": (
        "drops a box exactly at the minimum",
        "That is what `>` gives. Does a side of exactly `min_side` stay?",
    ),
    "no nms": (
        "keeps near copies",
        "Two of your proposals overlap by more than the threshold. Which step removes one?",
    ),
}


def _scores_proposed(case: Case, proposals: np.ndarray) -> list[float]:
    _, indices = (proposals[:, None] == case["boxes"].numpy()).all(axis=-1).nonzero()
    return scores_picked(case, indices)


SELECT_PROPOSALS = Exercise(
    id="select_proposals",
    cases=_proposal_cases,
    reference=select_proposals,
    picture=lambda case, answer: {"all the boxes": case["boxes"], "proposals": answer},
    mistakes=flawed(_flawed_proposals, _PROPOSAL_FLAWS),
)


def suspect_proposals(boxes: Tensor) -> Tensor:
    """Proposals for a 100 x 100 image from (A, 4) boxes, best first: NMS at 0.7, and clipping."""
    scores = -torch.arange(len(boxes)).float()
    return clip_boxes_to_image(boxes[nms(boxes, scores, 0.7)], (100, 100))


_ALL_INSIDE = Mistake(
    "tries boxes inside the image",
    "Clipping does nothing to these, so it cannot matter when it is done. When does it act?",
)
_SAME_FATE = Mistake(
    "tries boxes whose fate clipping does not change",
    "Close! Clipping changes these boxes, but NMS decides the same either way. "
    "Can two boxes differ a lot outside the image and hardly at all inside it?",
)


def _judge_counterexample(case: Case, answer: Data) -> None:
    boxes = offered_boxes(answer)
    clipped = clip_boxes_to_image(boxes, (100, 100))
    if (ops.box_area(clipped) <= 0).any():
        raise Wrong(f"each box must lie at least partly in the image: {show(boxes)}")
    right = clipped[nms(clipped, -torch.arange(len(boxes)).float(), 0.7)]
    if torch.equal(suspect_proposals(boxes), right):
        raise Wrong(
            f"suspect_proposals gives {show(right)}, which is right",
            _ALL_INSIDE if torch.equal(clipped, boxes) else _SAME_FATE,
        )


BREAK_PROPOSALS = Exercise(
    id="break_proposals",
    cases=lambda draw: [Case("your boxes")],
    judge=_judge_counterexample,
    picture=lambda case, answer: {"your boxes": answer, "the image": [0, 0, 100, 100]},
    mistakes=(INSIDE_OUT, _ALL_INSIDE, _SAME_FATE),
)

EXERCISES = (
    must_pass_gradients(FLATTEN_HEAD, "two scores in each cell", "output"),
    RESCUE_BEST_ANCHORS,
    OFFSET_TARGETS,
    SAMPLE_BALANCED,
    RPN_LOSS,
    must_sort_stably(SELECT_PROPOSALS, _scores_proposed),
    BREAK_PROPOSALS,
)
