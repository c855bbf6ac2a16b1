"""The templates of the feedback page and the report. Whatever is put into them is escaped."""

import functools
import re

import jinja2
from markupsafe import Markup, escape


@functools.cache
def template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader(__package__)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters["points"] = lambda value: f"{round(value, 2):g}"
    environment.filters["ticks"] = _ticks
    return environment.get_template(name)


def _ticks(text: str) -> Markup:
    """Set what stands between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))
