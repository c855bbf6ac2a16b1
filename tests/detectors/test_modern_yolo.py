"""The parts of `modern_yolo`, on cases that are worked by hand from the papers' equations."""

import pytest
import torch
import torch.nn.functional as F

from course_lib.detectors import build_detector
from course_lib.detectors.modern_yolo import (
    aligned_scores,
    distribution_focal_loss,
    expected_distances,
    match_aligned,
    vote_boxes,
)
from course_lib.structures import Batch
from tests.detectors.cases import paint, targets_of


def test_an_edge_is_the_mean_of_its_distribution():
    assert expected_distances(torch.tensor([0.1, 0.2, 0.7]).log()).item() == pytest.approx(1.6)


def test_the_distribution_loss_is_cross_entropy_with_two_bins():
    logits, distances = torch.randn(4, 4), torch.tensor([1.25, 0, 3, 2])
    shares = torch.tensor([[0, 0.75, 0.25, 0], [1, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]])
    expected = F.cross_entropy(logits, shares, reduction="none")
    torch.testing.assert_close(distribution_focal_loss(logits, distances), expected)


def test_objects_take_their_best_aligned_points_and_iou_settles_a_dispute():
    alignment = torch.tensor([[0.4, 0.2, 0.1, -1, -1], [-1, 0.1, -1, 0.05, -1], [-1] * 5])
    iou = torch.tensor([[0.8, 0.6, 0.9, 0.9, 0], [0, 0.7, 0, 0.9, 0], [0] * 5])
    matches = match_aligned(alignment, iou, 2)
    assert matches.tolist() == [0, 1, -1, 1, -1]
    assert aligned_scores(alignment, iou, matches).tolist() == pytest.approx([0.8, 0.9, 0, 0.45, 0])


def test_an_object_between_the_points_still_gets_one_and_padding_gets_none():
    objects = [targets_of((13, 13, 18, 18, 1), (30, 30, 60, 60, 0)), targets_of()]
    batch, model = Batch.of(list(map(paint, objects)), objects), build_detector("modern_yolo")
    matches, scores = model.assign(model(batch.images), batch)
    assert scores[0][matches[0] == 0].sum() > 0 and (matches[0] == 1).sum() == 10
    assert (matches[1] == -1).all()


def test_near_copies_vote_by_their_scores_for_a_boxs_own_class():
    boxes = torch.tensor([[[0.0, 0, 10, 10], [1, 0, 11, 10], [5, 0, 15, 10]]])
    scores = torch.tensor([[[0.6, 0.0], [0.2, 0.3], [0.9, 0.0]]])
    assert vote_boxes(boxes, scores, 0.7)[0, :, 0].tolist() == pytest.approx([0.25, 1, 5])
