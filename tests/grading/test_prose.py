"""Formulas in what students write."""

import html

import pytest

from autograder.reporting.markdown import MAX_RENDERED, inert, safe_html


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        (r"$\frac{1}{p_t}$", "<mfrac><mrow><mn>1</mn></mrow><mrow><msub><mi>p</mi><mi>t</mi>"),
        (r"2$\times$ faster", "<mo>\N{MULTIPLICATION SIGN}</mo></mrow></math> faster"),
        ("$$\na\n+ b\n$$", '<math display="block"><mrow><mi>a</mi><mo>+</mo><mi>b</mi>'),
        (r"so $$\begin{aligned} a &= b \\ c &= d \end{aligned}$$", "</mtr><mtr>"),
        ("\\begin{align*}\na &= b \\\\\nc &= d\n\\end{align*}", "</mtr><mtr>"),
        (r"$\text{<b> & c}$", "<mtext>&lt;b&gt;&nbsp;&amp;&nbsp;c</mtext>"),
        (r"$50\%$", "<mn>50</mn><mi>%</mi>"),
        ("`$a$`", "<code>$a$</code>"),
    ],
)
def test_a_formula_is_set(typed, shown):
    assert shown in safe_html(typed)
    assert shown in inert(safe_html(typed))  # as the feedback page does


@pytest.mark.parametrize(
    "typed", ["$x^$", r"$\left( <b>$", "$50% of them$", r"$\def\a{bb}\a$", "it costs $5"]
)
def test_a_bad_formula_stays_as_it_was_typed(typed):
    assert html.escape(typed) in safe_html(typed)
    assert "<math" not in safe_html(typed)


def test_a_formula_cannot_link_hide_or_restyle():
    page = safe_html(r"$\href{http://127.0.0.1:9}{a} \phantom{b} \color{white} \style{top:0}{c}$")
    assert not [word for word in ("href", "phantom", "white", "top:0") if word in page]
    assert all(f"<mi>{letter}</mi>" in page for letter in "abc")


def test_a_long_answer_is_shown_as_it_was_typed():
    typed = "*a*" + " " * MAX_RENDERED + "end"
    assert safe_html(typed) == f"<div><pre>{typed}</pre></div>"
