"""One picture put through a trained anchor-based detector, for the widgets that show its losses."""

from typing import NamedTuple

from torch import Tensor

from course_lib.data.resize import rescale_boxes, resize_image
from course_lib.detectors.base import Detector
from course_lib.structures import Batch, Targets
from course_lib.widgets.base.models import check_finite, image_or_scene
from course_lib.widgets.base.pictures import Picture, checked_boxes, class_names

MAX_ANCHORS, MAX_OBJECTS = 50_000, 100
_SCENE = 6


class AnchorOutputs(NamedTuple):
    picture: Picture
    objects: Targets  # in the picture's pixels, as the anchors are
    anchors: Tensor  # (A, 4)
    logits: Tensor  # (1, A, classes)
    matches: Tensor  # (1, A)
    labels: Tensor  # (1, M), padded as in a batch


def anchor_outputs(
    detector: Detector, image: Tensor | None, targets: Targets | None
) -> AnchorOutputs:
    """Run a detector that `own_detector` gave, and assign its anchors."""
    image, targets = image_or_scene(_SCENE, image, targets)
    picture = Picture.of(image)
    objects = Targets(checked_boxes(targets.boxes, "objects", MAX_OBJECTS), targets.labels.cpu())
    class_names(objects.labels, [""] * detector.config.num_classes)  # refuses a stray label

    small = resize_image(image.cpu(), detector.config.image_size)
    batch = Batch.of([small], [Targets(rescale_boxes(objects.boxes, image, small), objects.labels)])
    outputs = detector(batch.images)
    check_finite(outputs.logits)
    anchors = checked_boxes(rescale_boxes(outputs.anchors, small, image), "anchors", MAX_ANCHORS)
    matches = detector.assign(outputs, batch)  # type: ignore[operator]
    return AnchorOutputs(picture, objects, anchors, outputs.logits, matches, batch.labels)
