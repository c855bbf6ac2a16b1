import gc
import json
import subprocess
import sys

import pytest
import torch
from PIL import Image

from course_lib import training
from course_lib.data import Scenes, write_coco_results
from course_lib.detectors.catalogue import build_detector
from course_lib.structures import Detections
from detcourse.cli import main
from tests.data.label_files import BOX, IMAGE, coco, voc, voc_object, write

FILES = ["--truth", "truth.json", "--detections", "found.json"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command in a folder with one object and one detection, whose IoU is 0.72."""
    found = [{"image_id": 0, "category_id": 7, "bbox": [10, 5, 14.4, 10], "score": 0.5}]
    monkeypatch.chdir(write(tmp_path, {"truth.json": coco(), "found.json": found}))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["detcourse", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_json_has_the_twelve_numbers_with_null_for_the_undefined(run):
    code, out, _ = run("evaluate", *FILES, "--json")
    stats = json.loads(out)
    assert (code, len(stats)) == (0, 12)
    assert [stats[key] for key in ("AP", "AP50", "AP75", "APl")] == [0.5, 1, 0, None]


def test_the_table_explains_itself(run):
    _, out, _ = run("evaluate", *FILES, "--per-class")
    assert "0.5000" in out and "n/a: the labels hold no object" in out
    assert out.split()[-4:] == ["cat", "1", "0.5000", "1.0000"]


def test_files_are_scored_without_torch_or_numba(run, tmp_path):
    write(tmp_path, {"a.png": IMAGE, "t/a.xml": voc(), "t/a.png": IMAGE})
    write(tmp_path, {"d/a.txt": "cat .9 10 5 20 10"})
    calls = [FILES, ["--truth", "t", "--detections", "d", "--boxes", "xywh", "--per-class"]]
    script = (
        "import sys\n"
        "sys.modules.update(torch=None, numba=None)\n"
        "from detcourse.cli import app\n"
        f"for call in {calls}: app(['evaluate', *call, '--json'], standalone_mode=False)"
    )
    out = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert out == "".join(run("evaluate", *call, "--json")[1] for call in calls)
    assert '"AP": 0.5,' in out and '"AP": 1.0,' in out


@pytest.mark.parametrize("protocol", ["voc", "voc07"])
def test_voc_s_options(run, protocol):
    options = "evaluate", *FILES, "--json", "--protocol", protocol, "--iou", "0.73"
    assert json.loads(run(*options)[1]) == {"mAP": 1}  # 15.4 / 21 with VOC's + 1
    assert json.loads(run(*options, "--continuous")[1]) == {"mAP": 0}


def test_scenes_can_be_the_truth(run):
    scenes = Scenes("val")
    perfect = [Detections(t.boxes, torch.ones(len(t)), t.labels) for t in scenes.targets()]
    write_coco_results("r.json", perfect, scenes.image_ids, scenes.category_ids)
    out = run("evaluate", "--truth", "scenes", "--split", "val", "--detections", "r.json", "--json")
    assert json.loads(out[1])["AP"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give either"),
        (FILES[:2], "give either"),
        ([*FILES, "--model", "fcos"], "give either"),
        ([*FILES, "--iou", "0.7"], "need --protocol voc"),
        ([*FILES, "--protocol", "voc", "--iou", "50"], "at most 1"),
        (["--truth", "found.json", "--detections", "truth.json"], "expected an object"),
        ([*FILES[:3], "gone.json"], "gone.json: No such file"),
    ],
)
def test_a_wrong_call_gets_one_line(run, arguments, message):
    code, out, err = run("evaluate", *arguments)
    assert (code, out, err.count("\n")) == (1, "", 1) and message in err
    assert gc.isenabled()


def test_a_model_s_classes_are_matched_by_name(run, tmp_path, monkeypatch):
    model = build_detector("fcos", num_classes=3)
    model.classes = ("zebra", "dog", "Cat")
    training.save_model(model, tmp_path / "m.safetensors")
    objects = voc_object("cat"), voc_object("yak")
    write(tmp_path, {"d/a.xml": voc(*objects), "d/a.png": IMAGE})
    write(tmp_path, {"e/a.xml": voc(objects[1]), "e/a.png": IMAGE})
    command = "evaluate", "--model", "m.safetensors", "--json", "--per-class", "--data"
    assert run(*command, "d")[0] == 0
    assert "share no name with the data's (yak)" in run(*command, "e")[2]

    found = Detections(torch.tensor([BOX] * 2), torch.ones(2), torch.tensor([1, 2]))
    monkeypatch.setattr(training, "detect", lambda model, images: [found for _ in images])
    _, out, err = run(*command, "d")
    assert {name: c["AP"] for name, c in json.loads(out)["classes"].items()} == {"cat": 1, "yak": 0}
    assert "does not know yak" in err


def test_inspect_counts_and_draws(run, tmp_path):
    write(tmp_path, {"d/a.xml": voc(voc_object(), voc_object("[/b]")), "d/a.png": IMAGE})
    summary = json.loads(run("data", "inspect", "d", "--json", "--sheet", "s.png")[1])
    assert [summary[key] for key in ("images", "boxes", "classes")] == [1, 2, ["[/b]", "cat"]]
    assert summary["box_sizes"]["width"]["median"] == 20
    assert len(Image.open("s.png").getcolors(10**6)) > 3
    assert "[/b]" in run("data", "inspect", "d")[1]
    assert "already exists" in run("data", "inspect", "d", "--sheet", "s.png")[2]
    before = (tmp_path / "s.png").stat().st_mtime_ns
    assert [run("data", "inspect", "d", "--sheet", name)[0] for name in ("s", "new/s")] == [0, 0]
    assert (tmp_path / "s.png").stat().st_mtime_ns == before


def test_inspect_lists_every_error(run, tmp_path):
    write(tmp_path, {"d/a.xml": voc(), "d/b.xml": "", "d/c.xml": voc(voc_object(box="abcd"))})
    code, out, _ = run("data", "inspect", "d")
    assert code == 1 and "b.xml: line 1" in out and "c.xml, line 3: 'a' is not a number" in out
