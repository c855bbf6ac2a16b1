"""Checking the gradient of a loss, or of a part that a detector trains through."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from autograder.checks.calling import known_outcome
from autograder.checks.comparing import as_parts, compare
from autograder.checks.draws import Draw
from autograder.checks.exercise import Case, Data, Exercise, Function, Mistake, Wrong

_THEN_BACKWARD = "backward()"
_CUT_OFF = Mistake(
    "is cut off from the gradient",
    "These values are right, but their gradient is not, so the network would not learn from them. "
    "Does a step of yours drop it, as `.item()`, `.tolist()`, `.detach()`, NumPy and "
    "`torch.tensor(...)` do?",
)
_OVERWRITES = Mistake(
    "overwrites a value that the gradient needs",
    "These values are right, but `backward()` needs a tensor that you have since written into. "
    "Can you build a new tensor where you now assign to a slice or use `*=` or `+=`?",
)


def _even_through_numpy(function: Function, arguments: Sequence[Any]) -> Any:
    """Call `function`. NumPy refuses a tensor that has a gradient, so it then gets constants."""
    try:
        return function(*arguments)
    except RuntimeError as error:
        if "numpy() on Tensor that requires grad" not in str(error):
            raise
    return function(*_constants(arguments))


def _constants(arguments: Sequence[Any]) -> list[Any]:
    return [a.detach() if isinstance(a, Tensor) else a for a in arguments]


class WithGradients:
    """An adapter for a loss, which gives `(loss, gradient, ...)` for the arguments at `positions`.

    The gradient is that of the loss's sum, and 0 for an argument that the loss does not follow.
    A tuple of losses gives `(loss, loss, ..., gradient, ...)`.
    """

    def __init__(self, *positions: int) -> None:
        self.positions = positions

    def __call__(self, function: Function, *arguments: Any) -> Any:
        leaves = [arguments[position].requires_grad_() for position in self.positions]
        with torch.enable_grad():
            # A copy is not a leaf, so writing into it is reported as that and not by autograd.
            given = [a.clone() if i in self.positions else a for i, a in enumerate(arguments)]
            result = _even_through_numpy(function, given)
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
    return replace(_CUT_OFF, function=lambda *arguments: loss(*_constants(arguments)))


def _flat(result: Any) -> Tensor:
    if isinstance(result, list | tuple):
        return torch.cat([torch.zeros(0), *map(_flat, result)])
    return torch.as_tensor(result).flatten().float()


@dataclass(frozen=True)
class ThenBackward:
    """The adapter of `must_pass_gradients`. It leaves the exercise's other cases as they were."""

    positions: tuple[int, ...]
    inner: Function | None

    def __call__(self, function: Function, *arguments: Any) -> Any:
        def run(*given: Any) -> Any:
            return self.inner(function, *given) if self.inner else function(*given)

        if not (isinstance(arguments[-1], str) and arguments[-1] == _THEN_BACKWARD):
            return run(*arguments)
        result, given = run(*arguments[:-1]), list(arguments[:-1])
        leaves = [given[position].clone().requires_grad_() for position in self.positions]
        with torch.enable_grad():
            for position, leaf in zip(self.positions, leaves, strict=True):
                given[position] = leaf.clone()
            try:
                values = _flat(_even_through_numpy(run, given))
                # Unequal weights, or a result that sums to 1 would have no gradient to lose.
                total = values @ (1 + torch.arange(len(values)) * 7 % 11 / 10) + 0 * leaves[0].sum()
                return result, torch.autograd.grad(total, leaves, materialize_grads=True)
            except (RuntimeError, TypeError, ValueError) as error:
                return result, str(error).partition(":")[0][:200]


def must_pass_gradients(exercise: Exercise, case_name: str, *arguments: str) -> Exercise:
    """Run the case `case_name` once more, and check the gradient for the tensors `arguments` too.

    Choose a case that uses every part of the result, clear of ties and kinks where two right
    answers may differ in slope. Apply this last, after any other `must_...`.
    """
    reference, name = exercise.reference, f"{case_name}, with the gradient"
    assert reference is not None
    names = list({case.name: case for case in exercise.visible_cases()}[case_name].arguments)

    def cases(draw: Draw) -> Iterator[Case]:
        plain = list(exercise.cases(draw))
        yield from plain
        yield from (
            Case(name, **c.arguments, then=_THEN_BACKWARD) for c in plain if c.name == case_name
        )

    def judge_values(case: Case, answer: Data) -> None:
        if exercise.judge:
            exercise.judge(case, answer)
        else:
            compare(known_outcome(exercise, reference, case).value, answer)

    def judge(case: Case, answer: Data) -> None:
        if case.name != name:
            return judge_values(case, answer)
        values, gradients = as_parts(answer, 2)
        judge_values(Case(case_name, **{key: case[key] for key in names}), values)
        if isinstance(gradients, str):
            overwrites = "inplace" in gradients or "in-place" in gradients
            raise Wrong(
                f"with a gradient, raised: {gradients}", _OVERWRITES if overwrites else None
            )
        _, expected = known_outcome(checked, reference, case).value
        parts = as_parts(gradients, len(arguments))
        for argument, wanted, got in zip(arguments, expected, parts, strict=True):
            try:
                compare(wanted, got, f"the gradient for `{argument}`")
            except Wrong as fault:
                raise Wrong(str(fault), _CUT_OFF if _flat(got).isfinite().all() else None) from None
        return None

    def picture(case: Case, answer: Data) -> Any:
        assert exercise.picture is not None
        return exercise.picture(case, answer[0] if case.name == name and answer else answer)

    checked = replace(
        exercise,
        cases=cases,
        judge=judge,
        adapter=ThenBackward(tuple(map(names.index, arguments)), exercise.adapter),
        mistakes=(*exercise.mistakes, cut_off(reference)),
        picture=picture if exercise.picture else None,
    )
    return checked
