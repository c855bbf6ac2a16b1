"""Pairing labels with images that lie in none of the places where their format keeps them."""

from collections.abc import Sequence
from pathlib import Path

from course_lib.data.formats.files import IMAGE_SUFFIXES, NameIndex, with_suffix
from course_lib.data.formats.splits import NO_SPLIT, UNSPLIT, group_by_split
from course_lib.data.labelled import LabelledDataset
from course_lib.data.problems import Report

_MASKS = ("mask", "masks", "segmentationclass", "segmentationobject")  # named as the photos are


def adopt_strays(
    dataset: LabelledDataset, root: Path, files: Sequence[Path], report: Report
) -> None:
    """If no label has found its image, look for them by name in all of `files`, under `root`.

    Where only some are missing, a file of the same name elsewhere is likely to be another picture.
    """
    labelled = [image for image in dataset.images if image.source != image.path]
    if any(image.path for image in labelled):
        return
    groups = group_by_split(root, with_suffix(files, *IMAGE_SUFFIXES))
    photos = [
        file
        for split, members in groups.items()
        if dataset.split in (split, UNSPLIT) or split in (NO_SPLIT, UNSPLIT)
        for file in members
        if file.parent.name.lower() not in _MASKS
    ]
    index = NameIndex(photos)
    for image in labelled:
        one_per_file = image.id == image.source.stem
        name = image.source.with_suffix("") if one_per_file else Path(image.name)
        if len(same := index.find(name)) == 1:
            image.path = photos[same[0]]
        elif same:
            first, second = (photos[number] for number in same[:2])
            report.note(image.source, f"its image could be {first} or {second}; neither was taken")
    if adopted := {image.path for image in labelled if image.path}:
        dataset.images = [image for image in dataset.images if image.source not in adopted]
        report.note(root, f"{len(adopted):,} images were found by name, such as {min(adopted)}")
