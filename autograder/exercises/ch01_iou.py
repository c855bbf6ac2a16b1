"""Chapter 1: counting boxes, box formats, and IoU."""

import functools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from autograder.checks.batches import BATCH, must_take_batches, two_images
from autograder.checks.comparing import as_array, as_parts, show
from autograder.checks.counterexamples import INSIDE_OUT, offered_boxes
from autograder.checks.draws import Draw
from autograder.checks.exercise import Case, Data, Exercise, Mistake, Wrong, flawed
from course_lib import ops

Box = Sequence[float]


def _counting_cases(draw: Draw) -> Iterator[Case]:
    yield Case("a single pixel", height=1, width=1)
    yield Case("one row of pixels", height=1, width=draw.integer(4, 9))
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
    ),
)


def _format_cases(draw: Draw) -> Iterator[Case]:
    x, y, w, h = *draw.distinct(2, 10, 30), *draw.distinct(2, 1, 6)
    yield Case("one box with even sides", boxes=torch.tensor([[x, y, 2.0 * w, 2 * h]]))
    yield Case("one box with odd sides", boxes=torch.tensor([[y, x, 2.0 * w + 1, 2 * h + 1]]))
    yield Case("three boxes in fractions of an image", boxes=draw.uniform(3, 4, low=0.1, high=0.5))
    yield Case(BATCH, boxes=two_images(draw.boxes(4)))
    yield Case("no boxes", boxes=torch.zeros(0, 4))


def _corners(boxes: Tensor, reach: Callable[[Tensor], Tensor]) -> Tensor:
    centre, size = boxes.split(2, dim=-1)
    return torch.cat([centre - reach(size), centre + reach(size)], dim=-1)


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
            "steps a whole side from the centre",
            "Your boxes are twice too large. How far is it from the centre to an edge?",
            lambda boxes: _corners(boxes, lambda size: size),
        ),
        Mistake(
            "truncates to whole numbers",
            "The halves have been rounded away, as `//` does. Must a corner be a whole number?",
            lambda boxes: _corners(boxes, lambda size: size // 2),
        ),
        Mistake(
            "truncates the result",
            "The result has been cut to whole numbers. What would that do to a box whose "
            "coordinates are fractions of the image?",
            lambda boxes: ops.cxcywh_to_xyxy(boxes).trunc(),
        ),
        Mistake(
            "swaps width and height",
            "Your boxes are turned on their side. Which column moves x, and which moves y?",
            lambda boxes: ops.cxcywh_to_xyxy(boxes[..., [0, 1, 3, 2]]),
        ),
        _overwrites(ops.cxcywh_to_xyxy),
    ),
)


def _image_cases(draw: Draw) -> Iterator[Case]:
    short, long = 10 * draw.integer(4, 6), 10 * draw.integer(8, 12)
    yield Case("one box in a wide image", boxes=draw.boxes(1), image_size=(short, long))
    yield Case("three boxes in a tall image", boxes=draw.boxes(3), image_size=(long, short))
    whole = torch.tensor([[0.0, 0, long, short]])
    yield Case("a box that fills the image", boxes=whole, image_size=(short, long))
    yield Case("corners between pixels", boxes=draw.boxes(2) + 0.25, image_size=(short, long))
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
        _overwrites(ops.xyxy_to_yolo),
    ),
)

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
            "Your x1 is right, but x2 has not moved: it was computed from the new x1. "
            "Which tensor still holds the old one?",
            lambda boxes, size: torch.cat(
                [ops.flip_boxes(boxes, size)[..., :2], boxes[..., 2:]], -1
            ),
        ),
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
    yield "boxes in fractions of an image", draw.place((0, 0, 8, 5), (2, 1, 9, 9)) / 64
    yield "two boxes with no area", draw.place((1, 1, 1, 1), (1, 1, 1, 1))


def _pair_cases(draw: Draw) -> Iterator[Case]:
    for name, (a, b) in _pairs(draw):
        yield Case(name, a=tuple(a.tolist()), b=tuple(b.tolist()))


def _matrix_cases(draw: Draw) -> Iterator[Case]:
    for name, pair in _pairs(draw):
        yield Case(name, boxes1=pair[:1], boxes2=pair[1:])
    close = functools.partial(draw.boxes, spread=2)
    yield Case("two boxes against three", boxes1=close(2), boxes2=close(3))
    yield Case("three boxes against three others", boxes1=close(3), boxes2=close(3))
    yield Case("no boxes in the first set", boxes1=torch.zeros(0, 4), boxes2=draw.boxes(2))
    yield Case("no boxes in the second set", boxes1=draw.boxes(3), boxes2=torch.zeros(0, 4))


def _flawed_iou(flaw: str, a: Box, b: Box) -> float:
    """The IoU of a pair, with the one step named by `flaw` done wrongly."""
    extra = 1 if flaw == "+1" else 0
    width = min(a[2], b[2]) - max(a[0], b[0]) + extra
    height = min(a[3], b[3]) - max(a[1], b[1]) + extra
    overlap = {
        "no clamp": width * height,
        "abs": abs(width * height),
        "product": max(0, width * height),
        "x only": max(0, width) * height,
        "y only": width * max(0, height),
    }.get(flaw, max(0, width) * max(0, height))
    (wa, ha), (wb, hb) = ((box[2] - box[0] + extra, box[3] - box[1] + extra) for box in (a, b))
    hull = (max(a[2], b[2]) - min(a[0], b[0])) * (max(a[3], b[3]) - min(a[1], b[1]))
    union = {
        "sum": wa * ha + wb * hb,
        "smaller": min(wa * ha, wb * hb),
        "hull": hull,
        "first area": 2 * wa * ha - overlap,
        "second area": 2 * wb * hb - overlap,
        "widths": wa * wa + wb * wb - overlap,
    }.get(flaw, wa * ha + wb * hb - overlap)
    return overlap / union if union else 0.0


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
    "widths": (
        "uses the width for the height",
        "That is what areas of width × width give. Which coordinates make a box's height?",
    ),
}
_NO_UNION = (
    "divides by a union of zero",
    "Two boxes with no area have a union of 0. What should their IoU be, and how can you avoid "
    "the division?",
)


def _flawed_matrix(flaw: str, boxes1: Tensor, boxes2: Tensor) -> Tensor:
    values = [_flawed_iou(flaw, a, b) for a in boxes1.tolist() for b in boxes2.tolist()]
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


def _flat_areas(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    area1, area2, iou = ops.box_area(boxes1), ops.box_area(boxes2), ops.box_iou(boxes1, boxes2)
    overlap = iou * (area1[:, None] + area2) / (1 + iou)
    return overlap / (area1 + area2 - overlap).clamp(min=1e-9)


PAIR_IOU = Exercise(
    id="pair_iou",
    cases=_pair_cases,
    reference=ops.pair_iou,
    shortcuts=("box_iou", "_box_inter_union"),
    picture=lambda case, answer: case.arguments,
    mistakes=(
        *flawed(_flawed_iou, _FLAWS),
        Mistake(*_NO_UNION, _unguarded_pair),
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
        Mistake(
            "adds the areas without broadcasting",
            "Single pairs are right, but that is what areas of shapes (N,) and (M,) give. "
            "Which of them has to become a column, so that their sum is (N, M)?",
            _flat_areas,
        ),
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
    a, b = offered_boxes([as_array(box, "each box").ravel() for box in as_parts(answer, 2)])
    right = ops.pair_iou(a.tolist(), b.tolist())
    if abs(suspect_iou(a.tolist(), b.tolist()) - right) <= 1e-9:
        pair = f"a = {show(a)} and b = {show(b)}"
        apart = (a[2:].minimum(b[2:]) < a[:2].maximum(b[:2])).all()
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
    must_take_batches(CXCYWH_TO_XYXY),
    must_take_batches(XYXY_TO_YOLO),
    must_take_batches(FLIP_BOXES),
    PAIR_IOU,
    BOX_IOU,
    BREAK_IOU,
)
