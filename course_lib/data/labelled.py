"""A data set read from label files, whatever their format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from course_lib.data.dataset import DetectionDataset, Sample
from course_lib.data.photos import read_image
from course_lib.metrics.tables import Table
from course_lib.structures import Targets

if TYPE_CHECKING:
    import torch

Corners = tuple[float, float, float, float]


class Label(NamedTuple):
    """One object, as its file gives it."""

    box: Corners
    label: int
    place: str  # where in the file it stands, for messages
    crowd: bool = False
    difficult: bool = False
    area: float | None = None


@dataclass
class LabelledImage:
    id: int | str  # COCO's image id, or in other formats the file's name without its extension
    name: str
    source: Path  # the file that holds the labels
    path: Path | None  # the image file, if there is one
    size: tuple[int, int] | None = None  # height and width, if known
    objects: list[Label] = field(default_factory=list)
    fractional: bool = False  # YOLO's boxes stay fractions of the image while its size is unknown

    def targets(self, dtype: torch.dtype | None = None) -> Targets:
        """The objects in pixels. The default, float64, keeps an IoU exactly on a threshold."""
        import torch

        columns = _columns([self]).items()
        return Targets(
            **{k: torch.tensor(v, dtype=dtype if v.dtype == float else None) for k, v in columns}
        )


def _columns(images: Sequence[LabelledImage]) -> dict[str, NDArray]:
    """The images' objects, end to end, under the names that `Targets` and `Table` give them."""
    for image in images:
        if image.fractional and image.objects:
            raise ValueError(
                f"{image.source}: YOLO boxes are fractions of an image, and its image is missing"
            )
    rows = [row for image in images for row in image.objects]
    areas = [row.area for row in rows if row.area is not None]
    return {
        "boxes": np.array([row.box for row in rows], float).reshape(-1, 4),
        "labels": np.array([row.label for row in rows], np.int64),
        "crowd": np.array([row.crowd for row in rows], bool),
        "difficult": np.array([row.difficult for row in rows], bool),
    } | ({"areas": np.array(areas, float)} if areas else {})


class LabelledDataset(DetectionDataset):
    """One split of a data set on disk. An image file is needed only when its sample is asked for.

    Samples hold every object in the labels, even crowds and boxes without area.
    """

    def __init__(
        self,
        images: Sequence[LabelledImage],
        classes: Sequence[str],
        category_ids: Sequence[int] | None = None,
    ) -> None:
        self.images, self.classes = list(images), tuple(classes)
        self._category_ids = category_ids

    @property
    def image_ids(self) -> Sequence[int | str]:
        return [image.id for image in self.images]

    @property
    def category_ids(self) -> Sequence[int]:
        return self._category_ids or super().category_ids

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Sample:
        import torch

        image = self.images[index]
        if image.path is None:
            raise FileNotFoundError(f"{image.source}: its image {image.name} was not found")
        return read_image(image.path), image.targets(torch.float32)

    def targets(self) -> list[Targets]:
        """Every image's objects, at full precision and without reading any image."""
        return [image.targets() for image in self.images]

    def table(self) -> Table:
        """The same objects as one table, which needs no torch."""
        counts = [len(image.objects) for image in self.images]
        return Table.of(images=np.arange(len(self)).repeat(counts), **_columns(self.images))
