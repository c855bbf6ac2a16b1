import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from course_lib.data import Scenes
from course_lib.plots import PALETTE
from course_lib.training import (
    DivergedError,
    History,
    Recipe,
    Trainer,
    load_model,
    pick_device,
    train,
)
from course_lib.training.batches import Examples, image_order
from course_lib.training.runs import run_folder
from tests.detectors.cases import Blocks, seeded_detector, targets_of
from tests.training.toy import DATA, RECIPE, Toy, same_weights


def trainer(model=None, data=DATA, recipe=RECIPE, **options):
    return Trainer(model or Toy(), data, recipe, **{"device": "cpu", "progress": False} | options)


def signal_at(when, number=signal.SIGINT, times=1):
    def hook(step, loss):
        for _ in range(times * (step == when)):
            signal.raise_signal(number)
        return loss

    return hook


@pytest.mark.parametrize(
    ("number", "precision"), [(signal.SIGINT, torch.float32), (signal.SIGTERM, torch.float16)]
)
def test_an_interrupted_run_resumes_bit_for_bit(tmp_path, number, precision):
    whole, handler = trainer(precision=precision), signal.getsignal(number)
    whole.run()
    with pytest.raises(KeyboardInterrupt, match="after step 3"):
        trainer(Toy(hook=signal_at(3, number)), out=tmp_path, precision=precision).run()
    assert [path.name for path in tmp_path.iterdir()] == ["resume.safetensors"]
    assert signal.getsignal(number) is handler

    rest = trainer(out=tmp_path, resume=True, precision=precision)
    assert rest.run() == whole.history
    assert len(rest.model.batches) == 4
    assert rest.scaler.state_dict() == whole.scaler.state_dict()
    assert same_weights(load_model(tmp_path), whole.model)


def test_a_detector_that_samples_resumes_bit_for_bit_after_a_crash(tmp_path):
    def faster_rcnn(**options):
        return trainer(
            seeded_detector("faster_rcnn"), Blocks(), replace(RECIPE, steps=4), **options
        )

    whole, crashing = faster_rcnn(), faster_rcnn(out=tmp_path, save_every=0)
    whole.run()
    crashing.model.backbone.register_forward_hook(
        lambda *_: 1 / 0 if len(crashing.history) == 2 else None
    )
    with pytest.raises(ZeroDivisionError):
        crashing.run()
    rest = faster_rcnn(out=tmp_path, resume=True)
    assert len(rest.history) == 2
    assert rest.run() == whole.history
    assert same_weights(rest.model, whole.model)


def test_without_a_folder_the_trainer_itself_carries_on():
    whole, stopped = trainer(), trainer(Toy(hook=signal_at(2)))
    with pytest.raises(KeyboardInterrupt):
        stopped.run()
    assert not stopped.model.training
    assert stopped.run() == whole.run()
    assert same_weights(stopped.model, whole.model)


def test_a_second_ctrl_c_does_not_wait_for_the_step():
    impatient = trainer(Toy(hook=signal_at(3, times=2)))
    with pytest.raises(KeyboardInterrupt):
        impatient.run()
    assert len(impatient.history) == 2


def test_the_seed_decides_the_run_and_the_callers_random_numbers_are_left_alone():
    first, again, other = trainer(), trainer(), trainer(recipe=replace(RECIPE, seed=1))
    state = torch.get_rng_state()
    assert first.run() != other.run()
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(5)
    assert again.run() == first.history


def test_an_earlier_run_is_never_overwritten(tmp_path):
    trainer(out=tmp_path).run()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(FileExistsError, match="already holds a run"):
        trainer(out=tmp_path)
    with pytest.raises(ValueError, match="started with steps 7, not 9"):
        trainer(recipe=replace(RECIPE, steps=9), out=tmp_path, resume=True)
    with pytest.raises(ValueError, match="started with images 5, not 6"):
        trainer(data=Scenes("train", 6), out=tmp_path, resume=True)
    with pytest.raises(ValueError, match="started with model toy, not fcos"):
        trainer(seeded_detector("fcos"), out=tmp_path, resume=True)
    with pytest.raises(FileNotFoundError, match="no run to resume"):
        trainer(out=tmp_path / "typo", resume=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_run_folders_count_on_from_the_newest(tmp_path):
    assert run_folder(tmp_path / "runs", "a").name == "a"
    for name in ("a", "a-9", "a-10", "a-b-30", "ab"):
        (tmp_path / name).mkdir()
    assert run_folder(tmp_path, "a", resume=True).name == "a-10"
    assert [run_folder(tmp_path, "a").name for _ in range(2)] == ["a-11", "a-12"]
    assert run_folder(tmp_path, "ab", resume=True).name == "ab"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda loss: loss * torch.nan, "step 3: the box loss is nan"),
        (lambda loss: (loss * 0).sqrt(), "step 3: the losses are finite but their gradient is nan"),
    ],
)
def test_a_non_finite_step_is_not_taken(tmp_path, spoil, message):
    model = Toy(hook=lambda step, loss: spoil(loss) if step == 3 else loss)
    with pytest.raises(DivergedError, match=message):
        trainer(model, out=tmp_path, save_every=0).run()
    for kept in (model, load_model(tmp_path / "resume.safetensors")):
        assert all(value.isfinite().all() for value in kept.state_dict().values())


def test_the_rate_warms_up_holds_and_decays():
    recipe = Recipe(steps=10, learning_rate=4, warmup=0.2, decay=0.4)
    assert [recipe.rate_at(step) for step in range(10)] == [2, 4, 4, 4, 4, 4, 4, 3, 2, 1]


def test_a_backbone_rate_of_zero_leaves_the_backbone_as_it_was():
    model = Toy()
    train(model, DATA, RECIPE, backbone_rate=0, device="cpu", progress=False)
    assert torch.equal(model.backbone[0].weight, Toy().backbone[0].weight)
    assert not torch.equal(model.head[1].weight, Toy().head[1].weight)
    assert model.classes == DATA.classes


def test_multi_scale_changes_size_only_every_ten_steps():
    run = trainer(recipe=replace(RECIPE, steps=50, multi_scale=(16, 48)))
    run.run()
    sides = torch.tensor([batch.images.shape[-1] for batch in run.model.batches]).view(5, 10)
    assert (sides == sides[:, :1]).all() and sides.unique().tolist() == [16, 48]


def test_every_image_is_used_once_an_epoch():
    first, second = torch.tensor(list(image_order(7, RECIPE))).view(2, 7).tolist()
    assert first != second and sorted(first) == sorted(second) == list(range(7))


def test_streaming_from_workers_trains_the_same_model(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    cached, streamed = trainer(), trainer(cache_bytes=5 * 3 * 32 * 32 - 1)
    assert cached.examples.fits_in_memory and not streamed.examples.fits_in_memory
    assert streamed.run() == cached.run()


def test_examples_are_resized_and_lose_their_crowds():
    objects = targets_of((0, 0, 30, 10, 0), (10, 5, 40, 20, 2))
    objects = replace(objects, crowd=torch.tensor([True, False]))
    image, kept, _ = Examples([(torch.zeros(3, 20, 40, dtype=torch.uint8), objects)], 8)[0]
    assert (image.shape, image.dtype) == ((3, 4, 8), torch.uint8)
    assert (kept.boxes.tolist(), kept.labels.tolist()) == ([[2, 1, 8, 4]], [2])


def test_impossible_requests_are_named():
    with pytest.raises(ValueError, match="num_classes=5, but the data has 3"):
        trainer(seeded_detector("fcos", num_classes=5))
    with pytest.raises(ValueError, match="no images"):
        trainer(data=Scenes("train", 0))
    with pytest.raises(ValueError, match="no device tpu here"):
        trainer(device="tpu")


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"),
    [(True, True, "cuda:1"), (False, True, "mps"), (False, False, "cpu")],
)
def test_the_best_device_is_picked(monkeypatch, cuda, mps, expected):
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr("course_lib.training.devices.missing_kernels", lambda gpu: None)
    reported = torch.device("mps") if mps else None
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: reported)
    assert str(pick_device()) == expected


def test_a_notebook_gets_one_bar_and_one_curve_that_are_then_updated(monkeypatch, capsys):
    bars, shown = [], []

    def record(method, output, raw=False):
        if raw:
            bars.append((method, output["text/plain"]))
        else:
            shown.append((method, output.data[1:4]))

    monkeypatch.setattr("course_lib.training.progress._in_notebook", lambda: True)
    monkeypatch.setattr("course_lib.training.progress.REDRAW_SECONDS", -1)
    for method in ("display", "update"):
        monkeypatch.setattr(
            f"IPython.display.DisplayHandle.{method}",
            lambda _, output, method=method, **options: record(method, output, **options),
        )
    trainer(recipe=replace(RECIPE, steps=1), progress="bar").run()
    assert not shown and capsys.readouterr() == ("", "")
    assert [method for method, _ in bars] == ["display"] + ["update"] * (len(bars) - 1)
    assert bars[-1][1].startswith("100% 1/1 ") and "loss" in bars[-1][1]
    history = trainer(recipe=replace(RECIPE, steps=1), progress=True).run()
    assert shown == [("display", b"PNG"), ("update", b"PNG")]
    assert [line.get_label() for line in history.figure().axes[0].lines] == ["box", "size"]


@pytest.mark.parametrize(
    ("last", "labels"), [(0.2, {"0.2", "0.5", "1"}), (0.001, {"0.001", "0.01", "0.1", "1"})]
)
def test_the_loss_curve_has_plain_numbers_and_colour_blind_safe_colours(last, labels):
    axes = History({name: [1.0, last] for name in "abcde"}).figure().axes[0]
    assert labels <= {label.get_text() for label in axes.get_yticklabels()}
    colours = {line.get_color() for line in axes.lines}
    assert len(colours) == 5 and colours <= set(PALETTE)


def test_training_needs_nothing_but_torch_and_what_it_brings():
    program = """
import sys
absent = "IPython matplotlib msgspec rich safetensors scipy skimage timm tqdm typer yaml"
sys.modules.update(dict.fromkeys(absent.split()))
from course_lib.detectors.catalogue import build_detector
from course_lib.data import Scenes
from course_lib.training import train
print(len(train(build_detector("faster_rcnn"), Scenes("train", 2), steps=1, progress=False)))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "1\n", done.stderr
