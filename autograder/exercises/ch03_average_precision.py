"""Chapter 3: matching, the precision-recall curve, and the ways to average it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from autograder.checks.comparing import as_array, as_parts, show
from autograder.checks.draws import MANY_TIES, Draw
from autograder.checks.exercise import Case, Data, Exercise, Mistake, Wrong, flawed
from autograder.checks.ties import TIED, must_sort_stably
from course_lib import metrics, ops

Box = tuple[float, float, float, float]

# Two objects far apart, and two boxes on the first with IoUs of 0.9 and 0.6.
_LEFT, _RIGHT, _TIGHT, _LOOSE = (0, 0, 10, 4), (20, 1, 24, 9), (0, 0, 9, 4), (0, 0, 6, 4)
_STRAY, _POOR, _HALF = (12, 6, 17, 9), (0, 0, 3, 4), (0, 0, 5, 4)
_NEIGHBOUR = (2, 0, 12, 4)  # an object whose IoU is 0.67 with _LEFT and 0.58 with _TIGHT


def _scene(
    draw: Draw,
    objects: Sequence[tuple[Box, int, int]],
    detections: Sequence[tuple[Box, int, int, int]],
) -> dict[str, Tensor]:
    """Fresh numbers for (box, image, class) objects and (box, image, class, rank) detections."""
    boxes = draw.place(*(row[0] for row in objects), *(row[0] for row in detections))
    images, labels = torch.tensor(draw.distinct(3, 0, 9)), torch.tensor(draw.distinct(3, 0, 6))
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
    yield case(
        "the best score in the middle", two, [(_TIGHT, 0, 1), (_STRAY, 0, 0), (_RIGHT, 0, 2)]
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
    yield case("a stricter threshold", one, [(_LOOSE, 0, 0), (_TIGHT, 0, 1)], 0.75)
    yield case("equal scores", one, [(_STRAY, 0, 0), (_TIGHT, 0, 0)])
    yield without_classes("seven detections in two images", _busy_scene(draw))
    yield case("no detections", two, [])
    yield case("no objects", [], [(_TIGHT, 0, 0), (_STRAY, 0, 1)])
    six = [(box, image) for box in (_LEFT, _RIGHT) for image in range(3)]
    tied = [(*six[draw.integer(0, 5)], rank) for rank in (draw.order(MANY_TIES) % 3).tolist()]
    yield case(TIED, six, tied)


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
    iou = ops.box_iou(pred_boxes, gt_boxes)
    if flaw != "any image":
        iou = iou * (pred_images[:, None] == gt_images)
    rows = [[*row, 0.0] for row in iou.tolist()]  # the last column stands for no object
    listed = list(range(len(rows)))
    ranked = sorted(listed, key=lambda i: -float(pred_scores[i]))
    turns = {
        "unsorted": listed,
        "ascending": sorted(listed, key=lambda i: float(pred_scores[i])),
        "late ties": sorted(listed, key=lambda i: (-float(pred_scores[i]), -i)),
        "by overlap": sorted(ranked, key=lambda i: -max(rows[i])),
    }.get(flaw, ranked)
    threshold = {"strict": threshold + 1e-6, "fixed": 0.5}.get(flaw, threshold)
    hits, claimed = {}, set()
    for i in turns:
        row = [0 if flaw == "second choice" and j in claimed else v for j, v in enumerate(rows[i])]
        enough = [j for j, value in enumerate(row) if value >= threshold]
        best = enough[0] if flaw == "first" and enough else row.index(max(row))
        if flaw == "local index" and enough:
            best = int((gt_images[:best] == pred_images[i]).sum())
        hits[i] = bool(enough) and (flaw == "duplicates" or best not in claimed)
        if hits[i] or (flaw == "poor claims" and max(row) > 0):
            claimed.add(best)
    order = {"input order": listed, "by overlap": ranked}.get(flaw, turns)
    return torch.tensor([hits[i] for i in order], dtype=torch.bool)


_MATCHING_FLAWS = {
    "duplicates": (
        "counts duplicates as true positives",
        "A second detection of the same object is a hit in your result, so recall could pass 1. "
        "What must you remember about the objects that are already found?",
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
    "by overlap": (
        "gives each object to the best overlap",
        "The tighter box wins in your result. But a user cannot see IoUs, only scores. "
        "Which of two good enough boxes claims the object?",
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
}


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
    yield "a single hit", hits("T"), draw.integer(2, 4)
    yield "no hits", hits("FF"), draw.integer(1, 4)
    yield "no detections", hits(""), draw.integer(1, 4)


def _hit_cases(draw: Draw) -> Iterator[Case]:
    for name, hits, objects in _rankings(draw):
        yield Case(name, hits=hits, num_objects=objects)


def _counted_from_zero(hits: Tensor, objects: int) -> tuple[Tensor, Tensor]:
    return hits.cumsum(0) / torch.arange(len(hits)), hits.cumsum(0) / objects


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
        Mistake(
            "divides by all the detections",
            "Your precision is over the whole list. How many detections are reported at entry i?",
            lambda hits, objects: (hits.cumsum(0) / len(hits), hits.cumsum(0) / objects),
        ),
        Mistake(
            "counts detections from 0",
            "Your divisor is one too small. How many detections does entry 0 describe?",
            _counted_from_zero,
        ),
        Mistake(
            "does not accumulate",
            "Each entry counts only its own detection. How many hits are among the first i + 1?",
            lambda hits, objects: (hits / torch.arange(1, len(hits) + 1), hits / objects),
        ),
    ),
)


def _envelope_cases(draw: Draw) -> Iterator[Case]:
    values = draw.scores(6).sort(descending=True).values
    yield Case("a curve that only falls", precision=values[:3])
    yield Case("one dip", precision=values[[0, 3, 1, 4]])
    yield Case("a long climb", precision=values[[0, 5, 4, 3, 1]])
    yield Case("the best value comes last", precision=values[[2, 4, 3, 0]])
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


def _trapezoids(precision: Tensor, recall: Tensor) -> float:
    heights, edges = torch.cat([precision[:1], precision]), torch.cat([torch.zeros(1), recall])
    return float(torch.trapezoid(heights, edges))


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
        Mistake(
            "uses trapezoids",
            "That joins the raw points with sloping lines. What shape is the envelope?",
            _trapezoids,
        ),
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
        yield Case(f"{case.name}, 11 points", **case.arguments, num_points=11)
        if case.name in ("the chapter's example", "a longer ranking"):
            yield Case(f"{case.name}, 101 points", **case.arguments, num_points=101)
    hits = torch.tensor([True, False] * 9)
    precision, recall = metrics.precision_recall(hits[: draw.integer(17, 18)], 10)
    yield Case("recalls that fall on the levels", precision=precision, recall=recall, num_points=11)
    yield Case(
        "a recall just over 1e-6 short of a level",
        precision=draw.uniform(1, low=0.5),
        recall=torch.tensor([0.01 - 1.5e-6]),
        num_points=101,
    )


def _flawed_sampling(flaw: str, precision: Tensor, recall: Tensor, num_points: int) -> float:
    count = 11 if flaw == "always 11" else num_points
    levels = {
        "no last level": torch.arange(count) / count,
        "no zero": torch.arange(1, count + 1) / count,
    }.get(flaw, torch.linspace(0, 1, count))
    samples = []
    for level in levels + (1e-6 if flaw == "strict" else -1e-6):
        reached = precision[recall >= level].tolist()
        if reached or flaw != "skips":
            samples.append(max(reached[:1] if flaw == "raw" else reached, default=0.0))
    return sum(samples) / max(1, len(samples))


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
        "That is what `>` gives. Does a recall of exactly 0.5 reach the level 0.5?",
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
}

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
    faint["pred_scores"][1] = draw.integer(1, 9) / 1000
    yield case("a hit with a very low score", faint)
    yield case("a stricter threshold", scene(one, [(_LOOSE, 0, 0, 0), hit]), 0.75)
    yield case("seven detections in two images", _busy_scene(draw))
    yield case("no detections", scene(two, []))
    yield case("no objects", scene([], [hit]))


def _flawed_mean(flaw: str, *arguments: Data) -> float:
    """mAP, with the one step named by `flaw` done wrongly."""
    boxes, scores, labels, images, gt_boxes, gt_labels, gt_images, threshold = arguments
    if flaw == "one class":
        labels, gt_labels = labels * 0, gt_labels * 0
    classes = set(gt_labels.tolist())
    if flaw == "detected":
        classes &= set(labels.tolist())
    elif flaw == "absent":
        classes |= set(labels.tolist())
    groups = [(labels == k, gt_labels == k) for k in classes]
    if flaw == "per image":
        groups = [
            (p & (images == image), g & (gt_images == image))
            for p, g in groups
            for image in gt_images[g].unique()
        ]
    total = weights = 0.0
    for p, g in groups:
        p = p & (scores > 0.5) if flaw == "display" else p
        seen = torch.ones_like(g) if flaw == "any class" else g
        hits = metrics.match_detections(
            *(boxes[p], scores[p], images[p], gt_boxes[seen], gt_images[seen]),
            0.5 if flaw == "fixed" else threshold,
        )
        objects = {"all objects": len(g), "found": int(hits.sum())}.get(flaw, int(g.sum()))
        weight = objects if flaw == "weighted" else 1
        total += weight * metrics.average_precision(*metrics.precision_recall(hits, objects or 1))
        weights += weight
    return total / (weights or 1)


def _mean_over_images(*arguments: Data) -> float:
    found, truth, threshold = arguments[:4], arguments[4:7], arguments[7]
    aps = []
    for image in truth[-1].unique():
        here = [column[table[-1] == image] for table in (found, truth) for column in table]
        aps.append(_flawed_mean("none", *here, threshold))
    return sum(aps) / max(1, len(aps))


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
}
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
        Mistake(
            "gives a sampled AP",
            "That is the mean of 11-point APs, which is another protocol. Which one is asked for?",
            lambda *arguments: metrics.mean_average_precision(
                *arguments,
                average_precision=partial(metrics.sampled_average_precision, num_points=11),
            ),
        ),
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
    must_sort_stably(MATCH_DETECTIONS, _hits_at_each_score),
    PRECISION_RECALL,
    PRECISION_ENVELOPE,
    AVERAGE_PRECISION,
    SAMPLED_AVERAGE_PRECISION,
    MEAN_AVERAGE_PRECISION,
    BREAK_AP,
)
