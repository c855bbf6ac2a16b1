"""Backbones: from images to feature maps at the strides that a detector asks for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from course_lib.layers import dinov2, hub
from course_lib.layers.blocks import conv_block
from course_lib.layers.darknet import darknet19, darknet24, darknet53

Stages = list[tuple[nn.Module, int]]
"""Modules that each halve the resolution, from stride 2 on, with their output channels."""


def layout_for(device: torch.device) -> torch.memory_format:
    """How images lie in memory, which every later map inherits.

    Convolutions run faster with the channels innermost. But on Apple's GPUs the backward passes of
    batch norm and pooling then crash or give wrong gradients (pytorch/pytorch 175189 and 175190).
    """
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


class Backbone(nn.Module, ABC):
    """Takes (B, 3, H, W) RGB in 0..1 and returns one (B, channels[i], h, w) map per stride.

    Building one never downloads anything; only `load_pretrained` does.
    """

    strides: tuple[int, ...]
    channels: tuple[int, ...]
    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        images = (images - self.mean) / self.std
        return self.features(images.contiguous(memory_format=layout_for(images.device)))

    @abstractmethod
    def features(self, images: Tensor) -> list[Tensor]:
        """The maps of images that are already normalised."""

    def load_pretrained(self) -> None:
        raise ValueError("only timm backbones, such as 'resnet18', have pretrained weights")


class StagedBackbone(Backbone):
    """A chain of stages, cut off after the last one that is asked for."""

    def __init__(self, stages: Stages, strides: Sequence[int]) -> None:
        super().__init__(mean=(0.5, 0.5, 0.5), std=(0.25, 0.25, 0.25))
        self.taps = _find_strides(strides, [2 ** (i + 1) for i in range(len(stages))])
        self.strides = tuple(strides)
        self.channels = tuple(stages[tap][1] for tap in self.taps)
        self.stages = nn.ModuleList(stage for stage, _ in stages[: max(self.taps) + 1])

    def features(self, images: Tensor) -> list[Tensor]:
        maps = [images]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return [maps[tap + 1] for tap in self.taps]


class TimmBackbone(Backbone):
    """Any convolutional model from timm. The library is imported on first use."""

    def __init__(self, name: str, strides: Sequence[int]) -> None:
        import timm
        from timm.models import EfficientNetFeatures, MobileNetV3Features

        if not timm.is_model(name):
            ours = ", ".join([*STAGES, "dinov2"])
            raise ValueError(f"backbone {name!r} is not one of {ours} or a timm model")
        with torch.device("meta"):  # only its description is needed
            survey: Any = timm.create_model(name, features_only=True)
        super().__init__(survey.pretrained_cfg["mean"], survey.pretrained_cfg["std"])
        taps = _find_strides(strides, survey.feature_info.reduction())
        taps = [survey.feature_info.out_indices[tap] for tap in taps]
        self.create = partial(timm.create_model, name, features_only=True, out_indices=taps)
        if isinstance(survey, EfficientNetFeatures | MobileNetV3Features):
            # By default these keep, and run, the stages after the last one that is asked for.
            self.create = partial(self.create, feature_cls="getter")
        body: Any = self.create()
        self.name, self.body = name, body
        self.strides = tuple(strides)
        self.channels = tuple(body.feature_info.channels())

    def features(self, images: Tensor) -> list[Tensor]:
        return list(self.body(images))

    def load_pretrained(self) -> None:
        """Replace the random weights with timm's, downloading them unless they are cached."""
        import timm

        published: Any = timm.get_pretrained_cfg(self.name)
        if not (published and published.has_weights):
            raise ValueError(f"timm has no pretrained weights for {self.name}")
        source = {}
        if published.hf_hub_id:  # left to timm, a dead network would be tried for over a minute
            named = [published.hf_hub_filename] if published.hf_hub_filename else []
            file = hub.fetch(published.hf_hub_id, *named, "model.safetensors", "pytorch_model.bin")
            source = {"file": str(file), "custom_load": False}
        trained = self.create(pretrained=True, pretrained_cfg_overlay=source)
        self.body.load_state_dict(trained.state_dict())


class Dinov2Backbone(Backbone):
    """A few layers that learn to make a pyramid from DINOv2's frozen tokens and from the pixels.

    The tokens know what things are, but only to within 16 pixels. A thin branch from the pixels
    brings the edges back. The tokens are computed here unless they are in `given`.
    """

    def __init__(self, strides: Sequence[int]) -> None:
        super().__init__(dinov2.MEAN, dinov2.STD)
        widths = {4: 24, 8: 64, 16: 128, 32: 96}
        _find_strides(strides, list(widths))
        self.strides, self.channels = tuple(strides), tuple(widths[s] for s in strides)
        self.given: Tensor | None = None
        self.project = conv_block(dinov2.CHANNELS, widths[16], 1)
        self.mix = conv_block(widths[16], widths[16])
        if strides[0] < 16:
            patches = nn.Conv2d(3, widths[4], 6, stride=4, padding=1, bias=False)
            self.pixels = nn.Sequential(patches, nn.BatchNorm2d(widths[4]), nn.ReLU(inplace=True))
        if 8 in strides:
            self.edges = conv_block(widths[4], widths[8], stride=2)
            self.enlarge = nn.ConvTranspose2d(widths[16], widths[8], 2, stride=2)
            self.merge = conv_block(widths[8], widths[8])
        if 32 in strides:
            self.shrink = conv_block(widths[16], widths[32], stride=2)

    def features(self, images: Tensor) -> list[Tensor]:
        height, width = images.shape[2:]
        rows, columns = dinov2.grid_of(height, width)
        tokens = self.given
        if tokens is None:
            tokens = dinov2.dinov2_features(images, dinov2.published_weights(images.device))
        elif tokens.shape[2:] != (rows, columns):
            # YOLOv1 has padded the images to a square, and resized that to its grid.
            side = max(tokens.shape[2:])
            square = F.pad(tokens, (0, side - tokens.shape[3], 0, side - tokens.shape[2]))
            tokens = F.interpolate(square, rows, mode="bilinear", antialias=side > 3 * rows)
        projected = self.project(tokens.contiguous(memory_format=layout_for(tokens.device)))
        maps = {16: projected + self.mix(projected)}
        if self.strides[0] < 16:
            maps[4] = self.pixels(F.pad(images, (0, 16 * columns - width, 0, 16 * rows - height)))
        if 8 in self.strides:
            maps[8] = self.merge(self.edges(maps[4]) + self.enlarge(maps[16]))
        if 32 in self.strides:
            maps[32] = self.shrink(maps[16])
        return [maps[stride] for stride in self.strides]

    def load_pretrained(self) -> None:
        """Only fetch DINOv2's weights now and not at the first image: it always uses them."""
        dinov2.published_weights(torch.device("cpu"))


def plain_stages(widths: Sequence[int], depths: Sequence[int]) -> Stages:
    """Stages of 3 x 3 blocks, the first of each with stride 2. Maps have ceil(side / stride)."""
    stages: Stages = []
    for inputs, width, depth in zip([3, *widths], widths, depths, strict=False):
        rest = [conv_block(width, width) for _ in range(depth - 1)]
        stages.append((nn.Sequential(conv_block(inputs, width, stride=2), *rest), width))
    return stages


STAGES: dict[str, Callable[[], Stages]] = {
    "tiny": partial(plain_stages, widths=(16, 24, 48, 64, 64), depths=(1, 1, 2, 2, 2)),
    "small": partial(plain_stages, widths=(16, 32, 64, 96, 128), depths=(1, 2, 3, 3, 2)),
    "darknet19": darknet19,
    "darknet24": darknet24,
    "darknet53": darknet53,
}
"""The backbones that are written out in this library."""


def build_backbone(name: str, strides: Sequence[int]) -> Backbone:
    """Make the backbone `name`, which is "dinov2", in `STAGES` or timm's, with random weights."""
    if name == "dinov2":
        return Dinov2Backbone(strides)
    if name in STAGES:
        return StagedBackbone(STAGES[name](), strides)
    return TimmBackbone(name, strides)


def _find_strides(wanted: Sequence[int], offered: Sequence[int]) -> list[int]:
    last_at = {stride: index for index, stride in enumerate(offered)}
    if not wanted or list(wanted) != sorted(set(wanted) & set(offered)):
        raise ValueError(f"strides must be a rising choice from {list(last_at)}, not {wanted}")
    return [last_at[stride] for stride in wanted]
