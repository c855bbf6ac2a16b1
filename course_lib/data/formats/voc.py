"""Pascal VOC: one XML file per image, and lists of each split's images in ImageSets/Main."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder
from xml.parsers.expat import ErrorString

from defusedxml.ElementTree import DefusedXMLParser

from course_lib.data.formats.files import (
    IMAGE_SUFFIXES,
    NOT_UTF8,
    FileFinder,
    NameIndex,
    image_folders,
    number,
    read_bytes,
    read_lines,
    with_suffix,
    written_path,
)
from course_lib.data.formats.splits import SPLIT_WORDS, Splits, group_by_split, note_leaks
from course_lib.data.labelled import Label, LabelledDataset, LabelledImage
from course_lib.data.problems import Report

_GBK = '<?xml version="1.0" encoding="gbk"?>'
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class _NumberedTree(TreeBuilder):
    """Gives each element its line, for messages, and drops namespaces."""

    expat: Any

    def start(self, tag: str, attrs: dict[str, str]) -> Element:  # type: ignore[override]
        place = f"line {self.expat.CurrentLineNumber}"
        return super().start(tag.rpartition("}")[2], {"place": place})


def _parse(file: Path) -> Element:
    builder = _NumberedTree()
    parser = DefusedXMLParser(target=builder)
    builder.expat = parser.parser
    content = read_bytes(file)
    declared = re.match(rb"<\?xml [^>]*encoding=[\"']([\w.-]+)", content)
    try:
        parser.feed(content.decode(declared[1].decode()) if declared else content)  # as for GBK
        root = parser.close()
    except UnicodeError:
        raise ValueError("the file is not in the encoding that it declares") from None
    except ParseError as error:
        if not declared and "\ufffd" in content.decode(errors="replace"):
            raise ValueError(f"{NOT_UTF8}, or declare its encoding, as in {_GBK}") from None
        raise ValueError(
            f"line {error.position[0]} is not valid XML: {ErrorString(error.code)}"
        ) from None
    except LookupError as error:  # the file declares an encoding that does not exist
        raise ValueError(str(error)) from None
    if root.tag != "annotation":
        raise ValueError(f"Pascal VOC starts with <annotation>, not <{root.tag}>")
    for name in () if declared else root.iterfind("object/name"):
        # A Chinese character in GBK can pass for one accented letter in UTF-8: 猫 for è.
        if re.fullmatch("[\xa0-\u036f]+", text := name.text or ""):
            raise ValueError(
                f"the class is {text} in UTF-8 and {text.encode().decode('gbk', 'replace')} in "
                f"GBK; declare the file's encoding, as in {_GBK}"
            )
    return root


def _text(element: Element, path: str, *, required: bool = False) -> str:
    text = " ".join(element.findtext(path, "").split())
    if required and not text:
        raise ValueError(f"the object has no <{path}>")
    return text


def _read_object(element: Element, labels: dict[str, int]) -> Label:
    # Only direct children count: a <part>, such as a person's hand, has a name and a box too.
    corners = ("xmin", "ymin", "xmax", "ymax")
    x1, y1, x2, y2 = (number(_text(element, f"bndbox/{c}", required=True)) for c in corners)
    name, flag = _text(element, "name", required=True), _text(element, "difficult").lower()
    if flag not in _FLAGS:
        raise ValueError(f"<difficult> must be 0 or 1, not {flag!r}")
    label = labels.setdefault(name, len(labels))
    return Label((x1, y1, x2, y2), label, element.attrib["place"], difficult=_FLAGS[flag])


def _read_file(
    file: Path, labels: dict[str, int], finder: FileFinder, report: Report
) -> LabelledImage:
    folders = image_folders(file.parent)
    image = LabelledImage(file.stem, file.stem, file, finder.find_image(folders, file.stem))
    with report.reading(file):
        root = _parse(file)
        # <path> is from the labeller's computer, and <filename> goes stale when files are renamed.
        stated = written_path(_text(root, "filename"))
        if image.path is None or stated.stem == file.stem:
            image.path = (stated.suffix and finder.find(folders, stated.name)) or image.path
        image.name = image.path.name if image.path else stated.name or file.stem
        height, width = (
            round(number(_text(root, f"size/{s}") or "0")) for s in ("height", "width")
        )
        image.size = (height, width) if height > 0 and width > 0 else None
        for element in root.findall("object"):
            with report.reading(file, element.attrib["place"]):
                image.objects.append(_read_object(element, labels))
    return image


class _Folder:
    """All the XML files, read once: every split must number the classes alike."""

    def __init__(self, files: list[Path]) -> None:
        self.files = files
        self.images: dict[Path, LabelledImage] = {}
        self.labels: dict[str, int] = {}

    def read(self, members: list[Path], report: Report) -> LabelledDataset:
        if not self.images:
            finder = FileFinder()
            self.images = {f: _read_file(f, self.labels, finder, report) for f in self.files}
        classes = sorted(self.labels)
        renumbered = [classes.index(name) for name in self.labels]
        images = []
        for member in members:
            image = self.images.get(member) or LabelledImage(
                member.stem, member.name, member, member
            )
            objects = [row._replace(label=renumbered[row.label]) for row in image.objects]
            images.append(replace(image, objects=objects))
        return LabelledDataset(images, classes)


def _split_lists(files: list[Path]) -> dict[str, list[Path]]:
    """Each split's list or, where there is none, as in VoTT's export, its list for each class."""
    whole: dict[str, list[Path]] = defaultdict(list)
    by_class: dict[str, list[Path]] = defaultdict(list)
    for file in with_suffix(files, ".txt"):
        folders = [part.lower() for part in file.parent.parts[-2:]]
        name, _, word = file.stem.lower().rpartition("_")
        in_place = folders == ["imagesets", "main"] or folders[-1:] == ["imagesets"]
        if in_place and word in SPLIT_WORDS:
            (by_class if name else whole)[SPLIT_WORDS[word]].append(file)
    for split, (first, *rest) in (whole or by_class).items():
        if others := [file for file in rest if whole or file.parent != first.parent]:
            raise ValueError(
                f"{first} and {others[0]} both list {split}: give one data set's folder"
            )
    return whole or by_class


def _listed(listing: Path, find: Callable[[Path], list[Path]], report: Report) -> list[Path]:
    """The XML file of each image in a list, or the image itself if it has none."""
    members: dict[Path, None] = {}
    with report.reading(listing):
        for place, line in read_lines(listing):
            if "_" in listing.stem:  # a class's list says whether each image shows that class
                line = re.sub(r"\s+(-1|0|1)$", "", line)
            name = written_path(line.strip('"'))  # CVAT quotes a name that has a space
            if name.suffix.lower() in (".xml", *IMAGE_SUFFIXES):
                name = name.with_suffix("")
            matches, stem = find(name), name.as_posix()
            if len(matches) != 1:
                report.error(listing, f"{len(matches) or 'no'} files are named {stem!r}", place)
                continue
            if matches[0] in members:
                report.note(listing, f"{stem} is listed again; it counts once", place)
            members[matches[0]] = None
    if not members and "_" not in listing.stem:
        report.note(listing, "the list names no image, so there is no such split")
    return list(members)


def _starts_like_voc(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.read(4096).replace(b"\0", b"")  # UTF-16 has a zero beside each letter
    return re.search(rb"<(\w+:)?annotation[\s>]", start) is not None


def recognises(path: Path, files: list[Path]) -> bool:
    return any(file == path or _starts_like_voc(file) for file in with_suffix(files, ".xml"))


def find_splits(path: Path, files: list[Path], report: Report) -> Splits:
    xmls, photos = with_suffix(files, ".xml"), with_suffix(files, *IMAGE_SUFFIXES)
    xml_index, photo_index = NameIndex(xmls), NameIndex(photos)

    def find(name: Path) -> list[Path]:
        return [xmls[n] for n in xml_index.find(name)] or [
            photos[n] for n in photo_index.find(name)
        ]

    if lists := _split_lists(files):
        groups = {
            split: list(dict.fromkeys(m for file in own for m in _listed(file, find, report)))
            for split, own in lists.items()
        }
        note_leaks(groups, path, report)
        left, why = set(xmls).difference(*groups.values()), "XML files are in no split's list"
    else:
        groups = group_by_split(path if path.is_dir() else path.parent, xmls)
        left = {photo for photo in photos if not xml_index.find(Path(photo.stem))}
        why = "images have no XML file of their name"
    if left:
        report.note(path, f"{len(left):,} {why} and were left out, such as {min(left).name}")
    folder = _Folder(xmls)
    return {split: partial(folder.read, members) for split, members in groups.items() if members}
