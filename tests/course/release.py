"""The notebooks of release 0.1.0, from `git archive a890340 notebooks solutions | xz -9e`."""

import functools
import json
import re
import shutil
import tarfile
from pathlib import Path

from detcourse import course
from detcourse.upgrading.files import plan_upgrade


@functools.cache
def _files():
    with tarfile.open(Path(__file__).with_name("release-0.1.0.tar.xz")) as archive:
        return {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}


def chapters():
    return sorted({Path(name).stem for name in _files()})


def parse(content):
    notebook = json.loads(content)
    for cell in notebook["cells"]:
        cell["source"] = "".join(cell["source"])
    return notebook


def released(chapter, folder="notebooks"):
    return parse(_files()[f"{folder}/{chapter}/{chapter}.ipynb"])


def answer_cells(notebook):
    marked = ((cell["metadata"].get("nbgrader", {}), cell) for cell in notebook["cells"])
    return {marks["grade_id"]: cell for marks, cell in marked if marks.get("solution")}


def answered(chapter):
    notebook = released(chapter)
    _fill_in(notebook, answer_cells(released(chapter, "solutions")))
    return notebook


def save(notebook, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(notebook), encoding="utf-8")
    return path


def solved_and_upgraded(chapter, folder):
    """A file with the release's answers, upgraded, and today's answers to whatever came later."""
    path, solution = folder / f"{chapter}.ipynb", course.notebook_path(course.SOLUTIONS, chapter)
    if chapter not in chapters():
        return shutil.copy(solution, path)
    plan_upgrade(save(answered(chapter), path)).apply()
    notebook, old = parse(path.read_bytes()), answer_cells(released(chapter))
    today = answer_cells(parse(solution.read_bytes()))
    _fill_in(notebook, {name: cell for name, cell in today.items() if name not in old})
    return save(notebook, path)


def _fill_in(notebook, solutions):
    blanks = answer_cells(notebook)
    for name, cell in solutions.items():
        marks = r"(?m)^ *(###|===) (BEGIN|END) SOLUTION.*\n?"
        blanks[name]["source"] = re.sub(marks, "", cell["source"]).strip()
