"""A small lesson and its lecture, played from a file with the network off."""

import io
import os
import re
from unittest import mock

import pytest
from PIL import Image
from playwright.sync_api import expect

from detcourse import builder
from detcourse.lectures.cache import LessonCache
from detcourse.slides import excerpts
from detcourse.slides.page import deck_page
from detcourse.slides.source import FigureReference, read_deck
from tests import warm_kernels
from tests.browser.decks import faults_of_every_slide, number, open_deck
from tests.browser.drivers import button, position, ready

LESSON = """# 1. Overlap

```python figure="two colours"
import matplotlib.pyplot as plt
print("<b>as text</b>")
_, axes = plt.subplots(2, 2, figsize=(6, 4), layout="constrained")
for ax, colour in zip(axes.flat, ["red", "blue", "lime", "yellow"]):
    ax.set(facecolor=colour, xticks=[], yticks=[])
plt.show()
```

```python figure="a diagram"
from course_lib.diagrams import diagram
diagram("fpn")
```

```python demo="the stepper"
from course_lib.widgets import NmsStepper
NmsStepper(nms=lambda *_: None)
```
"""
LECTURE = r"""# 1. Overlap

The ratio is $\frac{I}{U}$.

Printed: two colours

Notes:
Say <i>hello</i>.

## Which colour?

Figure: two colours {panels=1}
Answer: Blue.
Figure: two colours {panels=2}

## Copies

Widget: the stepper
Answer: Three stay.
Notes: Ask first.

## A low threshold

Widget: the stepper {set=iou_threshold:0.2,per_class:false step=last}

## Two steps

Widget: the stepper {step=1-2}

## The end

Figure: a diagram {crop=0,10,50,100}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lesson")
    (folder / "01_overlap.md").write_text(LESSON)
    with mock.patch.dict(os.environ, warm_kernels.settings()):
        os.environ.pop("MPLBACKEND", None)
        return LessonCache(folder).run(builder.solution_notebook(folder / "01_overlap.md"))


@pytest.fixture
def write(run, tmp_path):
    def deck(lecture=LECTURE):
        (tmp_path / "text.md").write_text(lecture)
        page = deck_page(read_deck(tmp_path / "text.md"), run)
        (tmp_path / "a deck.html").write_text(page.html, encoding="utf-8")
        return tmp_path / "a deck.html"

    return deck


def press(page, key, times=1):
    for _ in range(times):
        page.keyboard.press(key)


@pytest.mark.parametrize(("panel", "colour"), [(1, (255, 0, 0)), (4, (255, 255, 0))])
def test_a_panel_is_its_axes_and_no_other(run, panel, colour):
    figure = excerpts.figure(run, FigureReference("", "two colours", panels=str(panel)))
    image = Image.open(io.BytesIO(figure.content)).convert("RGB")
    assert image.size == pytest.approx([2 * side for side in figure.size], abs=3)
    for x, y in (12, 12), (image.width - 12, image.height - 12):
        assert image.getpixel((x, y)) == pytest.approx(colour, abs=12)
    for x, y in (0, 50), (image.width - 1, 50), (50, 0), (50, image.height - 1):
        assert min(image.getpixel((x, y))) > 200


def test_a_clicker_goes_through_steps_answers_and_slides_and_back(page, write):
    slide = open_deck(page, write())
    expect(slide.locator("math mfrac")).to_be_visible()
    expect(slide.locator("pre")).to_have_text("<b>as text</b>")
    expect(slide.get_by_text("hello")).to_be_hidden()
    press(page, "PageDown")
    expect(slide.get_by_text("Blue.")).to_be_hidden()
    expect(slide.locator("img:visible")).to_have_count(1)
    press(page, "PageDown")
    expect(slide.get_by_text("Blue.")).to_be_visible()
    expect(slide.locator("img:visible")).to_have_count(2)
    press(page, "PageDown")
    ready(slide)
    press(page, "PageDown", 10)
    assert (number(page), position(slide)) == (3, (10, 10))
    expect(slide.locator(".dc-verdict")).to_have_count(0)
    expect(slide.get_by_text("Three stay.")).to_be_hidden()
    press(page, "PageDown")
    expect(slide.get_by_text("Three stay.")).to_be_visible()
    press(page, "PageDown")
    expect(slide.locator(".dc-say")).to_contain_text("2 of 5 boxes kept")

    press(page, "[")
    press(page, "PageUp", 2)
    assert (number(page), position(slide)) == (3, (9, 10))  # which has its own settings
    expect(slide.get_by_text("Three stay.")).to_be_hidden()
    button(slide, "Step").click()
    press(page, "ArrowRight", 2)  # though the widget now has the focus
    assert number(page) == 4
    expect(page).to_have_url(re.compile("#/3$"))
    page.reload()
    expect(slide.get_by_role("heading")).to_have_text("A low threshold")

    press(page, "]")
    ready(slide)
    press(page, "PageDown")
    assert (number(page), position(slide)) == (5, (2, 10))
    press(page, "PageDown")
    assert number(page) == 6
    press(page, "PageUp", 3)
    assert number(page) == 4


def test_the_speakers_window_shows_the_notes_and_steps_the_projectors_widget(page, write):
    slide = open_deck(page, write())
    press(page, "]", 2)
    with page.expect_popup() as popup:
        press(page, "s")
    speaker = popup.value
    notes = speaker.locator(".speaker-controls-notes .value")
    expect(notes).to_have_text("Ask first.")
    copy = speaker.frame_locator("#current-slide iframe").locator("section.present")
    ready(copy), ready(slide)
    press(speaker, "PageDown")
    press(page, "PageDown")
    for each in slide, copy:
        expect(each.locator(".dc-player output")).to_have_text("2 / 10")
    notes.click()  # keys now come by way of reveal.js, and not to one of the copies
    press(speaker, "]")
    for each in slide, copy:
        expect(each.get_by_role("heading")).to_have_text("A low threshold")
    press(speaker, "i")
    expect(notes).to_have_text("Say <i>hello</i>.")


def test_a_handout_has_a_page_for_each_slide(new_page, write):
    page = new_page(offline=True)
    page.goto(f"{write().as_uri()}?print-pdf")
    expect(page.locator(".pdf-page .dc-say:not(:empty)")).to_have_count(3)
    assert len(re.findall(rb"/Type /Page\b", page.pdf(prefer_css_page_size=True))) == 6


def test_the_measure_finds_a_slide_that_is_too_full(new_page, write):
    long, wide = "- A line\n" * 30, f"$${'x + ' * 80}y$$"
    deck = write(f"{LECTURE}\n## Long\n{long}\n## Wide\n{wide}")
    faults = faults_of_every_slide(new_page(offline=True), deck)
    assert {fault.partition(":")[0] for fault in faults} == {"a deck, slide 7", "a deck, slide 8"}
