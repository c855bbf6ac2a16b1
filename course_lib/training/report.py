"""The page that sums up a training run: one HTML file that needs no network and no script."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from course_lib.data.dataset import DetectionDataset
from course_lib.detectors.base import Detector
from course_lib.detectors.catalogue import name_of
from course_lib.metrics import RECALL_LEVELS, CocoResult, analyse_errors, evaluate_coco
from course_lib.metrics.errors import HIT, KINDS, MISSED, ImageErrors, find_missed
from course_lib.structures import Detections, Targets
from course_lib.training.history import History

MAX_ANALYSED = 1000
"""AP covers every image. The errors, the threshold and the samples come from at most so many."""

MAX_CURVES = 24
SAMPLES = 3  # typical images, and as many of the worst
SAMPLE_SIDE = 720
MAX_BOXES, MAX_TAGS = 300, 10  # in one picture


def write_report(
    path: Path | str,
    model: Detector,
    history: History,
    validation: DetectionDataset,
    detections: Sequence[Detections],
    facts: Mapping[str, str],
) -> CocoResult:
    """Write the page of a run, and return the scores on it.

    It runs no model, and decodes only the images that it shows.

    Args:
        detections: the model's for each image of `validation`, however low their scores, with
            the labels of `validation.classes`.
        facts: the rows of the table that says how the run was made.
    """
    import jinja2

    targets = validation.targets()
    result = evaluate_coco(targets, detections, num_classes=len(validation.classes))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = environment.get_template("report.html").render(
        name=name_of(model),
        parameters=sum(weights.numel() for weights in model.parameters()),
        facts=facts,
        images=len(targets),
        objects=int(result.num_objects.sum()),
        stats=result.stats,
        steps=len(history),
        losses=[_loss_chart(name, values) for name, values in history.losses.items() if values],
        classes=_class_rows(validation.classes, result),
        errors=_errors(validation, targets, detections),
        max_boxes=MAX_BOXES,
    )
    # A file's name need not be valid Unicode.
    Path(path).write_text(page, encoding="utf-8", errors="replace")
    return result


def best_threshold(scores: Tensor, hits: Tensor, num_objects: int) -> float:
    """The score from which keeping detections gives the best F1. Of equals, the highest."""
    if len(scores) == 0:
        return 0.0
    scores, order = scores.sort(descending=True)
    levels, counts = scores.unique_consecutive(return_counts=True)
    kept = counts.cumsum(dim=0)  # no threshold can part equal scores
    f1 = 2 * hits[order].cumsum(dim=0)[kept - 1].double() / (kept + num_objects)
    return float(levels[f1.argmax()])


@dataclass(frozen=True, eq=False)
class _Outcome:
    """One image's detections from the threshold up, and what they make of its objects."""

    index: int
    targets: Targets
    detections: Detections
    kinds: Tensor
    objects: Tensor

    @classmethod
    def of(cls, index: int, image: ImageErrors, threshold: float) -> "_Outcome":
        kept = image.detections.scores >= threshold
        return cls(
            index, image.targets, image.detections[kept], image.kinds[kept], image.objects[kept]
        )

    @property
    def hits(self) -> int:
        return int((self.kinds == HIT).sum())

    @property
    def boxes(self) -> int:
        return len(self.targets) + len(self.detections)

    @property
    def mistakes(self) -> int:
        return self.boxes - 2 * self.hits


def _errors(
    validation: DetectionDataset, targets: Sequence[Targets], detections: Sequence[Detections]
) -> dict[str, Any] | None:
    """The threshold, the kinds of error and the samples, or None if there is nothing to find."""
    generator = torch.Generator().manual_seed(0)
    indices = sorted(torch.randperm(len(targets), generator=generator)[:MAX_ANALYSED].tolist())
    chosen = [targets[index] for index in indices]
    if not any(map(_has_objects_to_find, chosen)):
        return None
    analysis = analyse_errors(chosen, [detections[index] for index in indices])
    objects = sum(len(image.targets) for image in analysis.images)
    threshold = best_threshold(
        torch.cat([image.detections.scores for image in analysis.images]),
        torch.cat([image.kinds == HIT for image in analysis.images]),
        objects,
    )
    outcomes = [
        _Outcome.of(index, image, threshold)
        for index, image in zip(indices, analysis.images, strict=True)
    ]
    counts = torch.cat([each.kinds for each in outcomes]).bincount(minlength=len(KINDS)).tolist()
    kept = sum(counts)
    counts[MISSED] = sum(
        int(find_missed(each.kinds, each.objects, len(each.targets)).sum()) for each in outcomes
    )
    typical, worst = _choose_samples(outcomes)
    return {
        "images": len(indices),
        "threshold": threshold,
        "objects": objects,
        "kept": kept,
        "hits": counts[HIT],
        "kinds": [
            {"name": name, "cost": max(0.0, cost), "count": counts[KINDS.index(name)]}
            for name, cost in sorted(analysis.costs.items(), key=lambda pair: -pair[1])
        ],
        "typical": [_sample(validation, each) for each in typical],
        "worst": [_sample(validation, each) for each in worst],
    }


def _has_objects_to_find(targets: Targets) -> bool:
    wanted = torch.ones(len(targets), dtype=torch.bool)
    for flags in (targets.crowd, targets.difficult):
        if flags is not None:
            wanted &= ~flags
    return bool(wanted.any())


def _choose_samples(outcomes: list[_Outcome]) -> tuple[list[_Outcome], list[_Outcome]]:
    """The images whose F1 is nearest the median, and those with the most mistakes."""
    ranked = sorted((each for each in outcomes if each.boxes), key=lambda e: e.hits / e.boxes)
    start = max(0, (len(ranked) - SAMPLES) // 2)
    typical = ranked[start : start + SAMPLES]
    worst = sorted(ranked, key=lambda each: -each.mistakes)[:SAMPLES]
    worst = [each for each in worst if each.mistakes]
    return [each for each in typical if each not in worst], worst


def _sample(validation: DetectionDataset, outcome: _Outcome) -> dict[str, Any]:
    image, _ = validation[outcome.index]
    small, file = Image.fromarray(image.permute(1, 2, 0).numpy()), io.BytesIO()
    width, height = small.size
    small.thumbnail((SAMPLE_SIDE, SAMPLE_SIDE))
    small.save(file, format="JPEG", quality=80)

    def drawn(boxes: Tensor, right: Tensor, tags: list[str]) -> list[dict[str, Any]]:
        """In percent of the picture, with the mistakes first in line for a tag."""
        corners = (100 * boxes / torch.tensor([width, height] * 2)).clamp(0, 100).tolist()
        return [
            {"corners": corners[k], "right": bool(right[k]), "tag": tags[k], "tagged": n < MAX_TAGS}
            for n, k in enumerate(right.int().argsort(stable=True)[:MAX_BOXES].tolist())
        ]

    names, said, hit = validation.classes, outcome.detections, outcome.kinds == HIT
    found = torch.isin(torch.arange(len(outcome.targets)), outcome.objects[hit])
    rows = zip(said.labels.tolist(), said.scores.tolist(), strict=True)
    return {
        "id": validation.image_ids[outcome.index],
        "jpeg": base64.b64encode(file.getvalue()).decode("ascii"),
        "aspect": width / height,
        "hits": outcome.hits,
        "objects": len(outcome.targets),
        "kept": len(said),
        "labels": drawn(outcome.targets.boxes, found, [names[k] for k in outcome.targets.labels]),
        "detections": drawn(said.boxes, hit, [f"{names[k]} {score:.2f}" for k, score in rows]),
    }


def _points(x: NDArray, y: NDArray) -> str:
    """An SVG polyline in a square of side 100, from coordinates in 0..1 with y upwards."""
    return " ".join(f"{100 * a:.1f},{100 - 100 * b:.1f}" for a, b in zip(x, y, strict=True))


def _class_rows(names: Sequence[str], result: CocoResult) -> list[dict[str, Any]]:
    """The weakest class first, and last the classes that have no object."""
    ap50, ap = result.class_ap50, result.class_ap
    return [
        {
            "name": names[k],
            "objects": int(result.num_objects[k]),
            "ap50": ap50[k],
            "ap": ap[k],
            "curves": [_points(RECALL_LEVELS, result.precision[k, t]) for t in (0, 5)]
            if rank < MAX_CURVES and result.num_objects[k]
            else None,
        }
        for rank, k in enumerate(np.argsort(ap50, kind="stable"))
    ]


def _loss_chart(name: str, values: list[float]) -> dict[str, Any]:
    """A loss, averaged in at most 100 stretches, on a logarithmic axis if it is all positive."""
    stretches = np.array_split(np.asarray(values), min(100, len(values)))
    means = np.array([stretch.mean() for stretch in stretches])
    x, finite = np.linspace(0, 1, len(means)), np.isfinite(means)
    chart = {"name": name, "last": means[-1], "points": "", "ticks": [], "logarithmic": False}
    if finite.any():
        x, means = x[finite], means[finite]
        low, high = means.min(), means.max()
        logarithmic = low > 0
        y = np.log(means) if logarithmic else means
        middle = np.sqrt(low * high) if logarithmic else (low + high) / 2
        y = (y - y.min()) / np.ptp(y) if high > low else np.full_like(y, 0.5)
        chart |= {"points": _points(x, y), "ticks": [high, middle, low], "logarithmic": logarithmic}
    return chart
