"""Work out what each cell of a student's notebook began as, and its place in the current text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from autograder.checks.notebook import DEMO_MARK
from autograder.editions.record import Entry, Record, digest, opening
from autograder.grading.master import Master
from autograder.grading.notebooks import Cell, defines, to_cell
from detcourse.upgrading import notes

Json = dict[str, Any]

_LONGEST_PROSE = 200  # in lines. The builder cuts text into cells that each fit a slide.


@dataclass(eq=False)
class Stored:
    """A cell of the student's notebook."""

    json: Json
    cell: Cell
    own: bool  # whether the student wrote or changed it
    slot: int | None = None  # the cell of the current text that it stands for
    began_as: Entry | None = None  # for an edited cell, the text that they started from
    edited: bool = False  # it was the course's cell, though perhaps of an unknown edition


def trace(cells: Sequence[Json], master: Master, record: Record) -> list[Stored]:
    """The cells that hold anything. No two of them are given the same slot."""
    present = {digest(to_cell(cell).source) for cell in cells}
    prose = {entry.text for entry in record.entries if not entry.grade_id} - present
    stored = []
    # One edition's cell may begin with the whole of another's, and is still none of the student's.
    parted = ([c] if record.holds(to_cell(c).source) else _part(c, prose) for c in cells)
    for piece in (piece for pieces in parted for piece in pieces):
        cell = to_cell(piece)
        own = not record.holds(cell.source) or _is_kept_note(cell)
        is_note = not own and opening(cell.source) == opening(notes.new_task(""))
        if (cell.source or piece.get("attachments")) and not is_note:
            stored.append(Stored(piece, cell, own))
    _Tracer(stored, master, record).run()
    return stored


def answers(cell: Cell, name: str) -> bool:
    is_run = cell.kind == "code" and not cell.source.startswith(DEMO_MARK)
    return is_run and defines(cell.source, name)


def _is_kept_note(cell: Cell) -> bool:
    return digest(cell.source) == digest(notes.KEPT)


def _part(cell: Json, prose: set[str]) -> Iterator[Json]:
    """Part what a student typed above or below the course's prose from that prose."""
    if cell["cell_type"] != "markdown" or to_cell(cell).grade_id:
        yield cell
        return
    lines = "".join(cell["source"]).splitlines(keepends=True)
    above: list[list[str]] = []
    below: list[list[str]] = []
    while lines:
        sizes = range(min(len(lines), _LONGEST_PROSE), 0, -1)
        if size := next((n for n in sizes if digest("".join(lines[:n])) in prose), 0):
            above, lines = [*above, lines[:size]], lines[size:]
        elif size := next((n for n in sizes if digest("".join(lines[-n:])) in prose), 0):
            below, lines = [lines[-size:], *below], lines[:-size]
        else:
            break
    if not (above or below):
        yield cell
        return
    bare: Json = {"cell_type": "markdown", "metadata": {}}
    yield from ({**bare, "source": source} for source in above)
    yield {**cell, **bare, "id": "", "source": "".join(lines).strip("\r\n")}
    yield from ({**bare, "source": source} for source in below)


class _Tracer:
    """Hands out the slots, by the surest evidence first."""

    def __init__(self, stored: list[Stored], master: Master, record: Record) -> None:
        self.stored, self.slots, self.entries = stored, master.slots, sorted(record.entries)
        self.texts = [digest(slot.cell.source) for slot in master.slots]
        self.openings = [opening(slot.cell.source) for slot in master.slots]
        self.named = {slot.cell.grade_id: n for n, slot in enumerate(master.slots)}
        self.named.pop("", None)
        self.taken: set[int] = set()

    def run(self) -> None:
        self._place_untouched()
        # What an earlier upgrade set aside, under its note, has become an added cell.
        noted = [n for n, each in enumerate(self.stored) if _is_kept_note(each.cell)]
        aside = {*noted, *(n + 1 for n in noted)}
        own = [each for n, each in enumerate(self.stored) if each.own and n not in aside]
        rules: list[Callable[[Stored], None]] = [
            self._by_id,
            self._by_tag_and_definition,
            self._by_tag,
            self._by_definition,
            self._by_opening,
            self._by_question_above,
        ]
        for rule in rules:
            for each in own:
                if each.slot is None and not each.edited:
                    rule(each)

    def _place_untouched(self) -> None:
        last = -1
        for each in self.stored:
            if each.own:
                continue
            text = digest(each.cell.source)
            alike = [entry for entry in self.entries if entry.text == text]
            each.began_as = next(iter(_named_by_id(each.cell, alike)), alike[0])
            same = [n for n, other in enumerate(self.texts) if other == text]
            free = [n for n in same if n not in self.taken]
            if self.named.get(each.cell.grade_id) in free:
                self._take(each, self.named[each.cell.grade_id])
            elif free:
                self._take(each, next((n for n in free if n > last), free[0]))
            elif same:
                each.own = True  # a copy, such as a test cell under a second attempt
            else:
                self._take(each, self._successor(each.began_as))
            last = last if each.slot is None else each.slot

    def _by_id(self, each: Stored) -> None:
        self._claim_edit(each, _named_by_id(each.cell, self.entries))

    def _by_tag_and_definition(self, each: Stored) -> None:
        if each.cell.grade_id and answers(each.cell, each.cell.grade_id):
            self._by_tag(each)

    def _by_tag(self, each: Stored) -> None:
        if name := each.cell.grade_id:
            self._claim_edit(each, [entry for entry in self.entries if entry.grade_id == name])

    def _by_definition(self, each: Stored) -> None:
        for name, number in self.named.items():
            if self.slots[number].role == "answer" and answers(each.cell, name):
                self._claim_edit(each, [e for e in self.entries if e.grade_id == name])
                if each.slot is not None:
                    return

    def _by_opening(self, each: Stored) -> None:
        """A cell that starts as one of the course's did, when no other cell does."""
        first = opening(each.cell.source)
        alone = sum(opening(other.cell.source) == first for other in self.stored) == 1
        if alone and first != opening(DEMO_MARK):
            self._claim_edit(each, [entry for entry in self.entries if entry.opening == first])

    def _by_question_above(self, each: Stored) -> None:
        """The first text under a written question whose own cell has not been found."""
        if each.cell.kind == "markdown":
            for above in reversed(self.stored[: self.stored.index(each)]):
                if above.began_as and above.began_as.asks:
                    self._take(each, self.named.get(above.began_as.asks))
                    return
                if above.began_as and above.began_as.text != digest(notes.INSTRUCTION):
                    return

    def _claim_edit(self, each: Stored, origins: Sequence[Entry]) -> None:
        """`each` is an edit of one of `origins`, unless that cell is there too: then, a copy."""
        if not origins:
            return
        number = next((n for n in map(self._successor, origins) if n is not None), None)
        if number not in self.taken:
            self._take(each, number)
            each.edited = True
            if len({entry.text for entry in origins}) == 1:
                each.began_as = origins[0]

    def _successor(self, entry: Entry) -> int | None:
        """The slot that has this cell's name, its text or, alone, its first line."""
        if entry.grade_id:
            return self.named.get(entry.grade_id)
        if same := [n for n, text in enumerate(self.texts) if text == entry.text]:
            return next((n for n in same if n not in self.taken), same[0])
        alike = [n for n, first in enumerate(self.openings) if first == entry.opening]
        return alike[0] if len(alike) == 1 and entry.opening != opening(DEMO_MARK) else None

    def _take(self, each: Stored, number: int | None) -> None:
        if number is not None and number not in self.taken:
            each.slot = number
            self.taken.add(number)


def _named_by_id(cell: Cell, entries: Sequence[Entry]) -> list[Entry]:
    """An id is a text's digest, followed by a question's name or a repeated text's number."""
    text, _, suffix = cell.id.partition("-")
    return [
        entry
        for entry in entries
        if (entry.text == text and (suffix.isdigit() or suffix in ("", entry.grade_id)))
        or (cell.id and entry.old_id == cell.id)
    ]
