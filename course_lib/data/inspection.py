"""A census of a data set: what is in it, and what is wrong with it."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from course_lib.data.checks import check_missing
from course_lib.data.dataset import DetectionDataset
from course_lib.data.labelled import Label, LabelledDataset, LabelledImage
from course_lib.data.opening import SCENES, find_layout, open_dataset, split_names
from course_lib.data.photos import read_image
from course_lib.data.problems import Problem, Report
from course_lib.data.scenes import Scenes

_GENERATED = "generated"
_QUANTILES = {"min": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "max": 1}


@dataclass(frozen=True)
class Inspection:
    format: str
    splits: dict[str, LabelledDataset]
    problems: list[Problem]

    def examples(self, count: int) -> DetectionDataset:
        """Up to `count` readable images, spread over the first split that has any."""
        if self.format == _GENERATED:
            return Scenes(length=count)
        broken = {None, *(problem.file for problem in self.problems if problem.fatal)}
        for data in self.splits.values():
            if usable := [image for image in data.images if image.path not in broken]:
                return LabelledDataset(
                    usable[:: max(1, len(usable) // count)][:count], data.classes
                )
        raise ValueError("there is no image file to show")

    def summary(self) -> dict[str, Any]:
        """Plain numbers and text. An image that is in two splits counts once in the totals."""
        every = [(image, data.classes) for data in self.splits.values() for image in data.images]
        unique = {(image.source, image.id, image.path): (image, names) for image, names in every}
        images = [image for image, _ in unique.values()]
        counts = Counter(names[o.label] for image, names in unique.values() for o in image.objects)
        classes = list(dict.fromkeys(n for data in self.splits.values() for n in data.classes))
        objects = [row for image in images for row in image.objects]
        return {
            "format": self.format,
            "images": len(images),
            "boxes": len(objects),
            "classes": classes,
            "boxes_per_class": {name: counts[name] for name in classes},
            "splits": {name: _count(data) for name, data in self.splits.items()},
            "images_without_objects": sum(not image.objects for image in images),
            "crowds": sum(row.crowd for row in objects),
            "difficult": sum(row.difficult for row in objects),
            "box_sizes": _box_sizes(images),
            "problems": [p._asdict() | {"file": str(p.file)} for p in self.problems],
        }


def _count(data: LabelledDataset) -> dict[str, int]:
    return {
        "images": len(data),
        "image_files": sum(image.path is not None for image in data.images),
        "boxes": sum(len(image.objects) for image in data.images),
    }


def _box_sizes(images: list[LabelledImage]) -> dict[str, Any] | None:
    """Quartiles of width and height: in pixels, unless no box's size in pixels is known."""
    for unit, fractional in [("pixels", False), ("fractions of the image", True)]:
        boxes = np.array([o.box for i in images if i.fractional == fractional for o in i.objects])
        if len(boxes):
            sides = np.quantile(boxes[:, 2:] - boxes[:, :2], list(_QUANTILES.values()), axis=0)
            width, height = (dict(zip(_QUANTILES, s.tolist(), strict=True)) for s in sides.T)
            return {"unit": unit, "width": width, "height": height}
    return None


def _check_pixels(splits: dict[str, LabelledDataset], report: Report, progress: bool) -> None:
    """Decode every image, and look for the same file in two splits."""
    from tqdm import tqdm

    broken = {problem.file for problem in report.problems if problem.fatal}
    unions = {"trainval"} if {"train", "val"} & set(splits) else set()
    photos = [
        (split, image.path)
        for split, data in splits.items()
        for image in data.images
        if split not in unions and image.path and image.path not in broken
    ]
    first_seen: dict[bytes, tuple[str, Path]] = {}
    for split, path in tqdm(
        photos, "Reading images", disable=None if progress else True, delay=2, leave=False
    ):
        with report.reading(path):
            digest = hashlib.sha256(path.read_bytes()).digest()
            other, twin = first_seen.setdefault(digest, (split, path))
            if other != split:
                report.note(path, f"this {split} image is also in {other}, as {twin.name}")
            read_image(path)


def _as_labels(split: str, data: DetectionDataset) -> LabelledDataset:
    images = []
    for index, targets in enumerate(data.targets()):
        rows = zip(targets.boxes.tolist(), targets.labels.tolist(), strict=True)
        objects = [Label(tuple(box), label, "") for box, label in rows]
        images.append(LabelledImage(index, str(index), Path(split), None, objects=objects))
    return LabelledDataset(images, data.classes)


def inspect_dataset(
    spec: str | Path, *, decode: bool = True, progress: bool = False, boxes: str | None = None
) -> Inspection:
    """Read every split, and collect problems instead of stopping at the first.

    Args:
        decode: read each image in full. Otherwise only headers are read, which is much quicker
            but finds neither damaged images nor ones that two splits share.
        boxes: as for `open_dataset`.
    """
    if spec == SCENES:
        splits = {name: _as_labels(name, open_dataset(spec, name)) for name in split_names(spec)}
        return Inspection(_GENERATED, splits, [])
    report = Report()
    layout = find_layout(spec, report, boxes)
    usual = ["train", "val", "test"]
    names = sorted(layout.splits, key=lambda name: [*usual, name].index(name))
    splits = {name: layout.read(name, report) for name in names}
    for data in splits.values():
        check_missing(data, report.note)
    if decode:
        _check_pixels(splits, report, progress)
    return Inspection(layout.format, splits, report.problems)
