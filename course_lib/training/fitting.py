"""Training in one call."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from course_lib.data.dataset import DetectionDataset
from course_lib.detectors.base import Detector
from course_lib.detectors.catalogue import name_of
from course_lib.detectors.rcnn import RCNN
from course_lib.training.history import History
from course_lib.training.progress import Progress
from course_lib.training.recipes import Recipe, recipe_for
from course_lib.training.stages import fit_rcnn
from course_lib.training.trainer import Trainer
from course_lib.training.unfinished import stoppable


def train(
    model: Detector,
    dataset: DetectionDataset,
    recipe: Recipe | None = None,
    *,
    out: Path | str | None = None,
    resume: bool = False,
    device: torch.device | str | None = None,
    progress: Progress = True,
    **changes: Any,
) -> History:
    """Train `model` in place, and return its losses. The options are `Trainer`'s.

    An R-CNN goes through all three stages of `fit_rcnn`.

    Args:
        recipe: by default, this kind of detector's recipe for `scenes`.
        changes: fields of the recipe to replace, as in ``train(model, data, steps=200)``.
    """
    if too_late := changes.keys() & {"pretrained", "config"}:
        raise ValueError(f"`{min(too_late)}` is for `build_detector`; this model is built already")
    recipe = replace(recipe or recipe_for(name_of(model)), **changes)
    with stoppable(model, lambda: "before its first step", by=KeyboardInterrupt):
        trainer = Trainer(
            model, dataset, recipe, out=out, resume=resume, device=device, progress=progress
        )
    return fit_rcnn(trainer) if isinstance(model, RCNN) else trainer.run()
