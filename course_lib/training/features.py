"""How a detector on DINOv2 gets its frozen features: from the cache wherever it can."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

from course_lib.data.dataset import DetectionDataset
from course_lib.data.resize import resize_image
from course_lib.layers.backbones import Dinov2Backbone
from course_lib.structures import Batch, FeatureBatch
from course_lib.training.devices import pick_device, rank_and_count
from course_lib.training.feature_cache import FeatureCache, bytes_for, encode
from course_lib.training.progress import progress_bar


def uses_frozen_features(model: nn.Module) -> bool:
    return isinstance(getattr(model, "backbone", None), Dinov2Backbone)


def store_features(
    dataset: DetectionDataset,
    image_size: int,
    device: torch.device | str | None = None,
    progress: bool = True,
) -> bool:
    """Compute the features that the cache lacks, and say whether it had room for them all.

    What is stored stays, so a call that was stopped loses only the image that it was at.
    """
    cache, device = FeatureCache(), pick_device(device)
    wanted = {}
    for index, (original, _) in enumerate(dataset):
        image = resize_image(original, image_size)
        wanted[cache.path_of(image)] = index, bytes_for(*image.shape[1:])
    missing = [(path, *rest) for path, rest in wanted.items() if cache.read(path) is None]
    free = cache.make_room(sum(size for *_, size in missing), keep=set(wanted))
    fitting = [(path, index) for path, index, size in missing if (free := free - size) >= 0]

    rank, processes = rank_and_count()  # each process starts at another place
    start = len(fitting) * rank // processes
    work = fitting[start:] + fitting[:start]
    shown = progress and work and rank == 0
    for path, index in progress_bar(work, desc="features", unit="photo") if shown else work:
        if processes == 1 or not path.exists():
            cache.write(path, encode(resize_image(dataset[index][0], image_size), device))
    return len(fitting) == len(missing)


def with_features(batch: Batch, maps: Sequence[torch.Tensor]) -> FeatureBatch:
    """Add each image's (C, rows, columns) features to a batch."""
    rows, columns = (max(each.shape[axis] for each in maps) for axis in (1, 2))
    padded = torch.zeros(len(maps), rows, columns, len(maps[0])).permute(0, 3, 1, 2)
    for canvas, each in zip(padded, maps, strict=True):
        canvas[:, : each.shape[1], : each.shape[2]] = each
    return FeatureBatch(**vars(batch), features=padded)


def batch_for(model: nn.Module, images: Sequence[torch.Tensor], device: torch.device) -> Batch:
    """Images of the model's size, with any features that it needs. None is added to the cache."""
    batch = Batch.of(images)
    if uses_frozen_features(model):
        cache = FeatureCache()
        found = [cache.read(cache.path_of(image)) or encode(image, device) for image in images]
        batch = with_features(batch, [each.floats() for each in found])
    return batch.to(device)


@contextmanager
def features_given(model: nn.Module, batch: Batch) -> Iterator[None]:
    """Have the model's backbone take the features that came with the batch, if any did."""
    backbone = getattr(model, "backbone", None)
    if not (isinstance(backbone, Dinov2Backbone) and isinstance(batch, FeatureBatch)):
        yield
        return
    backbone.given = batch.features
    try:
        yield
    finally:
        backbone.given = None
