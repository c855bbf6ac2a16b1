"""Images with boxes on them."""

import math
from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from matplotlib.typing import ColorType
from torch import Tensor

from course_lib.data.dataset import DetectionDataset
from course_lib.plots.palette import ORANGE, class_color
from course_lib.plots.tags import Tag
from course_lib.structures import Detections, Targets

MAX_TAGS = 60
"""Boxes after this many get no tag: nobody could read them, and text is slow to draw."""


def show_image(image: Tensor, ax: Axes | None = None, title: str | None = None) -> Axes:
    """Show a (3, H, W) or (H, W) image, uint8 or float in 0..1, on `ax` or in a new figure.

    The axes count as boxes do: the image runs from (0, 0) at the top left to (W, H).
    """
    pixels = torch.as_tensor(image).detach().cpu()
    if pixels.ndim != 2 and (pixels.ndim != 3 or len(pixels) not in (1, 3)):
        raise ValueError(f"an image must have shape (3, H, W) or (H, W), not {tuple(pixels.shape)}")
    if pixels.dtype != torch.uint8:
        pixels = pixels.float().clamp(0, 1)
    height, width = pixels.shape[-2:]
    if ax is None:
        inches = min(7 / width, 4.8 / height)
        _, ax = plt.subplots(figsize=(width * inches, height * inches), layout="constrained")
    ax.imshow(pixels.expand(3, -1, -1).permute(1, 2, 0).numpy(), extent=(0, width, height, 0))
    ax.set_axis_off()
    if title is not None:
        ax.set_title(title, parse_math=False)
    return ax


def draw_boxes(
    ax: Axes,
    boxes: Tensor | Sequence[Sequence[float]],
    labels: Sequence[str] | None = None,
    colors: ColorType | Sequence[ColorType] | None = None,
    linestyle: str = "-",
    *,
    linewidth: float = 2.2,
    fontsize: float = 11,
) -> PolyCollection:
    """Outline (N, 4) boxes of (x1, y1, x2, y2), leaving the axes' limits as they are.

    A box with x2 < x1 or y2 < y1 is crossed out, and its tag says "inside out".

    Args:
        labels: a tag for each box, or "" for none. Where tags compete for room the earlier wins,
            and only the first `MAX_TAGS` are considered.
        colors: one colour for all, or one for each box.
    """
    corners = torch.as_tensor(boxes).detach().cpu().double().numpy()
    if corners.shape in ((0,), (4,)):
        corners = corners.reshape(-1, 4)
    if corners.ndim != 2 or corners.shape[1] != 4:
        raise ValueError(f"boxes must have shape (N, 4), not {corners.shape}")
    rgba = to_rgba_array(ORANGE if colors is None else colors)
    if len(rgba) not in (1, len(corners)):
        raise ValueError(f"{len(corners)} boxes came with {len(rgba)} colors")
    if labels is not None and len(labels) != len(corners):
        raise ValueError(f"{len(corners)} boxes came with {len(labels)} labels")

    outlines = PolyCollection(
        corners[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2),  # type: ignore[arg-type]
        facecolors="none",
        edgecolors=rgba,
        linestyles=linestyle,
        linewidths=linewidth,
        joinstyle="miter",
        snap=False,
        zorder=3,
    )
    if len(corners) <= MAX_TAGS:  # a dark rim keeps a line visible on a picture of its own colour
        outlines.set_path_effects([withStroke(linewidth=linewidth + 1.2, foreground="#00000080")])
    ax.add_collection(outlines, autolim=False)

    inside_out = (corners[:, 2] < corners[:, 0]) | (corners[:, 3] < corners[:, 1])
    if inside_out.any():
        diagonals = corners[inside_out][:, [0, 1, 2, 3, 2, 1, 0, 3]].reshape(-1, 2, 2)
        pens = np.broadcast_to(rgba, (len(corners), 4))[inside_out].repeat(2, axis=0)
        crosses = LineCollection(list(diagonals), colors=pens, linewidths=linewidth, zorder=3)
        ax.add_collection(crosses, autolim=False)

    texts = [] if labels is None else labels.tolist() if isinstance(labels, Tensor) else labels
    tagged = [k for k, text in enumerate(texts) if text != "" and np.isfinite(corners[k]).all()]
    for k in tagged[:MAX_TAGS]:
        text = f"{texts[k]}: inside out" if inside_out[k] else str(texts[k])
        ax.add_artist(Tag(text, corners[k], tuple(rgba[k % len(rgba)]), fontsize))
    return outlines


def show_targets(
    image: Tensor, targets: Targets, classes: Sequence[str], ax: Axes | None = None
) -> Axes:
    """Show an image with its true boxes, named and coloured by class."""
    names, colors = _names_and_colors(targets.labels, classes)
    ax = show_image(image, ax)
    draw_boxes(ax, targets.boxes, names, colors)
    return ax


def show_detections(
    image: Tensor,
    detections: Detections,
    classes: Sequence[str],
    min_score: float = 0.3,
    ax: Axes | None = None,
) -> Axes:
    """Show an image with the detections that score at least `min_score`, the best tagged first."""
    shown = detections[detections.scores >= min_score]
    shown = shown[shown.scores.argsort(descending=True, stable=True)]
    names, colors = _names_and_colors(shown.labels, classes)
    tags = [f"{name} {score:.2f}" for name, score in zip(names, shown.scores.tolist(), strict=True)]
    ax = show_image(image, ax)
    draw_boxes(ax, shown.boxes, tags, colors)
    return ax


def compare_with_labels(
    image: Tensor, targets: Targets, detections: Detections, classes: Sequence[str]
) -> Figure:
    """Show an image's labels beside as many of its best detections.

    No one threshold suits every detector's scores, and in a crowd tags hide the picture. So this
    goes by count, and names the classes in a legend.
    """
    best = detections[detections.scores.argsort(descending=True, stable=True)[: len(targets)]]
    panels: dict[str, Targets | Detections] = {
        f"Labelled objects: {len(targets)}": targets,
        f"Best detections: {len(best)}": best,
    }
    height = min(5.5 * image.shape[-2] / image.shape[-1], 5.5) + 0.7
    figure, axes = plt.subplots(1, 2, figsize=(11, height), layout="constrained")
    key: dict[str, str] = {}
    for ax, (title, objects) in zip(axes, panels.items(), strict=True):
        names, colors = _names_and_colors(objects.labels, classes)
        draw_boxes(show_image(image, ax, title), objects.boxes, colors=colors)
        key.update(zip(names, colors, strict=True))
    if names := sorted(key):
        patches = [Patch(color=key[name]) for name in names]
        legend = figure.legend(patches, names, loc="outside lower center", ncols=6, frameon=False)
        plt.setp(legend.get_texts(), parse_math=False)
    return figure


def contact_sheet(dataset: DetectionDataset, count: int = 8, columns: int = 4) -> Figure:
    """Show a data set's first `count` images with their boxes.

    In a notebook, end the line with a semicolon, or the figure appears twice.
    """
    count = min(count, len(dataset))
    if count < 1 or columns < 1:
        raise ValueError("a contact sheet needs at least one image and one column")
    samples = [dataset[index] for index in range(count)]
    columns = min(columns, count)
    rows, inches = math.ceil(count / columns), min(3.5, 11 / columns)
    shape = float(np.median([image.shape[1] / image.shape[2] for image, _ in samples]))
    figure = plt.figure(figsize=(columns * inches, rows * inches * shape))
    grid = figure.add_gridspec(
        rows, columns, left=0, right=1, bottom=0, top=1, wspace=0.03, hspace=0.03
    )
    for index, (image, targets) in enumerate(samples):
        names, colors = _names_and_colors(targets.labels, dataset.classes)
        ax = show_image(image, figure.add_subplot(grid[index]))
        draw_boxes(ax, targets.boxes, names, colors, linewidth=1.8, fontsize=9)
    return figure


def _names_and_colors(labels: Tensor, classes: Sequence[str]) -> tuple[list[str], list[str]]:
    numbers = labels.tolist()
    for label in numbers:
        if not 0 <= label < len(classes):
            raise ValueError(f"label {label} has no name among {len(classes)} classes")
    return [classes[label] for label in numbers], [class_color(label) for label in numbers]
