"""Chapter 4: laying out anchors, assigning them, coding boxes against them, and choosing them."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from autograder.checks.batches import BATCH, must_take_batches, two_images
from autograder.checks.comparing import as_array, show
from autograder.checks.draws import Draw
from autograder.checks.exercise import Case, Data, Exercise, Mistake, Wrong, flawed
from course_lib import ops
from course_lib.ops import IGNORED, NEGATIVE


def _shape_cases(draw: Draw) -> Iterator[Case]:
    sizes = [8.0 * size for size in draw.distinct(3, 2, 12)]
    yield Case("a square", sizes=sizes[:1], ratios=[1.0])
    yield Case("one tall shape", sizes=sizes[1:2], ratios=[4.0])
    yield Case("one wide shape", sizes=sizes[2:], ratios=[0.25])
    yield Case("a ratio that is not a square number", sizes=sizes[:1], ratios=[2.0])
    yield Case("two sizes and three ratios", sizes=sizes[:2], ratios=[3.0, 0.5, 1.0])
    yield Case("three sizes and two ratios", sizes=sizes, ratios=[0.25, 2.25])


def _powers(width: float, height: float, sizes: Sequence[float], ratios: Sequence[float]) -> Tensor:
    """Shapes whose sides are the size times these powers of the ratio."""
    return torch.tensor([(s * r**width, s * r**height) for s in sizes for r in ratios])


def _centred(shapes: Data) -> Tensor:
    half = torch.as_tensor(shapes).reshape(-1, 2) / 2
    return torch.cat([-half, half], dim=1)


ANCHOR_SHAPES = Exercise(
    id="anchor_shapes",
    cases=_shape_cases,
    reference=ops.anchor_shapes,
    shortcuts=("generate_anchors",),
    picture=lambda case, answer: {"the shapes, on one centre": _centred(answer)},
    mistakes=(
        Mistake(
            "omits the square root",
            "The areas are right, but height / width is the square of the ratio. If one side is "
            "multiplied by a factor and the other divided by it, how does the ratio change?",
            partial(_powers, -1, 1),
        ),
        Mistake(
            "stretches one side only",
            "The ratios are right, but the area grows with the ratio. "
            "What must happen to the width when the height grows?",
            partial(_powers, 0, 1),
        ),
        Mistake(
            "multiplies both sides",
            "Every shape is a square. Should both sides move in the same direction?",
            partial(_powers, 0.5, 0.5),
        ),
        Mistake(
            "inverts the ratio",
            "Your shapes are turned on their side. "
            "Is a ratio above 1 tall or wide, and which side comes first in a row?",
            partial(_powers, 0.5, -0.5),
        ),
        Mistake(
            "reads the size as an area",
            "Your shapes have the area s. What is the side of the square anchor of size s?",
            lambda sizes, ratios: ops.anchor_shapes([size**0.5 for size in sizes], ratios),
        ),
        Mistake(
            "loops over ratios first",
            "The shapes are right, but in another order. Which loop should be the outer one?",
            lambda sizes, ratios: torch.cat([ops.anchor_shapes(sizes, [r]) for r in ratios]),
        ),
    ),
)


def _grid_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, count: int, grid_size: tuple[int, int], stride: float) -> Case:
        shapes = torch.tensor(draw.distinct(2 * count, 3, 20), dtype=torch.float32)
        return Case(name, shapes=shapes.reshape(count, 2), grid_size=grid_size, stride=stride)

    stride = 8 * draw.integer(2, 4)
    yield case("one shape in one cell", 1, (1, 1), stride)
    yield case("one row of two cells", 1, (1, 2), stride)
    yield case("one shape on a 2 x 3 grid", 1, (2, 3), stride)
    yield case("two shapes on a 2 x 3 grid", 2, (2, 3), stride)
    yield case("three shapes on a tall grid with an odd stride", 3, (4, 2), stride + 1)


def _flawed_grid(flaw: str, shapes: Tensor, grid_size: tuple[int, int], stride: float) -> Tensor:
    """A grid, with the one step named by `flaw` done wrongly."""
    rows, columns = grid_size[::-1] if flaw == "sides" else grid_size
    slots = [(r, c, k) for r in range(rows) for c in range(columns) for k in range(len(shapes))]
    if flaw in ("shapes first", "columns first"):
        slots.sort(key=lambda slot: slot[2 if flaw == "shapes first" else 1])
    step = 1 if flaw == "no stride" else stride
    first = {"corner": 0, "half a pixel": 0.5}.get(flaw, step / 2)
    centres = [[first + c * step, first + r * step, *shapes[k].tolist()] for r, c, k in slots]
    boxes = torch.tensor(centres)[:, [1, 0, 2, 3] if flaw == "y first" else slice(None)]
    return boxes if flaw == "cxcywh" else ops.cxcywh_to_xyxy(boxes)


_GRID_FLAWS = {
    "corner": (
        "omits the half cell",
        "Your anchors sit on each cell's top-left corner. Where is the centre of the first cell?",
    ),
    "half a pixel": (
        "adds half a pixel for half a cell",
        "Your centres are 0.5 from each cell's corner. Is that half added before or after the "
        "multiplication by the stride?",
    ),
    "no stride": (
        "omits the stride",
        "Your centres are counted in cells and the shapes in pixels. How wide is a cell in pixels?",
    ),
    "sides": (
        "swaps rows and columns",
        "That is the grid turned on its side. Which of the two does x run along?",
    ),
    "y first": (
        "puts the row in x",
        "Your centres are (y, x). A tensor is indexed [row, column], but which comes first in a "
        "point?",
    ),
    "shapes first": (
        "orders by shape, then by cell",
        "The anchors are right, but not in the head's order, so each would get another's outputs. "
        "In (r * columns + c) * K + k, which of r, c and k changes fastest?",
    ),
    "columns first": (
        "runs down the columns",
        "The anchors are right, but not in the head's order: yours go down before they go across. "
        "Which cell comes second, and what does `indexing` do in `torch.meshgrid`?",
    ),
    "cxcywh": (
        "returns centres and sizes",
        "Your rows are (cx, cy, w, h). Which format does the docstring ask for?",
    ),
}

ANCHOR_GRID = Exercise(
    id="anchor_grid",
    cases=_grid_cases,
    reference=ops.anchor_grid,
    shortcuts=("grid_anchors",),
    picture=lambda case, answer: {
        "anchors": answer,
        "the image": [0, 0, *(side * case["stride"] for side in case["grid_size"][::-1])],
    },
    mistakes=flawed(_flawed_grid, _GRID_FLAWS),
)


def _matrix(draw: Draw, *rows: Sequence[int], shuffle: bool = True) -> Tensor:
    """IoUs within 0.03 of `rows`, which are in tenths. Zeros, ties and order are kept."""
    tenths = torch.tensor(rows)
    nudges = draw.uniform(10, low=-0.03, high=0.03)
    iou = ((tenths / 10 + nudges[tenths]) * (tenths > 0)).round(decimals=2)
    return iou[:, draw.order(iou.shape[1])] if shuffle else iou


def _threshold_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, iou: Tensor, low: float = 0.35, high: float = 0.55) -> Case:
        return Case(name, iou=iou, low=low, high=high)

    yield case("one object", _matrix(draw, [7, 1, 6]))
    yield case("an anchor between the thresholds", _matrix(draw, [4, 8, 0]))
    yield case("two objects and five anchors", _matrix(draw, [7, 1, 2, 4, 0], [2, 6, 1, 5, 9]))
    yield case("an anchor that suits two objects", _matrix(draw, [6, 8, 1], [7, 6, 2]))
    yield case("more objects than anchors", _matrix(draw, [1, 2], [2, 0], [8, 1]))
    yield case("equal IoUs with two objects", _matrix(draw, [1, 0], [7, 2], [7, 1]))
    yield case("equal thresholds", _matrix(draw, [4, 5, 0], [1, 2, 7]), 0.45, 0.45)
    edges = torch.tensor([[0.25, 0.5, 0.125]])[:, draw.order(3)]
    yield case("IoUs exactly at the thresholds", edges, 0.25, 0.5)
    yield case("no objects", torch.zeros(0, draw.integer(2, 5)))


def _relabelled(changes: dict[int, int], iou: Tensor, low: float, high: float) -> Tensor:
    matches = ops.match_by_threshold(iou, low, high).tolist()
    return torch.tensor([changes.get(match, match) for match in matches])


def _first_good_enough(iou: Tensor, low: float, high: float) -> Tensor:
    return ops.match_by_threshold(iou.clamp(max=high + 1e-3), low, high)


def _needs_an_object(iou: Tensor, low: float, high: float) -> Tensor:
    return ops.match_by_threshold(iou * (iou == iou.amax(dim=0)), low, high)


MATCH_BY_THRESHOLD = Exercise(
    id="match_by_threshold",
    cases=_threshold_cases,
    reference=ops.match_by_threshold,
    mistakes=(
        Mistake(
            "takes the maximum along the wrong axis",
            "You have one answer for each object. Which axis must vanish to leave one per anchor?",
            lambda iou, low, high: ops.match_by_threshold(iou.T, low, high),
        ),
        Mistake(
            "treats ignored anchors as background",
            "An anchor between the thresholds is NEGATIVE in your result. "
            "Should a box that nearly fits be punished for firing?",
            partial(_relabelled, {IGNORED: NEGATIVE}),
        ),
        Mistake(
            "treats ignored anchors as positive",
            "An anchor between the thresholds has an object in your result. Where is `high` used?",
            lambda iou, low, high: ops.match_by_threshold(iou, low, low),
        ),
        Mistake(
            "swaps negative and ignored",
            "The -1 and the -2 have changed places. Which of them lies below `low`?",
            partial(_relabelled, {IGNORED: NEGATIVE, NEGATIVE: IGNORED}),
        ),
        Mistake(
            "object 0 collides with background",
            "Your background anchors hold 0. How would you tell them from those of object 0?",
            partial(_relabelled, {NEGATIVE: 0}),
        ),
        Mistake(
            "marks positives with 1",
            "Every positive anchor holds 1. How will the loss know which box it should learn?",
            partial(_relabelled, {0: 1, 2: 1}),
        ),
        Mistake(
            "takes the first object that is good enough",
            "An anchor goes to the first object above `high`. Which should it go to?",
            _first_good_enough,
        ),
        Mistake(
            "needs an IoU above high",
            "That is what `>` gives. What is an anchor whose IoU is exactly `high`?",
            lambda iou, low, high: ops.match_by_threshold(iou, low, high + 1e-6),
        ),
        Mistake(
            "calls an IoU at low negative",
            "That is what `<=` gives. What is an anchor whose IoU is exactly `low`?",
            lambda iou, low, high: ops.match_by_threshold(iou, low + 1e-6, high),
        ),
        Mistake(
            "fails on an empty image",
            "A maximum over no objects does not exist. What should every anchor be then?",
            _needs_an_object,
        ),
    ),
)


def _forcing_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, iou: Tensor) -> Case:
        return Case(name, iou=iou, matches=ops.match_by_threshold(iou, 0.35, 0.55))

    matrix = partial(_matrix, draw)
    yield case("nothing to change", matrix([8, 6, 1, 0], [0, 2, 7, 4]))
    yield case("a tiny object below both thresholds", matrix([7, 0, 1], [0, 2, 1]))
    yield case("the first object's best anchor is ignored", matrix([5, 4, 1]))
    yield case("an object's best anchor belongs to another", matrix([9, 7, 0], [1, 4, 2]))
    yield case("two claims, the first stronger", matrix([5, 1, 0], [3, 0, 2]))
    yield case("two claims, the second stronger", matrix([3, 0, 2], [5, 1, 0]))
    yield case("two equal claims", matrix([0, 0, 8], [3, 1, 0], [3, 0, 1]))
    yield case("two equally good anchors", matrix([0, 0, 0, 7], [1, 3, 3, 0], shuffle=False))
    yield case("an object that touches no anchor", matrix([1, 7, 0], [0, 0, 0], shuffle=False))
    yield case("no objects", torch.zeros(0, draw.integer(2, 5)))


def _flawed_forcing(flaw: str, iou: Tensor, matches: Tensor) -> Tensor:
    """The objects' claims, with the one step named by `flaw` done wrongly."""
    claims = [(max(row), row.index(max(row)), m) for m, row in enumerate(iou.tolist())]
    if flaw == "all ties":
        claims = [(v, a, m) for v, _, m in claims for a in range(iou.shape[1]) if iou[m, a] == v]
    if flaw not in ("last", "first", "loop"):
        claims.sort(key=lambda claim: -claim[0])
    forced, taken = matches.clone(), set()
    for value, anchor, m in claims[::-1] if flaw in ("last", "loop") else claims:
        if flaw == "second claim":
            free = [0 if a in taken else v for a, v in enumerate(iou[m].tolist())]
            value, anchor = max(free), free.index(max(free))
        held = flaw == "no stealing" and matches[anchor] >= 0
        if (value > 0 or flaw in ("zero", "loop")) and anchor not in taken and not held:
            taken.add(anchor)
            if m > 0 or flaw != "object 0":
                forced[anchor] = m
    return forced


_FORCING_FLAWS = {
    "last": (
        "the later object overwrites a shared anchor",
        "When two objects claim one anchor, the later keeps it in your result. Which should?",
    ),
    "loop": (
        "writes every claim in turn",
        "That is what writing each object at its argmax gives. "
        "Who should win a shared anchor, and what does an object with no overlap claim?",
    ),
    "first": (
        "the earlier object keeps a shared anchor",
        "When two objects claim one anchor, the earlier keeps it in your result. "
        "Should the order of the labels matter more than the IoU?",
    ),
    "zero": (
        "an object with no overlap claims anchor 0",
        "The argmax of a row of zeros is 0. Should an object claim an anchor it never touches?",
    ),
    "no stealing": (
        "never takes a positive anchor",
        "An object is left out because its best anchor was positive for another. "
        "Does the docstring make that exception?",
    ),
    "second claim": (
        "lets the loser claim again",
        "The object that lost an anchor has taken its next best. That is a fair design, but what "
        "does the docstring ask for?",
    ),
    "all ties": (
        "claims every anchor that ties",
        "That is what `iou == best` gives. How many anchors does one object claim?",
    ),
    "object 0": (
        "object 0 collides with no claim",
        "Object 0 never gets its anchor. Are you using 0 to mean that nobody has claimed it?",
    ),
}

FORCE_BEST_ANCHORS = Exercise(
    id="force_best_anchors",
    cases=_forcing_cases,
    reference=ops.force_best_anchors,
    mistakes=(
        Mistake(
            "does not force a best anchor",
            "`matches` came back as it was, so an object below the threshold is never learnt. "
            "Do you write the claims into the tensor that you return, however low their IoU?",
            lambda iou, matches: matches.clone(),
        ),
        Mistake(
            "takes the maximum along the wrong axis",
            "Each anchor has gone to its best object, which is the other direction. "
            "Along which axis does an object look for its best anchor?",
            lambda iou, matches: ops.match_by_threshold(iou, 0, 0),
        ),
        *flawed(_flawed_forcing, _FORCING_FLAWS),
        Mistake(
            "changes its input",
            "Assigning to `matches[...]` writes into the caller's tensor. What could you work on?",
            lambda iou, matches: matches.copy_(ops.force_best_anchors(iou, matches)),
        ),
    ),
)

_PLAIN = (1, 1, 1, 1)


def _batch_anchors(draw: Draw) -> tuple[Tensor, Tensor]:
    """Anchors for `two_images`: (2, 3, 4) of each image's own, and (3, 4) that both share."""
    return two_images(draw.boxes(4)), two_images(draw.boxes(4))[0]


def _encoding_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, pairs: Tensor, weights: tuple[int, ...] = _PLAIN) -> Case:
        return Case(name, boxes=pairs[0::2], anchors=pairs[1::2], weights=weights)

    yield case("a box equal to its anchor", draw.boxes(1).repeat(2, 1))
    yield case("a shifted box", draw.place((2, 3, 10, 7), (0, 0, 8, 4)))
    yield case("a resized box on the same centre", draw.place((0, 3, 16, 5), (4, 1, 12, 7)))
    yield case("a shifted and resized box", draw.place((1, 2, 5, 14), (0, 0, 10, 4)))
    yield case("three boxes", draw.boxes(6))
    yield case("SSD's weights", draw.place((1, 2, 5, 14), (0, 0, 10, 4)), (10, 10, 5, 5))
    yield case("four different weights", draw.boxes(4), tuple(draw.distinct(4, 2, 9)))
    for anchors in _batch_anchors(draw):
        yield Case(BATCH, boxes=two_images(draw.boxes(4)), anchors=anchors, weights=_PLAIN)
    yield case("no boxes", torch.zeros(0, 4))


def _flawed_encoding(flaw: str, boxes: Tensor, anchors: Tensor, weights: Sequence[int]) -> Tensor:
    box, anchor = ops.xyxy_to_cxcywh(boxes), ops.xyxy_to_cxcywh(anchors)
    shift = (boxes - anchors if flaw == "corner" else box - anchor)[..., :2]
    unit = {"box size": box[..., 2:], "pixels": torch.ones(2)}.get(flaw, anchor[..., 2:])
    factor = box[..., 2:] / anchor[..., 2:]
    growth = {"no log": factor, "log10": factor.log10()}.get(flaw, factor.log())
    return torch.cat([shift / unit, growth], dim=-1) * torch.tensor(weights)


_ENCODING_FLAWS = {
    "box size": (
        "divides by the box's size",
        "Your shift is in units of the true box. When decoding, which box's size is known?",
    ),
    "pixels": (
        "leaves the shift in pixels",
        "Your shift is in pixels. Is 4 pixels as large an error for a bus as for a dog?",
    ),
    "corner": (
        "shifts the corner",
        "Your shift is that of the top-left corner. Which point stays still when a box is resized?",
    ),
    "no log": (
        "omits the logarithm",
        "Your tw and th are plain ratios. What should they be for a box that equals its anchor?",
    ),
    "log10": (
        "takes the logarithm to base 10",
        "Your tw and th are 2.3 times too small. Which logarithm does `exp` undo?",
    ),
}

ENCODE_BOXES = Exercise(
    id="encode_boxes",
    cases=_encoding_cases,
    reference=ops.encode_boxes,
    shortcuts=("encode_single",),
    picture=lambda case, answer: {"boxes": case["boxes"], "anchors": case["anchors"]},
    mistakes=(
        *flawed(_flawed_encoding, _ENCODING_FLAWS),
        Mistake(
            "swaps box and anchor",
            "Those offsets lead from the box to the anchor. Which of the two is the start?",
            lambda boxes, anchors, weights: ops.encode_boxes(anchors, boxes, weights),
        ),
        Mistake(
            "ignores the weights",
            "Those are the offsets before weighting. Where do you use `weights`?",
            lambda boxes, anchors, weights: ops.encode_boxes(boxes, anchors),
        ),
        Mistake(
            "divides by the weights",
            "Some code divides by variances of 0.1 and 0.2, but weights are their reciprocals. "
            "Should a weight of 10 make a target larger or smaller?",
            lambda boxes, anchors, ws: ops.encode_boxes(boxes, anchors, tuple(1 / w for w in ws)),
        ),
    ),
)


def _decoding_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, offsets: Tensor, weights: tuple[int, ...] = _PLAIN) -> Case:
        return Case(name, offsets=offsets, anchors=draw.boxes(len(offsets)), weights=weights)

    def offsets(count: int) -> Tensor:
        return draw.uniform(count, 4, low=0.2, high=0.9) * torch.tensor([1, -1, -1, 1])

    yield case("offsets of zero", torch.zeros(1, 4))
    yield case("a shift alone", offsets(1) * torch.tensor([1, 1, 0, 0]))
    yield case("a change of size alone", offsets(1) * torch.tensor([0, 0, 1, 1]))
    yield case("three boxes", offsets(3))
    yield case("SSD's weights", offsets(1) + torch.tensor([0, 0, 0, 5]), (10, 10, 5, 5))
    yield case("four different weights", offsets(2), tuple(draw.distinct(4, 2, 9)))
    yield case("offsets beyond the cap", offsets(1) + torch.tensor([5, 0, 7, 9]))
    for anchors in _batch_anchors(draw):
        yield Case(BATCH, offsets=two_images(offsets(4)), anchors=anchors, weights=_PLAIN)
    yield case("no boxes", torch.zeros(0, 4))


def _flawed_decoding(flaw: str, offsets: Tensor, anchors: Tensor, weights: Sequence[int]) -> Tensor:
    cap = math.inf if flaw == "no cap" else math.log(1000 / 16)
    if flaw == "early cap":
        offsets = torch.cat([offsets[..., :2], offsets[..., 2:].clamp(max=cap)], dim=-1)
    plain = offsets * torch.tensor(weights) ** {"unweighted": 0.0, "times": 1.0}.get(flaw, -1.0)
    shift, growth = plain[..., :2], plain[..., 2:].clamp(max=cap)
    centre, size = ops.xyxy_to_cxcywh(anchors).split(2, dim=-1)
    grown = size * (growth if flaw == "no exp" else growth.exp())
    shift = shift.clamp(max=cap) if flaw == "caps all" else shift
    moved = centre + shift * {"new size": grown, "pixels": torch.ones(2)}.get(flaw, size)
    boxes = torch.cat([moved, grown], dim=-1)
    return boxes if flaw == "cxcywh" else ops.cxcywh_to_xyxy(boxes)


_DECODING_FLAWS = {
    "no exp": (
        "omits the exponential",
        "You multiply the anchor's size by tw and th themselves. What undoes a logarithm?",
    ),
    "new size": (
        "shifts by the new size",
        "Your shift is in units of the decoded box. Whose size did `encode_boxes` divide by?",
    ),
    "pixels": (
        "shifts by pixels",
        "You add tx and ty to the centre as they are. In what unit are they measured?",
    ),
    "cxcywh": _GRID_FLAWS["cxcywh"],
    "unweighted": (
        "ignores the weights",
        "The weights are applied when encoding, and never undone. Where do you use `weights`?",
    ),
    "times": (
        "multiplies by the weights",
        "The weights have been applied a second time. What undoes a multiplication?",
    ),
    "no cap": (
        "omits the cap",
        "That is the size with no cap on tw and th. What would a tw of 100 give in float32?",
    ),
    "early cap": (
        "caps before undoing the weights",
        "The cap has cut a weighted offset that was not large at all. Which step comes first?",
    ),
    "caps all": (
        "caps the shift too",
        "The cap has also limited tx or ty. Which of the four go through the exponential?",
    ),
}

DECODE_BOXES = Exercise(
    id="decode_boxes",
    cases=_decoding_cases,
    reference=ops.decode_boxes,
    shortcuts=("decode_single",),
    picture=lambda case, answer: {"anchors": case["anchors"], "decoded boxes": answer},
    mistakes=(
        *flawed(_flawed_decoding, _DECODING_FLAWS),
        Mistake(
            "changes its input",
            "`/=` and `clamp_` write into the network's own outputs. Can you make a new tensor?",
            lambda offsets, anchors, ws: ops.decode_boxes(offsets.div_(torch.tensor(ws)), anchors),
        ),
    ),
)


def _clustering_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, shapes: list[list[int]], centroids: list[list[int]]) -> Case:
        stretch = torch.tensor(draw.distinct(2, 4, 6), dtype=torch.float32)
        rows = torch.tensor(shapes)[draw.order(len(shapes))]
        return Case(name, shapes=rows * stretch, centroids=torch.tensor(centroids) * stretch)

    tall, wide = [[2, 6], [3, 7], [3, 14]], [[9, 2], [8, 3]]
    yield case("one centroid", tall, [[4, 5]])
    yield case("tall shapes and wide ones", tall + wide, [[7, 2], [2, 5]])
    yield case("a shape between a small centroid and a large", [[9, 8], [3, 3]], [[4, 3], [18, 14]])
    yield case("a centroid that nothing is nearest to", tall + wide, [[2, 5], [40, 30], [7, 2]])
    yield case("a shape equally near two centroids", [[4, 4], [7, 2]], [[2, 6], [6, 2]])


def _flawed_step(flaw: str, shapes: Tensor, centroids: Tensor) -> Tensor:
    iou = ops.shape_iou(shapes, centroids)
    if flaw == "axis":
        return shapes[iou.argmax(dim=0)]
    distance = {"euclid": torch.cdist(shapes, centroids), "farthest": iou}.get(flaw, 1 - iou)
    rows = []
    for k, centroid in enumerate(centroids):
        members = shapes[distance.argmin(dim=1) == k]
        if len(members) == 0 and flaw != "nan":
            rows.append(centroid * (flaw != "zero"))
        elif flaw == "one mean":
            rows.append(members.mean().expand(2))
        else:
            rows.append(members.median(dim=0).values if flaw == "median" else members.mean(dim=0))
    return torch.stack(rows)


_CLUSTERING_FLAWS = {
    "euclid": (
        "uses Euclidean distance",
        "That is the nearest centroid in pixels of width and height. Which distance is asked for?",
    ),
    "farthest": (
        "picks the lowest IoU",
        "Each shape has joined the centroid that it overlaps least. Is IoU a distance?",
    ),
    "axis": (
        "takes the maximum along the wrong axis",
        "Each centroid has jumped to its own best shape. Who chooses whom in k-means?",
    ),
    "nan": (
        "takes the mean of no shapes",
        "The mean of an empty cluster is NaN. What should such a centroid do?",
    ),
    "zero": (
        "sends an empty centroid to zero",
        "A centroid with no shapes has become (0, 0). What should the result start as a copy of?",
    ),
    "one mean": (
        "averages widths and heights together",
        "Every moved centroid is a square. Along which axis should the mean run?",
    ),
    "median": (
        "takes the median",
        "That is each cluster's median, which some implementations use. What is asked for here?",
    ),
}

KMEANS_STEP = Exercise(
    id="kmeans_step",
    cases=_clustering_cases,
    reference=ops.kmeans_step,
    picture=lambda case, answer: {
        "shapes": _centred(case["shapes"]),
        "moved centroids": _centred(answer),
    },
    mistakes=(
        *flawed(_flawed_step, _CLUSTERING_FLAWS),
        Mistake(
            "changes its input",
            "Assigning to `centroids[k]` writes into the caller's tensor. "
            "How would the caller then see whether anything moved?",
            lambda shapes, centroids: centroids.copy_(ops.kmeans_step(shapes, centroids)),
        ),
    ),
)


def suspect_force(iou: Tensor, matches: Tensor) -> Tensor:
    """Give each object its best anchor, as `force_best_anchors` does. Or so it claims."""
    forced = matches.clone()
    for row in iou:
        anchor = row.argmax()
        if row[anchor] > 0:
            forced[anchor] = iou[:, anchor].argmax()
    return forced


_NOT_IOUS = Mistake(
    "offers values that are not IoUs",
    "Any function can be fooled by input that breaks its contract. "
    "Can you fool this one with values from 0 to 1?",
)
_ALONE = Mistake(
    "tries a single object",
    "With one object, `iou[:, anchor].argmax()` can only be that object. Who else could it be?",
)
_MUTUAL = Mistake(
    "tries anchors that return the favour",
    "Here each object's best anchor also overlaps that object most. Must the liking be mutual?",
)
_CONTESTED = Mistake(
    "tries two claims on one anchor",
    "Close! An anchor prefers another object here, but that object claims it too, and rightly "
    "wins. What if it had a still better anchor elsewhere?",
)


def _judge_counterexample(case: Case, answer: Data) -> None:
    iou = torch.from_numpy(as_array(answer).astype(float))
    if iou.ndim != 2 or not 0 < iou.numel() <= 10_000:
        raise Wrong(f"expected an (M, A) matrix of 1 to 10,000 values, got {show(answer)}")
    if not ((iou >= 0) & (iou <= 1)).all():
        raise Wrong(f"iou = {show(iou)}: a value is not from 0 to 1", _NOT_IOUS)
    matches = ops.match_by_threshold(iou, 0.3, 0.5)
    right = ops.force_best_anchors(iou, matches)
    if torch.equal(suspect_force(iou, matches), right):
        spurned = iou.argmax(dim=0)[iou.argmax(dim=1)] != torch.arange(len(iou))
        contested = (spurned & iou.any(dim=1)).any()
        mistake = _ALONE if len(iou) == 1 else _CONTESTED if contested else _MUTUAL
        raise Wrong(
            f"iou = {show(iou)}: suspect_force gives {show(right)}, which is right", mistake
        )


BREAK_FORCE = Exercise(
    id="break_force",
    cases=lambda draw: [Case("your matrix")],
    judge=_judge_counterexample,
    mistakes=(_NOT_IOUS, _ALONE, _MUTUAL, _CONTESTED),
)

EXERCISES = (
    ANCHOR_SHAPES,
    ANCHOR_GRID,
    MATCH_BY_THRESHOLD,
    FORCE_BEST_ANCHORS,
    must_take_batches(ENCODE_BOXES),
    must_take_batches(DECODE_BOXES),
    KMEANS_STEP,
    BREAK_FORCE,
)
