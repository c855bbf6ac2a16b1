"""Checking a loss's gradient: adapters that turn it into data, and the mistake of losing it."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from autograder.checks.exercise import Function, Mistake


class WithGradients:
    """An adapter for a loss, which gives `(loss, gradient, ...)` for the arguments at `positions`.

    The gradient is that of the loss's sum, and 0 for an argument that the loss does not follow.
    A tuple of losses gives `(loss, loss, ..., gradient, ...)`.
    """

    def __init__(self, *positions: int) -> None:
        self.positions = positions

    def __call__(self, function: Function, *arguments: Any) -> Any:
        leaves = [arguments[position].requires_grad_() for position in self.positions]
        # A copy is not a leaf, so writing into it is reported as that and not by autograd.
        given = [a.clone() if i in self.positions else a for i, a in enumerate(arguments)]
        with torch.enable_grad():
            result = function(*given)
            if result is None:
                return None
            losses = result if isinstance(result, tuple) else (result,)
            followed = [x.sum() for x in losses if isinstance(x, Tensor) and x.requires_grad]
            total = sum(followed, start=0 * leaves[0].sum())
            gradients = torch.autograd.grad(total, leaves, materialize_grads=True)
        for position in self.positions:
            arguments[position].detach().copy_(given[position].detach())
        return (*losses, *gradients)

    def explain(self, fault: str, arguments: Sequence[str]) -> str:
        """Say which of the numbered results in `fault` is a gradient: the student returned none."""

        def name(result: re.Match[str]) -> str:
            from_end = int(result[2]) - int(result[1])
            if from_end >= len(self.positions):
                return result[0]
            return f"{result[0]} (the gradient for `{arguments[self.positions[-1 - from_end]]}`)"

        return re.sub(r"^result (\d+) of (\d+)", name, fault)


class SeveralLosses(WithGradients):
    """`WithGradients` for a function that returns several losses, in a tuple or in a list."""

    def __call__(self, function: Function, *arguments: Any) -> Any:
        def in_a_tuple(*given: Any) -> Any:
            losses = function(*given)
            return tuple(losses) if isinstance(losses, list) else losses

        return super().__call__(in_a_tuple, *arguments)


def cut_off(loss: Function) -> Mistake:
    """The mistake of giving `loss`'s values as constants."""

    def detached(*arguments: Any) -> Any:
        return loss(*(a.detach() if isinstance(a, Tensor) else a for a in arguments))

    return Mistake(
        "is cut off from the gradient",
        "The values are right, but the gradient is lost, so nothing would be learnt. Does a step "
        "of yours leave PyTorch, as `.item()`, `.tolist()` or `torch.tensor(...)` does?",
        detached,
    )
