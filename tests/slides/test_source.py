"""Reading a lecturer's own text, and making a page of it from stored results."""

import io

import pytest
from PIL import Image
from typer.testing import CliRunner

from detcourse import course
from detcourse.cli import app
from detcourse.lectures.cache import Demo, LessonCache, Run
from detcourse.lectures.downloads import Download
from detcourse.lectures.results import Figure, Printed, Widget
from detcourse.slides.page import deck_page
from detcourse.slides.source import read_deck

TEXT = """# Café

~~~py
# no heading
Notes: nor notes
~~~

## Why?
Figure: a plot {panels=1 layout=below}
Answer: Because.
Printed: a plot {lines=1,3}
Notes:
Wait.
"""


@pytest.fixture
def read(tmp_path):
    def deck(text):
        (tmp_path / "mine.md").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_deck(tmp_path / "mine.md")

    return deck


def stored(*downloads):
    Image.new("RGB", (40, 20)).save(image := io.BytesIO(), "png")
    plot = Figure("image/png", image.getvalue(), "", (40, 20), [(0, 0, 0.5, 1)])
    demos = [
        Demo("a", "a plot", [plot, Printed("  one\n  two\n   three\n")]),
        Demo("b", "a widget", [Widget({"choices": {"k": [1, 2.5], "boxes": [[0]]}})]),
        Demo("c", "photos", []),
    ]
    return Run(1, "02_nms", False, list(downloads), demos)


def test_code_marks_nothing_and_options_take_an_excerpt(read):
    title, question = deck = read(TEXT)
    assert (title.heading, title.notes, question.notes[1]) == ("Café", None, "Wait.")
    page = deck_page(deck, stored()).html
    assert "<code>one\n three\n</code>" in page and 'width="20" height="20"' in page
    assert 'class="sheet below question"' in page


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("## ", "##\xa0").replace("Figure: ", "Figure:\xa0"),
        TEXT.replace("}\n", "}  \n").rstrip(),
    ],
)
def test_a_file_as_editors_save_it_is_the_same_deck(read, saved):
    assert deck_page(read(saved), stored()) == deck_page(read(TEXT), stored())


def test_text_stays_text(read):
    tag = "<img src=x onerror=alert(1)>"
    deck = read(f"# {tag}\n{tag} ![](x.png) $\\text{{{tag}}}$\nFigure: {tag}\nNotes: {tag}")
    assert "<img" not in deck_page(deck, None).html.partition("<body>")[2]
    assert "costs $5 or $10." in deck_page(read("# A\nIt costs $5 or $10."), None).html


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TEXT.encode("utf-16"), "is not UTF-8"),
        ("\n", "has no slides"),
        ("Hello\n# A", "line 1: the first slide needs a heading"),
        ("# A\nNotes:\nAnswer: no", "line 3: put Answer: before Notes:"),
        ("# A\nNotes:\nFigure: a plot", "line 3: put Figure: before Notes:"),
        ("# A\nAnswer:\nAnswer:", "only one answer"),
        ("# A\nFigure: a plot\nWidget: a widget", "only one figure or widget"),
        ("# A\nWidget: a widget\nAnswer:\nFigure: a plot", "neither be a widget nor cover one"),
        ("# A\nFigure: a plot {lines=1}", "unknown field `lines`"),
        ("# A\nFigure: a plot {panels=1-2}", "line 2: panels=1-2, but it has 1 panels"),
        ("# A\nFigure: a plot {panels=0}", "but it has 1 panels"),
        ("# A\nFigure: a plot {crop=50,0,40,100}", "left,top,right,bottom"),
        ("# A\nFigure: a plot {crop=0,0,50,50 panels=1}", "not both"),
        ("# A\nFigure: a plot {number=2}", "has no number 2"),
        ("# A\n$x_1_2$", r"the formula \$x_1_2\$ cannot be read"),
        ("# A\nFigure: photos", "shows 0 of the kind Figure"),
        ("# A\nWidget: a widget {set=k:2}", "k:2 is not stored. It has k: 1, 2.5$"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        deck_page(read(text), stored())


def test_slides_that_lack_a_download_are_left_out(read):
    deck = read(
        "# A\n## None\nFigure: photos\n## Stand-in\nFigure: a plot {download}\n## B\nFigure: a plot"
    )
    page = deck_page(deck, stored(Download("data_scripts", ("aquarium",), None)))
    assert page.left_out == ["None", "Stand-in"] and "<span>2 / 2</span>" in page.html
    del deck[1]
    assert deck_page(deck, stored(Download("data_scripts", ("aquarium",), "1f"))).left_out == []


@pytest.fixture
def slides(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path / "cache")
    monkeypatch.setattr("detcourse.lectures.cache._environment", list)
    monkeypatch.setattr(LessonCache, "run", lambda *_: pytest.fail("the chapter was run"))
    return lambda *arguments: CliRunner().invoke(app, ["slides", *arguments])


def test_the_command_replaces_its_own_slides_and_nothing_else(slides, tmp_path):
    for chapter in "1", "02_nms":
        assert slides(chapter, "--no-run", "--out", "a.html").exit_code == 0
    assert "<title>2. " in (tmp_path / "a.html").read_text(encoding="utf-8")
    (tmp_path / "02_nms.slides.html").write_text("mine")
    assert isinstance(slides("2").exception, FileExistsError)
    assert (tmp_path / "02_nms.slides.html").read_text() == "mine"
    assert "choose from 01_iou" in str(slides("99").exception)


def test_a_lecturers_text_starts_as_ours_and_is_then_theirs(slides, tmp_path):
    mine = tmp_path / "mine.md"
    assert "is a copy of our slides" in slides("2", "--no-run", "--text", "mine.md").output
    assert mine.read_bytes() == (course.SLIDES / "02_nms.md").read_bytes()
    mine.write_text("# Mine")
    assert slides("2", "--no-run", "--text", "mine.md").exit_code == 0
    assert "<title>Mine" in (tmp_path / "02_nms.slides.html").read_text(encoding="utf-8")
    assert "different files" in str(slides("2", "--text", "new", "--out", "new").exception)
    mine.write_text("# Mine\nFigure: three dogs")  # which is refused before anything is run
    assert "\n  three boxes on two dogs" in str(slides("2", "--text", "mine.md").exception)
