"""A student's Markdown as HTML that can do nothing, for formgrader and the feedback alike."""

import contextlib
import html
import re
from typing import Any

import nh3
from markdown_it import MarkdownIt
from mdit_py_plugins.amsmath import amsmath_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin

from autograder.grading.notebooks import MAX_PROSE_CHARACTERS, cut_short
from autograder.reporting.mathml import mathml

MAX_RENDERED = 12_000
"""Longer text is shown as it was typed: hostile Markdown takes quadratic time to render."""

_TAGS = """
    p br em strong s code pre blockquote ul ol li hr a table thead tbody tr th td h1 h2 h3 h4 h5 h6
    math mrow mi mn mo mtext mspace mstyle mpadded menclose mfrac msqrt mroot
    msub msup msubsup munder mover munderover mtable mtr mtd
"""
_ATTRIBUTES = {
    "a": {"href"},
    "ol": {"start"},
    "math": {"display"},
    "mi": {"mathvariant"},
    "mo": {"fence", "form", "movablelimits", "stretchy"},
    "mspace": {"width"},
    "mstyle": {"displaystyle"},
    "mfrac": {"linethickness"},
    "mover": {"accent"},
    "mtable": {"displaystyle"},
    "mtd": {"columnalign"},
}
# A comment would hide the rest of its line from the marker, and macros can multiply without end.
_NOT_SET = re.compile(r"\$\$|(?<!\\)%|\\(?:def|newcommand|newenvironment|DeclareMathOperator)")


def _formula(latex: str, options: dict[str, Any]) -> str:
    """MathML, or what was typed if that cannot be set."""
    if not _NOT_SET.search(latex):
        with contextlib.suppress(Exception):  # the converter's errors have no base of their own
            return mathml(latex, options)
    return f"<code>{html.escape(f'${latex}$')}</code>"


_MARKDOWN = (
    MarkdownIt("js-default")
    .disable("image")
    .use(dollarmath_plugin, renderer=_formula, double_inline=True, allow_labels=False)
    .use(amsmath_plugin, renderer=lambda latex: _formula(latex, {"display_mode": True}))
)


def safe_html(markdown: str) -> str:
    """Any HTML in the Markdown is shown as text."""
    if len(markdown) <= MAX_RENDERED:
        return inert(_MARKDOWN.render(markdown))
    return inert(f"<pre>{html.escape(cut_short(markdown, 2 * MAX_PROSE_CHARACTERS))}</pre>")


def inert(markup: str) -> str:
    """One block on one line, so that formgrader's Markdown renderer passes it through untouched."""
    clean = nh3.clean(markup, tags=set(_TAGS.split()), attributes=_ATTRIBUTES, url_relative="deny")
    return "<div>" + re.sub(r"[\r\n]", "&#10;", clean.strip()) + "</div>"
