"""Where training runs: which device, at which precision, and beside which other processes."""

import importlib
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import distributed

Value = TypeVar("Value")


def pick_device(name: torch.device | str | None = None) -> torch.device:
    """The device named, or else the accelerator that torch reports, or else the CPU.

    Under `torchrun`, each process on a machine takes a CUDA GPU of its own, or the CPU.
    """
    choices = ["cpu"]
    if torch.cuda.is_available():
        choices.insert(0, "cuda")
    elif "WORLD_SIZE" not in os.environ and (
        accelerator := torch.accelerator.current_accelerator(check_available=True)
    ):
        choices.insert(0, accelerator.type)
    kind, _, number = str(name or choices[0]).partition(":")
    if kind not in choices:
        raise ValueError(f"there is no device {name!s} here: choose from {', '.join(choices)}")
    if kind != "cuda":
        return torch.device(kind)
    index = int(number or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise ValueError(f"there is no cuda:{index}: this machine has {torch.cuda.device_count()}")
    device = torch.device(kind, index)
    if reason := missing_kernels(device):
        if name:
            raise ValueError(reason)
        warnings.warn(f"Using the CPU: {reason}", stacklevel=1)
        return torch.device("cpu")
    return device


def missing_kernels(gpu: torch.device) -> str | None:
    """What to do if this build of torch has no code for a CUDA card, though it finds the card."""
    try:
        torch.ones(1, device=gpu).add(1).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        major, minor = torch.cuda.get_device_capability(gpu)
        build = "the CUDA 12.6 build of torch 2.14" if (major, minor) < (7, 5) else "a newer torch"
        return (
            f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(gpu)} "
            f"(compute capability {major}.{minor}). To use that card, install {build} with its "
            "torchvision, as pytorch.org/get-started shows"
        )
    return None


def pick_precision(device: torch.device) -> torch.dtype:
    """bfloat16 on CUDA GPUs that have it, float16 on older ones, and float32 elsewhere."""
    if device.type != "cuda":
        return torch.float32
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def rank_and_count() -> tuple[int, int]:
    """This process's number, and how many are training together."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def agree(value: Value) -> Value:
    """The first process's `value`, in every process."""
    shared = [value]
    if rank_and_count()[1] > 1:
        distributed.broadcast_object_list(shared)
    return shared[0]


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the other processes that `torchrun` started. Without `torchrun`, do nothing."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or distributed.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # The first optimizer imports this, whose default arguments would then keep the group alive.
    # Its threads would outlive the interpreter, and now and then abort the process as it ends.
    importlib.import_module("torch.distributed.nn")
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()
