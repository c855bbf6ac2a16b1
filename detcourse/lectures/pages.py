"""Fill in the templates under assets/, and write the result without harming anyone's files."""

import json
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from detcourse.lectures.catalogue import Demo

MARK = "Written by detcourse for a lecture, and replaced when it is written again."
"""Near the start of every file, so that ours can be told from the user's."""

_templates = jinja2.Environment(
    loader=jinja2.ChoiceLoader(
        [
            jinja2.PackageLoader("detcourse.lectures", "assets"),
            jinja2.PackageLoader("detcourse.slides", "assets"),
            # By path, because importing course_lib.widgets would wait for torch.
            jinja2.FileSystemLoader(str(files("course_lib") / "widgets" / "base" / "assets")),
        ]
    ),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}


def render(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(mark=MARK, **values)


def gallery_page(demos: Iterable[Demo], *, with_photo: bool) -> str:
    """The index and every demo's frame. A demo's script is loaded when the demo is opened."""
    return render("gallery.html", demos=list(demos), with_photo=with_photo)


def demo_script(slug: str, data: dict[str, Any]) -> str:
    """A script and not JSON, which a page opened from a file may not fetch."""
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    return f'// {MARK}\n(window.demos ??= {{}})["{slug}"] = {text};\n'


def check_replaceable(paths: Iterable[Path]) -> None:
    """Raise unless each path is free, or holds a file that an earlier export wrote."""
    for path in paths:
        if path.exists():
            with path.open("rb") as file:
                if MARK.encode() not in file.read(200):
                    advice = "move it, or choose another --out"
                    raise FileExistsError(f"{path} was not written by detcourse: {advice}")
