"""Checks for chapter 15: timing, the frontier, bitmask NMS and quantisation."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from autograder.checks.comparing import as_array, as_parts, show
from autograder.checks.counterexamples import INSIDE_OUT, offered_boxes
from autograder.checks.draws import Draw
from autograder.checks.exercise import Case, Data, Exercise, Function, Mistake, Wrong, flawed
from autograder.checks.gradients import WithGradients
from course_lib import ops
from course_lib.deploy.measuring import pareto_frontier, time_calls
from course_lib.ops import box_iou, nms
from course_lib.ops.bitmask import suppression_masks, sweep_masks
from course_lib.ops.quantization import fake_quantize, fold_batch_norm, scale_and_zero_point


class _Device:
    """A pretend processor with a clock. An input is the milliseconds of work that it needs."""

    def __init__(self, start_up: Sequence[int], queues: bool, slow_input: int | None) -> None:
        self.start_up, self.queues, self.slow_input = list(start_up), queues, slow_input
        self.now, self.pending = 1000, 0

    def run(self, cost: int) -> None:
        slow = self.start_up and self.slow_input in (None, cost)
        self.pending += cost + (self.start_up.pop(0) if slow else 0)
        if not self.queues:
            self.wait()

    def wait(self) -> None:
        self.now, self.pending = self.now + self.pending, 0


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
    yield case("no warm-up, so the slow first call is timed", 0, 1, False)
    yield case("a device that works in the background", 0, 0, True)
    yield case("warm-up on a device that works in the background", 2, 2, True)
    picky = case("only the first input needs warming up", 1, 1, False)
    yield Case(picky.name, **picky.arguments, extra_is_for_the_first_input_only=True)


def _flawed_timing(
    flaw: str, run: Callable, inputs: list, warmup: int, wait: Callable, clock: Callable
) -> list[float]:
    for _ in range({"cold": 0, "once": min(warmup, 1)}.get(flaw, warmup)):
        run(inputs[0])
    if flaw not in ("leftover", "no wait"):
        wait()
    times, start = [], clock()
    for item in inputs:
        start = start if flaw == "total" else clock()
        run(item)
        if flaw != "no wait":
            wait()
        times.append((clock() - start) * (1 if flaw == "seconds" else 1000))
    return times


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
}

TIME_CALLS = Exercise(
    id="time_calls",
    cases=_timing_cases,
    reference=time_calls,
    adapter=_on_a_device,
    mistakes=flawed(_flawed_timing, _TIMING_FLAWS),
)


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
    yield case("no detectors")


def _flawed_frontier(flaw: str, latencies: Tensor, aps: Tensor) -> Tensor:
    faster, better = latencies[:, None] - latencies, aps - aps[:, None]  # below 0: the row wins
    faster = -faster if flaw == "slow" else faster
    beats = (faster <= 0) & (better <= 0) & ((faster < 0) | (better < 0))
    if flaw == "both":
        beats = (faster < 0) & (better < 0)
    if flaw == "twins":
        beats = (faster <= 0) & (better <= 0) & ~torch.eye(len(aps), dtype=torch.bool)
    if flaw == "self":
        beats = (faster <= 0) & (better <= 0)
    beaten = beats.any(dim=1 if flaw == "axis" else 0)
    return beaten if flaw == "inverse" else ~beaten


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
        "Nothing is on your frontier. Is a detector that is no worse than itself beaten?",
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
}

PARETO_FRONTIER = Exercise(
    id="pareto_frontier",
    cases=_frontier_cases,
    reference=pareto_frontier,
    mistakes=flawed(_flawed_frontier, _FRONTIER_FLAWS),
)


def _in_a_row(draw: Draw, *lefts: int) -> Tensor:
    """Boxes 10 wide. Those 3 apart have IoU 0.54, and those 6 apart have 0.25."""
    return draw.place(*[(x, 0, x + 10, 4) for x in lefts])


def _mask_cases(draw: Draw) -> Iterator[Case]:
    yield Case("a box and its copy", boxes=_in_a_row(draw, 0, 1), iou_threshold=0.5)
    yield Case("boxes that are apart", boxes=_in_a_row(draw, 0, 30, 15), iou_threshold=0.5)
    yield Case("a chain", boxes=_in_a_row(draw, 0, 3, 6), iou_threshold=0.5)
    yield Case("two clusters", boxes=_in_a_row(draw, 0, 20, 21, 1, 2), iou_threshold=0.5)
    yield Case("a low threshold", boxes=_in_a_row(draw, 0, 30, 6, 36), iou_threshold=0.2)
    half = draw.place((0, 0, 4, 2), (0, 0, 2, 2))
    yield Case("an IoU exactly at the threshold", boxes=half, iou_threshold=0.5)
    many = _in_a_row(draw, *range(0, 700, 20), 1)
    yield Case("more than 32 boxes", boxes=many, iou_threshold=0.5)
    yield Case("no boxes", boxes=torch.zeros(0, 4), iou_threshold=0.5)


def _flawed_masks(flaw: str, boxes: Tensor, iou_threshold: float) -> list[int]:
    iou, count = box_iou(boxes, boxes), len(boxes)
    above = iou >= iou_threshold if flaw == "equal" else iou > iou_threshold
    triangles = {"self": above.triu(), "earlier": above.tril(-1), "all": above}
    rows = triangles.get(flaw, above.triu(1) | (above.tril(-1) & (flaw == "both")))
    return [
        sum(1 << {"reversed": count - 1 - j, "offset": j - i - 1}.get(flaw, j) for j in columns)
        for i, columns in enumerate(row.nonzero()[:, 0].tolist() for row in rows)
    ]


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
}

SUPPRESSION_MASKS = Exercise(
    id="suppression_masks",
    cases=_mask_cases,
    reference=suppression_masks,
    mistakes=flawed(_flawed_masks, _MASK_FLAWS),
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
    yield Case("no boxes", masks=[])


def _flawed_sweep(flaw: str, masks: Sequence[int]) -> list[int]:
    removed, kept = 0, []
    for i, mask in enumerate(masks):
        gone = {"index": removed & i, "shift": removed >> i}.get(flaw, removed >> i & 1)
        if not gone:
            kept.append(i)
        if not gone or flaw == "dead":
            updates = {"latest": mask, "add": removed + mask, "xor": removed ^ mask}
            removed = updates.get(flaw, removed | mask)
    return kept


_SWEEP_FLAWS = {
    "dead": (
        "lets removed boxes suppress others",
        "A box that was itself removed has added its mask. Whose masks should count?",
    ),
    "latest": (
        "remembers only the latest mask",
        "A box that an earlier one removed has come back. How can `removed` keep its old bits?",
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
}

SWEEP_MASKS = Exercise(
    id="sweep_masks",
    cases=_sweep_cases,
    reference=sweep_masks,
    mistakes=flawed(_flawed_sweep, _SWEEP_FLAWS),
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
        return Case(
            name,
            weight=draw.uniform(*shape, low=0.2, high=2),
            gamma=draw.uniform(shape[0], low=-3, high=3),
            beta=draw.uniform(shape[0], low=-2, high=2),
            mean=draw.uniform(shape[0], low=0.5, high=3),
            variance=variance * draw.uniform(shape[0], low=1, high=4),
            eps=eps,
        )

    yield case("one weight", 1, 1, 1, 1)
    yield case("as many inputs as outputs", 2, 2, 1, 1)
    yield case("kernels as wide as there are outputs", 3, 2, 1, 3)
    yield case("a large eps", 2, 1, 1, 2, eps=0.5)
    yield case("a channel that never varies", 2, 1, 1, 1, variance=0, eps=0.01)


def _flawed_fold(
    flaw: str, weight: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, var: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    spreads = {"root": var + eps, "no eps": var.sqrt(), "outside": var.sqrt() + eps}
    gain = gamma / spreads.get(flaw, (var + eps).sqrt())
    shape = {"columns": (-1,), "inputs": (-1, 1, 1)}.get(flaw, (-1, 1, 1, 1))
    biases = {"mean": beta - mean, "sign": beta + gain * mean, "beta": beta}
    return weight * gain.reshape(shape), biases.get(flaw, beta - gain * mean)


_FOLD_FLAWS = {
    "root": (
        "divides by the variance",
        "Batch norm divides by a standard deviation. How do you get that from a variance?",
    ),
    "no eps": ("leaves out eps", "You divide by the bare standard deviation. What if it is 0?"),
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
        "Your factors have three axes, so they line up with the inputs. How many has `weight`?",
    ),
    "mean": (
        "does not scale the mean",
        "The weight is right. Multiply out the bracket: what is the mean multiplied by?",
    ),
    "sign": ("adds the mean", "The weight is right. Does batch norm add the mean, or subtract it?"),
    "beta": ("forgets the mean", "Your bias is beta alone. What does the norm give for y = 0?"),
}

FOLD_BATCH_NORM = Exercise(
    id="fold_batch_norm",
    cases=_fold_cases,
    reference=fold_batch_norm,
    mistakes=flawed(_flawed_fold, _FOLD_FLAWS),
)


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
    yield Case("only positive values", low=float(near), high=float(far), bits=4)
    yield Case("only negative values", low=-float(far), high=-float(near), bits=4)
    yield Case("one value that is not 0", low=float(near), high=float(near), bits=4)
    yield Case("nothing but 0", low=0.0, high=0.0, bits=8)


def _flawed_grid(flaw: str, low: float, high: float, bits: int) -> tuple[float, float]:
    if flaw != "narrow":
        low, high = min(low, 0), max(high, 0)
    if low == high and flaw != "empty":
        return 1.0, 0
    scale = (high - low) / {"levels": 2**bits, "eight": 255}.get(flaw, 2**bits - 1)
    place = -low / scale
    places = {"sign": -round(place), "floor": math.floor(place), "fraction": place}
    return scale, places.get(flaw, round(place))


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
}

SCALE_AND_ZERO_POINT = Exercise(
    id="scale_and_zero_point",
    cases=_grid_cases,
    reference=scale_and_zero_point,
    mistakes=flawed(_flawed_grid, _GRID_FLAWS),
)


def _rounding_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, steps: list, zero_point: int, bits: int, scale: Any = None) -> Case:
        """`steps` stay clear of ties, and of the end codes, where the gradient is a convention."""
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


def _flawed_rounding(flaw: str, values: Tensor, scale: Any, zero_point: int, bits: int) -> Tensor:
    steps, top = values / scale, 2**bits - (flaw != "top")
    whole = {"floor": steps.floor(), "truncate": steps.trunc()}.get(flaw, steps.round())
    zero_point = 0 if flaw == "zero" else zero_point
    codes = (whole if flaw == "round" else steps + (whole - steps).detach()) + zero_point
    codes = codes if flaw == "unclamped" else codes.clamp(0, top)
    result = codes if flaw == "codes" else (codes - zero_point) * scale
    return values + (result - values).detach() if flaw == "everywhere" else result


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
}

FAKE_QUANTIZE = Exercise(
    id="fake_quantize",
    cases=_rounding_cases,
    reference=fake_quantize,
    adapter=WithGradients(0),
    mistakes=flawed(_flawed_rounding, _ROUNDING_FLAWS),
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
