"""What the R-CNN family shares: where regions come from, and which of them a step learns from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from course_lib import fast, ops
from course_lib.detectors.base import Detector, DetectorConfig
from course_lib.detectors.postprocess import Nms, select_detections
from course_lib.ops import selective_search as search
from course_lib.ops.proposals import pad_proposals
from course_lib.ops.sampling import label_regions, sample_balanced
from course_lib.structures import Batch, Detections, ProposalBatch


@dataclass(frozen=True, kw_only=True)
class RegionConfig(DetectorConfig):
    regions_per_image: int = 32  # in one training step
    foreground_fraction: float = 0.25
    foreground_iou: float = 0.5
    background_iou: float = 0.0  # regions that overlap objects less than this are never drawn
    hidden: int = 128  # the width of the two fully connected layers
    nms_threshold: float = 0.3


@dataclass(frozen=True)
class RegionParts:
    box_iou: Callable[..., Tensor] = fast.box_iou
    label_regions: Callable[..., Tensor] = label_regions
    sample_balanced: Callable[..., Tensor] = sample_balanced
    encode_boxes: Callable[..., Tensor] = ops.encode_boxes
    decode_boxes: Callable[..., Tensor] = ops.decode_boxes
    nms: Nms = fast.nms


def two_layers(inputs: int, hidden: int) -> nn.Sequential:
    """The fully connected layers that the papers call fc6 and fc7."""
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU())


class Regions(NamedTuple):
    """The regions of one training step. An image with too few fills its slots with IGNORED ones."""

    boxes: Tensor  # (B, S, 4)
    matches: Tensor  # (B, S) an object's index, or NEGATIVE or IGNORED
    labels: Tensor  # (B, S) the object's label, or K for background, or IGNORED


def sample_regions(
    proposals: Tensor, batch: Batch, config: RegionConfig, parts: RegionParts
) -> Regions:
    """Draw from (B, P, 4) proposals and the true boxes, which ensure that there are positives."""
    boxes = torch.cat([proposals, batch.boxes], dim=1)
    iou = parts.box_iou(batch.boxes, boxes)  # (B, M, P + M)
    matches = parts.label_regions(iou, config.background_iou, config.foreground_iou)
    matches = matches.masked_fill(ops.box_area(boxes) <= 0, ops.IGNORED)  # unused slots
    drawn = parts.sample_balanced(matches, config.regions_per_image, config.foreground_fraction)

    slots = drawn.byte().argsort(dim=1, descending=True, stable=True)[:, : config.regions_per_image]
    matches = matches.masked_fill(~drawn, ops.IGNORED).gather(1, slots)
    labels = torch.where(matches >= 0, ops.gather_matched(batch.labels, matches), matches)
    labels = labels.masked_fill(matches == ops.NEGATIVE, config.num_classes)
    boxes = boxes.take_along_dim(slots[..., None], dim=1)
    unit = boxes.new_tensor([0, 0, 1, 1])  # a box that is safe to divide by
    return Regions(torch.where(matches[..., None] == ops.IGNORED, unit, boxes), matches, labels)


def report_regions(
    boxes: Tensor, scores: Tensor, batch: Batch, config: RegionConfig, parts: RegionParts
) -> list[Detections]:
    """Detections from each region's box (B, P, K, 4) and score (B, P, K) for every class."""
    return select_detections(
        boxes,
        scores,
        batch.sizes,
        score_threshold=config.score_threshold,
        nms_threshold=config.nms_threshold,
        max_detections=config.max_detections,
        candidates=None,
        nms=parts.nms,
    )


@dataclass(frozen=True, kw_only=True)
class SearchConfig(RegionConfig):
    strategies: tuple[tuple[str, float, str], ...] = (("hsv", 300, "CTSF"),)  # see `Strategy`
    min_segment: int = 20
    segment_blur: float = 0.5
    min_proposal_side: float = 6
    proposals: int = 200  # the most for one image


PAPER_SEARCH: dict[str, Any] = {
    "strategies": tuple(map(tuple, search.FAST)),
    "min_segment": 50,
    "segment_blur": 0.8,
    "min_proposal_side": 20,
    "proposals": 2000,
}


def search_batch(batch: Batch, search_image: Callable[[Tensor], Tensor]) -> Tensor:
    """Search each image of a batch without its padding. Returns (B, P, 4), padded with zeros."""
    sized = zip(batch.images, batch.sizes.tolist(), strict=True)
    found = [search_image(image[:, :height, :width]) for image, (height, width) in sized]
    return pad_proposals(found, max(1, *map(len, found)))


@dataclass(frozen=True)
class SearchParts(RegionParts):
    histogram_intersection: Callable = search.histogram_intersection
    size_similarity: Callable = search.size_similarity
    fill_similarity: Callable = search.fill_similarity
    search_batch: Callable[..., Tensor] = search_batch


def _search(config: SearchConfig, cues: search.Cues, image: Tensor) -> Tensor:
    boxes = search.selective_search(
        image,
        config.strategies,
        min_segment=config.min_segment,
        sigma=config.segment_blur,
        min_side=config.min_proposal_side,
        cues=cues,
    )
    return boxes[: config.proposals]


class SearchingDetector(Detector):
    """A detector whose regions come from Selective Search. The trainer searches each image once."""

    config: SearchConfig
    parts: SearchParts

    @property
    def search(self) -> Callable[[Tensor], Tensor]:
        """The function from a (3, H, W) image to its (P, 4) proposals, the likeliest first.

        It holds no weights, so a loader's workers can be sent it while the model is on a GPU.
        """
        parts = self.parts
        cues = search.Cues(
            parts.histogram_intersection, parts.size_similarity, parts.fill_similarity
        )
        return partial(_search, self.config, cues)

    def proposals_of(self, batch: Batch) -> Tensor:
        """(B, P, 4) those that came with the batch, or else the results of a search."""
        if isinstance(batch, ProposalBatch):
            return batch.proposals
        return self.parts.search_batch(batch, self.search)
