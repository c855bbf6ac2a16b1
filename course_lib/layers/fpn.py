"""The feature pyramid network (Lin et al. 2017, section 3)."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn


def top_down(laterals: Sequence[Tensor]) -> list[Tensor]:
    """Pass what the coarse maps know down to the fine ones.

    Args:
        laterals: one or more (B, C, rows, columns) maps, finest first. Each has half the rows and
            columns of the one before, rounded up. Leave them unchanged.

    Returns:
        Maps of the same shapes, finest first. The coarsest is as it was. Each other is its lateral
        plus the next coarser *result*, enlarged to its size by nearest-neighbour interpolation:
        cell (r, c) takes cell (r // 2, c // 2). The network trains through them, so they must keep
        the gradient.
    """
    merged = [laterals[-1]]
    for lateral in reversed(laterals[:-1]):
        merged.append(lateral + F.interpolate(merged[-1], size=lateral.shape[-2:], mode="nearest"))
    return merged[::-1]


class FeaturePyramid(nn.Module):
    """Turns a backbone's maps, finest first, into maps that all have `width` channels.

    Each of the `extra_levels` halves the coarsest map once more (P6 and P7 in RetinaNet).
    Without `smooth` the 3 x 3 convolution after each merge, most of the cost, is left out.
    """

    def __init__(
        self, channels: Sequence[int], width: int, extra_levels: int = 0, smooth: bool = True
    ) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(nn.Conv2d(inputs, width, 1) for inputs in channels)
        self.smoothers = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=1) if smooth else nn.Identity() for _ in channels
        )
        self.extras = nn.ModuleList(
            nn.Conv2d(width, width, 3, stride=2, padding=1) for _ in range(extra_levels)
        )

    def strides(self, given: Sequence[int]) -> list[int]:
        """The stride of every level, when the backbone's maps have the `given` strides."""
        return [*given, *(given[-1] * 2 ** (i + 1) for i in range(len(self.extras)))]

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        merged = top_down([conv(x) for conv, x in zip(self.laterals, maps, strict=True)])
        levels = [conv(x) for conv, x in zip(self.smoothers, merged, strict=True)]
        for index, conv in enumerate(self.extras):
            levels.append(conv(F.relu(levels[-1]) if index else levels[-1]))
        return levels
