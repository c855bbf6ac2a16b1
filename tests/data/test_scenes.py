import pickle
from random import Random

import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import box_area, box_iou, masks_to_boxes

from course_lib.data import Scenes, compose_scene, street_example
from course_lib.data.scenes.staged import stage
from course_lib.structures import Targets

# Labels, boxes, and the mean of each channel in each quarter of the image. The shipped checkpoints
# were trained on these pictures: whoever changes them has to train those again.
PINNED = {
    ("train", 0): (
        [2, 2, 2],
        [[6.34, 74.51, 37.34, 97.19], [70.23, 86.14, 99.87, 109.88], [36.05, 103.37, 71.98, 126.3]],
        [173.0, 173.2, 164.5, 161.4, 161.1, 175.0, 157.0, 151.3, 156.4, 163.5, 149.4, 143.6],
    ),
    ("test", 499): (
        [2, 0, 0, 2, 1],
        [
            [7.3, 48.17, 25.21, 58.51],
            [77.09, 30.48, 89.14, 65.92],
            [88.23, 50.29, 105.89, 94.0],
            [17.57, 78.12, 43.81, 99.32],
            [41.69, 83.99, 99.09, 105.53],
        ],
        [171.4, 168.3, 138.9, 142.9, 174.3, 159.8, 138.3, 135.0, 170.3, 153.4, 138.8, 136.1],
    ),
}


@pytest.fixture(scope="module")
def samples():
    scenes = Scenes(length=500)
    return [(*sample, scenes.masks(index)) for index, sample in enumerate(scenes)]


def covered_shares(boxes):
    """How much of each box lies under the boxes listed after it."""
    iou, areas = box_iou(boxes, boxes), box_area(boxes)
    intersections = iou * (areas[:, None] + areas) / (1 + iou)
    return intersections.triu(diagonal=1).sum(dim=1) / areas


@pytest.mark.parametrize(("split", "index"), PINNED)
def test_the_scenes_are_those_the_checkpoints_were_trained_on(split, index):
    labels, boxes, quarters = PINNED[split, index]
    image, targets = Scenes(split)[index]
    assert (image.shape, image.dtype) == ((3, 128, 128), torch.uint8)
    assert targets.labels.tolist() == labels
    torch.testing.assert_close(targets.boxes, torch.tensor(boxes), atol=0.01, rtol=0)
    assert F.avg_pool2d(image.float(), 64).flatten().tolist() == pytest.approx(quarters, abs=1)


def test_a_scene_depends_on_split_seed_and_index_but_not_on_length():
    image, _ = Scenes("val", 5)[4]
    for same in (
        Scenes("val")[4],
        Scenes("val", 5)[-1],
        pickle.loads(pickle.dumps(Scenes("val")))[4],
    ):
        assert torch.equal(same[0], image)
    sets = [Scenes("train", 10), Scenes("val", 10), Scenes("test", 10), Scenes("train", 10, seed=1)]
    assert len({image.numpy().tobytes() for scenes in sets for image, _ in scenes}) == 40
    assert [len(Scenes(split)) for split in ("train", "val", "test")] == [4000, 300, 500]


@pytest.mark.parametrize("index", range(3))
def test_a_larger_size_gives_the_same_picture(index):
    (small, targets), (large, enlarged) = Scenes()[index], Scenes(size=768)[index]
    torch.testing.assert_close(enlarged.boxes, targets.boxes * 6)
    assert torch.equal(enlarged.labels, targets.labels)
    assert (F.avg_pool2d(large.float(), 6) - small).abs().mean() < 8


def test_default_objects_are_few_large_enough_and_spread_out(samples):
    boxes = torch.cat([targets.boxes for _, targets, _ in samples])
    labels = torch.cat([targets.labels for _, targets, _ in samples])
    sides, centres = boxes[:, 2:] - boxes[:, :2], (boxes[:, 2:] + boxes[:, :2]) / 2
    assert {len(targets) for _, targets, _ in samples} == {1, 2, 3, 4, 5}
    assert sides.min() >= 9 and sides.max() <= 80
    assert labels.bincount().min() > 0.3 * len(labels)
    assert centres.std(dim=0).min() > 18
    widths, heights = sides.unbind(dim=1)
    assert (heights > 1.4 * widths)[labels == 0].all()
    assert (widths > 1.7 * heights)[labels == 1].all()


def test_boxes_are_tight_around_the_masks():
    scenes = Scenes(length=30, size=(256, 320), occlusion=0)
    for index, (_, targets) in enumerate(scenes):
        around = masks_to_boxes(scenes.masks(index)) + torch.tensor([0, 0, 1, 1])
        torch.testing.assert_close(around, targets.boxes, atol=1.5, rtol=0)


def test_masks_are_the_visible_parts(samples):
    for _, targets, masks in samples:
        assert masks.shape == (len(targets), 128, 128) and masks.dtype == torch.bool
        assert masks.sum(dim=0).max() == 1
        assert (masks.sum(dim=(1, 2)) > 0.15 * box_area(targets.boxes)).all()


def test_a_colour_histogram_says_little_about_the_class(samples):
    histograms, labels = [], []
    for image, targets, masks in samples:
        red, green, blue = image.long() // 64
        bins = 16 * red + 4 * green + blue
        histograms += [bins[mask].bincount(minlength=64) / mask.sum() for mask in masks]
        labels += targets.labels.tolist()
    features, labels = F.pad(torch.stack(histograms), (0, 1), value=1), torch.tensor(labels)
    seen, unseen = features[:1000], features[1000:]
    answers = F.one_hot(labels[:1000]).float()
    weights = torch.linalg.solve(seen.T @ seen + 0.1 * torch.eye(65), seen.T @ answers)
    accuracy = ((unseen @ weights).argmax(dim=1) == labels[1000:]).float().mean()
    assert accuracy < 0.5  # chance is 1/3, and a shared palette alone leaves 0.6


@pytest.mark.parametrize("occlusion", [0, 0.3, 0.6])
def test_occlusion_is_a_bound_that_crowds_come_close_to(occlusion):
    scenes = Scenes(length=12, size=32, crowding=4, occlusion=occlusion)
    most = max(covered_shares(targets.boxes).max() for _, targets in scenes)
    assert 0.8 * occlusion <= most <= occlusion + 1e-4


def test_scale_and_crowding_do_what_they_say():
    def boxes(**controls):
        return torch.cat([targets.boxes for _, targets in Scenes(length=25, size=32, **controls)])

    usual, small = boxes(), boxes(scale=0.5)
    assert (box_area(small).mean() / box_area(usual).mean()).sqrt() == pytest.approx(0.5, abs=0.08)
    assert len(boxes(crowding=3)) > 2 * len(usual)
    assert boxes(crowding=0).shape == (0, 4)


def test_a_range_of_scales_is_spread_evenly_over_its_doublings():
    def dogs(scale):
        scenes = Scenes(length=90, size=16, scale=scale)
        sizes = [box_area(objects.boxes[objects.labels == 2]) for objects in scenes.targets()]
        return torch.cat(sizes).sqrt()

    usual, mixed = dogs((1, 1)).median(), dogs((0.25, 2))
    quartiles = (mixed / usual).log2().quantile(torch.tensor([0.25, 0.5, 0.75]))
    assert quartiles.tolist() == pytest.approx([-1.25, -0.5, 0.25], abs=0.35)


def test_a_range_of_one_scale_is_that_scale():
    assert torch.equal(Scenes(size=32, scale=(2, 2))[0][0], Scenes(size=32, scale=2)[0][0])


@pytest.mark.parametrize("scale", [0.2, 1, 3, (0.2, 3)])
@pytest.mark.parametrize("size", [(16, 128), (97, 33)])
def test_boxes_stay_inside_images_of_any_shape(size, scale):
    for image, targets in Scenes(length=3, size=size, scale=scale):
        assert image.shape == (3, *size)
        x1, y1, x2, y2 = targets.boxes.unbind(dim=1)
        assert (
            (x1 >= 0) & (x1 < x2) & (x2 <= size[1]) & (y1 >= 0) & (y1 < y2) & (y2 <= size[0])
        ).all()
        assert image.amax(dim=0).min() > 0  # no pixel is left unpainted


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("split", "dev"),
        ("length", -1),
        ("size", 100_000),
        ("size", 64.5),
        ("size", (3, 64, 64)),
        ("size", (16, 2048)),
        ("scale", 0),
        ("scale", (0.5, 4)),
        ("scale", (2, 1)),
        ("scale", (1, 2, 3)),
        ("crowding", float("nan")),
        ("occlusion", 1.5),
    ],
)
def test_a_bad_control_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        Scenes(**{name: value})


def test_an_index_past_the_end_is_refused():
    with pytest.raises(IndexError, match="no scene 3"):
        Scenes(length=3)[3]


def objects(boxes, labels):
    return Targets(torch.tensor(boxes).float().reshape(-1, 4), torch.tensor(labels).long())


def test_a_composed_scene_depends_on_its_labels_and_seed():
    box = [40, 50, 100, 110]
    images = [compose_scene(objects([box], [label]), (128, 160)) for label in range(3)]
    assert all(image.shape == (3, 128, 160) and image.dtype == torch.uint8 for image in images)
    assert not torch.equal(images[0], images[2])
    assert torch.equal(images[1], compose_scene(objects([box], [1]), (128, 160)))
    assert not torch.equal(images[1], compose_scene(objects([box], [1]), (128, 160), seed=1))
    assert compose_scene(objects([], []), 64).shape == (3, 64, 64)


def test_staged_objects_fill_their_boxes_and_the_lower_one_is_in_front():
    targets, size = street_example().targets, (480, 640)
    masks = stage(targets, size, Random(0)).masks(size)
    around = masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1])
    torch.testing.assert_close(around[0], targets.boxes[0], atol=1.5, rtol=0)
    torch.testing.assert_close(around[1, [0, 2, 3]], targets.boxes[1, [0, 2, 3]], atol=1.5, rtol=0)
    assert masks[:, 260, 300].tolist() == [True, False]


@pytest.mark.parametrize(
    ("box", "label", "message"),
    [([5, 5, 20, 20], 3, "label"), ([20, 5, 5, 20], 0, "x1 < x2"), ([0, 0, 1e9, 9], 0, "place")],
)
def test_composing_refuses_what_it_cannot_draw(box, label, message):
    with pytest.raises(ValueError, match=message):
        compose_scene(objects([box], [label]), 64)


def test_the_running_example_has_the_overlaps_that_the_lessons_work_out():
    example = street_example()
    assert example.image.shape == (3, 480, 640)
    assert example.names == ("A", "B", "C", "D", "E")
    assert [example.classes[label] for label in example.targets.labels] == ["pedestrian", "car"]
    assert example.detections.scores.tolist() == pytest.approx([0.9, 0.8, 0.7, 0.6, 0.5])
    overlaps = box_iou(example.detections.boxes, example.targets.boxes)
    with_own_class = overlaps[range(5), example.detections.labels]
    assert with_own_class.tolist() == pytest.approx([15 / 17, 11 / 13, 0.6, 0, 0.6])
