"""What the widgets that look into a trained detector share: their model, and their picture."""

import copy
from typing import TypeVar

import torch
from torch import Tensor

from course_lib.data import Scenes
from course_lib.detectors.base import Detector
from course_lib.detectors.catalogue import CATALOGUE
from course_lib.structures import Targets
from course_lib.training import load_model

Kind = TypeVar("Kind", bound=Detector)


def own_detector(kind: type[Kind], model: Detector | None) -> Kind:
    """A copy of `model`, or with None the shipped one: on the CPU, in eval mode and frozen.

    It has the reference parts, because a widget always plays the reference.
    """
    name, entry = next(pair for pair in CATALOGUE.items() if pair[1].detector is kind)
    given = load_model(name) if model is None else model
    if not isinstance(given, kind):
        raise ValueError(
            f"this widget looks into {kind.__name__}, not {type(given).__name__}: "
            f'pass load_model("{name}") or one that you trained'
        )
    detector = copy.deepcopy(given).cpu().eval().requires_grad_(False)
    for module in detector.modules():
        if hasattr(module, "parts"):
            module.parts = entry.parts()
    return detector


def check_finite(*outputs: Tensor) -> None:
    if not all(output.isfinite().all() for output in outputs):
        raise ValueError("the model's outputs are not finite: its training has diverged")


def image_or_scene(
    scene: int, image: Tensor | None, targets: Targets | None = None
) -> tuple[Tensor, Targets]:
    """With no image, that test scene and its objects. An image with no targets has no objects."""
    if image is None:
        if targets is not None:
            raise ValueError("targets need the image that they belong to")
        return Scenes("test", size=512)[scene]
    if targets is None:
        targets = Targets(torch.zeros(0, 4), torch.zeros(0, dtype=torch.int64))
    return image, targets
