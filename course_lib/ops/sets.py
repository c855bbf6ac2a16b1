"""Set prediction: pairing Q queries with M objects one to one, and the loss that follows (DETR).

Boxes here are ``(cx, cy, w, h)`` as fractions of the image. Class outputs have K + 1 columns, and
the last is "no object". As in `assigners`, a matrix has one row per object, and the result of
matching names an object, or NEGATIVE, for each column.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from course_lib.ops.assigners import NEGATIVE
from course_lib.ops.boxes import cxcywh_to_xyxy
from course_lib.ops.losses import generalized_box_iou, generalized_box_iou_loss

_PROHIBITIVE = 1e6  # a cost far above any real one


def matching_cost(
    probs: Tensor,
    pred_boxes: Tensor,
    gt_labels: Tensor,
    gt_boxes: Tensor,
    weights: tuple[float, float, float] = (1, 5, 2),
    *,
    generalized_box_iou: Callable[[Tensor, Tensor], Tensor] = generalized_box_iou,
) -> Tensor:
    """Price every pairing of an object with a query: -p(class) + 5 * L1 - 2 * GIoU.

    Args:
        probs: (..., Q, K + 1) each query's class probabilities, after the softmax.
        pred_boxes: (..., Q, 4) rows of (cx, cy, w, h), as fractions of the image.
        gt_labels: (..., M) the objects' classes, from 0 to K - 1. M may be 0.
        gt_boxes: (..., M, 4), like `pred_boxes`.
        weights: those of the class, L1 and GIoU terms.
        generalized_box_iou: the function that compares two sets of (x1, y1, x2, y2) boxes.

    Returns:
        (..., M, Q), lower for a better fit. The class term is the probability itself, not its
        logarithm. L1 is summed over the four numbers of a box.
    """
    p = probs.transpose(-1, -2).take_along_dim(gt_labels[..., None], dim=-2)  # (M, Q)
    l1 = (gt_boxes[..., :, None, :] - pred_boxes[..., None, :, :]).abs().sum(dim=-1)
    giou = generalized_box_iou(cxcywh_to_xyxy(gt_boxes), cxcywh_to_xyxy(pred_boxes))
    return -weights[0] * p + weights[1] * l1 - weights[2] * giou


def hungarian_match(cost: Tensor) -> Tensor:
    """Pair objects with queries one to one, so that the total cost is as low as it can be.

    Args:
        cost: (M, Q) finite costs, on the CPU. M may be 0, or larger than Q.

    Returns:
        (Q,) integers: the index of each query's object, or NEGATIVE (-1). There are min(M, Q)
        pairs. If several pairings have the least total, any of them will do.
    """
    from scipy.optimize import linear_sum_assignment

    objects, queries = linear_sum_assignment(cost.detach().numpy())
    matches = torch.full((cost.shape[1],), NEGATIVE)
    matches[queries] = torch.from_numpy(objects)
    return matches


def greedy_match(cost: Tensor) -> Tensor:
    """Pair objects with queries one to one, by always taking the cheapest pair that is left.

    Args:
        cost: (M, Q) finite costs. M may be 0, or larger than Q. Leave it unchanged.

    Returns:
        (Q,) as for `hungarian_match`, though the total may be higher. Of two equal costs the one
        in the earlier row goes first, and within a row the one in the earlier column.
    """
    matches = torch.full((cost.shape[1],), NEGATIVE, device=cost.device)
    left = cost.to(torch.float64, copy=True)
    for _ in range(min(cost.shape)):
        row, column = divmod(int(left.argmin()), cost.shape[1])
        matches[column] = row
        left[row, :] = left[:, column] = torch.inf
    return matches


def match_batch(
    cost: Tensor,
    valid: Tensor,
    queries_per_object: int = 1,
    *,
    match: Callable[[Tensor], Tensor] = hungarian_match,
) -> Tensor:
    """Match every image of a padded batch, after one copy of all the costs to the CPU.

    An unused slot costs the same for every query, and more than any object. So it takes a query
    that no object needs, which then counts as unmatched.

    Args:
        cost: (..., M, Q). Values that are not finite are replaced, so that a diverged network
            shows up as a loss that is not finite and not as an error in the solver.
        valid: (..., M) bool: which rows are objects. It broadcasts against `cost`.
        queries_per_object: above 1, each object enters that many times: one-to-many matching.
        match: the function that solves one (M, Q) matrix.

    Returns:
        (..., Q) on the device of `cost`: each query's object, or NEGATIVE.
    """
    valid = valid.expand(cost.shape[:-1])
    cost = torch.where(valid[..., None] & cost.isfinite(), cost, _PROHIBITIVE)
    cost = cost.repeat_interleave(queries_per_object, dim=-2)
    rows = torch.stack([match(matrix) for matrix in cost.reshape(-1, *cost.shape[-2:]).cpu()])
    rows = rows.to(cost.device).reshape(*cost.shape[:-2], -1)
    objects = rows.clamp(min=0) // queries_per_object
    return torch.where((rows >= 0) & valid.gather(-1, objects), objects, NEGATIVE)


def set_class_loss(
    logits: Tensor, gt_labels: Tensor, matches: Tensor, no_object_weight: float = 0.1
) -> Tensor:
    """Teach each matched query its object's class, and every other query "no object".

    Args:
        logits: (B, Q, K + 1) raw class outputs. The last class is "no object".
        gt_labels: (B, M) the objects' classes, with M at least 1. An unused slot holds -1.
        matches: (B, Q) each query's index into the M objects, or NEGATIVE (-1).
        no_object_weight: an unmatched query's weight. A matched query's is 1.

    Returns:
        A scalar: the weighted sum of the whole batch's cross-entropies, divided by the sum of the
        weights. It stays finite for logits in the hundreds. The gradient must flow through it.
    """
    matched, no_object = matches >= 0, logits.shape[-1] - 1
    labels = torch.where(matched, gt_labels.gather(1, matches.clamp(min=0)), no_object)
    losses = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
    weights = torch.where(matched, 1.0, no_object_weight).flatten()
    return (weights * losses).sum() / weights.sum().clamp(min=1e-12)


def set_box_losses(
    pred_boxes: Tensor,
    gt_boxes: Tensor,
    matches: Tensor,
    *,
    generalized_box_iou_loss: Callable[[Tensor, Tensor], Tensor] = generalized_box_iou_loss,
) -> tuple[Tensor, Tensor]:
    """Measure how far each matched query's box is from its object's.

    Args:
        pred_boxes: (B, Q, 4) rows of (cx, cy, w, h), as fractions of the image.
        gt_boxes: (B, M, 4), likewise, with M at least 1.
        matches: (B, Q) each query's index into the M objects, or NEGATIVE (-1).
        generalized_box_iou_loss: gives 1 - GIoU for paired (x1, y1, x2, y2) boxes.

    Returns:
        Two scalars, not yet weighted: the L1 distance (summed over a box's four numbers) and 1 -
        GIoU. Each is a mean over the matched queries of the whole batch, and 0 with none. If any
        query is matched, the gradient must flow through both.
    """
    matched = matches >= 0
    targets = gt_boxes.take_along_dim(matches.clamp(min=0)[..., None], dim=1)  # (B, Q, 4)
    l1 = (pred_boxes - targets).abs().sum(dim=-1)
    giou = generalized_box_iou_loss(cxcywh_to_xyxy(pred_boxes), cxcywh_to_xyxy(targets))
    count = matched.sum().clamp(min=1)
    return (l1 * matched).sum() / count, (giou * matched).sum() / count


def decode_queries(
    logits: Tensor, boxes: Tensor, image_size: tuple[int, int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Read one detection from each query. This is all of DETR's post-processing: there is no NMS.

    Args:
        logits: (Q, K + 1) raw class outputs. The last class is "no object".
        boxes: (Q, 4) rows of (cx, cy, w, h), as fractions of the image.
        image_size: (height, width) in pixels.

    Returns:
        In the queries' order: boxes (Q, 4) as (x1, y1, x2, y2) in pixels, not clipped; scores (Q,);
        and integer labels (Q,). A query's label is its likeliest real class, and its score is that
        class's share of a softmax over all K + 1.
    """
    height, width = image_size
    scores, labels = logits.softmax(dim=-1)[..., :-1].max(dim=-1)
    return cxcywh_to_xyxy(boxes) * boxes.new_tensor([width, height, width, height]), scores, labels
