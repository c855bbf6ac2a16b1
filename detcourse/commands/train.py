"""`detcourse train`."""

import ast
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from detcourse.commands.data import Boxes

if TYPE_CHECKING:
    import torch

    from course_lib.detectors.base import Detector
    from course_lib.training import Run
    from course_lib.training.jobs import Job


def train(
    model: Annotated[str, Argument(help="A detector's name, such as modern_yolo or fcos.")],
    data: Annotated[str, Option(help="scenes, a data set's name, or a path.")] = "scenes",
    boxes: Boxes = None,
    preset: Annotated[str, Option(help="tiny, or paper for the published structure.")] = "tiny",
    backbone: Annotated[str | None, Option(help="dinov2, tiny, small, or a timm model.")] = None,
    pretrained: Annotated[
        bool | None, Option(help="Start from published weights. For photographs, the default.")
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
    """Train a detector, score it on the validation split, and write a page on the run."""
    from course_lib.training import train_named
    from course_lib.training.checkpoints import MODEL_FILE, holds_a_run
    from course_lib.training.devices import agree, pick_device, process_group, rank_and_count
    from course_lib.training.jobs import plan_job
    from course_lib.training.runs import run_folder
    from data_scripts import resolve

    options = {"backbone": backbone, "pretrained": pretrained, "steps": steps, "seed": seed}
    changes = parse_settings(settings) | {k: v for k, v in options.items() if v is not None}
    source, where, runs = resolve(data), pick_device(device), Path("runs")
    stem = f"{model}-{_short_name(data)}"
    begun = (out or run_folder(runs, stem, resume=True)) if resume else None
    job = plan_job(model, source, changes, name=data, preset=preset, boxes=boxes, resume=begun)

    with process_group(where):
        leader = rank_and_count()[0] == 0
        if claimed := out is None and leader:
            out = run_folder(runs, stem, resume)
        out = agree(out)
        assert out is not None
        if leader:
            for note in job.notes:
                typer.echo(note)
            typer.echo(f"Training {model} on {data} with the {where} device, into {out}")
        announce = leader and source != "scenes" and not resume
        try:
            run = train_named(
                model,
                job.training,
                job.recipe,
                preset=preset,
                out=out,
                resume=resume,
                device=where,
                before=partial(_announce, job, where) if announce else None,
            )
        except KeyboardInterrupt:
            if leader and holds_a_run(out):
                typer.echo("Stopped. To go on, repeat the command with --resume.", err=True)
            raise typer.Exit(130) from None
        finally:
            with suppress(OSError):  # unless it is empty, as after a wrong setting
                if claimed:
                    os.removedirs(out)
    if leader:
        typer.echo(f"Saved {out / MODEL_FILE}")
        took = f"{run.wall_seconds:.0f} s ({run.cpu_seconds:.0f} s of CPU)"
        facts = {"Data": data, "Device": str(where), "Training time": took}
        typer.echo(f"{_score(run, job, out, facts)} Trained in {took}.")


def _announce(job: "Job", device: "torch.device", model: "Detector") -> None:
    from course_lib.training.estimates import estimate_seconds, in_words
    from course_lib.training.features import uses_frozen_features

    datasets = (job.training,) if job.validation is None else (job.training, job.validation)
    preparing, training = estimate_seconds(model, datasets, job.recipe, device)
    text = f"{_describe(model, job)}. This will take {in_words(preparing + training)}"
    if uses_frozen_features(model) and preparing >= 60:
        text += f", {in_words(preparing)} of it to read the images and fill the feature cache"
    typer.echo(f"{text}.")


def _describe(model: "Detector", job: "Job") -> str:
    config, recipe = model.config, job.recipe
    start = "pretrained" if recipe.pretrained or config.backbone == "dinov2" else "untrained"
    return (
        f"{len(job.training)} images at {config.image_size} pixels, {recipe.steps} steps of "
        f"{recipe.batch_size}, from the {start} backbone {config.backbone}"
    )


def _score(run: "Run", job: "Job", out: Path, facts: dict[str, str]) -> str:
    """Validate the run and write its page. Returns the sentence that sums it up."""
    from course_lib.data import LabelledDataset
    from course_lib.training import detect_all
    from course_lib.training.report import write_report

    model, unseen = run.model, job.validation
    if unseen is None:
        return "The data has no validation split to score on."
    if job.recipe.hold_out and isinstance(unseen, LabelledDataset):
        names = "".join(f"{image.name}\n" for image in unseen.images)
        (out / "held-out.txt").write_text(names, encoding="utf-8")
    found = detect_all(model, unseen)
    scored = f"{len(unseen)} images ({unseen.split})"
    facts = {**facts, "Trained on": _describe(model, job), "Scored on": scored}
    stats = write_report(out / "report.html", model, run.history, unseen, found, facts).stats
    typer.echo(f"Wrote {out / 'report.html'}")
    return f"Validation AP50 {stats['AP50']:.3f}, AP {stats['AP']:.3f}."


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
