"""Telling from its path which split a file belongs to."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path

from course_lib.data.labelled import LabelledDataset
from course_lib.data.problems import Report

Splits = dict[str, Callable[[Report], LabelledDataset]]
UNSPLIT = "all"  # the only split of data that is not divided
NO_SPLIT = "other"  # files beside the splits' folders

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    "trainval": "trainval",
}
_ANY_SPLIT = "|".join(sorted(SPLIT_WORDS, key=len, reverse=True))
# Words that say what a folder or file holds, and not what the pictures are of.
_PLAIN_WORDS = re.compile(
    r"(images?|imgs?|labels?|annotations?|anno?s?|instances|xmls?|obj|data(set)?|set|split|"
    r"coco|voc|yolo|json|\d|[\W_])*"
)


def split_word(text: str) -> str | None:
    """The split that a text mentions last, if any. A mention is not yet a split: see below."""
    words = reversed(re.findall("[a-z]+", text.lower()))
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)


def splits_of(paths: Iterable[Path]) -> dict[Path, str | None]:
    """The split of each of a data set's folders or files, by its path inside the data set.

    A name is a split's if it says nothing else, as "valid" and "instances_val2017" do, or if
    another differs from it only in its split, as "cars_train" from "cars_test". So "train_station"
    beside "bus_stop" is just a folder.
    """
    parts = {path: [part.lower() for part in path.parts] for path in paths}
    rests = {
        name: re.sub(rf"(?<![a-z])({_ANY_SPLIT})(?![a-z])", "", name)
        for names in parts.values()
        for name in names
        if split_word(name)
    }
    siblings = defaultdict(set)
    for name, rest in rests.items():
        siblings[rest].add(split_word(name))
    sure = {
        name: split_word(name)
        for name, rest in rests.items()
        if _PLAIN_WORDS.fullmatch(rest) or len(siblings[rest]) > 1
    }
    return {
        path: next((sure[name] for name in reversed(names) if name in sure), None)
        for path, names in parts.items()
    }


def group_by_split(root: Path, files: Iterable[Path]) -> dict[str, list[Path]]:
    """Sort files by the folders between `root` and them: train/labels, labels/val and the like."""
    folders = {file: file.relative_to(root).parent for file in files}
    splits, groups = splits_of(set(folders.values())), defaultdict(list)
    for file, folder in folders.items():
        groups[splits[folder] or NO_SPLIT].append(file)
    return {UNSPLIT: groups[NO_SPLIT]} if list(groups) == [NO_SPLIT] else dict(groups)


def note_leaks(groups: Mapping[str, Iterable[Hashable]], where: Path, report: Report) -> None:
    """Say so if a split that is meant to be held out shares members with the training split."""
    training = set(groups.get("train") or groups.get("trainval", ()))
    for split in ("val", "test"):
        if shared := training.intersection(groups.get(split, ())):
            message = f"{len(shared):,} {split} images are trained on too, which inflates scores"
            report.note(where, message)
