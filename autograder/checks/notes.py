"""The coloured notes that test cells and demos show in a notebook."""

import itertools
import re
from html import escape

from autograder.checks.judging import INDENT

_LOOKS = {"passed": ("✓", "#009E73"), "unfinished": ("…", "#E69F00"), "failed": ("✗", "#D55E00")}
_WHOLE_WORDS = "word-break: normal; overflow-wrap: normal"
_QUOTE = f"white-space: pre-wrap; {_WHOLE_WORDS}; margin: 0; padding: 0 0 0 4ch; text-indent: -2ch"
_CODE = "white-space: nowrap"


def show_note(status: str, text: str, html: str = "") -> None:
    """Show `text`, which has code in backticks or on indented lines, and then `html`."""
    from IPython.display import display

    sign, colour = _LOOKS[status]
    first, *rest = text.splitlines()
    parts = [f"<div><b>{sign}</b> {_prose(first)}</div>"]
    for quoted, lines in itertools.groupby(rest, key=lambda line: line.startswith(INDENT)):
        if quoted:
            rows = (_prose(line.removeprefix(INDENT)) for line in lines)
            blocks = ["".join(f'<pre style="{_QUOTE}; background: none">{r}</pre>' for r in rows)]
        else:
            blocks = [_prose(line) for line in lines]
        parts += [f'<div style="margin-top: 0.5em">{block}</div>' for block in blocks]
    style = f"border-left: 4px solid {colour}; background: {colour}1a; padding: 0.4em 0.8em"
    # The class keeps MathJax from reading a student's `$` as the start of a formula.
    opening = f'<div class="tex2jax_ignore mathjax_ignore" style="{style}; {_WHOLE_WORDS}">'
    page = f"{opening}{''.join(parts)}{html}</div>"
    display({"text/plain": f"{sign} {text.replace('`', '')}", "text/html": page}, raw=True)


def folded(summary: str, html: str) -> str:
    return f"<details><summary>{summary}</summary>{html}</details>"


def _prose(line: str) -> str:
    return re.sub(r"`([^`]+)`", rf'<code style="{_CODE}">\1</code>', escape(line))
