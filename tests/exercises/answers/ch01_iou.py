import math
from functools import partial

import numpy as np
import torch
import torchvision


def corners_in_place(boxes):
    boxes[..., :2] -= boxes[..., 2:] / 2
    boxes[..., 2:] += boxes[..., :2]
    return boxes


def corners_by_columns(boxes, apart=-1, together=-1):
    cx, cy, w, h = boxes.unbind(apart)
    return torch.stack([cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2], together)


def corners_by_halves(boxes):
    return torch.cat([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1)


def corners_by_matrix(boxes):
    matrix = [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]
    return boxes.double().numpy() @ np.array(matrix)


def yolo(boxes, size, fmt="cxcywh"):
    out = torchvision.ops.box_convert(boxes, "xyxy", fmt).clone()
    out[..., 0::2] /= size[1]
    out[..., 1::2] /= size[0]
    return out


def yolo_by_slices(boxes, size):
    out = torchvision.ops.box_convert(boxes, "xyxy", "cxcywh")
    out[:, 0::2] /= size[1]
    out[:, 1::2] /= size[0]
    return out


def flip_by_loop(boxes, size):
    rows = [(size[1] - c, b, size[1] - a, d) for a, b, c, d in boxes.reshape(-1, 4).tolist()]
    return np.reshape(rows, boxes.shape)


def flip_by_columns(boxes, size):
    out = boxes.clone()
    out[:, 0], out[:, 2] = size[1] - boxes[:, 2], size[1] - boxes[:, 0]
    return out


def flip(boxes, size, side=1, source=(2, 0), minus=0, copy=True):
    out = boxes.clone() if copy else boxes
    out[..., [0, 2]] = size[side] - minus - boxes[..., list(source)]
    return out


def flip_column_by_column(boxes, size):
    out = boxes.clone()
    out[..., 0] = size[1] - out[..., 2]
    out[..., 2] = size[1] - out[..., 0]
    return out


def relu(x):
    return x.clamp(min=0)


def same(x):
    return x


def matrix(a, b, fix_w=relu, fix_h=relu, fix_area=same, union=None, one=0, eps=1e-7):
    sides = torch.min(a[:, None, 2:], b[:, 2:]) - torch.max(a[:, None, :2], b[:, :2]) + one
    both = fix_area(fix_w(sides[..., 0]) * fix_h(sides[..., 1]))
    size_a, size_b = a[:, None, 2:] - a[:, None, :2] + one, b[None, :, 2:] - b[None, :, :2] + one
    hull = (torch.max(a[:, None, 2:], b[:, 2:]) - torch.min(a[:, None, :2], b[:, :2])).prod(-1)
    area_a, area_b = size_a.prod(-1), size_b.prod(-1)
    below = {
        None: area_a + area_b - both,
        "sum": area_a + area_b,
        "min": torch.min(area_a, area_b),
        "hull": hull,
        "aa": area_a + area_a - both,
        "bb": area_b + area_b - both,
        "ww": size_a[..., 0] ** 2 + size_b[..., 0] ** 2 - both,
    }[union]
    return both / (below + eps)


def for_a_pair(function):
    return lambda a, b: function(torch.tensor([a]), torch.tensor([b])).item()


def pair_with_early_return(a, b):
    left, top, right, bottom = max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])
    if right <= left or bottom <= top:
        return 0
    both = (right - left) * (bottom - top)
    return both / (sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (a, b)) - both)


def pair_without_a_guard(a, b):
    both = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return both / (sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (a, b)) - both)


def matrix_by_loops(a, b):
    table = torch.zeros(len(a), len(b), dtype=torch.float64)
    for i in range(len(a)):
        for j in range(len(b)):
            table[i, j] = pair_with_early_return(a[i], b[j])
    return table


def elementwise(a, b):
    both = relu(torch.min(a[:, 2:], b[:, 2:]) - torch.max(a[:, :2], b[:, :2])).prod(1)
    return both / (torchvision.ops.box_area(a) + torchvision.ops.box_area(b) - both + 1e-9)


def with_flat_areas(a, b):
    both = relu(torch.min(a[:, None, 2:], b[:, 2:]) - torch.max(a[:, None, :2], b[:, :2])).prod(2)
    return both / (torchvision.ops.box_area(a) + torchvision.ops.box_area(b) - both + 1e-9)


def with_a_floor(a, b, floor):
    both = relu(torch.min(a[:, None, 2:], b[:, 2:]) - torch.max(a[:, None, :2], b[:, :2])).prod(2)
    union = torchvision.ops.box_area(a)[:, None] + torchvision.ops.box_area(b) - both
    return both / union.clamp(min=floor)


def zeros_if_any_union_is_empty(a, b):
    table = matrix(a, b, eps=0)
    return torch.zeros_like(table) if table.isnan().any() else table


def pair_or_nothing(a, b):
    if any(x1 < x2 and y1 < y2 for x1, y1, x2, y2 in (a, b)):
        return pair_with_early_return(a, b)


SMALL_BOXES = "loses small boxes to an epsilon or to rounding"
IOU_MISTAKES = [
    ("overlap not clamped", partial(matrix, fix_w=same, fix_h=same)),
    ("absolute value for a clamp", partial(matrix, fix_w=abs, fix_h=abs)),
    ("clamps the product", partial(matrix, fix_w=same, fix_h=same, fix_area=relu)),
    ("clamps only the width", partial(matrix, fix_h=same)),
    ("clamps only the height", partial(matrix, fix_w=same)),
    ("union counts the overlap twice", partial(matrix, union="sum")),
    ("divides by the smaller area", partial(matrix, union="min")),
    ("divides by the enclosing box", partial(matrix, union="hull")),
    ("adds 1 to each side", partial(matrix, one=1)),
    ("uses the first area twice", partial(matrix, union="aa")),
    ("uses the second area twice", partial(matrix, union="bb")),
    ("uses the width for the height", partial(matrix, union="ww")),
    (SMALL_BOXES, partial(matrix, eps=1e-4)),
    (SMALL_BOXES, partial(with_a_floor, floor=1e-3)),
    ("assumes positive coordinates", lambda a, b: matrix(relu(a), relu(b))),
    ("assumes small coordinates", lambda a, b: matrix(a.clamp(max=640), b.clamp(max=640))),
]


def with_a_least_width(function):
    def answer(boxes, image_size):
        widened = boxes.clone()
        widened[..., 2] = boxes[..., 2].maximum(boxes[..., 0] + 1)
        return function(widened, image_size)

    return answer


RIGHT = {
    "count_boxes": [
        lambda h, w: math.comb(h + 1, 2) * math.comb(w + 1, 2),
        lambda h, w: h * (h + 1) * w * (w + 1) / 4,
    ],
    "cxcywh_to_xyxy": [corners_by_matrix, lambda boxes: corners_in_place(boxes.clone())],
    "xyxy_to_yolo": [yolo],
    "flip_boxes": [flip, flip_by_loop],
    "pair_iou": [pair_with_early_return, for_a_pair(partial(matrix, eps=1e-6))],
    "box_iou": [
        partial(with_a_floor, floor=1e-6),
        matrix,
        partial(matrix, eps=1e-6),
        matrix_by_loops,
    ],
    "break_iou": [
        lambda: ((0, 0, 1, 1), (1 + 1e-9, 1 + 1e-9, 2, 2)),
        lambda: torch.tensor([[10, 10, 20, 20], [0, 0, 9, 9]]),
    ],
}

WRONG = {
    "count_boxes": [
        (
            "leaves out the full height and width",
            lambda h, w: sum(range(2, h + 1)) * sum(range(2, w + 1)),
        ),
        (
            "counts pixels, not the lines between them",
            lambda h, w: math.comb(h, 2) * math.comb(w, 2),
        ),
        ("counts each box four times", lambda h, w: math.perm(h + 1, 2) * math.perm(w + 1, 2)),
    ],
    "cxcywh_to_xyxy": [
        ("reads the centre as a corner", lambda b: torchvision.ops.box_convert(b, "xywh", "xyxy")),
        ("changes its input", corners_in_place),
        ("truncates the result", lambda b: corners_in_place(b.clone()).long()),
        (
            "truncates to whole numbers",
            lambda b: torch.cat([b[..., :2] + sign * (b[..., 2:] // 2) for sign in (-1, 1)], -1),
        ),
        ("takes axis 1 for the last axis", partial(corners_by_columns, apart=1)),
        ("takes axis 1 for the last axis", partial(corners_by_columns, together=1)),
        ("takes axis 1 for the last axis", corners_by_halves),
        ("clips the boxes", lambda b: relu(corners_by_columns(b))),
        ("assumes small coordinates", lambda b: corners_by_columns(b).clamp(max=1333)),
        ("rounds small values away", lambda b: corners_by_columns(b).round(decimals=2)),
        ("squeezes the result", lambda b: corners_by_columns(b).squeeze()),
        ("stacks along the first axis", partial(corners_by_columns, together=0)),
    ],
    "xyxy_to_yolo": [
        ("assumes that boxes have an area", with_a_least_width(yolo)),
        ("swaps the image's width and height", lambda b, size: yolo(b, (size[1], size[0]))),
        ("gives the corner for the centre", partial(yolo, fmt="xywh")),
        ("keeps the corner format", partial(yolo, fmt="xyxy")),
        ("takes axis 1 for the last axis", yolo_by_slices),
        ("clips the boxes", lambda b, size: yolo(b, size).clamp(0, 1)),
        ("divides by the longer side", lambda b, size: yolo(b, [max(size)] * 2)),
    ],
    "flip_boxes": [
        ("assumes that boxes have an area", with_a_least_width(flip)),
        ("flips without reordering x1 and x2", partial(flip, source=(0, 2))),
        ("swaps the image's width and height", partial(flip, side=0)),
        ("mirrors pixel indices", partial(flip, minus=1)),
        ("mirrors an edge that it has just overwritten", flip_column_by_column),
        ("changes its input", partial(flip, copy=False)),
        ("takes axis 1 for the last axis", flip_by_columns),
        ("clips the boxes", lambda b, size: flip(b, size).abs()),
        ("rounds small values away", lambda b, size: flip(b, size).long()),
    ],
    "pair_iou": [
        *((name, for_a_pair(function)) for name, function in IOU_MISTAKES),
        ("turns a tiny overlap into none", lambda a, b: round(pair_with_early_return(a, b), 4)),
        ("divides by a union of zero", pair_without_a_guard),
        ("mishandles a union of zero", for_a_pair(partial(matrix, eps=0))),
        ("mishandles a union of zero", pair_or_nothing),
    ],
    "box_iou": [
        ("turns a tiny overlap into none", lambda a, b: matrix(a, b).round(decimals=4)),
        *IOU_MISTAKES,
        ("divides by a union of zero", partial(matrix, eps=0)),
        ("transposed matrix", lambda a, b: matrix(a, b).T),
        ("compares row with row", elementwise),
        ("adds the areas without broadcasting", with_flat_areas),
        ("fails on an empty set", lambda a, b: torch.cat([matrix(x[None], b) for x in a])),
        (
            "loses the shape of an empty result",
            lambda a, b: [[float(pair_with_early_return(x, y)) for y in b] for x in a],
        ),
        ("mishandles a union of zero", zeros_if_any_union_is_empty),
        (
            "gives an empty result of another shape",
            lambda a, b: matrix(a, b) if len(a) and len(b) else torch.zeros(0, 0),
        ),
    ],
    "break_iou": [
        ("offers a box that is not valid", lambda: ((4, 2, 0, 0), (1, 1, 7, 6))),
        ("tries boxes that overlap", lambda: ((0, 0, 4, 2), (1, 1, 7, 6))),
        ("tries boxes that are apart on one axis", lambda: ((0, 0, 4, 2), (1, 5, 7, 6))),
        ("tries boxes that are too far apart", lambda: ((0, 0, 1, 1), (50, 50, 51, 51))),
    ],
}
