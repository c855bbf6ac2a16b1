"""A detector's saved output on the aquarium's val split, for chapters that run no network.

The file is safetensors. Each image has a table called ``final/ID``, and a few also have ``raw/ID``
with their boxes from before NMS. A table is (N, 6) int16, best score first: x1, y1, x2, y2, score
and label, each multiplied by its entry in `_UNITS`. The header's JSON gives `format_version` and
`classes`.
"""

import json
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from course_lib.data.class_names import relabel
from course_lib.data.dataset import DetectionDataset
from course_lib.structures import Detections

FORMAT_VERSION = 1
AQUARIUM = Path(__file__).with_name("aquarium_detections.safetensors")

_UNITS = torch.tensor([16, 16, 16, 16, 30_000, 1])


def saved_detections(dataset: DetectionDataset, path: Path = AQUARIUM) -> list[Detections]:
    """Each image's final detections, best first, in its own pixels and the data set's labels."""
    found = _read(path, "final", dataset)
    if missing := [name for index, name in enumerate(dataset.image_ids) if index not in found]:
        raise ValueError(f"{path.name} has no detections for the image {missing[0]}")
    return list(found.values())


def saved_raw_boxes(dataset: DetectionDataset, path: Path = AQUARIUM) -> dict[int, Detections]:
    """The boxes from before NMS, by the index of each image that has them."""
    return _read(path, "raw", dataset)


def save_detections(
    path: Path, dataset: DetectionDataset, final: list[Detections], raw: Mapping[int, Detections]
) -> None:
    """Write what the two readers return. Coordinates must be below 2,048 pixels."""
    from safetensors.torch import save

    ids = dataset.image_ids
    tables = {f"final/{name}": _table(found) for name, found in zip(ids, final, strict=True)}
    tables |= {f"raw/{ids[index]}": _table(found) for index, found in raw.items()}
    description = {"format_version": FORMAT_VERSION, "classes": dataset.classes}
    path.write_bytes(save(tables, {"detcourse": json.dumps(description)}))


def _table(found: Detections) -> Tensor:
    table = (torch.column_stack([found.boxes, found.scores, found.labels]) * _UNITS).round()
    if not (table.abs() < 2**15).all():
        raise ValueError("saved detections must have coordinates below 2,048 pixels")
    return table.to(torch.int16)


def _read(path: Path, stage: str, dataset: DetectionDataset) -> dict[int, Detections]:
    from safetensors import safe_open

    found = {}
    with safe_open(path, framework="pt") as file:
        description, keys = json.loads(file.metadata()["detcourse"]), set(file.keys())
        if description["format_version"] > FORMAT_VERSION:
            raise ValueError(f"{path} was written by a newer detcourse; upgrade to read it")
        for index, name in enumerate(dataset.image_ids):
            if (key := f"{stage}/{name}") in keys:
                table = file.get_tensor(key) / _UNITS
                boxes, scores = table[:, :4].contiguous(), table[:, 4].contiguous()
                saved = Detections(boxes, scores, table[:, 5].long())
                found[index] = relabel(saved, description["classes"], dataset.classes)
    return found
