"""Needs the course's own dependencies as well as a GPU."""

import pytest
import torch

if not torch.cuda.is_available():
    pytest.skip("needs a CUDA GPU", allow_module_level=True)

answers = pytest.importorskip("tests.devices.answers", reason="needs the course installed")


@pytest.mark.parametrize("name", answers.EXERCISES)
def test_right_answers_work_on_cuda_in_mixed_precision(name):
    with torch.autocast("cuda"):
        answers.assert_right_answers_work(name, "cuda")
