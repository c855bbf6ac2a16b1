"""A YOLO of the 2020s: no anchors, task-aligned assignment, and box edges as distributions.

It has no single paper. The assignment and the soft class targets are TOOD's (Feng et al. 2021), the
distribution focal loss is from Generalized Focal Loss (Li et al. 2020), and the head, whose levels
share their kernels but not their batch norms, is RTMDet's (Lyu et al. 2022).

Departures from those:
- The class loss is plain binary cross-entropy, and the assignment has YOLOv8's constants.
- The pyramid has a top-down path only.
- A box that is too small to hold a point is grown for the assignment, so that it still gets some.
- On photographs, the best boxes vote on their places before NMS.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from course_lib import fast, ops
from course_lib.detectors.base import DetectorConfig, OneStageDetector
from course_lib.detectors.fcos import box_distances, distances_to_boxes
from course_lib.detectors.postprocess import Nms
from course_lib.detectors.targets import one_hot_targets
from course_lib.layers.backbones import build_backbone
from course_lib.layers.blocks import output_conv
from course_lib.layers.fpn import FeaturePyramid
from course_lib.structures import Batch


@dataclass(frozen=True, kw_only=True)
class ModernYOLOConfig(DetectorConfig):
    strides: tuple[int, ...] = (8, 16, 32)
    smooth_pyramid: bool = False
    width: int = 32
    tower_depth: int = 1
    bins: int = 16  # an edge lies from 0 to bins - 1 strides from its point
    top_k: int = 10  # the most points for one object
    alpha: float = 0.5  # alignment is score ** alpha * IoU ** beta
    beta: float = 6
    prior: float = 0.01
    box_weight: float = 2.5
    distribution_weight: float = 0.5
    voters: int = 0  # before NMS, this many of the best boxes are averaged with their near copies
    vote_iou: float = 0.7
    nms_threshold: float = 0.6


PAPER = ModernYOLOConfig(
    num_classes=80,
    image_size=640,
    backbone="cspdarknet53",
    smooth_pyramid=True,
    width=256,
    tower_depth=2,
)


def expected_distances(logits: Tensor) -> Tensor:
    """Read each edge's distribution as one distance (Generalized Focal Loss, equation 5).

    Args:
        logits: (..., bins) before the softmax. Bin i stands for a distance of i strides.

    Returns:
        (...) the mean of each distribution, in strides.
    """
    return (logits.softmax(dim=-1) * torch.arange(logits.shape[-1], device=logits.device)).sum(-1)


def distribution_focal_loss(logits: Tensor, distances: Tensor) -> Tensor:
    """Ask for all the probability in the two bins beside the truth (the same paper's equation 6).

    Args:
        logits: (..., bins) before the softmax.
        distances: (...) the true distances in strides, from 0 to bins - 1.

    Returns:
        (...) the cross-entropy with the two bins, each weighted by how near it is.
    """
    below = distances.long().clamp(max=logits.shape[-1] - 2)
    lower, upper = logits.log_softmax(-1).gather(-1, torch.stack([below, below + 1], -1)).unbind(-1)
    return -torch.lerp(lower, upper, distances - below)


def match_aligned(alignment: Tensor, iou: Tensor, top_k: int) -> Tensor:
    """Give each object the points whose predictions already suit it best (TOOD, section 3.2.1).

    Args:
        alignment: (..., M, P) for M objects and P points: 0 or more inside the object, else -1.
        iou: (..., M, P) each object's IoU with the box that each point predicts.
        top_k: the most points that an object takes.

    Returns:
        (..., P) each point's object, or NEGATIVE (-1). A point that several objects take goes to
        the one that its box overlaps most.
    """
    best = alignment.topk(min(top_k, alignment.shape[-1]), dim=-1)
    taken = torch.zeros_like(alignment, dtype=torch.bool).scatter(
        -1, best.indices, best.values >= 0
    )
    overlap, index = torch.where(taken, iou, -1).max(dim=-2)
    return torch.where(overlap >= 0, index, ops.NEGATIVE)


def aligned_scores(alignment: Tensor, iou: Tensor, matches: Tensor) -> Tensor:
    """Say what score each point should give its object's class (TOOD, section 3.2.2).

    Args:
        alignment, iou: (..., M, P) as for `match_aligned`.
        matches: (..., P) its result.

    Returns:
        (..., P) a point's alignment, scaled so that the highest among an object's points equals the
        highest IoU among them. A negative point gets 0.
    """
    own = matches[..., None, :] == torch.arange(iou.shape[-2], device=iou.device)[:, None]
    alignment, best_iou = alignment * own, (iou * own).amax(dim=-1, keepdim=True)
    return (alignment / alignment.amax(dim=-1, keepdim=True).clamp(min=1e-30) * best_iou).sum(-2)


def vote_boxes(boxes: Tensor, scores: Tensor, min_iou: float) -> Tensor:
    """Average each box with its near copies (Gidaris and Komodakis 2015).

    Args:
        boxes, scores: (B, N, 4) and (B, N, K).
        min_iou: another box is a near copy from this IoU on.

    Returns:
        (B, N, 4). A copy counts by its score for the class that the box itself scores highest.
    """
    weights = scores.transpose(1, 2).take_along_dim(scores.argmax(dim=2, keepdim=True), dim=1)
    weights = weights * (ops.box_iou(boxes, boxes) >= min_iou)  # (B, N, N)
    return weights @ boxes / weights.sum(dim=2, keepdim=True).clamp(min=1e-30)


@dataclass(frozen=True)
class ModernYOLOParts:
    expected_distances: Callable[[Tensor], Tensor] = expected_distances
    box_iou: Callable[[Tensor, Tensor], Tensor] = fast.box_iou
    match_aligned: Callable[[Tensor, Tensor, int], Tensor] = match_aligned
    aligned_scores: Callable[[Tensor, Tensor, Tensor], Tensor] = aligned_scores
    iou_loss: Callable[[Tensor, Tensor], Tensor] = ops.generalized_box_iou_loss
    distribution_focal_loss: Callable[[Tensor, Tensor], Tensor] = distribution_focal_loss
    nms: Nms = fast.nms


class ModernYOLOOutputs(NamedTuple):
    logits: Tensor  # (B, P, K)
    edges: Tensor  # (B, P, 4, bins) logits for the left, top, right and bottom
    boxes: Tensor  # (B, P, 4) in pixels: what the edges come to
    points: Tensor  # (P, 2), finest level first
    strides: Tensor  # (P,)


class Alignment(NamedTuple):
    matches: Tensor  # (B, P) each point's object, or NEGATIVE
    scores: Tensor  # (B, P) its class's target, which also weights its box


class Tower(nn.Module):
    """3 x 3 convolutions that all levels share, with batch norms for each, and an output layer."""

    def __init__(self, config: ModernYOLOConfig, output: nn.Conv2d) -> None:
        super().__init__()
        width, layers = config.width, range(config.tower_depth)
        self.convs = nn.ModuleList(nn.Conv2d(width, width, 3, 1, 1, bias=False) for _ in layers)
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for _ in config.strides for _ in layers)
        self.depth, self.output = config.tower_depth, output

    def forward(self, features: Tensor, level: int) -> Tensor:
        for index in range(level * self.depth, (level + 1) * self.depth):
            features = F.silu(self.norms[index](self.convs[index % len(self.convs)](features)))
        return self.output(features)

    def untie(self) -> None:
        """Give each norm its own copy of its kernels, so that it can be folded into them."""
        copies = (copy.deepcopy(self.convs[k % self.depth]) for k in range(len(self.norms)))
        self.convs = nn.ModuleList(copies)


class ModernYOLO(OneStageDetector):
    config: ModernYOLOConfig
    max_candidates = 3000

    def __init__(
        self,
        config: ModernYOLOConfig = ModernYOLOConfig(),
        parts: ModernYOLOParts = ModernYOLOParts(),
    ) -> None:
        super().__init__()
        if config.bins < 2:
            raise ValueError(f"an edge needs at least 2 bins, not {config.bins}")
        self.config, self.parts, width = config, parts, config.width
        self.backbone = build_backbone(config.backbone, config.strides)
        self.pyramid = FeaturePyramid(self.backbone.channels, width, smooth=config.smooth_pyramid)
        self.class_head = Tower(
            config, output_conv(width, config.num_classes, 1, prior=config.prior)
        )

        # Near edges start as the likelier, so that the first boxes overlap small objects too.
        edges = output_conv(width, 4 * config.bins, 1)
        edges.bias = nn.Parameter(-0.5 * torch.arange(config.bins).repeat(4))
        self.box_head = Tower(config, edges)

    def forward(self, images: Tensor) -> ModernYOLOOutputs:
        config, classes, edges, points, strides = self.config, [], [], [], []
        for level, features in enumerate(self.pyramid(self.backbone(images))):
            stride = config.strides[level]
            classes.append(ops.flatten_head(self.class_head(features, level), config.num_classes))
            edges.append(ops.flatten_head(self.box_head(features, level), 4 * config.bins))
            no_size = images.new_zeros(1, 2)  # a point is an anchor with no width or height
            points.append(ops.anchor_grid(no_size, features.shape[-2:], stride)[:, :2])
            strides.append(torch.full_like(points[-1][:, 0], stride))
        every_edge = torch.cat(edges, dim=1).float().unflatten(2, (4, config.bins))
        every_point, every_stride = torch.cat(points), torch.cat(strides)
        distances = self.parts.expected_distances(every_edge) * every_stride[:, None]
        boxes = distances_to_boxes(every_point, distances)
        logits = torch.cat(classes, dim=1).float()
        return ModernYOLOOutputs(logits, every_edge, boxes, every_point, every_stride)

    @torch.no_grad()
    def assign(self, outputs: ModernYOLOOutputs, batch: Batch) -> Alignment:
        """Unlike an anchor's, a point's object depends on what it predicts at the moment."""
        config, parts = self.config, self.parts
        centres, sizes = ops.xyxy_to_cxcywh(batch.boxes)[:, :, None].split(2, dim=-1)
        reach = (sizes / 2).clamp(min=config.strides[0] / 2)  # (B, M, 1, 2)
        inside_x, inside_y = ((outputs.points - centres).abs() <= reach).unbind(dim=-1)
        real = batch.valid & (ops.box_area(batch.boxes) > 0)

        labels = batch.labels.clamp(min=0)[..., None]
        scores = outputs.logits.sigmoid().transpose(1, 2).take_along_dim(labels, dim=1)  # (B, M, P)
        iou = parts.box_iou(batch.boxes, outputs.boxes)
        alignment = scores**config.alpha * iou.clamp(min=1e-4) ** config.beta
        alignment = torch.where(inside_x & inside_y & real[..., None], alignment, -1)
        matches = parts.match_aligned(alignment, iou, config.top_k)
        return Alignment(matches, parts.aligned_scores(alignment, iou, matches))

    def loss_from(self, outputs: ModernYOLOOutputs, batch: Batch) -> dict[str, Tensor]:
        config, parts = self.config, self.parts
        matches, scores = self.assign(outputs, batch)
        total = scores.sum().clamp(min=1)
        classes = one_hot_targets(batch.labels, matches, config.num_classes) * scores[..., None]
        class_loss = F.binary_cross_entropy_with_logits(outputs.logits, classes, reduction="sum")

        # Only a point with a score has a box to learn, and there are at most this many of them.
        weights, chosen = scores.topk(min(scores.shape[1], config.top_k * batch.boxes.shape[1]))
        rows = torch.arange(len(batch), device=chosen.device)[:, None], chosen
        truth = ops.gather_matched(batch.boxes, matches[rows])
        box_losses = parts.iou_loss(outputs.boxes[rows], truth)
        distances = box_distances(outputs.points[chosen], truth) / outputs.strides[chosen, None]
        distances = distances.clamp(0, config.bins - 1)
        edge_losses = parts.distribution_focal_loss(outputs.edges[rows], distances).mean(dim=-1)
        return {
            "class": class_loss / total,
            "box": config.box_weight * (box_losses * weights).sum() / total,
            "distribution": config.distribution_weight * (edge_losses * weights).sum() / total,
        }

    def decode(self, outputs: ModernYOLOOutputs) -> tuple[Tensor, Tensor]:
        """Every point's box (B, P, 4) and scores (B, P, K), before any is dropped."""
        return outputs.boxes, outputs.logits.sigmoid()

    def candidates(self, outputs: ModernYOLOOutputs) -> tuple[Tensor, Tensor]:
        boxes, scores = self.decode(outputs)
        if count := min(self.config.voters, boxes.shape[1]):
            best = scores.amax(dim=2, keepdim=True).topk(count, dim=1).indices  # (B, count, 1)
            voters = boxes.take_along_dim(best, dim=1), scores.take_along_dim(best, dim=1)
            voted = vote_boxes(*voters, self.config.vote_iou)
            boxes = boxes.scatter(1, best.expand_as(voted), voted)
        return boxes, scores
