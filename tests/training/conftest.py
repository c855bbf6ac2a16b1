import pytest

from course_lib.detectors.catalogue import CATALOGUE
from course_lib.layers import dinov2
from tests.training.frozen import random_dinov2
from tests.training.toy import ENTRY


@pytest.fixture(autouse=True)
def toy_in_the_catalogue(monkeypatch):
    monkeypatch.setitem(CATALOGUE, "toy", ENTRY)


@pytest.fixture(autouse=True)
def no_dinov2(monkeypatch):
    """As if offline, whatever this machine has downloaded."""

    def unreachable(device):
        raise OSError("could not download facebook/dinov2-small.")

    monkeypatch.setattr(dinov2, "published_weights", unreachable)


@pytest.fixture
def encoded(monkeypatch, tmp_path, no_dinov2):
    """Random weights for DINOv2 and an empty cache. The list gains a shape for each image run."""
    shapes, real = [], dinov2.dinov2_features

    def counted(images, weights):
        shapes.extend([images.shape[2:]] * len(images))
        return real(images, weights)

    monkeypatch.setenv("DETCOURSE_FEATURES", str(tmp_path / "features"))
    monkeypatch.setattr(dinov2, "published_weights", lambda device: random_dinov2()[1])
    monkeypatch.setattr(dinov2, "dinov2_features", counted)
    return shapes
