"""YOLOv1's grid: an S x S x (5B + C) tensor as boxes, and the loss on it (Redmon et al. 2016).

The image is a square of `side` pixels, cut into S x S cells. Each cell has B predictors, which
give a box and a confidence each, and one set of C class probabilities that they share.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from course_lib.ops.assigners import first_claims
from course_lib.ops.boxes import box_area, box_iou, cxcywh_to_xyxy, xyxy_to_cxcywh


def split_grid(grid: Tensor, predictors: int) -> tuple[Tensor, Tensor, Tensor]:
    """Take YOLOv1's output apart.

    Args:
        grid: (..., 5B + C). A cell holds (x, y, √w, √h, confidence) for its first predictor,
            the same for each further predictor, and then its C class probabilities.
        predictors: B.

    Returns:
        The box codes (..., B, 4), the confidences (..., B) and the class probabilities (..., C).
        The network trains through all three, so they must keep the gradient.
    """
    per_predictor = grid[..., : 5 * predictors].unflatten(-1, (predictors, 5))
    return per_predictor[..., :4], per_predictor[..., 4], grid[..., 5 * predictors :]


def centre_cells(boxes: Tensor, side: float, cells: int) -> Tensor:
    """Find the cell that holds each box's centre.

    Args:
        boxes: (..., 4) rows of (x1, y1, x2, y2) in pixels. There may be none.
        side: the side of the square image in pixels.
        cells: S, the number of cells along a side.

    Returns:
        (..., 2) integer rows of (column, row), each from 0 to S - 1. A centre on the line between
        two cells is in the later one. A centre on or past the image's border is in the nearest.
    """
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    return (centres * cells / side).floor().long().clamp(0, cells - 1)


def assign_cells(
    boxes: Tensor,
    side: float,
    cells: int,
    *,
    centre_cells: Callable[[Tensor, float, int], Tensor] = centre_cells,
) -> Tensor:
    """Give each object to the cell that holds its centre. A cell has room for one object.

    Args:
        boxes: (..., M, 4) rows of (x1, y1, x2, y2) in pixels. M may be 0.
        side: the side of the square image in pixels.
        cells: S, the number of cells along a side.
        centre_cells: the function that finds a box's (column, row).

    Returns:
        (..., S, S), indexed by [row, column]: the index of the cell's object, or NEGATIVE (-1).
        Of two objects in one cell the first stays. A box with no area gets no cell.
    """
    column, row = centre_cells(boxes, side, cells).unbind(dim=-1)  # each (M,)
    claims = (row * cells + column)[..., None] == torch.arange(cells**2, device=boxes.device)
    claims = claims & (box_area(boxes) > 0)[..., None]  # (M, S * S)
    return first_claims(claims).unflatten(-1, (cells, cells))


def encode_grid_boxes(
    boxes: Tensor,
    side: float,
    cells: int,
    *,
    centre_cells: Callable[[Tensor, float, int], Tensor] = centre_cells,
) -> Tensor:
    """Compute the four numbers that YOLOv1 should output for each box.

    Args:
        boxes: (..., 4) rows of (x1, y1, x2, y2) in pixels. There may be none.
        side: the side of the square image in pixels.
        cells: S, the number of cells along a side.
        centre_cells: the function that finds a box's (column, row).

    Returns:
        (..., 4) rows of (x, y, √w, √h). x and y are the centre's distance from the top-left corner
        of the cell that `centre_cells` gives, in cells, so they reach 1 on the image's far border.
        w and h are fractions of the whole image.
    """
    centres, sizes = (xyxy_to_cxcywh(boxes) / side).split(2, dim=-1)
    return torch.cat([centres * cells - centre_cells(boxes, side, cells), sizes.sqrt()], dim=-1)


def decode_grid_boxes(codes: Tensor, side: float) -> Tensor:
    """Turn a whole grid of YOLOv1's box codes into boxes: the inverse of `encode_grid_boxes`.

    Args:
        codes: (..., S, S, B, 4), indexed by [row, column, predictor], of (x, y, √w, √h).
            These are a linear layer's outputs, so any may be negative. Leave them unchanged.
        side: the side of the square image in pixels.

    Returns:
        (..., S, S, B, 4) rows of (x1, y1, x2, y2) in pixels, not clipped to the image.
    """
    cells = codes.shape[-3]
    steps = torch.arange(cells, device=codes.device)
    x, y, root_w, root_h = codes.unbind(dim=-1)  # each (S, S, B)
    cx, cy = (steps[None, :, None] + x) / cells, (steps[:, None, None] + y) / cells
    return cxcywh_to_xyxy(torch.stack([cx, cy, root_w**2, root_h**2], dim=-1) * side)


def responsible_predictors(
    pred_boxes: Tensor,
    gt_boxes: Tensor,
    occupied: Tensor,
    *,
    box_iou: Callable[[Tensor, Tensor], Tensor] = box_iou,
) -> tuple[Tensor, Tensor]:
    """In each cell with an object, choose the predictor whose box fits it best right now.

    Args:
        pred_boxes: (..., B, 4) each cell's B predicted boxes, as (x1, y1, x2, y2).
        gt_boxes: (..., 4) each cell's object. It means nothing where the cell is empty.
        occupied: (...) bool, true where the cell has an object.
        box_iou: the function that measures overlap. It lets leading dimensions through.

    Returns:
        (..., B) bool, true for the one responsible predictor of each occupied cell (the first,
        if two tie, even at IoU 0), and (..., B) every predictor's IoU with `gt_boxes`, in empty
        cells too.
    """
    iou = box_iou(pred_boxes, gt_boxes[..., None, :])[..., 0]  # (..., B)
    is_best = torch.arange(iou.shape[-1], device=iou.device) == iou.argmax(dim=-1, keepdim=True)
    return is_best & occupied[..., None], iou


def grid_box_loss(codes: Tensor, gt_codes: Tensor, responsible: Tensor) -> Tensor:
    """Sum the squared errors of the responsible predictors' boxes (equation 3, lines 1 and 2).

    Args:
        codes: (..., B, 4) predicted (x, y, √w, √h).
        gt_codes: (..., 4) each cell's target, likewise. The roots have already been taken.
        responsible: (..., B) bool. The other predictors add nothing.

    Returns:
        A scalar: the sum, not yet multiplied by the paper's weight of 5.
    """
    errors = (codes - gt_codes[..., None, :]).square().sum(dim=-1)  # (..., B)
    return (errors * responsible).sum()


def grid_confidence_loss(
    confidences: Tensor, iou: Tensor, responsible: Tensor, no_object_weight: float = 0.5
) -> Tensor:
    """Sum the squared errors of every predictor's confidence (equation 3, lines 3 and 4).

    Args:
        confidences: (..., B) as predicted.
        iou: (..., B) a responsible predictor's target. No gradient may flow into it.
        responsible: (..., B) bool. Every other predictor has the target 0, even one that shares
            its cell with an object.
        no_object_weight: multiplies the squared errors of those other predictors.

    Returns:
        A scalar: the sum over all predictors.
    """
    found = (confidences - iou.detach()).square()
    return torch.where(responsible, found, no_object_weight * confidences.square()).sum()


def grid_class_loss(class_probs: Tensor, labels: Tensor, occupied: Tensor) -> Tensor:
    """Sum the squared errors of the occupied cells' class probabilities (equation 3, line 5).

    Args:
        class_probs: (..., C) as predicted, with no softmax.
        labels: (...) each cell's class. In an empty cell it may be any integer, -1 too.
        occupied: (...) bool. Empty cells add nothing.

    Returns:
        A scalar. The target is 1 for the cell's class and 0 for the others.
    """
    one_hot = labels[..., None] == torch.arange(class_probs.shape[-1], device=labels.device)
    return ((class_probs - one_hot.float()).square().sum(dim=-1) * occupied).sum()
