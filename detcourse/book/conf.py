"""Sphinx's settings. Nothing here may fetch from a network, or show the library's source."""

import inspect
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.inspect import signature, stringify_signature

from detcourse.book.reference import as_rst
from detcourse.lectures.formulas import formula

project = html_title = "detcourse"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.githubpages"]
templates_path = ["assets/templates"]
smartquotes = False
highlight_language = "none"

myst_enable_extensions = ["dollarmath", "html_image"]
myst_dmath_allow_labels = False
myst_dmath_double_inline = True
myst_heading_anchors = 4

napoleon_use_param = napoleon_use_rtype = False
add_module_names = False
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
maximum_signature_line_length = 110
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["assets/static"]
html_css_files = ["widget.css", "book.css"]
html_js_files = ["page.js", "book.js"]
html_favicon = "assets/static/logo.svg"
html_math_renderer = "mathml"
html_copy_source = html_show_copyright = html_use_index = html_domain_indices = False
pygments_style, pygments_dark_style = "xcode", "github-dark"


def _colours(brand: str) -> dict[str, str]:
    links = {f"color-brand-{name}": brand for name in ("primary", "content", "visited")}
    return links | {"color-sidebar-link-text--top-level": "var(--color-foreground-secondary)"}


html_theme_options = {
    "top_of_page_buttons": [],
    "light_css_variables": _colours("#0067a3"),
    "dark_css_variables": _colours("#6cc0f0"),
}


def _visit_math(translator: Any, node: nodes.Element) -> None:
    block = isinstance(node, nodes.math_block)
    translator.body.append(formula(node.astext(), block=block))
    raise nodes.SkipNode


def _constructor(app: Sphinx, what: str, name: str, value: Any, *_: Any) -> tuple[str, None] | None:
    """A widget's arguments are its `__init__`'s, where autodoc would take traitlets' `__new__`."""
    if what == "class" and name.startswith("course_lib.widgets") and hasattr(value, "traits"):
        found: inspect.Signature = signature(value.__init__, bound_method=True)
        return stringify_signature(found, False, False), None
    return None


def _docstring(app: Sphinx, what: str, name: str, value: Any, _: Any, lines: list[str]) -> None:
    lines[:] = as_rst(lines)


def _colons(app: Sphinx, what: str, name: str, value: Any, _: Any, lines: list[str]) -> None:
    lines[:] = [line.replace("** -- ", "**: ") for line in lines]


def _is_borrowed(app: Sphinx, what: str, name: str, value: Any, *_: Any) -> bool | None:
    """A part's default is a function with an entry of its own, and no method of the class."""
    return (inspect.isfunction(value) and "." not in value.__qualname__) or None


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (_visit_math, None), (_visit_math, None))
    app.config.html_static_path.append(str(app.srcdir / "_static"))
    app.config.html_extra_path.append(str(app.srcdir / "_extra"))
    app.connect("autodoc-process-signature", _constructor)
    app.connect("autodoc-process-docstring", _docstring, priority=400)  # before napoleon
    app.connect("autodoc-process-docstring", _colons, priority=600)
    app.connect("autodoc-skip-member", _is_borrowed)
