"""The late penalty, as a plug-in of nbgrader's."""

import math

from nbgrader.plugins import LateSubmissionPlugin
from traitlets import Float


class DailyPenalty(LateSubmissionPlugin):
    """nbgrader's own methods, and a percentage for each day or part of a day."""

    percent_per_day = Float(0.0, min=0, max=100).tag(config=True)

    def late_submission_penalty(
        self, student_id: str, score: float, total_seconds_late: float
    ) -> float | None:
        if not self.percent_per_day:
            return super().late_submission_penalty(student_id, score, total_seconds_late)
        return score * self.percent_per_day / 100 * math.ceil(total_seconds_late / 86400)
