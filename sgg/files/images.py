"""Decoding photos by their content, into one frame: upright as a viewer shows them, or as stored."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from sgg.errors import MAX_PIXELS, UserError

SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".avif"})

# Pillow would hand EPS to Ghostscript, so only formats that it decodes itself are opened.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM", "AVIF")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit
warnings.filterwarnings("ignore", "Corrupt EXIF data")  # it counts as none


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as photo:
            if photo.width * photo.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield photo
    except Image.DecompressionBombError:
        raise UserError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels; scale it down") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{path} cannot be read as a photo: {error}") from None


def _orientation(photo: Image.Image) -> int:
    """The turn that is still to be applied. Viewers treat an EXIF block that does not parse as none."""
    if photo.format == "TIFF":  # Pillow has turned it already
        return 1
    try:
        # The PNG plugin's own method decodes every pixel in search of a late EXIF block, which browsers ignore.
        return int(Image.Image.getexif(photo).get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):
        return 1


def read_header(path: Path, upright: bool) -> tuple[tuple[int, int], bool]:
    """Width and height, and whether the two frames differ."""
    with _opened(path) as photo:
        orientation = _orientation(photo)
        return (photo.height, photo.width) if upright and 5 <= orientation <= 8 else photo.size, orientation in _TURNS


def image_size(path: Path, upright: bool = True) -> tuple[int, int]:
    return read_header(path, upright)[0]


def load_image(path: Path, upright: bool = True, size: tuple[int, int] | None = None) -> Image.Image:
    """The photo in RGB, with transparency over white. `size` is the one that its boxes were declared in."""
    with _opened(path) as photo:
        turn = _TURNS.get(_orientation(photo))
        photo.load()
        pixels = _rgb(photo)
    if upright and turn is not None:
        pixels = pixels.transpose(turn)
    if size is not None and pixels.size != size:
        swapped = turn is not None and pixels.size == size[::-1]
        fix = f"set data.exif={'ignore' if upright else 'apply'}" if swapped else "correct the size or the photo"
        raise UserError(f"{path} is {pixels.width} x {pixels.height}, but annotated as {size[0]} x {size[1]}; {fix}")
    return pixels


def _rgb(photo: Image.Image) -> Image.Image:
    if photo.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        photo = Image.fromarray((np.asarray(photo).clip(0, 65535) >> 8).astype(np.uint8))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo.convert("RGB")
