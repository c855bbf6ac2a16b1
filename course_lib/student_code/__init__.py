"""The one place where a student's function is run: for checks, demos and widgets alike."""

from course_lib.student_code.error_messages import SHAPE_CAUSES, cause_of
from course_lib.student_code.running import KnownEndless, Run, is_running, run
from course_lib.student_code.tracebacks import Failure
