import itertools
import math
from functools import partial

import numpy as np
import torch

from course_lib.ops import box_iou


def stopwatch(run, inputs, warmup, wait, clock, before=True, after=True, unit=1e3):
    times = []
    for item in [inputs[0]] * warmup + list(inputs):
        if before:
            wait()
        began = clock()
        run(item)
        if after:
            wait()
        times.append((clock() - began) * unit)
    return np.array(times[warmup:])


def never_settles(run, inputs, warmup, wait, clock):
    for _ in range(warmup):
        run(inputs[0])
    return stopwatch(run, inputs, 0, wait, clock, before=False)


def frontier(latencies, aps, beats=lambda a, b: a != b and a[0] <= b[0] and a[1] >= b[1]):
    points = list(zip(latencies.tolist(), aps.tolist(), strict=True))
    return [not any(beats(other, point) for other in points) for point in points]


def masks_by_loops(boxes, threshold, columns=lambda i, n: range(i + 1, n), bit=lambda j, n: 2**j):
    iou, n = box_iou(boxes, boxes), len(boxes)
    return [sum(bit(j, n) for j in columns(i, n) if iou[i, j] > threshold) for i in range(n)]


def masks_by_powers(boxes, threshold):
    above = torch.triu(box_iou(boxes, boxes) > threshold, 1)
    return (above * 2 ** torch.arange(len(boxes))).sum(1)


def sweep_by_asking(masks):
    kept = []
    for j in range(len(masks)):
        if all(masks[i] & 2**j == 0 for i in kept):
            kept.append(j)
    return torch.tensor(kept, dtype=torch.int64)


def sweep(masks, merge=int.__or__, test=lambda bits, i: bits & (1 << i)):
    bits, kept = 0, []
    for i in range(len(masks)):
        if not test(bits, i):
            kept.append(i)
            bits = merge(bits, masks[i])
    return kept


def fold(weight, gamma, beta, mean, variance, eps, spread=lambda v, e: (v + e) ** 0.5):
    deviation = spread(variance, eps)
    kernels = [w * g / d for w, g, d in zip(weight, gamma, deviation, strict=True)]
    return torch.stack(kernels), (0 - mean) / deviation * gamma + beta


def fold_by_broadcasting(weight, gamma, beta, mean, variance, eps):
    factor = gamma * (variance + eps).rsqrt()
    return weight * factor, beta - mean * factor


def grid(low, high, bits, whole=np.rint, extra=0, widen=True):
    values = [low, high, 0] if widen else [low, high]
    length, top = max(values) - min(values), (1 << bits) - 1 + extra
    return (length / top, whole(-min(values) * top / length)) if length else (1, 0)


class RoundStraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.floor(x + 0.5)

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def rounding(x, scale, zero, bits, whole=RoundStraightThrough.apply, extra=0):
    return scale * torch.clip(whole(x / scale), -zero, 2**bits - 1 + extra - zero)


def clamp_then_round(x, scale, zero, bits):
    inside = (x / scale).clamp(-zero, 2**bits - 1 - zero) * scale
    return inside + (torch.round(inside / scale) * scale - inside).detach()


def rounds_the_code(x, scale, zero, bits):
    codes = x / scale + zero
    return ((codes + (codes.round() - codes).detach()).clamp(0, 2**bits - 1) - zero) * scale


COPIES = [[2, 2, 12, 8], [2, 2, 12, 8]]


def warms_up_by_turns(run, inputs, warmup, wait, clock):
    for number in range(warmup):
        run(inputs[number % len(inputs)])
    return stopwatch(run, inputs, 0, wait, clock)


def ticking():
    """A clock that is not the device's."""
    return partial(next, (tick**2 * 1e-7 for tick in itertools.count()))


def frontier_above_0(latencies, aps):
    return torch.tensor(frontier(latencies, aps), dtype=torch.bool) & (aps > 0)


def grid_with_tolerance(low, high, bits):
    return (1, 0) if max(high, 0) - min(low, 0) < 1e-6 else grid(low, high, bits)


RIGHT = {
    "time_calls": [stopwatch, partial(stopwatch, before=False)],
    "pareto_frontier": [frontier],
    "suppression_masks": [masks_by_loops, masks_by_powers],
    "sweep_masks": [sweep_by_asking, sweep],
    "fold_batch_norm": [fold],
    "scale_and_zero_point": [grid],
    "fake_quantize": [
        rounding,
        clamp_then_round,
        lambda x, scale, *rest: rounding(x, scale + 1e-8, *rest),
    ],
    "break_class_shift": [
        lambda: ([[-40, -40, 0, 0], [-40, -40, 0, 0]], [0.9, 0.8], [0, 1]),
        lambda: ([[0, 0, 9, 9], [-10, -10, -1, -1]], [0.3, 0.8], [0, 1]),
        lambda: ([[0, 0, 10, 10], [-11, -11, -1, -1]], [5, 5], [98, 99]),
    ],
}

WRONG = {
    "time_calls": [
        ("does not wait for the device", partial(stopwatch, before=False, after=False)),
        ("times what is left of the warm-up", never_settles),
        ("skips the warm-up", lambda run, inputs, n, *rest: stopwatch(run, inputs, 0, *rest)),
        ("answers in seconds", partial(stopwatch, unit=1)),
        ("never restarts the clock", lambda *given: stopwatch(*given).cumsum()),
        ("reads a clock of its own", lambda *given: stopwatch(*given[:-1], ticking())),
        (
            "warms up more than asked",
            lambda run, inputs, n, *rest: stopwatch(run, inputs, max(1, n), *rest),
        ),
        ("warms up on other inputs", warms_up_by_turns),
        ("rounds the times", lambda *given: stopwatch(*given).round(2)),
    ],
    "pareto_frontier": [
        (
            "demands a win in both",
            partial(frontier, beats=lambda a, b: a[0] < b[0] and a[1] > b[1]),
        ),
        (
            "lets a detector beat itself",
            partial(frontier, beats=lambda a, b: a[0] <= b[0] and a[1] >= b[1]),
        ),
        (
            "lets equals beat each other",
            partial(frontier, beats=lambda a, b: a is not b and a[0] <= b[0] and a[1] >= b[1]),
        ),
        ("prefers high latency", lambda latencies, aps: frontier(-latencies, aps)),
        (
            "compares with a tolerance",
            lambda latencies, aps: frontier(latencies, aps.round(decimals=3)),
        ),
        ("assumes a range of figures", frontier_above_0),
    ],
    "suppression_masks": [
        ("sets a box's own bit", partial(masks_by_loops, columns=range)),
        ("packs the whole matrix", partial(masks_by_loops, columns=lambda i, n: range(n))),
        (
            "numbers the bits from the left",
            partial(masks_by_loops, bit=lambda j, n: 2 ** (n - j - 1)),
        ),
        ("suppresses at the threshold", lambda boxes, t: masks_by_loops(boxes, t - 1e-6)),
        ("has too few bits", partial(masks_by_loops, bit=lambda j, n: 1 << j % 32)),
        ("compares with a tolerance", lambda boxes, t: masks_by_loops(boxes, t + 1e-3)),
    ],
    "sweep_masks": [
        (
            "lets removed boxes suppress others",
            lambda masks: [j for j in range(len(masks)) if not any(m >> j & 1 for m in masks)],
        ),
        ("adds the masks", partial(sweep, merge=int.__add__)),
        ("remembers only the latest mask", partial(sweep, merge=lambda old, new: new)),
        ("tests with i and not with bit i", partial(sweep, test=int.__and__)),
        ("has too few bits", partial(sweep, merge=lambda old, new: (old | new) & 0xFFFFFFFF)),
        ("removes no box", partial(sweep, test=lambda bits, i: bits & (1 << i) == 1)),
    ],
    "fold_batch_norm": [
        ("divides by the variance", partial(fold, spread=lambda v, e: v + e)),
        ("adds eps after the root", partial(fold, spread=lambda v, e: v**0.5 + e)),
        ("scales along the kernel's columns", fold_by_broadcasting),
        ("forgets the mean", lambda w, g, b, m, v, e: fold(w, g, b, 0 * m, v, e)),
        ("always uses an eps of 1e-5", partial(fold, spread=lambda v, e: (v + 1e-5) ** 0.5)),
    ],
    "scale_and_zero_point": [
        (
            "mishandles a very small scale",
            lambda *given: (max(grid(*given)[0], 1e-8), grid(*given)[1]),
        ),
        ("counts the codes and not the gaps", partial(grid, extra=1)),
        ("does not widen the range to 0", partial(grid, widen=False)),
        ("rounds the zero point down", partial(grid, whole=math.floor)),
        ("leaves the zero point unrounded", partial(grid, whole=float)),
        ("mishandles a very small scale", grid_with_tolerance),
        ("assumes at most eight bits", partial(grid, whole=lambda place: min(255, round(place)))),
    ],
    "fake_quantize": [
        ("loses the gradient in the rounding", partial(rounding, whole=torch.round)),
        (
            "passes the gradient through the clamp",
            lambda x, *rest: x + (rounding(x, *rest) - x).detach(),
        ),
        ("allows one code too many", partial(rounding, extra=1)),
        ("adds the zero point before rounding", rounds_the_code),
        ("does not clamp", lambda x, s, z, bits: RoundStraightThrough.apply(x / s) * s),
        (
            "guards the scale with an epsilon or a clamp",
            lambda x, scale, *rest: rounding(x, torch.as_tensor(scale).clamp(min=1e-5), *rest),
        ),
        ("always clamps at 255", lambda x, scale, zero, bits: rounding(x, scale, zero, 8)),
    ],
    "break_class_shift": [
        ("offers a box that is not valid", lambda: ([[5, 5, 1, 1]], [0.9], [0])),
        ("offers labels outside the contract", lambda: (COPIES, [0.9, 0.8], [0, 0.01])),
        ("tries a single class", lambda: (COPIES, [0.9, 0.8], [1, 1])),
        ("tries boxes inside the picture", lambda: (COPIES, [0.9, 0.8], [0, 1])),
        ("tries boxes that still end up apart", lambda: ([[-2, -2, 9, 9]] * 2, [0.9, 0.8], [0, 1])),
    ],
}
