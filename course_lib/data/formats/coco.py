"""COCO's JSON: a file of images, categories and annotations, and a file of results."""

import json
import mmap
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import astuple

from course_lib.data.formats.files import (
    MAX_JSON_BYTES,
    NOT_UTF8,
    FileFinder,
    path_tails,
    read_bytes,
    with_suffix,
    written_path,
)
from course_lib.data.formats.found import Found, Row
from course_lib.data.formats.splits import UNSPLIT, Splits, splits_of
from course_lib.data.labelled import Label, LabelledDataset, LabelledImage
from course_lib.data.problems import Report

_T = TypeVar("_T")
_Finite = Annotated[float, msgspec.Meta(ge=-3e38, le=3e38)]  # even as a float32
_Box = tuple[_Finite, _Finite, _Finite, _Finite]
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_")
_BATCH = 128  # records to decode in one call: few enough to stay in the processor's cache


class _Image(Struct):
    id: int | str
    file_name: str | None = None
    height: int | None = None
    width: int | None = None


class _Category(Struct):
    id: int
    name: str | int = ""


class _Annotation(Struct):
    image_id: int | str
    category_id: int
    bbox: _Box
    area: _Finite | None = None
    iscrowd: float | bool | None = None


class _Result(Row):
    category_id: int
    bbox: _Box
    score: _Finite


class _Truth(Struct):
    images: list[Raw]
    categories: list[Raw]
    annotations: list[Raw]


def _without_masks(record: dict[str, Any]) -> dict[str, Any]:
    record.pop("segmentation", None)  # they take gigabytes in COCO's training set
    return record


def _load(file: Path, shape: type[_T], expected: str, report: Report) -> _T | None:
    """Cut a file into its records, which stay text."""
    decode = Decoder(shape).decode
    with report.reading(file):
        text = read_bytes(file, MAX_JSON_BYTES)
        try:
            with suppress(msgspec.DecodeError):
                return decode(text)
            # Python's parser is far slower, but it counts lines and takes NaN or a byte-order mark.
            content = json.loads(text, parse_constant=str, object_hook=_without_masks)
            return decode(msgspec.json.encode(content))
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            report.error(file, f"not valid JSON: {error.msg}", place)
        except UnicodeDecodeError:
            report.error(file, NOT_UTF8)
        except (msgspec.ValidationError, RecursionError) as error:
            report.error(file, f"expected {expected} ({error})")
    return None


def _records(
    file: Path, name: str, texts: list[Raw], shape: type[_T], report: Report
) -> Iterator[_T]:
    """The sound records of one list, a few at a time. Each of the others is reported."""
    one = Decoder(shape, strict=False)
    several = Decoder(GenericAlias(list, shape), strict=False)

    def decode(start: int) -> list[_T]:
        batch, sound = texts[start : start + _BATCH], []
        with suppress(UnicodeDecodeError, msgspec.DecodeError):
            return several.decode(b"[%b]" % b",".join(batch))
        for index, text in enumerate(batch, start):
            try:
                sound.append(one.decode(text))
            except UnicodeDecodeError:
                report.error(file, NOT_UTF8)
            except msgspec.DecodeError as error:
                cause, _, inside = str(error).partition(" - at `$")
                cause = re.sub("`float` [<>]=.*", "a finite number", cause)
                report.error(file, cause, f"{name}[{index}]{inside[:-1]}")
        return sound

    return chain.from_iterable(map(decode, range(0, len(texts), _BATCH)))


def _holds_truth(file: Path) -> bool:
    if file.name.startswith(_OTHER_TASKS) or not file.is_file() or not file.stat().st_size:
        return False
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text:
        return text.find(b'"images"') >= 0 and text.find(b'"annotations"') >= 0


def _truth_files(path: Path, files: list[Path]) -> list[Path]:
    return [file for file in with_suffix(files, ".json") if file == path or _holds_truth(file)]


def recognises(path: Path, files: list[Path]) -> bool:
    return bool(_truth_files(path, files))


def find_splits(path: Path, files: list[Path], report: Report) -> Splits:
    found = _truth_files(path, files)
    names = [file.name if file == path else file.relative_to(path).as_posix() for file in found]
    words = list(splits_of(map(Path, names)).values())
    if words == [None]:
        return {UNSPLIT: partial(_read, found[0])}
    # A file that names no split, or the same one as another, goes by its own name.
    return {
        word if word and words.count(word) == 1 else name: partial(_read, file)
        for file, name, word in zip(found, names, words, strict=True)
    }


def _image_folders(file: Path) -> list[Path]:
    tag = file.stem.removeprefix("instances_")  # val2017, or CVAT's subset
    roots = [file.parent]
    if file.resolve().parent.name.lower() == "annotations":
        roots.append(file.resolve().parent.parent)
    inside = [tag, f"images/{tag}", "images", "data", "JPEGImages", ""]
    return [folder for name in inside for root in roots if (folder := root / name).is_dir()]


def _read_images(file: Path, rows: list[_Image], report: Report) -> dict[str, LabelledImage]:
    """By id as text, since one file may have both 7 and "7"."""
    finder, folders = FileFinder(), _image_folders(file)

    @cache
    def places(written: Path) -> list[Path]:
        """A path from the labeller's computer loses its leading folders, one at a time."""
        tails = [tail for tail in (written, *path_tails(written), Path()) if not tail.anchor]
        return [folder / tail for tail in dict.fromkeys(tails) for folder in folders]

    images: dict[str, LabelledImage] = {}
    for index, row in enumerate(rows):
        if str(row.id) in images:
            report.error(file, f"a second image has the id {row.id}", f"images[{index}]")
        name = written_path(row.file_name or str(row.id))
        path = finder.find(places(name.parent), name.name)
        size = (row.height, row.width) if row.height and row.width else None
        images[str(row.id)] = LabelledImage(row.id, name.as_posix(), file, path, size)
    return images


def _read_classes(file: Path, rows: list[_Category], report: Report) -> dict[int, str]:
    """Names by category id, in order of id."""
    classes: dict[int, str] = {}
    for row in sorted(rows, key=lambda row: row.id):
        if row.id in classes:
            report.error(file, f"two categories have the id {row.id}")
        classes[row.id] = str(row.name)
    return classes


def _read(file: Path, report: Report) -> LabelledDataset:
    truth = _load(file, _Truth, "an object with images, categories and annotations", report)
    if truth is None:
        return LabelledDataset([], [])
    image_rows = list(_records(file, "images", truth.images, _Image, report))
    class_rows = list(_records(file, "categories", truth.categories, _Category, report))
    rows = list(_records(file, "annotations", truth.annotations, _Annotation, report))
    if len(image_rows) + len(class_rows) + len(rows) < sum(map(len, astuple(truth))):
        return LabelledDataset([], [])  # what refers to a broken record would seem broken too
    images = _read_images(file, image_rows, report)
    classes = _read_classes(file, class_rows, report)
    labels = {category: label for label, category in enumerate(classes)}
    for index, row in enumerate(rows):
        place, (x, y, w, h) = f"annotations[{index}]", row.bbox
        if (image := images.get(str(row.image_id))) is None:
            report.error(file, f"no image has the id {row.image_id}", place)
        elif row.category_id not in labels:
            report.error(file, f"no category has the id {row.category_id}", place)
        else:
            area = abs(w * h) if row.area is None or row.area < 0 else row.area
            if area == 0 and w * h:
                report.note(file, "some boxes have the `area` 0, which makes them count as small")
            box, label = (x, y, x + w, y + h), labels[row.category_id]
            image.objects.append(Label(box, label, place, bool(row.iscrowd), area=area))
    # pycocotools settles equal scores in the order of the image ids.
    ordered = sorted(images.values(), key=lambda image: (isinstance(image.id, str), image.id))
    return LabelledDataset(ordered, list(classes.values()), list(classes))


def read_found(file: Path, report: Report) -> Found:
    """The detections in a results file."""
    expected = "a list of objects with image_id, category_id, bbox and score"
    rows = _records(file, "", _load(file, list[Raw], expected, report) or [], _Result, report)
    return Found(rows, lambda index: (file, f"[{index}]"))
