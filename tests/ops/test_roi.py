import pytest
import torch
import torchvision
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from course_lib.ops.roi import add_context, roi_align, roi_pool, warp_regions

quickly = settings(derandomize=True, deadline=None, max_examples=120)
bins = st.integers(1, 7) | st.tuples(st.integers(1, 4), st.integers(1, 4))


@st.composite
def problems(draw, margin=6):
    """Maps full of ties, and regions that may be empty, outside, or on exact half cells."""
    torch.manual_seed(draw(st.integers(0, 999)))
    height, width = draw(st.integers(1, 12)), draw(st.integers(1, 12))
    maps = torch.randint(-4, 5, (3, 2, height, width)).float()
    scale, count = draw(st.sampled_from([1, 0.5, 1 / 16])), draw(st.integers(1, 5))
    corners = torch.rand(count, 2, 2) * (torch.tensor([width, height]) + 2 * margin) - margin
    if draw(st.booleans()):
        corners = (corners * 2).round() / 2
    boxes = corners.sort(dim=1).values.flatten(1) / scale
    return maps, torch.cat([torch.randint(3, (count, 1)), boxes], dim=1), scale


def value_and_gradient(function, maps, *arguments, **options):
    maps = maps.clone().requires_grad_()
    value = function(maps, *arguments, **options)
    weights = torch.linspace(-1, 2, value.numel()).view(value.shape)
    return value, torch.autograd.grad((value * weights).sum(), maps)[0]


@quickly
@given(problems(), bins)
def test_roi_pool_is_torchvisions(problem, size):
    maps, rois, scale = problem
    assert_close(
        value_and_gradient(roi_pool, maps, rois, size, scale),
        value_and_gradient(torchvision.ops.roi_pool, maps, rois, size, scale),
    )


@quickly
@given(problems(margin=0), bins)
def test_the_promise_to_stay_within_the_map_changes_nothing(problem, size):
    maps, rois, scale = problem
    whole = torch.tensor([[0, 0, 0, maps.shape[3] + 0.9, maps.shape[2] + 0.9]]) / scale
    rois = torch.cat([rois, whole])
    promised = roi_pool(maps, rois, size, scale, within_map=True)
    assert torch.equal(promised, torchvision.ops.roi_pool(maps, rois, size, scale))


@quickly
@given(problems(), bins, st.sampled_from([-1, 0, 1, 2, 3]), st.booleans())
@example((torch.ones(1, 1, 3, 4), torch.tensor([[0, 0.5, -2.5, 5.5, 5.5]]), 1), 5, -1, True)
def test_roi_align_is_torchvisions(problem, size, samples, aligned):
    maps, rois, scale = problem
    arguments = maps, rois, size, scale, samples, aligned
    assert_close(
        value_and_gradient(roi_align, *arguments),
        value_and_gradient(torchvision.ops.roi_align, *arguments),
        atol=1e-4,
        rtol=1e-4,
    )


def test_a_worked_example():
    ramp, region = torch.arange(25.0).view(1, 1, 5, 5), [torch.tensor([[0.0, 0, 4, 4]])]
    assert roi_pool(ramp, region, 2)[0, 0].tolist() == [[12, 14], [22, 24]]
    assert roi_align(ramp, region, 2)[0, 0].tolist() == [[6, 8], [16, 18]]


@pytest.mark.parametrize("function", [roi_pool, roi_align])
def test_regions_come_as_rows_or_lists_and_may_be_none(function):
    maps, box, none = torch.rand(2, 3, 6, 7), torch.tensor([[1.0, 2, 5, 4]]), torch.zeros(0, 4)
    as_row = function(maps, torch.tensor([[1.0, 1, 2, 5, 4]]), 2)
    assert torch.equal(function(maps, [none, box], 2), as_row)
    assert function(maps, [none, none], (2, 5)).shape == (0, 3, 2, 5)
    with pytest.raises(ValueError, match=r"\(K, 5\)"):
        function(maps, box, 2)


def test_warping_is_roi_align_with_one_sample_a_pixel():
    images = torch.rand(2, 3, 20, 30)
    boxes = torch.tensor([[[2, 3, 27.5, 9], [5, 1, 9, 18]], [[1, 1, 8, 8], [11.2, 4, 20, 19]]])
    expected = torchvision.ops.roi_align(images, list(boxes), 6, sampling_ratio=1, aligned=True)
    assert_close(warp_regions(images, boxes, 6).flatten(0, 1), expected)


def test_context_is_measured_in_the_warped_square():
    image = torch.zeros(1, 1, 200, 200)
    image[..., 40:88, 30:126] = 1
    grown = add_context(torch.tensor([[[30.0, 40, 126, 88]]]), size=32, context=4)
    expected = torch.nn.functional.pad(torch.ones(24, 24), (4, 4, 4, 4))
    assert_close(warp_regions(image, grown, 32)[0, 0, 0], expected)
