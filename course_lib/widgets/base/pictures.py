"""The picture behind a widget's boxes, and the checks and rounding that boxes get on the way in."""

from __future__ import annotations

import base64
import io
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from PIL import Image
from torch import Tensor

MAX_SIDE = 1280
"""Larger pictures are sent to the browser at this size. Boxes keep their coordinates."""


@dataclass(frozen=True)
class Picture:
    """An image, or plain paper, and the (x1, y1, x2, y2) of the plane that it covers."""

    frame: tuple[float, float, float, float]
    image: Image.Image | None = None

    @classmethod
    def of(cls, image: Tensor | None, *boxes: Tensor) -> Picture:
        """Take a (3, H, W) image, uint8 or float in 0..1. With None, frame the `boxes` instead."""
        if image is None:
            corners = torch.cat([each.reshape(-1, 2) for each in boxes] or [torch.empty(0, 2)])
            if len(corners) == 0:
                return cls((0, 0, 320, 240))
            low, high = corners.amin(dim=0), corners.amax(dim=0)
            margin = 0.1 * float((high - low).max()) or 1.0
            return cls((*(low - margin).tolist(), *(high + margin).tolist()))
        if not isinstance(image, Tensor) or image.ndim != 3 or len(image) != 3 or 0 in image.shape:
            found = tuple(image.shape) if isinstance(image, Tensor) else type(image).__name__
            raise ValueError(f"an image must be a tensor of shape (3, H, W), not {found}")
        pixels = image.detach().cpu()
        if pixels.is_floating_point():
            pixels = (pixels.clamp(0, 1) * 255).round()
        small = Image.fromarray(pixels.to(torch.uint8).permute(1, 2, 0).numpy())
        small.thumbnail((MAX_SIDE, MAX_SIDE))
        return cls((0, 0, image.shape[2], image.shape[1]), small)

    def plot(self, axes: Axes, title: str = "") -> None:
        """Make the picture the background of matplotlib axes, with y pointing down."""
        x1, y1, x2, y2 = self.frame
        if self.image is not None:
            axes.imshow(np.asarray(self.image), extent=(x1, x2, y2, y1))
        axes.set(xlim=(x1, x2), ylim=(y2, y1), aspect="equal", xticks=[], yticks=[], title=title)

    def to_json(self) -> dict[str, Any]:
        if self.image is None:
            return {"frame": list(self.frame), "url": None}
        file = io.BytesIO()
        self.image.save(file, format="JPEG", quality=90, subsampling=0)
        url = "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode("ascii")
        return {"frame": list(self.frame), "url": url}


def squared(picture: Picture) -> Picture:
    """An image's picture, padded with black at the right or the bottom to make it square."""
    assert picture.image is not None
    side, pixels = max(picture.frame), max(picture.image.size)
    return Picture((0, 0, side, side), picture.image.crop((0, 0, pixels, pixels)))


def checked_boxes(boxes: Any, what: str, limit: int = 20_000) -> Tensor:
    """`boxes` as an (N, 4) float tensor on the CPU, or a ValueError that says what is wrong."""
    boxes = torch.as_tensor(boxes).detach().cpu().float()
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise ValueError(f"{what} must have shape (N, 4), not {tuple(boxes.shape)}")
    if len(boxes) > limit:
        raise ValueError(f"this widget shows at most {limit:,} {what}, not {len(boxes):,}")
    bad = ~boxes.isfinite().all(dim=1) | (boxes[:, 2:] < boxes[:, :2]).any(dim=1)
    if bad.any():
        rule = "finite (x1, y1, x2, y2) with x1 <= x2 and y1 <= y2"
        raise ValueError(f"{what} must be {rule}, not {boxes[bad][0].tolist()}")
    return boxes


def checked_scores(scores: Any) -> Tensor:
    """`scores` as a tensor of finite floats on the CPU."""
    scores = torch.as_tensor(scores).detach().cpu().float()
    if not scores.isfinite().all():
        raise ValueError("scores must be finite")
    return scores


def rounded(values: Tensor, digits: int = 3) -> Any:
    """Nested lists of numbers that are short in JSON."""
    return values.double().round(decimals=digits).tolist()


def box_names(count: int) -> list[str]:
    """A, B, C and so on while the alphabet lasts for all the boxes, and otherwise their indices."""
    return list(string.ascii_uppercase[:count]) if count <= 26 else [f"#{i}" for i in range(count)]


def class_names(labels: Tensor, classes: Sequence[str] | None) -> list[str]:
    """The name of each label's class."""
    if classes is None:
        return [f"class {label}" for label in labels.tolist()]
    if strays := [label for label in labels.tolist() if not 0 <= label < len(classes)]:
        raise ValueError(f"label {strays[0]} has no name among the {len(classes)} classes")
    return [str(classes[label]) for label in labels.tolist()]


def object_names(labels: Tensor, classes: Sequence[str] | None) -> list[str]:
    """Each object's class, with the object's index where several share it."""
    names = class_names(labels, classes)
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} #{i}" for i, name in enumerate(names)]
