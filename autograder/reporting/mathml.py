"""TeX as MathML, which a browser sets with no script and no network."""

import html
from typing import Any
from xml.etree.ElementTree import tostring

from latex2mathml.converter import convert_to_element


def mathml(latex: str, options: dict[str, Any]) -> str:
    """A renderer for markdown-it's `dollarmath_plugin`."""
    latex = latex.replace("{aligned}", "{align*}")  # the converter knows only the second
    math = convert_to_element(latex, display="block" if options["display_mode"] else "inline")
    # The converter's own output is unescaped whole, which would let \text{<b>} through as a tag.
    for element in math.iter():
        element.text = element.text and html.unescape(element.text)
    return tostring(math, encoding="unicode")
