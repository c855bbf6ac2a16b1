"""An empty street and one loose picture of each class, for widgets whose objects can be moved."""

import base64
import functools
import io
from dataclasses import replace
from random import Random

import numpy as np
import torch
from matplotlib.axes import Axes
from PIL import Image
from torch import Tensor

from course_lib.data.scenes.staged import stage
from course_lib.structures import Targets

_SIZE = (448, 448)
_BOXES = ((20, 200, 88, 380), (110, 280, 334, 378), (346, 310, 440, 382))  # by label


@functools.cache
def _drawings() -> tuple[Image.Image, list[Image.Image]]:
    scene = stage(Targets(torch.tensor(_BOXES).float(), torch.arange(3)), _SIZE, Random(6))
    pixels = scene.render(_SIZE, Random(4))
    cutouts = [
        Image.fromarray(torch.cat([pixels, 255 * mask[None].byte()]).permute(1, 2, 0).numpy())
        for mask in scene.masks(_SIZE)
    ]
    street = replace(scene, objects=[], labels=[]).render(_SIZE, Random(4))
    return Image.fromarray(street.permute(1, 2, 0).numpy()), list(
        map(Image.Image.crop, cutouts, _BOXES)
    )


def empty_street() -> Image.Image:
    """A square street with nobody in it."""
    return _drawings()[0]


def cutout_urls() -> list[str]:
    """A pedestrian, a car and a dog on clear backgrounds, as data addresses."""
    urls = []
    for cutout in _drawings()[1]:
        file = io.BytesIO()
        cutout.save(file, format="PNG")
        urls.append("data:image/png;base64," + base64.b64encode(file.getvalue()).decode("ascii"))
    return urls


def plot_cutout(axes: Axes, label: int, box: Tensor) -> None:
    """Stretch the picture of a class over a box, leaving the axes' limits as they are."""
    (x1, y1, x2, y2), limits = box.tolist(), axes.axis()
    axes.imshow(np.asarray(_drawings()[1][label]), extent=(x1, x2, y2, y1))
    axes.axis(limits)


def paint_street(objects: Targets, side: int) -> Tensor:
    """The street as a (3, side, side) uint8 image, with a loose picture stretched over each box."""
    street, cutouts = _drawings()
    street = street.copy()
    for m in objects.boxes[:, 3].argsort(stable=True).tolist():  # what ends lower is in front
        x1, y1, x2, y2 = (objects.boxes[m] * street.width / side).round().int().tolist()
        cutout = cutouts[int(objects.labels[m])].resize((max(1, x2 - x1), max(1, y2 - y1)))
        street.paste(cutout, (x1, y1), cutout)
    return torch.from_numpy(np.array(street.resize((side, side)))).permute(2, 0, 1)
