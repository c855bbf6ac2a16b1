"""A whole run from names: build the detector, open the data, train, score and time it."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from course_lib.data import DetectionDataset, Scenes, open_dataset
from course_lib.detectors.base import Detector
from course_lib.detectors.catalogue import build_config, build_detector
from course_lib.training.fitting import train
from course_lib.training.history import History
from course_lib.training.recipes import Recipe, require_like


@dataclass(frozen=True)
class Run:
    """A trained detector. The times cover reading the images, proposals, features and training."""

    model: Detector
    history: History
    wall_seconds: float
    cpu_seconds: float


def train_named(
    name: str,
    data: DetectionDataset | Path | str,
    recipe: Recipe,
    *,
    preset: str = "tiny",
    out: Path | None = None,
    resume: bool = False,
    device: torch.device | str | None = None,
    progress: bool = True,
    boxes: str | None = None,
    before: Callable[[Detector], None] | None = None,
) -> Run:
    """Train a new detector of the kind `name` on a data set, or on the training split of a path.

    `before` is shown the detector before it is trained.
    """
    defaults = build_config(name, preset)
    for setting, value in recipe.config.items():
        if setting not in vars(defaults):
            known = ", ".join([*vars(recipe), *vars(recipe.augmentation), *vars(defaults)])
            raise ValueError(f"{name} has no setting {setting!r}: choose from {known}")
        require_like(setting, value, defaults)
    if data == "scenes":
        data = Scenes("train", recipe.scenes)
    elif isinstance(data, Path | str):
        data = open_dataset(data, "train", boxes=boxes)
    config = {"num_classes": len(data.classes), **recipe.config}
    torch.manual_seed(recipe.seed)
    model = build_detector(name, preset, pretrained=recipe.pretrained and not resume, **config)
    if before:
        before(model)

    wall, cpu = time.perf_counter(), time.process_time()
    history = train(model, data, recipe, out=out, resume=resume, device=device, progress=progress)
    return Run(model, history, time.perf_counter() - wall, time.process_time() - cpu)


def run_folder(parent: Path, stem: str, resume: bool = False) -> Path:
    """Make a numbered folder after all those in `parent` with this stem; to resume, the last."""
    names = (path.name for path in parent.glob("*"))
    matches = (re.fullmatch(rf"{re.escape(stem)}(?:-([0-9]+))?", name) for name in names)
    last = max((int(match[1] or 1) for match in matches if match), default=0)
    if resume:
        return parent / (stem if last <= 1 else f"{stem}-{last}")
    parent.mkdir(parents=True, exist_ok=True)
    while True:
        last += 1
        with suppress(FileExistsError):  # another command has just taken it
            (folder := parent / (stem if last == 1 else f"{stem}-{last}")).mkdir()
            return folder
