"""Losses that several detectors share. Each gives one value per element, for the caller to mask."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from course_lib.ops.boxes import box_area


def reduce_loss(loss: Tensor, reduction: str) -> Tensor:
    """Apply torchvision's `reduction`: "none", "sum" or "mean". The mean of nothing is 0."""
    if reduction == "none":
        return loss
    if reduction == "sum":
        return loss.sum()
    if reduction == "mean":
        return loss.sum() / max(1, loss.numel())
    raise ValueError(f"reduction must be 'none', 'sum' or 'mean', not {reduction!r}")


def focal_loss(inputs: Tensor, targets: Tensor, alpha: float = 0.25, gamma: float = 2) -> Tensor:
    """Compute the focal loss, alpha_t * (1 - p_t) ** gamma * cross-entropy (RetinaNet, equation 5).

    With p = sigmoid(input) and the target y, p_t is y * p + (1 - y) * (1 - p), and alpha_t is
    y * alpha + (1 - y) * (1 - alpha).

    Args:
        inputs: logits of any shape. They may be as large as 100 either way.
        targets: floats of the same shape: 1 for a positive, 0 for a negative, or in between.
        alpha: the weight of positives. Below 0, it switches the weights off: alpha_t is 1.
        gamma: how strongly easy examples are turned down. 0 leaves the cross-entropy.

    Returns:
        The loss of each element. Its gradient passes through both factors that depend on p.
    """
    cross_entropy = F.binary_cross_entropy_with_logits(inputs, targets, reduction="none")
    p = inputs.sigmoid()
    miss = p + targets * (1 - 2 * p)  # 1 - p_t: p for a negative, 1 - p for a positive
    loss = miss.clamp(min=1e-12) ** gamma * cross_entropy  # at 0, a gamma below 1 has no slope
    if alpha >= 0:
        loss = (alpha * targets + (1 - alpha) * (1 - targets)) * loss
    return loss


def sigmoid_focal_loss(
    inputs: Tensor, targets: Tensor, alpha: float = 0.25, gamma: float = 2, reduction: str = "none"
) -> Tensor:
    """`focal_loss` under torchvision's name, with its `reduction`: "none", "sum" or "mean"."""
    return reduce_loss(focal_loss(inputs, targets, alpha, gamma), reduction)


def smooth_l1_loss(inputs: Tensor, targets: Tensor, beta: float = 1.0) -> Tensor:
    """Compute a loss that is quadratic for small errors and linear for large ones.

    Args:
        inputs, targets: tensors of one shape. They may be empty.
        beta: the size of error at which the two pieces meet. 0 gives the plain L1 loss.

    Returns:
        For each element's error e: e * e / (2 * beta) if |e| < beta, and |e| - beta / 2 otherwise.
    """
    error = (inputs - targets).abs()
    if beta == 0:
        return error
    return torch.where(error < beta, error**2 / (2 * beta), error - beta / 2)


def paired_areas(boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Measure the three areas that the IoU losses are made of.

    Args:
        boxes1, boxes2: (..., 4) rows of (x1, y1, x2, y2), paired row by row. There may be none.

    Returns:
        Three (...) tensors, through which gradients flow: the area of each pair's intersection, of
        its union, and of the smallest box that encloses both.
    """
    # The two shapes broadcast. Half precision is widened, because areas overflow it.
    dtype = torch.promote_types(torch.result_type(boxes1, boxes2), torch.float32)
    a, b = boxes1.to(dtype), boxes2.to(dtype)
    (a_min, a_max), (b_min, b_max) = a.split(2, dim=-1), b.split(2, dim=-1)  # each (..., 2)
    inner = (torch.minimum(a_max, b_max) - torch.maximum(a_min, b_min)).relu()
    outer = torch.maximum(a_max, b_max) - torch.minimum(a_min, b_min)
    intersection = inner[..., 0] * inner[..., 1]
    return intersection, box_area(a) + box_area(b) - intersection, outer[..., 0] * outer[..., 1]


def box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """Compute 1 - IoU for (..., 4) pairs of boxes. It has no slope while they are apart."""
    intersection, union, _ = paired_areas(boxes1, boxes2)
    return reduce_loss(1 - intersection / (union + eps), reduction)


def generalized_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """Compute 1 - GIoU for pairs of boxes. Unlike 1 - IoU, it has a slope when they are apart.

    Args:
        boxes1, boxes2: (..., 4) rows of (x1, y1, x2, y2), paired row by row. There may be none.
        reduction: "none", "sum" or "mean", for `reduce_loss`.
        eps: added to both denominators, so that boxes with no area give no NaN.

    Returns:
        (...) values from 0 to 2, or their sum or mean. GIoU is the IoU less the share of the
        smallest enclosing box that neither box covers. The gradient must flow through every term.
    """
    intersection, union, enclosing = paired_areas(boxes1, boxes2)
    giou = intersection / (union + eps) - (enclosing - union) / (enclosing + eps)
    return reduce_loss(1 - giou, reduction)


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The GIoU of each of (..., N, 4) boxes with each of (..., M, 4), as (..., N, M)."""
    return 1 - generalized_box_iou_loss(boxes1[..., :, None, :], boxes2[..., None, :, :])


def distance_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """Compute 1 - DIoU for pairs of boxes, which pulls their centres together (Zheng et al. 2020).

    Args:
        boxes1, boxes2: (..., 4) rows of (x1, y1, x2, y2), paired row by row. There may be none.
        reduction: "none", "sum" or "mean", for `reduce_loss`.
        eps: added to both denominators, so that boxes with no area give no NaN.

    Returns:
        (...) values from 0 to 2, or their sum or mean. DIoU is the IoU less the squared distance
        between the centres over the squared diagonal of the smallest enclosing box. The gradient
        must flow through every term.
    """
    intersection, union, _ = paired_areas(boxes1, boxes2)
    a, b = boxes1.to(union.dtype), boxes2.to(union.dtype)  # squares overflow half precision too
    between = (a[..., :2] + a[..., 2:]) / 2 - (b[..., :2] + b[..., 2:]) / 2
    diagonal = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    penalty = between.square().sum(dim=-1) / (diagonal.square().sum(dim=-1) + eps)
    return reduce_loss(1 - intersection / (union + eps) + penalty, reduction)


def complete_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """Compute 1 - CIoU for pairs of boxes: the DIoU loss, and a charge for the wrong proportions.

    Args:
        boxes1, boxes2: (..., 4) rows of (x1, y1, x2, y2), paired row by row, with positive widths
            and heights. There may be none.
        reduction: "none", "sum" or "mean", for `reduce_loss`.
        eps: keeps every denominator above 0, so that identical boxes give no NaN.

    Returns:
        (...) values of the DIoU loss plus alpha * v, or their sum or mean. v is 4 / pi^2 times the
        squared difference of the two boxes' atan(width / height). alpha is v / (1 - IoU + v), and
        no gradient flows through it.
    """
    intersection, union, _ = paired_areas(boxes1, boxes2)
    sizes = [(boxes[..., 2:] - boxes[..., :2]).to(union.dtype) for boxes in (boxes1, boxes2)]
    angle1, angle2 = (torch.atan2(size[..., 0], size[..., 1].clamp(min=eps)) for size in sizes)
    v = 4 / math.pi**2 * (angle1 - angle2).square()
    alpha = (v / (1 - intersection / (union + eps) + v + eps)).detach()
    return reduce_loss(distance_box_iou_loss(boxes1, boxes2, eps=eps) + alpha * v, reduction)
