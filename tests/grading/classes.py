"""Class folders for tests, and ways to look into them."""

import contextlib
import functools
import io
import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from autograder.classroom.folder import CONFIG, ClassFolder
from autograder.classroom.setup import create_class
from autograder.grading.totals import standings
from autograder.sandbox import isolation
from detcourse import course
from detcourse.cli import app
from tests.grading.work import CHAPTER

needs_sandbox = pytest.mark.skipif(bool(isolation.obstacle()), reason="this system has no sandbox")


@functools.cache
def _template():
    home = tempfile.TemporaryDirectory()
    chapters = {name: course.notebook_path(course.SOLUTIONS, name) for name in ("01_iou", CHAPTER)}
    create_class(Path(home.name), chapters)
    return home


def new_class(root):
    """A class with chapters 1 and 2, and the default settings."""
    return ClassFolder(shutil.copytree(_template().name, root))


def configure(root, *settings):
    with (root / CONFIG).open("a") as file:
        file.write("\n".join(settings) + "\n")
    return ClassFolder(root)


@contextlib.contextmanager
def editing_master(folder):
    """Gives the master's list of cells, and those that nbgrader names, then saves the list."""
    path = folder.notebook("source", CHAPTER)
    source = json.loads(path.read_bytes())
    cells = source["cells"]
    yield cells, {cell["metadata"].get("nbgrader", {}).get("grade_id"): cell for cell in cells}
    path.write_text(json.dumps(source))


def feedback_page(folder, student):
    return folder.notebook("feedback", CHAPTER, student).with_suffix(".html").read_text("utf-8")


def results(folder, chapter=CHAPTER):
    return {each.student: each for each in standings(folder, folder.master(chapter))}


def mark_by_hand(folder, student, cell, score, comment=None):
    """Do to the gradebook what formgrader does."""
    with folder.gradebook() as gradebook:
        grade = gradebook.find_grade(cell, CHAPTER, CHAPTER, student)
        grade.manual_score, grade.needs_manual_grade = score, False
        if comment:
            gradebook.find_comment(cell, CHAPTER, CHAPTER, student).manual_comment = comment
        gradebook.db.commit()


def detcourse(*arguments, status=0):
    result = CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, bytes(content))
    return buffer.getvalue()


def tree(folder, chapter=CHAPTER):
    paths = {name: folder.path("submitted", chapter, name) for name in folder.submitters(chapter)}
    return {name: sorted(p.name for p in path.glob("*.ipynb")) for name, path in paths.items()}
