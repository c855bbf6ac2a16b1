import random
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

from course_lib.data import Scenes
from course_lib.detectors import build_detector
from course_lib.detectors.catalogue import CATALOGUE
from course_lib.diagrams import DIAGRAMS, diagram
from course_lib.layers import dinov2
from course_lib.training import load_model
from tests.diagrams.variants import drawn

SVG = "{http://www.w3.org/2000/svg}"


def lines(figure):
    return [text.text for text in ElementTree.fromstring(figure.svg).iter(f"{SVG}text")]


@pytest.mark.parametrize("name", CATALOGUE)
def test_every_detector_has_a_diagram_that_ends_in_its_detections(name):
    assert name in DIAGRAMS
    assert "3 × 128 × 128" in lines(drawn(name))
    assert re.search(r"Detections, (pedestrian|car|dog) [01]\.\d\d", drawn(name).description)


@pytest.mark.parametrize(
    ("shipped", "before", "variant", "after"),
    [
        ("retinanet", ["2016 × 3"], "five levels", ["2046 × 80", "32 × 1 × 1"]),
        ("fcos", ["336 points"], "frozen features", ["756 points", "128 × 12 × 12", "DINOv2"]),
        ("ssd", ["64 × 4 × 4"], "an extra map", ["40 × 4 × 4"]),
        ("yolov2", ["Passthrough", "192 × 8 × 8"], "no passthrough", []),
        ("centernet", ["3 × 32 × 32"], "upsampling", ["3 × 16 × 16", "12 × 16 × 16"]),
        ("rpn", ["9 anchors × 4"], "two ratios", ["6 anchors × 4", "20 × 16 × 16"]),
        ("decoder_layer", ["25 queries"], "post-norm", ["2 heads × 7 queries × 64 tokens"]),
    ],
)
def test_shapes_follow_the_config(shipped, before, variant, after):
    usual, changed = set(lines(drawn(shipped))), set(lines(drawn(variant)))
    assert set(before) <= usual - changed
    assert set(after) <= changed - usual


def test_drawing_changes_neither_the_model_nor_the_random_state():
    model = build_detector("yolov2").train()
    model.backbone.eval()

    def state():
        return (
            {name: value.numpy().tobytes() for name, value in model.state_dict().items()},
            [(module.training, len(module._forward_hooks)) for module in model.modules()],
            torch.get_rng_state().tolist(),
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.is_grad_enabled(),
        )

    before = state()
    diagram("yolov2", model)
    diagram("dinov2")  # which builds a model of its own
    assert state() == before


def test_shapes_on_dinov2_need_no_download(monkeypatch):
    monkeypatch.setattr(dinov2, "published_weights", lambda _: pytest.fail("it asked for weights"))
    model = build_detector("yolov3", backbone="dinov2")
    model.classes = ("fish", "shark", "ray")  # trained, but not for the street
    assert "1152 × 8 × 8" in lines(diagram("dinov2", model))


def test_class_names_stay_text():
    model = load_model("yolov2")
    model.classes = ("<b>&", '"><i>', "a\x00" + "long" * 30)
    figure = diagram("yolov2", model, image=Scenes("val")[18][0])
    names = {line.rpartition(" ")[0] for line in lines(figure)}
    assert {"<b>&", '"><i>'} <= names
    assert any(re.fullmatch("a long.{,8}…", name) for name in names)
    assert figure._repr_html_().count("<") == 1


def test_a_saved_diagram_is_whole_and_has_a_text_alternative(tmp_path):
    drawn("fcos").save(tmp_path / "fcos.svg")
    root = ElementTree.parse(tmp_path / "fcos.svg").getroot()
    assert "336 points" in root.find(f"{SVG}desc").text
    assert {image.get("href")[:5] for image in root.iter(f"{SVG}image")} == {"data:"}
    with pytest.raises(ValueError, match=r"must end in \.svg"):
        drawn("fcos").save(tmp_path / "fcos.png")


def test_a_wrong_name_or_model_is_explained():
    with pytest.raises(ValueError, match="unknown diagram 'yolo': choose from rcnn, "):
        diagram("yolo")
    with pytest.raises(ValueError, match="'rpn' is of faster_rcnn, not ssd"):
        diagram("rpn", build_detector("ssd"))
    with pytest.raises(ValueError, match="takes no model or image"):
        diagram("capstone", image=torch.zeros(3, 8, 8))
