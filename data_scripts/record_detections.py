"""Renew the detections that chapters 1 to 3 read: python -m data_scripts.record_detections"""

import argparse
import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from course_lib.data import DetectionDataset, open_dataset, relabel
from course_lib.data.detections_file import AQUARIUM, save_detections, saved_detections
from course_lib.detectors.base import Detector
from course_lib.metrics import evaluate_coco
from course_lib.structures import Detections
from course_lib.training import detect, load_model
from data_scripts.download import fetch

CROWDED = 6
"""The boxes from before NMS are kept for so many images: those with the most objects."""

BEFORE_NMS: dict[str, Any] = {"nms_threshold": 1.0, "score_threshold": 0.1, "max_detections": 1500}


def record_detections(model: Detector, dataset: DetectionDataset, path: Path = AQUARIUM) -> None:
    """Run a detector that ends in NMS over a data set, and save what it finds."""

    def run(detector: Detector, indices: Sequence[int]) -> list[Detections]:
        found = detect(detector, (dataset[index][0] for index in indices))
        return [relabel(each, model.classes, dataset.classes) for each in found]

    unsuppressed = copy.copy(model)
    no_voting: dict[str, Any] = {"voters": 0} if hasattr(model.config, "voters") else {}
    unsuppressed.config = replace(model.config, **BEFORE_NMS, **no_voting)
    counts, everything = [len(objects) for objects in dataset.targets()], range(len(dataset))
    crowded = sorted(everything, key=lambda index: -counts[index])[:CROWDED]
    raw = dict(zip(crowded, run(unsuppressed, crowded), strict=True))
    save_detections(path, dataset, run(model, everything), raw)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="modern_yolo-aquarium", help="a name or a path")
    model = load_model(parser.parse_args().model)
    photos = open_dataset(fetch("aquarium"), "val")
    record_detections(model, photos)
    stats = evaluate_coco(photos.targets(), saved_detections(photos)).stats
    print(f"AP50 {stats['AP50']:.3f}, AP {stats['AP']:.3f}, {AQUARIUM.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
