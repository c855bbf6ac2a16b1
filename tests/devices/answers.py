"""Right answers give through `yours`, on any device, what they give to their checks on the CPU."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

import autograder
from autograder.checks import calling
from autograder.checks.judging import fault_in
from autograder.exercises import find_exercise
from tests.exercises.answers import RIGHT

EXERCISES = [name for name in RIGHT if find_exercise(name).reference]


@np.errstate(all="ignore")
def assert_right_answers_work(name, device):
    """Judge each answer, gradients included, with all of its arguments sent by way of `device`."""
    exercise = find_exercise(name)
    for answer in RIGHT[name]:
        mine = autograder.yours(name, answer)
        sent = partial(_by_way_of, device, mine, exercise.reference)
        for case in exercise.visible_cases():
            # As in a demo, and unlike `calling.call`: inside `run`, `yours` expects a widget.
            arguments = tree_map_only(Tensor, Tensor.clone, list(case.arguments.values()))
            result = exercise.adapter(sent, *arguments) if exercise.adapter else sent(*arguments)
            outcome = calling.Outcome("returned", calling.to_data(result))
            assert not fault_in(exercise, case, outcome), (answer, case.name)
            assert not mine.stands_in, (answer, case.name)


def _by_way_of(device, mine, reference, *arguments, **keywords):
    given, named = tree_map_only(Tensor, lambda x: x.to(device), (arguments, keywords))
    result = mine(*given, **named)
    if _tensors_in(given):
        with torch.random.fork_rng(devices=[]):
            expected = _tensors_in(reference(*arguments, **keywords))
        kinds = [(tensor.device.type, tensor.dtype) for tensor in _tensors_in(result)]
        assert not expected or kinds == [(device, tensor.dtype) for tensor in expected], kinds
    return tree_map_only(Tensor, Tensor.cpu, result)


def _tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]
