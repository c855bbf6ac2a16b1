"""`detcourse demo` and `slides`."""

import shutil
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from detcourse import course


def demo(
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write static pages here, and serve nothing.")
    ] = None,
    photo: Annotated[
        Path | None, Option(help="Your own picture, for the demos that need no labels.")
    ] = None,
    browser: Annotated[bool, Option(help="Open a browser window.")] = True,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 0,
) -> None:
    """Open the lecture gallery: every widget, sized for a projector, with talking points."""
    if out is not None:
        from detcourse.lectures.static import write_gallery

        typer.echo(f"Open {write_gallery(out, photo)} in a browser.")
        return

    from detcourse.lectures.server import GalleryServer

    with GalleryServer(port, photo) as server, suppress(KeyboardInterrupt):
        typer.echo(f"The gallery is at {server.url} until you press Ctrl+C.")
        if browser:  # some browsers' commands do not return until their window closes
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.prepare_in_background()
        server.serve_forever()


def slides(
    chapter: Annotated[str, Argument(help="A number or a name, such as 2 or 02_nms.")],
    out: Annotated[Path | None, Option(help="The page. By default, CHAPTER.slides.html.")] = None,
    run: Annotated[
        bool, Option(help="Run the chapter for its figures and widgets, unless they are cached.")
    ] = True,
    text: Annotated[
        Path | None,
        Option(metavar="FILE", help="Your own slides. A new FILE starts as a copy of ours."),
    ] = None,
) -> None:
    """Write a chapter's lecture as one page of slides that needs no network."""
    name = course.find_chapter(chapter)

    from detcourse.lectures import pages
    from detcourse.lectures.cache import LessonCache, students_notebook
    from detcourse.lectures.results import StoppedError
    from detcourse.slides.page import deck_page
    from detcourse.slides.source import check_titles, read_deck

    out, ours = out or Path(f"{name}.slides.html"), course.SLIDES / f"{name}.md"
    pages.check_replaceable([out])
    if text and text.resolve() == out.resolve():
        raise ValueError("--text and --out must be different files")
    if text and not text.exists():
        shutil.copyfile(ours, text)
        typer.echo(f"{text} is a copy of our slides. Edit it, and run this command again.")
    # The students' copy, so that no answer can reach a slide.
    deck, notebook = read_deck(text or ours), students_notebook(name)
    check_titles(deck, notebook)
    cache = LessonCache()
    results = cache.find(notebook)
    if run and not results:
        typer.echo(f"Running {name}, once. A chapter that trains takes about ten minutes.")
        try:
            results = cache.run(notebook)
        except StoppedError as error:
            raise ValueError(f"{error}; --no-run skips its code") from None
    page = deck_page(deck, results)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(page.html, encoding="utf-8")
    if page.left_out:
        typer.echo("These slides are left out, until the chapter can download what they show:")
        typer.echo("\n".join(f"  {heading}" for heading in page.left_out))
    typer.echo(f"Open {out} in a browser. S shows the speaker's notes.")
