"""Fetching a data set by name: download, verify, unpack, and only then put in place."""

import hashlib
import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from data_scripts.sources import SOURCES, Archive, Source

MAX_UNVERIFIED_BYTES = 2**30
"""The most that an archive without a checksum may unpack to."""


def data_home() -> Path:
    """The folder that holds the data sets: DETCOURSE_DATA, or else one in the user's cache."""
    if folder := os.environ.get("DETCOURSE_DATA"):
        return Path(folder).expanduser()
    import pooch

    return pooch.os_cache("detcourse") / "data"


def _is_filled(folder: Path) -> bool:
    return folder.is_dir() and any(not file.name.startswith(".") for file in folder.iterdir())


def resolve(spec: str | Path) -> str | Path:
    """Turn a data set's name into its folder. "scenes" and paths come back as they are.

    Nothing is downloaded. A file or folder that exists comes before a data set of that name.
    """
    if spec == "scenes" or Path(spec).expanduser().exists():
        return spec
    folder = data_home() / spec
    if _is_filled(folder):
        return folder
    if spec in SOURCES:
        raise FileNotFoundError(f"{folder} is not there yet. Run: detcourse data get {spec}")
    raise FileNotFoundError(
        f"{spec} is neither a file or folder nor a data set's name (scenes, {', '.join(SOURCES)})"
    )


def _matching(folder: Path, patterns: Iterable[str]) -> list[str]:
    return sorted(f.relative_to(folder).as_posix() for part in patterns for f in folder.glob(part))


def content_digest(folder: Path, patterns: Iterable[str]) -> str:
    """A SHA-256 of the names and bytes of the folder's files that match the patterns."""
    lines = [
        f"{hashlib.sha256((folder / name).read_bytes()).hexdigest()}  {name}\n"
        for name in _matching(folder, patterns)
    ]
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def _download(archive: Archive, file: Path, folder: Path, progress: bool) -> None:
    import pooch

    patience = (5, 60)  # seconds to connect, and seconds of silence after that
    downloader = pooch.HTTPDownloader(progressbar=progress, chunk_size=2**18, timeout=patience)
    pooch.get_logger().setLevel("WARNING")
    try:
        if os.environ.get("DETCOURSE_OFFLINE") == "1":
            raise OSError("DETCOURSE_OFFLINE is 1")
        pooch.retrieve(archive.url, archive.checksum, file.name, file.parent, downloader=downloader)
    except (OSError, ValueError) as error:
        cause = "it does not match its checksum" if type(error) is ValueError else error
        raise OSError(
            f"could not fetch {archive.url} ({cause}). Save a copy as {file} and try again, "
            f"or put the unpacked data set in {folder}"
        ) from error


def _verify(archive: Archive, file: Path) -> None:
    import pooch

    if archive.checksum:
        algorithm, _, digest = archive.checksum.partition(":")
        if pooch.file_hash(str(file), algorithm) != digest:
            raise ValueError(f"{file} does not match its checksum. Delete or replace it")


def _untar(file: Path, target: Path) -> None:
    """Copy out plain files alone. Before Python 3.11.4, `extractall` has no safe mode."""
    with tarfile.open(file) as tar:
        for member in tar:
            path = (target / member.name).resolve()
            if not path.is_relative_to(target.resolve()):
                raise tarfile.TarError(f"{member.name} would land outside its folder")
            if member.isfile() and (content := tar.extractfile(member)):
                path.parent.mkdir(parents=True, exist_ok=True)
                with content, path.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
            elif not member.isdir():
                raise tarfile.TarError(f"{member.name} is neither a file nor a folder")


def _unpack(archive: Archive, file: Path, target: Path) -> None:
    """Neither way of unpacking lets a member land outside `target`."""
    try:
        if file.suffix == ".zip":
            with zipfile.ZipFile(file) as zipped:
                size = sum(member.file_size for member in zipped.infolist())
                if archive.checksum is None and size > MAX_UNVERIFIED_BYTES:
                    raise ValueError(f"{file} unpacks to {size:,} bytes, far more than expected")
                zipped.extractall(target)
        else:
            _untar(file, target)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise ValueError(f"{file} cannot be unpacked: {error}") from error


def _install(source: Source, files: dict[Archive, Path], folder: Path) -> None:
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=folder.parent) as staging:
        unpacked = Path(staging, "unpacked")
        for archive, file in files.items():
            _unpack(archive, file, unpacked)
        inner = next(unpacked.glob(source.inner), None) if source.inner else unpacked
        if inner is None or (
            source.content_sha256 and content_digest(inner, source.content) != source.content_sha256
        ):
            raise ValueError(f"{', '.join(map(str, files.values()))} is not the expected data")
        if source.content:
            whole, inner = inner, Path(staging, "verified")
            for name in _matching(whole, source.content):
                (inner / name).parent.mkdir(parents=True, exist_ok=True)
                (whole / name).rename(inner / name)
        if folder.is_dir():
            (folder / ".DS_Store").unlink(missing_ok=True)  # macOS leaves it in an emptied folder
            folder.rmdir()  # it is empty, and Windows cannot rename onto it
        inner.rename(folder)


def fetch(name: str, *, progress: bool = True) -> Path:
    """Return a data set's folder, downloading it first unless it is already there.

    The folder appears complete or not at all. Archives that were put in ``downloads`` by hand are
    used and kept, and those that this call downloads are deleted once unpacked.
    """
    if name not in SOURCES:
        raise ValueError(f"there is no data set called {name!r}; choose from {', '.join(SOURCES)}")
    source, folder = SOURCES[name], data_home() / name
    if _is_filled(folder):
        return folder
    files = {
        archive: folder.parent / "downloads" / archive.file_name for archive in source.archives
    }
    fresh = [archive for archive, file in files.items() if not file.exists()]
    (folder.parent / "downloads").mkdir(parents=True, exist_ok=True)
    for archive, file in files.items():
        if archive in fresh:
            _download(archive, file, folder, progress)
        else:
            _verify(archive, file)
    try:
        _install(source, files, folder)
    except ValueError as error:
        for archive in fresh:
            if archive.checksum is None:  # perhaps a network's log-in page: do not try it again
                files[archive].unlink()
        raise ValueError(f"{error}. You can put the unpacked data set in {folder}") from error
    for archive in fresh:
        files[archive].unlink()
    return folder


def aquarium() -> Path | None:
    """The folder of the aquarium photos, for a chapter. If it cannot be had: a note, and None."""
    try:
        return fetch("aquarium")
    except (OSError, ValueError):
        print(
            "The aquarium photos could not be fetched; to use them later, run "
            "`detcourse data get aquarium` in a terminal while online, then run this cell again."
        )
        return None
