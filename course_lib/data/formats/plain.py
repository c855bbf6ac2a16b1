"""One text file per image, with lines of ``class`` or ``class score``, and a box in pixels."""

import re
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
    read_lines,
    with_suffix,
)
from course_lib.data.formats.found import Found, Row
from course_lib.data.formats.splits import SPLIT_WORDS, Splits, group_by_split, split_word
from course_lib.data.labelled import Label, LabelledDataset, LabelledImage
from course_lib.data.problems import Report

_NOT_LABELS = re.compile(
    "|".join([".*classes|labels|labelmap|licen[cs]e|notes|readme.*|requirements", *SPLIT_WORDS]),
    re.IGNORECASE,
)


def lists_images(file: Path) -> bool:
    """Whether this is a list such as train.txt, and not the labels of a picture of a train."""
    if split_word(file.stem) or file.stem.lower() in ("default", "images"):  # CVAT's, FiftyOne's
        with suppress(ValueError, OSError):
            return any(line.lower().endswith(IMAGE_SUFFIXES) for _, line in read_lines(file)[:1])
    return False


def label_files(files: list[Path]) -> list[Path]:
    """The text files, but for those that tools leave beside the labels."""
    photos = {file.stem for file in with_suffix(files, *IMAGE_SUFFIXES)}
    return [
        file
        for file in with_suffix(files, ".txt")
        if (file.stem in photos or not _NOT_LABELS.fullmatch(file.stem)) and not lists_images(file)
    ]


def _rows(file: Path, columns: str, report: Report) -> list[tuple[str, str, list[float]]]:
    """Each line's place, class name and numbers."""
    rows, count = [], len(columns.split())
    with report.reading(file):
        for place, line in read_lines(file):
            with report.reading(file, place):
                words = line.split()
                name = words[:-count]  # it may have spaces, but a number after one is a column
                if not name or any(re.fullmatch(r"[-+.\d][-+.\de]*", word) for word in name[1:]):
                    raise ValueError(f"expected `class {columns}`, but found {len(words)} values")
                rows.append((place, " ".join(name), [number(word) for word in words[-count:]]))
    return rows


def recognises(path: Path, files: list[Path]) -> bool:
    return bool(label_files(files))


def _to_xywh(rows: list[list[float]], boxes: str | None, path: Path) -> None:
    """Make the last four numbers of each row x, y, w, h. Nothing in a file says if they are."""
    if boxes not in (None, "xywh", "xyxy"):
        raise ValueError(f"boxes are laid out as xywh or xyxy, not {boxes}")
    if boxes == "xyxy":
        for row in rows:
            row[-2:] = row[-2] - row[-4], row[-1] - row[-3]
    elif boxes is None and 2 * sum(r[-2] > r[-4] and r[-1] > r[-3] for r in rows) > len(rows):
        raise ValueError(
            f"{path}: the boxes could be `x y width height` or `left top right bottom`; "
            "say which with --boxes xywh or --boxes xyxy"
        )


def find_splits(path: Path, files: list[Path], report: Report, boxes: str | None = None) -> Splits:
    rows = {file: _rows(file, "x y w h", report) for file in label_files(files)}
    _to_xywh([numbers for lines in rows.values() for *_, numbers in lines], boxes, path)
    classes = sorted({name for lines in rows.values() for _, name, _ in lines})

    def read(members: list[Path], report: Report) -> LabelledDataset:
        finder, images = FileFinder(), []
        for file in members:
            photo = finder.find_image(image_folders(file.parent), file.stem)
            objects = [
                Label((x, y, x + w, y + h), classes.index(name), place)
                for place, name, (x, y, w, h) in rows[file]
            ]
            name = photo.name if photo else file.stem
            images.append(LabelledImage(file.stem, name, file, photo, objects=objects))
        return LabelledDataset(images, classes)

    stems = {name_key(file.stem) for file in rows}
    if left := [f for f in with_suffix(files, *IMAGE_SUFFIXES) if name_key(f.stem) not in stems]:
        why = "images have no text file of their name and were left out"
        report.note(path, f"{len(left):,} {why}, such as {left[0].name}")
    groups = group_by_split(path if path.is_dir() else path.parent, rows)
    return {split: partial(read, members) for split, members in groups.items()}


def read_found(folder: Path, report: Report, boxes: str | None = None) -> Found:
    """The detections in a folder. An image without a file has none."""
    files = label_files(list_files(folder))
    if not files:
        report.error(folder, "the folder holds no text files of detections")
    rows = [(file, *row) for file in files for row in _rows(file, "score x y w h", report)]
    _to_xywh([numbers for *_, numbers in rows], boxes, folder)
    names = {file: file.relative_to(folder).with_suffix("").as_posix() for file in files}
    return Found(
        (
            Row(names[file], name, box, score, file_name=names[file])
            for file, _, name, (score, *box) in rows
        ),
        lambda index: rows[index][:2],
    )
