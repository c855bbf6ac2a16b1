"""What docs/slides.md asks of each of the course's decks."""

import re

from detcourse.slides.source import WidgetReference

MOST_WORDS = 45  # of a slide with its answer. The aim is 40


def words(lines):
    """A formula counts as one word, and so does each cell of a table that holds a number."""
    text = " ".join(line for line in lines if isinstance(line, str))
    text = re.sub(r"\$\$.+?\$\$|\$.+?\$", "x", text)
    return sum(bool(re.search(r"\w", word)) for word in text.replace("|", " ").split())


def faults_of_style(deck):
    pictures = [slide.body.picture or (slide.answer and slide.answer.picture) for slide in deck]
    rules = {
        "15 to 25 slides": 15 <= len(deck) <= 25,
        "three questions for the class": sum(bool(slide.answer) for slide in deck) >= 3,
        "a picture on three slides in five": 5 * sum(map(bool, pictures)) >= 3 * len(deck),
        "a live widget": any(isinstance(picture, WidgetReference) for picture in pictures),
        "no heading twice": len({slide.heading for slide in deck}) == len(deck),
    }
    for number, slide in enumerate(deck, 1):
        count = words(slide.body.text + (slide.answer.text if slide.answer else []))
        rules[f"1 to {MOST_WORDS} words on slide {number}, not {count}"] = 0 < count <= MOST_WORDS
        rules[f"at most 12 words in heading {number}"] = words([slide.heading]) <= 12
        rules[f"20 words of notes for slide {number}"] = words(slide.notes or []) >= 20
    return [f"it needs {rule}" for rule, kept in rules.items() if not kept]
