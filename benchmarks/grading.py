"""Time `detcourse class grade` on mixed submissions of 02_nms, beside stock `nbgrader autograde`.

python benchmarks/grading.py [--stock] [--large] [--size 100] [--cores 2]

Each timing is one whole command, start-up included, on a fresh copy of the same class.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from nbgrader.api import Gradebook

from detcourse import course

CHAPTER = "02_nms"
PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])

# Out of every hundred students, how many make each change to an answer.
CHANGES = {
    ("nms", "descending=True", "descending=False"): 9,
    ("nms", "overlap <= iou_threshold", "overlap < iou_threshold"): 12,
    ("nms", "scores.argsort(descending=True, stable=True)", "torch.arange(len(scores))"): 6,
    ("nms", "waiting = rest[", "left = rest["): 1,  # an endless loop
    ("class_scores", "objectness[..., None]", "objectness"): 7,
    ("filter_by_score", "best > threshold", "best >= threshold"): 15,
    ("filter_by_score", "best, labels =", "print(scores)\n    best, labels ="): 10,
    ("suppress_once", "waiting[1:]", "waiting[1:"): 2,
    ("batched_nms", "ranking[kept[ranking]]", "torch.where(kept)[0]"): 18,
    ("batched_nms", "kept = ", "raise NotImplementedError()\n    kept = "): 8,
    ("clean_up", "batched_nms(boxes, scores, labels,", "nms(boxes, scores,"): 11,
    ("break_nms", "boxes = ", "raise NotImplementedError()\n    boxes = "): 22,
    ("class_scores", "def class_scores", "import torchvision\n\ndef class_scores"): 3,
}


def write_submissions(root: Path, count: int) -> None:
    blank, solution = (
        course.notebook_path(folder, CHAPTER).read_bytes()
        for folder in (course.NOTEBOOKS, course.SOLUTIONS)
    )
    draw = random.Random(0)
    for number in range(count):
        if number % 100 == 0:
            makers = {change: draw.sample(range(4, 100), n) for change, n in CHANGES.items()}
        notebook = json.loads(blank)
        for cell, full in zip(notebook["cells"], json.loads(solution)["cells"], strict=True):
            marks = cell["metadata"].get("nbgrader", {})
            if not marks.get("solution") or number % 100 in (1, 2):  # two hand in a blank
                continue
            right = re.sub(r" *(###|===) (BEGIN|END) SOLUTION.*", "", "".join(full["source"]))
            source = right
            for (name, old, new), students in makers.items():
                if name == marks["grade_id"] and number % 100 in students:
                    assert old in right, f"the solution of {name} no longer has {old!r}"
                    source = source.replace(old, new)
            cell["source"] = f"{source}\n# student {number}"
            if cell["cell_type"] == "code":  # about as much as a run's saved pictures weigh
                picture = {"image/png": draw.randbytes(50_000).hex()}
                cell["outputs"] = [{"output_type": "display_data", "metadata": {}, "data": picture}]
        path = course.notebook_path(root / "submitted" / f"s{number:04}", CHAPTER)
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(notebook))


@dataclass
class Run:
    seconds: float
    processor_seconds: float
    megabytes: float  # the peak of all its processes together, counting shared pages once
    scores: dict[str, float]


def timed(command: list[str], root: Path) -> Run:
    start, peak, used = time.perf_counter(), 0, {}
    with tempfile.TemporaryFile() as log:
        environment = os.environ | {"PATH": PATH}
        process = psutil.Popen(command, cwd=root, env=environment, stdout=log, stderr=log)
        while True:
            try:
                status = process.wait(timeout=1)
                break
            except psutil.TimeoutExpired:
                peak = max(peak, _sample(process, used))
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            print(log.read().decode()[-2000:], file=sys.stderr)
    with Gradebook(f"sqlite:///{root}/gradebook.db") as gradebook:
        scores = {each.student_id: each.score for each in gradebook.assignment_submissions(CHAPTER)}
    return Run(seconds, used["all"], peak / 2**20, scores)


def _sample(process: psutil.Process, used: dict[str, float]) -> int:
    memory, seconds = 0, 0.0
    for each in process, *process.children(recursive=True):
        try:
            seconds += sum(each.cpu_times()[:4])  # its own, and its finished children's
            memory += each.memory_full_info().pss
        except psutil.Error:
            continue
    used["all"] = max(seconds, used.get("all", 0))
    return memory


def grade(count: int, *, stock: bool) -> Run:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        if stock:
            shutil.copytree(course.SOLUTIONS / CHAPTER, root / "source" / CHAPTER)
            prepare = ["nbgrader", "generate_assignment", CHAPTER]
            command = ["nbgrader", "autograde", CHAPTER]
        else:
            prepare = ["detcourse", "class", "init", ".", "--chapter", CHAPTER]
            command = ["detcourse", "class", "grade", CHAPTER]
        environment = os.environ | {"PATH": PATH}
        subprocess.run(prepare, cwd=root, env=environment, check=True, capture_output=True)
        write_submissions(root, count)
        run = timed(command, root)
    print(
        f"{' '.join(command[:-1]):22}{len(run.scores):5} of {count:<5}{run.seconds:8.1f} s"
        f"{run.processor_seconds / count:8.3f} CPU s each{run.megabytes:7.0f} MB",
        flush=True,
    )
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100, help="submissions")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--stock", action="store_true", help="also run stock nbgrader (slow)")
    parser.add_argument("--large", action="store_true", help="also grade ten times as many")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])

    ours = grade(options.size, stock=False)
    if options.large:
        large = grade(10 * options.size, stock=False)
        print(
            f"ten times the class: {large.seconds / ours.seconds:.1f}x the time "
            f"(target: 11x at most), {large.megabytes / ours.megabytes:.2f}x the memory"
        )
    if options.stock:
        stock = grade(options.size, stock=True)
        agree = sum(stock.scores.get(student) == score for student, score in ours.scores.items())
        print(f"{stock.seconds / ours.seconds:.1f}x as fast as stock nbgrader (target: 15x)")
        print(f"the same score for {agree} of {options.size} submissions")


if __name__ == "__main__":
    main()
