"""A network's input: how photos are resized, and a batch of them on the device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sgg.structures import ragged

Size = tuple[int, int]
"""Width and height."""

_LEAST_SIDE = 32  # a network's coarsest stride


@dataclass(frozen=True)
class Sizing:
    short: int
    long: int
    """The most that the long side may be; it wins over `short`."""
    resample: Image.Resampling = Image.Resampling.BILINEAR
    patch: int = 1
    """Sides are stretched to the nearest multiple of this, since a ViT would drop the remainder."""
    pad: int = 1
    """Sides are then padded to a multiple of this."""

    def with_short(self, short: int | None) -> "Sizing":
        return replace(self, short=short, long=round(self.long * short / self.short)) if short else self

    def resized(self, size: Size) -> Size:
        scale = min(self.short / min(size), self.long / max(size))
        width, height = (max(int(max(side * scale, _LEAST_SIDE) / self.patch + 0.5), 1) * self.patch for side in size)
        return width, height

    def padded(self, size: Size) -> Size:
        width, height = (-(-side // self.pad) * self.pad for side in self.resized(size))
        return width, height

    def resize(self, photo: Image.Image) -> np.ndarray:
        return np.asarray(photo.resize(self.resized(photo.size), self.resample))


@dataclass(frozen=True)
class Pixels:
    values: Tensor
    """[images, height, width, 3] uint8 RGB, on the device."""
    sizes: np.ndarray
    """[images, 2]: each image's width and height before padding."""
    scales: np.ndarray
    """[images, 4]: the factors from a box in the photo to the same box here."""

    @classmethod
    def stack(
        cls, resized: Sequence[np.ndarray], originals: Sequence[Size], sizing: Sizing, device: torch.device
    ) -> "Pixels":
        width, height = sizing.padded(originals[0])
        values = torch.empty((len(resized), height, width, 3), dtype=torch.uint8, pin_memory=device.type == "cuda")
        for canvas, photo in zip(values.numpy(), resized, strict=True):
            canvas[: photo.shape[0], : photo.shape[1]] = photo  # `Source.normalize` blanks the rest
        sizes = np.array([photo.shape[1::-1] for photo in resized])
        return cls(values.to(device, non_blocking=True), sizes, np.tile(sizes / np.array(originals), 2))

    def rois(self, boxes: Sequence[np.ndarray]) -> Tensor:
        """Each photo's boxes as [boxes, 5] on the host: the image's place in the batch, then the box in its input."""
        images = ragged.owners(np.array([len(rows) for rows in boxes]))
        rois = np.column_stack([images, np.concatenate(boxes) * self.scales[images]])
        return torch.from_numpy(rois.astype(np.float32))
