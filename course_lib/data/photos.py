"""Real photographs: a few that come with scikit-image, and the user's own files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image

if TYPE_CHECKING:
    from torch import Tensor

PHOTOS = {
    "astronaut": "astronaut.png",
    "camera": "camera.png",
    "chelsea": "chelsea.png",
    "coffee": "coffee.png",
    "coins": "coins.png",
    "motorcycle": "motorcycle_left.png",
    "rocket": "rocket.jpg",
}
"""The samples that are installed with scikit-image, so that none needs a download."""

MAX_PIXELS = 64_000_000

_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ImageError(ValueError):
    """A file that cannot be read as an image: its path, and what is wrong with it."""

    def __str__(self) -> str:
        return " ".join(map(str, self.args))


def photo(name: str) -> Tensor:
    """One of `PHOTOS` as a (3, H, W) uint8 image."""
    if name not in PHOTOS:
        raise ValueError(f"there is no photo called {name!r}; choose from {', '.join(PHOTOS)}")
    with resources.as_file(resources.files("skimage") / "data" / PHOTOS[name]) as path:
        return read_image(path)


@contextmanager
def _opened(path: str | PathLike[str]) -> Iterator[tuple[Image.Image, int]]:
    """An image that is not yet decoded, and its EXIF orientation."""
    with open(path, "rb") as file:
        try:
            image = Image.open(file)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            # The base class reads the header alone. PNG's own method decodes the whole image.
            yield image, Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        except Image.DecompressionBombError:
            cause = f"has more than the limit of {MAX_PIXELS:,} pixels; scale it down first"
            raise ImageError(path, cause) from None
        except Image.UnidentifiedImageError:
            cause = "is not an image in a known format, such as JPEG or PNG"
            raise ImageError(path, cause) from None
        except (OSError, SyntaxError, ValueError) as error:
            raise ImageError(path, f"is a damaged image: {error}") from error


def read_header(path: str | PathLike[str]) -> tuple[int, int, int]:
    """The height and width that `read_image` will give, and the EXIF orientation."""
    with _opened(path) as (image, orientation):
        width, height = image.size
        if image.format == "TIFF":  # for this format alone, Pillow's size may already be turned
            tags = image.getexif()
            width, height = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
    return (
        (width, height, orientation) if orientation in range(5, 9) else (height, width, orientation)
    )


def _eight_bits(image: Image.Image) -> Image.Image:
    """The top eight of the bits in use. A 12-bit camera leaves the top four of sixteen empty."""
    values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    values = values - min(values.min(), 0)
    if image.mode == "F" and values.max() <= 1:
        return Image.fromarray((values * 255).round().astype(np.uint8))
    spare = max(0, int(values.max()).bit_length() - 8)
    return Image.fromarray((values / 2.0**spare).astype(np.uint8))


def read_image(path: str | PathLike[str]) -> Tensor:
    """Read an image file as (3, H, W) uint8 RGB, upright as its EXIF data asks, and on white.

    Raises:
        OSError: the file cannot be opened.
        ValueError: it is not an image, is damaged, or has more than `MAX_PIXELS` pixels.
    """
    import torch  # here, as `read_header` needs none

    with _opened(path) as (image, orientation):
        if orientation in _UPRIGHT and image.format != "TIFF":  # Pillow turns a TIFF itself
            image = image.transpose(_UPRIGHT[orientation])
        if image.mode.startswith(("I", "F")):  # convert() would clip deep grey to white
            image = _eight_bits(image)
        elif image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        pixels = np.asarray(image.convert("RGB"))
    return torch.from_numpy(pixels.transpose(2, 0, 1).copy())
