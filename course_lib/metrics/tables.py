"""A whole data set's boxes as flat NumPy tables, and the ways between those and tensors.

Only the latter import torch, so that files can be scored without it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from course_lib.structures import Detections, Targets

if TYPE_CHECKING:
    from torch import Tensor


def _join(columns: Sequence[Tensor], empty: NDArray) -> Tensor:
    import torch

    # An empty column may have any type, and must not promote the others.
    filled = [column.cpu() for column in columns if column.numel()]
    return torch.cat(filled or [torch.from_numpy(empty)]).detach()


def _flatten(records: Sequence[Targets] | Sequence[Detections]) -> tuple[Tensor, Tensor, Tensor]:
    import torch

    counts = torch.tensor([record.labels.numel() for record in records], dtype=torch.int64)
    return (
        _join([record.boxes for record in records], np.zeros((0, 4), np.float32)),
        _join([record.labels for record in records], np.zeros(0, np.int64)),
        torch.arange(len(records)).repeat_interleave(counts),
    )


def flatten_detections(detections: Sequence[Detections]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Join all images' detections, on the CPU: boxes, scores, labels and image numbers."""
    boxes, labels, images = _flatten(detections)
    scores = _join([found.scores for found in detections], np.zeros(0, np.float32))
    return boxes, scores, labels, images


def flatten_targets(targets: Sequence[Targets]) -> tuple[Tensor, Tensor, Tensor]:
    """Join all images' objects, on the CPU: boxes, labels and image numbers."""
    return _flatten(targets)


def _side(start: NDArray, end: NDArray) -> NDArray:
    """Files give x = 0.1 and w = 32, but (x + w) - x need not be 32.

    The last bit decides a case that sits exactly on a threshold, so a side is the short decimal
    that leads to the corner, where there is one.
    """
    side = end - start
    short = np.rint(side * 1e9) / 1e9
    return np.where(start + short == end, short, side)


@dataclass(frozen=True, eq=False)
class Table:
    """One row per box. Detections have no flag set, and objects all have the score 1."""

    boxes: NDArray  # (N, 4) float64
    labels: NDArray
    images: NDArray
    scores: NDArray
    box_areas: NDArray
    areas: NDArray  # the area that decides small, medium or large
    crowd: NDArray
    difficult: NDArray

    @classmethod
    def of(cls, boxes: NDArray, labels: NDArray, images: NDArray, **given: NDArray) -> Table:
        """A table with defaults for the columns that are not given."""
        with np.errstate(all="ignore"):  # `require_sound` speaks of what is not finite
            areas = _side(boxes[:, 0], boxes[:, 2]) * _side(boxes[:, 1], boxes[:, 3])
        columns = {"scores": np.ones(len(boxes)), "box_areas": areas, "areas": areas.copy()}
        columns |= {flag: np.zeros(len(boxes), bool) for flag in ("crowd", "difficult")}
        return cls(boxes, labels, images, **columns | given)

    @classmethod
    def of_targets(cls, targets: Sequence[Targets]) -> Table:
        boxes, labels, images = flatten_targets(targets)
        table, start = cls.of(boxes.double().numpy(), labels.long().numpy(), images.numpy()), 0
        for objects in targets:
            rows = slice(start, start := start + len(objects))
            for name in ("areas", "crowd", "difficult"):
                if (column := getattr(objects, name)) is not None:
                    getattr(table, name)[rows] = column.cpu().numpy()
        return table

    @classmethod
    def of_detections(cls, detections: Sequence[Detections]) -> Table:
        boxes, scores, labels, images = flatten_detections(detections)
        corners, values = boxes.double().numpy(), scores.double().numpy()
        return cls.of(corners, labels.long().numpy(), images.numpy(), scores=values)

    def detections(self, num_images: int) -> list[Detections]:
        """Each image's rows as tensors. The rows must be in the order of their images."""
        import torch

        counts = np.bincount(self.images, minlength=num_images).tolist()
        columns = self.boxes, self.scores, self.labels
        return list(map(Detections, *(torch.from_numpy(c).split(counts) for c in columns)))

    def __len__(self) -> int:
        return len(self.boxes)

    def take(self, rows: NDArray) -> Table:
        return Table(**{name: column.take(rows, axis=0) for name, column in vars(self).items()})

    @property
    def groups(self) -> NDArray:
        """One number for each class and image. Only boxes of the same group can match."""
        return (self.labels << 32) + self.images


def tabulate(targets: Sequence[Targets], detections: Sequence[Detections]) -> tuple[Table, Table]:
    """The objects and the detections of the same images."""
    if len(targets) != len(detections):
        raise ValueError(f"{len(targets)} images' targets came with {len(detections)} detections")
    return Table.of_targets(targets), Table.of_detections(detections)


def require_sound(gt: Table, pred: Table) -> None:
    """Refuse what cannot be scored."""
    for what, table in ("targets", gt), ("detections", pred):
        with np.errstate(all="ignore"):
            total = sum(table.boxes.T) + table.scores
        for fault, rows in [
            ("a box or score that is not finite", ~np.isfinite(total)),
            ("a negative label", table.labels < 0),
        ]:
            if rows.any():
                raise ValueError(f"the {what} of image {table.images[rows.argmax()]} hold {fault}")


def _narrow(numbers: NDArray) -> NDArray:
    """NumPy sorts integers of 16 bits or fewer much faster than wider ones."""
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


def ranked(pred: Table) -> Table:
    """The detections by class and then best first. Equal scores stay in their order."""
    # What `np.lexsort((-scores, labels))` gives, from sorts that NumPy does much faster.
    order = np.argsort(-pred.scores)
    level = np.diff(pred.scores[order], prepend=np.inf).astype(bool).cumsum()
    order = np.sort(level << 32 | order) & 0xFFFFFFFF
    return pred.take(order[_narrow(pred.labels)[order].argsort(kind="stable")])


def rank_in_group(labels: NDArray, images: NDArray) -> NDArray:
    """How many earlier rows have the same label and image."""
    labels, images = _narrow(labels), _narrow(images)
    order, rows = np.lexsort((labels, images)), np.arange(len(labels))
    opens = np.ones(len(labels), bool)
    opens[1:] = (np.diff(labels[order]) != 0) | (np.diff(images[order]) != 0)
    ranks = np.empty_like(rows)
    ranks[order] = rows - np.maximum.accumulate(rows * opens)
    return ranks


def count_classes(gt: Table, num_classes: int | None) -> int:
    """`num_classes`, or if that is None, just enough to cover the objects."""
    needed = int(gt.labels.max(initial=-1)) + 1
    if num_classes is not None and num_classes < needed:
        raise ValueError(f"an object has label {needed - 1}, but there are {num_classes} classes")
    return needed if num_classes is None else num_classes


def mean_of_defined(values: NDArray) -> float:
    """The mean of the values that are not NaN, or NaN if there are none."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else float("nan")
