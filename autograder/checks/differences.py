"""Say exactly how wrong results relate to the right ones, where no known mistake gives them.

Each rule states a fact and guesses at no cause. One that holds in every failing case comes first,
and a relation between values is told only then.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from autograder.checks.comparing import TOLERANCE, as_array, as_parts, compare, show
from autograder.checks.exercise import Data, Failure, Wrong

Array = np.ndarray

_OF_EACH_VALUE: dict[str, Callable[[Array], Array]] = {
    "the negative of the expected one. Where does the sign turn?": np.negative,
    "1 minus the expected one. Which of the two does the docstring ask for?": lambda x: 1 - x,
    "1 divided by the expected one. Is a fraction upside down?": lambda x: 1 / x,
    "the expected one with 0 for every negative value. May it be negative?": lambda x: x.clip(0),
    "the expected one without its signs. May it be negative?": np.abs,
    "the expected one rounded down. Should it be a whole number?": np.floor,
    "the expected one without its fractions. Is it stored as integers?": np.trunc,
    "the expected one rounded. Should it be a whole number?": np.round,
    "the square of the expected one. Is a square root missing?": np.square,
    "the square root of the expected one. Does the formula have one?": np.sqrt,
    "the logarithm of the expected one. Does the formula have one there?": np.log,
    "the exponential of the expected one. Is a logarithm missing?": np.exp,
}


def describe_difference(pairs: Sequence[tuple[Data, Data]], gradients: int = 0) -> str:
    """A fact about the (expected, got) of the failing cases, or "".

    The first pair is the one that the student sees. A tuple's last `gradients` parts were added
    by the check.
    """
    subject = "your result"
    try:
        if isinstance(pairs[0][0], tuple):
            count = len(pairs[0][0])
            parted = [(wanted, as_parts(got, len(wanted))) for wanted, got in pairs]
            wrong = [_wrong_parts(*pair) for pair in parted]
            if all(parts[0] >= count - gradients for parts in wrong):
                return (
                    "In every failing case your values are right and their gradient is not. Does "
                    "a step, such as `.detach()`, `.item()`, `clamp` or a `torch.where` whose "
                    "unused side is infinite, change it?"
                )
            part = wrong[0][0]
            if not all(part in parts for parts in wrong):
                return ""
            pairs = [(wanted[part], got[part]) for wanted, got in parted]
            subject = f"result {part + 1}" if count - gradients > 1 else subject
        arrays = [(as_array(wanted), as_array(got)) for wanted, got in pairs]
    except Wrong:
        return ""
    with np.errstate(all="ignore"):
        facts = [list(_facts(*pair)) for pair in arrays]
        shared = [fact for fact in facts[0] if all(fact in others for others in facts)]
        fact = next(itertools.chain(_value_by_value(arrays), shared, _columns(arrays)), "")
    if fact:
        return f"In every failing case, {subject} {fact}"
    return f"In this case, {subject} {facts[0][0]}" if facts[0] else ""


def explain_boxes(failure: Failure) -> str:
    """For a result of xyxy boxes: whether the first wrong one's centre or its size is at fault."""
    row = failure.place[:-1]
    wanted, got = (results[failure.part][row] * 1.0 for results in (failure.expected, failure.got))
    measures = {"centre": lambda b: (b[:2] + b[2:]) / 2, "size": lambda b: b[2:] - b[:2]}
    facts = [
        f"its {name} is right"
        if _close(of(wanted), of(got))
        else f"its {name} is {show(of(got))} where {show(of(wanted))} is expected"
        for name, of in measures.items()
    ]
    return f"Of your first wrong box, {', and '.join(facts)}. Which step makes that difference?"


def _wrong_parts(expected: tuple[Data, ...], got: list[Data]) -> list[int]:
    wrong = []
    for number, pair in enumerate(zip(expected, got, strict=True)):
        try:
            compare(*pair)
        except Wrong:
            wrong.append(number)
    return wrong


def _close(a: Array, b: Array) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=TOLERANCE, atol=TOLERANCE)


def _facts(wanted: Array, got: Array) -> Iterator[str]:
    """What is true of one pair, with the most telling first."""
    if wanted.dtype == got.dtype == bool and wanted.size > 1 and _close(~wanted, got):
        yield "has True for False and False for True. Is a comparison the wrong way round?"
    is_mask = wanted.dtype == bool
    wanted, got = wanted.astype(float), got.astype(float)
    if np.isnan(got).any() and not np.isnan(wanted).any():
        yield (
            "holds NaN, which comes from 0 / 0, 0 × ∞, ∞ − ∞, the mean of nothing, or the root or "
            "logarithm of a negative number. Which step of yours meets one of those here?"
        )
    if np.isinf(got).any() and not np.isinf(wanted).any():
        yield "holds an infinity. Does a step divide by 0, take the logarithm of 0, or overflow?"
    if _close(wanted, got):
        yield "has the right values in the wrong dtype. Do you need `.long()`?"
        return
    if wanted.ndim > 1 and _close(wanted.swapaxes(-1, -2), got):
        yield "is the transpose of the expected one. What should a row stand for?"
    if wanted.shape != got.shape:
        if _close(wanted.ravel(), got.ravel()):
            yield "has the right values in another shape. Which step adds or drops an axis?"
        elif wanted.ndim == 2 and _close(wanted.T.ravel(), got.ravel()):
            yield "has the right values, one column after another. Do you need a new last axis?"
        for name, reduce in ("sum", np.sum), ("mean", np.mean):
            if wanted.size and got.ndim == 0 and _close(reduce(wanted), got):
                yield f"is the {name} of the expected values. Should they be reduced to one?"
            if got.size and wanted.ndim == 0 and _close(reduce(got), wanted):
                yield f"has values whose {name} is the expected number. Is that last step missing?"
        if wanted.ndim == got.ndim == 1 and wanted.size:
            if set(wanted) < set(got):
                yield "has all the expected values, and others besides. What should remove those?"
            if set(got) < set(wanted):
                yield "has only some of the expected values. What removes the others?"
        return
    if is_mask or len(np.unique(wanted)) < min(wanted.size, 3):
        return  # any misplaced 1 leaves the same zeros and ones, in another order
    if wanted.ndim and _close(wanted[::-1], got):
        yield "is the expected one in reverse order. Which end should come first?"
    if wanted.ndim > 1 and 2 <= wanted.shape[-1] <= 4:
        for order in itertools.permutations(range(wanted.shape[-1])):
            if _close(wanted[..., order], got):
                yield (
                    f"has the expected columns in the order {list(order)}. "
                    "Which order does the docstring ask for?"
                )
    if wanted.size > 2 and _close(np.sort(wanted, axis=None), np.sort(got, axis=None)):
        yield "has the right values in other places. Which order does the docstring ask for?"


def _value_by_value(arrays: Sequence[tuple[Array, Array]]) -> Iterator[str]:
    if any(wanted.shape != got.shape or got.dtype == bool for wanted, got in arrays):
        return
    wanted, got = (np.concatenate([pair[n].ravel() for pair in arrays]) * 1.0 for n in (0, 1))
    if _close(wanted, got):
        return
    if not got.any():
        yield "is all zeros. Which step loses the values?"
    elif len(np.unique(wanted[wanted != 0])) > 1:  # one number relates to any other in many ways
        for words, function in _OF_EACH_VALUE.items():
            if arrays[0][0].dtype.kind == "f" and _close(function(wanted), got):
                yield f"is {words}"
        largest = np.abs(wanted).argmax()
        factor, offset = got[largest] / wanted[largest], np.median(got - wanted)
        if _close(factor * wanted, got) and abs(factor - 1) > 0.01:
            yield f"is {factor:.4g} times the expected one. Where could that factor come from?"
        if _close(wanted + offset, got):
            sign = "plus" if offset > 0 else "minus"
            yield f"is the expected one {sign} {abs(offset):.4g}. Where could that come from?"
        ratios = np.array([g.sum() / w.sum() if w.ndim == 0 else np.nan for w, g in arrays])
        for words, counts in ("times", ratios), ("divided by", 1 / ratios):
            if _close(counts, counts.round()) and ((counts > 1.5) & (counts < 200)).all():
                yield (
                    f"is the expected one {words} a whole number, here {counts[0]:.0f}. "
                    "What is there that many of, and what should the sum be divided by?"
                )


def _columns(arrays: Sequence[tuple[Array, Array]]) -> Iterator[str]:
    """Narrow a fault down to some of the four numbers of a box, or the two of a point."""
    widths = {array.shape[-1] if array.ndim > 1 else 0 for pair in arrays for array in pair}
    if widths in ({2}, {4}) and all(wanted.shape == got.shape for wanted, got in arrays):
        columns = range(widths.pop())
        wrong = [k for k in columns if not all(_close(w[..., k], g[..., k]) for w, g in arrays)]
        if 0 < len(wrong) < len(columns):
            which = f"column{'s' * (len(wrong) > 1)} {' and '.join(map(str, wrong))}"
            yield f"differs only in {which}, counting from 0. What goes there?"
