"""Running a trained detector on images of any size."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import torch
from torch import Tensor

from course_lib.data.class_names import relabel
from course_lib.data.dataset import DetectionDataset
from course_lib.data.resize import rescale_boxes, resize_image
from course_lib.detectors.base import Detector
from course_lib.metrics import CocoResult, evaluate_coco
from course_lib.structures import Detections, Targets
from course_lib.training.features import batch_for, features_given

BATCH_PIXELS = 2**18  # sixteen images of 128 x 128


def detect(model: Detector, images: Iterable[Tensor]) -> list[Detections]:
    """Find the objects in (3, H, W) images, uint8 or float in 0..1, on the model's device.

    Returns:
        Each image's detections, best first, on the CPU and in that image's own pixels.
    """
    if isinstance(images, Tensor) and images.ndim == 3:
        raise ValueError("detect takes several images: put this one in a list")
    device = next(model.parameters()).device
    modes = {module: module.training for module in model.modules()}
    results = []
    try:
        model.eval()
        for group in _groups(images, model):
            batch = batch_for(model, [small for _, small in group], device)
            with torch.no_grad(), features_given(model, batch):
                found = model.predict(batch)
            for (image, small), each in zip(group, found, strict=True):
                boxes = rescale_boxes(each.boxes, small, image)
                results.append(Detections(boxes, each.scores, each.labels).to("cpu"))
    finally:
        for module, mode in modes.items():
            module.training = mode
    return results


def evaluate_model(model: Detector, dataset: DetectionDataset) -> CocoResult:
    """Score a detector by COCO's rules. If it knows its classes' names, labels match by name."""
    classes = model.classes or dataset.classes
    targets: list[Targets] = []

    def images() -> Iterator[Tensor]:  # one at a time, so that a large data set fits in memory
        for image, objects in dataset:
            targets.append(objects)
            yield image

    detections = [relabel(found, classes, dataset.classes) for found in detect(model, images())]
    return evaluate_coco(targets, detections, num_classes=len(dataset.classes))


def _groups(images: Iterable[Tensor], model: Detector) -> Iterator[list[tuple[Tensor, Tensor]]]:
    """Batch only images of one shape: padding would make results depend on their neighbours."""
    size, as_they_are = model.config.image_size, getattr(model, "resizes_images", False)
    pairs = ((image, image if as_they_are else resize_image(image, size)) for image in images)
    for _, alike in groupby(pairs, key=lambda pair: pair[1].shape):
        while group := list(islice(alike, max(1, BATCH_PIXELS // size**2))):
            yield group
