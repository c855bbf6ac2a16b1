import math

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from course_lib.metrics import (
    evaluate_coco,
    evaluate_voc,
    flatten_detections,
    flatten_targets,
    matching,
    mean_average_precision,
)
from course_lib.ops.boxes import xywh_to_xyxy
from course_lib.structures import Detections, Targets

CLASSES = 4


def random_case(seed, crowds=True):
    """COCO records on a coarse grid, so that equal scores, equal IoUs and borders all occur."""
    rng = np.random.default_rng(seed)
    shift = [0, 0.1, 0.37][seed % 3]

    def box():
        corner = (rng.integers(0, 4, 2) * 8 + shift).round(2)
        return [*corner.tolist(), *rng.choice([0, 16, 24, 32, 32, 40, 96, 96, 120], 2).tolist()]

    images, objects, found = int(rng.integers(1, 6)), [], []
    for image in range(images):
        for _ in range(rng.choice([0, 1, 4, 14])):
            bbox, label = box(), int(rng.choice([0, 0, 0, 1, 3]))
            where = {"image_id": image, "category_id": label}
            area = bbox[2] * bbox[3] * rng.choice([1, 0.6])
            crowd = int(crowds and rng.random() < 0.15)
            objects.append(where | {"bbox": bbox, "area": area, "iscrowd": crowd})
            for _ in range(rng.integers(0, 3)):
                moved = (bbox + rng.choice([0, 0, 0, 4, 8], 4)).round(2).tolist()
                found.append(where | {"bbox": moved, "score": rng.integers(1, 8) / 8})
        for _ in range(rng.choice([1, 5, 170], p=[0.5, 0.4, 0.1]) if image != 1 else 0):
            where = {"image_id": image, "category_id": int(rng.choice([0, 0, 0, 0, 0, 2]))}
            found.append(where | {"bbox": box(), "score": rng.integers(1, 8) / 8})
    return images, objects, found


def as_structures(images, objects, found):
    def columns(rows, image, **types):
        own = [row for row in rows if row["image_id"] == image]
        boxes = torch.tensor([row["bbox"] for row in own], dtype=torch.float64).reshape(-1, 4)
        rest = [torch.tensor([row[key] for row in own], dtype=t) for key, t in types.items()]
        return xywh_to_xyxy(boxes), *rest

    truth = [columns(objects, i, category_id=int, iscrowd=bool, area=float) for i in range(images)]
    return (
        [Targets(boxes, labels, crowd=crowd, areas=areas) for boxes, labels, crowd, areas in truth],
        [Detections(*columns(found, i, score=float, category_id=int)) for i in range(images)],
    )


def run_pycocotools(images, objects, found):
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": label} for label in range(CLASSES)],
        "annotations": [row | {"id": index} for index, row in enumerate(objects, 1)],
    }
    truth.createIndex()
    peer = COCOeval(truth, truth.loadRes([dict(row) for row in found]), "bbox")
    peer.evaluate()
    peer.accumulate()
    peer.summarize()
    return peer


@pytest.mark.parametrize("seed", range(90))
def test_coco_agrees_with_pycocotools(seed, monkeypatch):
    if seed % 2:  # as in a large data set, whose pairs are measured in parts
        monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", 7)
    case = random_case(seed)
    ours, peer = evaluate_coco(*as_structures(*case), num_classes=CLASSES), run_pycocotools(*case)
    stats = np.nan_to_num(list(ours.stats.values()), nan=-1)
    np.testing.assert_allclose(stats, peer.stats, rtol=0, atol=1e-9)
    curves = peer.eval["precision"][..., 0, -1].transpose(2, 0, 1)
    np.testing.assert_allclose(np.nan_to_num(ours.precision, nan=-1), curves, rtol=0, atol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_voc_agrees_with_the_teaching_version(seed):
    targets, detections = as_structures(*random_case(3 * seed, crowds=False))
    ours = evaluate_voc(targets, detections, inclusive_pixels=False).mean_ap
    short = mean_average_precision(*flatten_detections(detections), *flatten_targets(targets), 0.5)
    assert np.nan_to_num(ours) == pytest.approx(short, abs=1e-6)


BOXES = torch.tensor([[0.0, 0, 10, 10], [20, 20, 30, 30]])
ZEROS = torch.zeros(3, dtype=torch.int64)


def test_a_difficult_object_is_neither_a_hit_nor_a_miss():
    targets = [Targets(BOXES, ZEROS[:2], difficult=torch.tensor([True, False]))]
    twice_then_hit = [Detections(BOXES[[0, 0, 1]], torch.tensor([0.9, 0.8, 0.7]), ZEROS)]
    for found, expected in [(slice(3), 1), (slice(2, 3), 1), (slice(2), 0)]:
        detections = [twice_then_hit[0][found]]
        assert evaluate_voc(targets, detections).mean_ap == expected
        assert evaluate_coco(targets, detections).stats["AP"] == expected


def test_inclusive_pixels_widen_both_boxes():
    targets = [Targets(torch.tensor([[0.0, 0, 9, 9]]), ZEROS[:1])]
    detections = [Detections(torch.tensor([[0.0, 0, 4, 9]]), torch.ones(1), ZEROS[:1])]
    assert evaluate_voc(targets, detections).mean_ap == 1  # 50 / 100
    assert evaluate_voc(targets, detections, inclusive_pixels=False).mean_ap == 0  # 36 / 81


def test_nothing_found_scores_zero_and_nothing_to_find_is_undefined():
    objects, found = Targets(BOXES, ZEROS[:2]), Detections(BOXES, torch.ones(2), ZEROS[:2])
    stats = evaluate_coco([objects], [found[:0]]).stats
    assert (stats["AP"], stats["APs"]) == (0, 0) and math.isnan(stats["APl"])
    for targets, detections in [([objects[:0]], [found]), ([], [])]:
        assert all(map(math.isnan, evaluate_coco(targets, detections).stats.values()))
        assert math.isnan(evaluate_voc(targets, detections).mean_ap)


def test_the_cap_on_detections_can_be_raised():
    boxes, labels = BOXES[0] + 20 * torch.arange(200)[:, None], torch.zeros(200, dtype=int)
    case = [Targets(boxes, labels)], [Detections(boxes, torch.ones(200), labels)]
    assert evaluate_coco(*case).stats["AR100"] == 0.5
    assert evaluate_coco(*case, max_detections=300).stats["AR300"] == 1


@pytest.mark.parametrize("evaluate", [evaluate_coco, evaluate_voc])
def test_bad_input_is_refused(evaluate):
    objects = Targets(BOXES, ZEROS[:2] + 1)
    found = Detections(BOXES, torch.tensor([0.5, math.nan]), ZEROS[:2])
    with pytest.raises(ValueError, match=r"image 1 hold .* not finite"):
        evaluate([objects, objects], [found[:1], found])
    with pytest.raises(ValueError, match="1 images' targets came with 0"):
        evaluate([objects], [])
    with pytest.raises(ValueError, match="label 1, but there are 1 classes"):
        evaluate([objects], [found[:1]], num_classes=1)
