"""What the commands of `detcourse class` tell the instructor."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from autograder.classroom.folder import ClassFolder
    from autograder.collecting.collect import Collection
    from autograder.grading.autograde import Tally
    from autograder.grading.totals import Standing
    from autograder.reporting.uploads import Upload


def say(text: str) -> None:
    """Print a line. A student's file name may hold codes that would steer the terminal."""
    typer.echo("".join(character if character.isprintable() else "?" for character in text))


def show_list(heading: str, lines: Sequence[str], advice: str = "") -> None:
    if lines:
        typer.secho(f"\n{heading} ({len(lines)})", bold=True)
        for line in lines:
            say(f"  {line}")
        if advice:
            say(advice)


def who(standing: "Standing") -> str:
    return _named(standing.student, standing.name)


def _named(student: str, *names: str | None) -> str:
    """The id, and the name if it is known: a roster's ids are often bare numbers."""
    name = " ".join(filter(None, names))
    return f"{student}, {name}" if name else student


def show_collection(folder: "ClassFolder", chapter: str, result: "Collection") -> None:
    from autograder.collecting.collect import untimed

    with folder.gradebook() as gradebook:
        name = {s.id: _named(s.id, s.first_name, s.last_name) for s in gradebook.students}
    filed = [(name[student], each) for student, each in result.filed.items()]
    unchanged = sum(each.outcome == "unchanged" for _, each in filed)
    say(f"{chapter}: {len(filed) - unchanged} collected, {unchanged} unchanged.")
    if count := len(untimed(folder, chapter, result.filed)):
        say(f"No time of submission is known for {count} of them, so those count as on time.")
    lists = {
        "Left out": result.left_out
        + [f"{student}: {why}" for student, each in filed for why in each.refused],
        "Passed over; the files that were there stay": [
            f"{student}: {each.passed_over}" for student, each in filed if each.passed_over
        ],
        "Handed in again; the earlier files are in replaced/": [
            student for student, each in filed if each.outcome == "replaced"
        ],
        "The same files, but a later time or a change of LATE": [
            student for student, each in filed if each.outcome == "updated"
        ],
        "Given an extension by the roster": [name[student] for student in result.extended],
        "In the class from before, but not on this roster": [name[s] for s in result.unlisted],
        "Nothing handed in": [name[student] for student in result.missing],
    }
    for heading, lines in lists.items():
        show_list(heading, lines)
    waiting = folder.register().chapter(chapter).waiting()
    show_list(
        "Not matched to a student",
        [f"{number}  {each.label}: {each.why}" for number, each in waiting.items()],
        f"They wait in unmatched/{chapter}. Say whose each is: "
        f"detcourse class assign {chapter} {next(iter(waiting), 1)}=STUDENT",
    )


def show_extension(chapter: str, standing: "Standing") -> None:
    due = f"is due at {standing.duedate:%Y-%m-%d %H:%M} UTC" if standing.duedate else ""
    say(f"{chapter} {due or 'has no due date yet, so nothing is late'} for {who(standing)}.")
    if standing.has_score:
        say(f"Their score is {standing.score:g}, with a late penalty of {standing.penalty:g}.")


def show_tally(tally: "Tally") -> None:
    name = {each.student: who(each) for each in tally.everyone}
    revised = [f"{name[student]}: {'; '.join(how)}" for student, how in tally.revised.items()]
    show_list("The same files, but another result", revised)
    show_list(
        "Needs a look",
        [
            f"{who(s)} ({s.status}): {'; '.join(s.open_notes)}"
            for s in tally.everyone
            if s.open_notes
        ],
        "Take those that you have dealt with off this list with `detcourse class resolve`.",
    )
    show_list("Nothing handed in", [who(s) for s in tally.everyone if s.status == "missing"])


def show_upload(path: Path, upload: "Upload") -> None:
    say(f"Wrote {path}, with {upload.students} of the students. {upload.advice}")
    show_list("Not in that file", [f"{who(standing)}: {why}" for standing, why in upload.left_out])


def show_counts(
    folder: "ClassFolder", chapters: Sequence[str], everyone: Sequence["Standing"]
) -> None:
    counts = Counter(each.status for each in everyone)
    typer.echo(f"\nIn all: {', '.join(f'{n} {status}' for status, n in counts.most_common())}.")
    register = folder.register()
    remaining = {
        "Files that wait for `detcourse class assign`": sum(
            len(register.chapter(chapter).waiting()) for chapter in chapters
        ),
        "Students who need a look": sum(bool(each.open_notes) for each in everyone),
        "Written answers still to mark in formgrader": sum(each.unmarked for each in everyone),
    }
    for what, count in remaining.items():
        if count:
            typer.echo(f"{what}: {count}.")
