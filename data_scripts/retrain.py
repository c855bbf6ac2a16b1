"""Retrain the checkpoints that come with the course: python -m data_scripts.retrain [MODEL...]"""

import argparse
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from course_lib.data import open_dataset
from course_lib.training import evaluate_model, load_model, save_model, train_named
from course_lib.training.checkpoints import SHIPPED
from course_lib.training.jobs import plan_job
from course_lib.training.recipes import SCENES
from data_scripts.download import resolve

ON_PHOTOS = tuple(name for name in SCENES if name not in ("rcnn", "fast_rcnn", "yolov2"))


def retrain(name: str, folder: Path = SHIPPED, data: str = "scenes") -> str:
    """Replace one checkpoint, once its training is complete, and report on the file as saved."""
    job = plan_job(name, resolve(data), {} if data == "scenes" else {"pretrained": True})
    path = folder / (f"{name}.safetensors" if data == "scenes" else f"{name}-{data}.safetensors")
    run = train_named(name, job.training, job.recipe)
    save_model(run.model, path, half=True, training={"settings": asdict(job.recipe)})
    unseen = open_dataset(resolve(data))
    stats = evaluate_model(load_model(path), unseen).stats
    return (
        f"{name}: {unseen.split} AP50 {stats['AP50']:.3f}, AP {stats['AP']:.3f}, "
        f"{run.cpu_seconds:.0f} s of CPU, {path.stat().st_size / 1e6:.2f} MB"
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="by default, all of them")
    parser.add_argument("--data", choices=["scenes", "aquarium"], default="scenes")
    parser.add_argument("--out", type=Path, default=SHIPPED, help="the folder to write to")
    options = parser.parse_args(arguments)
    known = SCENES if options.data == "scenes" else ON_PHOTOS
    if unknown := [name for name in options.models if name not in known]:
        parser.error(f"unknown detector {unknown[0]!r}: choose from {', '.join(known)}")
    for name in options.models or known:
        print(retrain(name, options.out, options.data), flush=True)


if __name__ == "__main__":
    main()
