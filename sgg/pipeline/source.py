"""The interface of every network that looks at photos."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from sgg.cache.features import FeatureShape
from sgg.pipeline.device_copies import upload
from sgg.pipeline.pixels import Pixels, Sizing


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


class Source(nn.Module):
    """A frozen network. Calling it on `Pixels` gives a `View`."""

    mean: Tensor
    gain: Tensor

    def __init__(self, shape: FeatureShape, sizing: Sizing, mean: Sequence[float], std: Sequence[float]) -> None:
        """`mean` and `std` are RGB, for values from 0 to 255."""
        super().__init__()
        self.shape = shape
        self.sizing = sizing
        self.dtype = torch.float32
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("gain", 1 / torch.tensor(std, dtype=torch.float32))

    def heavy_parts(self) -> list[nn.Module]:
        """The modules that may compute in 16 bits. Whatever places a box is not among them."""
        raise NotImplementedError

    def narrow(self, dtype: torch.dtype) -> None:
        for part in self.heavy_parts():
            part.to(dtype)
            self.dtype = dtype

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
