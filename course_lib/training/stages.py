"""R-CNN's three stages of training, one after another."""

import torch

from course_lib.detectors.rcnn import RCNN, Described
from course_lib.training.batches import Examples
from course_lib.training.history import History
from course_lib.training.progress import progress_bar
from course_lib.training.trainer import Trainer
from course_lib.training.unfinished import stoppable

FEATURE_BYTES = 2**30
"""The SVMs and regressors see no more images once their features take this much memory."""


def fit_rcnn(trainer: Trainer) -> History:
    """Fine-tune the trainer's R-CNN, then fit its SVMs and its box regressors.

    The last two stages are quick and deterministic, so a run that stops in them starts them again.
    """
    model = trainer.model
    if not isinstance(model, RCNN):
        raise ValueError(f"only R-CNN is fitted in stages, not {type(model).__name__}")
    model.fitted.fill_(False)  # any earlier fit was to features that are about to change
    history = trainer.run()
    if trainer.rank == 0:
        seen = describe_examples(model, trainer.examples, bool(trainer.progress))
        with stoppable(model, lambda: "while fitting the SVMs and the regressors"):
            model.fit_svms(seen)
            model.fit_box_regressors(seen)
        model.fitted.fill_(True)
        trainer.save_model()
    return history


def describe_examples(model: RCNN, examples: Examples, progress: bool = False) -> Described:
    """The network's view of the regions of up to `fitting_images` images, spread over the data."""
    device = model.fitted.device
    order = torch.randperm(len(examples), generator=torch.Generator().manual_seed(0))
    chosen = order[: model.config.fitting_images].tolist()
    if progress:
        chosen = progress_bar(chosen, desc="features for the SVMs", unit="image")
    described, size = [], 0
    with stoppable(model, lambda: "before the SVMs were fitted"):
        for index in chosen:
            image, targets, proposals = examples[index]
            assert proposals is not None
            described.append(
                model.describe(image.to(device), targets.to(device), proposals.to(device))
            )
            size += sum(column.nbytes for column in described[-1])
            if size > FEATURE_BYTES:
                break
    return Described(*map(torch.cat, zip(*described, strict=True)))
