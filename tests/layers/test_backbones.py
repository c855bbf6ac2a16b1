import pytest
import torch
from torchvision.ops import FeaturePyramidNetwork

from course_lib.layers.backbones import build_backbone
from course_lib.layers.fpn import FeaturePyramid


@pytest.mark.parametrize("name", ["tiny", "small", "resnet18", "mobilenetv3_small_050"])
def test_maps_come_at_the_strides_asked_for(name):
    with torch.device("meta"):
        backbone = build_backbone(name, (4, 16))
        maps = backbone(torch.empty(2, 3, 77, 101))
    fine, coarse = backbone.channels
    assert [level.shape for level in maps] == [(2, fine, 20, 26), (2, coarse, 5, 7)]


@pytest.mark.parametrize("name", ["tiny", "resnet10t", "mobilenetv3_small_050"])
def test_a_backbone_cut_short_has_no_idle_weights(name):
    backbone = build_backbone(name, (8,))
    backbone(torch.rand(2, 3, 32, 32))[0].sum().backward()
    trained = [(key, p) for key, p in backbone.named_parameters() if p.requires_grad]
    assert [key for key, p in trained if p.grad is None] == []


@pytest.mark.parametrize(
    ("name", "strides", "message"),
    [
        ("tinny", (8,), "'tinny' is not one of tiny"),
        ("tiny", (8, 64), r"choice from \[2, 4, 8, 16, 32\]"),
        ("tiny", (16, 8), "rising"),
        ("convnext_atto", (2,), r"choice from \[4, 8, 16, 32\]"),
    ],
)
def test_what_is_not_on_offer_is_refused(name, strides, message):
    with pytest.raises(ValueError, match=message):
        build_backbone(name, strides)


def test_the_pyramid_is_torchvisions_on_odd_sizes():
    ours, theirs = FeaturePyramid((3, 5, 7), 4), FeaturePyramidNetwork([3, 5, 7], 4)
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs.state_dict().values(), strict=True)))
    maps = [torch.rand(2, 3, 9, 13), torch.rand(2, 5, 5, 7), torch.rand(2, 7, 3, 4)]
    torch.testing.assert_close(ours(maps), list(theirs(dict(enumerate(maps))).values()))
