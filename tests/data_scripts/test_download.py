import hashlib
import shutil
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from typer.testing import CliRunner

from course_lib.data import open_dataset
from data_scripts import SOURCES, aquarium, download, fetch, resolve
from data_scripts.download import content_digest
from data_scripts.sources import Archive, Source
from detcourse.cli import app
from tests.data.label_files import IMAGE, voc, write


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("DETCOURSE_DATA", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.fixture
def publish(tmp_path, monkeypatch, home):
    """Serve a small VOC data set from this computer, as the source "toy"."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("DETCOURSE_OFFLINE")
    site = tmp_path / "site"
    site.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def publish(kind="tar", parts="ab", by_content=False, tamper=lambda file: None):
        archives = []
        for part in parts:
            files = {f"Annotations/{part}.xml": voc(), f"JPEGImages/{part}.jpg": IMAGE}
            folder = write(tmp_path / part / "kit/Toy", files)
            file = site / shutil.make_archive(site / part, kind, tmp_path / part)
            tamper(file)
            checksum = None if by_content else f"md5:{hashlib.md5(file.read_bytes()).hexdigest()}"
            archives.append(Archive(f"http://127.0.0.1:{server.server_port}/{file.name}", checksum))
        patterns = SOURCES["bccd"].content
        content = (content_digest(folder, patterns), patterns) if by_content else ()
        monkeypatch.setitem(SOURCES, "toy", Source("", tuple(archives), "*/Toy", *content))
        return file

    yield publish
    server.shutdown()
    server.server_close()


@pytest.fixture
def small_aquarium(publish, tmp_path, monkeypatch):
    """Serve an archive that is laid out as GitHub's of the aquarium, and return its file."""
    real, served = SOURCES["aquarium"], publish("zip", "a")
    commit = real.archives[0].file_name.removesuffix(".zip")
    files = {
        "custom_data.yaml": "train: ../dataset/images/train\nval: ../dataset/images/val\n"
        "names: [fish]",
        "dataset/images/train/a.jpg": IMAGE,
        "dataset/images/val/b.jpg": IMAGE,
        "dataset/labels/train/a.txt": "0 0.5 0.5 0.2 0.4",
        "dataset/labels/val/b.txt": "0 0.5 0.5 0.4 0.2",
    }
    folder = write(tmp_path / f"github/aquarium_object_detection-{commit}", files)
    digest = content_digest(folder, real.content)
    others = ["README.md", "custom_training.ipynb", "assets/test.jpg", "dataset/labels/val.cache"]
    write(folder, dict.fromkeys(others, "not the data"))
    shutil.make_archive(served.with_suffix(""), "zip", folder.parent)
    archives = (Archive(SOURCES["toy"].archives[0].url, None),)
    monkeypatch.setitem(
        SOURCES, "aquarium", replace(real, archives=archives, content_sha256=digest)
    )
    return served


def files_in(folder):
    return sorted(file.name for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_get_merges_the_archives_and_then_needs_no_server(publish, home, kind):
    served = publish(kind)
    result = CliRunner().invoke(app, ["data", "get", "toy"])
    assert result.stdout.strip() == str(home / "toy") and "100%" in result.stderr
    assert open_dataset(resolve("toy")).image_ids == ["a", "b"]
    assert files_in(home) == ["a.jpg", "a.xml", "b.jpg", "b.xml"]
    served.unlink()
    assert fetch("toy") == home / "toy"


def test_a_folder_that_was_emptied_in_the_finder_is_filled_again(publish, home):
    publish(parts="a")
    write(home / "toy", {".DS_Store": "Bud1"})
    assert files_in(fetch("toy", progress=False)) == ["a.jpg", "a.xml"]


def test_a_changed_download_is_refused(publish, home):
    publish(parts="a").write_bytes(b"something else")
    with pytest.raises(OSError, match="does not match its checksum"):
        fetch("toy")
    assert files_in(home) == []


def test_a_dead_link_says_where_a_copy_goes(publish, home, tmp_path):
    copy, wanted = publish().rename(tmp_path / "b.tar"), home / "downloads/b.tar"
    with pytest.raises(OSError, match="404") as error:
        fetch("toy")
    assert str(wanted) in str(error.value) and not (home / "toy").exists()
    wanted.write_bytes(b"half")
    with pytest.raises(ValueError, match="checksum"):
        fetch("toy")
    copy.replace(wanted)
    assert len(files_in(fetch("toy"))) == 4 and wanted.exists()


def test_an_archive_without_a_checksum_is_judged_by_its_content(publish, home, tmp_path):
    served = publish("zip", "a", by_content=True)
    good = served.read_bytes()
    write(tmp_path, {"a/kit/Toy/Annotations/a.xml": "changed"})
    shutil.make_archive(served.with_suffix(""), "zip", tmp_path / "a")
    for content, message in [(served.read_bytes(), "not the expected"), (b"Log in", "be unpacked")]:
        served.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            fetch("toy")
        assert files_in(home) == []
    served.write_bytes(good)
    assert files_in(fetch("toy")) == ["a.jpg", "a.xml"]


def test_the_aquarium_is_kept_without_the_rest_of_its_repository(small_aquarium, home, capsys):
    assert aquarium() == home / "aquarium" and capsys.readouterr().out == ""
    assert files_in(home) == ["a.jpg", "a.txt", "b.jpg", "b.txt", "custom_data.yaml"]
    assert open_dataset(resolve("aquarium"), "val").classes == ("fish",)
    small_aquarium.unlink()
    assert aquarium() == home / "aquarium"


@pytest.mark.parametrize("trouble", ["dead link", "log-in page", "offline", "no room"])
def test_a_chapter_is_told_in_one_line_that_it_has_no_aquarium(
    trouble, small_aquarium, home, monkeypatch, capsys
):
    if trouble == "dead link":
        small_aquarium.unlink()
    elif trouble == "log-in page":
        small_aquarium.write_text("Log in")
    elif trouble == "offline":
        monkeypatch.setenv("DETCOURSE_OFFLINE", "1")
    else:
        home.write_text("a file, where the folder should be")
    assert aquarium() is None
    [line] = capsys.readouterr().out.splitlines()
    assert "detcourse data get aquarium" in line and not (home / "aquarium").exists()


def test_an_unverified_archive_may_not_be_huge(publish, monkeypatch):
    publish("zip", "a", by_content=True)
    monkeypatch.setattr(download, "MAX_UNVERIFIED_BYTES", 100)
    with pytest.raises(ValueError, match="more than expected"):
        fetch("toy")


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("../../stray", tarfile.REGTYPE, "outside"),
        ("{home}/stray", tarfile.REGTYPE, "outside"),
        ("stray", tarfile.SYMTYPE, "neither a file nor a folder"),
        ("stray", tarfile.LNKTYPE, "neither a file nor a folder"),
    ],
)
def test_an_archive_cannot_write_outside_its_folder(publish, home, name, kind, message):
    def add_stray_member(file):
        member = tarfile.TarInfo(name.format(home=home))
        member.type, member.linkname = kind, str(home)
        with tarfile.open(file, "a") as tar:
            tar.addfile(member)

    publish(parts="a", tamper=add_stray_member)
    with pytest.raises(ValueError, match=message):
        fetch("toy")
    assert files_in(home) == ["a.tar"]


def test_a_tar_unpacks_on_a_python_without_extraction_filters(publish, monkeypatch):
    def before_3_11_4(self, path=".", members=None, *, numeric_owner=False):
        pytest.fail("this trusts the archive")

    monkeypatch.setattr(tarfile.TarFile, "extractall", before_3_11_4)
    publish(parts="a")
    assert files_in(fetch("toy", progress=False)) == ["a.jpg", "a.xml"]


def test_resolve_takes_names_and_paths(home, tmp_path):
    write(tmp_path, {"home/mine/a.xml": "", "voc2007/a.xml": ""})
    specs = ["scenes", "mine", "voc2007"]
    assert list(map(resolve, specs)) == ["scenes", home / "mine", "voc2007"]
    with pytest.raises(FileNotFoundError, match="detcourse data get bccd"):
        resolve("bccd")
    with pytest.raises(FileNotFoundError, match="neither a file"):
        resolve("bcd")
    with pytest.raises(ValueError, match="choose from aquarium, bccd"):
        fetch("bcd")


def test_every_source_is_verified_one_way_or_the_other():
    assert all(s.content_sha256 or all(a.checksum for a in s.archives) for s in SOURCES.values())


def test_voc_s_checksums_are_torchvision_s():
    from torchvision.datasets.voc import DATASET_YEAR_DICT

    published = {
        row["url"].split("/")[-1]: f"md5:{row['md5']}" for row in DATASET_YEAR_DICT.values()
    }
    for archive in SOURCES["voc2007"].archives + SOURCES["voc2012"].archives:
        assert archive.checksum == published[archive.file_name]


@pytest.mark.parametrize("name", ["aquarium", "bccd"])
def test_a_digest_is_that_of_the_real_data(name, real_data):
    source = SOURCES[name]
    assert content_digest(real_data / name, source.content) == source.content_sha256
