"""Chapter 13: the targets of FCOS, and the heatmaps of CenterNet."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from autograder.checks.comparing import as_array, as_parts, show
from autograder.checks.draws import Draw
from autograder.checks.exercise import Case, Data, Exercise, Mistake, Wrong, flawed
from autograder.checks.finite import must_stay_finite
from autograder.checks.gradients import WithGradients, cut_off
from course_lib.detectors import centernet, fcos


def _distance_cases(draw: Draw) -> Iterator[Case]:
    point, box = draw.place((1, 2, 0, 0), (0, 0, 8, 13)).split(1)
    yield Case("a point inside its box", points=point[:, :2], boxes=box)
    point, box = draw.place((11, 2, 0, 0), (0, 0, 8, 13)).split(1)
    yield Case("a point outside its box", points=point[:, :2], boxes=box)
    points = draw.boxes(3)[:, :2] + 0.5
    yield Case("three points, each with its box", points=points, boxes=draw.boxes(3))
    yield Case("three points against two boxes", points=points, boxes=draw.boxes(2)[:, None])
    yield Case("a batch of two images", points=points, boxes=draw.boxes(4).view(2, 2, 1, 4))
    yield Case("no boxes", points=points, boxes=torch.zeros(0, 1, 4))
    grid = draw.boxes(6)[:, :2].reshape(2, 3, 2)
    yield Case("a grid of points against one box", points=grid, boxes=draw.boxes(1))


def _flawed_distances(flaw: str, points: Tensor, boxes: Tensor) -> Tensor:
    distances = fcos.box_distances(points.flip(-1) if flaw == "y, x" else points, boxes)
    return {
        "order": distances[..., [0, 2, 1, 3]],
        "sign": distances * torch.tensor([1, 1, -1, -1]),
        "abs": distances.abs(),
        "strides": distances / 8,
    }.get(flaw, distances)


BOX_DISTANCES = Exercise(
    id="box_distances",
    cases=_distance_cases,
    reference=fcos.box_distances,
    mistakes=flawed(
        _flawed_distances,
        {
            "order": (
                "puts the sides in the wrong order",
                "That is (left, right, top, bottom). In which order do a box's own sides come?",
            ),
            "y, x": ("reads a point as (y, x)", "You swap x and y. Which comes first in a point?"),
            "sign": (
                "subtracts the far sides the wrong way",
                "Your right and bottom distances have the wrong sign. "
                "For a point inside, which is larger, x or x2?",
            ),
            "abs": (
                "takes absolute distances",
                "Your distances are positive even outside the box. "
                "How could the next step then tell inside from outside?",
            ),
            "strides": (
                "measures in strides",
                "Your distances are divided by a stride of 8. Which unit is asked for?",
            ),
        },
    ),
)


def _candidate_cases(draw: Draw) -> Iterator[Case]:
    unit = draw.integer(2, 9)

    def case(name: str, *rows: tuple[int, int, int, int]) -> Case:
        distances = unit * torch.tensor([rows]).float()
        ranges = unit * torch.tensor([[4.0, 8]] * len(rows))
        return Case(name, distances=distances, ranges=ranges)

    yield case(
        "each side in turn is the furthest", (6, 1, 2, 3), (1, 6, 3, 2), (3, 2, 6, 1), (2, 3, 1, 6)
    )
    yield case("an object too large for the level", (2, 1, 9, 3), (5, 12, 6, 7))
    yield case("an object too small for the level", (3, 1, 3, 2))
    yield case("points outside", (-1, 2, 6, 3), (2, -1, 3, 6), (6, 2, -1, 3), (2, 6, 3, -1))
    yield case("a point on the edge", (0, 2, 6, 3))
    yield case("reaches on both limits", (4, 1, 2, 3), (1, 2, 3, 8))
    ranges = torch.tensor([[0, 16], [16, 32], [32, math.inf]])
    distances = draw.uniform(2, 4, 3, 4, low=-0.1) * torch.tensor([[20], [40], [50]]) + 0.003
    yield Case("two objects and three levels", distances=distances[0, :2], ranges=ranges)
    yield Case("a batch of two images", distances=distances, ranges=ranges)
    yield Case("no objects", distances=torch.zeros(0, 3, 4), ranges=ranges)


def _flawed_candidates(flaw: str, distances: Tensor, ranges: Tensor) -> Tensor:
    nearest, (least, greatest) = distances.amin(dim=-1), ranges.T
    inside = {"outside": nearest > -math.inf, "edge": nearest >= 0}.get(flaw, nearest > 0)
    sides = distances[..., :2] + distances[..., 2:]
    reach = (sides if flaw == "size" else distances).amax(dim=-1)
    return inside & {
        "no range": inside,
        "no floor": reach <= greatest,
        "strict": (reach > least) & (reach < greatest),
        "open floor": (reach > least) & (reach <= greatest),
        "open ceiling": (reach >= least) & (reach < greatest),
    }.get(flaw, (reach >= least) & (reach <= greatest))


CANDIDATE_POINTS = Exercise(
    id="candidate_points",
    cases=_candidate_cases,
    reference=fcos.candidate_points,
    mistakes=flawed(
        _flawed_candidates,
        {
            "outside": (
                "accepts points outside the box",
                "You test only the reach. What is true of the smallest distance of a point inside?",
            ),
            "edge": (
                "accepts a point on the edge",
                "You accept a distance of 0. Is a point on the edge inside the box?",
            ),
            "no range": (
                "ignores the level's range",
                "You accept every point inside, on any level. What is `ranges` for?",
            ),
            "no floor": (
                "ignores the lower limit",
                "You let a coarse level take small objects too. What is `ranges[:, 0]` for?",
            ),
            "strict": (
                "leaves out the ends of the range",
                "A reach exactly on a limit gets no level from you. Are the ends in the range?",
            ),
            "open floor": (
                "leaves out the lower end of the range",
                "You refuse a reach exactly on the lower limit. Which ends are in the range?",
            ),
            "open ceiling": (
                "leaves out the upper end of the range",
                "You refuse a reach exactly on the upper limit. Which ends are in the range?",
            ),
            "size": (
                "tests the box's size and not the point's reach",
                "You compare the box's longer side with the range. How is a point's reach defined?",
            ),
        },
    ),
)


def _smallest_cases(draw: Draw) -> Iterator[Case]:
    small, medium, large = sorted(draw.distinct(3, 20, 900))

    def case(name: str, candidates: list, areas: list) -> Case:
        return Case(
            name, candidates=torch.tensor(candidates) > 0, areas=torch.tensor(areas).float()
        )

    yield case("nested boxes, the small one first", [[0, 1, 0], [1, 1, 1]], [small, large])
    yield case("nested boxes, the large one first", [[1, 1, 1], [0, 1, 0]], [large, small])
    rows = [[1, 1, 0, 0], [0, 1, 1, 0], [1, 1, 1, 0]]
    yield case("three boxes and a point in none", rows, [medium, small, large])
    yield case("equal areas", [[1, 0, 0], [1, 1, 0]], [medium, medium])
    yield case("an unused slot with no area", [[1, 0, 1], [0, 0, 0]], [large, 0])
    areas = [[large, medium, small], [small, large, medium]]
    yield case("a batch of two images", [rows, rows[::-1]], areas)


def _flawed_smallest(flaw: str, candidates: Tensor, areas: Tensor) -> Tensor:
    if flaw == "product":
        return torch.where(
            candidates.any(dim=-2), (candidates * areas[..., None]).argmin(dim=-2), -1
        )
    costs = {"first": torch.ones_like(areas), "largest": -areas}.get(flaw, areas)
    matches = fcos.match_smallest(candidates, costs)
    return matches.clamp(min=0) if flaw == "no background" else matches


MATCH_SMALLEST = Exercise(
    id="match_smallest",
    cases=_smallest_cases,
    reference=fcos.match_smallest,
    mistakes=flawed(
        _flawed_smallest,
        {
            "first": (
                "chooses the first box",
                "You take the first box that holds the point. Should the order of labels matter?",
            ),
            "largest": (
                "chooses the largest box",
                "You take the largest box. Which points would a small box inside it have left?",
            ),
            "product": (
                "masks the areas with zero",
                "That is what `candidates * areas` gives: a box that is no candidate has area 0, "
                "and wins. Which value can never be the smallest?",
            ),
            "no background": (
                "gives background points to box 0",
                "A point with no candidate gets box 0 from you. What should it get?",
            ),
        },
    ),
)


def _centerness_cases(draw: Draw) -> Iterator[Case]:
    unit = draw.integer(1, 9)
    yield Case("off centre along x", distances=unit * torch.tensor([[1.0, 2, 4, 2]]))
    yield Case("off centre along y", distances=unit * torch.tensor([[3.0, 9, 3, 1]]))
    yield Case("the centre of a wide box", distances=unit * torch.tensor([[7.0, 2, 7, 2]]))
    yield Case("three points", distances=draw.uniform(3, 4, low=0.5, high=30))
    yield Case("a batch of two images", distances=draw.uniform(2, 3, 4, low=0.5, high=30))
    yield Case("no points", distances=torch.zeros(0, 4))


def _flawed_centerness(flaw: str, distances: Tensor) -> Tensor:
    if flaw == "all four":
        return (distances.amin(dim=-1) / distances.amax(dim=-1)).sqrt()
    if flaw == "no min":
        return (distances[..., :2] / distances[..., 2:]).prod(dim=-1).sqrt()
    value = fcos.centerness(distances[..., [0, 2, 1, 3]] if flaw == "pairs" else distances)
    return value.square() if flaw == "no root" else value


CENTERNESS = Exercise(
    id="centerness",
    cases=_centerness_cases,
    reference=fcos.centerness,
    mistakes=flawed(
        _flawed_centerness,
        {
            "no root": (
                "leaves out the square root",
                "That is the product of the two ratios. What makes it a geometric mean?",
            ),
            "pairs": (
                "pairs the wrong sides",
                "You compare left with top, and right with bottom. Which column is opposite left?",
            ),
            "all four": (
                "compares all four distances at once",
                "That is the smallest distance over the largest. Should the centre of a wide box "
                "score less than 1?",
            ),
            "no min": (
                "always divides left by right",
                "Your ratios can be above 1. Which of two opposite distances goes on top?",
            ),
        },
    ),
)


def _heatmap_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, cells: list, labels: list, shape: tuple[int, int, int]) -> Case:
        sigmas = draw.uniform(len(labels), len(labels[0]), low=0.7, high=0.9)
        given = {"cells": torch.tensor(cells), "sigmas": sigmas, "labels": torch.tensor(labels)}
        return Case(name, **given, shape=shape)

    yield case("one object", [[[draw.integer(2, 3), 1]]], [[0]], (1, 3, 4))
    yield case("two neighbours of one class", [[[1, 0], [2, 1]]], [[0, 0]], (1, 2, 4))
    yield case("two classes", [[[0, 1], [2, 0]]], [[1, 0]], (2, 2, 3))
    yield case("an unused slot", [[[2, 1], [0, 0]]], [[0, -1]], (2, 2, 3))
    cells = [[[4, 1], [0, 2], [3, 0]], [[1, 2], [2, 0], [0, 0]]]
    yield case("a batch of two images", cells, [[2, 0, 2], [1, 1, -1]], (3, 3, 5))


def _flawed_heatmaps(
    flaw: str, cells: Tensor, sigmas: Tensor, labels: Tensor, shape: tuple[int, int, int]
) -> Tensor:
    cells = cells.flip(-1) if flaw == "y, x" else cells
    widths = {"no 2": sigmas / 2**0.5, "no square": sigmas.sqrt()}.get(flaw, sigmas)
    labels = labels % shape[0] if flaw == "padding" else labels
    alone = [
        centernet.draw_heatmaps(cells[:, [m]], widths[:, [m]], labels[:, [m]], shape)
        for m in range(labels.shape[1])
    ]
    maps = alone[0]
    for bump in alone[1:]:
        merged = {"sum": maps + bump, "last": torch.where(bump > 0, bump, maps)}
        maps = merged.get(flaw, torch.maximum(maps, bump))
    return maps


DRAW_HEATMAPS = Exercise(
    id="draw_heatmaps",
    cases=_heatmap_cases,
    reference=centernet.draw_heatmaps,
    mistakes=flawed(
        _flawed_heatmaps,
        {
            "sum": (
                "adds the Gaussians",
                "Your bumps add up, so a centre near another is above 1 and the loss misses it. "
                "How else can two bumps be merged?",
            ),
            "last": (
                "overwrites the earlier Gaussian",
                "Only the last object of each class is left. What must happen to what is already "
                "on the map?",
            ),
            "y, x": (
                "reads a cell as (row, column)",
                "Your bumps are mirrored in the diagonal. Which comes first in `cells`?",
            ),
            "padding": (
                "draws unused slots",
                "A label of -1 has drawn a bump on the last class. What does -1 mean as an index?",
            ),
            "no 2": ("leaves out the 2", "Your bumps are too narrow. What is d * d divided by?"),
            "no square": (
                "does not square sigma",
                "That is exp(-d * d / (2 * sigma)). Is sigma a variance or a standard deviation?",
            ),
        },
    ),
)


def _loss_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, targets: list) -> Case:
        wanted = torch.tensor(targets)
        return Case(name, logits=draw.uniform(*wanted.shape, low=0.3, high=2), targets=wanted)

    yield case("one centre", [1.0])
    yield case("a centre and distant background", [0.0, 1, 0])
    yield case("a centre and its neighbours", [0.3, 1, 0.6])
    yield case("a cell that is nearly a centre", [0.95, 1, 0.2])
    yield case("no centres", [0.0, 0.4])
    yield case("a batch with three centres", [[[[1.0, 0.5, 1]]], [[[0.1, 0.4, 1]]]])
    large = draw.integer(90, 100) * torch.tensor([1.0, -1, 1, -1])
    yield Case("very large logits", logits=large, targets=torch.tensor([1.0, 1, 0, 0]))


def _flawed_loss(flaw: str, logits: Tensor, targets: Tensor) -> Tensor:
    centre = targets > 0 if flaw == "positives" else targets == 1
    p, focus = logits.sigmoid(), 0 if flaw == "no focus" else 2
    pardon = (1 - targets) ** {"no pardon": 0, "square": 2}.get(flaw, 4)
    hit, miss = (1 - p) ** focus * F.logsigmoid(logits), pardon * p**focus * F.logsigmoid(-logits)
    count = targets.numel() if flaw == "mean" else max(1, int(centre.sum()))
    return -torch.where(centre, hit, miss).sum() / count


_LOSS_FLAWS = {
    "no pardon": (
        "charges near misses in full",
        "A cell beside a centre costs you as much as a distant one. "
        "Where does the Gaussian enter the loss?",
    ),
    "square": (
        "squares the pardon",
        "That is (1 - target) ** 2. Which power does the target's factor have?",
    ),
    "positives": (
        "takes the whole bump for positive",
        "You treat every cell above 0 as a centre. Which value marks a centre?",
    ),
    "no focus": (
        "leaves out the focal factors",
        "That is a weighted cross-entropy. Which factors turn easy cells down?",
    ),
    "mean": (
        "averages over all cells",
        "You divide by the number of cells, so a larger image would dilute the loss. "
        "What should be counted?",
    ),
}

_HEATMAP_LOSS = must_stay_finite(
    Exercise(
        id="heatmap_loss",
        cases=_loss_cases,
        reference=centernet.heatmap_loss,
        adapter=WithGradients(0),
        mistakes=(*flawed(_flawed_loss, _LOSS_FLAWS), cut_off(centernet.heatmap_loss)),
    ),
    "is not finite",
    "Your loss or its gradient is infinite or NaN. Do you take the log of a sigmoid that has "
    "rounded to 0 or 1, where `F.logsigmoid` would not, or divide by zero centres?",
)
_CAPPED = Mistake(
    "guards the log with an epsilon or a clamp",
    "Your loss levels off for a very wrong logit, so the worst errors have no gradient. How did "
    "chapter 11 get the logarithm of a sigmoid without a guard?",
)


def _judge_loss(case: Case, answer: Data) -> None:
    """Every epsilon gives another ceiling, so spot it by a lower loss that has lost its slope."""
    assert _HEATMAP_LOSS.judge is not None
    try:
        _HEATMAP_LOSS.judge(case, answer)
    except Wrong as fault:
        logits, targets = case["logits"], case["targets"]
        loss, slopes = map(as_array, as_parts(answer, 2))
        if fault.mistake or loss.ndim:
            raise
        very_wrong = (torch.where(targets == 1, -logits, logits) > 50).numpy()
        right = float(centernet.heatmap_loss(logits, targets))
        if 0 < loss < right - 1 and (abs(slopes[very_wrong]) < 0.01).any():
            raise Wrong(str(fault), _CAPPED) from None
        raise


HEATMAP_LOSS = replace(
    _HEATMAP_LOSS, judge=_judge_loss, mistakes=(*_HEATMAP_LOSS.mistakes, _CAPPED)
)


def _peak_cases(draw: Draw) -> Iterator[Case]:
    top = draw.integer(80, 99) / 100

    def case(name: str, *classes: list) -> Case:
        return Case(name, heatmaps=top * torch.tensor([classes]))

    yield case("one broad blob", [[0.3, 0.6, 0.7, 0.4], [0.4, 0.8, 1, 0.6], [0.2, 0.5, 0.7, 0.3]])
    yield case("two peaks with one cell between", [[1, 0.2, 0.7, 0.1]])
    yield case("peaks on opposite borders", [[0.6, 0.1, 0.2, 1]])
    yield case("a higher diagonal neighbour", [[0.8, 0.1, 0.1], [0.2, 1, 0.3]])
    yield case("equal neighbours", [[0.2, 1, 1, 0.3]])
    yield case("two classes in one place", [[0.1, 1, 0.2]], [[0.3, 0.6, 0.1]])
    yield Case("a batch of two images", heatmaps=draw.uniform(2, 2, 4, 5, low=0.05))


def _flawed_peaks(flaw: str, heatmaps: Tensor) -> Tensor:
    if flaw == "mask":
        return (centernet.find_peaks(heatmaps) > 0).float()
    around = F.unfold(heatmaps.flatten(0, 1)[:, None], 3, padding=1)  # (B * K, 9, cells)
    others = [1, 3, 5, 7] if flaw == "four" else [0, 1, 2, 3, 5, 6, 7, 8]
    highest = around[:, others].amax(dim=1).view(heatmaps.shape)
    return heatmaps * {
        "none": heatmaps >= 0,
        "strict": heatmaps > highest,
        "classes": (heatmaps >= highest) & (heatmaps == heatmaps.amax(dim=1, keepdim=True)),
        "global": heatmaps == heatmaps.amax(dim=(2, 3), keepdim=True),
    }.get(flaw, heatmaps >= highest)


FIND_PEAKS = Exercise(
    id="find_peaks",
    cases=_peak_cases,
    reference=centernet.find_peaks,
    mistakes=flawed(
        _flawed_peaks,
        {
            "none": (
                "skips peak finding",
                "Every cell of a blob survives, and each would become a box. "
                "What must a cell be compared with?",
            ),
            "global": (
                "keeps only the highest cell",
                "You keep one cell on each map. What about a second object of the same class?",
            ),
            "four": (
                "forgets the diagonal neighbours",
                "A cell survives with a higher one on its diagonal. How many neighbours has it?",
            ),
            "strict": (
                "drops equal neighbours",
                "Two equal cells remove each other, and their object is lost. Is either higher?",
            ),
            "classes": (
                "lets one class suppress another",
                "A peak of one class removes that of another. Along which axes do neighbours lie?",
            ),
            "mask": (
                "returns a mask",
                "The peaks are right, but their scores have become 1. What will rank the boxes?",
            ),
        },
    ),
)


def _decoding_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, count: int, stride: int, *batch: int) -> Case:
        cells = draw.boxes(count, spread=9)[:, :2].long()
        offsets = draw.uniform(*batch, count, 2, low=0.1, high=0.4) + torch.tensor([0, 0.5])
        sizes = draw.uniform(*batch, count, 2, low=1, high=3) + torch.tensor([3, 0])
        return Case(name, cells=cells, offsets=offsets, sizes=sizes, stride=stride)

    yield case("one box with a fractional centre", 1, 4)
    yield case("three boxes at another stride", 3, 8)
    yield case("a batch that shares its cells", 3, 4, 2)
    yield case("no boxes", 0, 4)


def _flawed_decoding(
    flaw: str, cells: Tensor, offsets: Tensor, sizes: Tensor, stride: int
) -> Tensor:
    return centernet.decode_centres(
        cells.flip(-1) if flaw == "y, x" else cells,
        {"no offset": 0 * offsets, "half": offsets + 0.5}.get(flaw, offsets),
        {"whole": 2 * sizes, "pixels": sizes / stride}.get(flaw, sizes),
        1 if flaw == "cells" else stride,
    )


DECODE_CENTRES = Exercise(
    id="decode_centres",
    cases=_decoding_cases,
    reference=centernet.decode_centres,
    picture=lambda case, answer: {"the result": answer},
    mistakes=flawed(
        _flawed_decoding,
        {
            "no offset": (
                "drops the offset",
                "Your boxes are centred on the corners of their cells. What says where in the cell "
                "the centre lies?",
            ),
            "half": (
                "adds half a cell",
                "Your boxes are half a cell too far right and down. "
                "From which point of the cell is the offset measured?",
            ),
            "y, x": (
                "reads a cell as (row, column)",
                "You swap a cell's two numbers. Which of them goes with x?",
            ),
            "whole": (
                "steps a whole side from the centre",
                "Your boxes are twice too large. How far is it from the centre to an edge?",
            ),
            "pixels": (
                "takes the sizes for pixels",
                "The centres are right, but the boxes are too small. In which unit are the sizes?",
            ),
            "cells": ("stays in cells", "These boxes are in cells. What turns cells into pixels?"),
        },
    ),
)


def suspect_peaks(heatmap: Tensor) -> Tensor:
    """Keep the scores of a (rows, columns) map that no neighbour exceeds. Or so it claims."""
    peaks = heatmap.clone()
    for down in (-1, 0, 1):
        for across in (-1, 0, 1):
            peaks[heatmap.roll((down, across), dims=(0, 1)) > heatmap] = 0
    return peaks


_INLAND = Mistake(
    "tries peaks away from the border",
    "In the middle of the map, `roll` brings each cell its true neighbours. "
    "Where do the values go that it pushes over the edge?",
)
_UNOPPOSED = Mistake(
    "tries a border peak with nothing higher opposite",
    "Close! You have a peak on the border. What does `roll` take for its missing neighbours, and "
    "what would have to be there?",
)


def _judge_counterexample(case: Case, answer: Data) -> None:
    heatmap = torch.tensor(as_array(answer)).float()
    if heatmap.ndim != 2 or not heatmap.numel() or not ((heatmap >= 0) & (heatmap <= 1)).all():
        raise Wrong(f"expected rows of scores from 0 to 1, got {show(answer)}")
    right = centernet.find_peaks(heatmap[None, None])[0, 0]
    if right.equal(suspect_peaks(heatmap)):
        on_border = right.count_nonzero() > right[1:-1, 1:-1].count_nonzero()
        text = f"suspect_peaks gives {show(right)}, which is right"
        raise Wrong(text, _UNOPPOSED if on_border else _INLAND)


BREAK_PEAKS = Exercise(
    id="break_peaks",
    cases=lambda draw: [Case("your heatmap")],
    judge=_judge_counterexample,
    mistakes=(_INLAND, _UNOPPOSED),
)

EXERCISES = (
    BOX_DISTANCES,
    CANDIDATE_POINTS,
    MATCH_SMALLEST,
    CENTERNESS,
    DRAW_HEATMAPS,
    HEATMAP_LOSS,
    FIND_PEAKS,
    DECODE_CENTRES,
    BREAK_PEAKS,
)
