"""The files of ready feature maps: finding an image's, and checking its shape without reading it."""

from pathlib import Path, PurePosixPath

import numpy as np
from safetensors import SafetensorError, safe_open

from sgg.errors import UserError, first_line

_MOST_STRETCH = 4


def find_map(folder: Path, image: str) -> Path:
    """Under the image's own path or directly in the folder, with the image's suffix or without."""
    path = PurePosixPath(image)
    stems = dict.fromkeys(own for name in (path, PurePosixPath(path.name)) for own in (name, name.with_suffix("")))
    for stem in (stem for stem in stems if not stem.is_absolute()):
        for suffix in (".npy", ".safetensors"):
            if (file := folder / f"{stem}{suffix}").is_file():
                return file
    raise UserError(f"{folder} has no feature map of {image}; name it {path.stem}.npy or {path.stem}.safetensors")


def map_channels(path: Path, size: tuple[int, int]) -> int:
    """`size` is the width and height of its image."""
    try:
        if path.suffix == ".npy":
            shapes = [np.load(path, mmap_mode="r").shape]
        else:
            with safe_open(path, "np") as file:
                shapes = [tuple(file.get_slice(key).get_shape()) for key in file.keys()]  # noqa: SIM118
    except (ValueError, EOFError, AttributeError, SafetensorError) as error:
        raise UserError(f"{path} cannot be read as one array: {first_line(error)}") from None
    shape: tuple[int, ...] = shapes[0][len(shapes[0]) == 4 and shapes[0][0] == 1 :] if len(shapes) == 1 else ()
    if len(shape) != 3 or not all(shape):
        raise UserError(f"{path} holds {', '.join(map(str, shapes))}; save one array of [channels, height, width]")
    channels, height, width = shape
    if height != width and not 1 / _MOST_STRETCH < width / height * size[1] / size[0] < _MOST_STRETCH:
        raise UserError(
            f"{path} has the shape {shape}, for an image of {size[0]} x {size[1]}; save it as [channels, height, width]"
        )
    return int(channels)
