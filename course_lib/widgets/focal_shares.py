"""Who makes a RetinaNet's class loss and its gradient, as alpha and gamma change."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

import torch
import traitlets
from matplotlib.figure import Figure
from torch import Tensor

from course_lib import ops
from course_lib.detectors.base import Detector
from course_lib.detectors.retinanet import RetinaNet
from course_lib.detectors.targets import one_hot_targets
from course_lib.ops import losses
from course_lib.plots import draw_boxes, palette
from course_lib.structures import Targets
from course_lib.widgets.base import Trace, TraceWidget, bundle, setting
from course_lib.widgets.base.anchor_outputs import anchor_outputs
from course_lib.widgets.base.models import own_detector
from course_lib.widgets.base.pictures import rounded
from course_lib.widgets.base.trial import Trial, Verdict

EASY = 0.1
"""A negative is easy if every one of its scores is below this."""

GROUPS = ("positives", "hard negatives", "easy negatives")
MEASURES = ("anchors", "loss", "gradient")


class FocalShares(TraceWidget):
    """Move alpha and gamma, and see which anchors the loss and the gradient come from.

    The network's outputs stay fixed. Ignored anchors are left out.

    Args:
        model: a RetinaNet. Left out, the one that comes with the course.
        image, targets: a (3, H, W) picture and its objects. Left out, a test scene.
        alpha, gamma: of the focal loss. 0.5 and 0 weight the anchors as cross-entropy does.
        focal_loss: a function to compare with that of `ops.losses`.
    """

    _esm = bundle("focal_shares.js")

    alpha = setting(traitlets.Float(min=0, max=1))
    gamma = setting(traitlets.Float(min=0, max=10))

    page_choices: ClassVar = {
        "alpha": [0.1, 0.25, 0.5, 0.75, 0.9],
        "gamma": [0.0, 0.5, 1.0, 2.0, 5.0],
    }

    def __init__(
        self,
        model: Detector | None = None,
        image: Tensor | None = None,
        targets: Targets | None = None,
        *,
        alpha: float = 0.25,
        gamma: float = 2,
        focal_loss: Callable[..., Tensor] = losses.focal_loss,
    ) -> None:
        seen = anchor_outputs(own_detector(RetinaNet, model), image, targets)
        used = seen.matches[0] != ops.IGNORED
        self._function, self._logits = focal_loss, seen.logits[0, used]
        self._targets = one_hot_targets(seen.labels, seen.matches, seen.logits.shape[2])[0, used]
        easy = self._logits.sigmoid().amax(dim=1) < EASY
        self._groups = torch.where(seen.matches[0, used] >= 0, 0, 1 + easy)
        # A cell's anchors share a centre, so those of one group are drawn as one disc.
        centres = ops.xyxy_to_cxcywh(seen.anchors[used])[:, :2]
        places = torch.cat([centres.round(decimals=1), self._groups[:, None]], dim=1)
        self._discs, self._disc_of = places.unique(dim=0, return_inverse=True)
        scene = {
            "objects": rounded(seen.objects.boxes, 1),
            "discs": rounded(self._discs, 1),
            "counts": self._groups.bincount(minlength=len(GROUPS)).tolist(),
            "easy": EASY,
        }
        super().__init__("Who makes the loss?", [seen.picture], scene, alpha=alpha, gamma=gamma)

    def compute(self, alpha: float, gamma: float) -> tuple[Trace, list[Verdict]]:
        with torch.enable_grad():
            logits = self._logits.double().requires_grad_()
            loss = losses.focal_loss(logits, self._targets.double(), alpha, gamma)
            (slope,) = torch.autograd.grad(loss.sum(), logits)
        loss = loss.detach()
        amounts = torch.stack([torch.ones_like(loss), loss, slope.abs()]).sum(dim=2)  # (3, A)
        shares = amounts / amounts.sum(dim=1, keepdim=True).clamp(min=1e-300)

        def totals(index: Tensor, count: int) -> list[list[float]]:
            return rounded(shares.new_zeros(len(MEASURES), count).index_add(1, index, shares), 5)

        trace = {
            "alpha": alpha,
            "gamma": gamma,
            "groups": totals(self._groups, len(GROUPS)),
            "discs": totals(self._disc_of, len(self._discs)),
        }

        with Trial("focal_loss", self._function, losses.focal_loss, at=1) as trial:
            if trial.needed:
                given = self._logits, self._targets, alpha, gamma
                yours = trial.numbers(*given, shape=tuple(loss.shape))
                excess = (yours - loss).abs() - 1e-3 * loss
                if excess.max() > 1e-4:
                    at = torch.unravel_index(excess.argmax(), loss.shape)
                    what = f"a score of {self._logits[at].sigmoid():.3f}"
                    trial.differs(
                        f"gives {what} with the target {self._targets[at]:.0f} a loss of "
                        f"{yours[at]:.4f}, not {loss[at]:.4f}"
                    )
        return trace, trial.verdicts

    def draw(self, figure: Figure) -> None:
        left, right = figure.subplots(1, 2)
        self._pictures[0].plot(left, f"The loss at alpha {self.alpha:g}, gamma {self.gamma:g}")
        draw_boxes(left, torch.tensor(self.scene["objects"]).view(-1, 4), colors="white")
        areas, shares = (
            6000 * torch.tensor(self.trace["discs"][1]),
            torch.tensor(self.trace["groups"]),
        )
        for k, colour in enumerate((palette.GREEN, palette.ORANGE, palette.SKY_BLUE)):
            own = self._discs[:, 2] == k
            x, y = self._discs[own, :2].T.tolist()
            left.scatter(x, y, areas[own].tolist(), colour, edgecolors="k", linewidths=0.3)
            before = shares[:, :k].sum(dim=1).tolist()
            right.barh(MEASURES, shares[:, k].tolist(), left=before, color=colour, label=GROUPS[k])
        right.set(xlabel="share", xlim=(0, 1), ylim=(2.5, -0.5))
        figure.legend(loc="outside upper right", ncols=3, frameon=False)
