"""Dropout that is cheap on a CPU, where torch's own takes longer to draw a mask than a layer takes to multiply."""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 2**16


class Dropout(nn.Dropout):
    def forward(self, rows: Tensor) -> Tensor:
        if rows.is_cuda or not (self.training and self.p):
            return super().forward(rows)
        # Four draws from each 64-bit word. Torch's generator gives the seed, so `torch.manual_seed` still decides.
        words = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-rows.numel() // 4))
        kept = words.view(np.uint16)[: rows.numel()] >= min(round(self.p * _LEVELS), _LEVELS - 1)
        return rows * torch.from_numpy(kept.view(np.uint8)).view(rows.shape).to(rows.dtype).div_(1 - self.p)
