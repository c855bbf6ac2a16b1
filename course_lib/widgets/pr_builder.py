"""The precision-recall curve and its three averages, built one ranked detection at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
import traitlets
from matplotlib.figure import Figure
from torch import Tensor

from course_lib import metrics, ops
from course_lib.data import street_example
from course_lib.plots import palette
from course_lib.structures import Detections, Targets
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.pictures import (
    Picture,
    checked_boxes,
    checked_scores,
    class_names,
    rounded,
)
from course_lib.widgets.base.trial import Trial, Verdict

MAX_IMAGES = 500
MAX_DETECTIONS = 20_000


def curve_trace(hits: Tensor, objects: int) -> Trace:
    """The curve of a ranking, and in ``aps`` the (all-point, 11, 101) APs of each beginning of it.

    Steps 1 to N add the detections. Four more show the envelope and each AP.
    """
    precision, recall = metrics.precision_recall(hits, objects)
    # Each AP is the mean of the envelope at fixed recall levels, and only a hit can raise it.
    levels = [torch.arange(1, objects + 1) / objects, *(torch.linspace(0, 1, n) for n in (11, 101))]
    heights = [torch.zeros(len(each), dtype=torch.float64) for each in levels]
    aps = [[0.0, 0.0, 0.0]]
    for p, r in zip(precision[hits], recall[hits], strict=True):
        for level, height in zip(levels, heights, strict=True):
            torch.maximum(height, p * (r >= level - 1e-6), out=height)
        aps.append([round(float(height.mean()), 5) for height in heights])
    return {
        "hits": hits.int().tolist(),
        "objects": objects,
        "found": hits.cumsum(dim=0).tolist(),
        "envelope": rounded(metrics.precision_envelope(precision), 4),
        "aps": aps,  # indexed by the number of hits so far
        "samples": [rounded(height, 4) for height in heights[1:]],
    }


def ranking_trace(
    boxes: Tensor, scores: Tensor, images: Tensor, gt_boxes: Tensor, gt_images: Tensor
) -> Trace:
    """The ranked detections, each with the object it overlaps most (or -1), and their IoU."""
    order = scores.argsort(descending=True, stable=True)
    boxes, images = boxes[order], images[order]
    best, overlap = torch.full((len(boxes),), -1), torch.zeros(len(boxes))
    for image in gt_images.unique():
        here, (objects,) = images == image, torch.where(gt_images == image)
        overlap[here], nearest = ops.box_iou(boxes[here], gt_boxes[objects]).max(dim=1)
        best[here] = objects[nearest]
    return {
        "boxes": rounded(boxes),
        "scores": rounded(scores[order], 4),
        "images": images.tolist(),
        "best": torch.where(overlap > 0, best, -1).tolist(),
        "overlap": rounded(overlap, 6),
        "gt_boxes": rounded(gt_boxes),
        "gt_images": gt_images.tolist(),
    }


def _listed(values: Any, single: type) -> list[Any]:
    """One image's value, or a sequence with one for each image, as a list."""
    is_batch = isinstance(values, Tensor) and values.ndim == 4
    return [values] if isinstance(values, single) and not is_batch else list(values)


class PrBuilder(TraceWidget):
    """Walk down one class's ranking as the PR curve, its envelope and the three APs form.

    Args:
        detections, targets: one image's, or a list with one for each image. Left out, they are
            the running example's. `from_hits` starts from a list of hits instead.
        images: the (3, H, W) picture or pictures.
        classes: the name of each label.
        label: the class to follow. The default is the one with the most detections.
        iou_threshold: the least IoU of a hit.
        match_detections, precision_recall, precision_envelope, average_precision,
            sampled_average_precision: functions to compare with those of `course_lib.metrics`.
            Each gets the reference's inputs, so one mistake shows once.
    """

    _esm = bundle("pr_builder.js")

    label = setting(traitlets.Int())
    iou_threshold = setting(traitlets.Float(min=0.01, max=1))

    page_choices: ClassVar = {"iou_threshold": [0.3, 0.5, 0.6, 0.7, 0.75, 0.8, 0.9]}

    _TITLE = "Precision, recall and AP"
    _FUNCTIONS = (
        "match_detections",
        "precision_recall",
        "precision_envelope",
        "average_precision",
        "sampled_average_precision",
    )
    _given: tuple[Tensor, int] | None = None

    def __init__(
        self,
        detections: Detections | Sequence[Detections] | None = None,
        targets: Targets | Sequence[Targets] | None = None,
        *,
        images: Tensor | Sequence[Tensor] | None = None,
        classes: Sequence[str] | None = None,
        label: int | None = None,
        iou_threshold: float = 0.5,
        **functions: Callable[..., Any],
    ) -> None:
        if detections is None and targets is None:
            street = street_example()
            detections, targets, images = street.detections, street.targets, street.image
            classes = classes or street.classes
        if detections is None or targets is None:
            raise ValueError("give both detections and targets, or use PrBuilder.from_hits")
        found = [each.to("cpu") for each in _listed(detections, Detections)]
        truth = [each.to("cpu") for each in _listed(targets, Targets)]
        photos = [None] * len(truth) if images is None else _listed(images, Tensor)
        if not len(found) == len(truth) == len(photos):
            counts = f"{len(found)} detections, {len(truth)} targets and {len(photos)} images"
            raise ValueError(f"there must be one of each per image, not {counts}")
        if len(truth) > MAX_IMAGES:
            raise ValueError(f"this widget shows at most {MAX_IMAGES} images, not {len(truth)}")
        if not any(map(len, truth)):
            raise ValueError("the targets hold no object, so there is no recall to measure")

        boxes, scores, labels, ids = metrics.flatten_detections(found)
        gt_boxes, gt_labels, gt_ids = metrics.flatten_targets(truth)
        boxes = checked_boxes(boxes, "detections", MAX_DETECTIONS)
        self._found = (labels, boxes, checked_scores(scores), ids)
        self._truth = (gt_labels, checked_boxes(gt_boxes, "objects"), gt_ids)
        self._take(functions)
        present = gt_labels.unique()
        options = list(zip(present.tolist(), class_names(present, classes), strict=True))
        if label is None:
            label = max(present.tolist(), key=lambda k: int((labels == k).sum()))
        rows = zip(photos, found, truth, strict=True)
        pictures = [Picture.of(photo, d.boxes, t.boxes) for photo, d, t in rows]
        scene = {"classes": options}
        super().__init__(self._TITLE, pictures, scene, label=label, iou_threshold=iou_threshold)

    @classmethod
    def from_hits(
        cls,
        hits: Sequence[bool] | Tensor,
        objects: int,
        *,
        scores: Sequence[float] | Tensor | None = None,
        **functions: Callable[..., Any],
    ) -> PrBuilder:
        """Start from a ranking that is already judged: True for a hit, best score first."""
        ranking = torch.as_tensor(hits).cpu()
        if ranking.ndim != 1 or not ((ranking == 0) | (ranking == 1)).all():
            raise ValueError("hits must be a flat list of True and False")
        if max(len(ranking), objects) > MAX_DETECTIONS:
            raise ValueError(f"this widget shows at most {MAX_DETECTIONS:,} detections or objects")
        if objects < (least := max(1, int(ranking.sum()))):
            raise ValueError(f"these hits need at least {least} objects, not {objects}")
        scene = {}
        if scores is not None:
            values = checked_scores(scores)
            if values.shape != ranking.shape or (values.diff() > 0).any():
                raise ValueError("scores must hold one number for each hit, best first")
            scene["scores"] = rounded(values, 4)
        widget = cls.__new__(cls)
        widget._given = (ranking.bool(), int(objects))
        widget._take(functions)
        TraceWidget.__init__(widget, cls._TITLE, [], scene, label=0, iou_threshold=0.5)
        return widget

    def _take(self, functions: dict[str, Callable[..., Any]]) -> None:
        if unknown := functions.keys() - set(self._FUNCTIONS):
            raise TypeError(f"{min(unknown)} is not one of {', '.join(self._FUNCTIONS)}")
        self._functions = functions

    def _trial(self, name: str, at: int | None = None) -> Trial:
        reference = getattr(metrics, name)
        return Trial(name, self._functions.get(name, reference), reference, at)

    def page_data(self, **choices: Sequence[Any]) -> dict[str, Any]:
        if self._given:
            return super().page_data(**choices or {"label": []})
        labels = [label for label, _ in self.scene["classes"]][:20]
        return super().page_data(**choices or {**self.page_choices, "label": labels})

    def compute(self, label: int, iou_threshold: float) -> tuple[Trace, list[Verdict]]:
        if self._given:
            trace = {**curve_trace(*self._given), "scores": self.scene.get("scores")}
            return trace, self._judge_curve(*self._given, trace)
        boxes, scores, images = (column[self._found[0] == label] for column in self._found[1:])
        gt_boxes, gt_images = (column[self._truth[0] == label] for column in self._truth[1:])
        columns = (boxes, scores, images, gt_boxes, gt_images)
        if (objects := len(gt_boxes)) == 0:
            raise ValueError(f"the targets hold no object with label {label}")
        hits = metrics.match_detections(*columns, iou_threshold)
        trace = curve_trace(hits, objects) | ranking_trace(*columns)
        trace["iou_threshold"] = iou_threshold
        with self._trial("match_detections") as trial:
            if trial.needed:
                yours = trial.integers(*columns, iou_threshold, length=len(hits), among=range(2))
                for rank, (got, want) in enumerate(zip(yours, trace["hits"], strict=True), start=1):
                    if got != want:
                        kinds = ("a false positive", "a hit")
                        trial.differs(f"calls rank {rank} {kinds[got]}, not {kinds[want]}", rank)
        return trace, trial.verdicts + self._judge_curve(hits, objects, trace)

    def _judge_curve(self, hits: Tensor, objects: int, trace: Trace) -> list[Verdict]:
        """Try the functions that follow matching, and note in the trace what they gave."""
        precision, recall = metrics.precision_recall(hits, objects)
        count, final = len(hits), trace["aps"][-1]
        yours = trace["yours"] = {"aps": [None, None, None]}

        def compare(trial: Trial, what: str, got: Tensor, want: Tensor) -> None:
            for rank in torch.where((got - want).abs() > 1e-4)[0][:1].tolist():
                how = f"gives {what} {got[rank]:.3f} at rank {rank + 1}, not {want[rank]:.3f}"
                trial.differs(how, rank + 1 if trial.at is None else None)

        def compare_ap(trial: Trial, index: int, what: str, *arguments: Any) -> None:
            got = yours["aps"][index] = float(
                trial.numbers(precision, recall, *arguments, shape=())
            )
            if abs(got - final[index]) > 1e-4:
                trial.differs(
                    f"gives {what} AP {got:.4f}, not {final[index]:.4f}", count + 2 + index
                )

        with self._trial("precision_recall") as curve:
            if curve.needed:
                both = curve.numbers(hits, objects, shape=(2, count))
                trace["yours"]["points"] = rounded(both.flip(0).T, 4)
                compare(curve, "precision", both[0], precision)
                compare(curve, "recall", both[1], recall)
        with self._trial("precision_envelope", at=count + 1) as envelope:
            if envelope.needed:
                heights = envelope.numbers(precision, shape=(count,))
                trace["yours"]["envelope"] = rounded(heights, 4)
                compare(envelope, "height", heights, metrics.precision_envelope(precision))
        with self._trial("average_precision") as area:
            if area.needed:
                compare_ap(area, 0, "all-point")
        with self._trial("sampled_average_precision") as sampled:
            if sampled.needed:
                compare_ap(sampled, 1, "11-point", 11)
                compare_ap(sampled, 2, "101-point", 101)
        return curve.verdicts + envelope.verdicts + area.verdicts + sampled.verdicts

    def draw(self, figure: Figure) -> None:
        trace, axes = self.trace, figure.subplots()
        hits = torch.tensor(trace["hits"], dtype=torch.bool)
        precision, recall = metrics.precision_recall(hits, trace["objects"])
        xs, ys = [0, *recall.tolist()], [*(trace["envelope"][:1] or [0]), *trace["envelope"]]
        axes.fill_between(xs, ys, step="pre", color=palette.BLUE, alpha=0.15, linewidth=0)
        axes.step(xs, ys, color=palette.BLUE, linewidth=2.5, label="envelope")
        axes.plot(recall, precision, color="0.4", linewidth=1)
        axes.plot(recall[hits], precision[hits], "o", color=palette.GREEN, label="hit")
        axes.plot(recall[~hits], precision[~hits], "x", color=palette.VERMILION, label="false")
        title = "AP: all-point {:.3f}, 11-point {:.3f}, 101-point {:.3f}".format(*trace["aps"][-1])
        axes.set(
            xlim=(-0.01, 1.01), ylim=(0, 1.05), xlabel="recall", ylabel="precision", title=title
        )
        axes.legend(loc="lower left")
