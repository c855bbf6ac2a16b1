"""Training several variants of a detector from several seeds, and showing the spread."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean
from typing import TYPE_CHECKING, Any

from course_lib.data.dataset import DetectionDataset
from course_lib.data.subset import Subset
from course_lib.detectors.base import Detector
from course_lib.training.fitting import train
from course_lib.training.progress import progress_bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Ablation:
    """``scores[measure][variant]`` has one value for each seed. It prints as a table."""

    scores: dict[str, dict[str, list[float]]]

    def __str__(self) -> str:
        columns = [["mean (least to most)", *next(iter(self.scores.values()))]]
        for measure, variants in self.scores.items():
            spreads = (f"{fmean(v):.2f} ({min(v):.2f} to {max(v):.2f})" for v in variants.values())
            columns.append([measure, *spreads])
        padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
        return "\n".join("   ".join(row).rstrip() for row in zip(*padded, strict=True))

    def plot(self) -> Figure:
        """Draw a panel for each measure, with a dot for each run and a bar to their mean."""
        import matplotlib.pyplot as plt

        from course_lib.plots import palette

        names = list(next(iter(self.scores.values())))
        size = (2 + 3 * len(self.scores), 1.1 + 0.5 * len(names))
        figure = plt.figure(figsize=size, layout="constrained")
        panels = figure.subplots(1, len(self.scores), sharex=True, sharey=True, squeeze=False)[0]
        for ax, (measure, variants) in zip(panels, self.scores.items(), strict=True):
            ax.barh(names, list(map(fmean, variants.values())), 0.6, color=palette.SKY_BLUE)
            for row, values in enumerate(variants.values()):
                # Each seed has its own height, so that equal scores do not hide each other.
                heights = [row + 0.5 * ((k + 0.5) / len(values) - 0.5) for k in range(len(values))]
                ax.plot(values, heights, "o", color=palette.BLACK, markersize=4)
            ax.set_title(measure)
            ax.spines[["top", "right"]].set_visible(False)
        panels[0].invert_yaxis()
        figure.supxlabel("Each dot is one seed, and each bar their mean", fontsize="medium")
        return figure


def run_ablation(
    build: Callable[..., Detector],
    variants: Mapping[str, Mapping[str, Any]],
    dataset: DetectionDataset,
    measure: Callable[[Detector], Mapping[str, float]],
    *,
    seeds: Sequence[int] = (0, 1, 2),
    **options: Any,
) -> Ablation:
    """Train and measure every variant once for each seed.

    The variants of one seed see the same batches, augmented in the same way.

    Args:
        build: ``build(seed=seed, **settings)`` makes an untrained detector from that seed.
        variants: each one's name and settings.
        dataset: to train on. Its images are read once and kept in memory.
        measure: gives a trained detector's scores by name.
        options: for `train`, such as `steps` and `device`.
    """
    if not variants or not seeds:
        raise ValueError("an ablation needs at least one variant and one seed")
    dataset = Subset(dataset, range(len(dataset)), remember=True)
    scores: dict[str, dict[str, list[float]]] = {}
    with progress_bar(list(product(seeds, variants)), unit="run") as runs:
        for seed, name in runs:
            model = build(seed=seed, **variants[name])
            train(model, dataset, seed=seed, **{"progress": False, **options})
            for key, value in measure(model).items():
                scores.setdefault(key, {}).setdefault(name, []).append(value)
    return Ablation(scores)
