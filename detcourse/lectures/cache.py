"""The results of lessons that have been run, kept on disk until anything that made them changes.

run = LessonCache().get(students_notebook("02_nms"))
(figure,) = run.titled("three boxes on two dogs")
"""

import copy
import gzip
import hashlib
import importlib.metadata
import sys
import tempfile
import zlib
from importlib.resources import files
from pathlib import Path

import msgspec
import nbformat
import pooch
from nbformat import NotebookNode

from course_lib.training import pick_device
from detcourse import course
from detcourse.lectures import downloads, results
from detcourse.lectures.downloads import Download, digest_of
from detcourse.lectures.results import Result, is_demo

FORMAT = 1

_PACKAGES = "course_lib", "autograder", "data_scripts"
_MODULES = "cache", "downloads", "recording", "results"


class Demo(msgspec.Struct):
    cell_id: str
    title: str
    results: list[Result]


class Run(msgspec.Struct):
    format: int
    lesson: str
    shortened: bool
    """Whether `quick` settings cut its training short, so that its results are not the text's."""
    downloads: list[Download]
    demos: list[Demo]

    def titled(self, title: str) -> list[Result]:
        """What the one demo or figure with this title showed."""
        found = [demo for demo in self.demos if demo.title == title]
        if len(found) != 1:
            raise ValueError(f"{self.lesson} has {len(found)} demos with the title {title!r}")
        return found[0].results


def students_notebook(lesson: str) -> NotebookNode:
    """The copy that has no answer in it."""
    return nbformat.read(course.notebook_path(course.NOTEBOOKS, lesson), as_version=4)


class LessonCache:
    """One file for each lesson, named by a digest of its code and of all that runs it."""

    def __init__(self, folder: Path | None = None, *, quick: bool = False) -> None:
        self.folder = folder or pooch.os_cache("detcourse") / "lessons"
        self._quick = quick
        self._environment = _environment()

    def get(self, notebook: NotebookNode) -> Run:
        """The stored run, or else a new one."""
        return self.find(notebook) or self.run(notebook)

    def find(self, notebook: NotebookNode) -> Run | None:
        """The stored run, if there is one that running the notebook now would repeat."""
        try:
            stored = gzip.decompress(self._path(self._to_run(notebook)).read_bytes())
            run = msgspec.json.decode(stored, type=Run)
        except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError):
            return None
        return run if all(download.is_unchanged() for download in run.downloads) else None

    def run(self, notebook: NotebookNode) -> Run:
        """Run the notebook, and store the results in place of the lesson's earlier ones."""
        code = self._to_run(notebook)
        self._environment = _environment()
        path = self._path(code)
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".running-", dir=self.folder) as scratch:
            log, draft = Path(scratch, "downloads").resolve(), Path(scratch, "run")
            log.touch()
            watch = f"import {downloads.__name__} as _d; _d.record_downloads({str(log)!r})"
            results.run(code, first=watch)
            demos = [
                Demo(cell.id, results.title_of(cell), results.results_of(cell))
                for cell in filter(is_demo, code.cells)
            ]
            about = code.metadata.detcourse
            run = Run(FORMAT, about.chapter, about.shortened, downloads.read_downloads(log), demos)
            if self._environment != _environment():  # edited meanwhile, so no key is its own
                return run
            draft.write_bytes(gzip.compress(msgspec.json.encode(run), compresslevel=3))
            draft.replace(path)
        stem = path.name.rpartition("-")[0]
        for older in set(self.folder.glob(f"{stem}-{'[0-9a-f]' * 64}.json.gz")) - {path}:
            older.unlink(missing_ok=True)
        return run

    def _to_run(self, notebook: NotebookNode) -> NotebookNode:
        """A copy with code alone, and no tests. Of a project, only what its diagrams need."""
        code = copy.deepcopy(notebook)
        about, cells = code.metadata.detcourse, code.cells[:-1]  # the last lists the exercises
        code.cells, about.shortened, begun = [], False, False
        for cell in cells:
            grading = cell.metadata.get("nbgrader", {})
            begun |= grading.get("solution", False)
            is_figure = cell.metadata.get("jupyter", {}).get("source_hidden")
            if cell.cell_type != "code" or grading.get("grade"):
                continue
            if course.is_project(about.chapter):
                code.cells += [cell] if is_figure or not begun else []
                continue
            if self._quick and (quick := cell.metadata.get("detcourse", {}).get("quick")):
                cell.source += f"\n{quick}\nPHOTOS = False"
                about.shortened = True
            code.cells.append(cell)
        return code

    def _path(self, code: NotebookNode) -> Path:
        made_of = [FORMAT, self._environment, [(cell.id, cell.source) for cell in code.cells]]
        key = hashlib.sha256(msgspec.json.encode(made_of)).hexdigest()
        about = code.metadata.detcourse
        return self.folder / f"{about.chapter}{'.quick' * about.shortened}-{key}.json.gz"


def _environment() -> list[str]:
    """Python, its packages, the device, and the course's code, weights and scripts."""
    installed = {f"{each.name} {each.version}" for each in importlib.metadata.distributions()}
    ours = [path for name in _PACKAGES for path in sorted(Path(str(files(name))).iterdir())]
    ours += [Path(__file__).with_name(f"{name}.py") for name in _MODULES]
    # The editions are a record of the prose, which no demo reads.
    ours = [path for path in ours if path.name not in ("__pycache__", "editions")]
    digests = [f"{path.name} {digest_of(path)}" for path in ours]
    return [sys.version, sys.platform, str(pick_device()), *sorted(installed), *digests]
