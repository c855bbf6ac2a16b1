"""From a region of any size to a fixed grid of values: warping, RoI Pool and RoI Align."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

Rois = Tensor | Sequence[Tensor]
"""(K, 5) rows of (image index, x1, y1, x2, y2), or one (N, 4) tensor for each image."""


def add_context(boxes: Tensor, size: int, context: int) -> Tensor:
    """Grow boxes so that, once warped, each has a border of its surroundings (R-CNN, appendix A).

    Args:
        boxes: (..., 4) rows of (x1, y1, x2, y2). There may be none.
        size: the side of the square that the grown box will be warped to.
        context: the border's width on every side, in the pixels of that square.

    Returns:
        (..., 4) boxes with the same centres. They are not clipped to the image.
    """
    margin = (boxes[..., 2:] - boxes[..., :2]) * context / (size - 2 * context)
    return torch.cat([boxes[..., :2] - margin, boxes[..., 2:] + margin], dim=-1)


def warp_regions(images: Tensor, boxes: Tensor, size: int) -> Tensor:
    """Stretch the (B, R, 4) boxes of (B, C, H, W) images into (B, R, C, size, size) squares.

    Each new pixel is one bilinear sample. Whatever lies outside an image reads as 0.
    """
    height, width = images.shape[2:]
    x1, y1, x2, y2 = boxes[..., None].unbind(dim=2)  # each (B, R, 1)
    steps = (torch.arange(size, device=boxes.device) + 0.5) / size
    xs = (x1 + steps * (x2 - x1)) * 2 / width - 1  # (B, R, size): the image runs from -1 to 1
    ys = (y1 + steps * (y2 - y1)) * 2 / height - 1
    grid = torch.stack(torch.broadcast_tensors(xs[:, :, None], ys[..., None]), dim=-1)
    # Each image's crops come out one above another.
    strips = F.grid_sample(images, grid.flatten(1, 2), align_corners=False)
    return strips.unflatten(2, (boxes.shape[1], size)).transpose(1, 2)


def pool_bins(starts: Tensor, ends: Tensor, bins: int, cells: int) -> tuple[Tensor, Tensor]:
    """Find which cells each bin of RoI Pool covers along one axis. This is where it rounds, twice.

    First `starts` and `ends` are rounded to the nearest cell, halves away from zero. Both cells
    belong to the RoI, which is at least one cell long. Then it is cut into equal bins, and each
    is widened to whole cells, so neighbours may share one.

    Args:
        starts, ends: (K,) the RoIs' edges, in cells of the feature map.
        bins: how many bins to cut each into.
        cells: the length of the map.

    Returns:
        Integers (K, bins) twice: each bin's first cell, and the cell after its last. Both are
        clamped to 0..cells, which leaves a bin outside the map empty.
    """
    starts, ends = ((edge.abs() + 0.5).floor() * edge.sign() for edge in (starts, ends))
    length = (ends - starts + 1).clamp(min=1)
    cuts = torch.arange(bins + 1, device=starts.device) * (length / bins)[:, None]
    first, after = starts[:, None] + cuts[:, :-1].floor(), starts[:, None] + cuts[:, 1:].ceil()
    return first.clamp(0, cells).long(), after.clamp(0, cells).long()


def roi_pool(
    input: Tensor,
    boxes: Rois,
    output_size: int | tuple[int, int],
    spatial_scale: float = 1.0,
    *,
    within_map: bool = False,
    pool_bins: Callable[..., tuple[Tensor, Tensor]] = pool_bins,
) -> Tensor:
    """Cut each region into bins of whole cells, and take each bin's maximum (Fast R-CNN, 2.1).

    Args:
        input: (B, C, H, W) feature maps.
        boxes: the K regions, in pixels. There may be none.
        output_size: the bins' (rows, columns), or one number for both.
        spatial_scale: cells per pixel, which is 1 / stride.
        within_map: a promise that no region is larger than the map. The largest bin is then known
            without looking at the boxes, which a GPU would have to stop for.

    Returns:
        (K, C, rows, columns), with 0 for an empty bin. Of equal maxima, the first in reading order
        gets the gradient.
    """
    images, (x1, y1, x2, y2), (rows, columns) = _unpack(boxes, output_size, spatial_scale)
    channels, height, width = input.shape[1:]
    if len(images) == 0:
        return _table(input)[:0].reshape(0, channels, rows, columns)

    def cells_of(starts: Tensor, ends: Tensor, bins: int, cells: int) -> tuple[Tensor, Tensor]:
        """(K, bins, L) cells, padded by repeating the last, and which (K, bins) are empty."""
        first, after = pool_bins(starts, ends, bins, cells)
        longest = math.ceil((cells + 2) / bins) + 1 if within_map else int((after - first).max())
        run = first[..., None] + torch.arange(max(1, longest), device=first.device)
        return torch.minimum(run, after[..., None] - 1).clamp(min=0), after <= first

    ys, no_rows = cells_of(y1, y2, rows, height)
    xs, no_columns = cells_of(x1, x2, columns, width)
    table, places = _table(input), _places(input, images, ys.flatten(1), xs.flatten(1))

    # With every bin copied into a block of one size, ordinary max pooling finds the winners.
    with torch.no_grad():
        blocks = F.embedding(places, table).permute(0, 3, 1, 2)
        _, winners = F.max_pool2d(blocks, (ys.shape[2], xs.shape[2]), return_indices=True)
    winners = places.flatten(1).gather(1, winners.permute(0, 2, 3, 1).flatten(1))
    pooled = table.gather(0, winners.view(-1, channels)).view(-1, rows, columns, channels)
    empty = no_rows[:, :, None] | no_columns[:, None]
    return pooled.masked_fill(empty[..., None], 0).permute(0, 3, 1, 2)


def bilinear_sample(input: Tensor, images: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """Read feature maps between their cells, on a grid of points for each of K regions.

    Args:
        input: (B, C, H, W). The value in row r and column c stands at the point y = r, x = c.
        images: (K,) integers: which map each region reads.
        ys, xs: (K, Y) and (K, X) coordinates. One outside the map moves to its nearest edge.

    Returns:
        (K, C, Y, X): at each (y, x), the four cells around it, weighted by their nearness.
    """
    height, width = input.shape[2:]
    ys, xs = ys.clamp(0, height - 1), xs.clamp(0, width - 1)
    top, left, down, across = ys.long(), xs.long(), ys.frac(), xs.frac()
    table, corners = _table(input), []
    for y, y_weight in ((top, 1 - down), ((top + 1).clamp(max=height - 1), down)):
        for x, x_weight in ((left, 1 - across), ((left + 1).clamp(max=width - 1), across)):
            values = F.embedding(_places(input, images, y, x), table)  # (K, Y, X, C)
            corners.append(values * (y_weight[:, :, None] * x_weight[:, None])[..., None])
    return sum(corners[1:], corners[0]).permute(0, 3, 1, 2)


def roi_align(
    input: Tensor,
    boxes: Rois,
    output_size: int | tuple[int, int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    bilinear_sample: Callable[..., Tensor] = bilinear_sample,
) -> Tensor:
    """Cut each region into equal bins, and average samples in each. Nothing is rounded.

    This is section 3 of Mask R-CNN (He et al. 2017). The first four arguments are `roi_pool`'s.

    Args:
        sampling_ratio: samples per bin along each axis. Below 1, it is the bin's length in cells,
            rounded up.
        aligned: place a cell's value at its centre, as anchors are, by moving regions half a cell
            up and left. Without it, regions are also stretched to be at least one cell long.

    Returns:
        (K, C, rows, columns). A sample over a cell away from the outermost values counts as 0.
    """
    images, edges, (rows, columns) = _unpack(boxes, output_size, spatial_scale)
    x1, y1, x2, y2 = edges - 0.5 if aligned else edges

    def samples(starts: Tensor, ends: Tensor, bins: int, cells: int) -> tuple[Tensor, Tensor]:
        """The samples along one axis and their weights in the mean, each (K, bins, S)."""
        side = ((ends - starts) if aligned else (ends - starts).clamp(min=1))[:, None, None] / bins
        count = torch.full_like(side, sampling_ratio) if sampling_ratio > 0 else side.ceil()
        most = sampling_ratio if sampling_ratio > 0 else int(max([1, *count.flatten().tolist()]))
        sample, bin_ = (torch.arange(n, device=side.device) for n in (most, bins))
        share = 1 / count.clamp(min=1)
        # Rounded step for step as in torchvision, as a sample on the map's rim is in or out by it.
        corners = starts[:, None, None] + bin_[:, None] * side
        points = corners + (sample + 0.5) * side / count.clamp(min=1)
        return points, share * ((sample < count) & (points >= -1) & (points <= cells))

    ys, y_weights = samples(y1, y2, rows, input.shape[2])
    xs, x_weights = samples(x1, x2, columns, input.shape[3])
    values = bilinear_sample(input, images, ys.flatten(1), xs.flatten(1))
    values = values * (y_weights.flatten(1)[:, :, None] * x_weights.flatten(1)[:, None])[:, None]
    if len(images) == 0:
        return values[:, :, :rows, :columns].to(input.dtype)
    per_bin = ys.shape[2], xs.shape[2]
    return (F.avg_pool2d(values, per_bin) * math.prod(per_bin)).to(input.dtype)


def _unpack(
    boxes: Rois, output_size: int | tuple[int, int], spatial_scale: float
) -> tuple[Tensor, Tensor, tuple[int, int]]:
    """Each region's image (K,), its four edges in cells (4, K), and the bins' (rows, columns)."""
    if not isinstance(boxes, Tensor):
        boxes = torch.cat([F.pad(own, (1, 0), value=index) for index, own in enumerate(boxes)])
    if boxes.ndim != 2 or boxes.shape[1] != 5:
        raise ValueError("boxes must be one (K, 5) tensor, or a list of (N, 4) tensors")
    size = (output_size, output_size) if isinstance(output_size, int) else output_size
    return boxes[:, 0].long(), boxes[:, 1:].detach().T * spatial_scale, size


def _table(input: Tensor) -> Tensor:
    """(B * H * W, C): a row for each cell. Copying whole rows is much faster than indexing."""
    return input.permute(0, 2, 3, 1).flatten(0, 2)


def _places(input: Tensor, images: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """(K, Y, X) the rows of `_table` for (K,) images, (K, Y) map rows and (K, X) map columns."""
    height, width = input.shape[2:]
    return (images[:, None, None] * height + ys[:, :, None]) * width + xs[:, None]
