"""The interface of every network that looks at images: its input, and what it saw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn, sym_int, sym_max, sym_min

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
        """In torch's forms of min, max and int, which an exported graph keeps as operations."""
        scale = sym_min(self.short / sym_min(*size), self.long / sym_max(*size))
        patches = (sym_int(sym_max(side * scale, float(_LEAST_SIDE)) / self.patch + 0.5) for side in size)
        width, height = (sym_max(count, 1) * self.patch for count in patches)
        return width, height

    def padded(self, size: Size) -> Size:
        width, height = (-(-side // self.pad) * self.pad for side in self.resized(size))
        return width, height

    def resize(self, image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize(self.resized(image.size), self.resample))


@dataclass(frozen=True)
class TruncatedSizing(Sizing):
    """maskrcnn-benchmark's: the short side is rounded first, and the long side follows from it, rounded down."""

    def resized(self, size: Size) -> Size:
        least, most = sorted(size)
        short = round(self.long * least / most) if most / least * self.short > self.long else self.short
        long = int(short * most / least) if short >= _LEAST_SIDE else self.long
        short = max(short, _LEAST_SIDE)
        return (short, long) if size[0] < size[1] else (long, short)


@dataclass(frozen=True)
class NoPixels(Sizing):
    """Of a network whose answers are ready. Its input is one pixel, so its boxes are shares of the image."""

    short: int = 1
    long: int = 1

    def resized(self, size: Size) -> Size:
        return 1, 1

    def resize(self, image: Image.Image) -> np.ndarray:
        return np.zeros((1, 1, 3), np.uint8)


class Ready(NamedTuple):
    """What was computed elsewhere for one image."""

    detections: np.ndarray | None = None
    """[boxes, 6]: a box in the image's pixels, its score, and its class among the detector's, from 1."""
    feature_map: Path | None = None


@dataclass(frozen=True)
class Pixels:
    values: Tensor
    """[images, height, width, 3] uint8 RGB, on the device."""
    sizes: np.ndarray
    """[images, 2]: each image's width and height before padding."""
    scales: np.ndarray
    """[images, 4]: the factors from a box in the image to the same box here."""
    ready: Sequence[Ready] = ()

    @classmethod
    def stack(
        cls, resized: Sequence[np.ndarray], originals: Sequence[Size], sizing: Sizing, device: torch.device
    ) -> "Pixels":
        width, height = sizing.padded(originals[0])
        values = torch.empty((len(resized), height, width, 3), dtype=torch.uint8, pin_memory=device.type == "cuda")
        for canvas, image in zip(values.numpy(), resized, strict=True):
            canvas[: image.shape[0], : image.shape[1]] = image  # `Network.normalize` blanks the rest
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
    """What a network saw in a batch. Boxes are given as `Pixels.rois` makes them."""

    @property
    def feature_map(self) -> Tensor:
        """[images, channels, height, width], covering the padded input."""


class MapView(NamedTuple):
    """A backbone's."""

    feature_map: Tensor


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
    thread_safe = True
    """Whether several threads may call it at once."""

    def __init__(
        self, shape: FeatureShape, sizing: Sizing, mean: Sequence[float] = (0, 0, 0), std: Sequence[float] = (1, 1, 1)
    ) -> None:
        """`mean` and `std` are RGB, for values from 0 to 255."""
        super().__init__()
        self.shape = shape
        self.sizing = sizing
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("gain", 1 / torch.tensor(std, dtype=torch.float32))

    def narrow(self, dtype: torch.dtype) -> None:
        """From now on, compute the heavy parts in this 16-bit type. Whatever places a box is not among them."""

    @property
    def can_narrow(self) -> bool:
        return type(self).narrow is not Network.narrow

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
