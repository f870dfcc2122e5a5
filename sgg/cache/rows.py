"""Packed rows: int8 or float16 values, then the four bytes of their float32 scale.

The scale travels inside the row, so that one read fetches an image's features whole.
"""

import torch
from torch import Tensor

_SCALE_BYTES = 4


def pack(values: Tensor, dtype: str) -> Tensor:
    """[rows, width] floats to [rows, width + 4] int8 or [rows, width + 2] float16."""
    values = values.float()
    scale = values.abs().amax(1, keepdim=True).clamp(min=1e-30) / 127
    scaled = values / scale
    stored = scaled.round().to(torch.int8) if dtype == "int8" else scaled.half()
    return torch.cat(
        [stored, scale.flatten().view(stored.dtype).view(len(stored), _SCALE_BYTES // stored.element_size())], dim=1
    )


def unpack(rows: Tensor) -> Tensor:
    """Packed rows to float32."""
    width = rows.shape[1] - _SCALE_BYTES // rows.element_size()
    scale = rows[:, width:].flatten().clone().view(torch.float32)
    return rows[:, :width].float().mul_(scale[:, None])
