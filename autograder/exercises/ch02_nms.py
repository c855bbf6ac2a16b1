"""Chapter 2: scoring, filtering and non-maximum suppression."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from autograder.checks.comparing import as_array, as_parts, show
from autograder.checks.counterexamples import INSIDE_OUT, offered_boxes
from autograder.checks.draws import MANY_TIES, Draw
from autograder.checks.exercise import Case, Data, Exercise, Mistake, Wrong, flawed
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
    yield Case("a batch of two images", objectness=objectness, class_probs=class_probs)
    yield Case("no boxes", objectness=torch.zeros(0), class_probs=torch.zeros(0, 3))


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
            "In a batch, `objectness` is (2, 3), and `[:, None]` puts the new axis in the middle. "
            "Where would `[..., None]` put it?",
            lambda objectness, class_probs: objectness[:, None] * class_probs,
        ),
    ),
)


def _filter_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, rows: list[list[int]], threshold: int) -> Case:
        scores = torch.tensor(rows).reshape(len(rows), -1) / 16  # sixteenths are exact in binary
        return Case(name, boxes=draw.boxes(len(rows)), scores=scores, threshold=threshold / 16)

    low, high = draw.distinct(3, 1, 4), sorted(draw.distinct(3, 8, 15))
    yield case("a weak box and a strong one", [low, [low[0], low[1], high[0]]], 6)
    rising = [[high[0], 0, 1], low, [1, 0, high[2]], [0, high[1], 1]]
    yield case("survivors that are not in order of score", rising, 5)
    yield case("a score exactly at the threshold", [[1, high[0], 0], [high[1], 1, 0]], high[0])
    yield case("two classes that tie", [[low[0], high[0], high[0]]], 5)
    yield case("two classes above the threshold", [[high[0], high[1], low[0]]], 5)
    yield case("no survivors", [low, low[::-1]], 5)
    yield Case("no boxes", boxes=torch.zeros(0, 4), scores=torch.zeros(0, 3), threshold=0.5)


def _flawed_filter(flaw: str, boxes: Tensor, scores: Tensor, threshold: float) -> Data:
    best, labels = scores.max(dim=0 if flaw == "axis" else 1)
    if flaw == "every class":
        rows, labels = torch.where(scores > threshold)
        return boxes[rows], scores[rows, labels], labels
    (keep,) = torch.where(best >= threshold if flaw == ">=" else best > threshold)
    if flaw == "sorted":
        keep = keep[best[keep].argsort(descending=True)]
    if flaw == "swapped":
        return boxes[keep], labels[keep], best[keep]
    return boxes[keep], best[keep], labels if flaw == "labels" else labels[keep]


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
}

FILTER_BY_SCORE = Exercise(
    id="filter_by_score",
    cases=_filter_cases,
    reference=ops.filter_by_score,
    mistakes=flawed(_flawed_filter, _FILTER_FLAWS),
)

Layout = tuple[tuple[float, float, float, float], ...]

# Each layout is listed from its best box to its worst.
_PAIR: Layout = ((0, 0, 10, 6), (1, 0, 11, 6))
_APART: Layout = ((0, 0, 4, 3), (6, 1, 9, 5), (0, 7, 5, 9))
_CLUSTER: Layout = ((1, 0, 11, 6), (0, 0, 10, 6), (2, 0, 12, 7))
_CHAIN: Layout = ((0, 0, 10, 4), (3, 0, 13, 4), (6, 0, 16, 4))  # neighbours 0.54, ends 0.25
_HALF: Layout = ((0, 0, 4, 2), (0, 0, 2, 2))
_FLAT: Layout = ((0, 0, 0, 5), (2, 1, 6, 4))  # the first has an IoU of 0 even with itself
_TWO_CLUSTERS: Layout = ((0, 0, 10, 6), (20, 1, 24, 11), (1, 0, 11, 6), (20, 2, 24, 12))


def _ranked(draw: Draw, layout: Layout) -> dict[str, Tensor]:
    """A layout's boxes in shuffled order, with scores that keep its ranking."""
    order = draw.order(len(layout)) if len(layout) != 2 else torch.tensor([1, 0])
    scores = draw.scores(len(layout)).sort(descending=True).values
    return {"boxes": draw.place(*layout)[order], "scores": scores[order]}


def _crowd(draw: Draw) -> dict[str, Tensor]:
    return {"boxes": draw.boxes(12, spread=5, largest=12), "scores": draw.scores(12)}


def _ties(draw: Draw) -> dict[str, Tensor]:
    return {"boxes": draw.row(MANY_TIES, step=12), "scores": draw.tied_scores()}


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
    yield case("boxes that do not overlap", _APART)
    yield case("some boxes no longer waiting", _TWO_CLUSTERS, waiting=3)
    yield case("a high threshold", _CHAIN, 0.6)
    yield case("an IoU exactly at the threshold", _HALF)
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

SUPPRESS_ONCE = Exercise(
    id="suppress_once",
    cases=_round_cases,
    reference=suppress_once,
    helpers={"box_iou": ops.box_iou},
    picture=lambda case, answer: {
        "the best box": case["boxes"][case["waiting"][:1]],
        "still waiting afterwards": case["boxes"][torch.as_tensor(answer).long()],
    },
    mistakes=(
        Mistake(
            *_AT_THRESHOLD,
            lambda boxes, waiting, threshold: suppress_once(boxes, waiting, threshold - 1e-6),
        ),
        Mistake(
            *_BACKWARDS,
            lambda boxes, waiting, threshold: waiting[1:][
                ~torch.isin(waiting[1:], suppress_once(boxes, waiting, threshold))
            ],
        ),
        Mistake(
            "returns positions in the queue",
            "Those are positions in the queue, and the caller needs indices into `boxes`. "
            "What should your mask be applied to?",
            lambda boxes, waiting, threshold: (
                suppress_once(boxes[waiting], torch.arange(len(waiting)), threshold) - 1
            ),
        ),
        Mistake(
            "leaves the best box waiting",
            "The best box is still in the queue, so a loop around this would never end. "
            "Which part of `waiting` is left to decide?",
            lambda boxes, waiting, threshold: torch.cat(
                [waiting[:1], suppress_once(boxes, waiting, threshold)]
            ),
        ),
    ),
)


def _nms_cases(draw: Draw) -> Iterator[Case]:
    for name, layout in (
        ("a box and its near copy", _PAIR),
        ("three boxes on one object", _CLUSTER),
        ("boxes that do not overlap", _APART),
        ("two objects with interleaved scores", _TWO_CLUSTERS),
        ("a chain of three boxes", _CHAIN),
        ("an IoU exactly at the threshold", _HALF),
        ("a box with no area", _FLAT),
    ):
        yield Case(name, **_ranked(draw, layout), iou_threshold=0.5)
    yield Case("a high threshold", **_ranked(draw, _CHAIN), iou_threshold=0.6)
    tied = draw.scores(1).repeat(2)
    yield Case("equal scores", boxes=draw.place(*_PAIR), scores=tied, iou_threshold=0.5)
    yield Case(TIED, **_ties(draw), iou_threshold=0.5)
    yield Case("a dozen boxes", **_crowd(draw), iou_threshold=_odd_threshold(draw))
    yield Case("a single box", boxes=draw.boxes(1), scores=draw.scores(1), iou_threshold=0.5)
    yield Case("no boxes", boxes=torch.zeros(0, 4), scores=torch.zeros(0), iou_threshold=0.5)


def _flawed_nms(flaw: str, boxes: Tensor, scores: Tensor, threshold: float) -> list[int]:
    """Greedy NMS with the one step named by `flaw` done wrongly."""
    ranking = {
        "unsorted": torch.arange(len(scores)),
        "ascending": scores.argsort(stable=True),
        "late ties": scores.argsort(stable=True).flip(0),
    }.get(flaw, scores.argsort(descending=True, stable=True))
    order, iou = ranking.tolist(), ops.box_iou(boxes, boxes)
    clash = {
        ">=": iou >= threshold,
        "backwards": iou <= threshold,
        "everything": iou > 1,
        "0.5": iou > 0.5,
    }.get(flaw, iou > threshold)
    keep: list[int] = []
    for position, index in enumerate(order):
        rivals = {"removed": order[:position], "first": keep[:1], "latest": keep[-1:]}
        if not clash[index, rivals.get(flaw, keep)].any():
            keep.append(index)
    if flaw == "positions":
        return [order.index(index) for index in keep]
    return sorted(keep) if flaw == "by index" else keep


_INDEX_ORDER = (
    "returns the kept boxes in input order",
    "These are the right boxes, in the order of the input. Which order does the docstring ask for?",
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
    "0.5": (
        "ignores the threshold",
        "That is the result for a threshold of 0.5. Where do you use `iou_threshold`?",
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
        Mistake(
            "returns boxes, not indices",
            "Those are the kept boxes themselves. What would let the caller pick out their scores "
            "and labels too?",
            lambda boxes, scores, threshold: boxes[ops.nms(boxes, scores, threshold)],
        ),
    ),
)


def _grouped_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, layout: Layout, groups: list[int], shift: int = 0) -> Case:
        boxes, scores = _ranked(draw, layout).values()
        idxs = torch.tensor(groups)[scores.argsort(descending=True).argsort()]
        return Case(name, boxes=boxes + shift, scores=scores, idxs=idxs, iou_threshold=0.5)

    yield case("near copies of one class", _PAIR, [1, 1])
    yield case("near copies of different classes", _PAIR, [1, 0])
    yield case("two classes with two boxes each", _TWO_CLUSTERS, [1, 0, 1, 0])
    yield case("classes whose scores interleave", _APART, [0, 1, 0])
    yield case("labels with gaps", _CLUSTER, [draw.integer(5, 9), 2, 2])
    yield case("negative coordinates", _CLUSTER, [0, 1, 0], shift=-100)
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
    keep = []
    for group in range(len(groups)) if flaw == "no gaps" else groups:
        (members,) = torch.where(idxs == group)
        local = ops.nms(boxes[members], scores[members], threshold)
        keep += (local if flaw.startswith("local") else members[local]).tolist()
    if flaw in ("by class", "local"):
        return keep
    if flaw == "by index":
        return sorted(keep)
    return sorted(keep if flaw == "ties" else sorted(keep), key=lambda index: -scores[index])


_LOCAL_ADVICE = (
    "`nms` answers with indices into the boxes that you gave it, which are one group's. "
    "How do you turn those into indices into all of `boxes`?"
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
    ),
)


def _raw_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, layout: Layout, rows: list[tuple[float, int, float]]) -> Case:
        """A row is a box's objectness, its likeliest class, and that class's probability."""
        order = draw.order(len(rows))
        objectness = torch.tensor([row[0] for row in rows]) + draw.uniform(len(rows), high=0.02)
        probs = [[p if k == label else (1 - p) / 2 for k in range(3)] for _, label, p in rows]
        return Case(
            name,
            boxes=draw.place(*layout)[order],
            objectness=objectness[order],
            class_probs=torch.tensor(probs)[order],
            score_threshold=0.25,
            iou_threshold=0.6,
        )

    yield case("a box and its near copy", _PAIR, [(0.9, 2, 0.8), (0.6, 2, 0.8)])
    yield case("near copies of different classes", _PAIR, [(0.9, 2, 0.8), (0.6, 0, 0.8)])
    yield case("a sure class with low objectness", _PAIR, [(0.1, 1, 0.9), (0.7, 0, 0.6)])
    yield case("the class decides the winner", _PAIR, [(0.9, 1, 0.5), (0.7, 1, 0.9)])
    yield case("a mild overlap", _CHAIN, [(0.5, 0, 0.8), (0.9, 0, 0.8), (0.1, 0, 0.8)])
    yield case("no survivors", _PAIR, [(0.1, 0, 0.8), (0.4, 1, 0.4)])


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
    if flaw == "swapped":
        score, overlap = overlap, score
    scores = probs if flaw == "class alone" else ops.class_scores(objectness, probs)
    passed, scores, labels = ops.filter_by_score(boxes, scores, score)
    keep = ops.batched_nms(passed, scores, labels * (flaw != "one group"), overlap)
    return (boxes if flaw == "stale" else passed)[keep], scores[keep], labels[keep]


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
        mistake = _TOO_FEW if len(scores) < 3 else _NO_CHAIN
        raise Wrong(f"suspect_nms keeps {show(right)}, which is right", mistake)


BREAK_NMS = Exercise(
    id="break_nms",
    cases=lambda draw: [Case("your boxes and scores")],
    judge=_judge_counterexample,
    picture=lambda case, answer: {"your boxes": answer[0]},
    mistakes=(INSIDE_OUT, _TOO_FEW, _NO_CHAIN),
)

EXERCISES = (
    CLASS_SCORES,
    FILTER_BY_SCORE,
    SUPPRESS_ONCE,
    must_sort_stably(NMS),
    must_sort_stably(BATCHED_NMS),
    CLEAN_UP,
    BREAK_NMS,
)
