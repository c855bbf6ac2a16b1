"""Go through a deck with a clicker, as a lecturer would, and measure each slide."""

from tests.browser.drivers import ready

# In the slide's own pixels. A slide may not spill, overlap itself, or squeeze its picture.
FAULTS = """async () => {
    const sheet = Reveal.getCurrentSlide().querySelector(".sheet"), faults = [];
    await Promise.all([document.fonts.ready, ...[...sheet.querySelectorAll("img")].map((image) => image.decode())]);
    for (let n = 0; n < 3; n++) await new Promise(requestAnimationFrame);
    const slack = 3 * Reveal.getScale(), box = (selector) => sheet.querySelector(selector)?.getBoundingClientRect();
    const whole = sheet.getBoundingClientRect(), picture = box(".picture"), text = box(".text");
    const room = {left: whole.left, right: whole.right - 20 * Reveal.getScale(), top: box("h2").bottom, bottom: box("footer").top};
    const within = (inner, outer) => inner.left >= outer.left - slack && inner.right <= outer.right + slack && inner.top >= outer.top - slack && inner.bottom <= outer.bottom + slack;
    for (const node of sheet.querySelectorAll(".text, .text :is(pre, table, math), .picture, .dc")) {
        if (!within(node.getBoundingClientRect(), room) || (node.matches("pre, .dc") && node.scrollWidth > node.clientWidth + 16)) faults.push(`overflow: ${node.outerHTML.slice(0, 60)}`);
    }
    for (const node of sheet.querySelectorAll(".text :is(pre, table, math)")) {
        if (node.getBoundingClientRect().right > text.right + slack) faults.push(`wider than its column: ${node.outerHTML.slice(0, 60)}`);
    }
    if (picture && Math.min(picture.width, picture.height) < 300 * Reveal.getScale()) faults.push("the picture is squeezed");
    if (sheet.querySelector(".dc-verdict[data-status=error], merror")) faults.push("it shows an error");
    if (sheet.parentElement.querySelector(".notes").checkVisibility()) faults.push("the notes show");
    return faults;
}"""  # noqa: E501


def open_deck(page, path):
    page.goto(path.as_uri())
    page.wait_for_function("Reveal.isReady()")
    return page.locator("section.present")


def number(page):
    return page.evaluate("Reveal.getIndices().h + 1")


def faults_of_every_slide(page, path):
    """Measures each slide as it opens, and again at its widget's last step."""
    slide, faults = open_deck(page, path), []
    for expected in range(1, page.evaluate("Reveal.getTotalSlides()") + 1):
        assert number(page) == expected
        if slide.locator(".widget").count():
            ready(slide.locator(".dc"))
        found = page.evaluate(FAULTS)
        if slide.locator(".dc-player:visible").count():
            page.keyboard.press("End")
            found += page.evaluate(FAULTS)
        faults += [f"{path.stem}, slide {expected}: {fault}" for fault in found]
        page.keyboard.press("]")
    return faults
