"""Chromium and Firefox for the browser tests, and a widget's page opened in it."""

import re

import pytest

from tests.browser import firefox
from tests.browser.chromium import MISSING, PATIENCE_MS, launch
from tests.browser.drivers import ready
from tests.browser.jupyterlab import serve


@pytest.fixture(scope="session")
def browser():
    if MISSING:
        pytest.skip(MISSING)
    with launch() as chromium:
        yield chromium


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def engine(request, browser):
    if request.param == "chromium":
        yield browser
        return
    if firefox.MISSING:
        pytest.skip(firefox.MISSING)
    with firefox.launch(browser.playwright) as other:
        yield other


@pytest.fixture
def page(engine):
    """A page in each browser. A console error, or any request to a network, fails the test."""
    errors = []

    def refuse(route):
        errors.append(f"asked for {route.request.url}")
        route.abort()

    with engine.new_context(viewport={"width": 1280, "height": 720}) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.route(re.compile("^https?:"), refuse)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(f"{page.url}: {error}"))
        page.on("console", lambda said: said.type == "error" and errors.append(said.text))
        yield page
    assert errors == []


@pytest.fixture
def new_page(browser):
    """Opens pages, given Playwright's context options. An uncaught script error fails the test."""
    contexts, errors = [], []

    def open_page(**options):
        context = browser.new_context(**{"viewport": {"width": 1280, "height": 900}, **options})
        contexts.append(context)
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.stack or str(error)))
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def show(new_page, tmp_path):
    """Opens a widget as a file with the network off, and returns the locator of its frame."""

    def open_widget(widget, choices=None, **options):
        path = tmp_path / "widget.html"
        path.write_text(widget.to_html(**choices or {}), encoding="utf-8")
        page = new_page(offline=True, **options)
        page.goto(path.as_uri())
        return ready(page.locator(".dc"))

    return open_widget


@pytest.fixture(scope="session")
def lab(browser, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("lab")) as server:
        yield server
