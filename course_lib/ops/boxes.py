"""Box formats and overlap.

Coordinates are continuous: a box from x = 2 to x = 5 is 3 wide, with no "+ 1". Unless a name says
otherwise a box is ``(x1, y1, x2, y2)``, and ``...`` in a shape stands for any leading dimensions.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def cxcywh_to_xyxy(boxes: Tensor) -> Tensor:
    """Turn boxes given by centre and size into boxes given by two corners.

    Args:
        boxes: (..., 4) rows of (cx, cy, w, h). There may be none. Leave them unchanged.

    Returns:
        (..., 4) rows of (x1, y1, x2, y2), in the same units.
    """
    cx, cy, w, h = boxes.unbind(dim=-1)
    return torch.stack([cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2], dim=-1)


def xyxy_to_cxcywh(boxes: Tensor) -> Tensor:
    """(..., 4) corners to (..., 4) centre and size."""
    x1, y1, x2, y2 = boxes.unbind(dim=-1)
    return torch.stack([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], dim=-1)


def xywh_to_xyxy(boxes: Tensor) -> Tensor:
    """(..., 4) top-left corner and size, as COCO stores boxes, to (..., 4) corners."""
    return torch.cat([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], dim=-1)


def xyxy_to_xywh(boxes: Tensor) -> Tensor:
    """(..., 4) corners to (..., 4) top-left corner and size."""
    return torch.cat([boxes[..., :2], boxes[..., 2:] - boxes[..., :2]], dim=-1)


def xyxy_to_yolo(boxes: Tensor, image_size: tuple[int, int]) -> Tensor:
    """Turn pixel corners into YOLO's format: centre and size, as fractions of the image.

    Args:
        boxes: (..., 4) rows of (x1, y1, x2, y2) in pixels. There may be none. Leave them unchanged.
        image_size: (height, width) in pixels, in the order of a tensor's shape.

    Returns:
        (..., 4) rows of (cx, cy, w, h). The whole image is (0.5, 0.5, 1, 1). Nothing is clipped.
    """
    height, width = image_size
    x1, y1, x2, y2 = boxes.unbind(dim=-1)
    cx, cy = (x1 + x2) / 2, (y1 + y2) / 2
    return torch.stack([cx / width, cy / height, (x2 - x1) / width, (y2 - y1) / height], dim=-1)


def flip_boxes(boxes: Tensor, image_size: tuple[int, int]) -> Tensor:
    """Find where boxes land when their image is mirrored from left to right.

    Args:
        boxes: (..., 4) rows of (x1, y1, x2, y2) in pixels. There may be none. Leave them unchanged.
        image_size: (height, width) in pixels.

    Returns:
        (..., 4) rows of (x1, y1, x2, y2), again with x1 <= x2. Nothing is clipped.
    """
    _, width = image_size
    x1, y1, x2, y2 = boxes.unbind(dim=-1)
    return torch.stack([width - x2, y1, width - x1, y2], dim=-1)


def clip_boxes_to_image(boxes: Tensor, size: tuple[int, int] | Tensor) -> Tensor:
    """Cut (..., 4) boxes at the border of an image of `size` (height, width).

    A tensor of sizes, (..., 2), broadcasts against the boxes' leading dimensions.
    """
    height, width = torch.as_tensor(size, dtype=boxes.dtype, device=boxes.device).unbind(dim=-1)
    return torch.minimum(boxes.clamp(min=0), torch.stack([width, height, width, height], dim=-1))


def box_area(boxes: Tensor) -> Tensor:
    """The area of each of (..., 4) boxes, as (...)."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def pair_iou(a: Sequence[float], b: Sequence[float]) -> float:
    """Compute the intersection over union of two boxes.

    Args:
        a, b: four plain numbers each, (x1, y1, x2, y2), with x1 <= x2 and y1 <= y2.

    Returns:
        A number from 0 to 1. It is 0 for boxes that only touch, and 0 when the union has no area.
        Boxes may be tiny fractions of an image, so an epsilon in the divisor is at most 1e-6.
    """
    width = max(0.0, min(a[2], b[2]) - max(a[0], b[0]))
    height = max(0.0, min(a[3], b[3]) - max(a[1], b[1]))
    intersection = width * height
    area_a = (a[2] - a[0]) * (a[3] - a[1])
    area_b = (b[2] - b[0]) * (b[3] - b[1])
    union = area_a + area_b - intersection
    return intersection / union if union > 0 else 0.0


def box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Compute the intersection over union of every box in one set with every box in another.

    Args:
        boxes1: (N, 4) rows of (x1, y1, x2, y2). N may be 0.
        boxes2: (M, 4), likewise.

    Returns:
        (N, M), where [i, j] compares boxes1[i] with boxes2[j]. A pair whose union has no area
        gets 0, never NaN. Boxes may be tiny, so an epsilon in the divisor is at most 1e-6.
    """
    # Indexing from the right lets leading batch dimensions through, and half precision is widened
    # because a 256 x 256 box already overflows it.
    dtype = torch.promote_types(torch.result_type(boxes1, boxes2), torch.float32)
    ax1, ay1, ax2, ay2 = boxes1.to(dtype)[..., :, None, :].unbind(dim=-1)  # each (N, 1)
    bx1, by1, bx2, by2 = boxes2.to(dtype)[..., None, :, :].unbind(dim=-1)  # each (1, M)
    width = (torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)).clamp(min=0)  # (N, M)
    height = (torch.minimum(ay2, by2) - torch.maximum(ay1, by1)).clamp(min=0)
    intersection = width * height
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - intersection
    return intersection / torch.where(union > 0, union, 1)
