"""The course's exercises, the checks that judge them, and the tools that grade a class."""

from autograder.checks.demo_cells import skip_demos_when_graded
from autograder.checks.demo_functions import yours
from autograder.checks.judging import CheckFailed, check
from autograder.checks.notebook import progress, run_tests

__all__ = ["CheckFailed", "check", "progress", "run_tests", "skip_demos_when_graded", "yours"]
