"""Gaussian noise on a model's inputs, which keeps it from learning a small dataset by heart."""

import torch
from torch import Tensor, nn

_POOL = 1024


class Noise(nn.Module):
    """In training, adds to each row one from a fixed pool: drawing fresh numbers takes longer than the next layer."""

    pool: Tensor

    def __init__(self, width: int, spread: float) -> None:
        super().__init__()
        pool = torch.randn(_POOL if spread else 0, width, generator=torch.Generator().manual_seed(0))
        self.register_buffer("pool", spread * (pool - pool.mean(0)), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        """[n, width]."""
        if not (self.training and len(self.pool)):
            return rows
        return self.pool.index_select(0, torch.randint(_POOL, [len(rows)], device=rows.device)).add_(rows)
