"""The autograded notebook, which formgrader shows and the feedback is made from.

It is the master without its demos, with the student's text laid in. None of their metadata or saved
outputs is here.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from autograder.grading.examiner import Examination, Finding
from autograder.grading.intake import Intake
from autograder.grading.master import Master
from autograder.grading.submission import Rebuilt
from autograder.reporting.markdown import safe_html
from autograder.sandbox.session import Transcript

MAX_ADDED_PROSE = 30_000
LOST = "No answer was found here. Look in the submitted file."

Json = dict[str, Any]


def marked_notebook(
    master: Master, intake: Intake, examination: Examination | None, findings: Mapping[str, Finding]
) -> str:
    cells = [{**cell, "metadata": dict(cell["metadata"])} for cell in master.notebook["cells"]]
    added: dict[int, list[Json]] = defaultdict(list)
    if intake.rebuilt and examination:
        _lay_in(intake.rebuilt, examination, cells, added)
    for cell, slot in zip(cells, master.slots, strict=True):
        if slot.role == "test":
            name = slot.cell.grade_id.removeprefix("test_")
            printed = examination.printed[name] if examination else ""
            cell["outputs"] = _outputs(Transcript(printed)) + _verdict(findings[name])
    if intake.unreadable:
        added[-1].append(_prose(f"**Nothing could be graded:** {intake.unreadable}."))

    laid = added[-1]
    for number, slot in enumerate(master.slots):
        laid += added[number] if slot.role == "demo" else [cells[number], *added[number]]
    for number, cell in enumerate(laid):
        cell["id"] = f"cell-{number}"
    summary = {
        "format": 1,
        "title": master.title,
        "file": intake.rebuilt.notebook.name if intake.rebuilt else None,
        "unreadable": intake.unreadable,
        "findings": {name: [each.status, each.message] for name, each in findings.items()},
    }
    metadata = {**master.notebook["metadata"], "detcourse_marked": summary}
    return json.dumps({"cells": laid, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5})


def _lay_in(
    rebuilt: Rebuilt, examination: Examination, cells: list[Json], added: dict[int, list[Json]]
) -> None:
    def outputs(index: int) -> list[Json]:
        return _outputs(examination.transcripts[rebuilt.step[index]])

    for cell, slot in zip(cells, rebuilt.master.slots, strict=True):
        name = slot.cell.grade_id
        if name in rebuilt.lost:
            cell["source"] = safe_html(f"*{LOST}*")
        elif indices := rebuilt.answers.get(name):
            if slot.cell.kind == "code":
                cell["source"] = rebuilt.answer(name)
                cell["outputs"] = outputs(indices[0]) if indices[0] in rebuilt.step else []
            else:
                cell["source"] = safe_html(rebuilt.answer(name))

    placed, room = rebuilt.placed(), MAX_ADDED_PROSE
    for index, own in enumerate(rebuilt.own):
        code = own.cell.kind == "code"
        if index not in placed and (code or room > 0):
            room -= 0 if code else len(own.cell.source)
            cell = _code(own.cell.source, outputs(index)) if code else _prose(own.cell.source)
            cell["metadata"]["added_by_student"] = True
            added[own.after].append(cell)


def _prose(source: str) -> Json:
    return {"cell_type": "markdown", "metadata": {}, "source": safe_html(source)}


def _code(source: str, outputs: list[Json]) -> Json:
    cell: Json = {"cell_type": "code", "metadata": {}, "execution_count": None}
    return {**cell, "source": source, "outputs": outputs}


def _outputs(transcript: Transcript) -> list[Json]:
    streams = {"stdout": transcript.printed, "stderr": "\n".join(transcript.errors)}
    return [_stream(name, text) for name, text in streams.items() if text]


def _stream(name: str, text: str) -> Json:
    return {"output_type": "stream", "name": name, "text": text}


def _verdict(finding: Finding) -> list[Json]:
    if finding.status == "passed":
        return [_stream("stdout", f"✓ {finding.message}")]
    error = {"output_type": "error", "ename": "CheckFailed", "evalue": finding.message}
    return [{**error, "traceback": finding.message.splitlines()}]


def question_text(cells: Sequence[Json], number: int) -> str:
    """What the question at `number` asks: the course's prose since the last heading or answer."""
    paragraphs = []
    for cell in reversed(cells[:number]):
        metadata, source = cell["metadata"], "".join(cell["source"])
        if any(metadata.get("nbgrader", {}).get(role) for role in ("solution", "grade", "task")):
            break
        is_instruction = metadata.get("detcourse", {}).get("instruction")
        if cell["cell_type"] != "markdown" or "added_by_student" in metadata or is_instruction:
            continue
        paragraphs.append(source.partition("\n")[2] if source.startswith("#") else source)
        if source.startswith("#"):
            break
    return "\n\n".join(reversed(paragraphs)).strip()
