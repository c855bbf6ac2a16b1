"""Mistakes that recur from exercise to exercise, made from any exercise's reference."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from autograder.checks.exercise import Function, Mistake

_OF_THE_RESULT: dict[str, tuple[Callable[[Any], Any], str, str]] = {
    "sign": (
        torch.neg,
        "has the wrong sign",
        "That is the negative of the right result. Where has a minus sign been lost or gained?",
    ),
    "mean": (
        torch.mean,
        "averages the losses",
        "That is the mean, and the caller has yet to mask and normalise. "
        "What shape should you return?",
    ),
    "sum": (
        torch.sum,
        "adds the losses up",
        "That is the sum, and the caller has yet to mask and normalise. "
        "What shape should you return?",
    ),
    "round": (
        torch.round,
        "rounds the result",
        "That is the right result, rounded to whole numbers. Does the docstring ask for that?",
    ),
    "floor": (
        torch.floor,
        "drops the fractions",
        "Your result has lost its fractions. Does a `//` or an integer tensor take them?",
    ),
    "clamp": (
        torch.relu,
        "clamps the result at 0",
        "You have 0 where the right result is negative. Does the docstring ask for a clamp?",
    ),
    "floats": (
        Tensor.float,
        "returns indices as floats",
        "The values are right, but floats cannot index. Which dtype does your result start with?",
    ),
    "inverse": (
        torch.logical_not,
        "inverts the mask",
        "Your mask is true exactly where it should be false. What should True mean?",
    ),
    "indices": (
        lambda mask: mask.nonzero()[:, 0],
        "returns indices for a mask",
        "Those are the places where the mask is true. What shape and dtype are asked for?",
    ),
    "extra axis": (
        lambda result: result[..., None],
        "keeps an axis of length 1",
        "The values are right, but there is an axis too many. Which slice or `keepdim` left it?",
    ),
    "flat": (
        lambda result: result.flatten(0, -2),
        "flattens the batch",
        "The values are right, but the images' boxes are in one list, as `view(-1, 4)` leaves "
        "them. What shape came in?",
    ),
    "order": (
        lambda results: results[::-1],
        "returns the results in the wrong order",
        "The results are right, but have changed places. In which order does the docstring "
        "list them?",
    ),
}


def slips(reference: Function, *kinds: str) -> tuple[Mistake, ...]:
    """The mistakes of doing one more thing, of each of these kinds, to the right result."""

    def slip(change: Function, *arguments: Any, **keywords: Any) -> Any:
        return change(reference(*arguments, **keywords))

    chosen = (_OF_THE_RESULT[kind] for kind in kinds)
    return tuple(Mistake(name, advice, partial(slip, change)) for change, name, advice in chosen)


def works_in_place(reference: Function) -> Mistake:
    """The mistake of writing into the first argument."""

    def in_place(first: Tensor, *rest: Any) -> Any:
        return reference(first.add_(1), *rest)

    return Mistake(
        "changes its input",
        "You write into the caller's tensor. Which step works in place, as `*=` and assigning to "
        "a slice do?",
        in_place,
    )


def needs_no_batch(reference: Function, axes: int) -> Mistake:
    """The mistake of raising when, and only when, a tensor has more than `axes` axes."""

    def raises_on_a_batch(*arguments: Any) -> Any:
        if any(isinstance(each, Tensor) and each.ndim > axes for each in arguments):
            raise ValueError("there are axes in front")
        return reference(*arguments)

    return Mistake(
        "fails with axes in front",
        "This works until there are more axes in front. Which step treats those differently? It "
        "may count axes from the front, as `.T`, `[:, k]`, `len` and `dim=1` do, or index with a "
        "tensor, which pairs every image with every other where `gather` would not.",
        raises_on_a_batch,
    )
