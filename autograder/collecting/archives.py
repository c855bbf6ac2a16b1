"""The files of a folder or a zip, listed without being read or unpacked."""

import contextlib
import functools
import io
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from autograder.grading.notebooks import MAX_NOTEBOOK_BYTES, too_large

MAX_ZIP_BYTES = 4 * 2**30
MAX_ENTRIES = 100_000

_BROKEN_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError)


class Refused(ValueError):
    """The text completes a sentence that starts with the file's name."""


@dataclass(frozen=True)
class Entry:
    name: str
    size: int
    opener: Callable[[], IO[bytes]]
    fault: str | None = None

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.name.replace("\\", "/"))

    @property
    def escapes(self) -> bool:
        return bool(PureWindowsPath(self.name).anchor) or ".." in self.path.parts

    def read(self) -> bytes:
        if self.escapes:
            raise Refused("points outside its folder")
        if self.fault or self.size > MAX_NOTEBOOK_BYTES:
            raise Refused(self.fault or too_large(self.size))
        try:
            with self.opener() as file:
                return file.read(self.size + 1)  # never more than it owned up to
        except (*_BROKEN_ZIP, OSError, ValueError) as error:
            raise Refused(f"cannot be read: {error}") from None


@contextlib.contextmanager
def open_delivery(source: Path | None, encoding: str) -> Iterator[list[Entry]]:
    """`encoding` is that of the names in a zip that does not state theirs."""
    if source is None:
        yield []
    elif source.is_dir():
        paths = sorted(path for path in source.rglob("*") if path.is_symlink() or path.is_file())
        yield [_file(path, path.relative_to(source).as_posix()) for path in paths]
    elif source.suffix == ".ipynb":
        yield [_file(source, source.name)]
    elif source.stat().st_size > MAX_ZIP_BYTES:
        raise ValueError(f"{source} is over the limit of {MAX_ZIP_BYTES // 2**30} GB for a zip")
    else:
        with source.open("rb") as file:
            try:
                entries = _entries(file, encoding)
            except LookupError:
                raise ValueError(f"there is no encoding called {encoding}") from None
            except UnicodeError:
                raise ValueError(
                    f"the names in {source} are not {encoding}. Unpack it where it was made and "
                    "collect that folder, or give that computer's encoding as --zip-encoding: "
                    "gbk or big5 for Windows in Chinese, cp437 in English"
                ) from None
            except Refused as reason:
                raise ValueError(f"{source} {reason}") from None
            yield entries


def unzip(entry: Entry) -> list[Entry]:
    """The entries of a zip that a student handed in."""
    try:
        return _entries(io.BytesIO(entry.read()), "cp437")  # its names decide nothing
    except UnicodeError:
        raise Refused("is a damaged zip file") from None


def _file(path: Path, name: str) -> Entry:
    name = name.encode(errors="replace").decode()
    fault = "is a link, not a file" if path.is_symlink() else None
    return Entry(name, path.lstat().st_size, lambda: path.open("rb"), fault)


def _entries(file: IO[bytes], encoding: str) -> list[Entry]:
    try:
        archive = zipfile.ZipFile(file, metadata_encoding=encoding)
    except UnicodeError:
        raise
    except _BROKEN_ZIP:
        raise Refused("is not a zip file, or is a truncated one") from None
    if len(archive.infolist()) > MAX_ENTRIES:
        raise Refused(f"holds more than {MAX_ENTRIES:,} files")
    return [
        Entry(info.filename, info.file_size, functools.partial(archive.open, info), _fault(info))
        for info in archive.infolist()
        if info.filename and not info.is_dir()
    ]


def _fault(info: zipfile.ZipInfo) -> str | None:
    if stat.S_ISLNK(info.external_attr >> 16):
        return "is a link, not a file"
    if info.flag_bits & 1:
        return "is encrypted"
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "is compressed in a way that cannot be unpacked within a limit"
    return None
