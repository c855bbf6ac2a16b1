"""How much a worker may use, and the thread that holds it to that."""

import contextlib
import os
import threading
from dataclasses import dataclass
from typing import Literal

import psutil

from autograder.checks.calling import SECONDS_PER_CASE

MAX_FILE_BYTES = 16 * 2**20
MAX_WRITTEN_BYTES = 128 * 2**20
MAX_FILES = 500
MAX_OPEN_FILES = 64
MAX_THREADS = 256
WALL_FACTOR = 30
"""However loaded the machine is, a step ends after this many times its allowance."""

_TICK = 0.1
_WAITING_FOR_THE_MACHINE = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)

Cause = Literal["time", "memory", "disk", "threads", "exit", "garbled"]


@dataclass(frozen=True)
class Limits:
    seconds: float = SECONDS_PER_CASE  # for one case, or one top-level statement
    megabytes: int = 1024  # on top of Python and torch

    def explain(self, cause: Cause) -> str:
        """What a worker did to be stopped, as the rest of a sentence about the student's code."""
        return {
            "time": f"timed out: it was still running after {self.seconds:g} s",
            "memory": f"ran out of memory: it asked for more than {self.megabytes} MB",
            "disk": "wrote too much to disk",
            "threads": f"started more than {MAX_THREADS} threads",
            "exit": "made Python exit or crash",
            "garbled": "interfered with the grader's messages",
        }[cause]


class Watchdog:
    """Kills a process that passes a limit, and remembers which.

    Time is what the process spends computing or asleep. Waiting for a core is free, so a busy
    machine fails nobody.
    """

    def __init__(self, pid: int, scratch: str, limits: Limits) -> None:
        self.process = psutil.Process(pid)
        self.scratch = scratch
        self.limits = limits
        self.cause: Cause | None = None
        self.used = 0.0
        self._computed = self._processor_time()
        self._most_memory = self.process.memory_info().rss + limits.megabytes * 2**20
        self._ticks = 0
        self._step: tuple[float, int] | None = None
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def start_step(self) -> None:
        self._step = self.used, self._ticks

    def end_step(self) -> None:
        self._step = None

    def finish(self) -> None:
        self._finished.set()
        self._thread.join()
        self._kill()

    def _kill(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.kill()

    def _watch(self) -> None:
        while not self.cause and not self._finished.wait(_TICK):
            try:
                self.cause = self._excess()
            except psutil.NoSuchProcess:
                break
            except Exception:  # psutil cannot read every kernel's /proc: go by the clock
                self.used += _TICK
                step = self._step
                self.cause = "time" if step and self.used - step[0] > self.limits.seconds else None
        self._kill()

    def _processor_time(self) -> float:
        times = self.process.cpu_times()
        return times.user + times.system

    def _is_queued(self) -> bool:
        """Whether it waits for a core or the disk. Only Linux tells that from sleep."""
        return psutil.LINUX and self.process.status() in _WAITING_FOR_THE_MACHINE

    def _excess(self) -> Cause | None:
        self._ticks += 1
        before, self._computed = self._computed, self._processor_time()
        self.used += self._computed - before
        if step := self._step:
            if before == self._computed and not self._is_queued():
                self.used += _TICK
            spent = max(self.used - step[0], (self._ticks - step[1]) * _TICK / WALL_FACTOR)
            if spent > self.limits.seconds:
                return "time"
        if self.process.memory_info().rss > self._most_memory:
            return "memory"
        if self.process.num_threads() > MAX_THREADS:
            return "threads"
        return "disk" if self._wrote_too_much() else None

    def _wrote_too_much(self) -> bool:
        with contextlib.suppress(AttributeError, psutil.AccessDenied):  # only Linux counts this
            if self.process.io_counters().write_chars > MAX_WRITTEN_BYTES:  # deleted files too
                return True
        folders, count, size = [self.scratch], 0, 0
        try:
            while folders:
                with os.scandir(folders.pop()) as entries:
                    for entry in entries:
                        count, size = count + 1, size + entry.stat(follow_symlinks=False).st_size
                        if count > MAX_FILES or size > MAX_WRITTEN_BYTES:
                            return True
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(entry.path)
        except OSError as error:  # a folder that cannot be measured may hide anything
            return not isinstance(error, FileNotFoundError)
        return False
