"""Chapter 1: counting boxes, box formats, and IoU."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from autograder.checks.assumptions import must_not_assume
from autograder.checks.batches import BATCH, must_take_batches, two_images
from autograder.checks.comparing import as_array, as_parts, compare, show
from autograder.checks.counterexamples import INSIDE_OUT, offered_boxes
from autograder.checks.draws import Draw
from autograder.checks.exercise import Case, Data, Exercise, Mistake, Wrong, flawed
from autograder.checks.judging import expected_result
from autograder.checks.slips import slips
from course_lib import ops

Box = Sequence[float]

_OUTSIDE = "a box that sticks out of the image"
_BETWEEN = "corners between pixels"
_THIN = "a box with no width"
_NEGATIVE = "negative coordinates"
_FRACTIONS = "boxes in fractions of an image"
_TINY = "tiny boxes in fractions of an image"
_LARGE = "a large photograph"
_NO_AREA = "two boxes with no area"
_SOME_AREA = "boxes with no area among others"
_NO_FIRST, _NO_SECOND = "no boxes in the first set", "no boxes in the second set"


def _counting_cases(draw: Draw) -> Iterator[Case]:
    yield Case("a single pixel", height=1, width=1)
    yield Case("one row of pixels", height=1, width=draw.integer(4, 9))
    yield Case("one column of pixels", height=draw.integer(4, 9), width=1)
    height, width = draw.distinct(2, 4, 9)
    yield Case("a small image", height=height, width=width)
    height, width = draw.distinct(2, 400, 2000)
    yield Case("a photograph", height=height, width=width)


def count_boxes(height: int, width: int) -> int:
    """Count, for each size of interval, the places where it fits."""
    rows = sum(height - size + 1 for size in range(1, height + 1))
    return rows * sum(width - size + 1 for size in range(1, width + 1))


COUNT_BOXES = Exercise(
    id="count_boxes",
    cases=_counting_cases,
    reference=count_boxes,
    mistakes=(
        Mistake(
            "counts pixels, not the lines between them",
            "That is the count with one grid line too few on each axis. "
            "How many vertical lines bound a row of W pixels?",
            lambda h, w: h * (h - 1) * w * (w - 1) // 4,
        ),
        Mistake(
            "counts one line too few along the width",
            "That is the count with one grid line too few along the width. How many lines bound N"
            " pixels, and where does a `range` stop?",
            lambda h, w: count_boxes(h, w - 1),
        ),
        Mistake(
            "counts one line too few along the height",
            "That is the count with one grid line too few along the height. How many lines bound "
            "N pixels, and where does a `range` stop?",
            lambda h, w: count_boxes(h - 1, w),
        ),
        Mistake(
            "leaves out the full height and width",
            "That leaves out every box that is as tall or as wide as the image. What is the "
            "largest size, and where does a `range` stop?",
            lambda h, w: (count_boxes(h, 1) - 1) * (count_boxes(1, w) - 1),
        ),
        Mistake(
            "leaves out the whole image",
            "That is one too few. Does the box around the whole image count?",
            lambda h, w: count_boxes(h, w) - 1,
        ),
        Mistake(
            "counts the intervals of one axis",
            "That is the number of choices along the width alone. How many vertical choices go "
            "with each?",
            lambda h, w: count_boxes(1, w),
        ),
        Mistake(
            "divides by 8",
            "That is H(H + 1) W(W + 1) over 8. How many orders of its four lines give the same "
            "box?",
            lambda h, w: h * (h + 1) * w * (w + 1) // 8,
        ),
        Mistake(
            "counts each box four times",
            "That is four times too many. Is choosing line 2 and then line 5 a different box "
            "from choosing 5 and then 2?",
            lambda h, w: h * (h + 1) * w * (w + 1),
        ),
        Mistake(
            "adds the two axes",
            "That is the horizontal choices plus the vertical ones. "
            "How many vertical choices go with each horizontal one?",
            lambda h, w: h * (h + 1) // 2 + w * (w + 1) // 2,
        ),
        Mistake(
            "counts each box twice",
            "That is twice too many. On how many axes does the order of the two lines not matter?",
            lambda h, w: h * (h + 1) * w * (w + 1) // 2,
        ),
        Mistake(
            "counts boxes with no area",
            "That count lets a box use the same line for two opposite edges. Does such a box "
            "cover a pixel?",
            lambda h, w: count_boxes(h + 1, w + 1),
        ),
        Mistake(
            "counts the pixels",
            "That is the number of pixels, so of the 1 × 1 boxes. What other sizes can a box have?",
            lambda h, w: h * w,
        ),
        Mistake(
            "counts the grid points",
            "That is the number of places for one corner. How many corners does it take to fix a "
            "box?",
            lambda h, w: (h + 1) * (w + 1),
        ),
        Mistake(
            "counts only squares",
            "That is the number of square boxes. Must a box's width equal its height?",
            lambda h, w: sum((h - k) * (w - k) for k in range(min(h, w))),
        ),
        Mistake(
            "counts ordered pairs of pixels",
            "That lets any pixel be either corner. How many such pairs give the same box?",
            lambda h, w: (h * w) ** 2,
        ),
        Mistake(
            "counts pairs of pixels",
            "That is the number of pairs of pixels. How many diagonals has a box, and which pair "
            "gives a box of one pixel?",
            lambda h, w: math.comb(h * w, 2),
        ),
        Mistake(
            "treats the image as one row",
            "That is the count for all the pixels in a single row. What are the choices on each "
            "axis?",
            lambda h, w: count_boxes(1, h * w),
        ),
        Mistake(
            "counts pairs of grid points",
            "That is the number of pairs of grid points. How many diagonals has a box, and what "
            "do two points on one line enclose?",
            lambda h, w: math.comb((h + 1) * (w + 1), 2),
        ),
        Mistake(
            "gives the approximation",
            "That is H²W² / 4, which is close only for a large image. How many lines bound W "
            "pixels?",
            lambda h, w: (h * w) ** 2 // 4,
        ),
        Mistake(
            "uses the height for both axes",
            "That is the count for a square of side `height`. Where do you use `width`?",
            lambda h, w: count_boxes(h, h),
        ),
        Mistake(
            "uses the width for both axes",
            "That is the count for a square of side `width`. Where do you use `height`?",
            lambda h, w: count_boxes(w, w),
        ),
        Mistake(
            "halves before multiplying",
            "That is what `n * ((n + 1) // 2)` gives, which loses a half when n is even. Which "
            "product is always even?",
            lambda h, w: h * ((h + 1) // 2) * w * ((w + 1) // 2),
        ),
    ),
)


def _format_cases(draw: Draw) -> Iterator[Case]:
    x, y, w, h = *draw.distinct(2, 10, 30), *draw.distinct(2, 1, 6)
    yield Case("one box with even sides", boxes=torch.tensor([[x, y, 2.0 * w, 2 * h]]))
    yield Case("one box with odd sides", boxes=torch.tensor([[y, x, 2.0 * w + 1, 2 * h + 1]]))
    centres, sizes = draw.uniform(3, 2, low=0.3, high=0.7), draw.integer(1, 9) / 50 + 0.01
    yield Case(_FRACTIONS, boxes=torch.cat([centres, sizes + draw.order(6).view(3, 2) / 50], 1))
    yield Case(_NEGATIVE, boxes=torch.tensor([[1.0, -y, 2 * w + 4, 2 * h]]))
    yield Case(_LARGE, boxes=500 * torch.tensor([[x, y, 2.0 * w, 2 * h]]))
    yield Case(_THIN, boxes=torch.tensor([[x, y, 0.0, 2 * h]]))
    yield Case(BATCH, boxes=two_images(ops.xyxy_to_cxcywh(draw.boxes(4))))
    yield Case("no boxes", boxes=torch.zeros(0, 4))


def _flawed_corners(flaw: str, boxes: Tensor) -> Tensor:
    centre, size = boxes.split(2, dim=-1)
    reach = {
        "whole side": size,
        "//": size // 2,
        "sides": size.flip(-1) / 2,
        "widths": size[..., :1] / 2,
        "signs": -size / 2,
        "side - 1": (size - 1) / 2,
    }.get(flaw, size / 2)
    first = centre - reach
    second = {"xywh": size, "stale": centre, "-1": centre + reach - 1}.get(flaw, centre + reach)
    corners = torch.cat([first, second], dim=-1)
    return {
        "brackets": torch.cat([centre - size, centre + size], dim=-1) / 2,
        "trunc": corners.trunc(),
        "0 to 1": corners.clamp(0, 1),
        "squeeze": corners.squeeze(),
        "yxyx": corners[..., [1, 0, 3, 2]],
        "xxyy": corners[..., [0, 2, 1, 3]],
    }.get(flaw, corners)


_CORNER_FLAWS = {
    "whole side": (
        "steps a whole side from the centre",
        "Your boxes are twice too large. How far is it from the centre to an edge?",
    ),
    "//": (
        "truncates to whole numbers",
        "The halves have been rounded away, as `//` does. Must a corner be a whole number?",
    ),
    "trunc": (
        "truncates the result",
        "The result has been cut to whole numbers. What would that do to a box whose coordinates "
        "are fractions of the image?",
    ),
    "sides": (
        "swaps width and height",
        "Your boxes are turned on their side. Which column moves x, and which moves y?",
    ),
    "widths": (
        "uses the width for the height",
        "Every box of yours is a square. Which column says how far y moves?",
    ),
    "signs": (
        "swaps the two corners",
        "Your x1 and y1 are the larger values. Which way from the centre is the top-left corner?",
    ),
    "side - 1": (
        "takes 1 from each side",
        "Your boxes are 1 too narrow and too low, as if pixels were counted inclusively. How wide "
        "is a box from x = 2 to x = 5?",
    ),
    "-1": (
        "takes 1 from the second corner",
        "Your x2 and y2 are 1 too small, as if they were the last pixel's index. Where does a box "
        "of width 3 that starts at x = 2 end?",
    ),
    "xywh": (
        "gives a corner and a size",
        "Your last two numbers are still the width and height. Which point should they be?",
    ),
    "stale": (
        "steps from a corner that it has just written",
        "Your second corner is the centre, which is the first corner plus half the size. Was the "
        "centre still there when you used it?",
    ),
    "brackets": (
        "halves the centre too",
        "That is `(cx - w) / 2`. Which of the two should be halved?",
    ),
    "0 to 1": (
        "clamps the result to 0 to 1",
        "Your corners are held between 0 and 1. Are the units always fractions of an image?",
    ),
    "squeeze": (
        "squeezes the result",
        "The values are right, but a single box has lost its first axis. What shape came in?",
    ),
    "yxyx": (
        "puts y before x",
        "Your rows are (y1, x1, y2, x2). Which order does the docstring ask for?",
    ),
    "xxyy": (
        "puts both x before both y",
        "Your rows are (x1, x2, y1, y2). Which order does the docstring ask for?",
    ),
}
_CLIPS = Mistake(
    "clips the boxes",
    "This goes wrong for a box that reaches beyond the image. Do you clamp a coordinate or drop "
    "its sign, and does the docstring ask for that?",
)
_LIMITS = Mistake(
    "assumes small coordinates",
    "This goes wrong for coordinates in the thousands. Does a fixed limit, or a narrow type such "
    "as float16, stand in their way?",
)
_LEAST_SIZE = Mistake(
    "assumes that boxes have an area",
    "This goes wrong for a box with no width. Do you drop such a box or give it a least "
    "size, and does the docstring ask for that?",
)
_ROUNDS = Mistake(
    "rounds small values away",
    "This goes wrong where coordinates are not whole numbers. Do you round them, or hold them "
    "above a fixed limit?",
)


def _stacks_first(function: Callable[..., Tensor]) -> Mistake:
    return Mistake(
        "stacks along the first axis",
        "The values are right, but the four numbers come first and the boxes after them. "
        "Where does `torch.stack` put its new axis unless you say?",
        lambda *arguments: function(*arguments).movedim(-1, 0),
    )


def _overwrites(function: Callable[..., Tensor]) -> Mistake:
    return Mistake(
        "changes its input",
        "Assigning to `boxes[...]`, or `+=` on a slice of it, writes into the caller's tensor, "
        "and `result = boxes` makes no copy. How can you build a new tensor instead?",
        lambda boxes, *rest: boxes.copy_(function(boxes, *rest)),
    )


CXCYWH_TO_XYXY = Exercise(
    id="cxcywh_to_xyxy",
    cases=_format_cases,
    reference=ops.cxcywh_to_xyxy,
    shortcuts=("box_convert", "_box_cxcywh_to_xyxy"),
    picture=lambda case, answer: {"the result": answer},
    mistakes=(
        Mistake(
            "reads the centre as a corner",
            "That is what you get if (cx, cy) is the top-left corner. "
            "Where in the box does that point lie?",
            ops.xywh_to_xyxy,
        ),
        Mistake(
            "converts the other way",
            "That reads each row as two corners, and gives a centre and size. Which format comes "
            "in?",
            ops.xyxy_to_cxcywh,
        ),
        Mistake(
            "joins the columns end to end",
            "The four columns lie one after another, as `torch.cat` leaves them. Which function "
            "makes a new axis for them?",
            lambda boxes: torch.cat(ops.cxcywh_to_xyxy(boxes).unbind(-1), -1),
        ),
        *flawed(_flawed_corners, _CORNER_FLAWS),
        *slips(ops.cxcywh_to_xyxy, "round", "flat"),
        _stacks_first(ops.cxcywh_to_xyxy),
        _overwrites(ops.cxcywh_to_xyxy),
    ),
)


def _image_cases(draw: Draw) -> Iterator[Case]:
    short, long = 10 * draw.integer(4, 6), 10 * draw.integer(8, 12) + 5
    yield Case("one box in a wide image", boxes=draw.boxes(1), image_size=(short, long))
    yield Case("three boxes in a tall image", boxes=draw.boxes(3), image_size=(long, short))
    whole = torch.tensor([[0.0, 0, long, short]])
    yield Case("a box that fills the image", boxes=whole, image_size=(short, long))
    yield Case(_BETWEEN, boxes=draw.boxes(2) + 0.25, image_size=(short, long))
    beyond = torch.tensor([[-1.0, -1, 1, 1]]) * torch.tensor(draw.distinct(4, 2, 9))
    yield Case(_OUTSIDE, boxes=whole + beyond, image_size=(short, long))
    yield Case(_THIN, boxes=draw.boxes(1)[:, [0, 1, 0, 3]], image_size=(short, long))
    yield Case(_LARGE, boxes=draw.boxes(1) * 100 + 1, image_size=(100 * short, 100 * long))
    yield Case(BATCH, boxes=two_images(draw.boxes(4)), image_size=(short, long))
    yield Case("no boxes", boxes=torch.zeros(0, 4), image_size=(short, long))


def _fractions(boxes: Tensor, image_size: tuple[int, int]) -> Tensor:
    return boxes / torch.tensor(image_size[::-1] * 2)


def _swaps_sides(function: Callable[[Tensor, tuple[int, int]], Tensor]) -> Mistake:
    return Mistake(
        "swaps the image's width and height",
        "That is the result for an image turned on its side. "
        "In `image_size`, which comes first, and which of the two does x run along?",
        lambda boxes, image_size: function(boxes, image_size[::-1]),
    )


def _flawed_yolo(flaw: str, boxes: Tensor, image_size: tuple[int, int]) -> Tensor:
    (height, width), (first, second) = image_size, boxes.split(2, dim=-1)
    centre = {
        "//": (first + second) // 2,
        "half size": (second - first) / 2,
        "brackets": first + second / 2,
        "sum": first + second,
        "darknet": (first + second) / 2 - 1,
    }.get(flaw, (first + second) / 2)
    size = {"+1": second - first + 1, "negative": first - second}.get(flaw, second - first)
    unit = {
        "longer": [max(image_size)] * 4,
        "height": [height] * 4,
        "width": [width] * 4,
        "-1": [width - 1, height - 1] * 2,
        "centre only": [width, height, 1, 1],
        "size only": [1, 1, width, height],
        "pairs": [width, width, height, height],
        "times": [1 / width, 1 / height] * 2,
    }.get(flaw, [width, height] * 2)
    return torch.cat([centre, size], dim=-1) / torch.tensor(unit)


_YOLO_FLAWS = {
    "//": (
        "truncates the centre",
        "Your centre has lost its half pixel, as with `//`. Where is the middle of x = 2 and x = "
        "5?",
    ),
    "half size": (
        "gives half the size for the centre",
        "Your first two numbers are half the width and height. From which point is that the way "
        "to the centre?",
    ),
    "brackets": (
        "halves only the second corner",
        "Your centre is `x1 + x2 / 2`. What should be halved?",
    ),
    "sum": (
        "does not halve the centre",
        "Your centre is the sum of the two corners. What is their midpoint?",
    ),
    "darknet": (
        "takes 1 from the centre",
        "Your centre is a pixel too far up and left, as for labels that count from 1. Where does "
        "this image begin?",
    ),
    "+1": (
        "adds 1 to each side",
        "Your size is `x2 - x1 + 1`, which counts pixels inclusively. How wide is a box from x = "
        "2 to x = 5?",
    ),
    "negative": (
        "subtracts the corners the wrong way round",
        "Your width and height are negative. Which corner has the larger values?",
    ),
    "longer": (
        "divides by the longer side",
        "Both axes are divided by the image's longer side. What should the whole image come to?",
    ),
    "height": (
        "divides everything by the height",
        "All four numbers are divided by the image's height. Which of them are horizontal?",
    ),
    "width": (
        "divides everything by the width",
        "All four numbers are divided by the image's width. Which of them are vertical?",
    ),
    "-1": (
        "divides by the last pixel's index",
        "You divide by 1 less than the image's sides. Where is the image's right edge?",
    ),
    "centre only": (
        "leaves the size in pixels",
        "The centre is a fraction, but the size is in pixels. What should the whole image come to?",
    ),
    "size only": (
        "leaves the centre in pixels",
        "The size is a fraction, but the centre is in pixels. What should the whole image come to?",
    ),
    "pairs": (
        "divides by width, width, height, height",
        "Your cy is divided by the width, and w by the height. Which two of the four are "
        "horizontal?",
    ),
    "times": (
        "multiplies by the image's size",
        "You multiply by the image's sides. What turns pixels into a fraction?",
    ),
}


def _rounds(function: Callable[..., Data], decimals: int) -> Mistake:
    return Mistake(
        f"rounds to {decimals} decimals",
        f"That is the right result, rounded to {decimals} decimals. Is it for a person to read, "
        "or for more arithmetic?",
        lambda *arguments: torch.as_tensor(function(*arguments)).round(decimals=decimals),
    )


XYXY_TO_YOLO = Exercise(
    id="xyxy_to_yolo",
    cases=_image_cases,
    reference=ops.xyxy_to_yolo,
    picture=lambda case, answer: {
        "the box given": case["boxes"],
        "the result, drawn back in pixels": ops.cxcywh_to_xyxy(torch.as_tensor(answer))
        * torch.tensor(case["image_size"][::-1] * 2),
    },
    mistakes=(
        _swaps_sides(ops.xyxy_to_yolo),
        Mistake(
            "gives the corner for the centre",
            "Your first two numbers are the top-left corner, as in COCO's format. "
            "Which point of the box does YOLO store?",
            lambda boxes, image_size: _fractions(ops.xyxy_to_xywh(boxes), image_size),
        ),
        Mistake(
            "keeps the corner format",
            "These are still two corners, only scaled. What are YOLO's four numbers?",
            _fractions,
        ),
        Mistake(
            "stays in pixels",
            "The centre and size are right, but in pixels. What should the whole image come to?",
            lambda boxes, image_size: ops.xyxy_to_cxcywh(boxes),
        ),
        *flawed(_flawed_yolo, _YOLO_FLAWS),
        *(_rounds(ops.xyxy_to_yolo, decimals) for decimals in (2, 3)),
        *slips(ops.xyxy_to_yolo, "flat"),
        _stacks_first(ops.xyxy_to_yolo),
        _overwrites(ops.xyxy_to_yolo),
    ),
)


def _flawed_flip(flaw: str, boxes: Tensor, image_size: tuple[int, int]) -> Tensor:
    (height, width), (x1, y1, x2, y2) = image_size, boxes.unbind(dim=-1)
    columns = {
        "vertical": (x1, height - y2, x2, height - y1),
        "both": (width - x2, height - y2, width - x1, height - y1),
        "origin": (-x2, y1, -x1, y2),
        "fractions": (1 - x2, y1, 1 - x1, y2),
        "half": (width / 2 - x2, y1, width / 2 - x1, y2),
        "+1": (width + 1 - x2, y1, width + 1 - x1, y2),
        "swap": (x2, y1, x1, y2),
        "backwards": (x2 - width, y1, x1 - width, y2),
        "corner": (width - x1, y1, width - x1 + (x2 - x1), y2),
        "swaps y": (width - x2, y2, width - x1, y1),
        "height, unordered": (height - x1, y1, height - x2, y2),
    }
    return torch.stack(columns[flaw], dim=-1)


_FLIP_FLAWS = {
    "vertical": (
        "flips top to bottom",
        "Your boxes are mirrored from top to bottom. Which coordinates change from left to right?",
    ),
    "both": (
        "flips both axes",
        "Your y values are mirrored too. Does a mirror from left to right change anything's "
        "height?",
    ),
    "origin": (
        "mirrors about x = 0",
        "Your boxes land to the left of the image. Where should the edge x = 0 land?",
    ),
    "fractions": (
        "takes the image to be 1 wide",
        "That is `1 - x`, which suits fractions of an image. In what unit are these boxes?",
    ),
    "half": (
        "subtracts from half the width",
        "That is `width / 2 - x`. Where should the edge x = 0 land?",
    ),
    "+1": (
        "mirrors pixels counted from 1",
        "Every x is 1 too large. Where should the edge x = 0 land?",
    ),
    "swap": (
        "only swaps x1 and x2",
        "The two edges have changed places, but neither has moved. Where do you use the image's "
        "width?",
    ),
    "backwards": (
        "subtracts the width from x",
        "That is `x - width`. Where should the edge x = 0 land?",
    ),
    "corner": (
        "mirrors only the left edge",
        "Your box starts where the old left edge lands, and runs on to the right. Which side of "
        "the new box is that edge?",
    ),
    "swaps y": (
        "swaps y1 and y2 as well",
        "Your y1 is now below y2. Does a mirror from left to right change the top?",
    ),
    "height, unordered": (
        "uses the height, and does not reorder",
        "You subtract from the image's height, and x1 ends up above x2. Which side does x run "
        "along, and which old edge becomes the left one?",
    ),
}

FLIP_BOXES = Exercise(
    id="flip_boxes",
    cases=_image_cases,
    reference=ops.flip_boxes,
    shortcuts=("horizontal_flip_bounding_boxes",),
    picture=lambda case, answer: {
        "before": case["boxes"],
        "after": answer,
        "the image": [0, 0, *case["image_size"][::-1]],
    },
    mistakes=(
        Mistake(
            "swaps two columns through views",
            "Your x2 is a copy of your x1. A column such as `out[..., 0]` is a view, so in a swap "
            "it is overwritten before it is read. Can you build the result from the input instead?",
            lambda *given: ops.flip_boxes(*given)[..., [0, 1, 0, 3]],
        ),
        Mistake(
            "flips without reordering x1 and x2",
            "Each edge is mirrored, but now x1 > x2 and the width is negative. "
            "Which edge of the old box becomes the left edge of the new one?",
            lambda boxes, image_size: ops.flip_boxes(boxes, image_size)[..., [2, 1, 0, 3]],
        ),
        _swaps_sides(ops.flip_boxes),
        Mistake(
            "mirrors pixel indices",
            "Every x is 1 too small. `width - 1 - x` mirrors the index of a pixel, but x here is "
            "an edge between pixels. Where should the edge x = 0 land?",
            lambda boxes, image_size: ops.flip_boxes(boxes, (0, image_size[1] - 1)),
        ),
        Mistake(
            "mirrors an edge that it has just overwritten",
            "Your x1 is right, but x2 has not moved, as when it is computed from the new x1. "
            "Which tensor still holds the old one?",
            lambda boxes, size: torch.cat(
                [ops.flip_boxes(boxes, size)[..., :2], boxes[..., 2:]], -1
            ),
        ),
        *flawed(_flawed_flip, _FLIP_FLAWS),
        *slips(ops.flip_boxes, "flat"),
        _stacks_first(ops.flip_boxes),
        _overwrites(ops.flip_boxes),
    ),
)


def _pairs(draw: Draw) -> Iterator[tuple[str, Tensor]]:
    yield "overlapping corners", draw.place((0, 0, 4, 2), (1, 1, 7, 6))
    yield "the same pair, the other way round", draw.place((1, 1, 7, 6), (0, 0, 4, 2))
    yield "a cross", draw.place((0, 2, 9, 4), (3, 0, 6, 5 + draw.integer(0, 9)))
    yield "one box inside the other", draw.place((0, 0, 8, 5), (2, 1, draw.integer(3, 7), 3))
    yield "identical boxes", draw.boxes(1).repeat(2, 1)
    yield "boxes apart vertically", draw.place((0, 0, 4, 2), (1, 4, 6, 7))
    yield "boxes apart horizontally", draw.place((0, 0, 2, 4), (4, 1, 7, 6))
    yield "boxes apart diagonally", draw.place((0, 0, 4, 2), (6, 3, 9, 7))
    yield "boxes that only touch", draw.place((0, 0, 4, 2), (4, 0, 7, 3))
    yield _NEGATIVE, draw.place((0, 0, 8, 5), (2, 1, 9, 9)) - 70
    yield _LARGE, draw.place((0, 0, 8, 5), (2, 1, 9, 9)) * 100
    yield _FRACTIONS, draw.place((0, 0, 8, 5), (2, 1, 9, 9)) / 64
    # The overlap is so slight that an epsilon of 1e-6 in the union stays within the tolerance.
    specks = torch.tensor([[0, 0, 12, 10], [11, 9, 21, 22]]) / 2000
    yield _TINY, specks + draw.uniform(2, low=0.1, high=0.4).repeat(2)
    yield _NO_AREA, draw.place((1, 1, 1, 1), (1, 1, 1, 1))
    yield _SPECK, draw.place((0, 0, 1000, 900), (3, 2, 4, 3))


_SPECK = "a speck inside a huge box"
_LOSES_A_SPECK = Mistake(
    "turns a tiny overlap into none",
    "These boxes do overlap, and 0 says that they do not. Do you round or drop a small IoU?",
    only_on_edge_cases=True,
)


def _judging_specks(exercise: Exercise) -> Exercise:
    """An IoU of a millionth is within the tolerance of 0, and yet means something else."""

    def judge(case: Case, answer: Data) -> None:
        compare(expected := expected_result(exercise, case), answer)
        if case.name == _SPECK and not as_array(answer).any():
            raise Wrong(f"expected {show(expected)}\ngot      {show(answer)}", _LOSES_A_SPECK)

    return replace(exercise, judge=judge, mistakes=(*exercise.mistakes, _LOSES_A_SPECK))


def _pair_cases(draw: Draw) -> Iterator[Case]:
    for name, (a, b) in _pairs(draw):
        yield Case(name, a=tuple(a.tolist()), b=tuple(b.tolist()))


def _matrix_cases(draw: Draw) -> Iterator[Case]:
    for name, pair in _pairs(draw):
        yield Case(name, boxes1=pair[:1], boxes2=pair[1:])
    close = functools.partial(draw.boxes, spread=2)
    yield Case("two boxes against three", boxes1=close(2), boxes2=close(3))
    yield Case("three boxes against three others", boxes1=close(3), boxes2=close(3))
    mixed = draw.place((1, 1, 1, 3), (0, 0, 4, 2), (1, 1, 7, 6), (2, 1, 5, 1))
    yield Case(_SOME_AREA, boxes1=mixed[:2], boxes2=mixed[2:])
    yield Case(_NO_FIRST, boxes1=torch.zeros(0, 4), boxes2=draw.boxes(2))
    yield Case(_NO_SECOND, boxes1=draw.boxes(3), boxes2=torch.zeros(0, 4))


def _flawed_iou(flaw: str, a: Box, b: Box, least: float = 0) -> float:
    """A pair's IoU with the step named by `flaw` done wrongly. The union is held at `least`."""
    if flaw == "xywh":
        a, b = ((x, y, x + w, y + h) for x, y, w, h in (a, b))
    width, height = (
        {
            "outer": max(a[k + 2], b[k + 2]) - min(a[k], b[k]),
            "in order": a[k + 2] - b[k],
            "both max": max(a[k + 2], b[k + 2]) - max(a[k], b[k]),
            "both min": min(a[k + 2], b[k + 2]) - min(a[k], b[k]),
        }.get(flaw, min(a[k + 2], b[k + 2]) - max(a[k], b[k]) + (flaw in ("+1", "+1 overlap")))
        for k in (0, 1)
    )
    overlap = {
        "no clamp": width * height,
        "abs": abs(width * height),
        "product": max(0, width * height),
        "x only": max(0, width) * height,
        "y only": width * max(0, height),
        "square": max(0, width) ** 2,
        "added": max(0, width) + max(0, height),
        "and": 0 if width < 0 and height < 0 else width * height,
    }.get(flaw, max(0, width) * max(0, height))
    extra = flaw in ("+1", "+1 areas")
    (wa, ha), (wb, hb) = ((box[2] - box[0] + extra, box[3] - box[1] + extra) for box in (a, b))
    both = wa * ha + wb * hb
    hull = (max(a[2], b[2]) - min(a[0], b[0])) * (max(a[3], b[3]) - min(a[1], b[1]))
    union = {
        "sum": both,
        "dice": both / 2,
        "plus": both + overlap,
        "twice": both - 2 * overlap,
        "smaller": min(wa * ha, wb * hb),
        "larger": max(wa * ha, wb * hb),
        "first": wa * ha,
        "second": wb * hb,
        "hull": hull,
        "first area": 2 * wa * ha - overlap,
        "second area": 2 * wb * hb - overlap,
        "first height": (wa + wb) * ha - overlap,
        "second height": (wa + wb) * hb - overlap,
        "first width": wa * (ha + hb) - overlap,
        "second width": wb * (ha + hb) - overlap,
        "sides added": wa + ha + wb + hb - overlap,
        "widths": wa * wa + wb * wb - overlap,
        "corner areas": a[2] * a[3] + b[2] * b[3] - overlap,
        "union + 1": both - overlap + 1,
    }.get(flaw, both - overlap)
    if flaw == "no brackets" and wa * ha:
        return overlap / (wa * ha) + wb * hb - overlap
    if flaw == "inverse":
        return union / overlap if overlap else 0
    if flaw == "smooth":
        return (overlap + 1e-6) / (union + 1e-6)
    if flaw == "one" and not union:
        return 1
    union = max(union, least)
    return overlap / union if union else 0


_REUSED_AREA = "Your union is built from one box's area, twice. Is each area from its own box?"
_FLAWS = {
    "no clamp": (
        "overlap not clamped",
        "That is what a negative overlap width or height gives. "
        "When two boxes are apart along an axis, how long is their overlap along it?",
    ),
    "abs": (
        "absolute value for a clamp",
        "That is what `abs` gives: it turns the gap between the boxes into an overlap. "
        "What should a negative width or height become?",
    ),
    "product": (
        "clamps the product",
        "That is what clamping the area gives when width and height are both negative. "
        "What is the sign of their product, and what needs clamping instead?",
    ),
    "x only": (
        "clamps only the width",
        "That is what a negative overlap height gives. What should that height be?",
    ),
    "y only": (
        "clamps only the height",
        "That is what a negative overlap width gives. What should that width be?",
    ),
    "sum": (
        "union counts the overlap twice",
        "That is the intersection over the sum of the areas. "
        "How many times does that sum count the part that the boxes share?",
    ),
    "smaller": (
        "divides by the smaller area",
        "That is the intersection over the smaller box's area. "
        "Should a speck inside a large box score 1?",
    ),
    "hull": (
        "divides by the enclosing box",
        "That is the intersection over the box that encloses both. "
        "Do the enclosing box's empty corners belong to the union?",
    ),
    "+1": (
        "adds 1 to each side",
        "That is what `x2 - x1 + 1` gives, which counts pixels inclusively. "
        "Here coordinates are continuous: how wide is a box from x = 2 to x = 5?",
    ),
    "first area": ("uses the first area twice", _REUSED_AREA),
    "second area": ("uses the second area twice", _REUSED_AREA),
    **{
        f"{box} {side}": (
            f"uses the {box} {side} twice",
            f"Both of your areas use the {box} box's {side}. Is each side from its own box?",
        )
        for box in ("first", "second")
        for side in ("width", "height")
    },
    "widths": (
        "uses the width for the height",
        "That is what areas of width × width give. Which coordinates make a box's height?",
    ),
    "corner areas": (
        "multiplies the last two numbers for an area",
        "That is what areas of x2 × y2 give. Are the last two numbers a size or a corner?",
    ),
    "xywh": (
        "reads the boxes as corner and size",
        "That takes the last two numbers for a width and height. What are they?",
    ),
    "outer": (
        "swaps min and max",
        "Your overlap is the box around both. Does the shared part start at the earlier left edge "
        "or at the later?",
    ),
    "in order": (
        "assumes that the first box comes first",
        "Your overlap runs from the second box's start to the first box's end. What if the boxes "
        "are the other way round, or one is inside the other?",
    ),
    "and": (
        "needs a gap on both axes",
        "You give 0 only where width and height are both negative. On how many axes must boxes be "
        "apart to share nothing?",
    ),
    "+1 overlap": (
        "adds 1 to the overlap's sides",
        "That is what a `+ 1` in the overlap's width and height gives. How much do boxes that "
        "only touch share?",
    ),
    "+1 areas": (
        "adds 1 to the sides in the areas",
        "That is what areas of `(x2 - x1 + 1) * (y2 - y1 + 1)` give. How wide is a box from x = 2 "
        "to x = 5?",
    ),
    "union + 1": (
        "adds 1 to the union",
        "That is what adding 1 to the union gives. What should identical boxes score?",
    ),
    "dice": (
        "gives the Dice coefficient",
        "That is twice the intersection over the sum of the areas. What is the area of the union?",
    ),
    "plus": (
        "adds the overlap to the union",
        "You add the intersection to the two areas. How often have they counted it already?",
    ),
    "twice": (
        "takes the overlap from the union twice",
        "Your union leaves out the shared part altogether. How many times should it count?",
    ),
    "larger": (
        "divides by the larger area",
        "That is the intersection over the larger box's area. What about the part of the smaller "
        "box that sticks out?",
    ),
    "first": (
        "divides by the first box's area",
        "That is the intersection over the first box's area. Should swapping the boxes change the "
        "result?",
    ),
    "second": (
        "divides by the second box's area",
        "That is the intersection over the second box's area. Should swapping the boxes change "
        "the result?",
    ),
    "one": (
        "gives 1 for an empty union",
        "Two boxes with no area get 1 from you. What does the docstring give them?",
    ),
    "smooth": (
        "adds an epsilon above and below",
        "That is what an epsilon in both the intersection and the union gives. What does it make "
        "of two boxes with no area?",
    ),
    "sides added": (
        "adds the sides for an area",
        "That is what areas of width + height give. What is the area of a rectangle?",
    ),
    "square": (
        "uses the overlap's width twice",
        "Your overlap is its width times itself. Which coordinates make its height?",
    ),
    "added": (
        "adds the overlap's sides",
        "Your overlap is its width plus its height. What is the area of a rectangle?",
    ),
    "no brackets": (
        "divides by the first term of the union",
        "That is `overlap / area_a + area_b - overlap`. What should the brackets enclose?",
    ),
    "inverse": (
        "divides the union by the overlap",
        "That is the union over the intersection. Which of them is the smaller?",
    ),
    "both max": (
        "takes the larger of both corners",
        "Your overlap ends at the later of the two ends. Where does the shared part end?",
    ),
    "both min": (
        "takes the smaller of both corners",
        "Your overlap starts at the earlier of the two starts. Where does the shared part start?",
    ),
}
_NO_UNION = (
    "divides by a union of zero",
    "Two boxes with no area have a union of 0. What should their IoU be, and how can you avoid "
    "the division?",
)


_POSITIVE = Mistake(
    "assumes positive coordinates",
    "This goes wrong for negative coordinates. Is it a coordinate that you hold at 0, where it "
    "should be a length?",
)
_EPSILON = Mistake(
    "loses small boxes to an epsilon or to rounding",
    "This goes wrong for boxes much smaller than 1 × 1. Do you round, or use an epsilon or a "
    "lower limit that is not small beside their area?",
)
_EMPTY_UNION = Mistake(
    "mishandles a union of zero",
    "This goes wrong where two boxes have no area. What does the docstring give that pair, and "
    "should it affect any other?",
)
_EMPTY_SET = Mistake(
    "gives an empty result of another shape",
    "This goes wrong for an empty set. What shape does a table with N rows and M columns have "
    "when only one of them is 0?",
)
_IOU_ASSUMPTIONS = {
    _NEGATIVE: _POSITIVE,
    _LARGE: _LIMITS,
    _FRACTIONS: _EPSILON,
    _TINY: _EPSILON,
    _NO_AREA: _EMPTY_UNION,
}


def _flawed_matrix(flaw: str, boxes1: Tensor, boxes2: Tensor) -> Tensor:
    values = [_flawed_iou(flaw, a, b, 1e-9) for a in boxes1.tolist() for b in boxes2.tolist()]
    return torch.tensor(values).reshape(len(boxes1), len(boxes2))


def _unguarded_pair(a: Box, b: Box) -> float:
    areas = float(ops.box_area(torch.tensor([a, b])).sum())
    return ops.pair_iou(a, b) * areas / areas


def _unguarded_matrix(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    areas = ops.box_area(boxes1)[:, None] + ops.box_area(boxes2)
    return ops.box_iou(boxes1, boxes2) * areas / areas


def _row_by_row(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    pairs = zip(*torch.broadcast_tensors(boxes1, boxes2), strict=True)
    return torch.tensor([ops.pair_iou(a.tolist(), b.tolist()) for a, b in pairs])


def _misshapen(flaw: str, boxes1: Tensor, boxes2: Tensor) -> Tensor:
    rows = boxes1 if flaw == "corners" else boxes1[:, None]
    sides = rows[..., 2:].minimum(boxes2[:, 2:]) - rows[..., :2].maximum(boxes2[:, :2])
    overlap, area1, area2 = sides.relu().prod(dim=-1), ops.box_area(boxes1), ops.box_area(boxes2)
    if flaw == "crossed":
        area2 = area2[:, None]
    elif flaw != "areas":
        area1 = area1[:, None]
    iou = overlap / (area1 + area2 - overlap).clamp(min=1e-9)
    return iou.squeeze() if flaw == "squeeze" else iou


_SHAPE_FLAWS = {
    "areas": (
        "adds the areas without broadcasting",
        "Single pairs are right, but that is what areas of shapes (N,) and (M,) give. Which of "
        "them has to become a column, so that their sum is (N, M)?",
    ),
    "crossed": (
        "makes a column of the wrong areas",
        "Single pairs are right, but that is what a sum of areas with shape (M, N) gives. Which "
        "set do the rows belong to?",
    ),
    "corners": (
        "intersects the boxes without broadcasting",
        "Single pairs are right, but that is what intersecting box i only with box i gives. Which "
        "shapes would pair every corner with every other?",
    ),
    "squeeze": (
        "squeezes the result",
        "The values are right, but an axis of length 1 is gone. What shape is asked for when N or "
        "M is 1?",
    ),
}


PAIR_IOU = Exercise(
    id="pair_iou",
    cases=_pair_cases,
    reference=ops.pair_iou,
    shortcuts=("box_iou", "_box_inter_union"),
    picture=lambda case, answer: case.arguments,
    mistakes=(
        *flawed(_flawed_iou, _FLAWS),
        Mistake(*_NO_UNION, _unguarded_pair),
        *(_rounds(ops.pair_iou, decimals) for decimals in (2, 3)),
    ),
)

BOX_IOU = Exercise(
    id="box_iou",
    cases=_matrix_cases,
    reference=ops.box_iou,
    helpers={"pair_iou": ops.pair_iou},
    shortcuts=("_box_inter_union",),
    picture=lambda case, answer: case.arguments,
    mistakes=(
        *flawed(_flawed_matrix, _FLAWS),
        Mistake(*_NO_UNION, _unguarded_matrix),
        Mistake(
            "transposed matrix",
            "The values are right, but rows and columns are swapped. "
            "Which set should get the new axis in second place, as `[:, None]`?",
            lambda boxes1, boxes2: ops.box_iou(boxes2, boxes1),
        ),
        Mistake(
            "compares row with row",
            "You compare box i only with box i. "
            "Which shapes would make broadcasting pair every box with every other?",
            _row_by_row,
        ),
        *flawed(_misshapen, _SHAPE_FLAWS),
        Mistake(
            "loses the shape of an empty result",
            "An image may hold no objects, and the code that follows still indexes two axes. "
            "What shape does a table with N rows and M columns have when N or M is 0?",
            lambda boxes1, boxes2: torch.tensor(ops.box_iou(boxes1, boxes2).tolist()),
        ),
        Mistake(
            "fails on an empty set",
            "An image may hold no objects. Which step of yours needs at least one box?",
            lambda boxes1, boxes2: torch.stack(
                [ops.box_iou(box[None], boxes2)[0] for box in boxes1]
            ),
        ),
    ),
)


def suspect_iou(a: Sequence[float], b: Sequence[float]) -> float:
    """The IoU of two (x1, y1, x2, y2) boxes. Or so it claims."""
    width = min(a[2], b[2]) - max(a[0], b[0])
    height = min(a[3], b[3]) - max(a[1], b[1])
    intersection = max(0.0, width * height)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - intersection
    return intersection / union if union > 0 else 0.0


_OVERLAPPING = Mistake(
    "tries boxes that overlap",
    "Where boxes overlap, `width` and `height` are both positive and all is well. "
    "What other signs can they have?",
)
_ONE_AXIS = Mistake(
    "tries boxes that are apart on one axis",
    "Here `width * height` is not positive, so `max` does its job. "
    "Is the product never positive when boxes are apart?",
)
_FAR_APART = Mistake(
    "tries boxes that are too far apart",
    "Close! The intersection is wrong here, but so large that `union` is not positive, and the "
    "last line hides the bug. What if the gap were smaller?",
)


def _judge_counterexample(case: Case, answer: Data) -> None:
    boxes = [as_array(box, "each box").ravel() for box in as_parts(answer, 2)]
    offered_boxes(boxes)
    a, b = (box.astype(float).tolist() for box in boxes)  # float32 would close a narrow gap
    right = ops.pair_iou(a, b)
    if math.isclose(suspect_iou(a, b), right):
        pair = f"a = {show(a)} and b = {show(b)}"
        apart = all(min(a[k + 2], b[k + 2]) < max(a[k], b[k]) for k in (0, 1))
        mistake = _OVERLAPPING if right > 0 else _FAR_APART if apart else _ONE_AXIS
        raise Wrong(f"{pair}: suspect_iou gives {show(right)}, which is right", mistake)


BREAK_IOU = Exercise(
    id="break_iou",
    cases=lambda draw: [Case("your two boxes")],
    judge=_judge_counterexample,
    picture=lambda case, answer: {"a": answer[0], "b": answer[1]},
    mistakes=(INSIDE_OUT, _OVERLAPPING, _ONE_AXIS, _FAR_APART),
)

EXERCISES = (
    COUNT_BOXES,
    must_not_assume(
        must_take_batches(CXCYWH_TO_XYXY), {_NEGATIVE: _CLIPS, _LARGE: _LIMITS, _FRACTIONS: _ROUNDS}
    ),
    must_not_assume(must_take_batches(XYXY_TO_YOLO), {_OUTSIDE: _CLIPS, _THIN: _LEAST_SIZE}),
    must_not_assume(
        must_take_batches(FLIP_BOXES), {_OUTSIDE: _CLIPS, _BETWEEN: _ROUNDS, _THIN: _LEAST_SIZE}
    ),
    must_not_assume(_judging_specks(PAIR_IOU), _IOU_ASSUMPTIONS),
    must_not_assume(
        _judging_specks(BOX_IOU),
        _IOU_ASSUMPTIONS
        | {_SOME_AREA: _EMPTY_UNION, _NO_FIRST: _EMPTY_SET, _NO_SECOND: _EMPTY_SET},
    ),
    BREAK_IOU,
)
