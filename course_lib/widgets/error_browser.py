"""A detector's errors by kind: what each kind costs, and its worst examples."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
import traitlets
from matplotlib.figure import Figure
from torch import Tensor

from course_lib.data import DetectionDataset, Sample, Scenes
from course_lib.metrics import errors
from course_lib.metrics.errors import BACKGROUND_IOU, HIT, KINDS, MISSED
from course_lib.plots import draw_boxes, palette
from course_lib.structures import Detections
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.pictures import Picture, class_names, rounded
from course_lib.widgets.base.trial import Trial, Verdict

MAX_EXAMPLES = 50
PICTURE_SIDE = 640


class ErrorBrowser(TraceWidget):
    """Choose a kind of error, and step through its most confident cases, or the largest misses.

    Args:
        samples: a data set, or (image, targets) pairs. Left out, crowded scenes of small objects.
        detections: one entry per image. Left out, those of the RetinaNet that comes with the
            course, which knows only the classes of `Scenes`.
        classes: the labels' names. Left out, the data set's.
        iou_threshold: the least IoU of a hit.
        examples: how many of each kind to show. The counts and costs cover them all.
        kind_shown: the kind to begin on. Left out, the costliest.
        name_errors: a function to compare with that of `metrics.errors`.
    """

    _esm = bundle("error_browser.js")

    kind_shown = setting(traitlets.Enum(KINDS[1:]))

    page_choices: ClassVar = {"kind_shown": KINDS[1:]}

    def __init__(
        self,
        samples: DetectionDataset | Sequence[Sample] | None = None,
        detections: Sequence[Detections] | None = None,
        *,
        classes: Sequence[str] | None = None,
        iou_threshold: float = 0.5,
        examples: int = 8,
        kind_shown: str | None = None,
        name_errors: Callable[..., tuple[Tensor, Tensor]] = errors.name_errors,
    ) -> None:
        if not 1 <= examples <= MAX_EXAMPLES:
            raise ValueError(f"examples must be from 1 to {MAX_EXAMPLES}, not {examples}")
        if samples is None:
            samples = list(Scenes("val", 12, size=384, scale=0.65, crowding=2, occlusion=0.5))
            classes = Scenes.classes
        if isinstance(samples, DetectionDataset):
            targets, classes = samples.targets(), classes or samples.classes
        else:
            targets = [objects for _, objects in samples]
        if detections is None:
            from course_lib.training import detect, load_model

            detections = detect(load_model("retinanet"), (image for image, _ in samples))

        self._classes, self._high = classes, iou_threshold
        analysis = errors.analyse_errors(targets, detections, iou_threshold=iou_threshold)
        self.analysis, self._verdicts = analysis, self._try(name_errors, analysis)
        worst = {name: self._worst(KINDS.index(name), examples) for name in analysis.counts}
        shown = sorted({image for places in worst.values() for image, _ in places}) or [0]
        pictures = [Picture.of(samples[index][0]) for index in shown]
        for picture in pictures:
            assert picture.image is not None
            picture.image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
        scene = {
            "ap": analysis.ap,
            "low": BACKGROUND_IOU,
            "high": iou_threshold,
            "objects": [rounded(analysis.images[index].targets.boxes, 1) for index in shown],
            "kinds": [
                {
                    "name": name,
                    "count": analysis.counts[name],
                    "cost": analysis.costs[name],
                    "examples": [
                        self._describe(name, image, row) | {"picture": shown.index(image)}
                        for image, row in places
                    ],
                }
                for name, places in worst.items()
            ],
        }
        first = kind_shown or max(worst, key=lambda name: analysis.costs[name])
        super().__init__("Errors, and what they cost", pictures, scene, kind_shown=first)

    def _worst(self, kind: int, count: int) -> list[tuple[int, int]]:
        """(image, row) of the highest scores of a kind, or of the largest missed objects."""
        candidates = []
        for index, image in enumerate(self.analysis.images):
            chosen, weights = image.kinds == kind, image.detections.scores
            if kind == MISSED:
                boxes = image.targets.boxes
                chosen, weights = image.missed, (boxes[:, 2:] - boxes[:, :2]).prod(dim=1)
            rows = torch.where(chosen)[0].tolist()
            candidates += [
                (-w, index, r) for w, r in zip(weights[rows].tolist(), rows, strict=True)
            ]
        return [(index, row) for _, index, row in sorted(candidates)[:count]]

    def _describe(self, kind: str, index: int, row: int) -> dict[str, Any]:
        image = self.analysis.images[index]
        about = row if kind == "missed" else int(image.objects[row])
        example: dict[str, Any] = {"image": index}
        if about >= 0:
            example["object"] = rounded(image.targets.boxes[about], 1)
            example["truth"] = class_names(image.targets.labels, self._classes)[about]
        if kind != "missed":
            example["box"] = rounded(image.detections.boxes[row], 1)
            example["said"] = class_names(image.detections.labels, self._classes)[row]
            example["score"] = float(image.detections.scores[row])
            example["repairable"] = bool(image.repairable[row])
        if kind != "missed" and about >= 0:
            example["iou"] = float(image.iou[row, about])
            for hit in image.detections.boxes[(image.kinds == HIT) & (image.objects == about)]:
                example["hit"] = rounded(hit, 1)
        return example

    def _try(self, function: Callable[..., Any], analysis: errors.ErrorAnalysis) -> list[Verdict]:
        with Trial("name_errors", function, errors.name_errors) as trial:
            for index, image in enumerate(analysis.images[:20] if trial.needed else ()):
                wrong = image.kinds != HIT
                given = image.iou[wrong], image.detections.labels[wrong], image.targets.labels
                result = trial.call(*given, BACKGROUND_IOU, self._high)
                yours = trial.read(result, (2, int(wrong.sum()))).long().T.tolist()
                right = torch.stack([image.kinds[wrong], image.objects[wrong]], dim=1).tolist()
                for (kind, about), (true_kind, true_object) in zip(yours, right, strict=True):
                    error = f"a {KINDS[true_kind]} error in image {index}"
                    if kind != true_kind:
                        said = repr(KINDS[kind]) if 0 <= kind < len(KINDS) else kind
                        trial.differs(f"gives the kind {said} to {error}")
                    if about != true_object:
                        trial.differs(f"gives the object {about}, not {true_object}, to {error}")
        return trial.verdicts

    def compute(self, kind_shown: str) -> tuple[Trace, list[Verdict]]:
        return {"shown": KINDS.index(kind_shown) - 1}, self._verdicts

    def draw(self, figure: Figure) -> None:
        left, right = figure.subplots(1, 2)
        kind = self.scene["kinds"][self.trace["shown"]]
        example: dict[str, Any] = next(iter(kind["examples"]), {"picture": 0})
        self._pictures[example["picture"]].plot(left, f"{kind['name']}: {kind['count']:,} cases")
        if "box" in example:
            tag = f"{example['said']} {example['score']:.2f}"
            draw_boxes(left, [example["box"]], [tag], palette.VERMILION)
        if "object" in example:
            draw_boxes(left, [example["object"]], [example["truth"]], palette.SKY_BLUE, "--")
        costs = self.analysis.costs
        bars = right.barh(list(costs), list(costs.values()), color=palette.BLUE)
        right.bar_label(bars, fmt="%.3f", padding=3)
        right.set(xlabel="AP gained by fixing it", title=f"AP {self.analysis.ap:.3f}")
        right.margins(x=0.2)
        right.invert_yaxis()
