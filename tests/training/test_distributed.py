import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from course_lib.training import load_model, train
from tests.training.toy import DATA
from tests.training.two_processes import PLAIN, plain_toy

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrun")
    meeting = "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    launch = f"--nproc-per-node 2 {meeting}".split()
    program = ["-m", "tests.training.two_processes", folder]
    done = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, *program],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return folder, torch.load(folder / "0.pt"), torch.load(folder / "1.pt")


def test_two_processes_learn_what_one_learns_from_a_double_batch(run):
    _, first, second = run
    alone = plain_toy()
    train(alone, DATA, replace(PLAIN, batch_size=4), device="cpu", progress=False)
    assert_close(first["plain"][1], dict(alone.named_parameters()), atol=1e-6, rtol=0)
    assert_close(first["plain"][1], second["plain"][1], atol=0, rtol=0)


def test_a_signal_to_one_stops_both_and_they_resume_bit_for_bit(run):
    folder, first, second = run
    assert first["stopped"][0] == second["stopped"][0] == "stopped after step 3 of 7"
    assert_close(second["resumed"][1], first["whole"][1], atol=0, rtol=0)
    saved = dict(load_model(folder / "named-by-0").named_parameters())
    assert_close(saved, first["whole"][1], atol=0, rtol=0)
    assert not (folder / "named-by-1").exists()


def test_an_infinite_loss_in_one_stops_both(run):
    for report in run[1:]:
        assert "step 2: the box loss is inf" in report["diverged"][0]
