"""Anchors: the reference boxes that a detector's outputs are corrections to."""

from collections.abc import Sequence

import torch
from torch import Tensor


def anchor_shapes(sizes: Sequence[float], ratios: Sequence[float]) -> Tensor:
    """Make one anchor shape for each combination of a size and an aspect ratio.

    Args:
        sizes: in pixels. An anchor of size s has area s * s, whatever its ratio.
        ratios: height / width, so 2 is tall and 0.5 is wide.

    Returns:
        (len(sizes) * len(ratios), 2) rows of (width, height): every ratio of the first size,
        then every ratio of the second, and so on.
    """
    shapes = [(size / ratio**0.5, size * ratio**0.5) for size in sizes for ratio in ratios]
    return torch.tensor(shapes).reshape(-1, 2)


def anchor_grid(shapes: Tensor, grid_size: tuple[int, int], stride: float) -> Tensor:
    """Place every anchor shape on the centre of every cell of a feature map.

    Args:
        shapes: (K, 2) rows of (width, height) in pixels.
        grid_size: the feature map's (rows, columns).
        stride: the side of one cell in pixels. The first cell covers 0 to `stride`.

    Returns:
        (rows * columns * K, 4) rows of (x1, y1, x2, y2) in pixels, not clipped to the image.
        Shape k of the cell in row r and column c is at index (r * columns + c) * K + k.
    """
    rows, columns = grid_size
    ys = (torch.arange(rows, device=shapes.device) + 0.5) * stride
    xs = (torch.arange(columns, device=shapes.device) + 0.5) * stride
    y, x = torch.meshgrid(ys, xs, indexing="ij")  # each (rows, columns)
    centres = torch.stack([x, y], dim=-1).reshape(-1, 1, 2)  # (cells, 1, 2)
    return torch.cat([centres - shapes / 2, centres + shapes / 2], dim=-1).reshape(-1, 4)


def flatten_head(output: Tensor, values_per_anchor: int) -> Tensor:
    """Put a head's output in `anchor_grid`'s order, with a row for each anchor.

    Args:
        output: (B, K * V, rows, columns). Channel k * V + v holds value v of anchor shape k.
        values_per_anchor: V.

    Returns:
        (B, rows * columns * K, V). Shape k of the cell in row r and column c is at index
        (r * columns + c) * K + k. The head trains through it, so it must keep the gradient.
    """
    return output.permute(0, 2, 3, 1).reshape(len(output), -1, values_per_anchor)


def shape_iou(shapes1: Tensor, shapes2: Tensor) -> Tensor:
    """Compare shapes alone: the IoU that two boxes would have if they shared a centre.

    Args:
        shapes1: (..., N, 2) rows of (width, height).
        shapes2: (K, 2), likewise, all positive.

    Returns:
        (..., N, K).
    """
    intersection = torch.minimum(shapes1[..., None, :], shapes2).prod(dim=-1)
    return intersection / (shapes1.prod(dim=-1)[..., None] + shapes2.prod(dim=-1) - intersection)


def kmeans_step(shapes: Tensor, centroids: Tensor) -> Tensor:
    """Do one round of k-means on box shapes, with 1 - IoU as the distance (YOLOv2, section 2).

    Args:
        shapes: (N, 2) rows of (width, height) from the training set.
        centroids: (K, 2) the current anchor shapes. Leave them unchanged.

    Returns:
        (K, 2): for each centroid, the mean width and height of the shapes that are nearest to it.
        A shape that is equally near two takes the first. A centroid with no shapes stays put.
    """
    nearest = shape_iou(shapes, centroids).argmax(dim=1)  # (N,)
    moved = centroids.clone()
    for k in nearest.unique():
        moved[k] = shapes[nearest == k].mean(dim=0)
    return moved
