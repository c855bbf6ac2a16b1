"""`detcourse data get` and `detcourse data inspect`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from data_scripts import SOURCES, fetch, resolve
from detcourse.tables import print_table

if TYPE_CHECKING:
    from course_lib.data.inspection import Inspection

app = typer.Typer(help="Download a data set, or look into your own.", no_args_is_help=True)

Boxes = Annotated[
    str | None, Option(metavar="xywh|xyxy", help="The boxes of plain text files, if unclear.")
]

_NAMES = "; ".join(f"{name} ({source.description})" for name, source in SOURCES.items())


@app.command()
def get(name: Annotated[str, Argument(help=_NAMES)]) -> None:
    """Download a public data set, unless it is already there, and print its folder."""
    typer.echo(fetch(name))


@app.command()
def inspect(
    path: Annotated[str, Argument(help="A folder, a COCO JSON file, a data.yaml, or a name.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
    sheet: Annotated[
        Path | None, Option(help="Draw twelve images with their boxes into this PNG file.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Read only the images' headers.")] = False,
    boxes: Boxes = None,
) -> None:
    """Count images, classes and box sizes, and list every problem. Errors give exit status 1."""
    from course_lib.data import inspect_dataset

    if sheet and sheet.exists():
        raise FileExistsError(f"{sheet} already exists; delete it or choose another name")
    inspection = inspect_dataset(resolve(path), decode=not quick, progress=True, boxes=boxes)
    if as_json:
        typer.echo(json.dumps(inspection.summary(), indent=2))
    else:
        _print_summary(inspection.summary())
        _print_problems(inspection)
    if sheet:
        _save_sheet(inspection, sheet)
        typer.echo(f"Saved {sheet}", err=True)
    if any(problem.fatal for problem in inspection.problems):
        raise typer.Exit(1)


def _print_summary(summary: dict[str, Any]) -> None:
    typer.echo(
        "Format: {format}. Images: {images:,} ({images_without_objects:,} without objects). "
        "Boxes: {boxes:,} ({crowds:,} crowds, {difficult:,} difficult).".format(**summary)
    )
    rows = [[name, *(f"{n:,}" for n in row.values())] for name, row in summary["splits"].items()]
    print_table(["Split", "Images", "Image files", "Boxes"], rows)
    total = max(summary["boxes"], 1)
    rows = [[name, f"{n:,}", f"{n / total:.1%}"] for name, n in summary["boxes_per_class"].items()]
    print_table(["Class", "Boxes", "Share"], rows)
    if sizes := summary["box_sizes"]:
        rows = [[s, *(f"{value:.4g}" for value in sizes[s].values())] for s in ("width", "height")]
        print_table([f"Boxes, in {sizes['unit']}", *sizes["width"]], rows)


def _print_problems(inspection: Inspection) -> None:
    typer.echo()
    for problem in inspection.problems:
        typer.echo(f"{'error' if problem.fatal else 'note'}: {problem}")
    errors = sum(problem.fatal for problem in inspection.problems)
    typer.echo(f"Errors: {errors:,}. Notes: {len(inspection.problems) - errors:,}.")


def _save_sheet(inspection: Inspection, file: Path) -> None:
    import matplotlib

    matplotlib.use("Agg")
    from course_lib.plots.images import contact_sheet

    figure = contact_sheet(inspection.examples(12), 12)
    file.parent.mkdir(parents=True, exist_ok=True)
    # Without a format, matplotlib would add .png to a bare name, and might replace that file.
    figure.savefig(file, format=file.suffix[1:] or "png", dpi=150)
