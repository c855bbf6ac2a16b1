"""Latency and AP of a detector that is given one image at a time."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from course_lib.data.dataset import Sample
from course_lib.data.resize import rescale_boxes, resize_image
from course_lib.detectors.base import Detector
from course_lib.metrics import evaluate_coco
from course_lib.structures import Batch, Detections

Finder = Callable[[Tensor], Detections]
"""Takes a (3, H, W) image, and returns its detections on the CPU and in the image's own pixels."""

WARMUP = 3

STORED = Path(__file__).with_name("latencies.json")
"""The shipped detectors' figures on one machine, written by benchmarks/deployment.py."""


def time_calls(
    run: Callable[[Any], Any],
    inputs: Sequence[Any],
    warmup: int,
    wait: Callable[[], Any],
    clock: Callable[[], float],
) -> list[float]:
    """Measure how long `run` takes over each input, once it has warmed up.

    Args:
        run: the function to time. It may return before the device has done the work.
        inputs: one or more arguments for it. Each is timed once, in this order.
        warmup: before any timing, `run` is called this many times on the first input. May be 0.
        wait: returns once the device has done all the work that it was given. It starts idle.
        clock: returns the time now, in seconds.

    Returns:
        One time for each input, in milliseconds. It covers all of that input's work, and no other.
    """
    for _ in range(warmup):
        run(inputs[0])
    wait()
    times = []
    for item in inputs:
        start = clock()
        run(item)
        wait()
        times.append(1000 * (clock() - start))
    return times


def pareto_frontier(latencies: Tensor, aps: Tensor) -> Tensor:
    """Find the detectors that no other beats.

    One detector beats another if it is no slower and no less accurate, and is strictly better in
    at least one of the two. So detectors with the very same figures do not beat each other.

    Args:
        latencies: (N,) in any order. Lower is better. N may be 0.
        aps: (N,). Higher is better.

    Returns:
        (N,) bool: true for each detector that is not beaten.
    """
    no_worse = (latencies[:, None] <= latencies) & (aps[:, None] >= aps)  # row against column
    better = (latencies[:, None] < latencies) | (aps[:, None] > aps)
    return ~(no_worse & better).any(dim=0)


@dataclass(frozen=True)
class Measurement:
    """One detector's figures. The times are in milliseconds an image."""

    name: str
    ap: float
    median: float
    p95: float
    images: int

    def __str__(self) -> str:
        times = f"median {self.median:7.2f} ms   95th percentile {self.p95:7.2f} ms"
        return f"{self.name:<16} AP {self.ap:.3f}   {times}   {self.images} images"


def frame_by_frame(model: Detector) -> Finder:
    """Put a detector in eval mode, and return `detect` for one image, with no set-up per call."""
    device = next(model.eval().parameters()).device
    size, as_it_is = model.config.image_size, getattr(model, "resizes_images", False)

    def find(image: Tensor) -> Detections:
        small = image if as_it_is else resize_image(image, size)
        found = model.predict(Batch.of([small]).to(device)).pop().to("cpu")
        return Detections(rescale_boxes(found.boxes, small, image), found.scores, found.labels)

    return find


def measure(
    name: str,
    find: Finder,
    samples: Sequence[Sample],
    *,
    time_calls: Callable[..., Any] = time_calls,
) -> Measurement:
    """Time `find` by the clock on one thread, and score the detections that it made meanwhile.

    The labels of `samples` must mean what the detector's do.
    """
    if len(samples) == 0:
        raise ValueError("there are no images to measure on")
    found: dict[int, Detections] = {}

    def run(index: int) -> None:
        found[index] = find(samples[index][0])

    samples = list(samples)  # no image is drawn or read on the clock
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        # Detections that have reached the CPU leave nothing to wait for.
        times = time_calls(run, list(range(len(samples))), WARMUP, lambda: None, time.perf_counter)
    finally:
        torch.set_num_threads(threads)
    detections = [found[i] if i in found else find(image) for i, (image, _) in enumerate(samples)]
    ap = evaluate_coco([objects for _, objects in samples], detections).stats["AP"]
    median, p95 = np.percentile(np.asarray(times, dtype=float), [50, 95]).tolist()
    return Measurement(name, ap, median, p95, len(samples))
