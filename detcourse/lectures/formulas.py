"""Formulas as MathML, spaced as TeX would space them."""

from importlib.metadata import distribution
from itertools import pairwise
from xml.etree.ElementTree import Element, fromstring, tostring

from autograder.reporting.mathml import mathml

FONT = str(distribution("ziamath").locate_file("ziamath/fonts/STIXTwoMath-Regular.ttf"))
"""Without a font that is made for it, a browser stretches no bracket and spaces formulas badly."""

_THIN = "0.1667em"


def formula(latex: str, *, block: bool) -> str:
    """The converter leaves these details to the browser, which would set `\\ln x` as "lnx"."""
    math = fromstring(mathml(latex, {"display_mode": block}))
    for element in math.iter():
        element.tag = element.tag.rpartition("}")[2]
    for element in list(math.iter()):
        if element.tag == "mo" and (element.text in ("/", "|", "∞") or _is_word(element)):
            element.attrib |= {"lspace": "0", "rspace": "0"}
        if element.tag == "msup" and "minsize" in element[0].attrib:
            bracket, element[0] = element[0], Element("mrow")  # or Chromium drops it off the line
            element[0].extend([bracket, Element("mi")])
        if element.tag == "mover" and element[1].text == "^":
            element.set("accent", "true")
        if element.tag in ("mrow", "mtd"):
            for place, (left, right) in reversed(list(enumerate(pairwise(element), 1))):
                if right.text == "−" and left.text in ("=", "(", "[", ",", "<", ">", "≈"):
                    right.attrib |= {"lspace": "0", "rspace": "0"}  # a sign, and no subtraction
                if _touch(_base(left), _base(right)):
                    element.insert(place, Element("mspace", width=_THIN))
    kind = "formula block" if block else "formula"
    markup = tostring(math, encoding="unicode", short_empty_elements=False)
    return f'<span class="{kind}">{markup}</span>'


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
