"""Stop a loop that never ends.

The clock is read at each of the student's lines. A signal would not reach a kernel's worker thread
or Windows, and a thread cannot be stopped.
"""

import dis
import functools
import math
import sys
import time
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from course_lib.student_code.tracebacks import Failure, is_students, locate

PATIENCE = 10
"""Time is the processor's, as a busy machine is no fault. Waiting may last this many times more."""


class OutOfTime(BaseException):
    """Not an Exception, so that a student's ``except Exception`` lets it through."""

    def __init__(self, when_dropped: Callable[[], None]) -> None:
        self.when_dropped = when_dropped

    def __del__(self) -> None:
        self.when_dropped()


class TimeLimit:
    """Raises `OutOfTime` in the student's code after `seconds`, and again each time it is caught.

    An infinite limit costs nothing. Under a debugger there is none: a student may stay a while.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.stopped_at: Failure | None = None
        self._watching = False

    def __enter__(self) -> None:
        if self.seconds < math.inf and sys.gettrace() is None:
            self._watching = True
            self._began, self._used = time.monotonic(), time.thread_time()
            sys.settrace(self._on_call)

    def __exit__(self, *exception: object) -> None:
        if self._watching:
            self._watching = False
            sys.settrace(None)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if not is_students(frame):
            return None
        frame.f_trace_opcodes = _jumps_on_the_spot(frame.f_code)
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event in ("line", "opcode") and self._watching and self._is_over():
            self.stopped_at = self.stopped_at or locate(frame, frame.f_lineno)
            raise OutOfTime(when_dropped=lambda: self._resume(frame))
        return self._on_line

    def _is_over(self) -> bool:
        passed = time.monotonic() - self._began
        return passed > self.seconds and (
            time.thread_time() - self._used > self.seconds or passed > PATIENCE * self.seconds
        )

    def _resume(self, frame: FrameType) -> None:
        """Python ends a trace that raises, and a bare ``except`` would then loop on unwatched."""
        if self._watching:
            sys.settrace(self._on_call)
            frame.f_trace = self._on_line


@functools.lru_cache(maxsize=256)
def _jumps_on_the_spot(code: CodeType) -> bool:
    """A one-line ``while True: pass`` is a jump to itself, which begins no new line."""
    steps = dis.get_instructions(code)
    return any(step.opname == "JUMP_BACKWARD" and step.argval == step.offset for step in steps)
