"""What describes a YOLO data set: Ultralytics' data.yaml, and darknet's .data and names."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from course_lib.data.formats.files import read_bytes, read_lines, with_suffix, written_path
from course_lib.data.formats.plain import lists_images
from course_lib.data.formats.splits import SPLIT_WORDS
from course_lib.data.problems import Report

_NULLS = ("", "~", "null", "None")


@dataclass
class Config:
    file: Path
    classes: list[str] | None = None
    splits: dict[str, list[str]] = field(default_factory=dict)  # folders or lists, as written
    root: str = ""  # what those are relative to, as written
    names_file: str = ""  # which of several holds the class names
    keypoints: bool = False  # whether keypoints follow each box
    polygons: bool = False  # whether the description says that longer lines are outlines


def _nearest(files: list[Path]) -> Path | None:
    """The one description that is least deep."""
    depth = min((len(file.parts) for file in files), default=0)
    nearest = [file for file in files if len(file.parts) == depth]
    if len({read_bytes(file) for file in nearest}) > 1:
        raise ValueError(
            f"{nearest[0]} and {nearest[1]} both give a data set: point at one of them"
        )
    return nearest[0] if nearest else None


def _yaml_classes(names: Any) -> list[str]:
    if isinstance(names, dict):
        if set(names) != {str(label) for label in range(len(names))}:
            raise ValueError("the classes under `names` must be numbered from 0, without gaps")
        names = [names[str(label)] for label in range(len(names))]
    if not names or not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError("`names` must be a list of class names")
    return names


def _read_yaml(config: Config) -> None:
    import yaml  # here, as every format's files are shown to this module

    try:
        # This loader makes only strings, lists and dicts, so a class named "no" is not False.
        content = yaml.load(read_bytes(config.file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise ValueError("expected `names`, `train` and `val` entries")
    config.root, config.keypoints = str(content.get("path", "")), "kpt_shape" in content
    for key, value in content.items():
        if (split := SPLIT_WORDS.get(key.lower())) and value not in _NULLS:  # CVAT writes Train
            entries = value if isinstance(value, list) else [value]
            config.splits[split] = list(map(str, entries))
    config.polygons = content.get("task") in ("segment", "obb")
    if "names" not in content and re.fullmatch(r"[1-9]\d{0,3}", str(content.get("nc"))):
        content["names"] = [str(label) for label in range(int(content["nc"]))]
    config.classes = _yaml_classes(content.get("names"))
    if content.get("nc", count := str(len(config.classes))) != count:
        raise ValueError(f"`nc` is {content['nc']}, but there are {count} names")


def _read_darknet(config: Config) -> None:
    for _, line in read_lines(config.file):
        key, _, value = (part.strip() for part in line.partition("="))
        if (split := SPLIT_WORDS.get(key.lower())) and value:
            config.splits[split] = [value]
        elif key == "names":
            config.names_file = written_path(value).name


def _read_names(file: Path) -> list[str]:
    lines = read_lines(file)
    if not lines:
        raise ValueError("the file names no class")
    for label, (place, _) in enumerate(lines):
        if place != f"line {label + 1}":
            raise ValueError(
                f"line {label + 1} is blank, which leaves the classes' numbers in doubt"
            )
    return [name for _, name in lines]


def _agreed_names(files: list[Path], report: Report) -> list[str] | None:
    """labelImg leaves a list in each folder, and appends to it, so one may go on from another."""
    lists = {}
    for file in files:
        with report.reading(file):
            lists[file] = _read_names(file)
    if not lists:
        return None
    longest = max(lists, key=lambda file: len(lists[file]))
    for file, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise ValueError(f"{longest} and {file} number the classes differently")
    return lists[longest]


def _yaml_files(path: Path, files: list[Path]) -> list[Path]:
    yamls = with_suffix(files, ".yaml", ".yml")
    return [
        f
        for f in yamls
        if f == path or f.stem == "data" or re.search(rb"(?m)^(names|nc:)", read_bytes(f))
    ]


def _names_files(files: list[Path]) -> list[Path]:
    named = [file for file in files if file.name.lower() in ("classes.txt", "labels.txt")]
    return with_suffix(files, ".names", ".labels") or named


def has_config(path: Path, files: list[Path]) -> bool:
    return bool(_yaml_files(path, files) or with_suffix(files, ".data") or _names_files(files))


def read_config(path: Path, files: list[Path], report: Report) -> Config:
    """Gather the class names and the splits from whichever files give them."""
    if file := _nearest(_yaml_files(path, files)):
        config = Config(file)
        with report.reading(file):
            _read_yaml(config)
        return config
    config = Config(path)
    if file := _nearest(with_suffix(files, ".data")):
        config.file = file
        with report.reading(file):
            _read_darknet(config)
    else:
        top = Path(os.path.commonpath(files))  # an archive often unpacks into one more folder
        for file in with_suffix(files, ".txt"):
            split = SPLIT_WORDS.get(file.stem.lower())
            if split and file.parent in (path, top) and lists_images(file):
                config.splits[split] = [file.relative_to(path).as_posix()]
    beside = files if path.is_dir() else sorted(path.parent.iterdir())
    named = [file for file in beside if file.name == config.names_file]
    config.classes = _agreed_names(named or _names_files(beside), report)
    return config
