"""Chapter 8: YOLOv1's tensor, its targets, its decoding and its loss."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from autograder.checks.batches import BATCH, must_take_batches, two_images
from autograder.checks.comparing import as_array, as_parts, show
from autograder.checks.draws import Draw
from autograder.checks.exercise import Case, Data, Exercise, Mistake, Wrong, flawed
from autograder.checks.gradients import WithGradients, cut_off
from course_lib import ops
from course_lib.ops import yolo_grid


def _split_cases(draw: Draw) -> Iterator[Case]:
    def grid(*shape: int) -> Tensor:
        return (torch.arange(math.prod(shape)) + draw.integer(0, 50)).reshape(shape).float()

    yield Case("one cell, two predictors, three classes", grid=grid(13), predictors=2)
    yield Case("one predictor", grid=grid(2, 5 + draw.integer(2, 4)), predictors=1)
    yield Case("three predictors and one class", grid=grid(2, 16), predictors=3)
    yield Case("a whole grid with twenty classes", grid=grid(3, 3, 30), predictors=2)
    yield Case("a batch of grids", grid=grid(2, 3, 3, 10 + draw.integer(4, 7)), predictors=2)


def _flawed_split(flaw: str, grid: Tensor, predictors: int) -> tuple[Tensor, Tensor, Tensor]:
    if flaw == "three classes":
        return (*yolo_grid.split_grid(grid, predictors)[:2], grid[..., -3:])
    if flaw == "grouped":
        codes, confidences, classes = grid.tensor_split([4 * predictors, 5 * predictors], dim=-1)
        return codes.unflatten(-1, (predictors, 4)), confidences, classes
    front, classes = grid.tensor_split([5 * predictors], dim=-1)
    if flaw == "interleaved":
        rows = front.unflatten(-1, (5, predictors)).mT
        return rows[..., :4], rows[..., 4], classes
    rows = front.unflatten(-1, (predictors, 5))
    if flaw == "confidence first":
        return rows[..., 1:], rows[..., 0], classes
    return rows[..., :4], rows[..., 4:], classes


SPLIT_GRID = Exercise(
    id="split_grid",
    cases=_split_cases,
    reference=yolo_grid.split_grid,
    mistakes=flawed(
        _flawed_split,
        {
            "grouped": (
                "takes all the boxes before the confidences",
                "That reads 4B box numbers and then B confidences. "
                "What stands between the first predictor's box and the second's?",
            ),
            "interleaved": (
                "reshapes to (5, B)",
                "That deals the numbers out to the predictors in turn, like cards. "
                "Which five numbers belong to the first predictor?",
            ),
            "confidence first": (
                "takes the confidence first",
                "Your confidences are the x values. Where among its five is a confidence?",
            ),
            "extra axis": (
                "keeps an axis of size 1",
                "The confidences have an extra axis. How does `[..., 4]` differ from `[..., 4:]`?",
            ),
            "three classes": (
                "assumes three classes",
                "You take the last three numbers, but C varies. Where do the classes begin?",
            ),
        },
    ),
)


def _box_in_cell(draw: Draw, column: int, row: int, cell: int, reach: float = 0.4) -> Tensor:
    """(1, 4) a box centred well inside a cell, which extends about `reach` cells each way."""
    centre = (torch.tensor([column, row]) + torch.tensor(draw.distinct(2, 2, 8)) / 10) * cell
    half = (torch.tensor(draw.distinct(2, 5, 10)) * reach * cell / 10).round()
    return torch.cat([centre.round() - half, centre.round() + half])[None]


def _placed_boxes(draw: Draw) -> Iterator[Case]:
    cells, cell = draw.integer(5, 7), 10 * draw.integer(2, 4)

    def box(reach: float = 0.4) -> Tensor:
        column, row = draw.distinct(2, 2, cells - 2)
        return _box_in_cell(draw, column, row, cell, reach)

    grid = {"side": cells * cell, "cells": cells}
    yield Case("a small box", boxes=box(), **grid)
    yield Case("a box that covers many cells", boxes=box(2), **grid)
    yield Case("three boxes", boxes=torch.cat([box(), box(2), box(1)]), **grid)
    yield Case(BATCH, boxes=two_images(torch.cat([box(), box(1), box(2), box()])), **grid)
    yield Case("no boxes", boxes=torch.zeros(0, 4), **grid)

    # With powers of two, no order of multiplying and dividing rounds a centre off its line.
    exact = {"side": 128, "cells": 4}
    inside, (w, h) = 32 * draw.integer(0, 1) + draw.integer(3, 13), draw.distinct(2, 2, 9)
    for name, x, y in (
        ("a centre on the line between two cells", 32 * draw.integer(2, 3), inside),
        ("a centre on the right border", 128, inside),
        ("a centre on the bottom border", inside, 128),
        ("a centre past the left border", -draw.integer(1, 4), inside + 64),
    ):
        yield Case(name, boxes=torch.tensor([[x - w, y - h, x + w, y + h]]).float(), **exact)

    # Cells are 12.4 pixels wide, so a centre at 12.5 is just inside the second.
    straddling = torch.tensor([[12.0 - w, 43 - h, 13 + w, 43 + h]])
    yield Case("a line between cells that splits a pixel", boxes=straddling, side=62, cells=5)


def _flawed_cells(flaw: str, boxes: Tensor, side: float, cells: int) -> Tensor:
    points = boxes[..., :2] if flaw == "corner" else (boxes[..., :2] + boxes[..., 2:]) / 2
    places = points / cells if flaw == "cell size" else points * cells / side
    found = (places.round() if flaw == "round" else places.floor()).long()
    if flaw == "truncated":
        return places.long()
    if flaw != "overflow":
        found = found.clamp(min=None if flaw == "underflow" else 0, max=cells - 1)
    return {"swap": found.flip(-1), "float": found.float()}.get(flaw, found)


_AT_THE_BORDER = (
    "A centre on the right or bottom border gives the index S, and there is no such cell. "
    "What are the smallest and the largest index that you may return?"
)

CENTRE_CELLS = Exercise(
    id="centre_cells",
    cases=_placed_boxes,
    reference=yolo_grid.centre_cells,
    mistakes=flawed(
        _flawed_cells,
        {
            "corner": (
                "picks the cell by the corner",
                "That is the cell of the top-left corner. Which point of a box decides its cell?",
            ),
            "overflow": ("overflows at the edge", _AT_THE_BORDER),
            "truncated": ("truncates and does not clamp", _AT_THE_BORDER),
            "underflow": (
                "goes below cell 0",
                "A centre past the left border gives -1, which as an index means the last cell. "
                "Which cell is nearest to it?",
            ),
            "round": (
                "rounds to the nearest line",
                "That is what rounding gives. Which cell holds a centre 2.7 cells from the left?",
            ),
            "swap": (
                "swaps column and row",
                "Those are (row, column). Which of x and y gives the column, and which is first?",
            ),
            "cell size": (
                "divides by the number of cells",
                "That is the centre divided by S. How many pixels wide is one cell?",
            ),
            "float": (
                "returns floats",
                "The values are right, but an index must be an integer. What does `.long()` do?",
            ),
        },
    ),
)


def _flawed_codes(flaw: str, boxes: Tensor, side: float, cells: int) -> Tensor:
    centres, sizes = (ops.xyxy_to_cxcywh(boxes) / side).split(2, dim=-1)
    offsets = centres * cells - yolo_grid.centre_cells(boxes, side, cells)
    offsets = {
        "image": centres,
        "middle": offsets - 0.5,
        "pixels": offsets * side / cells,
        "remainder": centres * cells % 1,
    }.get(flaw, offsets)
    roots = {
        "no root": sizes,
        "cells": (sizes * cells).sqrt(),
        "root of pixels": (sizes * side).sqrt(),
        "root first": (sizes * side).sqrt() / side,
    }.get(flaw, sizes.sqrt())
    return torch.cat([offsets, roots], dim=-1)


ENCODE_GRID_BOXES = Exercise(
    id="encode_grid_boxes",
    cases=_placed_boxes,
    reference=yolo_grid.encode_grid_boxes,
    helpers={"centre_cells": yolo_grid.centre_cells},
    mistakes=flawed(
        _flawed_codes,
        {
            "image": (
                "measures the centre across the image",
                "Your x and y are fractions of the image. From which point are they measured, "
                "and in what unit?",
            ),
            "middle": (
                "measures from the middle of the cell",
                "Your x and y are 0.5 too small. What should a centre in the middle of its cell "
                "get?",
            ),
            "pixels": (
                "leaves the offset in pixels",
                "Your x and y start from the right corner, but are in pixels. What should the "
                "far side of the cell come to?",
            ),
            "remainder": (
                "takes a remainder at the border",
                "A remainder wraps round: a centre on the right border gets 0, though it is in "
                "the last cell. How far is it from the corner of the cell that `centre_cells` "
                "gives?",
            ),
            "no root": (
                "omits the square root",
                "Your last two numbers are w and h themselves. What does the network predict?",
            ),
            "cells": (
                "measures the size in cells",
                "Your w and h are in cells, like x and y. What are they fractions of?",
            ),
            "root of pixels": (
                "leaves the size in pixels",
                "Those are roots of pixels. What should a box as wide as the image get?",
            ),
            "root first": (
                "takes the root before dividing",
                "That is √w / side. Which comes first, the fraction or its root?",
            ),
        },
    ),
)


def _decoding_cases(draw: Draw) -> Iterator[Case]:
    def codes(*shape: int) -> Tensor:
        return draw.uniform(*shape, 4, low=0.1, high=0.9)

    side = 12 * draw.integer(4, 10)
    yield Case("a grid of one cell", codes=codes(1, 1, 1), side=side)
    yield Case("four cells with one predictor each", codes=codes(2, 2, 1), side=side)
    yield Case("all outputs zero", codes=torch.zeros(2, 2, 1, 4), side=side)
    yield Case("nine cells with two predictors each", codes=codes(3, 3, 2), side=side)
    yield Case("negative outputs", codes=-codes(2, 2, 3), side=side)
    yield Case("a batch of two images", codes=codes(2, 3, 3, 2), side=side)


def _flawed_boxes(flaw: str, codes: Tensor, side: float) -> Tensor:
    cells = codes.shape[0 if flaw == "batch" else -3]
    steps = torch.arange(cells).float()
    corners = torch.cartesian_prod(steps, steps).reshape(cells, cells, 1, 2).flip(-1)
    corners = {"no cell": 0 * corners, "swap": corners.flip(-1), "middle": corners + 0.5}.get(
        flaw, corners
    )
    offsets, roots = codes.split(2, dim=-1)
    centres = (corners + (offsets.sigmoid() if flaw == "sigmoid" else offsets)) / cells
    sizes = {"no square": roots, "cells": roots**2 / cells}.get(flaw, roots**2)
    boxes = torch.cat([centres, sizes], dim=-1) * (1 if flaw == "fractions" else side)
    boxes = boxes if flaw == "format" else ops.cxcywh_to_xyxy(boxes)
    return codes.copy_(boxes) if flaw == "in place" else boxes


DECODE_GRID_BOXES = Exercise(
    id="decode_grid_boxes",
    cases=_decoding_cases,
    reference=yolo_grid.decode_grid_boxes,
    picture=lambda case, answer: {"the boxes": answer, "the image": [0, 0, *[case["side"]] * 2]},
    mistakes=flawed(
        _flawed_boxes,
        {
            "no cell": (
                "omits the cell offset",
                "Every centre has landed in the top-left cell. x and y are measured from a cell's "
                "own corner: where is that corner?",
            ),
            "swap": (
                "adds the row to x",
                "Cells on the diagonal are right, and the others are mirrored across it. "
                "Along which axis of `codes` does x grow?",
            ),
            "middle": (
                "starts from the middle of the cell",
                "Every centre is half a cell too far right and down. Where does x = 0 lie?",
            ),
            "sigmoid": (
                "applies a sigmoid",
                "That is YOLOv2's rule. Did `encode_grid_boxes` apply anything that a sigmoid "
                "would undo?",
            ),
            "no square": (
                "does not square the roots",
                "The centres are right, but the sizes are not. How do you get w from √w?",
            ),
            "cells": (
                "measures the size in cells",
                "Your boxes are S times too small. What are w and h fractions of?",
            ),
            "fractions": (
                "stays in fractions of the image",
                "Those are fractions of the image. What turns them into pixels?",
            ),
            "format": (
                "returns centre and size",
                "Those are (cx, cy, w, h). Which format does the docstring ask for?",
            ),
            "batch": (
                "reads S from the first axis",
                "That works for one grid, but a batch puts another axis in front. "
                "Which axis holds S if you count from the end?",
            ),
            "in place": (
                "changes its input",
                "The loss still needs `codes` after this. How can you build a new tensor instead?",
            ),
        },
    ),
)

_OBJECT, _GOOD, _FAIR, _POOR = (2, 2, 12, 8), (3, 2, 12, 9), (4, 3, 14, 8), (6, 4, 8, 6)
_MISS, _OTHER_MISS = (14, 10, 17, 12), (13, 0, 15, 1)


def _responsibility_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, *cells: Sequence[Any], occupied: Sequence[Any] = (True,)) -> Case:
        mask = torch.tensor(occupied)
        boxes = torch.stack([draw.place(_OBJECT, *cell) for cell in cells]).unflatten(0, mask.shape)
        return Case(name, pred_boxes=boxes[..., 1:, :], gt_boxes=boxes[..., 0, :], occupied=mask)

    yield case("the first predictor fits better", (_GOOD, _FAIR))
    yield case("the second fits better, though the first is centred", (_POOR, _FAIR))
    yield case("both fit badly", (_MISS, _POOR))
    yield case("neither touches the object", (_MISS, _OTHER_MISS))
    yield case("three predictors, the last two equal", (_POOR, _GOOD, _GOOD))
    yield case("an empty cell", (_FAIR, _GOOD), occupied=[False])
    pairs = [(_GOOD, _FAIR), (_POOR, _GOOD), (_FAIR, _MISS), (_FAIR, _GOOD), (_GOOD, _POOR)]
    shuffled = [pairs[i] for i in draw.order(5)]
    occupied = [[True, False, True], [False, True, True]]
    yield case("two rows of three cells", *shuffled, (_MISS, _FAIR), occupied=occupied)


def _flawed_choice(
    flaw: str, pred_boxes: Tensor, gt_boxes: Tensor, occupied: Tensor
) -> tuple[Tensor, Tensor]:
    right, iou = yolo_grid.responsible_predictors(pred_boxes, gt_boxes, occupied)
    place, here = torch.arange(iou.shape[-1]), occupied[..., None]
    chosen = {
        "all": here.expand_as(right),
        "empty": place == iou.argmax(dim=-1, keepdim=True),
        "ties": here & (iou == iou.amax(dim=-1, keepdim=True)),
        "worst": here & (place == iou.argmin(dim=-1, keepdim=True)),
        "threshold": right & (iou >= 0.5),
        "overlap": right & (iou > 0),
    }.get(flaw, right)
    return chosen, {"best only": iou.amax(dim=-1), "masked": iou * here}.get(flaw, iou)


_NEEDS_A_PREDICTOR = (
    "This object has no predictor, because none fits it well yet. At the start of training none "
    "fits anything. Which predictor would ever learn to?"
)

RESPONSIBLE_PREDICTORS = Exercise(
    id="responsible_predictors",
    cases=_responsibility_cases,
    reference=yolo_grid.responsible_predictors,
    picture=lambda case, answer: {"object": case["gt_boxes"], "predictors": case["pred_boxes"]},
    mistakes=flawed(
        _flawed_choice,
        {
            "all": (
                "makes every predictor responsible",
                "All of an occupied cell's predictors are marked, so they would all learn the "
                "same box. How many should answer for one object?",
            ),
            "empty": (
                "chooses a predictor in empty cells",
                "An empty cell has a best predictor too, but nothing to answer for. "
                "Which argument tells you that?",
            ),
            "ties": (
                "marks both predictors of a tie",
                "Comparing with the largest IoU marks every predictor that ties for it. "
                "What gives the position of just the first?",
            ),
            "worst": (
                "chooses the worst fit",
                "That is the predictor with the lowest IoU. Is IoU a distance or an agreement?",
            ),
            "threshold": ("asks for an IoU of 0.5", _NEEDS_A_PREDICTOR),
            "overlap": ("asks for some overlap", _NEEDS_A_PREDICTOR),
            "best only": (
                "returns only the best IoU",
                "The choice is right, but there is one IoU for each cell. Whose IoUs are wanted?",
            ),
            "masked": (
                "zeroes the IoUs of empty cells",
                "The choice is right. Does the docstring ask you to mask the IoUs as well?",
            ),
        },
    ),
)

_PATTERNS: Mapping[str, list[Any]] = {
    "two predictors, one object": [[0, 1]],
    "an occupied cell and an empty one": [[1, 0], [0, 0]],
    "three predictors in each of three cells": [[0, 0, 1], [0, 0, 0], [0, 1, 0]],
    "a batch of grids": [
        [[[0, 1], [0, 0]], [[1, 0], [0, 1]]],
        [[[0, 0], [0, 0]], [[0, 0], [1, 0]]],
    ],
    "an image with no objects": [[0, 0], [0, 0]],
}


def _box_loss_cases(draw: Draw) -> Iterator[Case]:
    for name, pattern in _PATTERNS.items():
        responsible = torch.tensor(pattern).bool()
        codes = draw.uniform(*responsible.shape, 4, low=0.05, high=0.95)
        gt_codes = draw.uniform(*responsible.shape[:-1], 4, low=0.05, high=0.95)
        yield Case(name, codes=codes, gt_codes=gt_codes, responsible=responsible)


def _flawed_box_loss(flaw: str, codes: Tensor, gt_codes: Tensor, responsible: Tensor) -> Tensor:
    if flaw == "roots":
        codes, gt_codes = (
            torch.cat([x[..., :2], x[..., 2:].sqrt()], -1) for x in (codes, gt_codes)
        )
    errors = codes - gt_codes[..., None, :]
    counted = {
        "everyone": torch.ones_like(responsible),
        "siblings": responsible.any(dim=-1, keepdim=True),
    }.get(flaw, responsible)
    total = ((errors.abs() if flaw == "absolute" else errors.square()).sum(dim=-1) * counted).sum()
    return {
        "weight": 5 * total,
        "mean": total / (4 * responsible.sum()).clamp(min=1),
    }.get(flaw, total)


_BOX_LOSS_FLAWS = {
    "everyone": (
        "regresses negatives",
        "Every predictor is in your sum. What box should one with no object learn?",
    ),
    "siblings": (
        "trains both predictors of a cell",
        "All of an occupied cell's predictors are in your sum. Which one has the object?",
    ),
    "roots": (
        "takes the square roots again",
        "That is the error in √√w. What do the last two columns hold already?",
    ),
    "absolute": (
        "sums absolute errors",
        "That is the sum of the errors' sizes. What does YOLO do to each error first?",
    ),
    "weight": (
        "multiplies by 5",
        "That is five times too much. Who applies the paper's weight, by the docstring?",
    ),
    "mean": (
        "takes a mean",
        "That is the mean of the squared errors. What does the docstring ask for?",
    ),
}

GRID_BOX_LOSS = Exercise(
    id="grid_box_loss",
    cases=_box_loss_cases,
    reference=yolo_grid.grid_box_loss,
    adapter=WithGradients(0),
    mistakes=(*flawed(_flawed_box_loss, _BOX_LOSS_FLAWS), cut_off(yolo_grid.grid_box_loss)),
)


def _confidence_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, pattern: list[Any], weight: float) -> Case:
        responsible = torch.tensor(pattern).bool()
        confidences = draw.uniform(*responsible.shape, low=0.1, high=0.45)
        iou = draw.uniform(*responsible.shape, low=0.5, high=0.9)
        return Case(
            name, confidences=confidences, iou=iou, responsible=responsible, no_object_weight=weight
        )

    for name, pattern in _PATTERNS.items():
        yield case(name, pattern, 0.5)
    yield case("another weight", [[0, 0], [0, 1]], draw.integer(1, 3) / 10)


def _flawed_confidence_loss(
    flaw: str, confidences: Tensor, iou: Tensor, responsible: Tensor, weight: float
) -> Tensor:
    target = {"one": torch.ones_like(iou), "leak": iou}.get(flaw, iou.detach())
    others = {
        "sibling": ~responsible.any(dim=-1, keepdim=True),
        "no background": torch.zeros_like(responsible),
    }.get(flaw, ~responsible)
    found = ((confidences - target).square() * responsible).sum()
    rest = ((confidences - iou.detach() * (flaw == "iou for all")).square() * others).sum()
    weight = {"unweighted": 1.0, "fixed": 0.5, "squared": weight**2}.get(flaw, weight)
    total = found + weight * rest
    return total / responsible.numel() if flaw == "mean" else total


_CONFIDENCE_FLAWS = {
    "sibling": (
        "omits the non-responsible predictor",
        "Empty cells are right, but the other predictor of an occupied cell adds nothing, "
        "so it could report the object a second time for free. What is its target?",
    ),
    "no background": (
        "omits the no-object loss",
        "Only responsible predictors are in your sum. What stops the others from being confident?",
    ),
    "one": (
        "uses a target of 1",
        "That is the loss with a target of 1. What should the confidence of a box that "
        "fits only roughly be?",
    ),
    "iou for all": (
        "gives every predictor its IoU",
        "The predictors that are not responsible are pulled towards their IoUs too. "
        "What is their target?",
    ),
    "leak": (
        "lets the gradient into the IoU",
        "The value is right, but the loss could fall by making a box worse until its IoU "
        "matches a low confidence. How do you make a tensor count as a constant?",
    ),
    "unweighted": (
        "omits the no-object weight",
        "All errors count alike in your sum. Where does `no_object_weight` come in?",
    ),
    "fixed": (
        "fixes the weight at 0.5",
        "That is right for a weight of 0.5 only. Which argument holds the weight?",
    ),
    "squared": (
        "squares the weight",
        "The weight has been squared along with the confidence. Which comes first?",
    ),
    "mean": (
        "takes a mean",
        "That is the mean over all predictors. What does the docstring ask for?",
    ),
}

GRID_CONFIDENCE_LOSS = Exercise(
    id="grid_confidence_loss",
    cases=_confidence_cases,
    reference=yolo_grid.grid_confidence_loss,
    adapter=WithGradients(0, 1),
    mistakes=(
        *flawed(_flawed_confidence_loss, _CONFIDENCE_FLAWS),
        cut_off(yolo_grid.grid_confidence_loss),
    ),
)


def suspect_targets(boxes: Sequence[Sequence[float]], labels: Sequence[int]) -> Tensor:
    """What each of 7 x 7 cells should say about an image of 448 pixels. Or so it claims.

    A cell holds (x, y, √w, √h), then 1 if it has an object, then that object's class, one-hot
    among three. Of two objects in one cell the first stays.
    """
    target = torch.zeros(7, 7, 8)
    for (x1, y1, x2, y2), label in reversed(list(zip(boxes, labels, strict=True))):
        x, y = (x1 + x2) / 2 / 64, (y1 + y2) / 2 / 64
        column, row = min(int(x), 6), min(int(y), 6)
        roots = ((x2 - x1) / 448) ** 0.5, ((y2 - y1) / 448) ** 0.5
        target[row, column, :5] = torch.tensor([x - column, y - row, *roots, 1])
        target[row, column, 5 + label] = 1
    return target


_INVALID = Mistake(
    "offers objects that are not valid",
    "Any function can be fooled by input that breaks its contract. Can you fool this one with "
    "real boxes inside the image, and labels from 0 to 2?",
)
_SEPARATE = Mistake(
    "gives each object a cell of its own",
    "Each object here is written into a cell that holds only zeros. When is that not so?",
)
_ONE_CLASS = Mistake(
    "puts objects of one class in a cell",
    "Close! These share a cell, and the first overwrites all that the second left. "
    "Is every number that the second leaves always overwritten?",
)


def _judge_counterexample(case: Case, answer: Data) -> None:
    boxes, labels = as_parts(answer, 2)
    boxes, labels = as_array(boxes, "the boxes").astype(float), as_array(labels, "the labels")
    if labels.ndim != 1 or boxes.shape != (len(labels), 4) or len(labels) > 100:
        raise Wrong(f"expected up to 100 boxes and as many labels, got {show(answer)}")
    inside = ((boxes >= 0) & (boxes <= 448)).all() and (boxes[:, 2:] > boxes[:, :2]).all()
    if not inside or not np.isin(labels, [0, 1, 2]).all():
        raise Wrong(f"{show(answer)} breaks the docstring's rules", _INVALID)
    target = suspect_targets(boxes.tolist(), labels.astype(int).tolist())
    if target[..., 5:].sum(dim=-1).max() <= 1:
        shared = target[..., 4].sum() < len(labels)
        raise Wrong(
            f"suspect_targets is right for {show(answer)}", _ONE_CLASS if shared else _SEPARATE
        )


BREAK_TARGETS = Exercise(
    id="break_targets",
    cases=lambda draw: [Case("your objects")],
    judge=_judge_counterexample,
    mistakes=(_INVALID, _SEPARATE, _ONE_CLASS),
)

EXERCISES = (
    SPLIT_GRID,
    must_take_batches(CENTRE_CELLS),
    must_take_batches(ENCODE_GRID_BOXES),
    DECODE_GRID_BOXES,
    RESPONSIBLE_PREDICTORS,
    GRID_BOX_LOSS,
    GRID_CONFIDENCE_LOSS,
    BREAK_TARGETS,
)
