"""Gather the lessons, the manual and the API reference, and have Sphinx make a site of them."""

import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import jinja2
from nbformat import NotebookNode
from sphinx.cmd.build import build_main

from course_lib.widgets.base.page import read_asset
from detcourse import course
from detcourse.book import lessons, reference
from detcourse.book.publishing import publish
from detcourse.lectures.cache import Run, students_notebook
from detcourse.lectures.formulas import FONT
from detcourse.slides.page import deck_page
from detcourse.slides.source import read_deck

_HERE = Path(__file__).parent
_SPOILER = re.compile(r"<!-- spoiler -->.*?<!-- /spoiler -->", re.DOTALL)
_WITHHELD = "*This would give an exercise away, so it is left out of the book.*"


def write_book(folder: Path, runs: Mapping[str, Run | None]) -> Path:
    """Write a book of these lessons, each with any results. Returns its first page."""
    with tempfile.TemporaryDirectory() as scratch:
        source, site, trees = (Path(scratch, name) for name in ("source", "site", "trees"))
        write_sources(source, runs)
        if build_main(["-q", "-c", str(_HERE), "-d", str(trees), str(source), str(site)]):
            raise ValueError("Sphinx could not build the book, for the reason above")
        publish(site, folder)
    return folder / "index.html"


def write_sources(source: Path, runs: Mapping[str, Run | None]) -> None:
    """All that Sphinx reads. Lessons come from the students' notebooks, which hold no answer."""

    def write(name: str, content: str | bytes) -> None:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(content.encode() if isinstance(content, str) else content)

    notebooks = {name: students_notebook(name) for name in course.lessons()}
    exercises = lessons.exercise_ids(notebooks.values())
    for name, run in runs.items():
        page = lessons.LessonPage(notebooks[name], run, exercises)
        write(f"lessons/{name}.md", page.text)
        for path, content in page.files.items():
            write(f"_static/{path}", content)
        if not course.is_project(name):
            deck = deck_page(read_deck(course.SLIDES / f"{name}.md"), run)
            write(f"_extra/slides/{name}.html", deck.html)

    manual = {f"docs/{path.stem}": path for path in sorted((course.ROOT / "docs").glob("*.md"))}
    manual |= {name: course.ROOT / f"{name}.md" for name in ("README", "CHANGELOG")}
    for name, file in manual.items():
        write(f"{name}.md", _SPOILER.sub(_WITHHELD, file.read_text(encoding="utf-8")))
    shutil.copytree(course.ROOT / "docs" / "images", source / "docs" / "images")
    shutil.copy(course.ROOT / "LICENSE", source)

    for name in reference.MODULES:
        write(f"api/{name}.rst", reference.reference_page(name))

    for name in "widget.css", "page.js":
        write(f"_static/{name}", read_asset(f"base/assets/{name}"))
    shutil.copy(FONT, source / "_static" / "math.ttf")
    write("index.md", _home({name: notebooks[name] for name in runs}, list(manual)))


def _home(notebooks: Mapping[str, NotebookNode], manual: list[str]) -> str:
    readme = (course.ROOT / "README.md").read_text(encoding="utf-8")
    listed = re.findall(r"\]\((docs/[\w-]+)\.md", readme.partition("## The manual")[2])
    cards = [(name, lessons.title(notebook)) for name, notebook in notebooks.items()]
    template = jinja2.Template((_HERE / "assets" / "home.md").read_text(encoding="utf-8"))
    return template.render(
        chapters=[card for card in cards if not course.is_project(card[0])],
        projects=[card for card in cards if course.is_project(card[0])],
        manual=dict.fromkeys(["README", *listed, *manual]),  # in the README's order
        modules=reference.MODULES,
    )
