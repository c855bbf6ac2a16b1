"""Checks for chapter 15: timing, the frontier, bitmask NMS and quantisation."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from autograder.checks.comparing import as_array, as_parts, compare, show
from autograder.checks.counterexamples import INSIDE_OUT, offered_boxes
from autograder.checks.draws import Draw
from autograder.checks.exercise import (
    Case,
    Data,
    Exercise,
    Failure,
    Function,
    Mistake,
    Wrong,
    flawed,
)
from autograder.checks.gradients import WithGradients
from autograder.checks.slips import slips, works_in_place
from autograder.checks.symptoms import (
    Results,
    Symptom,
    anything,
    other_values,
    with_symptoms,
)
from course_lib import ops
from course_lib.deploy.measuring import pareto_frontier, time_calls
from course_lib.ops import box_iou, nms
from course_lib.ops.bitmask import suppression_masks, sweep_masks
from course_lib.ops.quantization import fake_quantize, fold_batch_norm, scale_and_zero_point


class _Device:
    """A pretend processor with a clock. An input is the milliseconds of work that it needs."""

    def __init__(self, start_up: Sequence[int], queues: bool, slow_input: int | None) -> None:
        self.start_up, self.queues, self.slow_input = list(start_up), queues, slow_input
        self.now, self.pending = 1000.0, 0.0

    def run(self, cost: float) -> None:
        slow = self.start_up and self.slow_input in (None, cost)
        self.pending += cost + (self.start_up.pop(0) if slow else 0)
        if not self.queues:
            self.wait()

    def wait(self) -> None:
        self.now, self.pending = self.now + self.pending, 0.0


def _on_a_device(
    function: Function,
    costs: list[int],
    warmup: int,
    start_up: list[int],
    queues: bool,
    first_input_only: bool = False,
) -> Any:
    device = _Device(start_up, queues, costs[0] if first_input_only else None)
    return function(device.run, costs, warmup, device.wait, lambda: device.now / 1000)


_UNWARMED = ("no warm-up, so the slow first call is timed", "too little warm-up for the device")
_PICKY = "only the first input needs warming up"


def _timing_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, warmup: int, slow_calls: int, queues: bool, count: int = 3) -> Case:
        return Case(
            name,
            true_milliseconds=draw.distinct(count, 2, 30),
            warmup=warmup,
            extra_for_the_first_calls=draw.distinct(slow_calls, 100, 400),
            device_works_in_the_background=queues,
        )

    yield case("no warm-up, on a processor that needs none", 0, 0, False)
    yield case("a slow first call", 1, 1, False)
    yield case("more warm-up calls than inputs", 3, 3, False, count=2)
    yield case(_UNWARMED[0], 0, 1, False)
    yield case(_UNWARMED[1], 1, 4, False)
    yield case("a device that works in the background", 0, 0, True)
    yield case("warm-up on a device that works in the background", 2, 2, True)
    picky = case(_PICKY, 2, 2, False)
    yield Case(picky.name, **picky.arguments, extra_is_for_the_first_input_only=True)
    brief = case("calls of under a millisecond", 0, 0, False)
    brief["true_milliseconds"][:] = [(10 * n + 4) / 1000 for n in brief["true_milliseconds"]]
    yield brief


def _flawed_timing(
    flaw: str, run: Callable, inputs: list, warmup: int, wait: Callable, clock: Callable
) -> Data:
    calls = {"cold": 0, "once": min(warmup, 1), "fewer": warmup - 1}.get(flaw, warmup)
    for item in inputs[:calls] if flaw == "slice" else inputs[:1] * calls:
        run(item)
    if flaw not in ("leftover", "no wait"):
        wait()
    times, start = [], clock()
    for item in {
        "first": inputs[:1] * len(inputs),
        "rest": inputs[warmup:],
        "tail": inputs[1:],
    }.get(flaw, inputs):
        start = start if flaw == "total" else clock()
        if flaw == "early wait":
            wait()
        run(item)
        start = clock() if flaw == "late" else start
        if flaw not in ("no wait", "early wait"):
            wait()
        end = clock()
        unit = {"seconds": 1, "divides": 0.001, "micro": 1e6, "sign": -1000}.get(flaw, 1000)
        times.append(
            {"clock": 1000 * end, "brackets": 1000 * end - start}.get(flaw, unit * (end - start))
        )
    if flaw in ("mean", "shared"):
        return np.mean(times) if flaw == "mean" else [np.mean(times)] * len(times)
    return {"sorted": sorted(times), "last": times[-1:], "one": times[:1]}.get(flaw, times)


_TIMING_FLAWS = {
    "no wait": (
        "does not wait for the device",
        "You timed how long it takes to hand the work over. When is the work itself finished?",
    ),
    "leftover": (
        "times what is left of the warm-up",
        "Your first time includes the warm-up's work. Was the device idle when you read the clock?",
    ),
    "cold": (
        "skips the warm-up",
        "The cost of starting up is in your times. Which calls should have absorbed it?",
    ),
    "once": (
        "warms up only once",
        "The second call is slow too, and you timed it. How many untimed calls were asked for?",
    ),
    "total": (
        "never restarts the clock",
        "Each of your times includes all those before it. Where should `start` be read?",
    ),
    "seconds": (
        "answers in seconds",
        "Your times are a thousand times too small. What unit does `clock` use?",
    ),
    "late": (
        "starts the clock after the call",
        "Your times leave out whatever `run` does before it returns. Where should `start` be read?",
    ),
    "fewer": (
        "warms up once too few",
        "The last slow call is in your times. How many untimed calls were asked for?",
    ),
    "first": (
        "times the first input each time",
        "All your calls have the same input. Which should each timed call get?",
    ),
    "rest": (
        "spends inputs on the warm-up",
        "The first `warmup` inputs have no time. How many times are asked for?",
    ),
    "tail": (
        "does not time the first input",
        "You have one time too few. Does warming up on an input excuse it?",
    ),
    "divides": (
        "divides by 1000",
        "Your times are a million times too small. Are there more milliseconds than seconds, or "
        "fewer?",
    ),
    "micro": (
        "answers in microseconds",
        "Your times are a thousand times too large. How many milliseconds has a second?",
    ),
    "sign": (
        "subtracts the wrong way round",
        "Your times are negative. Which reading is the later?",
    ),
    "clock": ("returns the clock's readings", "Those are times of day. What must be subtracted?"),
    "brackets": (
        "converts only the second reading",
        "You subtract seconds from milliseconds. Where do the brackets go?",
    ),
    "mean": (
        "returns the mean time",
        "One number hides the slow calls. How many times are asked for?",
    ),
    "shared": (
        "shares one total among the inputs",
        "All your times are equal. How often should the clock be read?",
    ),
    "sorted": (
        "sorts the times",
        "Your times no longer say which input they belong to. Which order should they keep?",
    ),
    "slice": (
        "warms up on a slice of the inputs",
        "`inputs[:warmup]` holds other inputs, and may hold too few. Which input does every "
        "warm-up call use?",
    ),
    "early wait": (
        "waits before the call and not after",
        "Each of your times is that of the input before. When is this input's work finished?",
    ),
    "last": (
        "keeps only the last time",
        "You have one time, the last input's. Is it recorded inside the loop?",
    ),
    "one": (
        "keeps only the first time",
        "You have one time, the first input's. Is your `return` inside the loop?",
    ),
}


def _is_rounded(expected: Results, got: Results) -> bool:
    near = other_values(expected, got) and abs(expected[0] - got[0]).max() < 1.001
    return near and np.allclose(got[0], got[0].round(2), rtol=0, atol=1e-9)


def _is_real_time(expected: Results, got: Results) -> bool:
    """Whether the times are tiny, and not just in the wrong unit."""
    if not other_values(expected, got) or not ((got[0] > 0) & (got[0] < expected[0] / 2)).all():
        return False
    return bool(np.ptp(got[0] / expected[0]) > 1e-3 * (got[0] / expected[0]).max())


def _explain_timing(failure: Failure) -> str:
    if "no warm-up, on a processor that needs none" in failure.failing:
        return ""
    if "a device that works in the background" in failure.failing:
        return (
            "Your times are right where `run` finishes its own work. Do you call `wait()` after "
            "each timed `run`, before you read the clock?"
        )
    return (
        "Where no call is slow at first, your times are right. Do you call `run(inputs[0])` "
        "exactly `warmup` times, and then `wait()`, before any timing?"
    )


TIME_CALLS = with_symptoms(
    Exercise(
        id="time_calls",
        explain=_explain_timing,
        cases=_timing_cases,
        reference=time_calls,
        adapter=_on_a_device,
        mistakes=flawed(_flawed_timing, _TIMING_FLAWS),
    ),
    Symptom(
        None,
        "reads a clock of its own",
        "Your times are next to nothing, whatever the work. The tests' device is pretended, and "
        "so is its time. Which clock were you given?",
        _is_real_time,
    ),
    Symptom(
        _UNWARMED,
        "warms up more than asked",
        "A slow call that should be in your times is not, so you made more untimed calls than "
        "`warmup`. How many are there in all, and how many if it is 0?",
        lambda right, got: other_values(right, got) and got[0].sum() < right[0].sum(),
    ),
    Symptom(
        (_PICKY,),
        "warms up on other inputs",
        "Here only the first input needs warming up, and it is still slow when you time it. Which "
        "input does the warm-up use?",
    ),
    Symptom(
        None,
        "rounds the times",
        "Your times have lost their fractions, and a fast step takes less than a millisecond. "
        "Does the docstring ask for rounding?",
        _is_rounded,
    ),
)


_NEAR, _ZERO = "figures that nearly tie", "a fastest detector with an AP of 0"


def _frontier_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, *ranks: tuple[int, int]) -> Case:
        """Each detector is the rank of its latency and the rank of its AP."""
        latencies = torch.tensor(sorted(draw.distinct(5, 2, 60)), dtype=torch.float32)
        aps = torch.tensor(sorted(draw.distinct(5, 20, 80))) / 100
        slow, good = torch.tensor(ranks).reshape(-1, 2).long()[draw.order(len(ranks))].T
        return Case(name, latencies=latencies[slow], aps=aps[good])

    yield case("each slower one is more accurate", (0, 0), (1, 1), (2, 2))
    yield case("one beats all the others", (0, 4), (1, 1), (2, 0))
    yield case("one is beaten, but not by its neighbour", (0, 3), (1, 0), (2, 1), (3, 4))
    yield case("equal latencies", (1, 1), (1, 3), (2, 4))
    yield case("equal APs", (0, 0), (1, 2), (3, 2))
    yield case("two with the very same figures", (1, 2), (1, 2), (2, 1))
    yield case("a crowd", (0, 1), (1, 0), (1, 2), (2, 2), (3, 3), (4, 1), (4, 4))
    yield case("a frontier of four", (0, 0), (1, 1), (2, 2), (3, 3), (4, 2))
    near = (
        torch.tensor([2.0001, 2, 2.0002]),
        draw.integer(2, 8) / 10 + torch.tensor([1e-5, 0, 2e-5]),
    )
    yield Case(_NEAR, latencies=near[0], aps=near[1])
    yield Case(_ZERO, latencies=torch.tensor([900.0, 3e4, 4]), aps=torch.tensor([41.5, 57, 0]))
    yield case("no detectors")


def _flawed_frontier(flaw: str, latencies: Tensor, aps: Tensor) -> Tensor:
    speed, accuracy = latencies - latencies[:, None], aps[:, None] - aps  # above 0: the row wins
    speed, accuracy = -speed if flaw == "slow" else speed, -accuracy if flaw == "low" else accuracy
    no_worse, better = (speed >= 0) & (accuracy >= 0), (speed > 0) | (accuracy > 0)
    earlier = torch.ones_like(better).triu(diagonal=1)
    beats = {
        "both": (speed > 0) & (accuracy > 0),
        "speed": no_worse & (speed > 0),
        "accuracy": no_worse & (accuracy > 0),
        "twins": no_worse & (earlier | earlier.T),
        "one twin": no_worse & (better | earlier),
        "self": no_worse,
        "either": better,
        "nobody": better & ~better,
        "unsorted": earlier & (accuracy >= 0) & ((speed != 0) | (accuracy != 0)),
    }.get(flaw, no_worse & better)
    stands = ~beats.any(dim=1 if flaw == "axis" else 0)
    return {
        "inverse": ~stands,
        "ends": ~(speed > 0).any(dim=0) | ~(accuracy > 0).any(dim=0),
        "sorted": stands[latencies.argsort(stable=True)],
    }.get(flaw, stands)


_FRONTIER_FLAWS = {
    "both": (
        "demands a win in both",
        "You keep a detector that ties in one figure and loses in the other. Who would choose it?",
    ),
    "twins": (
        "lets equals beat each other",
        "Two detectors with the same figures have both gone. In what is either strictly better?",
    ),
    "self": (
        "lets a detector beat itself",
        "Nothing is on your frontier. Does beating need both conditions at once, so that no "
        "detector beats itself?",
    ),
    "slow": (
        "prefers high latency",
        "Your frontier holds the slow and accurate. Which way is better for latency?",
    ),
    "axis": (
        "finds those that beat nobody",
        "You have found the worst detectors. In your table, is the winner the row or the column?",
    ),
    "inverse": (
        "marks the beaten",
        "Your mask is true exactly where it should be false. Which detectors does it ask for?",
    ),
    "speed": (
        "demands a win in speed",
        "You keep a detector that is as fast as another and less accurate. In which figure may "
        "the strict win be?",
    ),
    "accuracy": (
        "demands a win in AP",
        "You keep a detector that is as accurate as another and slower. In which figure may the "
        "strict win be?",
    ),
    "one twin": (
        "keeps only one of two equals",
        "Of two detectors with the same figures, one has gone. In what is the other strictly "
        "better?",
    ),
    "either": (
        "lets one figure beat a detector",
        "A faster detector beats a more accurate one for you. What must hold of the other figure?",
    ),
    "nobody": (
        "keeps every detector",
        "Nobody is ever beaten for you. Do you compare each detector with the others, and is one "
        "winner enough?",
    ),
    "low": (
        "prefers low AP",
        "Your frontier holds the fast and inaccurate. Which way is better for AP?",
    ),
    "unsorted": (
        "takes the input for sorted",
        "For you an earlier detector counts as faster. In which order do they come?",
    ),
    "sorted": (
        "leaves the mask in sorted order",
        "The flags are right, but in the order of the latencies. How can you undo a sort?",
    ),
    "ends": (
        "keeps only the fastest and the most accurate",
        "A good compromise is missing. Who beats it in both figures?",
    ),
}


def _explain_frontier(failure: Failure) -> str:
    figures = list(zip(*(each.tolist() for each in failure.case.arguments.values()), strict=True))
    own = figures[failure.place[0]]
    winners = [each for each in figures if each != own and each[0] <= own[0] and each[1] >= own[1]]
    if winners:
        return (
            f"You keep {show(own)}, as (latency, AP), but {show(winners[0])} beats it. Do you "
            "compare those two, and which of your conditions fails for them?"
        )
    return (
        f"You drop {show(own)}, as (latency, AP), though each detector with other figures is "
        "slower or less accurate. Which one beats it for you, and on which condition?"
    )


PARETO_FRONTIER = with_symptoms(
    Exercise(
        id="pareto_frontier",
        explain=_explain_frontier,
        cases=_frontier_cases,
        reference=pareto_frontier,
        mistakes=(*flawed(_flawed_frontier, _FRONTIER_FLAWS), *slips(pareto_frontier, "indices")),
    ),
    Symptom(
        (_NEAR,),
        "compares with a tolerance",
        "Only figures that nearly tie go wrong. Does the docstring allow a margin, or rounding?",
    ),
    Symptom(
        (_ZERO,),
        "assumes a range of figures",
        "Only an AP of 0, or large figures, go wrong. Does your search start from a best that a "
        "real detector can equal or pass?",
    ),
)


def _in_a_row(draw: Draw, *lefts: int) -> Tensor:
    """Boxes 10 wide. Those 3 apart have IoU 0.54, and those 6 apart have 0.25."""
    return draw.place(*[(x, 0, x + 10, 4) for x in lefts])


_MANY, _JUST_ABOVE = "nearly 60 boxes", "an IoU just above the threshold"
_TOO_FEW_BITS = Symptom(
    (_MANY,),
    "has too few bits",
    "Only a long list goes wrong. An int32 has no bit above 31, and a float forgets its low "
    "bits. Which integers have room for them all?",
    anything,
)


def _mask_cases(draw: Draw) -> Iterator[Case]:
    yield Case("a box and its copy", boxes=_in_a_row(draw, 0, 1), iou_threshold=0.5)
    yield Case("boxes that are apart", boxes=_in_a_row(draw, 0, 30, 15), iou_threshold=0.5)
    yield Case("a chain", boxes=_in_a_row(draw, 0, 3, 6), iou_threshold=0.5)
    yield Case("two clusters", boxes=_in_a_row(draw, 0, 20, 21, 1, 2), iou_threshold=0.5)
    yield Case("a low threshold", boxes=_in_a_row(draw, 0, 30, 6, 36), iou_threshold=0.2)
    half = draw.place((0, 0, 4, 2), (0, 0, 2, 2))
    yield Case("an IoU exactly at the threshold", boxes=half, iou_threshold=0.5)
    yield Case(_JUST_ABOVE, boxes=half, iou_threshold=0.4999)
    yield Case("a high threshold", boxes=_in_a_row(draw, 0, 3, 1, 0), iou_threshold=0.7)
    many = _in_a_row(draw, 0, 1, *range(20, 1120, 20), 1)
    yield Case(_MANY, boxes=many, iou_threshold=0.5)
    yield Case("no boxes", boxes=torch.zeros(0, 4), iou_threshold=0.5)


def _flawed_masks(flaw: str, boxes: Tensor, iou_threshold: float) -> Data:
    iou, count = box_iou(boxes, boxes), len(boxes)
    limit = {"fixed": 0.5, "any": 0}.get(flaw, iou_threshold)
    above = {"equal": iou >= limit, "below": iou < limit, "at most": iou <= limit}.get(
        flaw, iou > limit
    )
    rows = {
        "self": above.triu(),
        "earlier": above.tril(-1),
        "lower": above.tril(),
        "all": above,
        "both": above.triu(1) | above.tril(-1),
        "skips": above.triu(2),
        "short": above.triu(1) & (torch.arange(count) < count - 1),
    }.get(flaw, above.triu(1))
    if flaw == "matrix":
        return rows
    masks: list[int] = []
    for i, row in enumerate(rows):
        columns = row.nonzero()[:, 0].tolist()
        places = [
            {"reversed": count - 1 - j, "offset": j - i - 1, "from 1": j + 1}.get(flaw, j)
            for j in columns
        ]
        bits = [
            {"index": j, "xor": 2 ^ j, "square": j**2, "doubled": 2 * j, "count": 1}.get(
                flaw, 1 << j
            )
            for j in places
        ]
        removed = any(mask >> i & 1 for mask in masks)
        carried = sum(bits) | (masks[-1] if masks else 0)
        masks.append(
            {
                "last": sum(bits[-1:]),
                "first": sum(bits[:1]),
                "carried": carried,
                "swept": sum(bits) * (not removed),
            }.get(flaw, sum(bits))
        )
    return {"floats": [float(mask) for mask in masks], "no last": masks[:-1]}.get(flaw, masks)


_MASK_FLAWS = {
    "self": (
        "sets a box's own bit",
        "Every box overlaps itself with IoU 1, and you recorded that. Where should j start?",
    ),
    "both": (
        "lets a box suppress better ones",
        "Your masks have bits for earlier boxes too. Can a box suppress one that outscores it?",
    ),
    "all": (
        "packs the whole matrix",
        "Your masks hold each box itself and the earlier ones. Which triangle is needed?",
    ),
    "earlier": (
        "keeps the lower triangle",
        "Your integer i says who would suppress box i. Whom would box i suppress?",
    ),
    "reversed": (
        "numbers the bits from the left",
        "Box 0 has your highest bit. What is bit j worth?",
    ),
    "offset": (
        "counts bits from the next box",
        "Your bit 0 is the box after i. Should a box's bit depend on whose mask it is in?",
    ),
    "equal": (
        "suppresses at the threshold",
        "An IoU equal to the threshold has set a bit. Does the docstring say > or >=?",
    ),
    "lower": (
        "keeps the lower triangle and the diagonal",
        "Your integer i holds box i and the earlier ones. Whom would box i suppress?",
    ),
    "skips": ("skips the next box", "Box i + 1 never gets its bit. Where should j start?"),
    "below": (
        "marks the boxes below the threshold",
        "Your bits are for the boxes that would survive. Does a large overlap suppress, or a "
        "small one?",
    ),
    "at most": (
        "marks the survivors",
        "Your masks say which later boxes would stay. What does a set bit mean?",
    ),
    "fixed": (
        "always uses a threshold of 0.5",
        "You suppress above 0.5, whatever is asked for. Where is `iou_threshold` used?",
    ),
    "any": (
        "suppresses at any overlap",
        "A slight overlap has set a bit. Where is `iou_threshold` used?",
    ),
    "from 1": ("counts bits from 1", "Your masks are twice too large. What is bit 0 worth?"),
    "index": ("adds up the indices", "You add j itself. What is bit j worth?"),
    "xor": (
        "writes a power with ^",
        "In Python, `2 ^ j` is an exclusive or. Which operator is the power?",
    ),
    "square": ("squares the index", "You add j ** 2. What is bit j worth?"),
    "count": (
        "counts the boxes",
        "Your integers say how many boxes, and not which. What is bit j worth?",
    ),
    "last": (
        "keeps only the last bit",
        "A box with two copies has one bit. How can a mask keep its old bits?",
    ),
    "carried": (
        "carries bits over from earlier boxes",
        "Each mask of yours holds the one before it. When should it start from 0?",
    ),
    "swept": (
        "gives a suppressed box no mask",
        "You have begun the second phase already. What does 'if it were kept' ask for?",
    ),
    "matrix": ("returns the matrix", "The table is right. How does each row become one integer?"),
    "floats": (
        "returns floats",
        "A float has no bits to test, and forgets the low ones of a large number. Which type "
        "should a mask be?",
    ),
    "doubled": (
        "doubles the index",
        "You add 2 * j, which is also what `j << 1` gives. What is bit j worth?",
    ),
    "first": (
        "keeps only the first bit",
        "A box with two copies has one bit. May your search stop at the first?",
    ),
    "short": (
        "never suppresses the last box",
        "The last box never gets its bit. Where should j stop?",
    ),
    "no last": (
        "gives the last box no mask",
        "You have one integer too few. What is the mask of a box with none after it?",
    ),
}


def _explain_masks(failure: Failure) -> str:
    (box,) = failure.place
    if failure.got[0].dtype.kind not in "iu":
        return ""
    wanted, got = (
        [j for j in range(64) if int(masks[0][box]) >> j & 1]
        for masks in (failure.expected, failure.got)
    )
    return (
        f"Box {box} would suppress the boxes {wanted}, and your mask for it has the bits {got}. "
        "Do you find other boxes, or pack them otherwise?"
    )


SUPPRESSION_MASKS = with_symptoms(
    Exercise(
        id="suppression_masks",
        explain=_explain_masks,
        cases=_mask_cases,
        reference=suppression_masks,
        mistakes=flawed(_flawed_masks, _MASK_FLAWS),
    ),
    _TOO_FEW_BITS,
    Symptom(
        (_JUST_ABOVE,),
        "compares with a tolerance",
        "An IoU that is only just above the threshold sets no bit. Does the docstring allow a "
        "margin, or rounding?",
    ),
)


def _sweep_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, *victims: list[int]) -> Case:
        """Each box's victims. Boxes that overlap nothing are put in front."""
        lone = draw.integer(0, 3)
        return Case(name, masks=[0] * lone + [sum(1 << j + lone for j in row) for row in victims])

    yield case("nothing overlaps", [], [])
    yield case("a box and its copy", [1], [], [])
    yield case("a chain", [1], [2], [])
    yield case("two clusters", [3], [2], [], [])
    yield case("a box that two kept boxes suppress", [2], [2], [], [])
    yield case("a box with several copies", [1, 2, 4], [], [], [], [])
    yield case("a long chain", [1], [2], [3], [4], [5], [6], [])
    yield case("a crowd", [2, 5], [3, 4], [6], [7], [], [7], [], [])
    yield Case("the first box and its copy", masks=[2, 0])
    yield Case(_MANY, masks=[1 << 1 | 1 << draw.integer(54, 57)] + [0] * 57)
    yield Case("no boxes", masks=[])


def _flawed_sweep(flaw: str, masks: Sequence[int]) -> Data:
    removed, kept, count = 0, [], len(masks)
    for i, mask in enumerate(masks[:-1] if flaw == "short" else masks):
        gone = {
            "index": removed & i,
            "shift": removed >> i,
            "never": False,
            "inverse": not removed >> i & 1,
            "reversed": removed >> count - 1 - i & 1,
            "from 1": removed >> i + 1 & 1,
            "victims": mask,
            "previous": i and masks[i - 1] >> i & 1,
            "any": removed,
            "equal": removed == 1 << i,
            "lonely": removed >> i & 1 or not mask,
        }.get(flaw, removed >> i & 1)
        if not gone:
            kept.append(i)
        if not gone or flaw == "dead":
            updates = {
                "latest": mask,
                "first": removed or mask,
                "add": removed + mask,
                "position": removed | 1 << min(mask, count),
                "xor": removed ^ mask,
                "offset": removed | mask << i + 1,
            }
            removed = updates.get(flaw, removed | mask)
    return {
        "masks": [masks[i] for i in kept],
        "flags": [i in kept for i in range(count)],
        "removed": [i for i in range(count) if i not in kept],
        "falling": kept[::-1],
    }.get(flaw, kept)


_SWEEP_FLAWS = {
    "dead": (
        "lets removed boxes suppress others",
        "A box that was itself removed has added its mask. Whose masks should count?",
    ),
    "latest": (
        "remembers only the latest mask",
        "A box that an earlier one removed has come back. How can your record of the "
        "removed boxes keep its old bits?",
    ),
    "add": (
        "adds the masks",
        "A bit that is set twice has carried into the next box. Which operator never carries?",
    ),
    "xor": (
        "toggles the bits",
        "A box that was removed twice has come back. Which operator leaves a set bit set?",
    ),
    "index": (
        "tests with i and not with bit i",
        "`removed & i` tests the bits of the number i. Which number has only bit i set?",
    ),
    "shift": (
        "tests all the higher bits too",
        "After the shift, the bits of later boxes are still there. How do you keep the lowest?",
    ),
    "never": (
        "removes no box",
        "You keep every box, so either no mask is ever noted, or your test never sees its "
        "bit. What do you note, and then test, for the masks [2, 0]?",
    ),
    "inverse": (
        "keeps a box only if its bit is set",
        "Your test is the wrong way round, so not even the first box stays. What does a set bit "
        "mean?",
    ),
    "reversed": (
        "numbers the bits from the left",
        "You look for box 0 in the highest bit. What is bit j worth?",
    ),
    "from 1": ("counts bits from 1", "You test the next box's bit. Which bit is box 0's?"),
    "offset": (
        "counts bits from the next box",
        "You shift each mask by its box's place. Does a box's bit depend on whose mask it is in?",
    ),
    "victims": (
        "removes the boxes that suppress",
        "You keep only the boxes whose own mask is 0. Does mask i say who suppresses box i, or "
        "whom it suppresses?",
    ),
    "lonely": (
        "drops a box that suppresses nothing",
        "A box with a mask of 0 has gone. Who removed it?",
    ),
    "first": (
        "remembers only the first mask",
        "`or` picks one of two integers. Which operator merges their bits?",
    ),
    "masks": (
        "returns the kept masks",
        "Those are the kept boxes' masks. What does the docstring ask for?",
    ),
    "flags": (
        "returns a flag for each box",
        "The right boxes are marked. What does the docstring ask for?",
    ),
    "removed": ("returns the removed boxes", "Those are the boxes that go. Which are asked for?"),
    "falling": (
        "returns the positions in falling order",
        "The right boxes are kept. Which order does the docstring ask for?",
    ),
    "previous": (
        "asks only the box before",
        "A box that an earlier one removed has come back. Whose masks can remove box i?",
    ),
    "any": (
        "takes any removed box for this one",
        "Once one box is removed, you keep no more. Does your test pick out bit i, with `&` and "
        "not `and`?",
    ),
    "equal": (
        "compares all the bits at once",
        "You remove a box only when its bit is the only one set. How do you test one bit of many?",
    ),
    "short": (
        "never reaches the last box",
        "The last box is never kept. Where should your loop stop?",
    ),
    "position": (
        "takes a mask for a position",
        "You set the bit whose number is the mask. What does a mask hold already?",
    ),
}


SWEEP_MASKS = with_symptoms(
    Exercise(
        id="sweep_masks",
        cases=_sweep_cases,
        reference=sweep_masks,
        mistakes=flawed(_flawed_sweep, _SWEEP_FLAWS),
    ),
    _TOO_FEW_BITS,
)


def suspect_batched_nms(boxes: Tensor, scores: Tensor, labels: Tensor, threshold: float) -> Tensor:
    """Per-class NMS in one call, by moving each class to a region of its own. Or is it?"""
    shift = labels * (boxes.max() + 1)
    return nms(boxes + shift[:, None], scores, threshold)


_BAD_LABELS = Mistake(
    "offers labels outside the contract",
    "Any function can be fooled by input that breaks its contract. Can you fool this one with "
    "whole labels from 0 to 99?",
)
_ONE_CLASS = Mistake(
    "tries a single class",
    "All your boxes move together, which changes no IoU. What could go wrong between two classes?",
)
_INSIDE = Mistake(
    "tries boxes inside the picture",
    "Your coordinates all lie between 0 and the maximum, so the classes cannot meet. Must a "
    "predicted box's coordinates lie there?",
)
_TOO_LITTLE = Mistake(
    "tries boxes that still end up apart",
    "Close! But after the shift, no two boxes of different classes have an IoU above 0.5. Where "
    "must a box of class 1 start, if it is to land on one of class 0?",
)


def _judge_counterexample(case: Case, answer: Data) -> None:
    first, *rest = as_parts(answer, 3)
    boxes = offered_boxes(first)
    scores, numbers = (torch.tensor(as_array(part, "each part").astype(float)) for part in rest)
    if not (scores.shape == numbers.shape == (len(boxes),) and scores.isfinite().all()):
        raise Wrong(f"expected one finite score and one label for each box, got {show(answer)}")
    if not np.isin(numbers.numpy(), range(100)).all():
        raise Wrong(f"the labels are {show(numbers)}", _BAD_LABELS)
    labels = numbers.long()
    kept = suspect_batched_nms(boxes, scores, labels, 0.5)
    if torch.equal(kept, ops.batched_nms(boxes, scores, labels, 0.5)):
        near = _INSIDE if boxes.min() >= 0 else _TOO_LITTLE
        mistake = _ONE_CLASS if len(labels.unique()) == 1 else near
        raise Wrong(f"suspect_batched_nms keeps {show(kept)}, which is right", mistake)


BREAK_CLASS_SHIFT = Exercise(
    id="break_class_shift",
    cases=lambda draw: [Case("your boxes, scores and labels")],
    judge=_judge_counterexample,
    mistakes=(INSIDE_OUT, _BAD_LABELS, _ONE_CLASS, _INSIDE, _TOO_LITTLE),
)


def _fold_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, *shape: int, variance: float = 2, eps: float = 1e-5) -> Case:
        signs = torch.tensor([1, -1, 1])[: shape[0]]
        return Case(
            name,
            weight=draw.uniform(*shape, low=0.2, high=2) * signs.view(-1, 1, 1, 1),
            gamma=draw.uniform(shape[0], low=1.2, high=3) * signs,
            beta=draw.uniform(shape[0], low=-2, high=2),
            mean=draw.uniform(shape[0], low=0.5, high=3) * signs,
            variance=variance * draw.uniform(shape[0], low=1, high=4),
            eps=eps,
        )

    yield case("one weight", 1, 1, 1, 1)
    yield case("as many inputs as outputs", 2, 2, 1, 1)
    yield case("kernels as wide as there are outputs", 3, 2, 1, 3)
    yield case("a large eps", 2, 1, 1, 2, eps=0.5)
    yield case("a channel that never varies", 2, 1, 1, 1, variance=0, eps=0.01)
    yield case("a variance as small as eps", 2, 1, 1, 1, variance=1e-5)
    dead = case("a gamma of 0", 2, 1, 1, 1)
    dead["gamma"][0] = 0
    yield dead


def _flawed_fold(
    flaw: str, weight: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, var: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    eps = {"no eps": 0, "fixed": 1e-5, "minus": -eps}.get(flaw, eps)
    spread = {
        "root": var + eps,
        "outside": var.sqrt() + eps,
        "clamped": var.clamp(min=eps).sqrt(),
        "squared": (var**2 + eps).sqrt(),
        "times": (var + eps).rsqrt(),
        "halved": (var + eps) * 2,
        "no spread": torch.ones_like(var),
    }.get(flaw, (var + eps).sqrt())
    gain = {"no gamma": torch.ones_like(gamma), "abs": gamma.abs()}.get(flaw, gamma) / spread
    factor = {"unscaled": torch.ones_like(gain), "gamma": gamma, "divides": 1 / gain}.get(
        flaw, gain
    )
    shape = {"columns": (-1,), "rows": (-1, 1), "inputs": (-1, 1, 1)}.get(flaw, (-1, 1, 1, 1))
    bias = {
        "mean": beta - mean,
        "sign": beta + gain * mean,
        "beta": beta,
        "no beta": -gain * mean,
        "gamma mean": beta - gamma * mean,
        "spread mean": beta - mean / spread,
        "scaled beta": (beta - mean) * gain,
        "divided mean": beta - mean / gain,
        "negated": gain * mean - beta,
        "axes": (beta - gain * mean).view(-1, 1, 1, 1),
    }.get(flaw, beta - gain * mean)
    return weight * factor.reshape(shape), bias


_FOLD_FLAWS = {
    "root": (
        "divides by the variance",
        "Batch norm divides by a standard deviation. How do you get that from a variance?",
    ),
    "no eps": (
        "leaves out eps",
        "You divide by the bare standard deviation, which may be 0. Where does the docstring put "
        "eps?",
    ),
    "outside": (
        "adds eps after the root",
        "Your divisor is sqrt(variance) + eps. Where does the docstring put eps?",
    ),
    "columns": (
        "scales along the kernel's columns",
        "Broadcasting has lined your factors up with the last axis. Which axis is the outputs?",
    ),
    "inputs": (
        "scales along the input channels",
        "Your factors line up with axis 1 of `weight`, the inputs. Which of its four axes is the "
        "outputs?",
    ),
    "mean": (
        "does not scale the mean",
        "The weight is right. Multiply out the bracket: what is the mean multiplied by?",
    ),
    "sign": ("adds the mean", "The weight is right. Does batch norm add the mean, or subtract it?"),
    "beta": ("forgets the mean", "Your bias is beta alone. What does the norm give for y = 0?"),
    "fixed": ("always uses an eps of 1e-5", "That is only PyTorch's default. Where is `eps` used?"),
    "minus": (
        "subtracts eps",
        "Your divisor can reach 0, or have no root. Which way should `eps` move it?",
    ),
    "clamped": (
        "clamps the variance at eps",
        "That guards the root, but is not what the norm computed. How does the docstring bring "
        "eps in?",
    ),
    "squared": (
        "squares the variance",
        "You take `variance` for a standard deviation. What is under the docstring's root?",
    ),
    "times": (
        "multiplies by the standard deviation",
        "A channel that varies a lot grows for you. What should the norm do to it?",
    ),
    "no spread": (
        "leaves out the variance",
        "Your gain is gamma alone. What does the norm divide by?",
    ),
    "no gamma": (
        "leaves out gamma",
        "You normalise, but do not scale again. Where is `gamma` used?",
    ),
    "abs": (
        "loses gamma's sign",
        "A negative gamma has become positive, as under a root. Which factors belong under it?",
    ),
    "unscaled": ("leaves the weight as it is", "The bias is right. What multiplies y in the norm?"),
    "gamma": ("scales the weight by gamma alone", "The bias is right. What else is y divided by?"),
    "divides": (
        "divides the weight by the gain",
        "The bias is right. Does the norm multiply y by the gain, or divide?",
    ),
    "rows": (
        "scales along the kernel's rows",
        "Your factors have two axes, so they line up with the rows. How many has `weight`?",
    ),
    "no beta": ("forgets beta", "The weight is right. What does the norm add last?"),
    "gamma mean": (
        "scales the mean by gamma alone",
        "The weight is right. Multiply out the bracket: what else is the mean divided by?",
    ),
    "spread mean": (
        "scales the mean without gamma",
        "The weight is right. Multiply out the bracket: what else is the mean multiplied by?",
    ),
    "scaled beta": (
        "scales beta too",
        "The weight is right. Is beta inside the norm's bracket, or outside?",
    ),
    "negated": (
        "negates the bias",
        "The weight is right. What does the norm give for y = 0 and a mean of 0?",
    ),
    "axes": (
        "gives the bias four axes",
        "The values are right. What shape has a convolution's bias?",
    ),
    "halved": (
        "divides by twice the variance",
        "You divide by the variance and then by 2, as `/ x ** 1 / 2` does. Which comes first, the "
        "power or the division?",
    ),
    "divided mean": (
        "divides the mean by the gain",
        "The weight is right. Multiply out the bracket: what is the mean multiplied by?",
    ),
}


def _explain_fold(failure: Failure) -> str:
    weight, gamma, _, _, variance, eps = failure.case.arguments.values()
    channel = failure.place[0]
    gain = show((gamma / (variance + eps).sqrt())[channel])
    if failure.part:
        return (
            f"Your weight is right, with a factor of {gain} in output {channel}. Does your bias "
            "multiply the mean by that very factor, and subtract it from beta?"
        )
    factor = show(failure.got[0][failure.place].item() / weight[failure.place].item())
    return (
        f"You multiply a weight of output {channel} by {factor}, and the norm multiplies its y by "
        f"{gain}. Is your factor gamma / sqrt(variance + eps), along axis 0?"
    )


FOLD_BATCH_NORM = Exercise(
    id="fold_batch_norm",
    explain=_explain_fold,
    cases=_fold_cases,
    reference=fold_batch_norm,
    mistakes=(
        *flawed(_flawed_fold, _FOLD_FLAWS),
        *slips(fold_batch_norm, "order"),
        works_in_place(fold_batch_norm),
    ),
)


_NARROW, _SIXTEEN = "a very narrow range", "sixteen bits"


def _grid_cases(draw: Draw) -> Iterator[Case]:
    def across(name: str, bits: int, fraction: float) -> Case:
        """0 falls at `fraction` of the way from one code to the next, and so never on a tie."""
        top, step = 2**bits - 1, draw.integer(2, 9) / 10
        low = -(draw.integer(1, top // 2 - 1) + fraction) * step
        return Case(name, low=round(low, 4), high=round(low + top * step, 4), bits=bits)

    near, far = draw.integer(2, 9), draw.integer(20, 60)
    yield Case("a ReLU's range, from 0", low=0.0, high=float(far), bits=8)
    yield across("0 falls just above a code", 8, 0.2)
    yield across("0 falls just below a code", 8, 0.8)
    yield across("three bits", 3, 0.7)
    yield Case(_SIXTEEN, low=-float(far), high=far / 2, bits=16)
    yield Case(_NARROW, low=-(near + 10) * 1e-15, high=(near + 10) * 2e-15, bits=2)
    yield Case("only positive values", low=float(near), high=float(far), bits=4)
    yield Case("only negative values", low=-float(far), high=-float(near), bits=4)
    yield Case("one value that is not 0", low=float(near), high=float(near), bits=4)
    yield Case("nothing but 0", low=0.0, high=0.0, bits=8)


def _flawed_grid(flaw: str, low: float, high: float, bits: int) -> tuple[float, float]:
    if flaw == "early" and low == high:
        return 1.0, 0
    largest = max(-low, high)
    low, high = {
        "narrow": (low, high),
        "low": (min(low, 0), high),
        "high": (low, max(high, 0)),
        "symmetric": (-largest, largest),
    }.get(flaw, (min(low, 0), max(high, 0)))
    if low == high and flaw != "empty":
        return 0.0 if flaw == "no scale" else 1.0, 0
    gaps = {
        "levels": 2**bits,
        "eight": 255,
        "half": 2 ** (bits - 1),
        "signed": 2 ** (bits - 1) - 1,
        "xor": 2 ^ bits - 1,
        "square": bits**2 - 1,
    }.get(flaw, 2**bits - 1)
    scale = (high - low) / 2**bits - 1 if flaw == "brackets" else (high - low) / gaps
    place = {"times": -low * scale, "top": high / scale, "real": -low}.get(flaw, -low / scale)
    zero_point = {
        "sign": -round(place),
        "floor": math.floor(place),
        "ceiling": math.ceil(place),
        "fraction": place,
        "zero": 0,
        "middle": 2 ** (bits - 1),
        "shifted": round(place) - 2 ** (bits - 1),
    }.get(flaw, round(place))
    return 1 / scale if flaw == "inverse" else scale, zero_point


_GRID_FLAWS = {
    "levels": (
        "counts the codes and not the gaps",
        "Your scale is a little too small. How many gaps lie between 256 codes?",
    ),
    "eight": ("always uses eight bits", "Your scale ignores `bits`. What is the highest code?"),
    "narrow": (
        "does not widen the range to 0",
        "This range does not hold 0, so no code stands for it. What should happen to it first?",
    ),
    "sign": (
        "negates the zero point",
        "Code 0 stands for `low`. From there, is the real 0 up or down?",
    ),
    "floor": (
        "rounds the zero point down",
        "Your zero point is one too low here. Does `int` find the nearest whole number?",
    ),
    "fraction": (
        "leaves the zero point unrounded",
        "Your zero point lies between two codes. How would an integer store it?",
    ),
    "empty": (
        "divides by an empty range",
        "A range with no length gives a scale of 0. What does the docstring ask for then?",
    ),
    "half": (
        "takes 1 from the exponent",
        "You divide by 2 ** (bits - 1). What is 1 subtracted from?",
    ),
    "signed": (
        "spreads only half the codes",
        "That is the highest signed code. What is the highest code here?",
    ),
    "xor": (
        "writes a power with ^",
        "In Python, `2 ^ bits` is an exclusive or. Which operator is the power?",
    ),
    "square": (
        "squares the bits",
        "You divide by bits ** 2 - 1. How many codes do `bits` bits make?",
    ),
    "brackets": (
        "subtracts 1 from the scale",
        "You divide first and subtract after. Where do the brackets go?",
    ),
    "inverse": (
        "turns the scale upside down",
        "That is codes per unit. What is the distance between neighbouring codes?",
    ),
    "low": (
        "widens only the low end",
        "A range of negative values still does not hold 0. Which end must move then?",
    ),
    "high": (
        "widens only the high end",
        "A range of positive values still does not hold 0. Which end must move then?",
    ),
    "symmetric": (
        "makes the range symmetric",
        "Your codes reach as far below 0 as above, and some are wasted. How far need the range be "
        "widened?",
    ),
    "early": (
        "tests for no length before widening",
        "One value that is not 0 has got a scale of 1. Which range does the docstring test?",
    ),
    "no scale": (
        "gives an empty range a scale of 0",
        "The next step would divide by that. What does the docstring ask for?",
    ),
    "ceiling": (
        "rounds the zero point up",
        "Your zero point is one too high here. Which whole number is the nearest?",
    ),
    "zero": (
        "always puts 0 at code 0",
        "That leaves no code for a negative value. How many steps is it from `low` up to 0?",
    ),
    "middle": (
        "always puts 0 in the middle",
        "That suits a symmetric range. How many steps is it from `low` up to 0?",
    ),
    "shifted": (
        "uses signed codes",
        "Your zero point counts from the middle code. Which is the lowest code here?",
    ),
    "times": (
        "multiplies by the scale",
        "Your zero point is not in steps. How many steps of `scale` fit between `low` and 0?",
    ),
    "top": (
        "counts the zero point from the top",
        "You count the steps from 0 up to `high`. Which value does code 0 stand for?",
    ),
    "real": (
        "leaves the zero point in real units",
        "Your zero point is not in steps. How many steps of `scale` fit between `low` and 0?",
    ),
}


def _judge_grid(case: Case, answer: Data) -> None:
    """A small scale is within the usual tolerance of 0, so see also its ratio to the right one."""
    expected = scale_and_zero_point(*case.arguments.values())
    compare(expected, answer)
    if not math.isclose(answer[0], expected[0], rel_tol=1e-3):
        raise Wrong(f"expected {show(expected)}\ngot      {show(answer)}")


def _is_too_coarse(expected: Results, got: Results) -> bool:
    """Whether the scale is tiny, or both results are off by no more than an epsilon makes them."""
    if not other_values(expected, got):
        return False
    return bool(expected[0] < 1e-9 or np.allclose(expected, got, rtol=0.002, atol=0))


def _explain_grid(failure: Failure) -> str:
    low, high, bits = failure.case.arguments.values()
    low, high = min(low, 0), max(high, 0)
    if low == high:
        return "This range has no length. Which pair does the docstring ask for then?"
    if failure.part:
        return (
            f"Your scale is right. Code 0 stands for {show(low)}, so 0 falls at code "
            f"{show(-low / failure.expected[0].item())}. Do you only round that?"
        )
    return (
        f"Widened to hold 0, the range runs from {show(low)} to {show(high)}, and its codes have "
        f"{2**bits - 1} gaps. Is your range the same, and do you divide its length by that?"
    )


SCALE_AND_ZERO_POINT = with_symptoms(
    Exercise(
        id="scale_and_zero_point",
        explain=_explain_grid,
        cases=_grid_cases,
        reference=scale_and_zero_point,
        judge=_judge_grid,
        mistakes=(*flawed(_flawed_grid, _GRID_FLAWS), *slips(scale_and_zero_point, "order")),
    ),
    Symptom(
        (_NARROW, _SIXTEEN),
        "mishandles a very small scale",
        "Only a very small scale goes wrong, as with a tolerance, an epsilon, a least scale or "
        "rounding. When alone has a range no length, and does any other need a guard?",
        _is_too_coarse,
    ),
    Symptom(
        (_SIXTEEN,),
        "assumes at most eight bits",
        "Only sixteen bits go wrong. Do you clamp at 255, or store the code in a small integer?",
    ),
)


_FINE = ("a very small scale", "a value above the range of a minute scale")


def _rounding_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, steps: list, zero_point: int, bits: int, scale: Any = None) -> Case:
        """`steps` stay clear of the end codes, and of halves on which the usual rules differ."""
        scale = draw.integer(2, 9) / 10 if scale is None else scale
        values = torch.tensor(steps) * scale
        return Case(name, values=values, scale=scale, zero_point=zero_point, bits=bits)

    yield case("values between codes", [1.2, 4.8, 2.3], 0, 8)
    yield case("negative values", [-1.8, 0, 2.7, -0.2], draw.integer(4, 9), 4)
    yield case("a value above the range", [1.3, 9.2, 2.8], draw.integer(1, 3), 3)
    yield case("a value below the range", [-6.2, 1.8], draw.integer(1, 3), 3)
    yield case("the gap just beyond each end", [-3.2, 2.2, 6.1], 2, 3)
    scales = torch.tensor(draw.distinct(2, 2, 9))[:, None] / 10
    yield case("a scale for each row", [[1.2, -2.7, 3.9], [-0.8, 2.1, 11.2]], 8, 4, scales)
    yield case("twelve bits", [-300.2, 1000.8], 400, 12)
    yield case(
        "halves, with an odd zero point", [1.5, 3.5, 5.5], 2 * draw.integer(1, 3) + 1, 4, 2.0
    )
    yield case(_FINE[0], [-40.2, 90.8], 100, 8, 0.0005)
    yield case(_FINE[1], [90.8, 170.2], 100, 8, 2e-7)  # an epsilon of 1e-8 still passes


def _flawed_rounding(flaw: str, values: Tensor, scale: Any, zero_point: int, bits: int) -> Tensor:
    steps, half = values * scale if flaw == "times" else values / scale, 2 ** (bits - 1)
    whole = {
        "floor": steps.floor(),
        "ceiling": steps.ceil(),
        "truncate": steps.trunc(),
        "half up": (steps + 0.5).trunc(),
        "unrounded": steps,
        "backwards": steps.detach(),
        "mirrored": 2 * steps - steps.round(),
        "doubled": steps + steps.round(),
        "early": (steps + zero_point).round() - zero_point,
    }.get(flaw, steps.round())
    carrier = {"round": 0 * steps, "backwards": 0 * steps, "slope": values, "negative": -steps}.get(
        flaw, steps
    )
    zero_point = {"zero": 0, "minus": -zero_point}.get(flaw, zero_point)
    codes = carrier + (whole - carrier).detach() + (0 if flaw == "not added" else zero_point)
    low, high = {
        "unclamped": (-math.inf, math.inf),
        "top": (0, 2**bits),
        "255": (0, 255),
        "xor": (0, 2 ^ bits - 1),
        "half": (0, half),
        "half - 1": (0, half - 1),
        "signed": (-half, half - 1),
        "no top": (0, math.inf),
        "no bottom": (-math.inf, 2**bits - 1),
    }.get(flaw, (0, 2**bits - 1))
    codes = codes.clamp(low, high)
    result = (codes - zero_point) * scale
    return {
        "codes": codes,
        "steps": codes - zero_point,
        "kept": codes * scale,
        "added": (codes + zero_point) * scale,
        "brackets": codes * scale - zero_point,
        "no brackets": codes - zero_point * scale,
        "divides": (codes - zero_point) / scale,
        "everywhere": values + (result - values).detach(),
    }.get(flaw, result)


_ROUNDING_FLAWS = {
    "round": (
        "loses the gradient in the rounding",
        "The values are right, but the gradient, which is the second result, is 0 everywhere. "
        "How can the rounding be hidden from the backward pass?",
    ),
    "everywhere": (
        "passes the gradient through the clamp",
        "The values are right, but a clamped one has a gradient. Which step alone is to be hidden?",
    ),
    "unclamped": (
        "does not clamp",
        "A value outside the range has come through. Which codes can `bits` bits hold?",
    ),
    "top": ("allows one code too many", "Your highest code is 2 ** bits. Does that fit in `bits`?"),
    "floor": ("rounds down", "Your values all move down. Which code is the nearest?"),
    "truncate": ("rounds towards 0", "Your values all move towards 0. Which code is the nearest?"),
    "zero": (
        "ignores the zero point",
        "Your range starts at 0, so negative values are lost. What is added before the clamp?",
    ),
    "codes": (
        "returns the codes",
        "Those are the codes, and the next layer wants real values. What does a code stand for?",
    ),
    "slope": (
        "has a gradient of the scale",
        "The values are right, but the gradient is not 1. Which tensor's gradient should the "
        "rounded steps borrow?",
    ),
    "unrounded": (
        "does not round",
        "Your values come through as they were. Which step makes a whole code?",
    ),
    "backwards": (
        "hides the wrong part",
        "Your values are unrounded, and their gradient is 0. Which of `a` and `b` does `a + (b - "
        "a).detach()` take its value from?",
    ),
    "mirrored": (
        "subtracts the wrong way round",
        "Your values move away from the nearest code. What must be added to a step to make it "
        "whole?",
    ),
    "early": (
        "adds the zero point before rounding",
        "Only halves go wrong: they round down. Is the zero point inside the docstring's "
        "`round`, or after it?",
    ),
    "ceiling": ("rounds up", "Your values all move up. Which code is the nearest?"),
    "half up": (
        "rounds by adding a half and truncating",
        "That is wrong below 0, where truncating moves a value up. Which function rounds either "
        "sign?",
    ),
    "255": ("always clamps at 255", "That is right for eight bits. Where is `bits` used?"),
    "half": (
        "takes 1 from the exponent",
        "Your highest code is 2 ** (bits - 1). What is 1 subtracted from?",
    ),
    "half - 1": (
        "uses only half the codes",
        "That is the highest signed code. What is the highest code here?",
    ),
    "signed": (
        "uses signed codes",
        "Your codes run from below 0. Between which two does the docstring clamp?",
    ),
    "no top": (
        "clamps only from below",
        "A value above the range has come through. What is the highest code?",
    ),
    "no bottom": (
        "clamps only from above",
        "A value below the range has come through. What is the lowest code?",
    ),
    "not added": (
        "subtracts a zero point that was never added",
        "Your values all move down. What is added before the clamp?",
    ),
    "kept": (
        "does not take the zero point off again",
        "Your 0 does not come back as 0. Which value does the zero point's code stand for?",
    ),
    "added": (
        "adds the zero point twice",
        "Your 0 does not come back as 0. What undoes an addition?",
    ),
    "minus": (
        "negates the zero point",
        "Your range starts above 0. Is the zero point added to a step, or subtracted?",
    ),
    "brackets": (
        "subtracts the zero point after scaling",
        "You subtract a code from a real value. Where do the brackets go?",
    ),
    "steps": (
        "does not scale back",
        "Those are whole steps, and the next layer wants real values. How long is a step?",
    ),
    "divides": (
        "divides by the scale twice",
        "You divide on the way back too. What undoes a division?",
    ),
    "times": (
        "multiplies by the scale twice",
        "Your codes are value * scale. How many steps of `scale` fit in a value?",
    ),
    "doubled": (
        "adds the rounded steps to the unrounded",
        "Your values are about twice too large. In `a + (b - a).detach()`, what cancels the first "
        "`a`?",
    ),
    "negative": (
        "reverses the gradient",
        "The values are right, but the gradient is -1. In `a + (b - a).detach()`, which part is "
        "detached?",
    ),
    "xor": (
        "writes a power with ^",
        "In Python, `2 ^ bits` is an exclusive or. Which operator is the power?",
    ),
    "no brackets": (
        "scales only the zero point",
        "You subtract a real value from a code. Where do the brackets go?",
    ),
}


def _explain_rounding(failure: Failure) -> str:
    values, scale, zero_point, bits = failure.case.arguments.values()
    steps = (values / scale)[failure.place].item()
    code = round(steps) + zero_point
    kept = min(max(code, 0), 2**bits - 1)
    story = (
        f"The value {show(values[failure.place])} is {show(steps)} steps, so its code is {code}, "
        f"which {'needs no clamp' if kept == code else f'is clamped to {kept}'}."
    )
    if failure.part:
        return f"{story} Is your gradient 1 wherever the code needs no clamp, and 0 elsewhere?"
    return f"{story} That stands for {kept - zero_point} steps. Where do your numbers first differ?"


FAKE_QUANTIZE = with_symptoms(
    Exercise(
        id="fake_quantize",
        explain=_explain_rounding,
        cases=_rounding_cases,
        reference=fake_quantize,
        adapter=WithGradients(0),
        mistakes=flawed(_flawed_rounding, _ROUNDING_FLAWS),
    ),
    Symptom(
        _FINE,
        "guards the scale with an epsilon or a clamp",
        "Only a very small scale goes wrong. It is positive, so does it need a guard?",
    ),
)


EXERCISES = (
    TIME_CALLS,
    PARETO_FRONTIER,
    SUPPRESSION_MASKS,
    SWEEP_MASKS,
    BREAK_CLASS_SHIFT,
    FOLD_BATCH_NORM,
    SCALE_AND_ZERO_POINT,
    FAKE_QUANTIZE,
)
