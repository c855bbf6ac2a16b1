"""Matching one list of class names with another, such as a model's with a data set's."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from course_lib.structures import Detections

if TYPE_CHECKING:
    from torch import Tensor

_VOC_TO_COCO = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def plain_name(name: str) -> str:
    """A class's name without the differences that are only spelling."""
    plain = re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name).casefold())
    return _VOC_TO_COCO.get(plain, plain)


def match_classes(from_classes: Sequence[str], to_classes: Sequence[str]) -> list[int]:
    """For each of `from_classes`, its label in `to_classes`, or -1. The exact name comes first."""
    exact = {name: label for label, name in enumerate(to_classes)}
    plain = {plain_name(name): label for name, label in exact.items() if name not in from_classes}
    return [exact.get(name, plain.get(plain_name(name), -1)) for name in from_classes]


@lru_cache(maxsize=8)
def label_table(from_classes: tuple[str, ...], to_classes: tuple[str, ...]) -> "Tensor":
    """`match_classes` from a detector's classes to a data set's. At least one must match."""
    import torch  # here, as matching names needs none

    table = torch.tensor(match_classes(from_classes, to_classes))
    if not (table >= 0).any():
        raise ValueError(
            f"the detector's classes ({', '.join(from_classes[:8])}) share no name with the "
            f"data's ({', '.join(to_classes[:8])})"
        )
    return table


def relabel(
    found: Detections, from_classes: Sequence[str], to_classes: Sequence[str]
) -> Detections:
    """Renumber labels by class name, and drop detections of classes that `to_classes` lacks."""
    labels = label_table(tuple(from_classes), tuple(to_classes)).to(found.labels)[found.labels]
    return Detections(found.boxes, found.scores, labels)[labels >= 0]
