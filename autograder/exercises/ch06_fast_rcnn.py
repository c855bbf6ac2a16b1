"""Chapter 6: RoI Pool, RoI Align, labelling regions, and Fast R-CNN's loss."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from autograder.checks.comparing import as_array, as_parts, show
from autograder.checks.draws import Draw
from autograder.checks.exercise import Case, Data, Exercise, Function, Mistake, Wrong, flawed
from autograder.checks.gradients import SeveralLosses, WithGradients, cut_off
from course_lib import ops
from course_lib.detectors.fast_rcnn import multitask_loss
from course_lib.ops import IGNORED, NEGATIVE
from course_lib.ops.roi import bilinear_sample, pool_bins
from course_lib.ops.sampling import label_regions


# Bins come in twos and fours, so that every cut is exact in floating point however it is computed.
def _bin_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, edges: list[tuple[float, float]], bins: int, cells: int = 30) -> Case:
        starts, ends = torch.tensor(edges, dtype=torch.float32).T
        return Case(name, starts=starts.clone(), ends=ends.clone(), bins=bins, cells=cells)

    at = 2 * draw.integer(1, 5)
    yield case("whole cells that divide evenly", [(at, at + 5)], 2)
    yield case("whole cells that do not divide evenly", [(at, at + 4)], 2)
    yield case("edges between cells", [(at + 0.7, at + 3.8), (at + 0.2, at + 7.3)], 2)
    yield case("edges exactly half-way", [(at + 0.5, at + 6.5)], 2)
    yield case("fewer cells than bins", [(at + 0.1, at + 1.2), (at + 0.1, at + 0.3)], 4)
    yield case("an RoI that runs off the map", [(at, at + 7), (-3, 4)], 4, cells=at + 3)
    yield case("three RoIs", [(at - 1.3, at + 9.1), (0.4, 6.6), (at + 2.9, at + 5.2)], 4)
    yield case("an RoI that starts at 0", [(0, at + 1)], 2)
    yield case("an RoI that ends before it starts", [(at + 2, at)], 2)


def _flawed_bins(
    flaw: str, starts: Tensor, ends: Tensor, bins: int, cells: int
) -> tuple[Tensor, Tensor]:
    edges = torch.stack([starts, ends])[..., None]
    nearest = (edges.abs() + 0.5).floor() * edges.sign()
    start, end = {"truncates": edges.trunc(), "even": edges.round()}.get(flaw, nearest)
    length = (end - start + (flaw != "exclusive")).clamp(min=1)
    cuts = start + torch.arange(bins + 1) * length / bins
    first = cuts[:, :-1].floor().long()
    after = (cuts[:, 1:].floor() if flaw == "disjoint" else cuts[:, 1:].ceil()).long()
    if flaw == "unclamped":
        return first, after
    limit = cells - (flaw == "short")
    return first.clamp(0, limit), after.clamp(0, limit)


_BIN_FLAWS = {
    "truncates": (
        "truncates the edges",
        "That is what cutting off the fraction gives. Which cell is nearest to 2.7?",
    ),
    "even": (
        "rounds halves to even",
        "`round` sends 2.5 to 2 and 3.5 to 4, in Python and in PyTorch. "
        "What do you get if you add 0.5 to the magnitude and then round down?",
    ),
    "exclusive": (
        "leaves out the last cell",
        "Your RoI is one cell short. How many cells are there from 2 to 5, if both belong?",
    ),
    "disjoint": (
        "rounds both ends of a bin down",
        "Your bins never share a cell, so a short RoI gets empty ones. "
        "Which way must a bin's end be rounded to widen it?",
    ),
    "unclamped": (
        "lets bins leave the map",
        "Some of your cells do not exist. What would a slice from -3 pick?",
    ),
    "short": (
        "clamps to the last cell",
        "You clamp to `cells - 1`. What is the cell *after* the last, for a bin at the map's end?",
    ),
}

POOL_BINS = Exercise(
    id="pool_bins",
    cases=_bin_cases,
    reference=pool_bins,
    mistakes=flawed(_flawed_bins, _BIN_FLAWS),
)


def _maps(draw: Draw, images: int, channels: int) -> Tensor:
    """Maps 4 high and 6 wide whose values all differ."""
    return draw.order(images * channels * 24).float().view(images, channels, 4, 6)


def _region_cases(draw: Draw) -> Iterator[tuple[str, Tensor, Tensor, int, float]]:
    """Maps, RoIs inside them, the output's size and the scale."""

    def rois(stride: int, *rows: Sequence[float]) -> Tensor:
        return torch.tensor(rows).reshape(-1, 5) * torch.tensor([1.0, *[stride] * 4])

    nudge = draw.integer(1, 3) / 8
    whole, between = (0, 1, 0, 4, 3), (0, 1.625 + nudge, 0.625, 5 + nudge, 3.25)
    yield "whole cells at stride 1", _maps(draw, 1, 1), rois(1, whole), 2, 1.0
    yield "edges between cells at stride 8", _maps(draw, 1, 1), rois(8, between), 2, 1 / 8
    yield "two channels at stride 16", _maps(draw, 1, 2), rois(16, between), 2, 1 / 16
    mixed = rois(8, (1, *whole[1:]), between, (1, 0.75, 1.25, 3.125, 2.75))
    yield "RoIs from two images", _maps(draw, 2, 1), mixed, 2, 1 / 8
    yield "more bins than cells", _maps(draw, 1, 1), rois(4, (0, 2.25, 1, 4, 2.25)), 4, 1 / 4
    yield "no RoIs", _maps(draw, 1, 3), rois(8), 2, 1 / 8


def _pool_cases(draw: Draw) -> Iterator[Case]:
    for name, maps, boxes, size, scale in _region_cases(draw):
        yield Case(name, input=maps, boxes=boxes, output_size=size, spatial_scale=scale)
    over = torch.tensor([[0.0, 32, 8, 72, 16]])
    below_zero = -1 - _maps(draw, 1, 1)
    yield Case("an empty bin", input=below_zero, boxes=over, output_size=2, spatial_scale=1 / 8)


def _region_mistakes(right: Function) -> tuple[Mistake, ...]:
    """What can go wrong on the way from a row of `boxes` to a place on a map."""
    return (
        Mistake(
            "ignores the stride",
            "You read far beyond the map, as if the RoI's pixels were cells. "
            "`spatial_scale` is 1 / stride: what must you do with it to get cells?",
            lambda maps, boxes, size, scale, *rest: right(maps, boxes, size, 1.0, *rest),
        ),
        Mistake(
            "ignores the batch index",
            "Every RoI has been read from the first image. What is the first number in its row?",
            lambda maps, boxes, *rest: right(maps[:1].expand_as(maps), boxes, *rest),
        ),
        Mistake(
            "swaps x and y",
            "You use x for the rows. A map is (C, H, W): which coordinate runs along H?",
            lambda maps, boxes, *rest: right(maps, boxes[:, [0, 2, 1, 4, 3]], *rest),
        ),
        Mistake(
            "fails with no RoIs",
            "There may be no RoIs. Can you start from a tensor of zeros of the right shape?",
            lambda maps, boxes, *rest: torch.cat([right(maps, b[None], *rest) for b in boxes]),
        ),
    )


def _average_pool(maps: Tensor, boxes: Tensor, size: int, scale: float) -> Tensor:
    cells = torch.eye(maps[0, 0].numel()).view(1, -1, *maps.shape[2:]).expand(len(maps), -1, -1, -1)
    members = ops.roi_pool(cells, boxes, size, scale)  # (K, H * W, size, size): 1 inside the bin
    totals = torch.einsum("kpij,kcp->kcij", members, maps.flatten(2)[boxes[:, 0].long()])
    return totals / members.sum(dim=1, keepdim=True).clamp(min=1)


def _no_empty_bins(maps: Tensor, boxes: Tensor, size: int, scale: float) -> Tensor:
    if (ops.roi_pool(torch.ones_like(maps), boxes, size, scale) == 0).any():
        raise IndexError("the maximum of nothing")
    return ops.roi_pool(maps, boxes, size, scale)


ROI_POOL = Exercise(
    id="roi_pool",
    cases=_pool_cases,
    reference=ops.roi_pool,
    helpers={"pool_bins": pool_bins},
    mistakes=(
        *_region_mistakes(ops.roi_pool),
        Mistake(
            "averages the bin",
            "That is each bin's mean. Which value of a bin does RoI Pool keep?",
            _average_pool,
        ),
        Mistake(
            "takes one maximum for all channels",
            "All your channels are equal. Over which two axes should the maximum run?",
            lambda maps, *rest: ops.roi_pool(maps.amax(1, keepdim=True).expand_as(maps), *rest),
        ),
        Mistake(
            "fails on an empty bin",
            "A bin outside the map has no cells to take a maximum of. What should it hold?",
            _no_empty_bins,
        ),
    ),
)


def bilinear_grid(feature: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """`bilinear_sample` for one (C, H, W) map, at (Y,) and (X,) coordinates."""
    return bilinear_sample(feature[None], torch.tensor([0]), ys[None], xs[None])[0]


def _grid_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, ys: list[float], xs: list[float], channels: int = 1) -> Case:
        feature = _maps(draw, 1, channels)[0]
        return Case(name, feature=feature, ys=torch.tensor(ys), xs=torch.tensor(xs))

    y, x = draw.integer(0, 2), draw.integer(0, 2)
    yield case("one point between four cells", [y + 0.25], [x + 0.6])
    yield case("points exactly on cells", [float(y)], [x + 1.0, 0])
    yield case("two rows, three columns and two channels", [2.3, 0.8], [0.1, x + 0.7, 2.4], 2)
    yield case("the last row and column", [3.0], [5.0, x + 0.2])
    yield case("points outside the map", [-0.4, 3.3], [5.5, -0.25])
    yield case("a point just above the map", [-0.3], [x + 0.5])
    yield case("a point more than a cell past the map", [y + 4.5], [x + 6.5])
    yield case("a point between the last two rows and columns", [2.25], [4.4])


def _flawed_grid(flaw: str, feature: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    for axis, points in (1, ys), (2, xs):
        last = feature.shape[axis] - 1
        at = points if flaw == "outside" else points.clamp(0, last)
        low = at.floor().long()
        high = low + 1 if flaw == "edge" else (low + 1).clamp(max=last)
        far = {"nearest": at.round() - low, "swapped": 1 - (at - low)}.get(flaw, at - low)
        lines = feature.transpose(axis, 2)
        feature = (lines[..., low] * (1 - far) + lines[..., high] * far).transpose(axis, 2)
    return feature


_GRID_FLAWS = {
    "nearest": (
        "takes the nearest cell",
        "That is the nearest cell's value. What share should its neighbours have?",
    ),
    "swapped": (
        "gives the far cell the larger weight",
        "Your weights are the wrong way round. At x = 2.1, which cell should count for 0.9?",
    ),
    "edge": (
        "reads past the last cell",
        "A point on the last row has no row below it, even at weight 0. Which index needs a clamp?",
    ),
    "outside": (
        "wraps round at the border",
        "A point left of the map has read index -1, which is the far side. "
        "Where should the point be moved before anything else?",
    ),
}

BILINEAR_GRID = Exercise(
    id="bilinear_grid",
    cases=_grid_cases,
    reference=bilinear_grid,
    shortcuts=("bilinear_sample", "_bilinear_interpolate"),
    mistakes=(
        *flawed(_flawed_grid, _GRID_FLAWS),
        Mistake(
            "swaps x and y",
            "You use x for the rows. A map is (C, H, W): which coordinate runs along H?",
            lambda feature, ys, xs: bilinear_grid(feature.mT, ys, xs),
        ),
    ),
)


def _align_cases(draw: Draw) -> Iterator[Case]:
    def case(
        name: str, maps: Tensor, boxes: Tensor, size: int, scale: float, ratio: int, aligned: bool
    ) -> Case:
        return Case(
            name,
            input=maps,
            boxes=boxes,
            output_size=size,
            spatial_scale=scale,
            sampling_ratio=ratio,
            aligned=aligned,
        )

    ramp = 10 * torch.arange(4.0).view(1, 1, 4, 1) + torch.arange(6.0)
    box = torch.tensor([[0, 10 + draw.integer(0, 3), 7, 35, 21.0]])
    yield case("a fractional box on a ramp", ramp, box, 2, 1 / 8, 1, True)
    yield case("the same, not aligned", ramp, box, 2, 1 / 8, 1, False)
    yield case("three samples along a bin", _maps(draw, 1, 1), box, 2, 1 / 8, 3, True)
    for row in _region_cases(draw):
        yield case(*row, 2, True)


def _flawed_align(
    flaw: str, maps: Tensor, boxes: Tensor, size: int, scale: float, ratio: int, aligned: bool
) -> Tensor:
    shift = {"never": 0, "always": 0.5, "pixel": 0.5 * scale * aligned}.get(flaw, 0.5 * aligned)
    edges = (boxes[:, 1:] * scale).round() if flaw == "rounds" else boxes[:, 1:] * scale
    x1, y1, x2, y2 = (edges - shift).T[..., None]
    ratio = 1 if flaw == "one" else ratio
    steps = (torch.arange(size * ratio) + (0 if flaw == "corners" else 0.5)) / (size * ratio)
    ys, xs = y1 + steps * (y2 - y1), x1 + steps * (x2 - x1)
    samples = bilinear_sample(maps, boxes[:, 0].long(), ys, xs)
    return F.max_pool2d(samples, ratio) if flaw == "max" else F.avg_pool2d(samples, ratio)


_ALIGN_FLAWS = {
    "rounds": (
        "rounds the RoI",
        "That is the result for an RoI moved to whole cells. What is RoI Align there to avoid?",
    ),
    "never": (
        "leaves out the half-cell shift",
        "Your samples are half a cell too far right and down. Cell 0 covers 0 to 1: at which "
        "coordinate does `bilinear_grid` find its centre?",
    ),
    "always": (
        "shifts when not aligned",
        "You move the RoI half a cell whatever the last argument says. When should it move?",
    ),
    "pixel": (
        "shifts by half a pixel",
        "You subtract 0.5 before scaling, which is half a pixel. In which unit is the shift?",
    ),
    "corners": (
        "samples at the corners",
        "Your first sample sits on the RoI's edge. Where in its own small square should it sit?",
    ),
    "one": (
        "takes one sample in each bin",
        "That is the value at each bin's centre. How many samples does `sampling_ratio` ask for?",
    ),
    "max": (
        "takes the largest sample",
        "That is the maximum of each bin's samples. How does the docstring combine them?",
    ),
}

ROI_ALIGN = Exercise(
    id="roi_align",
    cases=_align_cases,
    reference=ops.roi_align,
    helpers={"bilinear_grid": bilinear_grid},
    # An answer that reads the wrong place finds the map's edge there, as `bilinear_grid` does.
    mistakes=(*_region_mistakes(partial(_flawed_align, "")), *flawed(_flawed_align, _ALIGN_FLAWS)),
)


def _label_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, columns: list[list[float]], low: float = 0.1, high: float = 0.5) -> Case:
        iou = torch.tensor(columns)[draw.order(len(columns))].T.contiguous()
        return Case(name, iou=iou, low=low, high=high)

    good, fair, poor = (draw.integer(*ends) / 100 for ends in ((60, 90), (20, 40), (1, 9)))
    yield case("one object and one region of each kind", [[good], [fair], [poor]])
    yield case("two objects", [[0.55, good], [good, poor], [poor, fair], [0, poor]])
    yield case("IoUs exactly at the thresholds", [[0.5], [0.25], [poor]], low=0.25)
    yield case("a low threshold of 0", [[0, 0], [poor, 0], [0, good]], low=0.0)
    yield case("two objects that tie", [[0, good, good], [fair, 0, 0]])
    batch = torch.tensor([[[good, poor, 0], [fair, 0, fair]], [[0, 0, fair], [poor, good, 0]]])
    yield Case("a batch of two images", iou=batch, low=0.1, high=0.5)


def _flawed_labels(flaw: str, iou: Tensor, low: float, high: float) -> Tensor:
    best, index = iou.max(dim={"axis": -1, "batch": 0}.get(flaw, -2))
    middle, bottom = {"anchors": (IGNORED, NEGATIVE), "none": (NEGATIVE, NEGATIVE)}.get(
        flaw, (NEGATIVE, IGNORED)
    )
    reaches = torch.gt if flaw == ">" else torch.ge
    rest = torch.where(reaches(best, low), middle, bottom)
    if flaw == "zero":
        rest = rest.masked_fill(rest == NEGATIVE, 0)
    return torch.where(reaches(best, high), index, rest)


_LABEL_FLAWS = {
    "axis": (
        "takes the maximum on the wrong axis",
        "You have one result for each object. Which axis of `iou` should the maximum remove?",
    ),
    "batch": (
        "takes the maximum over the batch",
        "With a batch, axis 0 is the images. How do you name the objects' axis from the end?",
    ),
    "anchors": (
        "uses the anchors' rule",
        "That is chapter 4's rule, which ignores the middle band. Which regions are too easy to "
        "be worth learning from?",
    ),
    "none": (
        "treats ignored regions as background",
        "Everything below `high` has become NEGATIVE. What does `low` decide?",
    ),
    "zero": (
        "writes 0 for background",
        "Your background regions are 0, but 0 is the first object. What marks background?",
    ),
    ">": (
        "excludes the thresholds",
        "That is what `>` gives. On which side does an IoU exactly at a threshold fall?",
    ),
}

LABEL_REGIONS = Exercise(
    id="label_regions",
    cases=_label_cases,
    reference=label_regions,
    mistakes=flawed(_flawed_labels, _LABEL_FLAWS),
)


def _smooth_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, low: float, high: float, beta: float) -> Case:
        targets = draw.uniform(2, low=-1, high=1)
        errors = draw.uniform(2, low=low, high=high) * torch.tensor([1, -1])
        return Case(name, inputs=targets + errors, targets=targets, beta=beta)

    yield case("small errors", 0.2, 0.9, 1.0)
    yield case("large errors", 1.2, 4, 1.0)
    yield case("small errors with beta 2", 1.1, 1.9, 2.0)
    yield case("errors either side of a small beta", 0.15, 0.45, 0.3)
    yield case("large errors with a small beta", 0.3, 0.9, 0.2)
    yield case("beta 0", 0.2, 2, 0.0)
    yield case("no error", 0, 0, 0.5)
    rows = draw.uniform(2, 2, 4, low=-2, high=2)
    yield Case("rows of four offsets", inputs=rows[0], targets=rows[1], beta=1.0)
    yield Case("nothing to compare", inputs=torch.zeros(0, 4), targets=torch.zeros(0, 4), beta=1.0)


def _flawed_smooth(flaw: str, inputs: Tensor, targets: Tensor, beta: float) -> Tensor:
    error = inputs - targets if flaw == "signed" else (inputs - targets).abs()
    if beta == 0 and flaw not in ("zero", "offset", "ignored"):
        return error
    beta = 1 if flaw == "ignored" else beta
    bowl = error**2 / (2 if flaw == "bowl" or (beta == 0 and flaw != "zero") else 2 * beta)
    return torch.where(error < beta, bowl, error - (0.5 if flaw == "offset" else beta / 2))


_SMOOTH_FLAWS = {
    "bowl": (
        "breaks at beta: the square is not divided by it",
        "Your quadratic piece is e² / 2 whatever beta is. Do the two pieces meet at e = beta?",
    ),
    "offset": (
        "breaks at beta: the line is lowered by a half",
        "Your linear piece is |e| − 0.5 whatever beta is. Do the two pieces meet at e = beta?",
    ),
    "ignored": (
        "ignores beta",
        "That is the loss for beta = 1. In which three places does beta appear?",
    ),
    "signed": (
        "forgets the absolute value",
        "A large negative error has been squared. Which piece should an error of -3 fall in?",
    ),
    "zero": (
        "divides by a beta of 0",
        "`torch.where` computes both pieces, and the division by 0 in the unused one turns the "
        "gradient to NaN. Can you deal with beta = 0 before it?",
    ),
}

SMOOTH_L1_LOSS = Exercise(
    id="smooth_l1_loss",
    cases=_smooth_cases,
    reference=ops.smooth_l1_loss,
    adapter=WithGradients(0),
    mistakes=(
        *flawed(_flawed_smooth, _SMOOTH_FLAWS),
        cut_off(ops.smooth_l1_loss),
        Mistake(
            "averages the losses",
            "That is the mean, and the caller still has to mask. What shape should you return?",
            lambda *given: ops.smooth_l1_loss(*given).mean(),
        ),
    ),
)


def _multitask_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, labels: list[int], beta: float = 1.0) -> Case:
        count = len(labels)
        return Case(
            name,
            logits=draw.uniform(count, 3, low=-2, high=2),
            offsets=draw.uniform(count, 2, 4, low=-1, high=1),
            labels=torch.tensor(labels),
            targets=draw.uniform(count, 4, low=-1, high=1),
            beta=beta,
        )

    yield case("one region of class 0", [0])
    yield case("one region of the last class", [1])
    yield case("objects among background", [2, 1, 2, 0, 2])
    yield case("only background", [2, 2])
    yield case("ignored regions", [IGNORED, 1, 2, IGNORED, 0])
    yield case("a beta other than 1", [1, 0], beta=0.25)
    yield case("every region ignored", [IGNORED, IGNORED])


def _flawed_multitask(
    flaw: str, logits: Tensor, offsets: Tensor, labels: Tensor, targets: Tensor, beta: float
) -> tuple[Tensor, Tensor]:
    classes = offsets.shape[1]
    if flaw == "ignored":
        labels = labels.masked_fill(labels == IGNORED, classes)
    used = labels != IGNORED
    has_object = used & (labels < classes)
    regressed = {"background": used, "class 0": has_object & (labels > 0)}.get(flaw, has_object)
    errors = ops.smooth_l1_loss(offsets, targets[:, None], 1.0 if flaw == "beta" else beta)
    own = errors[torch.arange(len(labels)), labels.clamp(0, classes - 1)]
    rows = errors.sum(dim=1) if flaw == "all classes" else own
    scores = logits.softmax(dim=1) if flaw == "softmax" else logits
    class_loss = F.cross_entropy(scores, labels, ignore_index=IGNORED, reduction="sum")
    count = len(labels) if flaw == "all rows" else max(flaw != "unguarded", int(used.sum()))
    box_count = max(1, int(has_object.sum())) if flaw == "objects" else count
    return class_loss / count, rows[regressed].sum() / box_count


_MULTITASK_FLAWS = {
    "background": (
        "regresses background",
        "Background regions add to your box loss. Which box should such a region move towards?",
    ),
    "class 0": (
        "takes class 0 for background",
        "Class 0 gets no box loss, as in the paper's numbering. Which label is background here?",
    ),
    "all classes": (
        "regresses every class's box",
        "All K boxes of a region are pulled to the target. Which one should be?",
    ),
    "ignored": (
        "treats ignored regions as background",
        "Ignored regions have been trained as background. What part should they take?",
    ),
    "all rows": (
        "counts ignored regions in the divisor",
        "You divide by N. Should adding an ignored region change the loss?",
    ),
    "objects": (
        "divides the box loss by the objects",
        "Your box loss is a mean over the regions with an object. What divides both terms?",
    ),
    "softmax": (
        "applies the softmax twice",
        "`F.cross_entropy` takes logits, and applies the softmax itself. What are you giving it?",
    ),
    "beta": (
        "does not pass beta on",
        "That is the box loss for beta = 1. What is the third argument of `smooth_l1_loss`?",
    ),
    "unguarded": (
        "divides by no regions",
        "When every region is ignored, you divide 0 by 0. What should the divisor be then?",
    ),
}

MULTITASK_LOSS = Exercise(
    id="multitask_loss",
    cases=_multitask_cases,
    reference=multitask_loss,
    helpers={"smooth_l1_loss": ops.smooth_l1_loss},
    adapter=SeveralLosses(0, 1),
    mistakes=(*flawed(_flawed_multitask, _MULTITASK_FLAWS), cut_off(multitask_loss)),
)


def suspect_interpolate(values: Sequence[float], x: float) -> float:
    """Read a row of values at 0 <= x <= len(values) - 1 by linear interpolation. Or does it?"""
    left, right = math.floor(x), math.ceil(x)
    return values[left] * (right - x) + values[right] * (x - left)


_OUTSIDE = Mistake(
    "offers a point outside the row",
    "Any function can be fooled by input that breaks its contract. Can you stay inside the row?",
)
_BETWEEN = Mistake(
    "tries a point between two cells",
    "Between two cells the weights add up to 1, and all is well. Do they always?",
)
_ZERO = Mistake(
    "tries a cell that holds 0",
    "Close! Both weights are 0 here, but so is the right answer. What if the cell held more?",
)


def _judge_counterexample(case: Case, answer: Data) -> None:
    values, point = (as_array(part, "each part").astype(float) for part in as_parts(answer, 2))
    if values.ndim != 1 or point.size != 1 or not np.isfinite(values).all():
        raise Wrong(f"expected a list of finite numbers and one number, got {show(answer)}")
    x = point.item()
    if not 0 <= x <= len(values) - 1:
        raise Wrong(f"x = {show(x)} is not in a row of {len(values)} values", _OUTSIDE)
    right = float(np.interp(x, np.arange(len(values)), values))
    if np.isclose(suspect_interpolate(values.tolist(), x), right) or not x.is_integer():
        text = f"suspect_interpolate gives {show(right)}, which is right"
        raise Wrong(text, _ZERO if x.is_integer() else _BETWEEN)


BREAK_INTERPOLATION = Exercise(
    id="break_interpolation",
    cases=lambda draw: [Case("your row and point")],
    judge=_judge_counterexample,
    mistakes=(_OUTSIDE, _BETWEEN, _ZERO),
)

EXERCISES = (
    POOL_BINS,
    ROI_POOL,
    BILINEAR_GRID,
    ROI_ALIGN,
    LABEL_REGIONS,
    SMOOTH_L1_LOSS,
    MULTITASK_LOSS,
    BREAK_INTERPOLATION,
)
