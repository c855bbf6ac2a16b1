"""Checks for chapter 16: an honest split, sizes, intervals and the analysis of errors."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from autograder.checks.comparing import as_array, compare, show
from autograder.checks.draws import Draw
from autograder.checks.exercise import Case, Data, Exercise, Failure, Mistake, Wrong, flawed
from autograder.checks.slips import slips, works_in_place
from autograder.checks.symptoms import (
    Results,
    Symptom,
    agree,
    anything,
    with_symptoms,
)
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


_NOTHING, _ALL, _LOW = "nothing to hold out", "more than there are", "ids of 0 and below"


def _group_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, layout: list[int], count: int) -> Case:
        ids = torch.tensor(sorted(draw.distinct(4, 8, 900)))
        return Case(name, groups=ids[layout], count=count)

    yield case("a count that falls inside a group", [0, 0, 1, 1, 1, 2], 3)
    yield case("a count that is met exactly", [0, 1, 1, 2, 2], 3)
    yield case("groups that are mixed together", [2, 0, 3, 1, 2, 0, 1], 3)
    yield case("a first group that is enough", [1, 0, 0, 2, 0], 2)
    yield case(_NOTHING, [1, 0, 1], 0)
    yield case(_ALL, [1, 0, 1], 5)
    yield case("a small group after a large one", [2, 1, 1, 0, 1, 3, 1], 2)
    yield Case("small ids with a gap", groups=torch.tensor([4, 2, 1, 2, 4, 1]), count=3)
    yield Case(_LOW, groups=torch.tensor([3, 0, -draw.integer(1, 9), 0, 5]), count=2)


def _flawed_groups(flaw: str, groups: Tensor, count: int) -> Tensor:
    ids, sizes = groups.unique(return_counts=True)
    right, places = hold_out_groups(groups, count), torch.arange(len(groups))
    held = torch.zeros_like(right)
    order = {
        "appearance": list(dict.fromkeys(groups.tolist())),
        "highest": ids.flip(0).tolist(),
        "set": list(set(groups.tolist())),
        "no gaps": range(len(ids)),
        "smallest": ids[sizes.argsort(stable=True)].tolist(),
    }.get(flaw, ids.tolist())
    for group in order:
        total = int(held.sum())
        if {"beyond": total > count, "exact": total == count}.get(flaw, total >= count):
            break
        if flaw != "fits" or total + (groups == group).sum() <= count:
            held = (groups == group) | (held & (flaw != "latest"))
    return {
        "images": groups.argsort(stable=True).argsort() < count,
        "groups": torch.isin(groups, ids[:count]),
        "short": (groups[:, None] >= groups).sum(dim=1) <= count,
        "ids": groups < count,
        "nothing": places < 0,
        "for groups": sizes.cumsum(dim=0) - sizes < count,
        "first images": places < count,
        "sorted": places < right.sum(),
    }.get(flaw, held)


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
        "You hold fewer than `count`, and leave out the group that would reach or pass it. Is "
        "`count` a ceiling or a floor?",
    ),
    "beyond": (
        "goes on when the count is met",
        "You take another group when exactly `count` are held. When should you test, and how?",
    ),
    "highest": (
        "starts from the highest id",
        "You begin with the last group. Which should come first?",
    ),
    "set": (
        "takes groups in a set's order",
        "A Python set is not sorted. Which group should come first?",
    ),
    "smallest": (
        "starts from the smallest group",
        "You rank the groups by their size. What does the docstring rank them by?",
    ),
    "exact": (
        "stops only at exactly the count",
        "Once you have passed `count` you never stop. Which comparison means 'at least'?",
    ),
    "fits": (
        "skips a group that would pass the count",
        "You look further for a group that fits. Is `count` a ceiling or a floor?",
    ),
    "latest": (
        "holds only the latest group",
        "Each group replaces the one before. How can the mask keep its old images?",
    ),
    "ids": (
        "compares the ids with the count",
        "You hold the groups whose id is below `count`. What does `count` count?",
    ),
    "first images": (
        "holds the first images",
        "You take `count` images from the top, whatever their groups. What leaks then?",
    ),
    "sorted": (
        "leaves the mask in sorted order",
        "You hold the right number, but from the top of the list. Do the images come sorted by "
        "group?",
    ),
    "no gaps": (
        "assumes small ids",
        "You try the ids 0, 1, 2 and so on, and give up before the large ones. How can you list "
        "the ids that are there?",
    ),
    "nothing": (
        "holds nothing",
        "You never hold an image. Does your test stop the loop at once, or does a group never "
        "reach the mask?",
    ),
    "for groups": (
        "has a flag for each group",
        "The right groups are marked. How does each image get its group's flag?",
    ),
}


def _explain_groups(failure: Failure) -> str:
    groups, count = failure.case.arguments.values()
    group = groups[failure.place]
    fate = "should" if failure.expected[0][failure.place] else "should not"
    return (
        f"The groups below {show(group)} hold {show((groups < group).sum())} images and `count` is "
        f"{count}, so group {show(group)} {fate} be held. Does your code reach that group, and "
        "what has it counted by then?"
    )


HOLD_OUT_GROUPS = with_symptoms(
    Exercise(
        id="hold_out_groups",
        explain=_explain_groups,
        cases=_group_cases,
        reference=hold_out_groups,
        mistakes=(
            *flawed(_flawed_groups, _GROUP_FLAWS),
            *slips(hold_out_groups, "inverse", "indices"),
        ),
    ),
    Symptom(
        (_NOTHING,),
        "holds a group when none is asked for",
        "Only a count of 0 goes wrong. Should you test before you take a group, or after?",
    ),
    Symptom(
        (_ALL,),
        "does not hold every image when too many are asked for",
        "Only a count above N goes wrong. Does your search reach the last group, and what do you "
        "return if it never stops?",
    ),
    Symptom(
        (_LOW,),
        "assumes positive ids",
        "Only ids of 0 and below go wrong. How can you list the ids that are there?",
    ),
)


def boxes_as_seen(boxes: Tensor, sizes: Tensor, image_size: int) -> Tensor:
    """Each box after its image's longer side has been resized to `image_size`."""
    return boxes * image_size / sizes.amax(dim=1, keepdim=True)


_BEYOND = "a box that leaves its image"


def _size_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, sizes: list[list[int]], image_size: int) -> Case:
        sides = torch.tensor(sizes, dtype=torch.int64).reshape(-1, 2)
        return Case(name, boxes=draw.boxes(len(sizes)), sizes=sides, image_size=image_size)

    yield case("a wide image", [[300, 400]], 100)
    yield case("a tall image", [[640, 480]], 128)
    yield case("an image that is enlarged", [[40, 64]], 160)
    yield case("images of different sizes", [[100, 200], [800, 500], [60, 50]], 100)
    yield case("four boxes", [[90, 120], [90, 120], [360, 240], [50, 60]], 180)
    yield case("a resized side that is not whole", [[70, 33]], 100)
    beyond = case(_BEYOND, [[40, 50]], 80)
    beyond["boxes"].add_(torch.tensor([-25, 0, 60, 60]))
    yield beyond
    yield case("no boxes", [], 128)


def _flawed_sizes(flaw: str, boxes: Tensor, sizes: Tensor, image_size: int) -> Tensor:
    longer = sizes.amax(dim=1, keepdim=True)
    sides = {
        "shorter": sizes.amin(dim=1, keepdim=True),
        "width": sizes[:, 1:],
        "height": sizes[:, :1],
        "square": sizes.flip(1).repeat(1, 2),
        "crossed": sizes.repeat(1, 2),
        "hhww": sizes.repeat_interleave(2, dim=1),
        "mean": sizes.sum(dim=1, keepdim=True) / 2,
        "largest": max(longer.flatten().tolist(), default=1),
        "first": longer[:1],
        "row": longer[:, 0],
    }.get(flaw, longer)
    factor = {"fractions": 1, "128": 128, "minus 1": image_size - 1}.get(
        flaw, image_size
    ) / torch.as_tensor(sides)
    resized = (sizes * image_size / longer).flip(1).repeat(1, 2)
    if flaw == "whole sides":
        factor = resized.round() / sizes.flip(1).repeat(1, 2)
    factor = {
        "inverse": 1 / factor,
        "whole": factor.floor(),
        "decimals": factor.round(decimals=2),
        "shrinks": factor.clamp(max=1),
    }.get(flaw, factor)
    return boxes * factor + ((image_size - resized) / 2 if flaw == "centred" else 0)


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
    "height": ("always resizes the height", "That suits a tall image. What about a wide one?"),
    "crossed": (
        "scales x by the height and y by the width",
        "Your x and y have different factors, which changes a box's shape. How many are needed?",
    ),
    "first": (
        "uses the first image's factor for all",
        "Every box is scaled as if it were in the first image. Whose size is row i of `sizes`?",
    ),
    "row": (
        "lines the factors up with the coordinates",
        "Your (N,) factors are broadcast along each box's four numbers. Which shape gives each "
        "row its own?",
    ),
    "fractions": (
        "leaves out the new size",
        "Your boxes are fractions of the longer side. Where is `image_size` used?",
    ),
    "128": (
        "always resizes to 128",
        "You use one size, whatever is asked for. Where is `image_size` used?",
    ),
    "whole": (
        "rounds the factor down",
        "Your factor is a whole number, and 0 for an image that shrinks. Does `//` keep a "
        "fraction?",
    ),
    "whole sides": (
        "rounds the resized image's sides",
        "A real resize does that, but the docstring does not. What may be rounded here?",
    ),
    "shrinks": (
        "never enlarges an image",
        "A small image keeps its size for you. How long should its longer side become?",
    ),
    "centred": (
        "centres the image in a square",
        "Your boxes have moved, as in a letterbox. Does the docstring speak of padding?",
    ),
    "hhww": (
        "scales each corner by one side",
        "Your two corners have different factors. How many are needed?",
    ),
    "mean": (
        "resizes the mean side",
        "You divide by the mean of the two sides. Which side becomes `image_size`?",
    ),
    "minus 1": (
        "resizes to the size less 1",
        "Your boxes are slightly small. How long should the longer side become?",
    ),
    "decimals": (
        "rounds the factor",
        "Your factor has only two decimals. What may be rounded here?",
    ),
}


def _explain_sizes(failure: Failure) -> str:
    boxes, sizes, image_size = failure.case.arguments.values()
    row = failure.place[0]
    longer, factors = int(sizes[row].max()), torch.tensor(failure.got[0][row]) / boxes[row]
    return (
        f"You multiply the numbers of box {row} by {show(factors)}, and its image is resized by "
        f"{image_size} / {longer} = {show(image_size / longer)}. Where does your factor come from?"
    )


BOXES_AS_SEEN = with_symptoms(
    Exercise(
        id="boxes_as_seen",
        explain=_explain_sizes,
        cases=_size_cases,
        reference=boxes_as_seen,
        mistakes=(
            *flawed(_flawed_sizes, _SIZE_FLAWS),
            *slips(boxes_as_seen, "round", "floor"),
            works_in_place(boxes_as_seen),
        ),
    ),
    Symptom(
        (_BEYOND,),
        "clips the boxes",
        "Only a box that leaves its image goes wrong. Does the docstring ask for clipping?",
    ),
)


def paired_interval(first: Tensor, second: Tensor, coverage: float) -> tuple[float, float]:
    """The ends of the middle `coverage` of the differences `second - first`."""
    gains, tail = second - first, (1 - coverage) / 2
    return float(gains.quantile(tail)), float(gains.quantile(1 - tail))


_REPEATED = "gains that repeat"


def _interval_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, count: int, least: int, most: int, coverage: float) -> Case:
        first = torch.tensor(draw.distinct(count, 30, 65)) / 100
        gains = torch.tensor(draw.distinct(count, least, most)) / 100
        return Case(name, first=first, second=first + gains, coverage=coverage)

    yield case("the middle half of five", 5, 1, 12, 0.5)
    yield case("a second model that is worse", 6, -20, -2, 0.6)
    yield case("ends that fall between two values", 8, -6, 9, 0.9)
    yield case("many resamples", 21, -5, 25, 0.8)
    yield case("two resamples", 2, -9, 9, 0.7)
    yield case("a wide interval", 7, -20, 20, 0.99)
    yield case("a narrow interval", 4, -20, 20, 0.15)
    first = torch.tensor(draw.distinct(6, 20, 40)) / 64
    repeated = torch.tensor([0, 5, 0, 0, 2, 0]) * draw.integer(1, 3) / 64
    yield Case(_REPEATED, first=first, second=first + repeated, coverage=0.5)
    large = case("scores in per cent", 4, -20, 20, 0.65)
    yield Case(large.name, first=100 * large["first"], second=100 * large["second"], coverage=0.65)


def _flawed_interval(flaw: str, first: Tensor, second: Tensor, coverage: float) -> Data:
    gains = {
        "sign": first - second,
        "sorted": second.sort().values - first.sort().values,
        "abs": (second - first).abs(),
        "clamped": (second - first).relu(),
        "ratio": second / first,
        "relative": second / first - 1,
        "second": second,
        "mean first": second - first.mean(),
        "all pairs": (second[:, None] - first).flatten(),
    }.get(flaw, second - first)
    tail = (1 - coverage) / 2
    shares = {
        "tails": (2 * tail, coverage),
        "95": (0.025, 0.975),
        "90": (0.05, 0.95),
        "half": (coverage / 2, 1 - coverage / 2),
        "range": (0, 1),
        "upper": (tail, coverage),
        "top": (2 * tail, 1),
        "bottom": (0, coverage),
        "per cent": (tail / 100, (1 - tail) / 100),
        "brackets": (1 - coverage / 2, coverage / 2),
        "hundredth": (0.5 - coverage / 200, 0.5 + coverage / 200),
    }.get(flaw, (tail, 1 - tail))
    levels = torch.tensor(shares, dtype=torch.float32)
    ends = gains.quantile(levels)
    error = gains.std() * torch.tensor([-1, 1])
    z = torch.special.ndtri(torch.tensor(1 - tail))
    return tuple(
        {
            "ends": second.quantile(levels) - first.quantile(levels),
            "extremes": second.quantile(levels) - first.quantile(levels).flip(0),
            "normal": gains.mean() + z * error,
            "span": gains.min() + levels * (gains.max() - gains.min()),
            "midpoint": gains.quantile(levels, interpolation="midpoint"),
            "1.96": gains.mean() + 1.96 * error,
            "mean": gains.mean() + 1.96 * error / len(gains) ** 0.5,
        }.get(flaw, ends)
    )


_INTERVAL_FLAWS = {
    "sign": ("subtracts the wrong way round", "Which model is better when a gain is positive?"),
    "tails": (
        "cuts the whole remainder from each end",
        "You cut 1 - coverage twice. How much is left out in all, and how much at each end?",
    ),
    "sorted": (
        "sorts before subtracting",
        "Sorting each model's scores breaks the pairs. What do first[i] and second[i] share?",
    ),
    "ends": (
        "subtracts the two models' quantiles",
        "A difference of quantiles is not a quantile of differences. Which step comes first?",
    ),
    "abs": (
        "takes the size of the gains",
        "A loss has become a gain. How could your interval ever hold 0?",
    ),
    "clamped": (
        "drops the negative gains",
        "Your interval never goes below 0. What if the second model is worse?",
    ),
    "ratio": (
        "divides the scores",
        "Those are ratios. What is a gain, when equal scores should give 0?",
    ),
    "relative": (
        "takes relative gains",
        "You divide each gain by the first score. In which unit is a gain in AP?",
    ),
    "second": (
        "ignores the first model",
        "That is the second model's own interval. What is it gaining over?",
    ),
    "all pairs": (
        "compares every resample with every other",
        "That breaks the pairs, and widens the interval. What do first[i] and second[i] share?",
    ),
    "extremes": (
        "subtracts two separate intervals",
        "That is the worst case against the best, with the pairs broken. Which step comes first?",
    ),
    "95": (
        "always covers 95%",
        "You cut 2.5% from each end, whatever is asked for. Where is `coverage` used?",
    ),
    "90": (
        "always covers 90%",
        "You cut 5% from each end, whatever is asked for. Where is `coverage` used?",
    ),
    "half": (
        "cuts half the coverage from each end",
        "Your interval holds 1 - coverage. Is `coverage` the part kept, or the part cut?",
    ),
    "upper": (
        "ends at the coverage",
        "Your lower end is right. How much should be left above the upper one?",
    ),
    "top": (
        "cuts only from below",
        "Your interval runs up to the greatest gain. Which part of the gains is asked for?",
    ),
    "bottom": (
        "cuts only from above",
        "Your interval starts at the least gain. Which part of the gains is asked for?",
    ),
    "per cent": (
        "gives fractions to a percentile",
        "Both your ends are near the least gain. Does `percentile` count to 1, or to 100?",
    ),
    "normal": (
        "assumes normal gains",
        "That is the mean give or take some standard deviations. What does the docstring read the "
        "ends from?",
    ),
    "1.96": (
        "takes 1.96 standard deviations",
        "That assumes normal gains and a coverage of 95%. What does the docstring read the ends "
        "from?",
    ),
    "mean": (
        "takes the standard error of the mean",
        "That shrinks as you draw more resamples. What does the docstring read the ends from?",
    ),
    "range": (
        "returns the least and the greatest gain",
        "You cut nothing off. Where is `coverage` used?",
    ),
    "mean first": (
        "subtracts the first model's mean",
        "That breaks the pairs. What do first[i] and second[i] share?",
    ),
    "brackets": (
        "halves the coverage before subtracting",
        "Your tail is 1 - coverage / 2. Where do the brackets go?",
    ),
    "hundredth": (
        "takes the coverage for per cent",
        "Both your ends are near the median. Between which two numbers does `coverage` lie?",
    ),
    "span": (
        "takes a share of the range",
        "You hold that share of the distance from the least gain to the greatest. What is "
        "`coverage` a share of?",
    ),
    "midpoint": (
        "takes the midpoint of two gains",
        "Your ends lie halfway between two gains. How does `torch.quantile` interpolate unless "
        "told?",
    ),
}

_PICKED = Mistake(
    "does not interpolate",
    "Both your ends are gains from the list, but a quantile may lie between two. Which "
    "function finds that point?",
)


def _is_rounded(expected: Results, got: Results) -> bool:
    return any(agree(np.round(expected, digits), got) for digits in (2, 3))


def _judge_interval(case: Case, answer: Data) -> None:
    """Every rule for picking an index gives other ends, so spot that both are gains themselves."""
    try:
        compare(paired_interval(*case.arguments.values()), answer)
    except Wrong as fault:
        ends, gains = as_array(answer), (case["second"] - case["first"]).numpy()
        picked = np.isclose(ends[..., None], gains, atol=1e-5).any(axis=-1).all()
        whole = case["coverage"] < 0.2 and agree([gains.min(), gains.max()], ends)
        fault.mistake = _PICKED if ends.shape == (2,) and picked and not whole else None
        raise


def _explain_interval(failure: Failure) -> str:
    first, second, coverage = failure.case.arguments.values()
    tail = (1 - coverage) / 2
    return (
        f"The gains in order are {show((second - first).sort().values)}, and the ends are their "
        f"quantiles at {show(tail)} and {show(1 - tail)}. Are your gains the same, and your levels?"
    )


PAIRED_INTERVAL = with_symptoms(
    Exercise(
        id="paired_interval",
        explain=_explain_interval,
        cases=_interval_cases,
        reference=paired_interval,
        judge=_judge_interval,
        mistakes=(
            *flawed(_flawed_interval, _INTERVAL_FLAWS),
            *slips(paired_interval, "order"),
            _PICKED,
        ),
    ),
    Symptom(
        None,
        "rounds the ends",
        "Your ends are right to a few decimals, and a gain in AP may be smaller still. Does the "
        "docstring ask for rounding?",
        _is_rounded,
    ),
    Symptom(
        (_REPEATED,),
        "counts equal gains once",
        "Only gains that repeat, or are 0, go wrong. Does every resample count?",
    ),
)


_ON, _BELOW = "overlaps exactly on the thresholds", "overlaps just below the thresholds"
_TIES, _NO_OBJECTS = "two equal overlaps", "an image without objects"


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
    yield case(
        "either of two objects is the nearer",
        [[near, nearer], [nearer, near]] * 2,
        [a, a, b, b],
        [a, a],
    )
    yield case("the wrong class", [[far, on, near]], [a], [a, b, c])
    yield case("a second box on one object", [[on, near]], [b], [b, a])
    yield case("a loose box of the wrong class", [[far, nearer, near]], [c], [c, a, b])
    yield case("a box that barely touches anything", [[far, 0], [0, far]], [a, a], [a, b])
    yield case("loose on its own class and tight on another", [[near, on]], [a], [a, b])
    yield case("tight on two classes", [[closer, on]], [b], [b, c])
    yield case("a class that is not in the image", [[on, 0], [0, 0], [0, near]], [c] * 3, [a, b])
    edges = [[0.25, 0], [0.75, 0], [0, 0.75], [0, 0.25]]
    yield case(_ON, edges, [a] * 4, [a, b], 0.25, 0.75)
    below = [[0.0999, 0], [0.4999, 0], [0, 0.4999], [0, 0.0999]]
    yield case(_BELOW, below, [a] * 4, [a, b])
    yield case("other thresholds", [[on, 0], [0, near], [0, on]], [a] * 3, [a, b], 0.25, 0.75)
    yield case(_TIES, [[near, near, far], [near, near, 0]], [a, c], [a, a, b])
    yield case(_NO_OBJECTS, [[], []], [a, b], [])
    yield case("no false positives", [], [], [a, b])


def _flawed_name(flaw: str, row: Tensor, same: Tensor, low: float, high: float) -> tuple[int, int]:
    same = ~same if flaw == "inverse" else same
    mine, theirs = row * (same | (flaw == "any own")), row * (~same | (flaw == "any other"))
    own, other, i, j = (
        float(mine.max()),
        float(theirs.max()),
        int(mine.argmax()),
        int(theirs.argmax()),
    )
    if flaw == "subset":
        i, j = int(same[:i].sum()), int((~same)[:j].sum())
    loose = {"no top": low <= own, "no bottom": own < high, "touching": 0 < own < high}
    rules = [
        (loose.get(flaw, low <= own < high), LOCALISATION, i),
        (
            other >= (low if flaw == "low class" else high),
            CLASS,
            i if flaw in ("about", "class about") else j,
        ),
        (own >= high, DUPLICATE, -1 if flaw == "no duplicate object" else i),
        (
            {"any both": other > 0, "last, apart": low <= other < high}.get(flaw, other >= low),
            BOTH,
            {"about": i, "both about": i, "no both object": -1}.get(flaw, j),
        ),
    ]
    orders = {
        "class": [1, 0, 2, 3],
        "duplicate": [2, 0, 1, 3],
        "both": [0, 1, 2],
        "last": [3, 2, 1, 0],
        "last, apart": [3, 2, 1, 0],
    }
    for fits, kind, about in (rules[number] for number in orders.get(flaw, range(4))):
        if fits:
            return kind, int(row.argmax()) if flaw == "nearest" else about
    return BACKGROUND, {"blame": int(row.argmax()), "object 0": 0}.get(flaw, -1)


def _flawed_naming(
    flaw: str, iou: Tensor, pred_labels: Tensor, gt_labels: Tensor, low: float, high: float
) -> tuple[Tensor, Tensor]:
    if flaw == "empty" and len(iou):
        iou.max(dim=1)  # raises when there is no object
    if not iou.numel():
        return name_errors(iou, pred_labels, gt_labels, low, high)
    if flaw == "best":
        iou = iou * (torch.arange(len(gt_labels)) == iou.argmax(dim=1, keepdim=True))
    limits = (0.1, 0.5) if flaw == "fixed" else (low, high)
    rows = zip(iou, pred_labels[:, None] == gt_labels, strict=True)
    kinds, objects = torch.tensor([_flawed_name(flaw, *row, *limits) for row in rows]).T
    labels = gt_labels[objects].where(objects >= 0, -1)
    return kinds, labels if flaw == "labels" else objects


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
        "A loose box of the wrong class has become background. Do you have rule 4, and does it "
        "compare `other` with `low`?",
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
    "fixed": ("ignores the thresholds", "You use 0.1 and 0.5. What are `low` and `high` for?"),
    "empty": (
        "fails on an image without objects",
        "A maximum over no objects raises. What are `own` and `other` then?",
    ),
    "last": (
        "lets the last rule that fits decide",
        "A later rule has overwritten an earlier one. Which should prevail?",
    ),
    "last, apart": (
        "lets a later rule overwrite an earlier one",
        "`own` fits one rule and `other` another, and you took the later. Which should prevail?",
    ),
    "inverse": (
        "swaps own and other",
        "Your two masks have changed places. Which objects give `own`?",
    ),
    "any own": (
        "takes own over every class",
        "An object of another class has given `own`. Which objects must be left out of it?",
    ),
    "any other": (
        "takes other over every class",
        "An object of the detection's own class has given `other`. Which objects must be left out "
        "of it?",
    ),
    "no top": (
        "has no upper limit for localisation",
        "A tight box has become a localisation error. Between which two numbers does rule 1 want "
        "`own`?",
    ),
    "no bottom": (
        "has no lower limit for localisation",
        "A box on nothing of its class has become a localisation error. Between which two numbers "
        "does rule 1 want `own`?",
    ),
    "touching": (
        "takes any overlap for localisation",
        "A box that barely touches is a localisation error for you. What is `low` for?",
    ),
    "any both": (
        "takes any overlap for both",
        "A box that barely touches is an error of both kinds for you. What is `low` for?",
    ),
    "low class": (
        "takes a loose box for a class error",
        "Your rule 2 fits from `low` up. How tight must the box be?",
    ),
    "class about": (
        "blames a class error on its own class",
        "The kinds are right. Which object is a CLASS error about?",
    ),
    "both about": (
        "blames an error of both kinds on its own class",
        "The kinds are right. Which object is a BOTH error about?",
    ),
    "no both object": (
        "gives an error of both kinds no object",
        "The kinds are right, but a BOTH error is about -1. Which object does rule 4 name?",
    ),
    "no duplicate object": (
        "gives a duplicate no object",
        "The kinds are right. Which is the only kind that is about no object?",
    ),
    "object 0": (
        "gives background object 0",
        "A background error points to the first object. What is it about?",
    ),
    "nearest": (
        "blames the nearest object of any class",
        "The kinds are right, but the largest overlap need not be the one that decided. Which "
        "object does each rule name?",
    ),
    "labels": (
        "returns labels for objects",
        "Those are the objects' classes. What says which object it is?",
    ),
    "subset": (
        "counts objects within a class",
        "Selecting by a mask renumbers the objects. How do you get an index into all of them?",
    ),
}


def _explain_naming(failure: Failure) -> str:
    iou, said, truth, _, _ = failure.case.arguments.values()
    (row,) = failure.place
    same = truth == said[row]
    own, other = (show(max(iou[row, mask].tolist(), default=0)) for mask in (same, ~same))
    kind, about = (int(result[row]) for result in failure.expected)
    rule = [LOCALISATION, CLASS, DUPLICATE, BOTH, BACKGROUND].index(kind) + 1
    facts = f"For detection {row}, `own` is {own} and `other` is {other}, so rule {rule} decides."
    if failure.part:
        return f"{facts} It is about object {about}. Which index do you give for that rule?"
    return f"{facts} Are your two numbers the same, and does that rule give {KINDS[kind].upper()}?"


NAME_ERRORS = with_symptoms(
    Exercise(
        id="name_errors",
        explain=_explain_naming,
        cases=_naming_cases,
        reference=name_errors,
        mistakes=(*flawed(_flawed_naming, _NAMING_FLAWS), *slips(name_errors, "order")),
    ),
    Symptom(
        (_ON,),
        "mistakes an overlap on a threshold",
        "Only an IoU exactly on a threshold goes wrong. Which of the rules' comparisons include "
        "equality?",
    ),
    Symptom(
        (_BELOW,),
        "compares with a tolerance",
        "Only an IoU just below a threshold goes wrong. Does the docstring allow a margin, or "
        "rounding?",
    ),
    Symptom(
        (_TIES,),
        "gives a tie to the later object",
        "Only equal overlaps go wrong. Which of the two objects does the docstring choose?",
    ),
    Symptom(
        (_NO_OBJECTS,),
        "mishandles an image without objects",
        "Only an image with no objects goes wrong. It still has N false positives. Which rule "
        "fits them?",
        anything,
    ),
    Symptom(
        None,
        "returns floats",
        "The values are right, but floats cannot index. Which dtype do your results start with?",
        lambda right, got: all(map(np.array_equal, right, got)),
    ),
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
    yield case("a lone localisation error", 4, (HIT, a), (LOCALISATION, c))
    yield case("an object with only an error of both kinds", 4, (BOTH, c), (HIT, a))
    yield case("a hit followed by an error of both kinds", 4, (HIT, b), (BOTH, b))
    yield case("a background error", 5, (BACKGROUND, -1), (HIT, b))
    yield case("a hit on the first object", 3, (HIT, 0), (BACKGROUND, -1), (HIT, 2))
    yield case("an object with only a duplicate", 4, (DUPLICATE, c), (HIT, b))
    yield case("no detections", draw.integer(1, 3))
    yield case("no objects", 0, (BACKGROUND, -1))


def _flawed_missed(flaw: str, kinds: Tensor, objects: Tensor, num_objects: int) -> Tensor:
    excuses = {
        "hits": [HIT],
        "no class": [HIT, LOCALISATION],
        "no localisation": [HIT, CLASS],
        "no hits": [CLASS, LOCALISATION],
        "none": [],
        "duplicate": [HIT, CLASS, LOCALISATION, DUPLICATE],
        "only both": [HIT, CLASS, LOCALISATION, BOTH],
        "both": [HIT, CLASS, LOCALISATION, DUPLICATE, BOTH],
        "last": range(len(KINDS)),
        "clamped": range(len(KINDS)),
    }.get(flaw, [HIT, CLASS, LOCALISATION])
    seen = objects.tolist()
    size = {"detections": len(seen), "highest": max(seen, default=-1) + 1}.get(flaw, num_objects)
    missed = torch.ones(size, dtype=torch.bool)
    for rank, (kind, about) in enumerate(zip(kinds.tolist(), seen, strict=True)):
        if kind in excuses and not (flaw == "object 0" and about == 0):
            missed[{"rank": rank, "kind": kind, "clamped": max(about, 0)}.get(flaw, about)] = False
        elif flaw == "latest" and about >= 0:
            missed[about] = True
    return {"inverted": ~missed, "zeros": missed & False}.get(flaw, missed)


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
        "A background error's -1 has been used as an index, so it passed your test of the kind, if"
        " there is one. Which kinds should you select first, and does `a == b or c` do that?",
    ),
    "inverted": ("marks the objects that were noticed", "What should True mean?"),
    "no class": (
        "forgets the class errors",
        "An object with a CLASS error is missed for you. Which three kinds account for their "
        "object?",
    ),
    "no localisation": (
        "forgets the localisation errors",
        "An object with a LOCALISATION error is missed for you. Which three kinds account for "
        "their object?",
    ),
    "no hits": (
        "forgets the hits",
        "An object that was found is missed for you. Which three kinds account for their object?",
    ),
    "none": (
        "misses every object",
        "No detection counts for you. Are the three kinds joined by 'or', and does the result "
        "reach your mask? If you use a set, does it hold numbers, and not tensors, which it never "
        "finds again?",
    ),
    "duplicate": (
        "lets a duplicate excuse its object",
        "A DUPLICATE has crossed off its object. Which three kinds does the docstring name?",
    ),
    "only both": (
        "lets an error of both kinds excuse its object",
        "An error of both kinds is deleted and never repaired. Does it account for its object?",
    ),
    "object 0": (
        "takes object 0 for none",
        "The first object is missed although it was found. Which index means 'none'?",
    ),
    "rank": (
        "crosses off the detection's own index",
        "You index the objects by a detection's rank. Which tensor says what it is about?",
    ),
    "latest": (
        "lets a later detection undo an earlier one",
        "An object that was noticed is missed again. May a flag ever go back to True?",
    ),
    "detections": (
        "has a flag for each detection",
        "Your result has N entries. What has an entry each?",
    ),
    "highest": (
        "counts the objects from the detections",
        "Your result stops at the highest object that was detected. Which argument says how many "
        "there are?",
    ),
    "clamped": (
        "lets a background error excuse the first object",
        "Clamping makes a -1 a safe index, but it then crosses off object 0. Which kinds should "
        "you select first?",
    ),
    "kind": (
        "crosses off the detection's kind",
        "You index the objects by a detection's kind. Which tensor says what it is about?",
    ),
    "zeros": (
        "misses no object",
        "No object is ever missed for you. What should a flag be before any detection is looked "
        "at?",
    ),
}


def _explain_missed(failure: Failure) -> str:
    (about,) = failure.place
    kinds = failure.case["kinds"][failure.case["objects"] == about].tolist()
    names = " and ".join(KINDS[kind].upper() for kind in kinds) or "no detection"
    return (
        f"Object {about} has {names} about it, so it is "
        f"{'missed' if failure.expected[0][about] else 'not missed'}. "
        "Which step of yours says otherwise?"
    )


FIND_MISSED = Exercise(
    id="find_missed",
    explain=_explain_missed,
    cases=_missed_cases,
    reference=find_missed,
    mistakes=(*flawed(_flawed_missed, _MISSED_FLAWS), *slips(find_missed, "indices")),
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
    yield case("a duplicate on an object with no hit", (DUPLICATE, c), (LOCALISATION, c))
    yield case("a hit whose rank is not its object", (HIT, 1), (CLASS, 0), (CLASS, 1))
    yield case("a class error on an object that is hit", (HIT, b), (CLASS, b))
    yield case("two objects by turns", (CLASS, 0), (CLASS, 7), (LOCALISATION, 0), (CLASS, 7))
    yield case("no detections")


def _flawed_repairs(flaw: str, kinds: Tensor, objects: Tensor) -> Tensor:
    if flaw == "last":
        return repairable_errors(kinds.flip(0), objects.flip(0)).flip(0)
    wanted = {
        "both": [CLASS, LOCALISATION, BOTH],
        "class": [CLASS],
        "localisation": [LOCALISATION],
        "any": range(len(KINDS)),
    }.get(flaw, [CLASS, LOCALISATION])
    fixable, hit = torch.isin(kinds, torch.tensor(wanted)), kinds == HIT
    earlier = torch.ones(len(kinds), len(kinds), dtype=torch.bool).tril(-1)
    same = objects[:, None] == objects
    if flaw == "neighbour":
        (free,) = torch.where(fixable & ~(hit & same).any(dim=1))
        fresh = objects[free].diff(prepend=torch.tensor([-1])) != 0
        return torch.zeros_like(hit).index_put((free,), fresh)
    rivals = {
        "later": earlier & (fixable | hit),
        "hits": earlier & fixable,
        "all": hit,
        "claims": hit | earlier,
        "apart": hit | (earlier & (kinds[:, None] == kinds)),
        "unchecked": earlier & ~earlier,
        "duplicates": hit | (kinds == DUPLICATE) | (earlier & fixable),
    }.get(flaw, hit | (earlier & fixable))
    repairs = fixable & ~(rivals & same).any(dim=1)
    return {
        "one": repairs & (repairs.cumsum(dim=0) == 1),
        "object 0": repairs & (objects > 0),
        "with hits": repairs | hit,
        "ranks": fixable
        & ~(earlier & fixable & same).any(dim=1)
        & ~torch.isin(objects, torch.where(hit)[0]),
        "precedence": repairs | (kinds == CLASS),
        "taken": fixable & (hit & same).any(dim=1),
    }.get(flaw, repairs)


_REPAIR_FLAWS = {
    "later": (
        "overlooks a hit lower in the ranking",
        "Repairing this error would give its object two hits. Which objects are taken before "
        "your loop begins?",
    ),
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
    "hits": (
        "overlooks the hits",
        "This object has been found already. Do you look for its hit, and if with a set, does "
        "that hold numbers and not tensors?",
    ),
    "unchecked": (
        "never finds an object taken",
        "You mark every CLASS and LOCALISATION error. Do you test its object, and if with a set, "
        "as a number and not a tensor?",
    ),
    "neighbour": (
        "remembers only the latest repair",
        "An object is repaired again after another has come between. What must you keep of the "
        "earlier repairs?",
    ),
    "one": (
        "repairs one error in all",
        "You stop at the first repair. Is the limit for the image, or for each object?",
    ),
    "class": (
        "repairs only class errors",
        "A LOCALISATION error is one change from a hit too. Which two kinds can be repaired?",
    ),
    "localisation": (
        "repairs only localisation errors",
        "A CLASS error is one change from a hit too. Which two kinds can be repaired?",
    ),
    "any": (
        "repairs any kind of error",
        "Your test of the kind lets everything through. Which two kinds can be repaired, and does "
        "`a == b or c` test for them?",
    ),
    "object 0": (
        "takes object 0 for none",
        "An error about the first object is passed over. Which index means 'none'?",
    ),
    "with hits": ("marks the hits too", "A hit is True in your mask. Is it an error?"),
    "taken": (
        "repairs only objects that have a hit",
        "Your test is the wrong way round. Can an object be found twice?",
    ),
    "duplicates": (
        "lets a duplicate take an object",
        "A DUPLICATE has used up its object. Which kind alone says that an object is found?",
    ),
    "ranks": (
        "takes a hit's rank for its object",
        "You rule out the objects whose index is a hit's place in the ranking. Which tensor says "
        "what a hit is about?",
    ),
    "precedence": (
        "repairs every class error",
        "Only your LOCALISATION errors are tested for their object. Which binds tighter, `and` or "
        "`or`?",
    ),
}


def _explain_repairs(failure: Failure) -> str:
    kinds, objects = failure.case.arguments.values()
    (rank,) = failure.place
    about = int(objects[rank])
    if failure.expected[0][rank]:
        reason = f"Object {about} has no HIT, and no earlier error that can be repaired"
    elif kinds[rank] not in (CLASS, LOCALISATION):
        reason = "That kind cannot be repaired"
    elif (kinds[objects == about] == HIT).any():
        reason = f"Object {about} has a HIT"
    else:
        reason = f"An earlier error about object {about} is repaired"
    return (
        f"You {'mark' if failure.got[0][rank] else 'pass over'} detection {rank}, of the kind "
        f"{KINDS[kinds[rank]].upper()}. {reason}. Which of your tests says otherwise?"
    )


REPAIRABLE_ERRORS = Exercise(
    id="repairable_errors",
    explain=_explain_repairs,
    cases=_repair_cases,
    reference=repairable_errors,
    mistakes=(
        *flawed(_flawed_repairs, _REPAIR_FLAWS),
        *slips(repairable_errors, "inverse", "indices"),
    ),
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
