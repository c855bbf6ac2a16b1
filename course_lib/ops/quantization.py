"""The arithmetic of running a network in small integers (Jacob et al. 2018)."""

import torch
from torch import Tensor


def fold_batch_norm(
    weight: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """Merge a convolution that has no bias with the batch norm after it.

    In each output channel, the norm turns y into gamma * (y - mean) / sqrt(variance + eps) + beta.

    Args:
        weight: (outputs, inputs, rows, columns) the convolution's kernels. Leave them unchanged.
        gamma, beta, mean, variance: (outputs,) each.
        eps: a small positive number.

    Returns:
        The weight, of the same shape, and the (outputs,) bias of one convolution that does both.
    """
    gain = gamma / torch.sqrt(variance + eps)
    return weight * gain[:, None, None, None], beta - gain * mean


def scale_and_zero_point(low: float, high: float, bits: int) -> tuple[float, int]:
    """Spread the codes 0, 1, ..., 2 ** bits - 1 evenly over a range of real values.

    First widen the range, if need be, so that it holds 0.

    Args:
        low, high: the least and the greatest value to represent, with low <= high.
        bits: 2 or more.

    Returns:
        The scale, which is the distance between neighbouring codes, and the zero point, which is
        the whole code nearest to where 0 falls. If the widened range has no length, (1.0, 0).
    """
    low, high = min(low, 0.0), max(high, 0.0)
    if low == high:
        return 1.0, 0
    scale = (high - low) / (2**bits - 1)
    return scale, round(-low / scale)


def fake_quantize(values: Tensor, scale: Tensor | float, zero_point: int, bits: int) -> Tensor:
    """Round real values to codes and turn them back, in a way that can be trained through.

    A value's code is round(value / scale) + zero_point, clamped to lie from 0 to 2 ** bits - 1.
    Any usual rule for halves will do: to the even number, upwards, or away from 0.

    Args:
        values: floats of any shape. Leave them unchanged.
        scale: a positive number, or a tensor of them that broadcasts against `values`.
        zero_point, bits: as in `scale_and_zero_point`.

    Returns:
        Floats of the same shape: the real value that each code stands for. The gradient with
        respect to a value is 1, as if nothing were rounded, but 0 where the code is clamped.
        (The tests take either for a value that rounds to the very first or last code.)
    """
    steps = values / scale
    codes = steps + (steps.round() - steps).detach() + zero_point
    clamped = codes.clamp(0, 2**bits - 1)
    codes = torch.where(codes == clamped, codes, clamped)  # the end codes keep their gradient too
    return (codes - zero_point) * scale
