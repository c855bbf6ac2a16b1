"""Tell an exception in terms of the student's own line and the values on it."""

import functools
import linecache
import sys
import traceback
from dataclasses import dataclass, replace
from types import FrameType

from course_lib.student_code.error_messages import explain
from course_lib.student_code.operands import operands_at, spell

_NOT_THEIRS = sys.stdlib_module_names | {"autograder", "course_lib"}


@dataclass(frozen=True)
class Failure:
    """Where a call went wrong. Any part may be missing, and code in the text is in backticks."""

    error: str = ""  # the exception's type, and the first line of its message
    function: str = ""
    line_number: int = 0
    line: str = ""
    explanation: str = ""


def is_students(frame: FrameType) -> bool:
    """Whether a frame runs a notebook or a file beside it, and not Python, a package or us."""
    return _is_students(frame.f_globals.get("__name__") or "", frame.f_code.co_filename)


@functools.lru_cache(maxsize=4096)
def _is_students(module: str, file: str) -> bool:
    return module.partition(".")[0] not in _NOT_THEIRS and "-packages" not in file


def locate(frame: FrameType, line_number: int) -> Failure:
    line = linecache.getline(frame.f_code.co_filename, line_number).strip()[:200]
    return Failure(function=frame.f_code.co_name, line_number=line_number, line=line)


def describe(error: BaseException) -> Failure:
    """The error, the student's deepest line in its traceback, and what clashes there."""
    said = str(error).strip().partition("\n")[0].removesuffix(", but expected one of:")
    text = f"{type(error).__name__}: {said}".removesuffix(": ")[:400]
    entry, theirs = error.__traceback__, None
    while entry:
        theirs = entry if is_students(entry.tb_frame) else theirs
        entry = entry.tb_next
    if theirs is None:  # the call itself failed, as with too few parameters, or `backward()` did
        return Failure(text, explanation=explain(text))

    operands = {} if isinstance(error, MemoryError) else operands_at(theirs)
    sentences = [spell(operands)]
    callee = next((frame for frame, _ in traceback.walk_tb(theirs.tb_next)), None)
    if callee and callee.f_globals.get("__name__", "").startswith("course_lib."):
        sentences.append(
            f"The error arose inside the course's `{callee.f_code.co_name}`, which this line "
            "calls. Do the arguments have the order, shapes and types that its docstring asks for?"
        )
    else:
        sentences.append(explain(text, operands, theirs.tb_frame))
    explanation = " ".join(filter(None, sentences))[:1500]
    return replace(locate(theirs.tb_frame, theirs.tb_lineno), error=text, explanation=explanation)
