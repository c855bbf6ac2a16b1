"""Where each of a trained DETR's queries looks, and what it answers, layer by layer."""

from __future__ import annotations

from collections.abc import Callable

import torch
from matplotlib.figure import Figure
from torch import Tensor

from course_lib.data.resize import resize_image
from course_lib.detectors.base import Detector
from course_lib.detectors.detr import DETR
from course_lib.detectors.detr_r50 import PublishedDETR, published_size
from course_lib.ops import sets
from course_lib.plots import draw_boxes, palette
from course_lib.structures import Batch
from course_lib.widgets.base import Trace, TraceWidget, bundle
from course_lib.widgets.base.models import check_finite, image_or_scene, own_detector
from course_lib.widgets.base.pictures import Picture, class_names, rounded
from course_lib.widgets.base.trial import Trial, Verdict

SHOWN = 8
_SCENE = 6


class QueryAttention(TraceWidget):
    """Follow the eight surest queries of a DETR through its decoder.

    Args:
        model: a DETR, such as ``load_model("detr-r50")``. Left out, the shipped one.
        image: a (3, H, W) picture. Left out, a test scene.
        decode_queries: a function to compare with that of `ops.sets`.
    """

    _esm = bundle("query_attention.js")

    def __init__(
        self,
        model: Detector | None = None,
        image: Tensor | None = None,
        *,
        decode_queries: Callable[..., tuple[Tensor, Tensor, Tensor]] = sets.decode_queries,
    ) -> None:
        model = own_detector(DETR, model)
        image, _ = image_or_scene(_SCENE, image)
        picture, size = Picture.of(image), (image.shape[1], image.shape[2])
        if isinstance(model, PublishedDETR):
            output, seen = model.look_at(image.cpu()), published_size(*size)
        else:
            small = resize_image(image.cpu(), model.config.image_size)
            output, seen = model(Batch.of([small]).images), (small.shape[1], small.shape[2])
        logits, boxes, attention = (value[:, 0] for value in output)
        check_finite(*output)

        self._decode, self._arguments = decode_queries, (logits[-1], boxes[-1], size)
        answers = [sets.decode_queries(*layer, size) for layer in zip(logits, boxes, strict=True)]
        corners, scores, labels = map(torch.stack, zip(*answers, strict=True))
        peaks = attention.amax(dim=(-2, -1), keepdim=True)
        queries = [
            {
                "index": q,
                "boxes": rounded(corners[:, q], 1),
                "scores": rounded(scores[:, q]),
                "names": class_names(labels[:, q], model.classes or None),
                "nothing": rounded(logits[:, q].softmax(dim=-1)[:, -1]),
                "maps": (255 * attention[:, q] / peaks[:, q]).round().int().tolist(),
            }
            for q in scores[-1].argsort(descending=True, stable=True)[:SHOWN].tolist()
        ]
        # The last row and column of cells may reach past the picture.
        cell = [model.config.stride * size[axis] / seen[axis] for axis in (1, 0)]
        scene = {"queries": queries, "count": logits.shape[1], "cell": cell}
        super().__init__("Where a query looks", [picture], scene)

    def compute(self) -> tuple[Trace, list[Verdict]]:
        last = len(self.scene["queries"][0]["maps"]) - 1
        with Trial("decode_queries", self._decode, sets.decode_queries, at=last) as trial:
            if trial.needed:
                result = trial.call(*self._arguments)
                if not isinstance(result, tuple | list) or len(result) != 3:
                    trial.differs("does not return three things: boxes, scores and labels")
                expected = sets.decode_queries(*self._arguments)
                for what, part, wanted in zip(
                    ("box", "score", "label"), result, expected, strict=True
                ):
                    yours = trial.read(part, tuple(wanted.shape))
                    for q, *_ in (~yours.isclose(wanted.double(), 1e-4, 1e-3)).nonzero().tolist():
                        values = f"{rounded(yours[q], 2)}, not {rounded(wanted[q], 2)}"
                        trial.differs(f"gives query {q} the {what} {values}")
        return {"layers": last + 1}, trial.verdicts

    def draw(self, figure: Figure) -> None:
        queries, (width, height) = self.scene["queries"][:3], self.scene["cell"]
        panels = figure.subplots(1, len(queries), squeeze=False)[0]
        for axes, query in zip(panels, queries, strict=True):
            weights = torch.tensor(query["maps"][-1])
            extent = (0, weights.shape[1] * width, weights.shape[0] * height, 0)
            axes.imshow(weights, cmap="inferno", alpha=0.6, extent=extent, zorder=1)
            answer = f"{query['names'][-1]} {query['scores'][-1]:.2f}"
            self._pictures[0].plot(axes)
            axes.set_title(f"query {query['index']}: {answer}", parse_math=False)
            draw_boxes(axes, query["boxes"][-1], colors=palette.SKY_BLUE)
