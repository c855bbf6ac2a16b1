"""Checks for chapter 11: sigmoid targets, the focal loss, its prior and its normaliser."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from autograder.checks.comparing import as_array, as_parts, show
from autograder.checks.draws import Draw
from autograder.checks.exercise import Case, Data, Exercise, Mistake, Wrong, flawed
from autograder.checks.finite import must_stay_finite
from autograder.checks.gradients import WithGradients, cut_off
from course_lib.detectors.retinanet import normalize_by_positives
from course_lib.detectors.targets import one_hot_targets, smooth_labels
from course_lib.layers.blocks import prior_bias
from course_lib.ops.losses import focal_loss


def _target_cases(draw: Draw) -> Iterator[Case]:
    def case(
        name: str, labels: list[list[int]], matches: list[list[int]], classes: int = 4
    ) -> Case:
        shuffled = torch.tensor(matches)[:, draw.order(len(matches[0]))]
        return Case(name, labels=torch.tensor(labels), matches=shuffled, num_classes=classes)

    a, b, c = draw.distinct(3, 1, 3)
    yield case("an object of class 0 among background", [[0]], [[0, -1, -1]], 2)
    yield case("background when every slot is used", [[a, b]], [[1, -1, 0]])
    yield case("an ignored anchor", [[c, a]], [[-2, 1, 0]])
    yield case("an unused slot", [[b, 0, -1]], [[1, -1, 0, -2, 1]])
    yield case("two images", [[a, 0], [b, c]], [[1, -1, 0], [-2, 0, 1]])
    yield case("an empty image beside a full one", [[-1, -1], [c, b]], [[-1, -1, -1], [1, -2, 0]])


def _flawed_targets(flaw: str, labels: Tensor, matches: Tensor, num_classes: int) -> Tensor:
    images = torch.arange(len(labels))[:, None] * (flaw != "image")
    found = labels[images, matches if flaw in ("last", "ignored") else matches.clamp(min=0)]
    found = matches if flaw == "index" else found
    if flaw not in ("last", "clamped"):
        has_object = {"ignored": matches != -1, "first": matches > 0}.get(flaw, matches >= 0)
        found = found.masked_fill(~has_object, 0 if flaw == "collides" else -1)
    return (found[..., None] == torch.arange(num_classes)).float()


_TARGET_FLAWS = {
    "collides": (
        "class 0 collides with background",
        "Anchors with no object have a 1 in column 0, which is a real class. What does a row of "
        "sigmoids say for background?",
    ),
    "last": (
        "-1 indexes the last object",
        "Anchors with no object have a class, because a negative index counts from the end. "
        "Which rows must be cleared after the look-up?",
    ),
    "clamped": (
        "gives background the first object's class",
        "Clamping makes a negative match a safe index, but it then finds object 0. Which rows "
        "must be cleared?",
    ),
    "ignored": (
        "takes an ignored anchor for a positive",
        "A match of -2 has been used as an index. Is -1 the only match that is not an object?",
    ),
    "first": (
        "takes object 0 for background",
        "Anchors matched to the first object have only zeros. Is a match of 0 positive?",
    ),
    "index": (
        "marks the object's index, not its label",
        "A match says which object, and a column says which class. Where is `labels` used?",
    ),
    "image": (
        "uses the first image's labels for all",
        "The second image has the first one's classes. Which row of `labels` belongs to it?",
    ),
}

ONE_HOT_TARGETS = Exercise(
    id="one_hot_targets",
    cases=_target_cases,
    reference=one_hot_targets,
    mistakes=flawed(_flawed_targets, _TARGET_FLAWS),
)


def stable_cross_entropy(inputs: Tensor, targets: Tensor) -> Tensor:
    """-y ln p - (1 - y) ln(1 - p) for each element, where p is the sigmoid of the input."""
    return -targets * F.logsigmoid(inputs) - (1 - targets) * F.logsigmoid(-inputs)


def _logits(draw: Draw, signs: list, low: float = 0.5, high: float = 2.5) -> Tensor:
    """Logits with the given signs. None is 0, where some right formulas have no one gradient."""
    return torch.tensor(signs) * draw.uniform(*np.shape(signs), low=low, high=high)


def _entropy_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, inputs: Tensor, *targets: float) -> Case:
        return Case(name, inputs=inputs, targets=torch.tensor(targets).float().view_as(inputs))

    yield case("positives", _logits(draw, [1, -1]), 1, 1)
    yield case("negatives", _logits(draw, [-1, 1]), 0, 0)
    yield case("a batch of anchors", _logits(draw, [[[1, -1, 1], [-1, -1, 1]]]), 0, 1, 0, 0, 0, 1)
    yield case("targets between 0 and 1", _logits(draw, [1, -1]), 0.9, 0.2)
    yield case("huge logits that are right", _logits(draw, [1, -1], 90, 99), 1, 0)
    yield case("huge logits that are wrong", _logits(draw, [1, -1], 90, 99), 0, 1)


def _flawed_entropy(flaw: str, inputs: Tensor, targets: Tensor) -> Tensor:
    inputs = {"twice": inputs.sigmoid(), "swapped": -inputs}.get(flaw, inputs)
    if flaw == "positives":
        return -targets * F.logsigmoid(inputs)
    losses = stable_cross_entropy(inputs, targets.floor() if flaw == "hard" else targets)
    return {"sign": -losses, "mean": losses.mean()}.get(flaw, losses)


_TWICE = (
    "applies the sigmoid twice",
    "That is the result of taking the sigmoid of a probability. Which of your steps expect logits?",
)
_HARD = (
    "takes every target below 1 for a negative",
    "A target of 0.9 has been treated as 0. Can you weight the two cases by y and 1 - y instead "
    "of choosing between them?",
)
_MEAN = (
    "averages the losses",
    "That is the mean, and the caller has yet to mask and normalise. What shape should you return?",
)
_UNSTABLE = (
    "takes an unstable log",
    "In float32 the sigmoid of 95 is exactly 1, and exp(95) overflows. How can you get the "
    "logarithms from the logit, without either?",
)
_ENTROPY_FLAWS = {
    "twice": _TWICE,
    "swapped": (
        "swaps positives and negatives",
        "Your loss is low where the network is wrong. Which term should a target of 1 switch on?",
    ),
    "positives": (
        "has no term for negatives",
        "Your negatives cost nothing, so a score of 1 everywhere would be perfect. What is the "
        "loss when y is 0?",
    ),
    "sign": ("has the wrong sign", "The log of a probability is negative. What should a loss be?"),
    "hard": _HARD,
    "mean": _MEAN,
}
_CAPPED = Mistake(
    "guards the log with an epsilon or a clamp",
    "Your loss levels off for a very wrong logit, so the worst errors have no gradient. Can you "
    "work from the logit, where nothing needs guarding?",
)

_ENTROPY = must_stay_finite(
    Exercise(
        id="stable_cross_entropy",
        cases=_entropy_cases,
        reference=stable_cross_entropy,
        shortcuts=("binary_cross_entropy_with_logits",),
        adapter=WithGradients(0),
        mistakes=(*flawed(_flawed_entropy, _ENTROPY_FLAWS), cut_off(stable_cross_entropy), _CAPPED),
    ),
    *_UNSTABLE,
)


def _judge_entropy(case: Case, answer: Data) -> None:
    """Every choice of epsilon gives another ceiling, so the ceiling is spotted by its slope."""
    assert _ENTROPY.judge is not None
    try:
        _ENTROPY.judge(case, answer)
    except Wrong as fault:
        losses, slopes = map(as_array, as_parts(answer, 2))
        if fault.mistake or losses.shape != slopes.shape:
            raise
        sizes = case["inputs"].abs().numpy()
        if ((losses > 5) & (abs(slopes) < 0.01) & (abs(losses - sizes) > 0.1)).any():
            raise Wrong(str(fault), _CAPPED) from None
        raise


STABLE_CROSS_ENTROPY = replace(_ENTROPY, judge=_judge_entropy)


def _focal_cases(draw: Draw) -> Iterator[Case]:
    def case(
        name: str, inputs: Tensor, targets: list[float], alpha: float = 0.25, gamma: float = 2
    ) -> Case:
        wanted = torch.tensor(targets).float().view_as(inputs)
        return Case(name, inputs=inputs, targets=wanted, alpha=alpha, gamma=gamma)

    even = _logits(draw, [1], high=1.5)
    yield case("equal confidence and opposite labels", torch.cat([-even, even]), [1, 0])
    yield case("an easy negative and an easy positive", _logits(draw, [-1, 1], 2, 3), [0, 1])
    yield case("gamma 0 with no alpha", _logits(draw, [1, -1, 1]), [0, 1, 1], -1, 0)
    yield case("gamma alone", _logits(draw, [1, -1]), [0, 1], -1)
    yield case("an alpha of 0", _logits(draw, [1, -1]), [0, 1], 0)
    yield case("another alpha and gamma", _logits(draw, [[1, -1, -1]] * 2), [0, 1, 0] * 2, 0.6, 1.5)
    yield case("targets between 0 and 1", _logits(draw, [-1, 1]), [0.9, 0.2])
    yield case("huge logits", _logits(draw, [1, -1, 1, -1], 90, 99), [0, 1, 1, 0])


def _flawed_focal(flaw: str, inputs: Tensor, targets: Tensor, alpha: float, gamma: float) -> Tensor:
    p, y = inputs.sigmoid(), targets.floor() if flaw == "hard" else targets
    p_t = y * p + (1 - y) * (1 - p)
    miss = {"p": 1 - p, "p_t": p_t, "constant": (1 - p_t).detach()}.get(flaw, 1 - p_t)
    entropy = stable_cross_entropy(p if flaw == "twice" else inputs, targets)
    losses = miss ** (2 if flaw == "square" else gamma) * entropy
    ours, theirs = {"same": (alpha, alpha), "swapped": (1 - alpha, alpha), "one": (alpha, 1)}.get(
        flaw, (alpha, 1 - alpha)
    )
    if {"always": True, "zero": alpha > 0}.get(flaw, alpha >= 0):
        losses = (y * ours + (1 - y) * theirs) * losses
    return losses.mean() if flaw == "mean" else losses


_FOCAL_FLAWS = {
    "same": (
        "uses the same alpha for both classes",
        "You multiply everything by alpha, which only rescales the loss. What weight should a "
        "negative get?",
    ),
    "swapped": ("gives alpha to the negatives", "Your weights are swapped. Whose weight is alpha?"),
    "one": (
        "leaves the negatives unweighted",
        "Your positives are weighted, but your negatives are not. What is alpha_t when y is 0?",
    ),
    "always": (
        "applies a negative alpha",
        "An alpha of -1 has given positives a negative loss. What does an alpha below 0 mean?",
    ),
    "zero": (
        "takes an alpha of 0 for no weighting",
        "0 is a weight like any other. Which values of alpha switch the weights off?",
    ),
    "p": (
        "uses p instead of p_t",
        "Your factor is (1 - p) ** gamma for negatives too, so an easy negative keeps its whole "
        "loss. What is the probability of the right answer when y is 0?",
    ),
    "p_t": (
        "turns down the hard examples",
        "Your factor is p_t ** gamma, which favours the easy examples. What is near 0 when the "
        "network is right?",
    ),
    "square": ("ignores gamma", "That is the loss for gamma = 2. Where is `gamma` used?"),
    "constant": (
        "detaches the modulating factor",
        "The values are right, but your gradient treats (1 - p_t) ** gamma as a constant. Is "
        "something detached that depends on the logit?",
    ),
    "twice": _TWICE,
    "hard": _HARD,
    "mean": _MEAN,
}

FOCAL_LOSS = must_stay_finite(
    Exercise(
        id="focal_loss",
        cases=_focal_cases,
        reference=focal_loss,
        helpers={"stable_cross_entropy": stable_cross_entropy},
        shortcuts=("sigmoid_focal_loss",),
        adapter=WithGradients(0),
        mistakes=(*flawed(_flawed_focal, _FOCAL_FLAWS), cut_off(focal_loss)),
    ),
    *_UNSTABLE,
)


def _prior_cases(draw: Draw) -> Iterator[Case]:
    yield Case("the paper's prior", prior=0.01)
    yield Case("an even chance", prior=0.5)
    yield Case("a rare class", prior=draw.integer(2, 30) / 100)
    yield Case("a common class", prior=draw.integer(60, 95) / 100)


PRIOR_BIAS = Exercise(
    id="prior_bias",
    cases=_prior_cases,
    reference=prior_bias,
    mistakes=(
        Mistake(
            "has the wrong sign",
            "The sigmoid of that is 1 - prior. Should a rare class start above 0 or below it?",
            lambda prior: -prior_bias(prior),
        ),
        Mistake(
            "takes the log of the prior",
            "That inverts exp, and not the sigmoid. Which bias should a prior of 0.5 give?",
            math.log,
        ),
        Mistake(
            "uses logarithms to base 10",
            "You are out by a factor of 2.303. Which logarithm undoes exp?",
            lambda prior: prior_bias(prior) / math.log(10),
        ),
    ),
)


def _normalising_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, *images: str) -> Case:
        """An image is its anchors: + for a positive, - for a negative, . for one with no loss."""
        signs = np.array([list(image) for image in images])[:, draw.order(len(images[0])).tolist()]
        losses = draw.uniform(*signs.shape, low=0.2, high=2) * torch.tensor(signs != ".")
        return Case(name, losses=losses, positive=torch.tensor(signs == "+"))

    yield case("one image", "++-")
    yield case("many easy negatives", "++-.......")
    yield case("images with unequal numbers of positives", "+--..", "+++-.")
    yield case("an empty image beside a full one", "--..", "++-.")
    yield case("no positives at all", "--.", "-.-")


def _flawed_normalising(flaw: str, losses: Tensor, positive: Tensor) -> Tensor:
    if flaw == "anchors":
        return losses.mean()
    if flaw == "batch":
        return losses.sum() / positive.sum().clamp(min=1)
    losses = losses * positive if flaw == "positives" else losses
    counts = positive.sum(dim=1)
    images = losses.sum(dim=1) / (counts + 1 if flaw == "plus" else counts.clamp(min=1))
    images = images * (counts > 0) if flaw == "skipped" else images
    return images.sum() if flaw == "sum" else images.mean()


_NORMALISING_FLAWS = {
    "anchors": (
        "averages over all anchors",
        "Adding anchors with no loss shrinks your result. What should the total be divided by?",
    ),
    "batch": (
        "normalises the batch as one",
        "That is SSD's rule, with one divisor for the batch. Whose positives divide each image?",
    ),
    "positives": (
        "sums only the positives' losses",
        "Your negatives add nothing. The positives set the divisor, but who is in the sum?",
    ),
    "plus": (
        "adds 1 to the positives",
        "Adding 1 avoids 0 / 0, but changes every other image too. Can you use `clamp` instead?",
    ),
    "skipped": (
        "gives an empty image no loss",
        "An image with no objects can still have false alarms. What is its divisor?",
    ),
    "sum": (
        "adds the images up",
        "Your loss grows with the size of the batch. What is the last step in the docstring?",
    ),
}

NORMALIZE_BY_POSITIVES = must_stay_finite(
    Exercise(
        id="normalize_by_positives",
        cases=_normalising_cases,
        reference=normalize_by_positives,
        adapter=WithGradients(0),
        mistakes=(
            *flawed(_flawed_normalising, _NORMALISING_FLAWS),
            cut_off(normalize_by_positives),
        ),
    ),
    "divides by no positives",
    "An image with no positives makes you divide by 0. What should its divisor be?",
)


def _smoothing_cases(draw: Draw) -> Iterator[Case]:
    def case(name: str, targets: list, outcomes: int, epsilon: float) -> Case:
        return Case(name, targets=torch.tensor(targets).float(), epsilon=epsilon, outcomes=outcomes)

    small, large = draw.integer(5, 15) / 100, draw.integer(20, 40) / 100
    yield case("a softmax over five classes", [0, 0, 0, 1, 0], 5, small)
    yield case("two rows of a softmax", [[0, 1, 0, 0], [1, 0, 0, 0]], 4, large)
    yield case("three sigmoids", [[0, 0, 1], [0, 0, 0]], 2, small)
    yield case("a batch of sigmoids", [[[0, 1, 0, 0]], [[0, 0, 0, 0]]], 2, large)
    yield case("no smoothing", [1, 0, 0], 3, 0)


def _flawed_smoothing(flaw: str, targets: Tensor, epsilon: float, outcomes: int) -> Tensor:
    if flaw == "others":
        return (1 - epsilon) * targets + (1 - targets) * epsilon / (outcomes - 1)
    share = {"axis": epsilon / targets.shape[-1], "half": epsilon / 2, "whole": epsilon, "none": 0}
    kept = targets if flaw == "added" else (1 - epsilon) * targets
    return kept + share.get(flaw, epsilon / outcomes)


_SMOOTHING_FLAWS = {
    "others": (
        "shares only among the wrong outcomes",
        "That variant exists, but here the right outcome gets a share too. How many ways is "
        "epsilon split?",
    ),
    "axis": (
        "takes the last axis for the outcomes",
        "K sigmoids are K separate questions. How many answers has each, and which argument says?",
    ),
    "half": ("always splits in two", "That is right for a sigmoid. Where is `outcomes` used?"),
    "whole": (
        "gives every outcome all of epsilon",
        "Your softmax targets add up to more than 1. How much of epsilon does each outcome get?",
    ),
    "none": (
        "lowers the ones but leaves the zeros",
        "Your softmax targets add up to less than 1. Where should the fraction that you took go?",
    ),
    "added": (
        "adds a share without taking it",
        "One of your targets is above 1. Where does the shared fraction come from?",
    ),
}

SMOOTH_LABELS = Exercise(
    id="smooth_labels",
    cases=_smoothing_cases,
    reference=smooth_labels,
    mistakes=flawed(_flawed_smoothing, _SMOOTHING_FLAWS),
)


def suspect_focal_loss(logit: Tensor, target: int) -> Tensor:
    """The focal loss of one logit, with gamma 2 and no alpha. Or is it?"""
    p = logit.sigmoid().clamp(1e-4, 1 - 1e-4)
    p_t = p if target == 1 else 1 - p
    return -((1 - p_t) ** 2) * p_t.log()


_BAD_INPUT = Mistake(
    "offers input outside the contract",
    "Any function can be fooled by input that breaks its contract. Can you fool this one with a "
    "logit from -100 to 100 and a target of 0 or 1?",
)
_MODERATE = Mistake(
    "tries a logit that is not clamped",
    "The clamp does nothing to this probability. How large must a logit be for it to act?",
)
_ALREADY_RIGHT = Mistake(
    "tries an easy example",
    "Close! The clamp has removed the gradient, but an easy example has next to none anyway. "
    "Which example needs its gradient most?",
)


def _judge_counterexample(case: Case, answer: Data) -> None:
    parts = [as_array(part, "each part") for part in as_parts(answer, 2)]
    if any(part.size != 1 for part in parts):
        raise Wrong(f"expected two numbers, a logit and a target, got {show(answer)}")
    logit, target = (float(part.item()) for part in parts)
    if not abs(logit) <= 100 or target not in (0, 1):
        raise Wrong(f"got the logit {show(logit)} and the target {show(target)}", _BAD_INPUT)
    slope = WithGradients(0)
    _, theirs = slope(suspect_focal_loss, torch.tensor(logit), int(target))
    _, right = slope(focal_loss, torch.tensor(logit), torch.tensor(target), -1)
    if abs(theirs - right) <= 0.1:
        text = f"suspect_focal_loss has the gradient {theirs:.4f}, and the right one is {right:.4f}"
        raise Wrong(text, _ALREADY_RIGHT if theirs == 0 else _MODERATE)


BREAK_FOCAL = Exercise(
    id="break_focal",
    cases=lambda draw: [Case("your logit and target")],
    judge=_judge_counterexample,
    mistakes=(_BAD_INPUT, _MODERATE, _ALREADY_RIGHT),
)

EXERCISES = (
    ONE_HOT_TARGETS,
    STABLE_CROSS_ENTROPY,
    FOCAL_LOSS,
    NORMALIZE_BY_POSITIVES,
    PRIOR_BIAS,
    SMOOTH_LABELS,
    BREAK_FOCAL,
)
