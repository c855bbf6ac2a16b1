"""`detcourse class`: the instructor's round."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from detcourse import course

if TYPE_CHECKING:
    from autograder.classroom.folder import ClassFolder, Progress
    from autograder.collecting.collect import Collection
    from autograder.grading.totals import Standing

app = typer.Typer(help="Collect, grade and hand back a class's work.", no_args_is_help=True)

Chapter = Annotated[
    str, typer.Argument(metavar="CHAPTER", help="A number or a name, such as 2 or 02_nms.")
]
Folder = Annotated[Path, typer.Option("--class", metavar="DIR", help="The class folder.")]
Out = Annotated[Path | None, typer.Option("--out", "--to", help="Default: in the class folder.")]


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or existing folder.")],
    chapter: Annotated[
        list[str] | None, typer.Option(help="Only this chapter; repeatable.")
    ] = None,
) -> None:
    """Make an nbgrader course folder with a secret seed. Existing files are kept."""
    from autograder.classroom.setup import create_class

    names = map(course.find_chapter, chapter or course.chapters())
    solutions = {name: course.notebook_path(course.SOLUTIONS, name) for name in names}
    added = create_class(folder, solutions, _bar("Releasing"))
    _say(f"{folder} is ready. Chapters added: {len(added)}, kept: {len(solutions) - len(added)}.")
    _say(f"Hand out the notebooks in {folder / 'release'}, and keep the rest private.")


@app.command()
def collect(
    chapter: Chapter,
    source: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="A folder, or the zip from Canvas or Moodle.")
    ],
    folder: Folder = Path(),
    roster: Annotated[Path | None, typer.Option(help="A CSV file of the students.")] = None,
    encoding: Annotated[str, typer.Option(help="The roster's encoding.")] = "utf-8-sig",
    due: Annotated[str | None, typer.Option(help="Such as '2027-03-14 23:59'.")] = None,
) -> None:
    """Sort the files that were handed in into submitted/STUDENT/CHAPTER."""
    from autograder.classroom.lateness import parse_time
    from autograder.collecting import collect as collecting
    from autograder.collecting.roster import read_roster

    opened, chapter = _open(folder, chapter)
    result = collecting.collect(
        opened,
        chapter,
        source,
        roster=read_roster(roster, encoding) if roster else (),
        due=parse_time(due) if due else None,
        progress=_bar("Collecting"),
    )
    with opened.gradebook() as gradebook:
        who = {
            each.id: _who(each.id, each.first_name, each.last_name) for each in gradebook.students
        }
    _show_collection(chapter, result, who)
    raise typer.Exit(0 if result.filed else 1)


def _show_collection(chapter: str, result: "Collection", who: Mapping[str, str]) -> None:
    filed = [(who[student], each) for student, each in result.filed.items()]
    unchanged = sum(each.outcome == "unchanged" for _, each in filed)
    _say(f"{chapter}: {len(filed) - unchanged} collected, {unchanged} unchanged.")
    if count := len(result.untimed):
        _say(f"No time of submission is known for {count} of them, so those count as on time.")
    lists = {
        "Refused": [f"{name} points outside its folder" for name in result.escaping]
        + [f"{student}: {why}" for student, each in filed for why in each.refused],
        "Not matched to a student": [f"{name}: {why}" for name, why in result.unmatched],
        "Passed over; the files that were there stay": [
            f"{student}: {each.passed_over}" for student, each in filed if each.passed_over
        ],
        "Handed in again; the earlier files are in replaced/": [
            student for student, each in filed if each.outcome == "replaced"
        ],
        "In the class from before, but not on this roster": [who[s] for s in result.unlisted],
        "Nothing handed in": [who[student] for student in result.missing],
    }
    for heading, lines in lists.items():
        _list(heading, lines)


@app.command()
def grade(
    chapter: Chapter,
    folder: Folder = Path(),
    student: Annotated[list[str] | None, typer.Option(help="Only this one; repeatable.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Grade unchanged work again.")] = False,
    jobs: Annotated[int | None, typer.Option(min=1, help="Default: one for each core.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Grade on Dask.")] = None,
    no_sandbox: Annotated[
        bool, typer.Option("--no-sandbox", help="Give student code all your rights.")
    ] = False,
) -> None:
    """Grade what is new or changed, and say who needs a look."""
    from autograder.grading.autograde import grade_chapter
    from autograder.grading.totals import standings

    opened, chapter = _open(folder, chapter)
    opened.options.sandbox &= not no_sandbox
    if not opened.options.sandbox:
        typer.echo("warning: there is no sandbox, so student code has all your rights", err=True)
    tally = grade_chapter(
        opened,
        chapter,
        students=student or None,
        force=force,
        jobs=jobs,
        scheduler=scheduler,
        progress=_bar("Grading"),
    )
    if not tally.graded and not tally.unchanged:
        raise ValueError(f"nobody has handed in {chapter}; run `detcourse class collect` first")
    _say(f"{chapter}: {len(tally.graded)} graded now, {len(tally.unchanged)} unchanged.")
    everyone = standings(opened, opened.master(chapter))
    who = {each.student: _who(each.student, each.first_name, each.last_name) for each in everyone}
    revised = [f"{who[student]}: {'; '.join(how)}" for student, how in tally.revised.items()]
    _list("The same files, but another result", revised)
    _list(
        "Needs a look",
        [f"{who[s.student]} ({s.status}): {'; '.join(s.notes)}" for s in everyone if s.notes],
    )
    _list("Nothing handed in", [who[each.student] for each in everyone if each.status == "missing"])
    _count(everyone)


@app.command()
def feedback(chapter: Chapter, folder: Folder = Path()) -> None:
    """Write each student's feedback page, with the marks and comments given by hand."""
    from autograder.classroom.feedback import write_feedback

    opened, chapter = _open(folder, chapter)
    everyone = write_feedback(opened, chapter, _bar("Writing"))
    _say(f"Wrote {opened.path('feedback', chapter, 'STUDENT') / chapter}.html for each student.")
    _count(everyone)


@app.command()
def export(chapter: Chapter, folder: Folder = Path(), out: Out = None) -> None:
    """Write a CSV file with a score and a status for every student."""
    from autograder.reporting.export import export_marks

    opened, chapter = _open(folder, chapter)
    out = out or folder / f"{chapter}_grades.csv"
    everyone = export_marks(opened, [chapter], out)
    _say(f"Wrote {out}")
    _count(everyone)


@app.command()
def report(chapter: Chapter, folder: Folder = Path(), out: Out = None) -> None:
    """Write one page of scores, pass rates and the class's commonest mistakes."""
    from autograder.classroom.folder import write_whole
    from autograder.reporting.report import report_page

    opened, chapter = _open(folder, chapter)
    out = out or folder / f"{chapter}_report.html"
    write_whole(out, report_page(opened, chapter))
    _say(f"Wrote {out}")


def _open(folder: Path, chapter: str) -> tuple["ClassFolder", str]:
    """The class, and the chapter's full name there."""
    from autograder.classroom.folder import ClassFolder

    opened = ClassFolder(folder)
    return opened, course.find_chapter(chapter, opened.chapters())


def _bar(label: str) -> "Progress":
    from rich.console import Console
    from rich.progress import track

    def wrap(steps: Iterable[Any], total: int) -> Iterator[Any]:
        console = Console(stderr=True)
        hidden = not console.is_terminal or total == 0
        # Refreshing from a thread would make it unsafe to fork the examiners.
        yield from track(steps, label, total, auto_refresh=False, console=console, disable=hidden)

    return wrap


def _say(text: str) -> None:
    """Print a line. A student's file name may hold codes that would steer the terminal."""
    typer.echo("".join(character if character.isprintable() else "?" for character in text))


def _list(heading: str, lines: Sequence[str]) -> None:
    if lines:
        typer.secho(f"\n{heading} ({len(lines)})", bold=True)
        for line in lines:
            _say(f"  {line}")


def _who(student: str, *names: str | None) -> str:
    """The id, and the name if it is known: a roster's ids are often bare numbers."""
    name = " ".join(filter(None, names))
    return f"{student}, {name}" if name else student


def _count(everyone: Sequence["Standing"]) -> None:
    counts = Counter(each.status for each in everyone)
    typer.echo(
        "\nIn all: " + ", ".join(f"{n} {status}" for status, n in counts.most_common()) + "."
    )
    if flagged := sum(bool(each.notes) for each in everyone):
        typer.echo(f"Students who need a look: {flagged}.")
    if unmarked := sum(each.unmarked for each in everyone):
        typer.echo(f"Written answers still to mark in formgrader: {unmarked}.")
