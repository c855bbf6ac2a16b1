import math
from functools import partial
from itertools import product

import numpy as np
import torch
from torchvision.ops import box_convert


def shapes_from_area(sizes, ratios):
    widths = np.sqrt(np.square(sizes)[:, None] / np.array(ratios))
    return np.stack([widths, widths * ratios], axis=-1).reshape(-1, 2)


def each_shape(rule):
    return lambda sizes, ratios: [rule(s, r) for s, r in product(sizes, ratios)]


def grid_by_loops(shapes, size, stride, half=0.5):
    boxes = []
    for row, column, (w, h) in product(range(size[0]), range(size[1]), shapes.tolist()):
        x, y = (column + half) * stride, (row + half) * stride
        boxes.append([x - w / 2, y - h / 2, x + w / 2, y + h / 2])
    return boxes


def grid_with_rows_first(shapes, size, stride):
    centres = (torch.cartesian_prod(*map(torch.arange, size))[:, None] + 0.5) * stride
    return torch.cat([centres - shapes / 2, centres + shapes / 2], -1).reshape(-1, 4)


def grid_by_shifts(shapes, size, stride, indexing="xy"):
    x, y = np.meshgrid(np.arange(size[1]), np.arange(size[0]), indexing=indexing)
    shifts = np.stack([x, y, x, y], axis=-1).reshape(-1, 1, 4) * stride + stride / 2
    return (shifts + np.hstack([-shapes, shapes]) / 2).reshape(-1, 4)


def grid_shape_by_shape(shapes, size, stride):
    return [box for shape in shapes for box in grid_by_loops(shape[None], size, stride)]


def label_columns(iou, low, high, below=-1, between=-2):
    labels = []
    for column in iou.T.tolist():
        best = max(column, default=0)
        labels.append(column.index(best) if best >= high else between if best >= low else below)
    return labels


def label_with_masks(iou, low, high, dim=0, guard=True, top=torch.lt, bottom=torch.lt):
    if guard and len(iou) == 0:
        return -torch.ones(iou.shape[1], dtype=torch.int32)
    values, labels = iou.max(dim)
    labels[top(values, high)] = -2
    labels[bottom(values, low)] = -1
    return labels


def label_negatives_first(iou, low, high):
    if len(iou) == 0:
        return [-1] * iou.shape[1]
    values, labels = iou.max(0)
    return labels.masked_fill(values < low, -1).masked_fill(values < high, -2)


def force_with_a_record(iou, matches, beats=lambda new, old: new > old):
    result, record = matches.tolist(), [0.0] * len(matches)
    for m, row in enumerate(iou.numpy()):
        a = row.argmax()
        if beats(row[a], record[a]):
            result[a], record[a] = m, row[a]
    return result


def force_weakest_first(iou, matches, copy=True, floor=0.0):
    result = matches.clone() if copy else matches
    for m in sorted(range(len(iou)), key=lambda m: (iou[m].max(), -m)):
        if iou[m].max() > floor:
            result[iou[m].argmax()] = m
    return result


def force_by_indexing(iou, matches):
    result = matches.clone()
    result[iou.argmax(dim=1)] = torch.arange(len(iou))
    return result


def force_over_zeros(iou, matches):
    claims = torch.tensor(force_with_a_record(iou, torch.zeros_like(matches)))
    return torch.where(claims > 0, claims, matches)


def encode(boxes, anchors, weights, bug=None):
    form = "xywh" if bug == "corner" else "cxcywh"
    g, a = (box_convert(each.double(), "xyxy", form) for each in (boxes, anchors))
    out = torch.empty_like(g)
    out[..., :2] = (g[..., :2] - a[..., :2]) / (g if bug == "truth" else a)[..., 2:]
    out[..., 2:] = (
        g[..., 2:] / a[..., 2:] if bug == "ratio" else g[..., 2:].log() - a[..., 2:].log()
    )
    return out / torch.tensor(weights) if bug == "variances" else out * torch.tensor(weights)


def encode_by_columns(boxes, anchors, weights):
    x, y, w, h = box_convert(boxes, "xyxy", "cxcywh").unbind(-1)
    xa, ya, wa, ha = box_convert(anchors, "xyxy", "cxcywh").unbind(-1)
    columns = (x - xa) / wa, (y - ya) / ha, torch.log(w / wa), torch.log(h / ha)
    return torch.stack([column * k for column, k in zip(columns, weights, strict=True)], dim=1)


def decode(offsets, anchors, weights, grow=math.exp, most=62.5, least=0, own_size=False):
    boxes, anchors = np.zeros(offsets.shape), anchors.expand_as(offsets)
    for i, axis in product(np.ndindex(offsets.shape[:-1]), (0, 1)):
        start, end = anchors[i][axis::2].tolist()
        shift, scale = (offsets[i][j].item() / weights[j] for j in (axis, axis + 2))
        side = (end - start) * min(grow(scale), most)
        side = max(side, (end - start) * least) if least else side
        middle = (start + end) / 2 + shift * (side if own_size else end - start)
        boxes[i][axis::2] = middle - side / 2, middle + side / 2
    return boxes


def decode_by_slices(offsets, anchors, weights):
    t, a = offsets / torch.tensor(weights), box_convert(anchors, "xyxy", "cxcywh")
    moved = a[:, :2] + t[:, :2] * a[:, 2:], a[:, 2:] * t[:, 2:].exp().clamp(max=62.5)
    return box_convert(torch.cat(moved, dim=1), "cxcywh", "xyxy")


def decode_in_place(offsets, anchors, weights):
    offsets /= torch.tensor(weights)
    return decode(offsets, anchors, (1, 1, 1, 1))


def iou_distance(a, b):
    both = min(a[0], b[0]) * min(a[1], b[1])
    return 1 - both / (a[0] * a[1] + b[0] * b[1] - both + 1e-9)


def lloyd(shapes, centroids, distance=iou_distance, guard=True):
    old = centroids.tolist()
    groups = [[] for _ in old]
    for shape in shapes.tolist():
        groups[np.argmin([distance(shape, centroid) for centroid in old])].append(shape)
    means = [np.reshape(group, (-1, 2)).mean(axis=0) for group in groups]
    return [old[k] if guard and not groups[k] else means[k] for k in range(len(old))]


def lloyd_in_place(shapes, centroids):
    centroids[:] = torch.tensor(np.array(lloyd(shapes, centroids)))
    return centroids


def at_least_a_pixel(boxes):
    centres, sizes = box_convert(boxes, "xyxy", "cxcywh").split(2, -1)
    return box_convert(torch.cat([centres, sizes.clamp(min=1)], -1), "cxcywh", "xyxy")


def lloyd_with_a_restart(shapes, centroids):
    moved = np.array(lloyd(shapes, centroids, guard=False))
    return np.where(np.isnan(moved), shapes[0], moved)


RIGHT = {
    "anchor_shapes": [shapes_from_area, each_shape(lambda s, r: (s * r**-0.5, s * math.sqrt(r)))],
    "anchor_grid": [grid_by_loops, grid_by_shifts],
    "match_by_threshold": [label_columns, label_with_masks],
    "force_best_anchors": [force_with_a_record, force_weakest_first],
    "encode_boxes": [encode],
    "decode_boxes": [decode],
    "kmeans_step": [lloyd],
    "break_force": [lambda: [[0.1, 0.2, 0.0], [0.0, 0.3, 0.4]]],
}

WRONG = {
    "anchor_shapes": [
        ("omits the square root", each_shape(lambda s, r: (s / r, s * r))),
        ("stretches one side only", each_shape(lambda s, r: (s, s * r))),
        ("multiplies both sides", each_shape(lambda s, r: (s * math.sqrt(r), s * math.sqrt(r)))),
        ("inverts the ratio", lambda sizes, ratios: shapes_from_area(sizes, ratios)[:, ::-1]),
        (
            "loops over ratios first",
            lambda sizes, ratios: [(s / r**0.5, s * r**0.5) for r in ratios for s in sizes],
        ),
    ],
    "anchor_grid": [
        ("omits the half cell", partial(grid_by_loops, half=0)),
        ("puts the row in x", grid_with_rows_first),
        ("omits the stride", lambda shapes, size, stride: grid_by_loops(shapes, size, 1)),
        ("swaps rows and columns", lambda shapes, size, s: grid_by_loops(shapes, size[::-1], s)),
        ("orders by shape, then by cell", grid_shape_by_shape),
        ("runs down the columns", partial(grid_by_shifts, indexing="ij")),
        ("clips or drops anchors at the border", lambda *given: grid_by_shifts(*given).clip(0)),
        (
            "assumes a whole stride",
            lambda shapes, size, stride: grid_by_loops(shapes, size, int(stride)),
        ),
    ],
    "match_by_threshold": [
        ("assumes few objects", lambda *given: label_with_masks(*given).to(torch.int8)),
        ("mishandles a single anchor", lambda *given: label_with_masks(*given).squeeze()),
        ("takes the maximum along the wrong axis", partial(label_with_masks, dim=1)),
        ("treats ignored anchors as background", partial(label_columns, between=-1)),
        ("swaps negative and ignored", partial(label_columns, below=-2, between=-1)),
        ("object 0 collides with background", partial(label_columns, below=0)),
        ("needs an IoU above high", partial(label_with_masks, top=torch.le)),
        ("calls an IoU at low negative", partial(label_with_masks, bottom=torch.le)),
        ("fails on an empty image", partial(label_with_masks, guard=False)),
        ("overwrites negative with ignored", label_negatives_first),
        (
            "allows slack at the thresholds",
            lambda iou, low, high: label_columns(iou, low - 0.001, high),
        ),
        (
            "assumes that low is above 0",
            lambda iou, low, high: label_columns(iou, low or 0.1, high),
        ),
        (
            "mishandles an image with no objects",
            lambda iou, *rest: label_columns(iou, *rest) if len(iou) else [],
        ),
    ],
    "force_best_anchors": [
        ("does not force a best anchor", partial(force_weakest_first, floor=0.55)),
        ("writes every claim in turn", force_by_indexing),
        (
            "the later object overwrites a shared anchor",
            partial(force_with_a_record, beats=lambda new, old: new > 0),
        ),
        (
            "the earlier object keeps a shared anchor",
            partial(force_with_a_record, beats=lambda new, old: new > 0 and old == 0),
        ),
        ("an object with no overlap claims anchor 0", partial(force_weakest_first, floor=-1)),
        ("object 0 collides with no claim", force_over_zeros),
        ("changes its input", partial(force_weakest_first, copy=False)),
        ("takes a tiny IoU for none", partial(force_weakest_first, floor=1e-5)),
    ],
    "encode_boxes": [
        ("flattens the batch", lambda *arguments: encode(*arguments).reshape(-1, 4)),
        ("divides by the box's size", partial(encode, bug="truth")),
        ("shifts the corner", partial(encode, bug="corner")),
        ("omits the logarithm", partial(encode, bug="ratio")),
        ("divides by the weights", partial(encode, bug="variances")),
        ("ignores the weights", lambda boxes, anchors, _: encode(boxes, anchors, [1] * 4)),
        ("takes axis 1 for the last axis", encode_by_columns),
        ("assumes boxes of at least a pixel", lambda b, a, ws: encode(at_least_a_pixel(b), a, ws)),
        ("assumes positive coordinates", lambda b, a, ws: encode(b.relu(), a.relu(), ws)),
        (
            "limits the offsets",
            lambda b, a, ws: encode(b, a, [1] * 4).clamp(max=20) * torch.tensor(ws),
        ),
    ],
    "decode_boxes": [
        ("omits the exponential", partial(decode, grow=float)),
        ("shifts by the new size", partial(decode, own_size=True)),
        ("omits the cap", partial(decode, most=math.inf)),
        ("ignores the weights", lambda offsets, anchors, _: decode(offsets, anchors, [1] * 4)),
        ("multiplies by the weights", lambda t, a, ws: decode(t, a, [1 / w for w in ws])),
        ("changes its input", decode_in_place),
        ("takes axis 1 for the last axis", decode_by_slices),
        ("caps from below too", partial(decode, least=1 / 62.5)),
        ("limits negative offsets", partial(decode, least=0.01)),
        ("caps at another value", partial(decode, most=1000)),
        ("assumes boxes of at least a pixel", lambda t, a, ws: decode(t, at_least_a_pixel(a), ws)),
    ],
    "kmeans_step": [
        ("uses Euclidean distance", partial(lloyd, distance=math.dist)),
        ("picks the lowest IoU", partial(lloyd, distance=lambda a, b: 1 - iou_distance(a, b))),
        ("takes the mean of no shapes", partial(lloyd, guard=False)),
        ("changes its input", lloyd_in_place),
        ("mishandles a centroid with no shapes", lloyd_with_a_restart),
        ("assumes boxes of at least a pixel", lambda shapes, old: lloyd(shapes.clamp(min=1), old)),
    ],
    "break_force": [
        ("offers values that are not IoUs", lambda: [[2, 3], [1, 0]]),
        ("tries a single object", lambda: [[0.2, 0.1, 0.0]]),
        ("tries anchors that return the favour", lambda: [[0.8, 0.1], [0.0, 0.2]]),
        ("tries two claims on one anchor", lambda: [[0.8, 0.1], [0.4, 0.2]]),
    ],
}
