"""Chapter 3: matching, the precision-recall curve, and the ways to average it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from autograder.checks.assumptions import must_not_assume
from autograder.checks.comparing import as_array, as_parts, show
from autograder.checks.draws import MANY_TIES, Draw
from autograder.checks.exercise import Case, Data, Exercise, Mistake, Wrong, flawed
from autograder.checks.symptoms import Symptom, anything, with_symptoms
from autograder.checks.ties import TIED, must_sort_stably
from course_lib import metrics, ops

Box = tuple[float, float, float, float]

# Two objects far apart, and two boxes on the first with IoUs of 0.9 and 0.6.
_LEFT, _RIGHT, _TIGHT, _LOOSE = (0, 0, 10, 4), (20, 1, 24, 9), (0, 0, 9, 4), (0, 0, 6, 4)
_STRAY, _POOR, _HALF = (12, 6, 17, 9), (0, 0, 3, 4), (0, 0, 5, 4)
_NEIGHBOUR = (2, 0, 12, 4)  # an object whose IoU is 0.67 with _LEFT and 0.58 with _TIGHT

_JUST_UNDER = "an IoU just under the threshold"
_LOGITS = "scores that are logits"
_MERGED = "points that are several detections apart"
_THOUSANDS = "thousands of objects"
_ON_LEVELS = "recalls that fall on the levels"
_BARELY_SHORT = "a recall under 1e-6 short of a level"
_SHORT = "a recall just over 1e-6 short of a level"
_THIRDS = "levels that are thirds"
_DEEP = "a hit far down the ranking"
_LABEL_0, _HIGH_LABEL = "a class with the label 0", "a class with a high label"


def _scene(
    draw: Draw,
    objects: Sequence[tuple[Box, int, int]],
    detections: Sequence[tuple[Box, int, int, int]],
) -> dict[str, Tensor]:
    """Fresh numbers for (box, image, class) objects and (box, image, class, rank) detections."""
    boxes = draw.place(*(row[0] for row in objects), *(row[0] for row in detections))
    images, labels = torch.tensor(draw.distinct(3, 0, 9)), torch.tensor(draw.distinct(3, 1, 7))
    scores = torch.tensor(sorted(draw.distinct(12, 55, 99), reverse=True)) / 100
    return {
        "pred_boxes": boxes[len(objects) :],
        "pred_scores": scores[[row[3] for row in detections]],
        "pred_labels": labels[[row[2] for row in detections]],
        "pred_images": images[[row[1] for row in detections]],
        "gt_boxes": boxes[: len(objects)],
        "gt_labels": labels[[row[2] for row in objects]],
        "gt_images": images[[row[1] for row in objects]],
    }


def _busy_scene(draw: Draw) -> dict[str, Tensor]:
    """Two images and two classes, with detections of random quality in a random order."""
    objects = [(box, image, draw.integer(0, 1)) for box in (_LEFT, _RIGHT) for image in (0, 1)]
    detections = []
    for rank in draw.order(7).tolist():
        box, image, label = objects[draw.integer(0, 3)]
        guess = (_TIGHT, _LOOSE, _LEFT, _POOR)[draw.integer(0, 3)] if box == _LEFT else box
        detections.append((guess, image, label, rank))
    return _scene(draw, objects, detections)


def _matching_cases(draw: Draw) -> Iterator[Case]:
    def without_classes(name: str, scene: dict[str, Tensor], threshold: float = 0.5) -> Case:
        columns = {key: column for key, column in scene.items() if "labels" not in key}
        return Case(name, **columns, iou_threshold=threshold)

    def case(
        name: str,
        objects: Sequence[tuple[Box, int]],
        detections: Sequence[tuple[Box, int, int]],
        threshold: float = 0.5,
    ) -> Case:
        found = [(box, image, 0, rank) for box, image, rank in detections]
        return without_classes(name, _scene(draw, [(*o, 0) for o in objects], found), threshold)

    one, two = [(_LEFT, 0)], [(_LEFT, 0), (_RIGHT, 0)]
    yield case("a hit and a false alarm", one, [(_TIGHT, 0, 0), (_STRAY, 0, 1)])
    three = [((30, 0, 33, 5), 0), *two]
    yield case(
        "the best score in the middle", three, [(_TIGHT, 0, 1), (_STRAY, 0, 0), (_RIGHT, 0, 2)]
    )
    yield case("two detections of one object", one, [(_TIGHT, 0, 0), (_LOOSE, 0, 1)])
    yield case("the looser box has the better score", one, [(_TIGHT, 0, 1), (_LOOSE, 0, 0)])
    yield case("a poor box before a good one", one, [(_POOR, 0, 0), (_TIGHT, 0, 1)])
    yield case("the right place in the wrong image", one, [(_TIGHT, 1, 0), (_LOOSE, 0, 1)])
    twins = [(_LEFT, 0), (_LEFT, 1)]
    yield case("the same coordinates in two images", twins, [(_TIGHT, 1, 0), (_TIGHT, 0, 1)])
    pair = [(_NEIGHBOUR, 0), (_LEFT, 0)]
    yield case("a duplicate beside a free object", pair, [(_LEFT, 0, 0), (_TIGHT, 0, 1)])
    yield case("two objects side by side", pair, [(_LEFT, 0, 0), (_NEIGHBOUR, 0, 1)])
    between = [((1, 0, 11, 4), 0, 0), (_LEFT, 0, 1), (_NEIGHBOUR, 0, 2)]
    yield case("equal overlaps with two objects", pair, between)
    yield case("an IoU exactly at the threshold", one, [(_HALF, 0, 0)])
    yield case(_JUST_UNDER, one, [((0, 0, 4.996, 4), 0, 0)])
    yield case("a laxer threshold", one, [(_STRAY, 0, 0), (_POOR, 0, 1)], 0.25)
    yield case(
        "a good box on two objects, then a duplicate", pair, [(_TIGHT, 0, 0), (_LOOSE, 0, 1)]
    )
    logits = case(_LOGITS, two, [(_TIGHT, 0, 2), (_STRAY, 0, 0), (_RIGHT, 0, 1)])
    logits["pred_scores"].copy_(torch.tensor([-1000 * draw.integer(11, 19), 2.5, 0]))
    yield logits
    small = case("boxes in fractions of an image", one, [(_POOR, 0, 0), (_TIGHT, 0, 1)])
    for column in "pred_boxes", "gt_boxes":
        small[column].div_(128)
    yield small
    yield case("a stricter threshold", one, [(_LOOSE, 0, 0), (_TIGHT, 0, 1)], 0.75)
    yield case("equal scores", one, [(_STRAY, 0, 0), (_TIGHT, 0, 0)])
    yield without_classes("seven detections in two images", _busy_scene(draw))
    yield case("no detections", two, [])
    yield case("no objects", [], [(_TIGHT, 0, 0), (_STRAY, 0, 1)])
    six = [(box, image) for box in (_LEFT, _RIGHT) for image in range(3)]
    tied = [(*six[draw.integer(0, 5)], rank) for rank in (draw.order(MANY_TIES) % 3 + 1).tolist()]
    # With a false alarm on top, a ranking that is wrong in more than its ties shows that it is.
    yield case(TIED, six, [*tied, (_STRAY, 0, 0)])


def _flawed_matching(
    flaw: str,
    pred_boxes: Tensor,
    pred_scores: Tensor,
    pred_images: Tensor,
    gt_boxes: Tensor,
    gt_images: Tensor,
    threshold: float,
) -> Tensor:
    """Matching, with the one step named by `flaw` done wrongly."""
    listed, scores = list(range(len(pred_scores))), pred_scores.tolist()
    ranked = sorted(listed, key=lambda i: -scores[i])
    stale = torch.tensor(ranked).long().argsort()  # the row that stands at each detection's rank
    pred_boxes = pred_boxes[stale] if flaw == "stale boxes" else pred_boxes
    pred_images = pred_images[stale] if flaw == "stale images" else pred_images
    extra = torch.tensor([0, 0, 1, 1]) * (flaw == "+1")
    iou = ops.box_iou(pred_boxes + extra, gt_boxes + extra)
    together = pred_images[:, None] == gt_images
    if flaw not in ("any image", "image last"):
        iou = iou * together
    rows = [[*row, 0.0] for row in iou.tolist()]  # the last column stands for no object
    turns = {
        "unsorted": listed,
        "ascending": sorted(listed, key=lambda i: scores[i]),
        "late ties": sorted(listed, key=lambda i: (-scores[i], -i)),
        "by overlap": sorted(ranked, key=lambda i: -max(rows[i])),
        "by image": sorted(ranked, key=pred_images.tolist().__getitem__),
    }.get(flaw, ranked)
    threshold = {"strict": threshold + 1e-6, "fixed": 0.5, "touch": 1e-6}.get(flaw, threshold)
    hits, claimed = {}, set[int]()
    for i in turns:
        row = [0 if flaw == "second choice" and j in claimed else v for j, v in enumerate(rows[i])]
        enough = [j for j, value in enumerate(row) if value >= threshold]
        best = enough[0] if flaw == "first" and enough else row.index(max(row))
        if flaw == "least" and enough:
            best = min(together[i].nonzero()[:, 0].tolist(), key=row.__getitem__)
        if flaw == "late overlap":
            best = len(row) - 1 - row[::-1].index(max(row))
        if flaw == "local index" and enough:
            best = int((gt_images[:best] == pred_images[i]).sum())
        if flaw == "image last" and enough and not together[i, best]:
            enough = []
        best = int(pred_images[i]) if flaw == "one an image" else best
        hits[i] = bool(enough) and (flaw == "duplicates" or best not in claimed)
        if flaw == "any claims" and together[i].any() and max(row) == 0:
            claimed.add(int(together[i].nonzero()[0]))
        if hits[i] or (flaw in ("poor claims", "any claims") and max(row) > 0):
            claimed = set() if flaw == "latest" else claimed
            claimed |= set(enough) if flaw == "claims all" else {best}
    if flaw == "objects choose":
        chosen = [int(column.argmax()) for column in iou.T if (column >= threshold).any()]
        hits = {i: i in chosen for i in listed}
    order = {"input order": listed, "by overlap": ranked}.get(flaw, turns)
    if flaw in ("left out", "stops"):
        lonely = [i for i in order if not together[i].any()]
        if flaw == "stops" and lonely:
            hits |= dict.fromkeys(order[order.index(lonely[0]) :], False)
        order = [i for i in order if flaw == "stops" or i not in lonely]
    return torch.tensor([hits[i] for i in order], dtype=torch.bool)


_TIGHTER_WINS = (
    "The tighter box wins in your result. But a user cannot see IoUs, only scores. "
    "Which of two good enough boxes claims the object?"
)
_MATCHING_FLAWS = {
    "duplicates": (
        "counts duplicates as true positives",
        "A second detection of the same object is a hit in your result, so recall could pass 1. "
        "Do you remember the objects that are found, and as plain integers, since a set holds "
        "two equal tensors apart?",
    ),
    "any image": (
        "matches across images",
        "That is what comparing with the objects of every image gives. "
        "Which objects may a detection be compared with?",
    ),
    "local index": (
        "confuses the objects of different images",
        "Claiming an object in one image seems to claim one in another. "
        "Is the index that you remember a position among all the objects, or among one image's?",
    ),
    "unsorted": (
        "does not sort by score",
        "That is what going through the detections as they are listed gives. "
        "Which of them should choose first?",
    ),
    "ascending": (
        "starts from the worst score",
        "That is the ranking from worst to best. Which way does `argsort` sort by default?",
    ),
    "input order": (
        "answers in the order of the input",
        "The verdicts are right, but stored at each detection's index. "
        "Which detection should entry 0 of the result describe?",
    ),
    "objects choose": ("gives each object to the best overlap", _TIGHTER_WINS),
    "by overlap": ("lets the tightest box choose first", _TIGHTER_WINS),
    "any claims": (
        "lets every detection claim its best object",
        "A detection that overlaps too little, or not at all, has still used its object up. Which "
        "detections claim one?",
    ),
    "poor claims": (
        "lets a miss claim an object",
        "A box below the threshold has used up the object. When should an object become claimed?",
    ),
    "second choice": (
        "falls back on a second choice",
        "That is COCO's rule, which looks only at free objects. "
        "By VOC's, what is a detection whose best object is taken?",
    ),
    "first": (
        "takes the first object that is good enough",
        "A detection points at the first object above the threshold. Which should it point at?",
    ),
    "strict": (
        "rejects an IoU at the threshold",
        "That is what `>` gives. What does the docstring say of an IoU that equals the threshold?",
    ),
    "fixed": (
        "ignores the threshold",
        "That is the result for a threshold of 0.5. Where do you use `iou_threshold`?",
    ),
    "late ties": (
        "puts the later of equal scores first",
        "Sorting upwards and then reversing also reverses ties. "
        "What would `descending=True, stable=True` do?",
    ),
    "stale boxes": (
        "sorts the scores but not the boxes",
        "Each rank gets the box that stands at that place in the input. Which index goes with a "
        "rank?",
    ),
    "stale images": (
        "sorts the detections but not their images",
        "Each rank gets the image that stands at that place in the input. Which index goes with a "
        "rank?",
    ),
    "by image": (
        "ranks within each image",
        "Your verdicts come one image after another. Which detection should entry 0 describe?",
    ),
    "image last": (
        "checks the image after choosing the object",
        "A detection has pointed at an object in another image, and lost its own. Which should "
        "come first, choosing the image or choosing the best overlap?",
    ),
    "one an image": (
        "allows one hit in each image",
        "After one hit, nothing else in that image is found. What should be claimed, the image or "
        "the object?",
    ),
    "claims all": (
        "claims every object that is good enough",
        "One detection has used up two objects. How many does it point at?",
    ),
    "least": (
        "claims the object that it overlaps least",
        "A detection claims the object with the lowest IoU. Which should it point at?",
    ),
    "late overlap": (
        "breaks ties towards the later object",
        "Of two equal overlaps you take the later object, as `>=` in a search does. Which does "
        "the docstring ask for?",
    ),
    "touch": (
        "accepts any overlap",
        "A box that barely overlaps its object is a hit. Where do you use `iou_threshold`?",
    ),
    "+1": (
        "adds 1 to each side",
        "That is what an IoU with `x2 - x1 + 1` gives, as in VOC's own code. How wide is a box "
        "from x = 0.2 to x = 0.5?",
    ),
    "left out": (
        "leaves out detections in empty images",
        "A detection whose image has no objects is missing from your result. What is its verdict?",
    ),
    "stops": (
        "stops at an image with no objects",
        "After a detection whose image has no objects, nothing is a hit. Should the loop end "
        "there, or go on to the next?",
    ),
    "latest": (
        "remembers only the latest claim",
        "An object can be found again once another has been claimed. Does each claim add to "
        "the earlier ones, or replace them?",
    ),
}
_SLACK = Mistake(
    "allows slack at the threshold",
    "You accept an IoU that is a little under the threshold. Do you round, or allow a tolerance?",
)
_NOTHING_TO_HIT = Mistake(
    "mishandles a class with no objects",
    "This goes wrong when there are no objects. How many verdicts are due then, and what are they?",
)
_TIES = Mistake(
    "mishandles equal scores",
    "This goes wrong for two equal scores. Does your sort keep the lower index first, and does "
    "anything reverse its result?",
)
_SCORE_FLOOR = Mistake(
    "mishandles scores of 0 or less",
    "This goes wrong for scores of 0 or less. Should a score decide anything but the order?",
)


def _hits_at_each_score(case: Case, hits: np.ndarray) -> list[float]:
    ranked = case["pred_scores"].sort(descending=True).values.numpy()
    return ranked[hits != 0].tolist()


MATCH_DETECTIONS = Exercise(
    id="match_detections",
    cases=_matching_cases,
    reference=metrics.match_detections,
    helpers={"box_iou": ops.box_iou},
    picture=lambda case, answer: {"objects": case["gt_boxes"], "detections": case["pred_boxes"]},
    mistakes=flawed(_flawed_matching, _MATCHING_FLAWS),
)


def _rankings(draw: Draw) -> Iterator[tuple[str, Tensor, int]]:
    def hits(letters: str) -> Tensor:
        return torch.tensor([letter == "T" for letter in letters], dtype=torch.bool)

    yield "the chapter's example", hits("TFFTT"), 4
    yield "every object is found", hits("T" + "F" * draw.integer(2, 4) + "TT"), 3
    yield "a false alarm comes first", hits("F" * draw.integer(1, 3) + "TTT"), 7
    yield "false alarms come last", hits("TFT" + "F" * draw.integer(1, 3)), draw.integer(3, 4)
    yield "a longer ranking", hits("TTTTTTFFFFFF")[draw.order(12)], (7, 9, 11)[draw.integer(0, 2)]
    yield _THOUSANDS, hits("TTFTT"), 1000 * draw.integer(2, 4)
    yield "a single hit", hits("T"), draw.integer(2, 4)
    yield "no hits", hits("FF"), draw.integer(1, 4)
    yield "no detections", hits(""), draw.integer(1, 4)


def _hit_cases(draw: Draw) -> Iterator[Case]:
    for name, hits, objects in _rankings(draw):
        yield Case(name, hits=hits, num_objects=objects)


def _flawed_curve(flaw: str, hits: Tensor, objects: int) -> tuple[Tensor, Tensor]:
    count, reported = len(hits), torch.arange(1, len(hits) + 1)
    found = {
        "no sum": hits.long(),
        "total": hits.sum(),
        "before": hits.cumsum(0) - hits.long(),
        "sorted": reported.clamp(max=hits.sum()),
    }.get(flaw, hits.cumsum(0))
    precision = {
        "all detections": found / count,
        "from 0": found / (reported - 1),
        "from 2": found / (reported + 1),
        "false alarms": found / (reported - found),
        "error rate": 1 - found / reported,
        "envelope": metrics.precision_envelope(found / reported),
    }.get(flaw, found / reported)
    recall = {
        "recall of detections": found / count,
        "counts all": reported / objects,
        "plus objects": found / (found + objects),
        "objects + 1": found / (objects + 1),
        "missed": found / (objects - found),
        "misses": (reported - found) / objects,
    }.get(flaw, found / objects)
    return {
        "//": (precision.floor(), recall.floor()),
        "last": (hits.sum() / count, hits.sum() / objects),
        "hits only": (precision[hits], recall.expand(count)[hits]),
        "start": (torch.cat([torch.ones(1), precision]), torch.hstack([torch.zeros(1), recall])),
    }.get(flaw, (precision, recall))


_CURVE_FLAWS = {
    "all detections": (
        "divides by all the detections",
        "Your precision is over the whole list. How many detections are reported at entry i?",
    ),
    "from 0": (
        "counts detections from 0",
        "Your divisor is one too small. How many detections does entry 0 describe?",
    ),
    "from 2": (
        "adds 1 to the divisor",
        "Your divisor is one too large. How many detections does entry 0 describe?",
    ),
    "no sum": (
        "does not accumulate",
        "Each entry counts only its own detection. How many hits are among the first i + 1?",
    ),
    "total": (
        "counts all the hits at every entry",
        "Each entry counts the hits of the whole list. How many are among the first i + 1?",
    ),
    "before": (
        "counts a hit one entry late",
        "Each entry leaves out its own detection. Which detections does entry i describe?",
    ),
    "sorted": (
        "sorts the hits",
        "That is the curve with all the hits moved to the front. What decides the order of a "
        "ranking?",
    ),
    "false alarms": (
        "divides by the false alarms",
        "Your precision is hits over false alarms. What else has been reported?",
    ),
    "error rate": (
        "counts the false alarms",
        "Your precision is the share of false alarms. Which detections should it count?",
    ),
    "envelope": (
        "smooths the precision",
        "That is the envelope, which comes in a later step. What is the precision just after a "
        "false alarm?",
    ),
    "recall of detections": (
        "divides recall by the detections",
        "Your recall is over the number of detections. What is it a share of?",
    ),
    "counts all": (
        "counts false alarms in recall",
        "Your recall rises at every detection. Does a false alarm find anything?",
    ),
    "plus objects": (
        "takes all the objects for missed",
        "Your recall is over the hits plus `num_objects`. Does that number count only the missed "
        "ones?",
    ),
    "//": (
        "truncates to whole numbers",
        "Your values have lost their fractions. Does a `//` or an integer tensor take them?",
    ),
    "last": (
        "gives only the last point",
        "Those are two numbers for the whole list. How many entries does the docstring ask for?",
    ),
    "hits only": (
        "gives points only at the hits",
        "The false alarms have no entry. How many entries does the docstring ask for?",
    ),
    "start": (
        "adds a starting point",
        "Your curves begin with an extra point at recall 0. Which detections does entry 0 "
        "describe?",
    ),
    "objects + 1": (
        "adds 1 to the objects",
        "Your recall is over `num_objects + 1`. What should it be once every object is found?",
    ),
    "missed": (
        "divides recall by the missed objects",
        "Your recall is over the objects not yet found. What is it a share of?",
    ),
    "misses": (
        "counts only false alarms in recall",
        "Your recall rises at the false alarms. Which detections find an object?",
    ),
}

PRECISION_RECALL = Exercise(
    id="precision_recall",
    cases=_hit_cases,
    reference=metrics.precision_recall,
    mistakes=(
        Mistake(
            "recall ignores missed objects",
            "Your recall always ends at 1, which is what dividing by the number of hits gives. "
            "Where do the objects that were never found come in?",
            lambda hits, objects: metrics.precision_recall(hits, max(1, int(hits.sum()))),
        ),
        Mistake(
            "swaps precision and recall",
            "The two results are in the other order. Which of them can never fall?",
            lambda hits, objects: metrics.precision_recall(hits, objects)[::-1],
        ),
        *flawed(_flawed_curve, _CURVE_FLAWS),
    ),
)


def _envelope_cases(draw: Draw) -> Iterator[Case]:
    values = draw.scores(6).sort(descending=True).values
    yield Case("a curve that only falls", precision=values[:3])
    yield Case("one dip", precision=values[[0, 3, 1, 4]])
    yield Case("a long climb", precision=values[[0, 5, 4, 3, 1]])
    yield Case("the best value comes last", precision=values[[2, 4, 3, 0]])
    yield Case("a false alarm comes first", precision=torch.tensor([0, values[2], 1, 0]))
    yield Case("a slight rise", precision=values[1] + torch.tensor([0, -0.1, 0.002]))
    yield Case("a ragged curve", precision=draw.scores(8))
    yield Case("no detections", precision=torch.zeros(0))


PRECISION_ENVELOPE = Exercise(
    id="precision_envelope",
    cases=_envelope_cases,
    reference=metrics.precision_envelope,
    mistakes=(
        Mistake(
            "looks at earlier points",
            "That is the best value so far, from the left. On which side are the higher recalls?",
            lambda precision: precision.cummax(0).values,
        ),
        Mistake(
            "looks only one point ahead",
            "Each value is compared with its neighbour alone. "
            "In which direction must a loop run for a high value to travel further?",
            lambda precision: precision.maximum(torch.cat([precision[1:], precision[-1:]])),
        ),
        Mistake(
            "leaves the result reversed",
            "The values are right, but back to front. If you flip the input, what must follow?",
            lambda precision: metrics.precision_envelope(precision).flip(0),
        ),
        Mistake(
            "cuts the peaks off",
            "That is the worst value so far. Should the envelope lie under the curve or over it?",
            lambda precision: precision.cummin(0).values,
        ),
        Mistake(
            "takes the running minimum from the right",
            "That is the worst value at each point or later. Should the envelope lie under the "
            "curve or over it?",
            lambda precision: -metrics.precision_envelope(-precision),
        ),
        Mistake(
            "flips only the result",
            "That is the best value so far from the left, then reversed. From which end should "
            "the maximum run?",
            lambda precision: precision.cummax(0).values.flip(0),
        ),
        Mistake(
            "stops before the first entry",
            "The first entry is never raised. Where does a `range` that counts down stop?",
            lambda precision: torch.cat([precision[:1], metrics.precision_envelope(precision[1:])]),
        ),
        Mistake(
            "never looks at the last entry",
            "The last value never reaches the earlier ones. Which pair should the loop compare "
            "first?",
            lambda p: torch.cat([metrics.precision_envelope(p[:-1]), p[-1:]]),
        ),
        Mistake(
            "leaves out the point itself",
            "Each entry is the best of the later points alone. Does the point itself count?",
            lambda p: torch.cat([metrics.precision_envelope(p[1:]), 0 * p[-1:]]),
        ),
        Mistake(
            "copies the last value",
            "Every entry is the last value. Does each step keep the larger of two?",
            lambda precision: precision[-1:].expand_as(precision),
        ),
        Mistake(
            "looks one point back",
            "Each value is compared with the one before it. On which side are the higher recalls?",
            lambda precision: precision.maximum(torch.cat([precision[:1], precision[:-1]])),
        ),
        Mistake(
            "looks one point back, and wraps round",
            "Each value is compared with the one before it, and the first with the last. On which"
            " side are the higher recalls?",
            lambda precision: precision.maximum(precision.roll(1)),
        ),
        Mistake(
            "sorts the values",
            "That is the curve sorted, which never rises but moves values to other recalls. What "
            "should a dip be filled with?",
            lambda precision: precision.sort(descending=True).values,
        ),
        Mistake(
            "gives the overall maximum everywhere",
            "Every entry is the best of the whole curve. May an earlier point raise a later one?",
            lambda precision: precision.cummax(0).values[-1:].expand_as(precision),
        ),
        Mistake(
            "changes nothing",
            "The curve came back as it was. Do you return the tensor that you worked on?",
            torch.clone,
        ),
        Mistake(
            "keeps the padding",
            "Your result has an extra 0 at each end. What shape does the docstring ask for?",
            lambda p: metrics.precision_envelope(torch.nn.functional.pad(p, (1, 1))),
        ),
        Mistake(
            "returns values and indices",
            "`cummax` gives a pair. Which half of it holds the running maximum?",
            lambda precision: tuple(precision.flip(0).cummax(0)),
        ),
        Mistake(
            "changes its input",
            "Assigning to `precision[i]` writes into the caller's curve. What could you work on?",
            lambda precision: precision.copy_(metrics.precision_envelope(precision)),
        ),
    ),
)


def _curve_cases(draw: Draw) -> Iterator[Case]:
    for name, hits, objects in _rankings(draw):
        precision, recall = metrics.precision_recall(hits, objects)
        yield Case(name, precision=precision, recall=recall)
    precision = draw.scores(3).sort(descending=True).values
    yield Case(_MERGED, precision=precision, recall=torch.tensor([0.125, 0.375, 0.875]))


def _flawed_area(flaw: str, precision: Tensor, recall: Tensor) -> Tensor:
    zero, one = torch.zeros(1), torch.ones(1)
    envelope, edges = metrics.precision_envelope(precision), torch.cat([zero, recall])
    widths, padded = edges.diff(), torch.cat([envelope[:1], envelope, zero])
    if flaw == "mean":
        return (widths * envelope).mean().nan_to_num()
    return {
        "trapezoids": torch.trapezoid(torch.cat([precision[:1], precision]), edges),
        "trapezoids from 1": torch.trapezoid(torch.cat([one, precision]), edges),
        "trapz": torch.trapezoid(precision, recall),
        "trapz of envelope": torch.trapezoid(envelope, recall),
        "sloping tail": torch.trapezoid(torch.cat([one, envelope, zero]), torch.cat([edges, one])),
        "flat tail": widths @ envelope + envelope[-1:] @ (1 - recall[-1:]),
        "next width": recall.diff(append=one) @ envelope,
        "left": widths @ padded[: len(widths)],
        "recall": recall @ envelope,
        "raw, no first": widths[1:] @ precision[1:],
        "from the left": widths @ precision.cummax(0).values,
        "last point": precision[-1:] @ recall[-1:],
        "wraps": (recall - recall.roll(1)) @ envelope,
        "equal widths": envelope.sum() * recall[-1:].sum() / max(1, len(recall)),
        "first width": envelope.sum() * recall[:1].sum(),
        "no last": widths[:-1] @ envelope[:-1],
        "largest": torch.cat([zero, widths * envelope]).max(),
        "last only": widths[-1:] @ envelope[-1:],
        "of recall": widths @ metrics.precision_envelope(recall),
        "from 1": recall.diff(prepend=one) @ envelope,
        "next height": widths @ padded[2:],
        "falls": -envelope.diff(prepend=one) @ recall,
    }[flaw]


_SLOPES = "with sloping lines. What shape is the envelope, and at what recall does it start?"
_AREA_FLAWS = {
    "trapezoids": ("uses trapezoids", f"That joins the raw points {_SLOPES}"),
    "trapezoids from 1": ("uses trapezoids from (0, 1)", f"That joins the raw points {_SLOPES}"),
    "trapz": ("uses trapezoids between the points", f"That joins the raw points {_SLOPES}"),
    "trapz of envelope": (
        "uses trapezoids under the envelope",
        "That is the trapezoid rule, which leaves out the area before the first point. At what "
        "recall does the first rectangle start, and is its top level?",
    ),
    "sloping tail": (
        "slopes down to recall 1",
        "Your curve runs on from its last point to (1, 0). What is the precision at a recall that "
        "is never reached?",
    ),
    "flat tail": (
        "carries the last precision to recall 1",
        "Your last rectangle runs on to recall 1. What is the precision at a recall that is never "
        "reached?",
    ),
    "next width": (
        "pairs each height with the next width",
        "Each point gets the rise in recall that follows it. Does its rectangle start at its "
        "recall, or end there?",
    ),
    "left": (
        "takes each height from the left",
        "Each rectangle is as high as the point before it. Which precision do you have when that "
        "recall is reached?",
    ),
    "recall": (
        "uses recall for the width",
        "Your rectangles all start at recall 0, so they overlap. How much does each detection add "
        "to recall?",
    ),
    "raw, no first": (
        "omits the envelope and the first rectangle",
        "That is the area under the raw curve, from its first point on. Which heights should the "
        "rectangles have, and where does the first start?",
    ),
    "from the left": (
        "smooths from the left",
        "Your heights are the best precision so far. On which side are the higher recalls?",
    ),
    "last point": (
        "multiplies the last precision and recall",
        "That is the one rectangle under the last point. What about the higher precisions before "
        "it?",
    ),
    "mean": (
        "averages the rectangles",
        "That is the mean of the rectangles' areas. How do areas combine?",
    ),
    "wraps": (
        "starts from the last recall",
        "Your first rectangle starts at the last recall, as with `roll` or the index `i - 1` "
        "at 0. At what recall should it start?",
    ),
    "equal widths": (
        "gives every point the same width",
        "That is the mean height times the last recall. How far does recall move at a false alarm?",
    ),
    "first width": (
        "uses the first width for every point",
        "Every rectangle is as wide as the first. How far does recall move at a false alarm?",
    ),
    "no last": (
        "drops the last rectangle",
        "The area of the last point is missing. Where does your loop or slice stop?",
    ),
    "next height": (
        "takes each height from the next point",
        "Each rectangle is as high as the point after it. Which precision do you have when "
        "that recall is reached?",
    ),
    "falls": (
        "takes differences of the precision",
        "Your widths are the falls in precision. Along which of the two curves does the area run?",
    ),
    "largest": (
        "takes the largest rectangle",
        "That is the area of the largest rectangle alone. How do areas combine?",
    ),
    "last only": (
        "keeps only the last rectangle",
        "That is the last point's area alone. Does each pass add to the total, or replace it?",
    ),
    "of recall": (
        "smooths the recall",
        "Your heights are the envelope of the recall. Which curve gives the heights?",
    ),
    "from 1": (
        "starts from recall 1",
        "Your first rectangle runs backwards from recall 1. At what recall should it start?",
    ),
}
_SINGLE_STEPS = Mistake(
    "assumes one detection between points",
    "This goes wrong where precision falls while recall rises, in unequal steps. Is each of your "
    "pieces a rectangle, as high as its right-hand end?",
)
_SMALL_RISES = Mistake(
    "ignores small rises in recall",
    "This goes wrong where recall rises by very little. Do you round, or need a rise to pass some "
    "tolerance?",
)


def _samples_instead(points: int) -> Mistake:
    return Mistake(
        f"gives {points}-point AP",
        f"That is the mean of {points} samples, which is another protocol. "
        "At which recalls does the envelope really change?",
        partial(metrics.sampled_average_precision, num_points=points),
    )


AVERAGE_PRECISION = Exercise(
    id="average_precision",
    cases=_curve_cases,
    reference=metrics.average_precision,
    helpers={"precision_envelope": metrics.precision_envelope},
    mistakes=(
        Mistake(
            "omits the envelope",
            "That is the area under the raw curve. Which heights should the rectangles have?",
            lambda p, r: metrics.average_precision(p, r, precision_envelope=torch.clone),
        ),
        _samples_instead(11),
        _samples_instead(101),
        Mistake(
            "drops the first rectangle",
            "The area up to the first point's recall is missing. At what recall does it start?",
            lambda p, r: float((r.diff() * metrics.precision_envelope(p)[1:]).sum()),
        ),
        *flawed(_flawed_area, _AREA_FLAWS),
        Mistake(
            "stretches the curve to recall 1",
            "That is the area divided by the last recall, so missed objects cost nothing. "
            "What is the precision at a recall that is never reached?",
            lambda p, r: metrics.average_precision(p, r / r[-1:].clamp(min=1e-9)),
        ),
        Mistake(
            "averages over detections",
            "That is the mean of the heights, which counts false alarms as if they had a width. "
            "How far does recall move at each detection?",
            lambda p, r: float(metrics.precision_envelope(p).sum()) / max(1, len(p)),
        ),
    ),
)


def _sampling_cases(draw: Draw) -> Iterator[Case]:
    for case in _curve_cases(draw):
        if case.name != _THOUSANDS:
            yield Case(f"{case.name}, 11 points", **case.arguments, num_points=11)
        if case.name == "every object is found":
            yield Case(f"{case.name}, 3 points", **case.arguments, num_points=3)
        if case.name in ("the chapter's example", "a longer ranking"):
            yield Case(f"{case.name}, 101 points", **case.arguments, num_points=101)
    hits = torch.tensor([True, False] * 9)
    precision, recall = metrics.precision_recall(hits[: draw.integer(17, 18)], 10)
    yield Case(_ON_LEVELS, precision=precision, recall=recall, num_points=11)
    precision = draw.scores(3).sort(descending=True).values
    yield Case(_THIRDS, precision=precision, recall=torch.tensor([0.332, 0.668, 0.9]), num_points=4)
    for name, shortfall in (_BARELY_SHORT, 4e-7), (_SHORT, 1.5e-6):
        precision, recall = draw.uniform(1, low=0.5), torch.tensor([0.01 - shortfall])
        yield Case(name, precision=precision, recall=recall, num_points=101)


def _flawed_sampling(flaw: str, precision: Tensor, recall: Tensor, num_points: int) -> float:
    count = {"always 11": 11, "always 101": 101, "one more": num_points + 1}.get(flaw, num_points)
    points = list(zip(precision.tolist(), recall.tolist(), strict=True))
    points = [(p, r) for r, p in points] if flaw == "swapped" else points
    envelope, even = metrics.precision_envelope(precision).tolist(), np.linspace(0, 1, count)
    if flaw.startswith("slopes") and points:
        beyond = 0 if flaw == "slopes to 0" else None
        return float(np.interp(even, recall.tolist(), envelope, right=beyond).mean())
    if flaw.startswith("nearest") and points:
        nearest = np.abs(even[:, None] - recall.numpy()).argmin(axis=1)
        heights = np.array(precision.tolist() if "raw" in flaw else envelope)[nearest]
        return float((heights * (even <= points[-1][1] + 1e-6 if "0" in flaw else 1)).mean())
    levels = {
        "no last level": np.arange(count) / count,
        "no zero": np.arange(1, count + 1) / count,
        "skips zero": even[1:],
        "both": np.arange(count + 1) / count,
        "tenths": np.arange(count) / 10,
        "whole": np.arange(count),
        "own range": even * sum(recall[-1:].tolist()),
    }.get(flaw, even)
    samples = []
    for level in (levels + (1e-6 if flaw == "strict" else -1e-6)).tolist():
        top = level + 2e-6 if flaw in ("below", "equal") else math.inf
        reached = [p for p, r in points if r <= top and (r >= level or flaw == "below")]
        if reached:
            picks = {"raw": reached[0], "last": reached[-1], "mean": sum(reached) / len(reached)}
            picks |= {"min": min(reached), "overall": envelope[0], "recall": points[-1][1]}
            samples.append(picks.get(flaw, max(reached)))
        elif flaw != "skips":
            samples.append(envelope[-1] if flaw == "carries" and points else 0.0)
    divisors = {"gaps": count - 1, "sum": 1, "over 11": 11, "both": count}
    return sum(samples) / divisors.get(flaw, max(1, len(samples)))


_SAMPLING_FLAWS = {
    "raw": (
        "omits the envelope",
        "Each level gets the precision of the first point that reaches it. "
        "Which of the points that reach it should count?",
    ),
    "skips": (
        "skips the levels that are never reached",
        "That is the mean of the reached levels alone, so missed objects cost nothing. "
        "What is an unreached level worth?",
    ),
    "strict": (
        "needs recall to pass the level",
        "A recall that equals a level does not reach it in your result, as with `>` or a "
        "tolerance on the wrong side. Does a recall of exactly 0.5 reach the level 0.5?",
    ),
    "no last level": (
        "stops short of recall 1",
        "Your levels are 1 / num_points apart. How many gaps lie between 11 levels from 0 to 1?",
    ),
    "no zero": (
        "leaves out recall 0",
        "Your levels start at 1 / num_points. What are the first and the last level?",
    ),
    "always 11": (
        "always takes 11 points",
        "That is 11-point AP, though more points were asked for. Where do you use `num_points`?",
    ),
    "always 101": (
        "always takes 101 points",
        "That is 101-point AP, though fewer points were asked for. Where do you use `num_points`?",
    ),
    "one more": (
        "takes one level too many",
        "That is the mean of `num_points + 1` levels. Does `num_points` count the levels or the "
        "gaps?",
    ),
    "both": (
        "sums one level too many",
        "You add up `num_points + 1` levels and divide by `num_points`. What would a perfect "
        "ranking score?",
    ),
    "skips zero": (
        "skips the level 0",
        "That is the mean without the first level. Are both ends included?",
    ),
    "tenths": (
        "always steps by 0.1",
        "Your levels are 0.1 apart however many there are. Where should the last one lie?",
    ),
    "own range": (
        "spreads the levels over the recalls reached",
        "Your last level is the last recall, so missed objects cost nothing. Where should it lie?",
    ),
    "below": (
        "takes the points below the level",
        "Each level gets the best precision at a lower recall. Which points reach a level?",
    ),
    "last": (
        "takes the last point that reaches a level",
        "Each level gets the precision at the end of the ranking. Which of the points that reach "
        "it should count?",
    ),
    "mean": (
        "averages the points that reach a level",
        "Each level gets the mean precision of the points that reach it. Which of them should "
        "count?",
    ),
    "carries": (
        "carries the last precision to recall 1",
        "A level that is never reached gets your last precision. What is it worth?",
    ),
    "slopes": (
        "interpolates between the points",
        "That is what `np.interp` gives: sloping lines, and the last value for ever. What shape "
        "is the envelope, and what is an unreached level worth?",
    ),
    "slopes to 0": (
        "joins the points with sloping lines",
        "That is what `np.interp` gives. Which one point's precision should a level get?",
    ),
    "gaps": (
        "divides by the number of gaps",
        "You divide by 1 less than the number of levels. What would a perfect ranking score?",
    ),
    "sum": (
        "does not divide by the levels",
        "That is the sum over the levels. What would a perfect ranking score?",
    ),
    "over 11": (
        "always divides by 11",
        "Your sum is divided by 11, however many levels there are. What would a perfect ranking "
        "score?",
    ),
    "equal": (
        "needs recall to equal the level",
        "A level counts only the points whose recall equals it. Does a higher recall reach it too?",
    ),
    "min": (
        "takes the worst point that reaches a level",
        "Each level gets the lowest precision of the points that reach it. Which of them "
        "should count?",
    ),
    **{
        f"nearest {heights}{end}": (
            f"takes the {heights} precision at the nearest recall{end}",
            "Each level gets the one point whose recall is nearest, even if it falls short. Which "
            "points reach a level, and which of them counts?",
        )
        for heights in ("raw", "smoothed")
        for end in ("", ", or 0 beyond the last")
    },
    "overall": (
        "takes the best precision of the whole curve",
        "Every level that is reached gets the best precision of all. Which points should "
        "compete for it?",
    ),
    "recall": (
        "takes the best recall for the precision",
        "Each level that is reached gets the highest recall. Which curve says what a level is"
        " worth?",
    ),
    "swapped": (
        "swaps precision and recall",
        "You compare the levels with the precision. Which curve has to reach a level, and "
        "which says what it is worth?",
    ),
    "whole": (
        "takes whole numbers for the levels",
        "Your levels are 0, 1, 2 and so on. Where should the last one lie?",
    ),
}
_NO_TOLERANCE = Mistake(
    "allows too little for rounding",
    "A recall that falls short of a level only by rounding does not reach it in your result. How "
    "much does the docstring let it fall short?",
)
_ROUNDED_LEVELS = Symptom(
    (_THIRDS,),
    "rounds the levels",
    "This goes wrong only for levels that are not whole hundredths. Do you round the "
    "levels or their step?",
)
_WIDE_TOLERANCE = Mistake(
    "allows too much for rounding",
    "A recall reaches a level in your result, though it falls short by more than the docstring "
    "allows. How large is your tolerance?",
)

SAMPLED_AVERAGE_PRECISION = Exercise(
    id="sampled_average_precision",
    cases=_sampling_cases,
    reference=metrics.sampled_average_precision,
    helpers={"precision_envelope": metrics.precision_envelope},
    mistakes=(
        *flawed(_flawed_sampling, _SAMPLING_FLAWS),
        Mistake(
            "gives all-point AP",
            "That is the exact area, which is another protocol. Where do the levels come in?",
            lambda precision, recall, num_points: metrics.average_precision(precision, recall),
        ),
    ),
)


def _deep_scene(draw: Draw) -> dict[str, Tensor]:
    """One object, whose only hit ranks below more than a hundred false alarms."""
    count = draw.integer(101, 110)
    scene = _scene(draw, [(_LEFT, 0, 0)], [(_TIGHT, 0, 0, 1), *[(_STRAY, 0, 0, 0)] * count])
    scene["pred_scores"][1:] += torch.arange(count) / 20_000
    return scene


def _data_set_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, scene: dict[str, Tensor], threshold: float = 0.5) -> Case:
        return Case(name, **scene, iou_threshold=threshold)

    scene = partial(_scene, draw)
    one, two = [(_LEFT, 0, 0)], [(_LEFT, 0, 0), (_RIGHT, 0, 1)]
    hit, other = (_TIGHT, 0, 0, 1), (_RIGHT, 0, 1, 2)
    yield case("two classes", scene(two, [hit, other, (_STRAY, 0, 1, 0)]))
    yield case("a good box with the wrong class", scene(two, [(_TIGHT, 0, 1, 0), other]))
    yield case("a class that is never detected", scene(two, [hit]))
    yield case("a class with no objects", scene(one, [hit, (_STRAY, 0, 1, 0)]))
    common = [*two, (_LEFT, 1, 0), (_LEFT, 2, 0)]
    yield case("a common class and a rare one", scene(common, [other, hit]))
    mixed = [(_TIGHT, 0, 0, 0), (_TIGHT, 1, 0, 2), (_STRAY, 0, 0, 1)]
    yield case("scores that interleave across images", scene([*one, (_LEFT, 1, 0)], mixed))
    faint = scene([*one, (_RIGHT, 0, 0)], [hit, (_RIGHT, 0, 0, 2)])
    faint["pred_scores"][1] = -draw.integer(1, 9)
    yield case("a hit with a very low score", faint)
    for name, label in (_LABEL_0, 0), (_HIGH_LABEL, draw.integer(101, 120)):
        columns = scene(two, [hit, other, (_STRAY, 0, 1, 0)])
        columns["gt_labels"][0] = columns["pred_labels"][0] = label
        yield case(name, columns)
    yield case("the right place in the wrong image", scene(one, [(_LEFT, 1, 0, 0), hit]))
    shuffled = [(_STRAY, 0, 0, 2), (_TIGHT, 0, 0, 0), (_POOR, 0, 0, 3), (_RIGHT, 0, 0, 1)]
    yield case("detections out of order", scene([*one, (_RIGHT, 0, 0), (_LEFT, 1, 0)], shuffled))
    yield case("a stricter threshold", scene(one, [(_LOOSE, 0, 0, 0), hit]), 0.75)
    yield case("seven detections in two images", _busy_scene(draw))
    yield case(_DEEP, _deep_scene(draw))
    yield case("no detections", scene(two, []))
    yield case("no objects", scene([], [hit]))


def _flawed_mean(flaw: str, *arguments: Data) -> float:
    """mAP, with the one step named by `flaw` done wrongly."""
    boxes, scores, labels, images, gt_boxes, gt_labels, gt_images, threshold = arguments
    if flaw == "one class":
        labels, gt_labels = labels * 0, gt_labels * 0
    if flaw == "one image":
        images, gt_images = images * 0, gt_images * 0
    images = labels if flaw == "labels for images" else images
    present, detected = set(gt_labels.tolist()), set(labels.tolist())
    classes: dict[str, Iterable[int]] = {
        "detected": present & detected,
        "detections' labels": detected,
        "absent": present | detected,
        "absent, NaN": present | detected,
        "detections' labels, NaN": detected,
        "up to the highest": range(max(present, default=-1) + 1),
        "no gaps": range(len(present)),
        "first": sorted(present)[:1],
        "last": sorted(present)[-1:],
    }
    groups = [(labels == k, gt_labels == k) for k in classes.get(flaw, present)]
    if flaw == "per image":
        groups = [
            (p & (images == image), g & (gt_images == image))
            for p, g in groups
            for image in gt_images[g].unique()
        ]
    total = weights = 0.0
    for p, g in groups:
        if not g.any():
            total += math.nan if flaw.endswith("NaN") else 0
            weights += 1
            continue
        p = {"display": p & (scores > 0.5), "all detections": torch.ones_like(p)}.get(flaw, p)
        seen = torch.ones_like(g) if flaw == "any class" else g
        hits = metrics.match_detections(
            *(boxes[p], scores[p], images[p], gt_boxes[seen], gt_images[seen]),
            0.5 if flaw == "fixed" else threshold,
        )
        if flaw == "ranked twice":
            hits = hits[scores[p].argsort(descending=True, stable=True)]
        counts = {"all objects": len(g), "found": int(hits.sum()), "detections": len(hits)}
        counts["images"] = len(gt_images[g].unique())
        objects = counts.get(flaw, int(g.sum()))
        curve = metrics.precision_recall(hits, objects or 1)
        weight = objects if flaw == "weighted" else 1
        ap = metrics.average_precision(*(curve[::-1] if flaw == "swapped" else curve))
        total = max(total, ap) if flaw == "best" else total + weight * ap
        weights += weight
    return total / ({"sum": 1, "best": 1, "over objects": len(gt_labels)}.get(flaw, weights) or 1)


def _mean_over_images(*arguments: Data) -> float:
    found, truth, threshold = arguments[:4], arguments[4:7], arguments[7]
    aps = []
    for image in truth[-1].unique():
        here = [column[table[-1] == image] for table in (found, truth) for column in table]
        aps.append(_flawed_mean("none", *here, threshold))
    return sum(aps) / max(1, len(aps))


def _samples_each_class(points: int) -> Mistake:
    sampled = partial(metrics.sampled_average_precision, num_points=points)
    return Mistake(
        f"gives {points}-point AP",
        f"That is the mean of {points}-point APs, which is another protocol. Which is asked for?",
        lambda *arguments: metrics.mean_average_precision(*arguments, average_precision=sampled),
    )


_PER_IMAGE = (
    "That is a mean over images, but one score threshold has to serve them all. "
    "Should a false alarm in one image count against a lower-scoring hit in another?"
)
_MEAN_FLAWS = {
    "one class": (
        "pools the classes",
        "That is the AP with the labels ignored. How many rankings should there be?",
    ),
    "any class": (
        "matches across classes",
        "A detection has claimed an object of another class. "
        "Do you select the objects by label, as well as the detections?",
    ),
    "per image": ("averages each class over images", _PER_IMAGE),
    "detected": (
        "skips a class with no detections",
        "A class that was never detected has dropped out of your mean, which rewards giving up. "
        "Whose labels should the loop run over?",
    ),
    "absent": (
        "counts a class with no objects",
        "A class with no objects has entered your mean as 0. What would its recall be divided by?",
    ),
    "display": (
        "drops low scores",
        "A low-scoring hit is missing, as if a display threshold had been applied. "
        "Can a detection at the end of the ranking ever lower AP?",
    ),
    "all objects": (
        "divides recall by the objects of all classes",
        "Your recall is over every object in the data. How many can this class's detections find?",
    ),
    "found": (
        "recall ignores missed objects",
        "Your recall always ends at 1. What should `num_objects` count?",
    ),
    "weighted": (
        "weights classes by their objects",
        "A common class counts for more in your mean. How much should each class count?",
    ),
    "fixed": _MATCHING_FLAWS["fixed"],
    "one image": (
        "matches across images",
        "A detection has claimed an object in another image. What do you pass as the images?",
    ),
    "all detections": (
        "ranks the detections of every class",
        "Each class is scored on all the detections. Do you select them by label, as well as the "
        "objects?",
    ),
    "detections' labels": (
        "loops over the detections' labels",
        "Your mean is over the classes that were detected, whether or not they have objects. "
        "Whose labels should the loop run over?",
    ),
    "absent, NaN": (
        "divides by a class's 0 objects",
        "A class with no objects has made your mean NaN. Whose labels should the loop run over?",
    ),
    "detections' labels, NaN": (
        "takes the detected classes, even those with no objects",
        "Your mean is over the classes that were detected, and one with no objects makes it NaN. "
        "Whose labels should the loop run over?",
    ),
    "up to the highest": (
        "counts every label up to the highest",
        "Labels that no object has are in your mean as 0. Which labels are there?",
    ),
    "no gaps": (
        "assumes labels without gaps",
        "Your classes are 0, 1, 2 and so on, as many as there are. Which labels are there?",
    ),
    "first": (
        "scores only the first class",
        "That is the AP of the lowest label alone. Does your `return` wait for the loop to end?",
    ),
    "last": (
        "scores only the last class",
        "That is the AP of the highest label alone. Does each pass add to what the earlier ones "
        "found?",
    ),
    "ranked twice": (
        "ranks the hits a second time",
        "Your hits are shuffled by a second sort. In which order does `match_detections` give "
        "them?",
    ),
    "detections": (
        "divides recall by the detections",
        "Your recall is over the class's detections. What should `num_objects` count?",
    ),
    "swapped": (
        "swaps precision and recall",
        "That is the area with the two curves exchanged. Which does `average_precision` take "
        "first?",
    ),
    "sum": (
        "adds the APs up",
        "That is the sum of the classes' APs. What should a perfect detector score?",
    ),
    "images": (
        "divides recall by the images",
        "Your recall is over the images that hold the class. What should `num_objects` count?",
    ),
    "best": (
        "gives the best class's AP",
        "That is the highest of the classes' APs. How much should each class count?",
    ),
    "over objects": (
        "divides the APs by the objects",
        "You divide the sum of the APs by `len(gt_labels)`. How many classes are there?",
    ),
    "labels for images": (
        "passes the labels as the images",
        "That is the result with `pred_labels` in place of `pred_images`. Which arguments "
        "does `match_detections` take?",
    ),
}
_BACKGROUND = Mistake(
    "takes class 0 for background",
    "This goes wrong for a class whose label is 0. Does the docstring set any class aside?",
)
_FEW_CLASSES = Mistake(
    "assumes a small number of classes",
    "This goes wrong for a label above 100. Does your loop run over a fixed count, or over the "
    "labels that occur?",
)
_CAPPED = Symptom(
    (_DEEP,),
    "limits the number of detections",
    "This goes wrong only for more than a hundred detections. Do you stop at a fixed "
    "number, as COCO does, and does the docstring set one?",
    anything,
)
_NO_OBJECTS = Mistake(
    "mishandles a data set with no objects",
    "With no objects there is no class to average over. What does the docstring ask for then?",
)
_STEPS: tuple[Callable[..., Data], ...] = (
    ops.box_iou,
    metrics.match_detections,
    metrics.precision_recall,
    metrics.precision_envelope,
    metrics.average_precision,
    metrics.sampled_average_precision,
)

MEAN_AVERAGE_PRECISION = Exercise(
    id="mean_average_precision",
    cases=_data_set_cases,
    reference=metrics.mean_average_precision,
    helpers={step.__name__: step for step in _STEPS},
    shortcuts=("evaluate_voc", "evaluate_coco"),
    picture=MATCH_DETECTIONS.picture,
    mistakes=(
        *flawed(_flawed_mean, _MEAN_FLAWS),
        Mistake("averages the APs of single images", _PER_IMAGE, _mean_over_images),
        *map(_samples_each_class, (11, 101)),
    ),
)


def suspect_ap(hits: Sequence[bool], num_objects: int) -> float:
    """The all-point AP of a ranking, best score first. Or so it claims."""
    precision = [sum(hits[: i + 1]) / (i + 1) for i in range(len(hits))]
    for i in range(len(hits) - 1):
        precision[i] = max(precision[i], precision[i + 1])
    return sum(p for p, hit in zip(precision, hits, strict=True) if hit) / num_objects


_LONGEST = 1000
_IMPOSSIBLE = Mistake(
    "offers more hits than objects",
    "Any function can be fooled by input that breaks its contract. "
    "How many objects must there be, at the least, for these hits?",
)
_NO_DIP = Mistake(
    "tries a ranking that needs no envelope",
    "No hit here is followed by a better precision, so the loop has nothing to do. "
    "What makes precision rise after a hit?",
)
_SHORT_DIP = Mistake(
    "tries a dip that one step fills",
    "Close! The envelope matters here, but each hit finds its best precision right next door. "
    "What if it lay further down the ranking?",
)


def _judge_counterexample(case: Case, answer: Data) -> None:
    hits, objects = (as_array(part, "each of the two results") for part in as_parts(answer, 2))
    if hits.ndim != 1 or len(hits) > _LONGEST or not np.isin(hits, (0, 1)).all():
        raise Wrong(f"expected a list of up to {_LONGEST} True and False, got {show(hits)}")
    if objects.ndim != 0 or not float(objects).is_integer() or objects > _LONGEST:
        raise Wrong(f"expected a whole number of objects up to {_LONGEST}, got {show(objects)}")
    ranking, count = hits.astype(bool).tolist(), int(objects)
    given = f"hits = {show(ranking)} and num_objects = {count}"
    if count < max(1, sum(ranking)):
        raise Wrong(f"{given}: there are too few objects", _IMPOSSIBLE)
    precision, recall = metrics.precision_recall(torch.tensor(ranking).double(), count)
    right = metrics.average_precision(precision, recall)
    if abs(suspect_ap(ranking, count) - right) <= 1e-12:
        raw = metrics.average_precision(precision, recall, precision_envelope=torch.clone)
        mistake = _NO_DIP if right - raw <= 1e-12 else _SHORT_DIP
        raise Wrong(f"{given}: suspect_ap gives {show(right)}, which is right", mistake)


BREAK_AP = Exercise(
    id="break_ap",
    cases=lambda draw: [Case("your ranking")],
    judge=_judge_counterexample,
    mistakes=(_IMPOSSIBLE, _NO_DIP, _SHORT_DIP),
)

EXERCISES = (
    must_not_assume(
        must_sort_stably(MATCH_DETECTIONS, _hits_at_each_score),
        {
            _JUST_UNDER: _SLACK,
            _LOGITS: _SCORE_FLOOR,
            "no objects": _NOTHING_TO_HIT,
            "equal scores": _TIES,
        },
    ),
    PRECISION_RECALL,
    PRECISION_ENVELOPE,
    must_not_assume(AVERAGE_PRECISION, {_MERGED: _SINGLE_STEPS, _THOUSANDS: _SMALL_RISES}),
    must_not_assume(
        with_symptoms(SAMPLED_AVERAGE_PRECISION, _ROUNDED_LEVELS),
        {_ON_LEVELS: _NO_TOLERANCE, _BARELY_SHORT: _NO_TOLERANCE, _SHORT: _WIDE_TOLERANCE},
    ),
    must_not_assume(
        with_symptoms(MEAN_AVERAGE_PRECISION, _CAPPED),
        {_LABEL_0: _BACKGROUND, _HIGH_LABEL: _FEW_CLASSES, "no objects": _NO_OBJECTS},
    ),
    BREAK_AP,
)
