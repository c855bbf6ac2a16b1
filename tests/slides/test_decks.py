"""The course's own lectures. test_book.py opens those of a built book, with their figures."""

import re

import pytest

from detcourse import course
from detcourse.lectures.cache import students_notebook
from detcourse.slides.page import deck_page
from detcourse.slides.source import Slide, check_titles, read_deck
from tests.book.answers import leaked, text_of
from tests.slides.style import faults_of_style


@pytest.mark.parametrize("chapter", course.chapters())
def test_a_deck_keeps_the_rules_and_names_its_lessons_cells(chapter):
    deck = read_deck(course.SLIDES / f"{chapter}.md")
    assert deck[0].heading.startswith(f"{int(chapter[:2])}. ")
    assert faults_of_style(deck) == []
    check_titles(deck, students_notebook(chapter))
    assert not any(each.download for slide in (deck[0], deck[-1]) for each in slide.references)


def test_the_rules_refuse_prose_that_is_cut_into_pages():
    slide = Slide("A heading")
    slide.body.text = ["word " * 46]
    assert len(faults_of_style([slide])) == 6


def test_no_deck_gives_an_answer_or_shows_raw_tex():
    slides = [slide for path in course.SLIDES.glob("*.md") for slide in read_deck(path)]
    page = deck_page(slides, None).html
    text = text_of("".join(re.findall("<section>.*?</section>", page, re.DOTALL)))
    assert "How many dogs?" in text and leaked(text) == []
    assert re.findall(r".*[$\\].*|.*\*\*.*", text) == []
