"""One student's code, loaded in a worker and loaded again whenever that worker has to die."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from autograder.checks.calling import Outcome
from autograder.checks.exercise import Case
from autograder.sandbox.cells import MAX_OUTPUT
from autograder.sandbox.limits import Limits
from autograder.sandbox.workers import Stopped, Worker

MAX_STATEMENTS = 5000
PATIENCE = 3
"""After this many deaths or allowances of time, only definitions run; after twice, nothing more."""

_Text = Annotated[str, Field(max_length=2 * MAX_OUTPUT)]
_Kind = Literal["returned", "raised", "unusable", "unfinished", "borrowed", "endless"]
_OPENED = TypeAdapter(tuple[list[tuple[int, bool]], _Text])
_RAN = TypeAdapter(tuple[_Text, _Text])
_FOUND = TypeAdapter(bool)
_CALLED: TypeAdapter[tuple[_Kind, Any, str, bool, str]] = TypeAdapter(
    tuple[_Kind, Any, _Text, bool, _Text]
)
_GIVEN_UP = "not run, as the code above it took too long or crashed too often"
_OPENING = -1  # in place of a statement's index


@dataclass(frozen=True)
class Code:
    """One cell to run."""

    source: str
    definitions_only: bool = False


@dataclass
class Transcript:
    """What running a cell or an exercise's visible cases printed and raised."""

    printed: str = ""
    errors: list[str] = field(default_factory=list)

    def add(self, printed: str, error: str = "") -> None:
        if len(self.printed) < MAX_OUTPUT:
            self.printed += printed
        if error and len(self.errors) < 5:
            self.errors.append(error)


class Session:
    def __init__(
        self,
        cells: Sequence[Code],
        exercises: Sequence[str],
        limits: Limits,
        start: Callable[[], Worker],
    ) -> None:
        self.exercises = list(exercises)
        self.cells = cells
        self.limits = limits
        self.transcripts: list[Transcript] = []
        self.fatal: dict[tuple[int, int], str] = {}  # what each deadly statement did
        self.last_case = ""  # the name of the case that was called last
        self._position = 0, _OPENING
        self._statements_run = 0
        self._start = start
        self._worker: Worker | None = None

    def close(self) -> None:
        if worker := self._worker:
            self._worker = None
            worker.close()

    def load(self) -> Worker:
        """A worker that has run the notebook from top to bottom, but for what would kill it."""
        while self._worker is None:
            self._worker = self._start()
            try:
                transcripts = self._run_cells(self._worker)
                self.transcripts = self.transcripts or transcripts
            except Stopped as stop:
                if self._position[0] == 0 and self._position in self.fatal:
                    raise OSError("every worker dies before the notebook's code runs") from None
                self.fatal[self._position] = f"this {self.limits.explain(stop.cause)}"
                self.close()
        return self._worker

    def defines(self, name: str) -> bool:
        worker = self.load()
        worker.ask("find", name)
        return worker.hear(_FOUND)

    def call(self, name: str, cases: Sequence[Case], transcript: Transcript) -> list[Outcome]:
        """What `calling.call_all` would give, were the function in this process."""
        worker = self.load()
        allowed = worker.watchdog.used + PATIENCE * self.limits.seconds
        worker.ask("call", name, [list(case.arguments.values()) for case in cases])
        outcomes: list[Outcome] = []
        while len(outcomes) < len(cases) and not (outcomes and outcomes[-1].is_final):
            self.last_case = cases[len(outcomes)].name
            kind, value, detail, changed_input, printed = worker.hear(_CALLED)
            _stop_if_starved(detail)
            if worker.watchdog.used > allowed:
                raise Stopped("time")
            transcript.add(printed)
            outcomes.append(Outcome(kind, value, detail, changed_input))
        return outcomes

    def _run_cells(self, worker: Worker) -> list[Transcript]:
        transcripts = [Transcript() for _ in self.cells]
        self._position, self._statements_run = (0, _OPENING), 0
        worker.ask("expect", self.exercises)
        worker.hear(_FOUND)
        for number, transcript in enumerate(transcripts):
            self._run_cell(worker, number, transcript)
        return transcripts

    def _strain(self, worker: Worker) -> float:
        """From 1 up, the notebook's top level has had its share; from 2 up, twice its share."""
        deaths = sum(position < self._position for position in self.fatal)
        allowances = deaths + worker.watchdog.used / self.limits.seconds
        return max(allowances / PATIENCE, self._statements_run / MAX_STATEMENTS)

    def _run_cell(self, worker: Worker, number: int, transcript: Transcript) -> None:
        cell, self._position = self.cells[number], (number, _OPENING)
        if self._strain(worker) >= 2 or len(self.fatal) > 4 * PATIENCE:
            return transcript.add("", _GIVEN_UP)
        if self._position in self.fatal:
            return transcript.add("", self.fatal[self._position])
        worker.ask("open", cell.source)
        statements, error = worker.hear(_OPENED)
        transcript.add("", error)

        for index, (line, defines) in enumerate(statements):
            self._position = number, index
            strain = self._strain(worker)
            if self._position in self.fatal:
                transcript.add("", f"line {line}: {self.fatal[self._position]}, so it was left out")
            elif strain < 2 and (defines or not (cell.definitions_only or strain >= 1)):
                self._statements_run += 1
                worker.ask("run", index)
                printed, error = worker.hear(_RAN)
                _stop_if_starved(error)
                if not cell.definitions_only:  # half a demo is bound to stumble
                    transcript.add(printed, error and f"line {line}: {error}")
            elif strain >= 1:
                transcript.add("", f"line {line}: {_GIVEN_UP}")


def _stop_if_starved(error: str) -> None:
    """A worker that met its memory limit may still hold that memory, so it is not used again."""
    if error.startswith("MemoryError") or "DefaultCPUAllocator" in error:
        raise Stopped("memory")
