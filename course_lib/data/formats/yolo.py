"""YOLO: one text file per image, with lines of ``label cx cy w h`` in fractions of the image."""

import os
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

from course_lib.data.formats.files import (
    IMAGE_SUFFIXES,
    FileFinder,
    image_folders,
    list_files,
    name_key,
    number,
    path_tails,
    read_lines,
    twin_folders,
    with_suffix,
    written_path,
)
from course_lib.data.formats.plain import label_files
from course_lib.data.formats.splits import Splits, group_by_split, note_leaks, split_word
from course_lib.data.formats.yolo_config import Config, has_config, read_config
from course_lib.data.labelled import Label, LabelledDataset, LabelledImage
from course_lib.data.problems import Report

Pair = tuple[Path | None, Path | None]  # an image and its label file

_MAX_FRACTION = 1.5  # a box may hang over the edge, but more than this must be pixels
_MAX_UNNAMED_CLASSES = 10_000


def _read_line(line: str, place: str, config: Config) -> Label:
    words = line.split()[:5] if config.keypoints else line.split()
    if len(words) < 5 or len(words) % 2 == 0:
        raise ValueError(f"expected `label cx cy w h`, but found {len(words)} values")
    label, *values = map(number, words)
    count = _MAX_UNNAMED_CLASSES if config.classes is None else len(config.classes)
    if not (label.is_integer() and 0 <= label < count):
        raise ValueError(f"the label must be a whole number from 0 to {count - 1}, not {words[0]}")
    if (largest := max(values, key=abs)) > _MAX_FRACTION or largest < -_MAX_FRACTION:
        raise ValueError(f"{largest:g} is not a fraction of the image; YOLO does not use pixels")
    if len(values) == 4:
        cx, cy, w, h = values
        return Label((cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2), int(label), place)
    xs, ys = values[::2], values[1::2]
    return Label((min(xs), min(ys), max(xs), max(ys)), int(label), place)


def _read_file(file: Path, config: Config, long: list[list[float]], report: Report) -> list[Label]:
    """The numbers of each line that was read as a polygon are added to `long`."""
    objects = []
    with report.reading(file):
        for place, line in read_lines(file):
            with report.reading(file, place):
                objects.append(_read_line(line, place, config))
                if len(line.split()) > 5 and not config.keypoints:
                    report.note(file, "polygons were read as the boxes around them")
                    long.append([float(word) for word in line.split()[1:]])
    return objects


def _may_be_keypoints(lines: list[list[float]]) -> bool:
    """Whether all lines have as many points, most of which lie in the box of their first four."""
    inside = [
        abs(x - cx) <= w / 2 and abs(y - cy) <= h / 2
        for cx, cy, w, h, *points in lines
        for x, y in zip(points[::2], points[1::2], strict=True)
        if x > 0 or y > 0  # as a hidden keypoint is written
    ]
    return len(set(map(len, lines))) == 1 and 2 * sum(inside) >= len(inside)


def _file_key(file: Path) -> str:
    """On macOS one file may be reached as both labels/a.txt and Labels/a.txt."""
    return name_key(os.path.abspath(file))


def _label_folders(image_folder: Path) -> list[Path]:
    return twin_folders(image_folder, ("images", "jpegimages"), ("labels",))


def _readings(written: str, bases: list[Path]) -> list[Path]:
    """What a path may mean, the likeliest first.

    Tools write paths for where they ran: ../train/images, data/obj.names, /content/set/val. So
    leading folders may have to go.
    """
    path = written_path(written)
    tails = path_tails(path) or [Path()]
    if not path.suffix:  # a missing test/images must not become images
        tails = [tail for tail in tails if split_word(str(tail)) == split_word(str(path))]
    return [base / tail for tail in [*tails[:1], path, *tails[1:]] for base in bases]


class _Members:
    """Pairs images with label files. Either may be missing."""

    def __init__(self, config: Config) -> None:
        self.config, self.finder = config, FileFinder()
        home = config.file if config.file.is_dir() else config.file.parent
        self.bases = list(dict.fromkeys([home / written_path(config.root), home]))

    def of_image(self, photo: Path) -> Pair:
        labels = self.finder.find(_label_folders(photo.parent), f"{photo.stem}.txt")
        return self.finder.find([photo.parent], photo.name), labels

    def of_files(self, files: list[Path]) -> list[Pair]:
        pairs = [self.of_image(photo) for photo in with_suffix(files, *IMAGE_SUFFIXES)]
        taken = {_file_key(labels) for _, labels in pairs if labels}
        others: list[Pair] = [
            (self.finder.find_image(image_folders(labels.parent), labels.stem), labels)
            for labels in label_files(files)
            if _file_key(labels) not in taken
        ]
        # An image that its label file found must not count again as one without objects.
        found = {_file_key(photo) for photo, _ in others if photo}
        return [(p, t) for p, t in pairs if t or not (p and _file_key(p) in found)] + others

    def of_list(self, listing: Path, report: Report) -> list[Pair]:
        pairs = []
        with report.reading(listing):
            for place, line in read_lines(listing):
                tries = map(self.of_image, _readings(line, [listing.parent, *self.bases]))
                if pair := next(filter(any, tries), None):
                    pairs.append(pair)
                else:
                    report.error(listing, f"found neither {line} nor its label file", place)
        return pairs

    def of_entry(self, entry: str, report: Report) -> list[Pair]:
        for path in map(self.finder.spelled, _readings(entry, self.bases)):
            if path.is_file():
                return self.of_list(path, report)
            twins = map(self.finder.spelled, _label_folders(path))
            if folders := [folder for folder in twins if folder.is_dir()]:
                inside = [file for folder in folders for file in list_files(folder)]
                return self.of_files(inside)
        report.note(self.config.file, f"{entry} was not found, and was left out")
        return []


def _read(pairs: list[Pair], config: Config, report: Report) -> LabelledDataset:
    images = []
    long: list[list[float]] = []
    for photo, labels in pairs:
        source = labels or photo
        assert source is not None
        objects = _read_file(labels, config, long, report) if labels else []
        name = photo.name if photo else source.stem
        images.append(
            LabelledImage(source.stem, name, source, photo, None, objects, fractional=True)
        )
    if not config.polygons and _may_be_keypoints(long):
        report.error(
            config.file,
            "the longer lines could be polygons, or boxes with keypoints. Add `task: segment` or "
            f"`kpt_shape: [{len(long[0]) // 2 - 2}, 2]` to data.yaml",
        )
    for source, count in Counter(image.source for image in images).items():
        if count > 1:
            report.note(source, f"{count} images share this label file")
    classes = config.classes
    if classes is None:
        report.note(config.file, "no data.yaml, classes.txt or .names; classes go by their numbers")
        last = max((row.label for image in images for row in image.objects), default=-1)
        classes = [str(label) for label in range(last + 1)]
    return LabelledDataset(images, classes)


def recognises(path: Path, files: list[Path]) -> bool:
    texts = label_files(files)
    if has_config(path, files):
        return bool(texts) or path.is_file()
    for file in texts:  # without a description, the first line that has a box's length decides
        with suppress(ValueError, OSError):
            for _, line in read_lines(file):
                if len(words := line.split()) >= 5:
                    return all(abs(number(word)) <= _MAX_FRACTION for word in words[1:])
    return False


def find_splits(path: Path, files: list[Path], report: Report) -> Splits:
    config = read_config(path, files, report)
    members = _Members(config)
    groups = {
        split: [pair for entry in entries for pair in members.of_entry(entry, report)]
        for split, entries in config.splits.items()
    }
    if any(groups.values()):
        note_leaks(groups, config.file, report)
        read = {_file_key(labels) for pairs in groups.values() for _, labels in pairs if labels}
        if left := [file for file in label_files(files) if _file_key(file) not in read]:
            report.note(path, f"{len(left):,} text files are in no split, such as {left[0].name}")
    else:
        root = path if path.is_dir() else path.parent
        found = files if path.is_dir() or path.suffix.lower() == ".txt" else list_files(root)
        found = [*with_suffix(found, *IMAGE_SUFFIXES), *label_files(found)]
        groups = {
            split: members.of_files(own) for split, own in group_by_split(root, found).items()
        }
    return {
        split: partial(_read, list(dict.fromkeys(pairs)), config)
        for split, pairs in groups.items()
        if pairs
    }
