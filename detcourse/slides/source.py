"""Read a lecture's Markdown. docs/slides.md describes it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from markdown_it import MarkdownIt
from nbformat import NotebookNode

from detcourse.lectures.results import is_demo, title_of

_HEADING = re.compile(r"##?\s+(.+)")
_PART = re.compile(r"(Answer|Notes):\s*(.*)")
_RESULT = re.compile(r"(Figure|Widget|Printed):\s*(.+?)(?:\s*\{(.*)\})?")

Count = Annotated[int, msgspec.Meta(ge=1)]
Spans = Annotated[str, msgspec.Meta(pattern=r"^\d+(-\d+)?(,\d+(-\d+)?)*$")]


class Reference(msgspec.Struct, tag_field="kind", forbid_unknown_fields=True):
    """A result of the lesson, by the title of the cell that shows it."""

    place: str
    title: str
    number: Count = 1
    """Which of the cell's results of this kind."""
    download: bool = False
    """Whether the cell would show something else if the chapter lacked one of its downloads."""


class FigureReference(Reference, tag="Figure"):
    panels: Spans | None = None
    crop: Annotated[str, msgspec.Meta(pattern=r"^(\d+(\.\d+)?,){3}\d+(\.\d+)?$")] | None = None
    layout: Literal["beside", "below"] | None = None


class WidgetReference(Reference, tag="Widget"):
    step: Annotated[str, msgspec.Meta(pattern=r"^(\d+(-\d+)?|last)$")] | None = None
    set: Annotated[str, msgspec.Meta(pattern=r"^\w+:[^,]+(,\w+:[^,]+)*$")] | None = None


class PrintedReference(Reference, tag="Printed"):
    lines: Spans | None = None


@dataclass
class Part:
    """What a slide shows at first, or what a click adds to it."""

    text: list[str | PrintedReference] = field(default_factory=list)
    """Lines of Markdown."""
    picture: FigureReference | WidgetReference | None = None

    @property
    def references(self) -> list[Reference]:
        return [each for each in (*self.text, self.picture) if isinstance(each, Reference)]


@dataclass
class Slide:
    heading: str
    body: Part = field(default_factory=Part)
    answer: Part | None = None
    notes: list[str] | None = None

    @property
    def references(self) -> list[Reference]:
        return self.body.references + (self.answer.references if self.answer else [])


def read_deck(path: Path) -> list[Slide]:
    """The first slide is the title's."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as that") from None
    fences = (token.map for token in MarkdownIt().parse("\n".join(lines)) if token.type == "fence")
    code = {number for span in fences if span for number in range(*span)}
    slides: list[Slide] = []
    for number, line in enumerate(lines):
        place = f"{path}, line {number + 1}"
        marked = "" if number in code else line.rstrip()
        if heading := _HEADING.fullmatch(marked):
            slides.append(Slide(heading[1]))
        elif slides:
            _add(slides[-1], line, marked, place)
        elif line.strip():
            raise ValueError(f"{place}: the first slide needs a heading, such as # Title")
    if not slides:
        raise ValueError(f"{path} has no slides")
    return slides


def check_titles(deck: list[Slide], notebook: NotebookNode) -> None:
    """Find a mistyped title now, and not after the chapter has run for minutes."""
    titles = [title for cell in notebook.cells if is_demo(cell) and (title := title_of(cell))]
    for reference in (each for slide in deck for each in slide.references):
        if reference.title not in titles:
            listed = "".join(f"\n  {title}" for title in titles)
            cause = f"no cell of the chapter has the title {reference.title!r}"
            raise ValueError(f"{reference.place}: {cause}. Its titles are:{listed}")


def _add(slide: Slide, line: str, marked: str, place: str) -> None:
    """`marked` is the line, or empty if it is code and so can mark nothing."""
    if slide.notes is not None:
        if marked.startswith(("Answer:", "Figure:", "Widget:", "Printed:")):
            raise ValueError(f"{place}: put {marked.partition(':')[0]}: before Notes:")
        slide.notes.append(line)
        return
    part = slide.answer or slide.body
    if label := _PART.fullmatch(marked):
        if label[1] == "Notes":
            slide.notes = [label[2]]
        elif slide.answer:
            raise ValueError(f"{place}: a slide can have only one answer")
        else:
            slide.answer = Part([label[2]])
    elif result := _RESULT.fullmatch(marked):
        reference = _reference(result[1], result[2], result[3] or "", place)
        if isinstance(reference, PrintedReference):
            part.text.append(reference)
        elif part.picture:
            raise ValueError(f"{place}: a slide, or its answer, can have only one figure or widget")
        elif slide.answer and WidgetReference in (type(reference), type(slide.body.picture)):
            raise ValueError(f"{place}: an answer can neither be a widget nor cover one")
        else:
            part.picture = reference
    else:
        part.text.append(line)


def _reference(
    kind: str, title: str, options: str, place: str
) -> FigureReference | WidgetReference | PrintedReference:
    pairs = (option.partition("=") for option in options.split())
    fields = {name: value if equals else True for name, equals, value in pairs}
    try:
        return msgspec.convert(
            fields | {"kind": kind, "title": title, "place": place},
            FigureReference | WidgetReference | PrintedReference,
            strict=False,
        )
    except msgspec.ValidationError as error:
        raise ValueError(f"{place}: {{{options}}} are not a {kind}'s options. {error}") from None
