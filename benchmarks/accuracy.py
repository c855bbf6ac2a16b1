"""Train detectors by their recipes and print a Markdown table of accuracy and time.

python benchmarks/accuracy.py --data bccd fcos centernet
"""

import argparse
from collections.abc import Sequence

import torch

from course_lib.data import open_dataset
from course_lib.training import evaluate_model, pick_device, train_named
from course_lib.training.jobs import plan_job
from course_lib.training.recipes import SCENES
from data_scripts import resolve
from detcourse.commands.train import parse_settings


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="by default, all of them")
    parser.add_argument("--data", default="scenes", help="scenes, a data set's name, or a path")
    parser.add_argument("--split", default="test", help="choose settings on val, and report test")
    parser.add_argument(
        "--set", action="append", metavar="NAME=VALUE", help="as in detcourse train"
    )
    parser.add_argument("--device", help="cuda, mps or cpu")
    options = parser.parse_args(arguments)
    try:
        changes = parse_settings(options.set)
        names = options.models or SCENES
        source, device = resolve(options.data), pick_device(options.device)
        jobs = {name: plan_job(name, source, changes, name=options.data) for name in names}
        unseen = open_dataset(source, options.split)
    except (ValueError, OSError) as error:
        parser.error(str(error))

    print(f"{options.data} ({options.split}), {device}, threads: {torch.get_num_threads()}\n")
    print("| Model | AP50 | AP | Wall s | CPU s |\n|---|--:|--:|--:|--:|", flush=True)
    for name, job in jobs.items():
        print(*job.notes, sep="\n", end="\n" if job.notes else "")
        run = train_named(name, job.training, job.recipe, device=device, progress=False)
        stats = evaluate_model(run.model, unseen).stats
        print(
            f"| `{name}` | {stats['AP50']:.3f} | {stats['AP']:.3f} "
            f"| {run.wall_seconds:.0f} | {run.cpu_seconds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
