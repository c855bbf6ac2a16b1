"""What each process of `test_distributed` runs under torchrun."""

import signal
import sys
from dataclasses import replace
from pathlib import Path

import torch

from course_lib.detectors.catalogue import CATALOGUE
from course_lib.training import NO_AUGMENTATION, DivergedError, Trainer
from course_lib.training.devices import agree, process_group, rank_and_count
from tests.training.toy import DATA, ENTRY, RECIPE, Toy

PLAIN = replace(RECIPE, augmentation=NO_AUGMENTATION)


def plain_toy():
    """Without batch norm and dropout, two half batches must give what one whole batch gives."""
    model = Toy()
    model.backbone[1] = model.head[0] = torch.nn.Identity()
    return model


def main(folder):
    rank, report = rank_and_count()[0], {}

    def run(name, model, recipe=RECIPE, **options):
        trainer, ending = Trainer(model, DATA, recipe, device="cpu", **options), "finished"
        try:
            trainer.run()
        except (KeyboardInterrupt, DivergedError) as stop:
            ending = str(stop)
        report[name] = ending, {key: value.data for key, value in model.named_parameters()}
        torch.distributed.barrier()

    def interrupt(step, loss):
        if (rank, step) == (1, 3):
            signal.raise_signal(signal.SIGINT)
        return loss

    out = agree(folder / f"named-by-{rank}")
    run("plain", plain_toy(), PLAIN)
    run("whole", Toy())
    run("stopped", Toy(hook=interrupt), out=out)
    run("resumed", Toy(), out=out, resume=True)
    run("diverged", Toy(hook=lambda step, loss: loss / 0 if (rank, step) == (1, 2) else loss))
    torch.save(report, folder / f"{rank}.pt")


if __name__ == "__main__":
    CATALOGUE["toy"] = ENTRY
    with process_group(torch.device("cpu")):
        main(Path(sys.argv[1]))
    threads = [name.read_text() for name in Path("/proc/self/task").glob("*/comm")]
    assert not any("gloo" in name for name in threads), f"these would race the exit: {threads}"
