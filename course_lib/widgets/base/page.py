"""A widget as one HTML file that needs no kernel and no network."""

import html
import json
from importlib.resources import files
from typing import Any

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark; }}
body {{ max-width: max(660px, 138vh); margin: 0 auto; padding: 12px; }}
{css}
</style>
<main></main>
<script type="application/json" id="widget">{data}</script>
<script type="module">
{script}
const data = JSON.parse(document.getElementById("widget").textContent);
mountPage(document.querySelector("main"), data);
</script>
</html>
"""


def read_asset(name: str) -> str:
    """The text of a script or style sheet, by its path under `course_lib/widgets`."""
    return files("course_lib.widgets").joinpath(name).read_text(encoding="utf-8")


def render_page(title: str, css: str, data: dict[str, Any]) -> str:
    """Fill in the page. `data` is what `mountPage` in base/assets/page.js takes."""
    # Without a literal "<", no name in the data can close the script element that holds it.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    script = read_asset("base/assets/page.js")
    return _PAGE.format(title=html.escape(title), css=css, data=text, script=script)
