"""`detcourse book`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from detcourse import course

_NEEDED = "sphinx", "furo", "myst_parser"


def book(
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the site.")],
    run: Annotated[
        str,
        Option(
            metavar="LESSONS",
            help="Which lessons may be run: all, none, or a list such as 1,2,p1. The others have "
            "their cached results, or else their text alone.",
        ),
    ] = "all",
    quick: Annotated[bool, Option("--quick", help="Cut training short, for a preview.")] = False,
    cache: Annotated[
        Path | None, Option(metavar="DIR", help="For results. By default, in your user cache.")
    ] = None,
) -> None:
    """Write the whole course as a static site that needs no network."""
    names = course.lessons()
    chosen = {"all": names, "none": []}.get(run, run.split(","))
    chosen = [course.find_chapter(given.strip(), names) for given in chosen]
    if not (course.ROOT / "docs").is_dir():
        raise ValueError("the book includes the manual, so build it from a checkout")
    if not all(map(find_spec, _NEEDED)):
        raise ValueError('the book needs its theme: in the checkout, run pip install -e ".[book]"')

    from detcourse.book.publishing import check_replaceable
    from detcourse.book.site import write_book
    from detcourse.lectures.cache import LessonCache, students_notebook
    from detcourse.lectures.results import StoppedError

    check_replaceable(out, ["index.html", *(f"lessons/{name}.html" for name in names)])
    store = LessonCache(cache, quick=quick)
    runs = {}
    for name in names:
        notebook = students_notebook(name)
        found = store.find(notebook)
        plan = "cached" if found else "running" if name in chosen else "text alone"
        typer.echo(f"{name}: {plan}")
        try:
            runs[name] = store.run(notebook) if plan == "running" else found
        except StoppedError as error:
            raise ValueError(f"{name}: {error}; the lessons before it are cached") from None
    typer.echo(f"Open {write_book(out, runs)} in a browser.")
