"""A feature pyramid's top-down path, one channel of it, a step at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor

from course_lib.data import Scenes
from course_lib.layers import fpn
from course_lib.widgets.base import Trace, TraceWidget, bundle
from course_lib.widgets.base.pictures import Picture, rounded
from course_lib.widgets.base.trial import Trial, Verdict

MAX_LEVELS, MAX_SIDE = 4, 64
_SCENE = 2


def stand_in_laterals(image: Tensor, masks: Tensor) -> list[Tensor]:
    """Maps of 16, 8 and 4 cells a side, which know ever more of what and ever less of where.

    The finest holds the strength of the picture's edges, the next the share of each cell that
    objects cover, and the coarsest 1 wherever they cover a tenth or more.
    """
    slopes = torch.gradient(image.float().mean(dim=0))
    edges = F.adaptive_avg_pool2d(torch.hypot(*slopes)[None], 16)[0]
    objects = masks.any(dim=0, keepdim=True).float()
    middle, coarse = (F.adaptive_avg_pool2d(objects, cells)[0] for cells in (8, 4))
    return [x.round(decimals=2) for x in (edges / edges.max(), middle, (coarse >= 0.1).float())]


class TopDownPath(TraceWidget):
    """Enlarge and add, level by level, and follow any cell back to the numbers it is made of.

    Args:
        laterals: two to four (rows, columns) maps, finest first, of up to 64 cells a side. Left
            out, they are `stand_in_laterals` of a scene.
        image: the (3, H, W) picture that the maps cover.
        top_down: a function to compare with that of `layers.fpn`.
    """

    _esm = bundle("top_down_path.js")

    def __init__(
        self,
        laterals: Sequence[Tensor] | None = None,
        *,
        image: Tensor | None = None,
        top_down: Callable[[Sequence[Tensor]], Sequence[Tensor]] = fpn.top_down,
    ) -> None:
        if laterals is None:
            scenes = Scenes("test", size=384)
            image = scenes[_SCENE][0]
            laterals = stand_in_laterals(image, scenes.masks(_SCENE))
        maps = [torch.as_tensor(x).detach().cpu().float() for x in laterals]
        if not 2 <= len(maps) <= MAX_LEVELS:
            raise ValueError(f"give 2 to {MAX_LEVELS} maps, not {len(maps)}")
        for x in maps:
            if x.ndim != 2 or x.numel() == 0 or max(x.shape) > MAX_SIDE or not x.isfinite().all():
                raise ValueError(
                    f"a map must be finite, with shape (rows, columns) of up to {MAX_SIDE} each, "
                    f"and one has shape {tuple(x.shape)}"
                )
        self._laterals, self._top_down = [x[None, None] for x in maps], top_down
        super().__init__("The top-down path", [Picture.of(image)])

    def compute(self) -> tuple[Trace, list[Verdict]]:
        laterals, merged = self._laterals, fpn.top_down(self._laterals)
        levels = [
            {
                "lateral": rounded(x[0, 0]),
                "enlarged": rounded((y - x)[0, 0]),
                "result": rounded(y[0, 0]),
            }
            for x, y in zip(laterals, merged, strict=True)
        ]
        with Trial("top_down", self._top_down, fpn.top_down) as trial:
            if trial.needed:
                # Separate arguments let the trial see which map, if any, is changed in place.
                trial.function = lambda *maps: self._top_down(list(maps))
                result = trial.call(*laterals)
                if not isinstance(result, list | tuple) or len(result) != len(merged):
                    trial.differs(f"does not return a list of {len(merged)} maps")
                for done, level in enumerate(reversed(range(len(merged)))):
                    wanted = merged[level]
                    yours = trial.read(result[level], tuple(wanted.shape))
                    wrong = ~yours.isclose(wanted.double(), rtol=1e-4, atol=1e-4)[0, 0]
                    levels[level]["wrong"] = wrong.nonzero().tolist()
                    if wrong.any():
                        size = "{} × {}".format(*wrong.shape)
                        how = f"differs in {int(wrong.sum())} cells of the {size} map"
                        trial.differs(how, at=2 * done + 1)
        return {"levels": levels}, trial.verdicts

    def draw(self, figure: Figure) -> None:
        levels = self.trace["levels"][::-1]
        values = torch.cat([torch.tensor(level["result"]).flatten() for level in levels])
        limit = float(values.abs().max()) or 1.0
        grid = figure.subplots(2, len(levels) + 1)
        for row, name in zip(grid, ("lateral", "result"), strict=True):
            self._pictures[0].plot(row[0])
            row[0].set_ylabel(name)
            for axes, level in zip(row[1:], levels, strict=True):
                axes.imshow(level[name], cmap="RdBu", vmin=-limit, vmax=limit)
                axes.set(xticks=[], yticks=[])
