"""Decoding images by their content, into one frame: upright as a viewer shows them, or as stored."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from sgg.errors import MAX_PIXELS, UserError

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".avif"}
)

# Pillow would hand EPS to Ghostscript, so only formats that it decodes itself are opened.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM", *(["AVIF"] if find_spec("PIL._avif") else []))
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UserError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels; scale it down") from None
    except (OSError, SyntaxError, ValueError) as error:
        if isinstance(error, Image.UnidentifiedImageError) and path.suffix.lower() == ".avif":
            raise UserError(f"{path} cannot be read by this build of Pillow; convert it to JPEG or PNG") from None
        raise UserError(f"{path} cannot be read as a photo: {error}") from None


def _orientation(image: Image.Image) -> int:
    """The turn that is still to be applied. Viewers treat an EXIF block that does not parse as none."""
    if image.format == "TIFF":  # Pillow has turned it already
        return 1
    try:
        # The PNG plugin's own method decodes every pixel in search of a late EXIF block, which browsers ignore.
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):
        return 1


def read_header(path: Path, upright: bool) -> tuple[tuple[int, int], bool]:
    """Width and height, and whether the two frames differ."""
    with _opened(path) as image:
        orientation = _orientation(image)
        return (image.height, image.width) if upright and 5 <= orientation <= 8 else image.size, orientation in _TURNS


def image_size(path: Path, upright: bool = True) -> tuple[int, int]:
    return read_header(path, upright)[0]


def load_image(path: Path, upright: bool = True, size: tuple[int, int] | None = None) -> Image.Image:
    """The image in RGB, with transparency over white. `size` is the one that its boxes were declared in."""
    with _opened(path) as image:
        turn = _TURNS.get(_orientation(image))
        image.load()
        pixels = _rgb(image, path)
    if upright and turn is not None:
        pixels = pixels.transpose(turn)
    if size is not None and pixels.size != size:
        swapped = turn is not None and pixels.size == size[::-1]
        fix = f"set data.exif={'ignore' if upright else 'apply'}" if swapped else "correct the size or the photo"
        raise UserError(f"{path} is {pixels.width} x {pixels.height}, but annotated as {size[0]} x {size[1]}; {fix}")
    return pixels


def to_image(values: Any, name: str) -> Image.Image:
    """From a PIL image, an array of [height, width, channels] or a tensor of [channels, height, width], in RGB."""
    if isinstance(values, Image.Image):
        values = values.transpose(turn) if (turn := _TURNS.get(_orientation(values))) is not None else values
        return values if values.mode == "RGB" else _rgb(values, name)
    layout, array = "[height, width, 3]", values
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        tensor = tensor.float() if tensor.is_floating_point() else tensor
        layout, array = "[3, height, width]", (tensor.movedim(0, 2) if tensor.ndim == 3 else tensor).numpy()
    if not isinstance(array, np.ndarray):
        raise UserError(f"{name} is a {type(values).__name__}; give a path, a PIL image, an array or a tensor")
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise UserError(f"{name} has the shape {list(values.shape)}; give {layout} in RGB, or a list of images")
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise UserError(f"{name} has more than the limit of {MAX_PIXELS:,} pixels; scale it down")
    if array.dtype != np.uint8:
        if array.dtype.kind != "f" or not 0 <= array.min() <= array.max() <= 1:
            found = f"{array.dtype} from {array.min():g} to {array.max():g}"
            raise UserError(f"{name} has {found}; give uint8, or floats from 0 to 1")
        array = (255 * array + 0.5).astype(np.uint8)
    return to_image(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array), name)


def _rgb(image: Image.Image, name: object) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # deep grey, which `convert` would clip to white or round to black
        values = np.nan_to_num(np.asarray(image))
        low, high = values.min(), values.max()
        if image.mode == "F":
            if low < -0.01 or high > 255:
                raise UserError(f"{name} has floats from {low:g} to {high:g}; scale them to lie from 0 to 1")
            values = values * (255 if high <= 1.01 else 1) + 0.5
        elif image.mode != "I" or high > 255:
            values = values >> 8
        image = Image.fromarray(values.clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
