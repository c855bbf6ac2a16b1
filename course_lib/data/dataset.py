"""What the trainer, the evaluator and the plots need from a data set."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from course_lib.structures import Targets

if TYPE_CHECKING:
    from torch import Tensor

Sample = tuple["Tensor", Targets]
"""A (3, H, W) uint8 RGB image and the objects in it."""


class DetectionDataset(ABC):
    """Numbered images with their objects. Label k is named ``classes[k]``."""

    classes: tuple[str, ...]
    split: str = "all"

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Sample: ...

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def targets(self) -> list[Targets]:
        """Every image's objects."""
        return [objects for _, objects in self]

    @property
    def image_ids(self) -> Sequence[int | str]:
        """What a COCO results file calls each image."""
        return range(len(self))

    @property
    def category_ids(self) -> Sequence[int]:
        """What a COCO results file calls each class."""
        return range(len(self.classes))
