"""The `Scenes` data set: who stands where in scene number i."""

import math
import operator
from collections.abc import Sequence
from random import Random

from torch import Tensor

from course_lib.data.dataset import DetectionDataset, Sample
from course_lib.data.scenes.colours import PALETTE, Paints
from course_lib.data.scenes.drawing import Frame, Sprite
from course_lib.data.scenes.scene import ARTISTS, CAR, CLASSES, Scene, height_and_width
from course_lib.data.scenes.street import Street

LENGTHS = {"train": 4000, "val": 300, "test": 500}

_MAX_OBJECTS = 255  # masks are painted into one byte a pixel
_SIZES = ((0.94, 1.1), (1.12, 1.3), (0.68, 0.8))  # by class; small dogs would be too few pixels
_SLIMMEST = 0.34  # width over height


class Scenes(DetectionDataset):
    """Drawn streets with pedestrians, cars and dogs, generated on demand.

    Scene i depends on the split, the seed and the controls, but not on `length` or on the
    resolution: at 768 pixels it is the same picture as at 128, six times as sharp. Objects are
    listed from far to near, and a box holds its whole object, hidden parts included.

    Args:
        split: "train", "val" or "test". No scene is in two splits.
        length: how many scenes; by default 4000, 300 and 500.
        size: pixels, as one side or as (height, width).
        scale: how large objects are relative to the image, from 0.2 to 3. Given (least, most),
            each scene draws its own, and every doubling within the range is as likely as another.
        crowding: multiplies the number of objects, from 0 to 20. At 1, a square scene has one to
            five. An object for which `occlusion` leaves no room is left out.
        occlusion: the largest share of an object's box that nearer objects' boxes may cover.
        seed: another seed gives other scenes.
    """

    classes = CLASSES

    def __init__(
        self,
        split: str = "train",
        length: int | None = None,
        *,
        size: int | tuple[int, int] = 128,
        scale: float | tuple[float, float] = 1.0,
        crowding: float = 1.0,
        occlusion: float = 0.3,
        seed: int = 0,
    ) -> None:
        if split not in LENGTHS:
            raise ValueError(f"split must be one of {', '.join(LENGTHS)}, not {split!r}")
        self.length = LENGTHS[split] if length is None else operator.index(length)
        self._scales = tuple(scale) if isinstance(scale, Sequence) else (scale, scale)
        if len(self._scales) != 2 or self._scales[0] > self._scales[1]:
            raise ValueError(f"scale must be one number, or (least, most), not {scale!r}")
        for name, value, low, high in (
            ("length", self.length, 0, math.inf),
            *(("scale", each, 0.2, 3) for each in self._scales),
            ("crowding", crowding, 0, 20),
            ("occlusion", occlusion, 0, 0.9),
        ):
            if not low <= value <= high:
                raise ValueError(f"{name} must be from {low} to {high}, not {value}")
        self.split, self.size, self.seed = split, height_and_width(size), operator.index(seed)
        self.scale, self.crowding, self.occlusion = scale, crowding, occlusion

    def __repr__(self) -> str:
        return (
            f"Scenes({self.split!r}, {self.length}, size={self.size}, scale={self.scale}, "
            f"crowding={self.crowding}, occlusion={self.occlusion}, seed={self.seed})"
        )

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Sample:
        rng = self._random(index)
        scene = self._lay_out(rng)
        return scene.render(self.size, rng), scene.targets(self.size)

    def masks(self, index: int) -> Tensor:
        """(N, H, W) bool: the visible pixels of each object, in the order of its targets."""
        return self._lay_out(self._random(index)).masks(self.size)

    def _random(self, index: int) -> Random:
        index = operator.index(index)
        if not -self.length <= index < self.length:
            raise IndexError(f"there is no scene {index} among {self.length}")
        return Random(f"{self.split} {self.seed} {index % self.length}")

    def _lay_out(self, rng: Random) -> Scene:
        least, most = self._scales
        scale = least if least == most else least * (most / least) ** rng.random()
        # At scale 1 the shorter side is 128 units long, whatever the resolution.
        height, width = (side / min(self.size) * 128 / scale for side in self.size)
        wall = height * rng.uniform(0.56, 0.74)
        street = Street(
            width, height, wall, wall * rng.uniform(0.78, 0.87), wall * rng.uniform(0, 0.24)
        )
        wanted = rng.choice((1, 2, 2, 3, 3, 3, 4, 4, 5, 5)) * max(self.size) / min(self.size)
        count = min(math.ceil(wanted * self.crowding), _MAX_OBJECTS)
        mains = rng.sample(PALETTE, len(PALETTE))  # so that neighbours seldom melt into each other

        placed: list[tuple[Sprite, int]] = []
        for number in range(count):
            label = rng.randrange(len(CLASSES))
            sprite = ARTISTS[label](rng, Paints.around(mains[number % len(mains)], rng))
            frames = [other.frame for other, _ in placed]
            for _ in range(20):
                frame = _propose(rng, street, sprite.frame, label)
                if _has_room(frame, frames, self.occlusion):
                    placed.append((sprite.fit(frame, mirror=rng.random() < 0.5), label))
                    break
        placed.sort(key=lambda item: -item[0].frame.bottom)
        return Scene(street, [sprite for sprite, _ in placed], [label for _, label in placed])


def _propose(rng: Random, street: Street, drawn: Frame, label: int) -> Frame:
    """A place inside the picture: on the road for a car, anywhere on the ground for the others."""
    near, far = (
        (street.near_kerb + 2, street.far_kerb - 3) if label == CAR else (1, street.wall - 2)
    )
    y = rng.uniform(near, far)
    size = street.size_at(y) * rng.uniform(*_SIZES[label])
    width, height = max(drawn.width, _SLIMMEST * drawn.height) * size, drawn.height * size
    shrink = min(1, 0.95 * street.width / width, 0.98 * (street.height - y) / height)
    width, height = width * shrink, height * shrink
    x = rng.uniform(0, street.width - width)
    return Frame(x, y, x + width, y + height)


def _has_room(frame: Frame, others: list[Frame], occlusion: float) -> bool:
    touched = [other for other in others if frame.share_under(other) > 0]
    if any(abs(frame.bottom - other.bottom) < 2 for other in touched):
        return False  # the two would stand on the same spot
    everyone = [frame, *others]
    return all(
        sum(each.share_under(other) for other in everyone if other.bottom < each.bottom)
        <= occlusion
        for each in (frame, *touched)
    )
