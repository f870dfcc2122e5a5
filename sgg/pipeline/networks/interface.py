"""The interface of every network that looks at images: its input, and what it saw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from sgg.cache.features import FeatureShape
from sgg.runtime.devices import upload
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

    def resize(self, image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize(self.resized(image.size), self.resample))


@dataclass(frozen=True)
class Pixels:
    values: Tensor
    """[images, height, width, 3] uint8 RGB, on the device."""
    sizes: np.ndarray
    """[images, 2]: each image's width and height before padding."""
    scales: np.ndarray
    """[images, 4]: the factors from a box in the image to the same box here."""

    @classmethod
    def stack(
        cls, resized: Sequence[np.ndarray], originals: Sequence[Size], sizing: Sizing, device: torch.device
    ) -> "Pixels":
        width, height = sizing.padded(originals[0])
        values = torch.empty((len(resized), height, width, 3), dtype=torch.uint8, pin_memory=device.type == "cuda")
        for canvas, image in zip(values.numpy(), resized, strict=True):
            canvas[: image.shape[0], : image.shape[1]] = image  # `Source.normalize` blanks the rest
        sizes = np.array([image.shape[1::-1] for image in resized])
        return cls(values.to(device, non_blocking=True), sizes, np.tile(sizes / np.array(originals), 2))

    def rois(self, boxes: Sequence[np.ndarray]) -> Tensor:
        """Each image's boxes as [boxes, 5] on the host: the image's place in the batch, then the box in its input."""
        images = ragged.owners(np.array([len(rows) for rows in boxes]))
        rois = np.column_stack([images, np.concatenate(boxes) * self.scales[images]])
        return torch.from_numpy(rois.astype(np.float32))


class Detections(NamedTuple):
    """One image's detections, the best first, in the input's pixels."""

    boxes: Tensor
    scores: Tensor
    logits: Tensor
    class_boxes: Tensor | None = None
    """[boxes, logits, 4]."""


class View(Protocol):
    """What a source saw in a batch. Boxes are given as `Pixels.rois` makes them."""

    @property
    def feature_map(self) -> Tensor:
        """[images, channels, height, width], covering the padded input."""


@runtime_checkable
class DetectorView(View, Protocol):
    def describe(self, rois: Tensor) -> tuple[Tensor | None, Tensor]:
        """The boxes' own feature vectors, if the detector has any, and their logits with the background first."""

    def detect(self, proposals: Tensor) -> list[Detections]:
        """Each image's detections. A detector that works on proposals adds the given ones to its own."""


class Network(nn.Module):
    """A frozen network. Calling it on `Pixels` gives a `View`."""

    mean: Tensor
    gain: Tensor

    def __init__(self, shape: FeatureShape, sizing: Sizing, mean: Sequence[float], std: Sequence[float]) -> None:
        """`mean` and `std` are RGB, for values from 0 to 255."""
        super().__init__()
        self.shape = shape
        self.sizing = sizing
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("gain", 1 / torch.tensor(std, dtype=torch.float32))

    def narrow(self, dtype: torch.dtype) -> None:
        """From now on, compute the heavy parts in this 16-bit type. Whatever places a box is not among them."""
        raise NotImplementedError

    def normalize(self, pixels: Pixels) -> Tensor:
        """[images, 3, height, width] float32, channels last, and zero in the padding."""
        values = (pixels.values - self.mean).mul_(self.gain)
        _, height, width, _ = values.shape
        if (pixels.sizes != (width, height)).any():
            sizes = upload(torch.from_numpy(pixels.sizes), values.device)
            right = torch.arange(width, device=values.device) >= sizes[:, :1]
            below = torch.arange(height, device=values.device) >= sizes[:, 1:]
            values.masked_fill_((right[:, None, :] | below[:, :, None])[..., None], 0)
        return values.permute(0, 3, 1, 2)


def require_finite(*tensors: Tensor) -> None:
    """A score that is NaN passes no threshold, so without this check it would look like an empty image."""
    if not torch.stack([tensor.sum(dtype=torch.float32) for tensor in tensors]).isfinite().all():
        raise FloatingPointError
