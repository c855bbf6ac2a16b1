"""Time `detcourse evaluate` beside its peers' scripts, from a process's start to its numbers.

The data is made up, and of the size of COCO's validation set. The commands take turns, so that
a busy spell slows them all, and each uses the threads that it likes.

pip install ".[benchmarks]"
python benchmarks/evaluator.py [PEER...] [--rounds 5] [--images 5000]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

OURS = "detcourse evaluate"
PEERS = {
    "hotcoco": "from hotcoco import COCO, COCOeval",
    "faster-coco-eval": "from faster_coco_eval import COCO, COCOeval_faster as COCOeval",
    "pycocotools": "from pycocotools.coco import COCO; from pycocotools.cocoeval import COCOeval",
}
SLOW = ("faster-coco-eval", "pycocotools")  # these run in the first round only
PEER_SCRIPT = """
import json, sys
truth = COCO(sys.argv[1])
peer = COCOeval(truth, truth.loadRes(sys.argv[2]), "bbox")
peer.evaluate()
peer.accumulate()
peer.summarize()
print(json.dumps(dict(enumerate(map(float, peer.stats[:12])))))
"""
CLASSES, DETECTIONS = 80, 100


def write_case(images: int, truth: Path, results: Path) -> None:
    """About seven objects of three classes per image. A third of the detections are near one."""
    rng = np.random.default_rng(0)

    def boxes(count: int) -> np.ndarray:
        return np.hstack([rng.uniform(0, 300, (count, 2)), 2 ** rng.uniform(3, 8, (count, 2))])

    objects: list[dict] = []
    found = []
    for image in range(images):
        count = 1 + rng.poisson(6)
        true, labels = boxes(count).round(2), rng.choice(rng.integers(0, CLASSES, 3), count)
        for box, label in zip(true.tolist(), labels.tolist(), strict=True):
            row = {"id": len(objects) + 1, "image_id": image, "category_id": label, "bbox": box}
            objects.append(row | {"area": box[2] * box[3], "iscrowd": int(rng.random() < 0.01)})
        source, near = rng.integers(0, count, DETECTIONS), rng.random(DETECTIONS) < 1 / 3
        error = np.tile(true[source, 2:], 2) * rng.normal(0, 0.1, (DETECTIONS, 4))
        guesses = np.where(near[:, None], true[source] + error, boxes(DETECTIONS)).round(2)
        classes = np.where(near, labels[source], rng.integers(0, CLASSES, DETECTIONS))
        scores = (rng.random(DETECTIONS) * np.where(near, 1, 0.5)).round(4)
        for box, label, score in zip(
            guesses.tolist(), classes.tolist(), scores.tolist(), strict=True
        ):
            found.append({"image_id": image, "category_id": label, "bbox": box, "score": score})
    content = {
        "info": {},
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": label, "name": f"class {label}"} for label in range(CLASSES)],
        "annotations": objects,
    }
    truth.write_text(json.dumps(content))
    results.write_text(json.dumps(found))


def command(name: str, truth: Path, results: Path) -> list[str | Path]:
    if name in PEERS:
        return [sys.executable, "-c", PEERS[name] + PEER_SCRIPT, truth, results]
    options = ["--truth", truth, "--detections", results, "--json"]
    return [sys.executable, "-m", "detcourse", "evaluate", *options]


def measure(arguments: list[str | Path]) -> list[float]:
    """Seconds by the clock, CPU seconds, peak MB, and then the twelve numbers."""
    start = time.perf_counter()
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"this failed: {arguments}")
    numbers = json.loads(output[output.rindex("{") :]).values()  # the peers print tables first
    costs = seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    return [*costs, *(-1 if number is None else number for number in numbers)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="*", default=list(PEERS), help="by default, all three")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--images", type=int, default=5000)
    options = parser.parse_args()
    runs: dict[str, list[list[float]]] = {name: [] for name in [OURS, *options.peers]}
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "truth.json"), Path(folder, "results.json")
        with ProcessPoolExecutor(1) as other:  # a command's peak memory starts from this process's
            other.submit(write_case, options.images, *files).result()
        for _ in range(options.rounds):
            for name, own in runs.items():
                if not (own and name in SLOW):
                    own.append(measure(command(name, *files)))

    ours = np.median(runs[OURS], axis=0)
    print(f"Medians of {options.rounds} rounds, at a load average of {os.getloadavg()[0]:.1f}\n")
    print("| Command | Clock, s | CPU, s | Peak MB | Clock ÷ ours | CPU ÷ ours | Difference |")
    print("|---" + "|--:" * 6 + "|")
    for name, own in runs.items():
        clock, cpu, peak = np.median(own, axis=0)[:3]
        difference = np.abs(np.array(own)[:, 3:] - ours[3:]).max()
        ratios = f"{clock / ours[0]:.2f} | {cpu / ours[1]:.2f}"
        print(f"| {name} | {clock:.2f} | {cpu:.2f} | {peak:,.0f} | {ratios} | {difference:.0e} |")


if __name__ == "__main__":
    main()
