"""Detections on disk: COCO's results file, or a folder of plain text files."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from course_lib.data.class_names import match_classes
from course_lib.data.dataset import DetectionDataset
from course_lib.data.formats.files import NameIndex, written_path
from course_lib.data.formats.found import Found
from course_lib.data.labelled import LabelledDataset
from course_lib.data.problems import Report
from course_lib.metrics.tables import Table
from course_lib.structures import Detections


def write_coco_results(
    path: str | Path,
    detections: Sequence[Detections],
    image_ids: Sequence[int | str],
    category_ids: Sequence[int],
    classes: Sequence[str] = (),
    file_names: Sequence[str] = (),
) -> None:
    """Write each image's detections, unrounded, as pycocotools and `read_detections` read them.

    With `classes` and `file_names`, each also names its class and its image's file, and so suits
    labels that number those differently.
    """
    from course_lib.ops.boxes import xyxy_to_xywh  # here, as reading needs no torch

    rows = [
        {"image_id": image_id, "category_id": category_ids[label], "bbox": box, "score": score}
        | ({"category_name": classes[label]} if classes else {})
        | ({"file_name": file_names[number]} if file_names else {})
        for number, (image_id, found) in enumerate(zip(image_ids, detections, strict=True))
        for box, score, label in zip(
            xyxy_to_xywh(found.boxes.cpu().double()).tolist(),
            found.scores.tolist(),
            found.labels.tolist(),
            strict=True,
        )
    ]
    with TemporaryDirectory(dir=Path(path).parent, prefix=".saving-") as folder:  # whole, or not
        draft = Path(folder, "results.json")
        draft.write_text(json.dumps(rows, allow_nan=False), encoding="utf-8")
        draft.replace(path)


class _ImageMatcher:
    """Finds an image of the truth by its file's name, else by its id."""

    def __init__(self, truth: DetectionDataset) -> None:
        self.ids, self.values = defaultdict(list), defaultdict(list)
        for number, image_id in enumerate(map(str, truth.image_ids)):
            self.ids[image_id].append(number)
            self.values[image_id.lstrip("0")].append(number)  # VOC's 000012 is 12
        self.images = truth.images if isinstance(truth, LabelledDataset) else []
        self.paths: dict[int, str] = {}

    @cached_property
    def files(self) -> NameIndex:
        return NameIndex([image.path or Path(image.name) for image in self.images])

    @cached_property
    def label_files(self) -> NameIndex:
        return NameIndex([image.source for image in self.images])

    def number(self, image_id: str, file_name: str | None) -> int:
        name = file_name or image_id
        same = (
            (file_name and self.files.find(written_path(file_name)))
            or self.ids.get(image_id)
            or self.files.find(written_path(image_id))
            or self.label_files.find(written_path(os.path.splitext(image_id)[0]))
            or self.values.get(image_id.lstrip("0"))
        )
        if not same:
            raise ValueError(f"the truth has no image {name!r}. Are both of the same split?")
        if len(same) > 1:
            raise ValueError(
                f"the truth has {len(same)} images named {name!r}; give its folder too"
            )
        is_file = "/" in name or file_name == image_id
        if is_file and (other := self.paths.setdefault(same[0], name)) != name:
            raise ValueError(f"the truth has only one image for both {other!r} and {name!r}")
        return same[0]


def _image_numbers(found: Found, truth: DetectionDataset, report: Report) -> NDArray:
    """Each detection's place among the truth's images."""
    matcher, rows = _ImageMatcher(truth), found.image_of_row
    firsts = np.unique(rows, return_index=True)[1]
    numbers = np.zeros_like(firsts)
    for index, (image_id, file_name) in enumerate(found.images):
        with report.reading(*found.place(firsts[index])):
            numbers[index] = matcher.number(str(image_id), file_name)
    return numbers[rows]


def _labels(found: Found, truth: DetectionDataset, path: Path, report: Report) -> NDArray:
    """Each detection's label in the truth, or -1."""
    # A class's name prevails over its number, which differs from one export to another.
    names = [name for _, name in found.categories if name]
    by_name = max(match_classes(names, truth.classes), default=-1) >= 0
    if names and not by_name:
        report.note(path, "no category_name is a class of the truth; category_id is used")
    categories = [name if by_name and name else category for category, name in found.categories]
    known: dict[int | str, int] = {id_: label for label, id_ in enumerate(truth.category_ids)}
    ids = {category for category in categories if isinstance(category, int)}
    for shift in 1, -1:
        if not ids <= known.keys() and {id_ - shift for id_ in ids} <= known.keys():
            report.error(
                path,
                f"the category ids run from {min(ids)} to {max(ids)} and the truth's from "
                f"{min(truth.category_ids)} to {max(truth.category_ids)}, so they seem shifted by "
                "one. Renumber them, or give each detection a category_name",
            )
    names = [category for category in categories if isinstance(category, str)]
    known |= dict(zip(names, match_classes(names, truth.classes), strict=True))
    labels = np.array([known.get(category, -1) for category in categories], np.int64)
    labels = labels[found.category_of_row]
    if count := int((labels < 0).sum()):
        some = ", ".join(sorted({str(c) for c in categories if known.get(c, -1) < 0})[:8])
        tell = report.error if count == len(labels) else report.note
        tell(path, f"{count:,} detections are of no class in the truth ({some})")
    return labels


def read_detections(
    path: str | Path, truth: DetectionDataset, *, boxes: str | None = None
) -> list[Detections]:
    """Read detections, as float64, in the order of `truth`'s images and with its labels.

    `boxes` is "xywh" or "xyxy", for a folder of text files whose numbers could be either.
    """
    return read_detection_table(path, truth, boxes=boxes).detections(len(truth))


def read_detection_table(
    path: str | Path, truth: DetectionDataset, *, boxes: str | None = None
) -> Table:
    """What `read_detections` gives, as one table, which needs no torch."""
    from course_lib.data.formats import coco, plain  # here, as generated data needs no parser

    path, report = Path(path).expanduser(), Report()
    found = (
        plain.read_found(path, report, boxes) if path.is_dir() else coco.read_found(path, report)
    )
    images = _image_numbers(found, truth, report)
    labels = _labels(found, truth, path, report)
    for index in np.flatnonzero((found.xywh[:, 2] < 0) | (found.xywh[:, 3] < 0)):
        file, place = found.place(int(index))
        report.error(file, "the box has a negative width or height", place)
    if len(labels) and found.xywh.max() <= 1:
        report.error(path, "no coordinate is above 1. Boxes must be x, y, width, height in pixels")
    report.settle()

    kept = np.flatnonzero(labels >= 0)
    order = kept[images[kept].argsort(kind="stable")]
    corners = found.xywh[order]
    corners[:, 2:] += corners[:, :2]
    return Table.of(corners, labels[order], images[order], scores=found.scores[order])
