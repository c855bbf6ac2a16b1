"""From a path, or the name "scenes", to a data set."""

from dataclasses import dataclass
from pathlib import Path

from course_lib.data.checks import check_boxes, check_classes, check_images, check_missing
from course_lib.data.dataset import DetectionDataset
from course_lib.data.formats.files import IMAGE_SUFFIXES, list_files, with_suffix
from course_lib.data.formats.splits import NO_SPLIT, UNSPLIT, Splits, split_word
from course_lib.data.labelled import LabelledDataset
from course_lib.data.problems import Report
from course_lib.data.strays import adopt_strays

SCENES = "scenes"
_SCENES_SPLITS = ("train", "val", "test")
_HINT = "; `detcourse data inspect` lists them"


@dataclass(frozen=True)
class Layout:
    """What lies at a path: one format, and a way to read each split."""

    path: Path
    format: str
    splits: Splits
    files: list[Path]

    def read(self, split: str, report: Report) -> LabelledDataset:
        """Read a split, and compare its labels with those of its images that are there."""
        dataset = self.splits[split](report)
        dataset.split = split
        if with_suffix(self.files, *IMAGE_SUFFIXES):
            adopt_strays(dataset, self.path, self.files, report)
        check_images(dataset, report)
        check_boxes(dataset, report)
        check_classes(dataset, self.path, report)
        return dataset


def find_layout(path: str | Path, report: Report, boxes: str | None = None) -> Layout:
    """Recognise the format and the splits of a folder, a COCO file or a YOLO data file."""
    # Imported here, so that generated data needs none of the parsers.
    from course_lib.data.formats import coco, plain, voc, yolo

    formats = {"COCO": coco, "Pascal VOC": voc, "YOLO": yolo, "plain text": plain}
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    files = list_files(path) if path.is_dir() else [path]
    present = [name for name, reader in formats.items() if reader.recognises(path, files)]
    if not present:
        raise ValueError(
            f"{path}: found no labels. Give a COCO JSON file, a YOLO data.yaml, or a folder that "
            "holds one of those, Pascal VOC XML files or YOLO text files (unpack an archive first)"
        )
    if others := [name for name in present[1:] if name != "plain text"]:
        report.note(path, f"read as {present[0]}, though it also holds {others[0]} labels")
    if present[0] == "plain text":
        splits = plain.find_splits(path, files, report, boxes)
    else:
        splits = formats[present[0]].find_splits(path, files, report)
    if not splits:
        report.settle()
        raise ValueError(f"{path}: none of the splits that its {present[0]} files name was found")
    if NO_SPLIT in splits:
        report.note(path, f"files in no split's folder are kept apart, as the split {NO_SPLIT!r}")
    return Layout(path, present[0], splits, files)


def _choose(split: str | None, names: tuple[str, ...], where: str | Path) -> str:
    if split is None:
        wishes = ["test", "val", *(names if len(names) == 1 else ())]
    else:
        wishes = [split, split_word(split) or split]
        if split == "train":
            wishes += ["trainval", UNSPLIT]
    for wish in wishes:
        if wish in names:
            return wish
    if names == (UNSPLIT,):
        raise ValueError(f"{where} is not divided into splits, so it has no {split} split")
    raise ValueError(f"{where} has no {split or 'test or val'} split, only {', '.join(names)}")


def split_names(spec: str | Path) -> tuple[str, ...]:
    """The splits of a data set. One that is not divided has the single split "all"."""
    if spec == SCENES:
        return _SCENES_SPLITS
    return tuple(find_layout(spec, Report(), "xywh").splits)  # either layout has the same splits


def _read_split(
    path: str | Path, split: str | None, report: Report, boxes: str | None
) -> LabelledDataset:
    layout = find_layout(path, report, boxes)
    return layout.read(_choose(split, tuple(layout.splits), path), report)


def read_labels(
    path: str | Path, split: str | None = None, *, boxes: str | None = None
) -> LabelledDataset:
    """Read one split's labels, with or without images. The options are as for `open_dataset`.

    Broken labels raise a ValueError, and odd ones log a warning.
    """
    dataset = _read_split(path, split, report := Report(), boxes)
    report.settle(_HINT)
    return dataset


def open_dataset(
    spec: str | Path, split: str | None = None, *, boxes: str | None = None
) -> DetectionDataset:
    """Open the generated "scenes", or COCO, Pascal VOC or YOLO data with all its images.

    Args:
        split: "train", "val", "test" or another of `split_names`. None means the one to evaluate
            on: test, else val, else the only one. Undivided data also answers to "train".
        boxes: "xywh" or "xyxy", for plain text labels whose numbers could be either.
    """
    if spec == SCENES:
        from course_lib.data.scenes import Scenes  # here, as label files need no torch

        return Scenes(split=_choose(split, _SCENES_SPLITS, SCENES))
    dataset = _read_split(spec, split, report := Report(), boxes)
    check_missing(dataset, report.error)  # now, and not at whichever step first needs the image
    report.settle(_HINT)
    if not any(image.objects for image in dataset.images):
        raise ValueError(f"{spec} has no labelled object in the split {dataset.split!r}")
    return dataset
