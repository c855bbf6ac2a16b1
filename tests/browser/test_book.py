"""A built book, from disk and with no network: the one in DETCOURSE_BOOK, or one of two lessons."""

import functools
import html
import os
import re
from pathlib import Path
from unittest import mock
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import expect

from detcourse.book import reference
from detcourse.book.site import write_book
from detcourse.lectures.cache import LessonCache, students_notebook
from tests import warm_kernels
from tests.book.answers import leaked, secrets, text_of
from tests.browser.decks import faults_of_every_slide
from tests.browser.drivers import button, pixels, position, ready

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")

GIVEN = os.environ.get("DETCOURSE_BOOK")
DESKTOP, PHONE = {"width": 1440, "height": 900}, {"width": 360, "height": 560}

# The theme clips what overflows the page, so each element is measured unless its box scrolls.
FAULTS = """async () => {
    await document.fonts.ready;
    await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
    const article = document.querySelector("article"), faults = [];
    const limit = Math.min(document.documentElement.clientWidth, article.getBoundingClientRect().right + 16);
    (function measure(parent) {
        for (const node of parent.children) {
            if (node.getBoundingClientRect().right > limit) faults.push(`overflow: ${node.outerHTML.slice(0, 150)}`);
            else if (getComputedStyle(node).overflowX === "visible" && !node.matches(".dc")) measure(node);
        }
    })(article);
    for (const node of document.querySelectorAll("article, .dc")) {
        if (node.scrollWidth > node.clientWidth + 16) faults.push(`too wide: ${node.outerHTML.slice(0, 80)}`);
    }
    for (const node of article.querySelectorAll(".problematic, .system-message")) faults.push(node.outerHTML);
    return faults;
}"""  # noqa: E501
LOADED = """async () => {
    for (const node of document.querySelectorAll("details")) node.open = true;
    await Promise.all([...document.images].map((image) => ((image.loading = "eager"), image.decode())));
}"""  # noqa: E501


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    if GIVEN:
        return Path(GIVEN).resolve()
    cache, notebook = LessonCache(tmp_path_factory.mktemp("cache")), students_notebook("02_nms")
    with mock.patch.dict(os.environ, warm_kernels.settings()):
        os.environ.pop("MPLBACKEND", None)
        run = cache.get(notebook)
    assert [(each.arguments, each.digest) for each in run.downloads] == [(("aquarium",), None)]
    assert cache.find(notebook) == run
    assert [each.mime for each in run.titled("three boxes on two dogs")] == ["image/webp"]
    folder = tmp_path_factory.mktemp("a book #1")
    with mock.patch.object(reference, "MODULES", ["course_lib.ops"]):
        write_book(folder, {"02_nms": run, "p2_faster_rcnn": None})
    return folder


def test_no_file_holds_an_answer(book):
    files = [path for path in book.rglob("*") if path.suffix not in (".png", ".webp", ".ttf")]
    texts = {path: path.read_text("utf-8", "replace") for path in files if path.is_file()}
    pages = "\n".join(text_of(text) for path, text in texts.items() if path.suffix == ".html")
    assert "Greedy non-maximum suppression: keep" in text_of(
        texts[book / "api/course_lib.ops.html"]
    )
    assert leaked(pages) == []
    others = (text for path, text in texts.items() if path.suffix != ".html")
    assert leaked("\n".join(others).replace("\\n", "").replace('\\"', '"')) == []

    # The index holds single words, so look there for names that only the answers use.
    names = set(re.findall(r"\b[a-z]+_\w+", " ".join(text for _, text in secrets())))
    private = {name for name in names if name not in pages}
    assert private and not private & set(re.findall(r"\w+", texts[book / "searchindex.js"]))


def test_every_link_leads_somewhere_and_every_page_credits_the_photos(book):
    @functools.cache
    def ids(path):
        return set(re.findall(r' id="([^"]+)"', path.read_text(encoding="utf-8")))

    broken = []
    for path in book.rglob("*.html"):
        text = path.read_text(encoding="utf-8")
        assert "Aquarium Dataset" in text and "licenses/by/4.0" in text
        for link in set(re.findall(r'<\w+ [^<>]*?\b(?:href|src)="([^"]*)"', text)):
            url = urlsplit(html.unescape(link))
            if not url.scheme:
                target = (path.parent / unquote(url.path)).resolve() if url.path else path
                there = target.is_file() and target.is_relative_to(book)
                if not there or (url.fragment and unquote(url.fragment) not in ids(target)):
                    broken.append(f"{path.name}: {link}")
    assert broken == []


def test_every_page_opens_and_fits_a_desktop_and_a_phone(book, page):
    faults, sizes = [], [DESKTOP, PHONE]
    page.set_viewport_size(DESKTOP)
    for path in sorted(set(book.rglob("*.html")) - set(book.glob("slides/*"))):
        if not GIVEN and path.parent.name == "docs" and path.stem != "widgets":
            continue  # for the suite's time, the widest page stands for the manual
        page.goto(path.as_uri())
        page.evaluate(LOADED)
        for widget in page.locator(".widget").all():
            ready(widget)
        faults += [f"{path.name}: {fault}" for fault in page.evaluate(FAULTS)]
        sizes.reverse()
        page.set_viewport_size(sizes[0])
        faults += [f"{path.name}: {fault}" for fault in page.evaluate(FAULTS)]
    assert faults == []

    page.locator("article").evaluate("node => node.innerHTML = '<p style=\"width: 150vw\">x</p>'")
    assert page.evaluate(FAULTS)


def test_every_chapter_links_to_a_deck_whose_slides_all_fit(book, page):
    chapters = sorted(book.glob("lessons/[0-9]*.html"))
    faults = []
    for chapter in chapters:
        assert f'href="../slides/{chapter.name}"' in chapter.read_text(encoding="utf-8")
        faults += faults_of_every_slide(page, book / "slides" / chapter.name)
    assert chapters and faults == []


def test_a_widget_steps_on_a_phone_with_its_picture_in_view(book, page):
    page.set_viewport_size(PHONE)
    page.goto((book / "lessons/02_nms.html").as_uri())
    widget, *_ = [ready(each) for each in page.locator(".widget").all()]
    assert page.evaluate("document.activeElement === document.body && scrollY === 0")
    picture, step = widget.locator("canvas").first, button(widget, "Step")
    picture.evaluate(
        "node => scrollBy({top: node.getBoundingClientRect().y - 80, behavior: 'instant'})"
    )
    before, box = pixels(widget), step.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)  # no scrolling
    expect(widget.locator(".dc-player output")).to_contain_text("1 / ")
    assert position(widget)[0] == 1 and pixels(widget) != before
    assert picture.evaluate(
        """node => {
            const {left, right, top, bottom} = node.getBoundingClientRect();
            const on = (y) => document.elementFromPoint((left + right) / 2, y);
            return [top + 2, bottom - 2].every((y) => node.parentElement.contains(on(y)));
        }"""
    )

    page.locator(".theme-toggle:visible").click()  # from the system's, which is light
    expect(widget.locator(".dc")).to_have_attribute("data-theme", "dark")
    expect(page.locator(".formula.block math").first).to_be_visible()
    assert page.evaluate("[...document.fonts].map((font) => font.status)") == ["loaded"]


def test_search_finds_a_chapter_and_a_function(book, page):
    page.goto((book / "index.html").as_uri())
    page.locator(".sidebar-search").fill("batched_nms")
    page.keyboard.press("Enter")
    found = page.locator("#search-results")
    expect(found.get_by_role("link", name="course_lib.ops.batched_nms")).to_be_visible()
    found.get_by_role("link", name="2. From many boxes").first.click()
    expect(page.locator("article h1")).to_contain_text("non-maximum suppression")
