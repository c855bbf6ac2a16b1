import pytest
import torch

from course_lib import ops
from course_lib.data import Scenes, Subset, detections_file, saved_detections, saved_raw_boxes
from course_lib.data.detections_file import AQUARIUM, save_detections
from course_lib.structures import Detections
from course_lib.training import detect, load_model
from data_scripts import record_detections

FOUND = Detections(
    torch.tensor([[0.03, 20.5, 1023.9, 700.26]]), torch.tensor([0.4321]), torch.tensor([2])
)


def assert_same(saved, found):
    torch.testing.assert_close(saved.boxes, found.boxes, atol=1 / 32, rtol=0)
    torch.testing.assert_close(saved.scores, found.scores, atol=2e-5, rtol=0)
    assert torch.equal(saved.labels, found.labels)


def test_images_are_found_by_id_and_classes_by_name(tmp_path):
    scenes, path = Scenes("val", 3), tmp_path / "saved"
    save_detections(path, Subset(scenes, [0, 1]), [FOUND, FOUND[:0]], {0: FOUND})
    turned = Subset(scenes, [1, 0])
    turned.classes = scenes.classes[::-1]
    nothing, found = saved_detections(turned, path)
    assert len(nothing) == 0 and list(saved_raw_boxes(turned, path)) == [1]
    assert_same(found, Detections(FOUND.boxes, FOUND.scores, torch.tensor([0])))
    with pytest.raises(ValueError, match="no detections for the image 2"):
        saved_detections(scenes, path)


def test_what_the_format_cannot_hold_is_refused(tmp_path, monkeypatch):
    scenes, path = Scenes("val", 1), tmp_path / "saved"
    with pytest.raises(ValueError, match="2,048"):
        save_detections(path, scenes, [Detections(FOUND.boxes * 3, FOUND.scores, FOUND.labels)], {})
    with monkeypatch.context() as newer:
        newer.setattr(detections_file, "FORMAT_VERSION", 2)
        save_detections(path, scenes, [FOUND], {})
    with pytest.raises(ValueError, match="newer detcourse"):
        saved_detections(scenes, path)


def test_a_recording_holds_the_detections_and_the_boxes_that_they_came_from(tmp_path, monkeypatch):
    monkeypatch.setattr(record_detections, "CROWDED", 1)
    model, scenes, path = load_model("fcos"), Scenes("val", 3, crowding=2), tmp_path / "saved"
    record_detections.record_detections(model, scenes, path)
    final = saved_detections(scenes, path)
    for saved, found in zip(final, detect(model, (image for image, _ in scenes)), strict=True):
        assert_same(saved, found)
    [(index, raw)] = saved_raw_boxes(scenes, path).items()
    assert len(scenes[index][1]) == max(map(len, scenes.targets()))
    kept = raw[ops.batched_nms(raw.boxes, raw.scores, raw.labels, model.config.nms_threshold)]
    assert len(kept) < len(raw)
    assert_same(kept, final[index][final[index].scores > 0.1])


def test_the_shipped_file_is_small():
    assert AQUARIUM.stat().st_size < 300_000
