"""Which anchor answers for which object, decided from their IoU matrix alone.

The matrix has one row per object and one column per anchor, and may have leading batch dimensions.
A batch's unused object slots have no area, so their rows are zero and they never win an anchor.
"""

import torch
from torch import Tensor

NEGATIVE = -1
"""The match of an anchor that is trained to say "background"."""

IGNORED = -2
"""The match of an anchor that takes no part in the loss."""


def match_by_threshold(iou: Tensor, low: float, high: float) -> Tensor:
    """Let each anchor choose the object that it overlaps most, if the overlap is good enough.

    Args:
        iou: (M, A) the IoU of M objects with A anchors. M may be 0.
        low: an anchor whose best IoU is below this is NEGATIVE (-1).
        high: an anchor whose best IoU is at least this is positive. The rest are IGNORED (-2).

    Returns:
        (A,) integers: for a positive anchor the index of its object (the first, if two tie), and
        otherwise NEGATIVE or IGNORED. With no objects, every anchor is NEGATIVE.
    """
    if iou.shape[-2] == 0:
        return torch.full_like(iou.sum(dim=-2), NEGATIVE, dtype=torch.int64)
    best_iou, best_object = iou.max(dim=-2)
    matches = torch.where(best_iou >= high, best_object, IGNORED)
    return torch.where(best_iou < low, NEGATIVE, matches)


def force_best_anchors(iou: Tensor, matches: Tensor) -> Tensor:
    """Let each object claim the anchor that it overlaps most, however small that overlap is.

    Args:
        iou: (M, A) the IoU of M objects with A anchors. M may be 0.
        matches: (A,) from `match_by_threshold`. Leave it unchanged.

    Returns:
        (A,) a copy of `matches` in which each claimed anchor has the index of its claimant.
        An object claims one anchor (the first, if two tie), or none if all its IoUs are 0.
        When objects claim the same anchor, the one with the higher IoU gets it (the first, if
        they tie), and the others make no second claim.
    """
    if iou.shape[-2] == 0:
        return matches.clone()
    best_iou, best_anchor = iou.max(dim=-1, keepdim=True)  # each (M, 1)
    claims = torch.zeros_like(iou).scatter(-1, best_anchor, best_iou)  # (M, A), one per row
    strongest, claimant = claims.max(dim=-2)  # each (A,)
    return torch.where(strongest > 0, claimant, matches)


def rescue_best_anchors(iou: Tensor, matches: Tensor) -> Tensor:
    """Make positive every anchor that is, or ties for, some object's best (Faster R-CNN, 3.1.2).

    Args:
        iou: (M, A) the IoU of M objects with A anchors. M may be 0.
        matches: (A,) from `match_by_threshold`. Leave it unchanged.

    Returns:
        (A,) a copy of `matches` in which each rescued anchor has the index of the object that *it*
        overlaps most (the first, if two tie). Unlike in `force_best_anchors`, that need not be the
        one that rescued it. An object whose IoUs are all 0 rescues nothing. Only equal IoUs
        tie, however close two others are.
    """
    if iou.shape[-2] == 0:
        return matches.clone()
    best_iou = iou.amax(dim=-1, keepdim=True)  # (M, 1)
    rescued = ((iou == best_iou) & (best_iou > 0)).any(dim=-2)  # (A,)
    return torch.where(rescued, iou.max(dim=-2).indices, matches)


def first_claims(claims: Tensor) -> Tensor:
    """Settle who gets each place when several objects may want it: the first to ask.

    Args:
        claims: (..., M, A) bool, true where object m wants place a. M may be 0.

    Returns:
        (..., A) the index of each place's object, or NEGATIVE (-1) where nobody asked.
    """
    earlier_objects = (claims.cumsum(dim=-2) == 0).sum(dim=-2)
    return torch.where(claims.any(dim=-2), earlier_objects, NEGATIVE)


def gather_matched(values: Tensor, matches: Tensor) -> Tensor:
    """Look up each anchor's object: (B, M, ...) values and (B, A) matches give (B, A, ...).

    An anchor that is not positive gets slot 0's value, which the caller must mask out.
    """
    images = torch.arange(len(values), device=values.device)[:, None]
    return values[images, matches.clamp(min=0)]
