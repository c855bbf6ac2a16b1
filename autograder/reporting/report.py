"""One page for the lecturer: how the class did, and what to teach again. It names no student."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from autograder.classroom.folder import ClassFolder
from autograder.exercises import find_exercise
from autograder.grading.master import Master
from autograder.grading.totals import Standing, having, standings
from autograder.reporting.pages import template

MAX_BINS = 25
MAX_MISTAKES = 10


@dataclass(frozen=True)
class _Common:
    exercise: str
    name: str
    count: int
    advice: str


def report_page(folder: ClassFolder, chapter: str) -> str:
    master = folder.master(chapter)
    everyone = standings(folder, master)
    graded = having(everyone, "graded")
    unmarked = sum(each.unmarked for each in graded)
    # Half-marked written answers would bend the distribution, so they count only once all are in.
    if unmarked:
        cells = [f"test_{name}" for name in master.exercises]
        scores = [sum(each.marks.get(cell, 0.0) for cell in cells) for each in graded]
        most = sum(master.exercises.values())
    else:
        scores, most = [each.raw_score for each in graded], sum(master.points.values())
    return template("report.html").render(
        chapter=chapter,
        title=master.title,
        statuses=Counter(each.status for each in everyone),
        unmarked=unmarked,
        most=most,
        median=statistics.median(scores),
        mean=statistics.mean(scores),
        full=sum(score >= most for score in scores),
        bins=_histogram(scores, most),
        exercises={
            name: Counter(each.findings[name].status for each in graded if name in each.findings)
            for name in master.exercises
        },
        mistakes=_commonest(graded, master),
    )


def _histogram(scores: Sequence[float], most: float) -> list[tuple[int, int]]:
    """Each bin's lowest score, and its count."""
    width = max(math.ceil((most + 1) / MAX_BINS), 1)
    counts = Counter(int(min(max(score, 0), most) // width) for score in scores)
    return [(index * width, counts[index]) for index in range(int(most // width) + 1)]


def _commonest(graded: Sequence[Standing], master: Master) -> list[_Common]:
    counts = Counter(
        (exercise, finding.mistake)
        for each in graded
        for exercise, finding in each.findings.items()
        if finding.mistake and exercise in master.exercises
    )
    common = []
    for (exercise, name), count in counts.most_common(MAX_MISTAKES):
        advice = {mistake.name: mistake.advice for mistake in find_exercise(exercise).mistakes}
        common.append(_Common(exercise, name, count, advice.get(name, "")))
    return common
