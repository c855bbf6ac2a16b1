"""Checks for chapter 16: an honest split, sizes, intervals and the analysis of errors."""

from collections.abc import Iterator

import torch
from torch import Tensor

from autograder.checks.comparing import as_array, show
from autograder.checks.draws import Draw
from autograder.checks.exercise import Case, Data, Exercise, Mistake, Wrong, flawed
from course_lib.metrics import average_precision, precision_recall
from course_lib.metrics.errors import (
    BACKGROUND,
    BOTH,
    CLASS,
    DUPLICATE,
    HIT,
    KINDS,
    LOCALISATION,
    find_missed,
    name_errors,
    repairable_errors,
)


def hold_out_groups(groups: Tensor, count: int) -> Tensor:
    """Hold out whole groups, from the lowest id up, until at least `count` images are held."""
    held = torch.zeros(len(groups), dtype=torch.bool)
    for group in groups.unique():
        if held.sum() >= count:
            break
        held |= groups == group
    return held


def _group_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, layout: list[int], count: int) -> Case:
        ids = torch.tensor(sorted(draw.distinct(4, 0, 30)))
        return Case(name, groups=ids[layout], count=count)

    yield case("a count that falls inside a group", [0, 0, 1, 1, 1, 2], 3)
    yield case("a count that is met exactly", [0, 1, 1, 2, 2], 3)
    yield case("groups that are mixed together", [2, 0, 3, 1, 2, 0, 1], 3)
    yield case("a first group that is enough", [1, 0, 0, 2, 0], 2)
    yield case("nothing to hold out", [1, 0, 1], 0)
    yield case("more than there are", [1, 0, 1], 5)


def _flawed_groups(flaw: str, groups: Tensor, count: int) -> Tensor:
    if flaw == "images":
        return groups.argsort(stable=True).argsort() < count
    if flaw == "groups":
        return torch.isin(groups, groups.unique()[:count])
    if flaw == "appearance":
        return hold_out_groups((groups[:, None] == groups).int().argmax(dim=1), count)
    if flaw == "short":
        return (groups[:, None] >= groups).sum(dim=1) <= count
    return hold_out_groups(groups, count + 1)


_GROUP_FLAWS = {
    "images": (
        "cuts a group in two",
        "You hold exactly `count` images, so one group is on both sides. What leaks then?",
    ),
    "groups": ("counts groups, not images", "You hold `count` groups. What does `count` count?"),
    "appearance": (
        "takes groups as they appear",
        "You begin with the first image's group. Which group should come first?",
    ),
    "short": (
        "stops short of the count",
        "You leave out the group that would pass `count`. Is that a ceiling or a floor?",
    ),
    "beyond": (
        "goes on when the count is met",
        "You take another group when exactly `count` are held. When should you test, and how?",
    ),
}

HOLD_OUT_GROUPS = Exercise(
    id="hold_out_groups",
    cases=_group_cases,
    reference=hold_out_groups,
    mistakes=flawed(_flawed_groups, _GROUP_FLAWS),
)


def boxes_as_seen(boxes: Tensor, sizes: Tensor, image_size: int) -> Tensor:
    """Each box after its image's longer side has been resized to `image_size`."""
    return boxes * image_size / sizes.amax(dim=1, keepdim=True)


def _size_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, sizes: list[list[int]], image_size: int) -> Case:
        sides = torch.tensor(sizes, dtype=torch.int64).reshape(-1, 2)
        return Case(name, boxes=draw.boxes(len(sizes)), sizes=sides, image_size=image_size)

    yield case("a wide image", [[300, 400]], 100)
    yield case("a tall image", [[640, 480]], 128)
    yield case("an image that is enlarged", [[40, 64]], 160)
    yield case("images of different sizes", [[100, 200], [800, 500], [60, 50]], 100)
    yield case("four boxes", [[90, 120], [90, 120], [360, 240], [50, 60]], 180)
    yield case("no boxes", [], 128)


def _flawed_sizes(flaw: str, boxes: Tensor, sizes: Tensor, image_size: int) -> Tensor:
    longer = sizes.amax(dim=1, keepdim=True)
    if flaw == "inverse":
        return boxes * longer / image_size
    sides = {
        "shorter": sizes.amin(dim=1, keepdim=True),
        "width": sizes[:, 1:],
        "square": sizes.flip(1).repeat(1, 2),
        "largest": max(longer.flatten().tolist(), default=1),
    }
    return boxes * image_size / sides[flaw]


_SIZE_FLAWS = {
    "inverse": ("inverts the factor", "Shrinking the image has enlarged its boxes. Which way up?"),
    "shorter": (
        "resizes the shorter side",
        "You divide by the shorter side. Which side becomes `image_size`?",
    ),
    "width": ("always resizes the width", "That suits a wide image. What about a tall one?"),
    "square": (
        "stretches the image to a square",
        "Your x and y have different factors, which changes a box's shape. How many are needed?",
    ),
    "largest": (
        "uses one factor for all images",
        "Every box is scaled as if it were in the largest image. Over which axis is the maximum?",
    ),
}

BOXES_AS_SEEN = Exercise(
    id="boxes_as_seen",
    cases=_size_cases,
    reference=boxes_as_seen,
    mistakes=flawed(_flawed_sizes, _SIZE_FLAWS),
)


def paired_interval(first: Tensor, second: Tensor, coverage: float) -> tuple[float, float]:
    """The ends of the middle `coverage` of the differences `second - first`."""
    gains, tail = second - first, (1 - coverage) / 2
    return float(gains.quantile(tail)), float(gains.quantile(1 - tail))


def _interval_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, count: int, least: int, most: int, coverage: float) -> Case:
        first = torch.tensor(draw.distinct(count, 30, 65)) / 100
        gains = torch.tensor(draw.distinct(count, least, most)) / 100
        return Case(name, first=first, second=first + gains, coverage=coverage)

    yield case("the middle half of five", 5, 1, 12, 0.5)
    yield case("a second model that is worse", 6, -20, -2, 0.6)
    yield case("ends that fall between two values", 8, -6, 9, 0.9)
    yield case("many resamples", 21, -5, 25, 0.8)


def _flawed_interval(flaw: str, first: Tensor, second: Tensor, coverage: float) -> Data:
    if flaw == "sign":
        return paired_interval(second, first, coverage)
    if flaw == "tails":
        return paired_interval(first, second, 2 * coverage - 1)
    if flaw == "sorted":
        return paired_interval(first.sort().values, second.sort().values, coverage)
    (a, b), (c, d) = (paired_interval(0 * each, each, coverage) for each in (first, second))
    return c - a, d - b


_INTERVAL_FLAWS = {
    "sign": ("subtracts the wrong way round", "Which model is better when a gain is positive?"),
    "tails": (
        "cuts the whole remainder from each end",
        "Your interval is too narrow. How much is left out in all, and how much at each end?",
    ),
    "sorted": (
        "sorts before subtracting",
        "Sorting each model's scores breaks the pairs. What do first[i] and second[i] share?",
    ),
    "ends": (
        "subtracts the two models' quantiles",
        "A difference of quantiles is not a quantile of differences. Which step comes first?",
    ),
}

PAIRED_INTERVAL = Exercise(
    id="paired_interval",
    cases=_interval_cases,
    reference=paired_interval,
    mistakes=flawed(_flawed_interval, _INTERVAL_FLAWS),
)


def _naming_cases(draw: Draw) -> Iterator[Case]:
    a, b, c = draw.distinct(3, 0, 4)

    def case(
        name: str,
        rows: list[list[float]],
        said: list[int],
        truth: list[int],
        low: float = 0.1,
        high: float = 0.5,
    ) -> Case:
        order = draw.order(len(truth))
        return Case(
            name,
            iou=torch.tensor(rows, dtype=torch.float32).reshape(len(said), len(truth))[:, order],
            pred_labels=torch.tensor(said, dtype=torch.int64),
            gt_labels=torch.tensor(truth, dtype=torch.int64)[order],
            low=low,
            high=high,
        )

    far, near, nearer, on, closer = (
        draw.integer(*span) / 100 for span in [(1, 8), (15, 24), (30, 45), (55, 70), (76, 95)]
    )
    yield case("a loose box", [[near, 0, nearer]], [a], [a, b, a])
    yield case("the wrong class", [[far, on, near]], [a], [a, b, c])
    yield case("a second box on one object", [[on, near]], [b], [b, a])
    yield case("a loose box of the wrong class", [[far, nearer, near]], [c], [c, a, b])
    yield case("a box that barely touches anything", [[far, 0], [0, far]], [a, a], [a, b])
    yield case("loose on its own class and tight on another", [[near, on]], [a], [a, b])
    yield case("tight on two classes", [[closer, on]], [b], [b, c])
    yield case("a class that is not in the image", [[on, 0], [0, 0], [0, near]], [c] * 3, [a, b])
    edges = [[0.25, 0], [0.75, 0], [0, 0.75], [0, 0.25]]
    yield case("overlaps exactly on the thresholds", edges, [a] * 4, [a, b], 0.25, 0.75)
    yield case("other thresholds", [[on, 0], [0, near], [0, on]], [a] * 3, [a, b], 0.25, 0.75)
    yield case("two equal overlaps", [[near, near, far]], [a], [a, a, b])
    yield case("an image without objects", [[], []], [a, b], [])
    yield case("no false positives", [], [], [a, b])


def _flawed_naming(
    flaw: str, iou: Tensor, pred_labels: Tensor, gt_labels: Tensor, low: float, high: float
) -> tuple[Tensor, Tensor]:
    if flaw == "empty" and len(iou):
        iou.max(dim=1)  # raises when there is no object
    if flaw == "best" and len(gt_labels):
        iou = iou * (torch.arange(len(gt_labels)) == iou.argmax(dim=1, keepdim=True))
    limits = {"fixed": (0.1, 0.5), "strict": (low + 1e-4, high + 1e-4)}.get(flaw, (low, high))
    kinds, objects = name_errors(iou, pred_labels, gt_labels, *limits)
    for row in range(len(iou) if len(gt_labels) else 0):
        own = iou[row] * (gt_labels == pred_labels[row])
        other = iou[row] - own
        if flaw == "class" and other.max() >= high:
            kinds[row], objects[row] = CLASS, other.argmax()
        elif flaw == "duplicate" and own.max() >= high:
            kinds[row], objects[row] = DUPLICATE, own.argmax()
        elif flaw == "both" and kinds[row] == BOTH:
            kinds[row], objects[row] = BACKGROUND, -1
        elif flaw == "blame" and kinds[row] == BACKGROUND:
            objects[row] = iou[row].argmax()
        elif flaw == "about" and kinds[row] in (CLASS, BOTH):
            objects[row] = own.argmax()
    return kinds, objects


_NAMING_FLAWS = {
    "best": (
        "looks only at the nearest object",
        "You judge by the one largest overlap. How many maxima does each detection need?",
    ),
    "class": (
        "tests the class before the box",
        "This detection fits rules 1 and 2, and you chose 2. Which should prevail?",
    ),
    "duplicate": (
        "tests for a duplicate before the class",
        "This detection fits rules 2 and 3, and you chose 3. Which should prevail?",
    ),
    "both": (
        "has no kind for both",
        "A loose box of the wrong class has become background. Which rule is missing?",
    ),
    "blame": (
        "gives background an object",
        "A maximum has an index even when it is tiny. What is a background error about?",
    ),
    "about": (
        "blames an object of its own class",
        "The kinds are right, but an error of class points to the object that gave `own`. Which "
        "object was the box really on?",
    ),
    "strict": ("uses > for >=", "Does an IoU exactly on a threshold reach it?"),
    "fixed": ("ignores the thresholds", "You use 0.1 and 0.5. What are `low` and `high` for?"),
    "empty": (
        "fails on an image without objects",
        "A maximum over no objects raises. What are `own` and `other` then?",
    ),
}

NAME_ERRORS = Exercise(
    id="name_errors",
    cases=_naming_cases,
    reference=name_errors,
    mistakes=flawed(_flawed_naming, _NAMING_FLAWS),
)


def _judged(rows: list[tuple[int, int]]) -> dict[str, Tensor]:
    kinds, objects = torch.tensor(rows, dtype=torch.int64).reshape(-1, 2).T
    return {"kinds": kinds.clone(), "objects": objects.clone()}


def _missed_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, count: int, *rows: tuple[int, int]) -> Case:
        return Case(name, **_judged(list(rows)), num_objects=count)

    a, b, c = draw.distinct(3, 0, 3)
    yield case("hits and untouched objects", 4, (HIT, a), (DUPLICATE, a), (HIT, b))
    yield case("an object with a class error", 4, (CLASS, b), (HIT, c))
    yield case("an object with a localisation error", 5, (LOCALISATION, a), (LOCALISATION, a))
    yield case("an object with only an error of both kinds", 4, (BOTH, c), (HIT, a))
    yield case("a hit followed by an error of both kinds", 4, (HIT, b), (BOTH, b))
    yield case("a background error", 5, (BACKGROUND, -1), (HIT, b))
    yield case("no detections", draw.integer(1, 3))
    yield case("no objects", 0, (BACKGROUND, -1))


def _flawed_missed(flaw: str, kinds: Tensor, objects: Tensor, num_objects: int) -> Tensor:
    if flaw == "inverted":
        return ~find_missed(kinds, objects, num_objects)
    if flaw == "hits":
        return find_missed(kinds[kinds == HIT], objects[kinds == HIT], num_objects)
    counted = objects if flaw == "last" else objects[objects >= 0]
    return find_missed(torch.full_like(counted, HIT), counted, num_objects)


_MISSED_FLAWS = {
    "hits": (
        "counts every object without a hit",
        "That charges one mistake twice. Which errors already account for their object?",
    ),
    "both": (
        "lets any error excuse its object",
        "An error of both kinds is deleted and never repaired. Does it account for its object?",
    ),
    "last": (
        "-1 indexes the last object",
        "A background error's -1 has been used as an index. Which kinds should you select first?",
    ),
    "inverted": ("marks the objects that were noticed", "What should True mean?"),
}

FIND_MISSED = Exercise(
    id="find_missed",
    cases=_missed_cases,
    reference=find_missed,
    mistakes=flawed(_flawed_missed, _MISSED_FLAWS),
)


def _repair_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, *rows: tuple[int, int]) -> Case:
        return Case(name, **_judged(list(rows)))

    a, b, c = draw.distinct(3, 0, 6)
    yield case("two errors on free objects", (CLASS, a), (HIT, c), (LOCALISATION, b))
    yield case("an error below its object's hit", (HIT, a), (LOCALISATION, a), (CLASS, b))
    yield case("an error above its object's hit", (CLASS, b), (LOCALISATION, c), (HIT, b))
    yield case("two loose boxes on one object", (LOCALISATION, c), (HIT, a), (LOCALISATION, c))
    yield case("two kinds on one object", (LOCALISATION, a), (CLASS, a), (BACKGROUND, -1))
    yield case("kinds that cannot be repaired", (BOTH, b), (HIT, a), (DUPLICATE, a), (CLASS, b))
    yield case("no detections")


def _flawed_repairs(flaw: str, kinds: Tensor, objects: Tensor) -> Tensor:
    if flaw == "last":
        return repairable_errors(kinds.flip(0), objects.flip(0)).flip(0)
    if flaw == "both":
        return repairable_errors(kinds.where(kinds != BOTH, CLASS), objects)
    earlier = torch.ones(len(kinds), len(kinds), dtype=torch.bool).tril(-1)
    fixable, hit = (kinds == CLASS) | (kinds == LOCALISATION), kinds == HIT
    rivals = {
        "later": earlier & (fixable | hit),
        "hits": earlier & fixable,
        "all": hit,
        "claims": hit | earlier,
        "apart": hit | (earlier & (kinds[:, None] == kinds)),
    }
    return fixable & ~(rivals[flaw] & (objects[:, None] == objects)).any(dim=1)


_REPAIR_FLAWS = {
    "later": (
        "overlooks a hit lower in the ranking",
        "Repairing this error would give its object two hits. Which objects are taken before "
        "your loop begins?",
    ),
    "hits": ("overlooks the hits", "This object has been found already. Can it be found twice?"),
    "all": (
        "repairs several errors for one object",
        "Recall could now pass 1. What must you record when you repair an error?",
    ),
    "apart": (
        "repairs one error of each kind",
        "One object has two repairs. Do the two kinds have a queue each, or share one?",
    ),
    "claims": (
        "lets any error take an object",
        "An error that cannot be repaired has used up its object. Which detections may take one?",
    ),
    "last": ("repairs the lowest score", "Which end of the ranking holds the best score?"),
    "both": ("repairs an error of both kinds", "Which two kinds are one change away from a hit?"),
}

REPAIRABLE_ERRORS = Exercise(
    id="repairable_errors",
    cases=_repair_cases,
    reference=repairable_errors,
    mistakes=flawed(_flawed_repairs, _REPAIR_FLAWS),
)


def suspect_worse_kind(ranking: list[int]) -> int:
    """Say which costs more AP, DUPLICATE or BACKGROUND, given each detection's kind. Or does it?"""
    return DUPLICATE if ranking.count(DUPLICATE) > ranking.count(BACKGROUND) else BACKGROUND


_BAD_RANKING = Mistake(
    "offers input outside the contract",
    "No detector could give that. Can you do it with 1 to 20 of HIT, DUPLICATE and BACKGROUND, "
    "at least one HIT, and no DUPLICATE before the first HIT?",
)
_NO_DIFFERENCE = Mistake(
    "tries kinds that cost the same",
    "Either answer is right when the costs are equal. Where must an error stand to cost anything?",
)
_COUNT_IS_RIGHT = Mistake(
    "makes the commoner kind the costlier",
    "Counting gives the right answer here. Where could you put many errors at no cost?",
)


def _judge_counterexample(case: Case, answer: Data) -> None:
    kinds = as_array(answer)
    if kinds.ndim != 1:
        raise Wrong(f"expected a list of kinds, got {show(answer)}")
    ranking = kinds.tolist()
    if (
        len(ranking) > 20
        or not {HIT} <= set(ranking) <= {HIT, DUPLICATE, BACKGROUND}
        or DUPLICATE in ranking[: ranking.index(HIT)]
    ):
        raise Wrong(f"got {show(ranking)}", _BAD_RANKING)

    def ap_without(kind: int) -> float:
        hits = torch.tensor([each == HIT for each in ranking if each != kind])
        return average_precision(*precision_recall(hits, ranking.count(HIT)))

    fixed = {kind: ap_without(kind) for kind in (DUPLICATE, BACKGROUND)}
    text = ", and ".join(f"without {KINDS[k]} errors AP is {ap:.3f}" for k, ap in fixed.items())
    if abs(fixed[DUPLICATE] - fixed[BACKGROUND]) < 1e-6:
        raise Wrong(text, _NO_DIFFERENCE)
    if fixed[suspect_worse_kind(ranking)] == max(fixed.values()):
        raise Wrong(text, _COUNT_IS_RIGHT)


BREAK_COUNTING = Exercise(
    id="break_counting",
    cases=lambda draw: [Case("your ranking")],
    judge=_judge_counterexample,
    mistakes=(_BAD_RANKING, _NO_DIFFERENCE, _COUNT_IS_RIGHT),
)

EXERCISES = (
    HOLD_OUT_GROUPS,
    BOXES_AS_SEEN,
    PAIRED_INTERVAL,
    NAME_ERRORS,
    FIND_MISSED,
    REPAIRABLE_ERRORS,
    BREAK_COUNTING,
)
