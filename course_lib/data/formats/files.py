"""Finding and opening a data set's files."""

import math
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff")
MAX_FILES = 1_000_000
MAX_TEXT_BYTES = 64 * 2**20
MAX_JSON_BYTES = 2**30
NOT_UTF8 = "the file is not UTF-8 text; save it as UTF-8"


def list_files(root: Path) -> list[Path]:
    """Every file under a folder, sorted, but for hidden ones and what macOS adds to archives."""
    files: list[Path] = []
    visited = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        visited.add(os.path.realpath(folder))
        subfolders[:] = [
            name
            for name in sorted(subfolders)
            if not name.startswith((".", "__MACOSX"))
            and os.path.realpath(os.path.join(folder, name)) not in visited
        ]
        files += [Path(folder, name) for name in sorted(names) if not name.startswith(".")]
        if len(files) > MAX_FILES:
            raise ValueError(f"{root} holds more than the limit of {MAX_FILES:,} files")
    return files


def with_suffix(files: Iterable[Path], *suffixes: str) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def read_bytes(file: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    if file.stat().st_size > limit:
        raise ValueError(f"the file is larger than the limit of {limit // 2**20:,} MiB")
    return file.read_bytes()


def read_lines(file: Path) -> list[tuple[str, str]]:
    """The lines that are not blank, stripped, each after its place: ("line 3", text)."""
    try:
        lines = read_bytes(file).decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ValueError(NOT_UTF8) from None
    return [(f"line {n}", line.strip()) for n, line in enumerate(lines, 1) if line.strip()]


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        hint = "; write decimals with a point" if "," in text else ""
        raise ValueError(f"{text[:40]!r} is not a number{hint}") from None
    if not math.isfinite(value):
        raise ValueError(f"{text!r} is not a finite number")
    return value


def written_path(text: str) -> Path:
    """A path from a label file, which may have been written on Windows."""
    return Path(text.strip().replace("\\", "/"))


def path_tails(path: Path) -> list[Path]:
    """For /a/b/c or ../a/b/c: a/b/c, b/c and c."""
    parts = [part for part in path.parts if part not in ("..", path.anchor)]
    return [Path(*parts[start:]) for start in range(len(parts))]


def name_key(name: str) -> str:
    """Equal for names that Windows or macOS takes for the same file."""
    return unicodedata.normalize("NFC", name).casefold()


class FileFinder:
    """Looks files up as Windows or macOS would, and lists each folder only once."""

    def __init__(self) -> None:
        self._listings: dict[Path, tuple[Path, dict[str, str]]] = {}

    def spelled(self, path: Path) -> Path:
        """The path as it is spelled on disk, or as it is if there is no such file or folder."""
        return (
            path if path.exists() or not path.name else self.find([path.parent], path.name) or path
        )

    def find(self, folders: Iterable[Path], *names: str) -> Path | None:
        """The first of the names in the first folder that has one."""
        for folder in folders:
            if folder not in self._listings:
                home = self.spelled(folder)
                present = os.listdir(home) if home.is_dir() else []
                # Label Studio percent-encodes the name of a label file, but not its image's.
                listing = {name_key(unquote(n)): n for n in present}
                listing |= {name_key(n): n for n in present} | {n: n for n in present}
                self._listings[folder] = home, listing
            home, listing = self._listings[folder]
            for name in names:
                if actual := listing.get(name) or listing.get(name_key(name)):
                    return home / actual
        return None

    def find_image(self, folders: Iterable[Path], stem: str) -> Path | None:
        return self.find(folders, *(stem + suffix for suffix in IMAGE_SUFFIXES))


class NameIndex:
    """Looks paths up by their last part, with or without its extension, and then by folder."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._numbers = defaultdict(list)
        for number, path in enumerate(paths):
            for key in {name_key(path.name), name_key(path.stem)}:
                self._numbers[key].append(number)

    def find(self, written: Path) -> list[int]:
        """The numbers of the paths of that name which end in the most of its folders."""
        numbers = self._numbers.get(name_key(written.name), [])
        for depth in range(2, len(written.parts) + 1):
            folder = [name_key(written.parts[-depth])]
            own = {n: self._paths[n].parts[-depth : 1 - depth] for n in numbers}
            if not (closer := [n for n in numbers if list(map(name_key, own[n])) == folder]):
                break
            numbers = closer
        return numbers


def twin_folders(folder: Path, olds: tuple[str, ...], news: tuple[str, ...]) -> list[Path]:
    """Where a folder's other half may be: for a/images/val, a/labels/val. The folder is last."""
    parts = folder.parts if folder.name not in ("", "..") else folder.resolve().parts
    places = [index for index, part in enumerate(parts) if part.lower() in olds]
    twins = [Path(*parts[:i], new, *parts[i + 1 :]) for i in places[-1:] for new in news]
    return [*twins, folder]


def image_folders(label_folder: Path) -> list[Path]:
    """Where the images of the label files in a folder may be."""
    labels = ("labels", "annotations", "xmls", "xml")
    twins = twin_folders(label_folder, labels, ("images", "JPEGImages"))
    return [*twins, label_folder / "images"]
