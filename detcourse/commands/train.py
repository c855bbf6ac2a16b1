"""`detcourse train`."""

import ast
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from detcourse.commands.data import Boxes


def train(
    model: Annotated[str, Argument(help="A detector's name, such as fcos or faster_rcnn.")],
    data: Annotated[str, Option(help="scenes, a data set's name, or a path.")] = "scenes",
    boxes: Boxes = None,
    preset: Annotated[str, Option(help="tiny, or paper for the published structure.")] = "tiny",
    backbone: Annotated[str | None, Option(help="tiny, small, or a timm model's name.")] = None,
    pretrained: Annotated[
        bool | None, Option(help="Start a timm backbone from its published weights.")
    ] = None,
    steps: Annotated[int | None, Option(help="By default, the recipe's number.")] = None,
    seed: Annotated[int | None, Option(help="Decides the first weights and every batch.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Change the recipe or the model's config."),
    ] = None,
    device: Annotated[str | None, Option(help="cuda, mps or cpu. By default, the best.")] = None,
    out: Annotated[
        Path | None, Option(help="The run's folder. By default, a new one under runs/.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue the run that the same command began.")
    ] = False,
) -> None:
    """Train a detector, and score it on the validation split."""
    from course_lib.data import open_dataset, split_names
    from course_lib.training import evaluate_model, recipe_for, train_named, with_settings
    from course_lib.training.checkpoints import MODEL_FILE, holds_a_run
    from course_lib.training.devices import agree, pick_device, process_group, rank_and_count
    from course_lib.training.runs import run_folder
    from data_scripts import resolve

    options = {"backbone": backbone, "pretrained": pretrained, "steps": steps, "seed": seed}
    changes = {name: value for name, value in options.items() if value is not None}
    recipe = with_settings(recipe_for(model, data, preset), parse_settings(settings) | changes)
    source, where = resolve(data), pick_device(device)
    # Opened first, so that a fault in it does not wait for the end of training.
    validation = open_dataset(source, "val", boxes=boxes) if "val" in split_names(source) else None

    with process_group(where):
        leader = rank_and_count()[0] == 0
        if claimed := out is None and leader:
            out = run_folder(Path("runs"), f"{model}-{_short_name(data)}", resume)
        out = agree(out)
        assert out is not None
        if leader:
            typer.echo(f"Training {model} on {data} with the {where} device, into {out}")
        try:
            run = train_named(
                model,
                source,
                recipe,
                preset=preset,
                out=out,
                resume=resume,
                device=where,
                boxes=boxes,
            )
        except KeyboardInterrupt:
            if leader and holds_a_run(out):
                typer.echo("Stopped. To go on, repeat the command with --resume.", err=True)
            raise typer.Exit(130) from None
        finally:
            with suppress(OSError):  # unless it is empty, as after a wrong setting
                if claimed:
                    os.removedirs(out)
    if not leader:
        return
    typer.echo(f"Saved {out / MODEL_FILE}")
    score = "The data has no validation split to score on."
    if validation is not None:
        stats = evaluate_model(run.model, validation).stats
        score = f"Validation AP50 {stats['AP50']:.3f}, AP {stats['AP']:.3f}."
    typer.echo(f"{score} Trained in {run.wall_seconds:.0f} s ({run.cpu_seconds:.0f} s of CPU).")


def _short_name(data: str) -> str:
    """Every YOLO export has a data.yaml, and --resume must not take one's run for another's."""
    path = Path(data).resolve()
    return (path.parent if path.is_file() and path.stem == "data" else path).stem


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """Read NAME=VALUE pairs. A value is a Python literal, or else text."""
    from course_lib.training.checkpoints import as_tuples

    settings = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, as in batch_size=8, not {pair!r}")
        try:
            value = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except (ValueError, SyntaxError):
            value = text
        settings[name.strip().replace("-", "_")] = as_tuples(value)
    return settings
