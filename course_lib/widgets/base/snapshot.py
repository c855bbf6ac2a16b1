"""What a saved notebook shows in a widget's place once the kernel that made it is gone.

A widget's own output holds a PNG, which viewers show when they cannot or may not run widgets.
JupyterLab, in a notebook that it trusts, ignores that PNG and prints an error instead. So a second
output follows: a note, a small hidden copy of the picture, and a style sheet that swaps the error
for that copy. A widget that is running hides this output (see assets/kernel.js).
"""

import base64
import html
import io

from PIL import Image

from course_lib.widgets.base.page import read_asset

NOTE = "This is a saved picture. To use the widget, run the cells above and then this one."

# JupyterLab's sanitiser would drop a `hidden` that had no value.
_OUTPUT = """<div class="dc-snapshot dc-snapshot-{key}">
<style>{css}</style>
<img hidden="hidden" alt="{title}" src="data:image/webp;base64,{picture}">
<p><em>{note}</em></p>
</div>"""


def snapshot_output(key: str, title: str, png: bytes) -> dict[str, str]:
    """The second output's data, for the widget whose `snapshot_key` is `key`."""
    webp = io.BytesIO()
    Image.open(io.BytesIO(png)).convert("RGB").save(webp, format="WEBP", quality=85, method=2)
    markup = _OUTPUT.format(
        key=key,
        css=read_asset("base/assets/snapshot.css"),
        title=html.escape(title),
        picture=base64.b64encode(webp.getvalue()).decode("ascii"),
        note=NOTE,
    )
    return {"text/plain": NOTE, "text/html": markup}
