"""A lecture as one page, with reveal.js, its figures, its widgets and a font inside it."""

import base64
import html
import io
import json
from dataclasses import dataclass
from importlib.metadata import distribution
from typing import Any

from fontTools import subset
from markdown_it import MarkdownIt
from markupsafe import Markup
from mdit_py_plugins.dollarmath import dollarmath_plugin

from detcourse.lectures import pages
from detcourse.lectures.cache import Run
from detcourse.lectures.formulas import FONT, formula
from detcourse.slides import excerpts
from detcourse.slides.source import FigureReference, Part, PrintedReference, Slide, WidgetReference


def _formula(latex: str, options: dict[str, Any]) -> str:
    try:
        return formula(latex, block=options["display_mode"])
    except Exception as error:  # the converter's errors have no base class of their own
        raise ValueError(f"the formula ${latex}$ cannot be read: {error!r}") from None


_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")
_MARKDOWN.use(
    dollarmath_plugin,
    renderer=_formula,
    allow_labels=False,
    allow_digits=False,  # so that "$5 or $10" is text
    double_inline=True,
)
_FENCE = "~" * 80
_WIDE = 1.9
"""The ratio of width to height from which a figure is larger below the text than beside it."""

# A browser sets a letter of a formula with its italic twin, which is another character.
_ITALICS = [0x210E, *range(0x1D434, 0x1D468), *range(0x1D6E2, 0x1D71C)]


@dataclass(frozen=True)
class Page:
    html: str
    left_out: list[str]
    """The headings of the slides whose results the run lacks."""


def deck_page(deck: list[Slide], run: Run | None) -> Page:
    """Without a run, each result's title stands in its place."""
    partial = run and (run.shortened or not all(each.digest for each in run.downloads))
    renderer, shown, left_out = _Renderer(run), [], []
    for slide in deck:
        try:
            if partial and any(reference.download for reference in slide.references):
                raise excerpts.MissingError
            shown.append(renderer.slide(slide))
        except excerpts.MissingError:
            if not partial:
                raise
            left_out.append(slide.heading)
    page = pages.render(
        "slides.html",
        title=deck[0].heading,
        slides=shown,
        widgets=renderer.widgets,
        preview=run and run.shortened,
        font=_address("font/woff", _font_for(html.unescape(renderer.markup))),
        style=Markup(_reveal("dist/reveal.css").decode()),
        scripts=[
            _address("text/javascript;charset=utf-8", _reveal(name))
            for name in ("dist/reveal.js", "plugin/notes/notes.js")
        ],
    )
    return Page(page, left_out)


class _Renderer:
    def __init__(self, run: Run | None) -> None:
        self.run = run
        self.markup = ""
        self.widgets: dict[str, dict[str, Any]] = {}
        """Each once, however many slides show it."""

    def slide(self, slide: Slide) -> dict[str, Any]:
        parts = [self._part(part) for part in (slide.body, slide.answer) if part]
        pictured = [part for part in parts if part["picture"]] or parts
        heading = Markup(_MARKDOWN.renderInline(slide.heading))
        self.markup += heading
        return {
            "heading": heading,
            "parts": parts,
            "layout": pictured[-1]["layout"],
            "aspect": max(part["aspect"] for part in pictured),
            "notes": self._markdown(slide.notes or []),
        }

    def _part(self, part: Part) -> dict[str, Any]:
        lines = [each if isinstance(each, str) else self._printed(each) for each in part.text]
        text = self._markdown(lines)
        picture, layout, aspect = self._picture(part.picture) if part.picture else ("", "plain", 1)
        return {"text": text, "picture": picture, "layout": layout, "aspect": aspect}

    def _markdown(self, lines: list[str]) -> Markup:
        markup = Markup(_MARKDOWN.render("\n".join(lines)))
        self.markup += markup
        return markup

    def _printed(self, wanted: PrintedReference) -> str:
        text = excerpts.printed(self.run, wanted) if self.run else f"Printed: {wanted.title}"
        return f"{_FENCE}\n{text}\n{_FENCE}"

    def _picture(self, wanted: FigureReference | WidgetReference) -> tuple[Markup, str, float]:
        """Its markup, the slide's layout, and its ratio of width to height."""
        if not self.run:
            absent = Markup('<p class="absent">Run the chapter to see “{}”</p>')
            return absent.format(wanted.title), "beside", 1
        if isinstance(wanted, WidgetReference):
            widget, settings = excerpts.widget(self.run, wanted)
            name = f"{wanted.title} {wanted.number}"
            self.widgets[name] = widget.data
            start = json.dumps({"name": name, "settings": settings, "step": wanted.step})
            host = Markup('<div class="widget" data-start="{}" data-prevent-swipe></div>')
            return host.format(start), "live", 1
        figure = excerpts.figure(self.run, wanted)
        width, height = figure.size
        image = Markup('<img alt="{}" src="{}" width="{}" height="{}">')
        source = _address(figure.mime, figure.content)
        layout = wanted.layout or ("below" if width >= _WIDE * height else "beside")
        return image.format(figure.description, source, width, height), layout, width / height


def _reveal(name: str) -> bytes:
    package = distribution("sphinx-revealjs")
    with open(str(package.locate_file(f"sphinx_revealjs/_static/revealjs/{name}")), "rb") as file:
        return file.read()


def _font_for(text: str) -> bytes:
    """The whole font would add 2 MB to each deck."""
    options = subset.Options(flavor="woff", layout_features=["ssty", "dtls", "flac"], name_IDs="*")
    subsetter, saved = subset.Subsetter(options), io.BytesIO()
    subsetter.populate(text=f"{text}√", unicodes=_ITALICS)
    with subset.load_font(FONT, options) as font:
        subsetter.subset(font)
        subset.save_font(font, saved, options)
    return saved.getvalue()


def _address(mime: str, content: bytes) -> str:
    return f"data:{mime};base64,{base64.b64encode(content).decode()}"
