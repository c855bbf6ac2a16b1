"""Detections as their files give them, before they are matched with a data set."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

Reference = tuple[int | str, str | None]
"""How a file refers to an image or a class: by an id or a name, and perhaps a name beside it."""


class Row(msgspec.Struct, gc=False):
    """One detection, in the words of COCO's results file."""

    image_id: int | str
    category_id: int | str
    bbox: Sequence[float]  # x, y, width and height
    score: float
    category_name: str | None = None
    file_name: str | None = None


class Found:
    """Columns of numbers, as there may be millions of rows. Each reference is stored once.

    Args:
        place: gives a row's file and its place there, for messages.
    """

    def __init__(self, rows: Iterable[Row], place: Callable[[int], tuple[Path, str]]) -> None:
        # References are numbered as they come. An id without a name is quicker to look up bare.
        images: dict[Any, int] = defaultdict(count().__next__)
        categories: dict[Any, int] = defaultdict(count().__next__)
        packed, pack = bytearray(), struct.Struct("2q5d").pack
        for r in rows:
            image = r.image_id if r.file_name is None else (r.image_id, r.file_name)
            kind = r.category_id if r.category_name is None else (r.category_id, r.category_name)
            x, y, w, h = r.bbox
            packed += pack(images[image], categories[kind], r.score, x, y, w, h)
        whole, real = (np.frombuffer(packed, dtype).reshape(-1, 7) for dtype in (np.int64, float))
        self.images, self.categories = _references(images), _references(categories)
        self.image_of_row, self.category_of_row = whole[:, :2].T.copy()
        self.scores, self.xywh, self.place = real[:, 2], real[:, 3:], place


def _references(keys: Iterable[Any]) -> list[Reference]:
    return [key if isinstance(key, tuple) else (key, None) for key in keys]
