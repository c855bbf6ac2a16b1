"""Random inputs that a student can still work through by hand."""

import hashlib

import numpy as np
import torch
from torch import Tensor

MANY_TIES = 40
"""Sorts keep short lists in order by accident, so fewer ties than this may hide an unstable one."""


class Draw:
    """A stream of small, lopsided values. Square and sorted inputs would let wrong code through.

    The seed is hashed, so that the values drawn for one exercise say nothing about another's.
    """

    def __init__(self, seed: str) -> None:
        self.rng = np.random.default_rng(list(hashlib.sha256(seed.encode()).digest()))

    def integer(self, low: int, high: int) -> int:
        """A whole number from `low` to `high`, both included."""
        return int(self.rng.integers(low, high, endpoint=True))

    def distinct(self, count: int, low: int, high: int) -> list[int]:
        """Different whole numbers from `low` to `high`, both included, in random order."""
        return [low + int(n) for n in self.rng.choice(high - low + 1, count, replace=False)]

    def order(self, count: int) -> Tensor:
        """A permutation that, from three items up, is neither ascending nor descending."""
        while True:
            order = self.rng.permutation(count)
            if count < 3 or len(set(np.sign(np.diff(order)))) == 2:
                return torch.from_numpy(order)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        """Values with two decimals."""
        return torch.tensor(self.rng.uniform(low, high, shape).round(2), dtype=torch.float32)

    def logits(self, *shape: int) -> Tensor:
        """From -2 to 2, and never 0, where the usual stable cross-entropy has a corner."""
        values = self.uniform(*shape, low=-2, high=2)
        return values.where(values != 0, 0.01)

    def scores(self, count: int) -> Tensor:
        """Up to 90 different scores with two decimals, unsorted."""
        return torch.tensor(sorted(self.distinct(count, 10, 99)))[self.order(count)] / 100

    def tied_scores(self) -> Tensor:
        """`MANY_TIES` unsorted scores that take only three values."""
        return self.scores(3)[self.order(MANY_TIES) % 3]

    def boxes(self, count: int, *, spread: int = 20, largest: int = 15) -> Tensor:
        """(count, 4) xyxy boxes with whole coordinates: none square, none at the origin."""
        corners = [self.distinct(2, 1, spread) for _ in range(count)]
        sizes = [self.distinct(2, 2, largest) for _ in range(count)]
        rows = [[x, y, x + w, y + h] for (x, y), (w, h) in zip(corners, sizes, strict=True)]
        return torch.tensor(rows, dtype=torch.float32).reshape(count, 4)

    def row(self, count: int, *, step: int) -> Tensor:
        """(count, 4) equal boxes from left to right. They overlap if `step` is below 10."""
        return self.place(*((step * k, 0, step * k + 10, 7) for k in range(count)))

    def place(self, *layout: tuple[float, float, float, float]) -> Tensor:
        """Stretch and shift a fixed layout of xyxy boxes. Every IoU among them stays the same."""
        stretch, shift = self.distinct(2, 1, 4), self.distinct(2, 1, 30)
        return torch.tensor(layout, dtype=torch.float32) * torch.tensor(stretch * 2) + torch.tensor(
            shift * 2
        )
