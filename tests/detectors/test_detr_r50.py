import json

import huggingface_hub.constants
import pytest
import torch

from course_lib.data import read_image
from course_lib.detectors.detr_r50 import CATEGORY_IDS, REPOSITORY, load_detr_r50, published_size
from course_lib.ops import clip_boxes_to_image, xywh_to_xyxy
from course_lib.structures import Batch


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ((480, 640), (800, 1066)),
        ((640, 427), (1199, 800)),
        ((50, 50), (800, 800)),
        ((1080, 1920), (750, 1333)),
        ((9000, 1), (1333, 1)),
    ],
)
def test_the_shorter_side_is_800_unless_the_longer_would_pass_1333(size, expected):
    assert published_size(*size) == expected


def test_offline_the_message_names_the_download_and_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(OSError, match=r"facebook/detr-resnet-50.*shipped model 'detr'"):
        load_detr_r50()


def test_a_photo_gets_the_detections_that_transformers_gives(real_data):
    if not isinstance(huggingface_hub.try_to_load_from_cache(REPOSITORY, "model.safetensors"), str):
        pytest.skip("the published weights are not cached: run `detcourse predict detr-r50` once")
    folder = real_data / "coco_sample"
    model, classes = load_detr_r50()
    categories = json.loads((folder / "instances.json").read_bytes())["categories"]
    assert list(zip(CATEGORY_IDS, classes, strict=True)) == [
        (c["id"], c["name"]) for c in categories
    ]

    image = read_image(folder / "images" / "000000005001.jpg")
    (found,) = model.predict(Batch.of([image]))
    results = json.loads((folder / "detr_r50_detections.json").read_bytes())
    # The confident ones only: the rest move with the rounding of a processor's resizing kernel.
    expected = [r for r in results if r["image_id"] == 5001 and r["score"] > 0.95]
    assert len(found) == 100
    assert len(expected) >= 10
    for result in expected:
        box = clip_boxes_to_image(xywh_to_xyxy(torch.tensor(result["bbox"])), image.shape[1:])
        distance, nearest = (found.boxes - box).abs().amax(dim=1).min(dim=0)
        assert distance < 0.5
        assert found.scores[nearest] == pytest.approx(result["score"], abs=0.005)
        assert CATEGORY_IDS[found.labels[nearest]] == result["category_id"]
