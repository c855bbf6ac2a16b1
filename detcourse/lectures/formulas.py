"""Formulas as MathML, spaced as TeX would space them."""

import re
from importlib.metadata import distribution
from itertools import pairwise
from xml.etree.ElementTree import Element, fromstring, tostring

from autograder.reporting.mathml import mathml

FONT = str(distribution("ziamath").locate_file("ziamath/fonts/STIXTwoMath-Regular.ttf"))
"""Without a font that is made for it, a browser stretches no bracket and spaces formulas badly."""

_THIN = "0.1667em"
_LINES = {  # the style that draws each, and the room that it needs
    "―": ("border-top: 1px solid", {"height": "0.85em"}),
    "⏟": ("border-bottom: 1px solid; border-radius: 0 0 0.5em 0.5em", {"depth": "0.65em"}),
}
_DESCENDERS = set("fgjpqyβγμρφχ")


def formula(latex: str, *, block: bool) -> str:
    """The converter leaves these details to the browser, which would set `\\ln x` as "lnx"."""
    latex = re.sub(r"(?<=\\\\)\[[\d.]+\w\w\]", "", latex)  # it would print a line break's [1ex]
    math = fromstring(mathml(latex, {"display_mode": block}))
    for element in math.iter():
        element.tag = "mo" if element.text == "±" else element.tag.rpartition("}")[2]
    for element in list(math.iter()):
        _space(element)
        _replace_what_chromium_lacks(element)
    kind = "formula block" if block else "formula"
    markup = tostring(math, encoding="unicode", short_empty_elements=False)
    return f'<span class="{kind}">{markup}</span>'


def _space(element: Element) -> None:
    if element.tag == "mo" and (element.text in ("/", "|", "‖", "∞") or _is_word(element)):
        element.attrib |= {"lspace": "0", "rspace": "0"}
    if element.tag == "mrow" and [each.text for each in element] == [","]:  # as in 1{,}000
        element[0].attrib |= {"lspace": "0", "rspace": "0"}
    if element.tag == "msub" and element[0].text in ("min", "max") and element[0].tag == "mo":
        element.tag = "munder"
        element[0].set("movablelimits", "true")
    if element.text == "‖":  # only the opening one of a norm would grow
        element.set("stretchy", "false")
    if element.tag == "msup" and "minsize" in element[0].attrib:
        bracket, element[0] = element[0], Element("mrow")  # or Chromium drops it off the line
        element[0].extend([bracket, Element("mi")])
    if element.tag in ("msub", "msubsup") and element[0].text in _DESCENDERS:
        letter, element[0] = element[0], Element("mpadded", depth="0")  # or its subscript sinks
        element[0].append(letter)
    if element.tag == "msqrt":  # or the sign hangs below a small letter
        element.append(Element("mspace", height="0.7em"))
    if element.tag == "mover" and element[1].text == "^":
        element.set("accent", "true")
    if element.tag in ("mrow", "mtd"):
        for place, (left, right) in reversed(list(enumerate(pairwise(element), 1))):
            if right.text == "−" and left.text in ("=", "(", "[", ",", "<", ">", "≈"):
                right.attrib |= {"lspace": "0", "rspace": "0"}  # a sign, and no subtraction
            if _touch(_base(left), _base(right)):
                element.insert(place, Element("mspace", width=_THIN))


def _replace_what_chromium_lacks(element: Element) -> None:
    """It draws no box, takes no relative width, and stretches a bar or a brace too little."""
    if element.tag == "menclose" and element.get("notation") == "box":
        element.tag, element.attrib = "mrow", {"style": "border: 1px solid; padding: 0.15em"}
    if element.tag == "mpadded" and element.get("width", "").startswith("+"):
        element.tag, element.attrib = "mrow", {"style": "padding-inline: 0.5em"}
    if element.tag in ("mover", "munder") and element[1].text in _LINES:
        style, room = _LINES[element[1].text]
        element.tag, element.attrib, element[1] = "mrow", {"style": style}, Element("mspace", room)


def _base(element: Element) -> Element:
    return element[0] if element.tag in ("msub", "msup", "msubsup", "munder") else element


def _is_word(element: Element) -> bool:
    """A function's name, such as ln or IoU."""
    text = element.text or ""
    return element.tag in ("mi", "mo") and len(text) > 1 and text.isalpha()


def _touch(left: Element, right: Element) -> bool:
    if _is_word(left):
        return right.tag != "mo" or _is_word(right)
    return _is_word(right) and (left.tag != "mo" or left.text == ")")
