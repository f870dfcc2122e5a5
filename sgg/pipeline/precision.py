"""Which 16-bit types a device offers, and whether features computed in one can stand for float32's."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sgg.cache.features import Precision
from sgg.cache.rows import unpack
from sgg.runtime.devices import has_bfloat16

MEAN_COSINE = 0.999
WORST_COSINE = 0.998


def candidates(device: torch.device) -> list[Precision]:
    """The best first: float16 has three more bits than bfloat16, but only GPUs are fast at it."""
    found: list[Precision] = ["float16"] if device.type == "cuda" else []
    return [*found, "bfloat16"] if has_bfloat16(device) else found


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """Of each two rows. Two rows of zeros agree."""
    first, second = first.double(), second.double()
    return ((first * second).sum(1) + 1e-30) / (first.norm(dim=1) * second.norm(dim=1) + 1e-30)


def agree(found: Sequence[np.ndarray], exact: Sequence[np.ndarray]) -> bool:
    """Whether arrays of packed rows are close enough to the exact ones."""
    each = [cosines(*(unpack(torch.from_numpy(rows)) for rows in both)) for both in zip(found, exact, strict=True)]
    values = torch.cat(each)
    return bool(values.mean() >= MEAN_COSINE and values.min() >= WORST_COSINE)
