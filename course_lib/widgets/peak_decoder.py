"""A trained CenterNet's heatmaps, and the steps from them to peaks and to boxes."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

import torch
import traitlets
from matplotlib.figure import Figure
from torch import Tensor

from course_lib import ops
from course_lib.data.resize import resize_image
from course_lib.detectors import centernet
from course_lib.detectors.base import Detector
from course_lib.plots import draw_boxes, palette
from course_lib.structures import Batch
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.models import check_finite, image_or_scene, own_detector
from course_lib.widgets.base.pictures import Picture, class_names, rounded
from course_lib.widgets.base.trial import Trial, Verdict

MAX_SCORES = 50_000
_SCENE = 2


class PeakDecoder(TraceWidget):
    """Step from CenterNet's heatmaps to its peaks, their offsets and their boxes.

    Args:
        model: a CenterNet. Left out, it is the shipped one.
        image: a (3, H, W) picture. Left out, it is a test scene.
        threshold: a cell counts if its score is above this.
        find_peaks, decode_centres: functions to compare with those of `detectors.centernet`.
    """

    _esm = bundle("peak_decoder.js")

    threshold = setting(traitlets.Float(min=0, max=1))

    page_choices: ClassVar = {"threshold": [0.05, 0.1, 0.2, 0.3, 0.5, 0.7]}

    def __init__(
        self,
        model: Detector | None = None,
        image: Tensor | None = None,
        *,
        threshold: float = 0.2,
        find_peaks: Callable[..., Tensor] = centernet.find_peaks,
        decode_centres: Callable[..., Tensor] = centernet.decode_centres,
    ) -> None:
        detector = own_detector(centernet.CenterNet, model)
        image, _ = image_or_scene(_SCENE, image)
        picture = Picture.of(image)
        small = resize_image(image.cpu(), detector.config.image_size)
        outputs = detector(Batch.of([small]).images)
        if (count := outputs.logits.numel()) > MAX_SCORES:
            raise ValueError(f"this widget shows at most {MAX_SCORES:,} scores, not {count:,}")
        check_finite(*outputs)

        self._heatmaps = outputs.logits.sigmoid()
        classes, rows, columns = self._heatmaps.shape[1:]
        cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)
        offsets, sizes = (ops.flatten_head(maps, 2)[0] for maps in outputs[1:])
        self._code = (cells, offsets, sizes, detector.stride)
        self._find_peaks, self._decode_centres = find_peaks, decode_centres
        scene = {
            "grid": [rows, columns],
            "stride": detector.stride,
            "names": class_names(torch.arange(classes), detector.classes or None),
            "heat": rounded(self._heatmaps[0].flatten(1), 4),
            "offsets": rounded(offsets),
            "sizes": rounded(sizes),
            "boxes": rounded(centernet.decode_centres(*self._code), 2),
        }
        frame = (0, 0, small.shape[2], small.shape[1])
        title = "From heatmap to boxes"
        super().__init__(title, [Picture(frame, picture.image)], scene, threshold=threshold)

    def compute(self, threshold: float) -> tuple[Trace, list[Verdict]]:
        """``warm`` and ``peaks`` list the [label, cell] pairs above the threshold, best first."""
        peaks = centernet.find_peaks(self._heatmaps)

        def ranked(maps: Tensor) -> list[list[int]]:
            scores = maps[0].flatten(1)
            above = scores > threshold
            return above.nonzero()[scores[above].argsort(descending=True, stable=True)].tolist()

        with Trial("find_peaks", self._find_peaks, centernet.find_peaks, at=2) as finding:
            if finding.needed:
                yours = finding.numbers(self._heatmaps, shape=tuple(peaks.shape))[0]
                for k, y, x in ((yours - peaks[0]).abs() > 1e-4).nonzero()[:1].tolist():
                    place = f"the {self.scene['names'][k]} map's column {x}, row {y}"
                    finding.differs(
                        f"gives {yours[k, y, x]:.3g} at {place}, not {peaks[0, k, y, x]:.3g}"
                    )
        with Trial("decode_centres", self._decode_centres, centernet.decode_centres, 4) as decoding:
            if decoding.needed:
                boxes = centernet.decode_centres(*self._code)
                yours = decoding.numbers(*self._code, shape=tuple(boxes.shape))
                for (cell,) in ((yours - boxes).abs() > 0.01).any(dim=1).nonzero()[:1].tolist():
                    got, right = rounded(yours[cell], 2), rounded(boxes[cell], 2)
                    decoding.differs(
                        f"gives {got} for cell {self._code[0][cell].tolist()}, not {right}"
                    )
        trace = {"warm": ranked(self._heatmaps), "peaks": ranked(peaks), "threshold": threshold}
        return trace, finding.verdicts + decoding.verdicts

    def draw(self, figure: Figure) -> None:
        scene, peaks = self.scene, self.trace["peaks"]
        height, width = (scene["stride"] * cells for cells in scene["grid"])
        left, right = figure.subplots(1, 2)
        left.imshow(
            self._heatmaps[0].amax(dim=0).numpy(),
            "magma",
            vmin=0,
            vmax=1,
            extent=(0, width, height, 0),
        )
        left.set(title="The highest score in each cell", xticks=[], yticks=[])
        self._pictures[0].plot(right, f"{len(peaks)} peaks above {self.threshold:g}")
        tags = [f"{scene['names'][k]} {scene['heat'][k][cell]:.2f}" for k, cell in peaks]
        draw_boxes(right, [scene["boxes"][cell] for _, cell in peaks], tags, palette.YELLOW)
