"""One page for the lecturer: how the class did, and what to teach again. It names no student."""

import itertools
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
MAX_MISTAKES = 8


@dataclass(frozen=True)
class _Common:
    exercise: str
    name: str
    count: int
    advice: str


def report_page(folder: ClassFolder, chapter: str) -> str:
    master = folder.master(chapter)
    everyone = standings(folder, master)
    having(everyone, "graded")
    scored = [each for each in everyone if each.has_score]
    scores, most = [each.score for each in scored], sum(master.points.values())
    return template("report.html").render(
        chapter=chapter,
        title=master.title,
        graded=len(scored),
        others=Counter(each.status for each in everyone if not each.has_score),
        unmarked=sum(each.unmarked for each in scored),
        late=any(each.penalty for each in scored),
        most=most,
        median=statistics.median(scores),
        mean=statistics.mean(scores),
        full=sum(score >= most for score in scores),
        bins=_histogram(scores, most),
        exercises={
            cell.removeprefix("test_"): Counter(_result(each, cell, points) for each in scored)
            for cell, points in master.points.items()
        },
        mistakes=_commonest(scored, master),
    )


def _result(standing: Standing, cell: str, points: float) -> str:
    """How one exercise or question went. A mark given by hand outranks the check."""
    if cell in standing.waiting:
        return "unmarked"
    if cell in standing.by_hand:
        mark = standing.marks[cell]
        return "passed" if mark >= points else "partly" if mark > 0 else "failed"
    finding = standing.findings.get(cell.removeprefix("test_"))
    return finding.status if finding else "unfinished"


def _histogram(scores: Sequence[float], most: float) -> list[tuple[int, int]]:
    """Each bin's lowest score, and its count."""
    width = max(math.ceil((most + 1) / MAX_BINS), 1)
    counts = Counter(int(min(max(score, 0), most) // width) for score in scores)
    return [(index * width, counts[index]) for index in range(int(most // width) + 1)]


def _commonest(graded: Sequence[Standing], master: Master) -> list[_Common]:
    counts: Counter[tuple[str, str]] = Counter()
    started = [  # a blank says nothing of what was hard
        each
        for each in graded
        if any(_result(each, *cell) != "unfinished" for cell in master.points.items())
    ]
    for standing, (cell, points) in itertools.product(started, master.points.items()):
        exercise, result = cell.removeprefix("test_"), _result(standing, cell, points)
        finding = standing.findings.get(exercise)
        if result == "unfinished":
            counts[exercise, "not attempted"] += 1
        elif result in ("failed", "partly"):
            unnamed = "wrong in some other way" if finding else "short of full marks"
            counts[exercise, (finding and finding.mistake) or unnamed] += 1
    common = []
    for (exercise, name), count in counts.most_common(MAX_MISTAKES):
        known = find_exercise(exercise).mistakes if exercise in master.exercises else ()
        advice = {mistake.name: mistake.advice for mistake in known}
        common.append(_Common(exercise, name, count, advice.get(name, "")))
    return common
