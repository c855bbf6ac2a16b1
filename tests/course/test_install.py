"""The course works when installed outside the checkout, from a wheel or from a git URL."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from detcourse import course

LEAVE_BEHIND = """
import sys

class Absent:
    def find_spec(self, name, *_):
        if name in ("nbgrader", "jupyterlab"):
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Absent())
"""


def run(*command, cwd=None):
    result = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A new repository that holds the checkout's files as they are now."""
    if not (course.ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    listing = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=course.ROOT)
    for name in listing.splitlines():
        if (course.ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(course.ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        run("git", *arguments, cwd=folder)
    return folder


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_lab_and_check_work_once_installed(repository, route, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # it may name the checkout
    if route == "wheel":
        run(
            sys.executable,
            "-m",
            "hatchling",
            "build",
            "-t",
            "wheel",
            "-d",
            tmp_path,
            cwd=repository,
        )
        (source,) = tmp_path.glob("*.whl")
    else:
        source = f"git+{repository.as_uri()}"

    # A new environment that borrows this one's third-party packages, so that nothing is downloaded.
    # A student's work needs neither nbgrader nor JupyterLab, so those two are left behind.
    prefix = tmp_path / "environment"
    venv.create(prefix, symlinks=os.name == "posix")
    paths = sysconfig.get_paths("venv", vars={"base": prefix, "platbase": prefix})
    (prefix / paths["purelib"] / "borrowed.pth").write_text(
        f"{sysconfig.get_path('purelib')}\nimport leave_behind\n"
    )
    (prefix / paths["purelib"] / "leave_behind.py").write_text(LEAVE_BEHIND)
    python = shutil.which("python", path=paths["scripts"])
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *offline, source)

    home = tmp_path / "home"
    home.mkdir()
    where = run(python, "-c", "import detcourse.course as c; print(c.ROOT)", cwd=home)
    assert where.startswith(str(prefix.resolve()))

    detcourse = shutil.which("detcourse", path=paths["scripts"])
    run(detcourse, "lab", "--copy-only", cwd=home)
    assert sorted(path.name for path in (home / "my-course").iterdir()) == course.lessons()

    mine = course.notebook_path(home / "my-course", "02_nms")
    shutil.copy(course.notebook_path(course.SOLUTIONS, "02_nms"), mine)
    (report,) = json.loads(run(detcourse, "check", "--json", mine, cwd=home))
    assert report["score"] == report["max_score"] > 0

    # Widgets' scripts, checkpoints and records are data files, which a wheel can easily lack.
    script = (
        "from autograder.editions.record import Record\n"
        "from course_lib import training, widgets\n"
        "assert Record.read('02_nms').entries\n"
        "training.load_model('yolov2'), widgets.NmsStepper().to_html()"
    )
    run(python, "-c", script, cwd=home)

    if route == "wheel":
        run(detcourse, "slides", "1", "--no-run", cwd=home)
        assert "reveal" in (home / "01_iou.slides.html").read_text(encoding="utf-8")
        told = subprocess.run([detcourse, "class", "init", "x"], cwd=home, capture_output=True)
        (line,) = told.stderr.decode().splitlines()
        assert told.returncode == 1 and f'{python} -m pip install "nbgrader<' in line
        assert not (home / "x").exists()
