"""Cached rows to standardised features.

Pretrained features share a large mean. Left in, it drowns what tells them apart, and Adam's first steps along it shut
most of the units that follow.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from sgg.cache.features import FeatureShape
from sgg.cache.rows import unpack
from sgg.trainer.batch import Batch

_LEAST_SPREAD = 0.25
"""As a share of the mean spread. A dimension that the sample hardly moves must not be blown up."""


class Standardiser(nn.Module):
    mean: Tensor
    gain: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))

    def forward(self, rows: Tensor) -> Tensor:
        return unpack(rows).sub_(self.mean).mul_(self.gain)

    def fit(self, rows: Tensor) -> None:
        spread, self.mean[:] = torch.std_mean(unpack(rows), 0, correction=0)
        self.gain[:] = 1 / spread.clamp(min=_LEAST_SPREAD * float(spread.mean()) or 1.0)


class Scaling(nn.ModuleDict):
    """A `Standardiser` for each of a batch's `roi`, `unions` and `scenes`."""

    def __init__(self, shape: FeatureShape) -> None:
        widths = {"roi": shape.roi, "unions": shape.union, "scenes": shape.union}
        super().__init__({name: Standardiser(width) for name, width in widths.items()})

    def fit(self, batches: Iterable[Batch], most_rows: int = 128) -> None:
        """On some rows of each of these unpadded batches."""
        samples: dict[str, list[Tensor]] = {name: [] for name in self}
        for batch in batches:
            for name, own in samples.items():
                rows = getattr(batch, name)
                own.append(rows[:: max(1, len(rows) // most_rows)].clone())
        for name, standardiser in self.items():
            assert isinstance(standardiser, Standardiser)
            standardiser.fit(torch.cat(samples[name]))
