"""The additive attention that He et al. 2020 use twice: Eq. 1 with 3, and Eq. 8 with 9."""

import math

import torch
from torch import Tensor, nn

from sgg.trainer.layers.linear import Linear


class AdditiveAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.affinity = Linear(width, 1)
        # Every row starts open: a ReLU that is shut for all of them would never get a gradient.
        nn.init.zeros_(self.affinity.weight)
        nn.init.constant_(self.affinity.bias, 0.5)

    def forward(self, rows: Tensor, extra: Tensor) -> Tensor:
        """Both [n, width]."""
        # Scaled, or a few Adam steps on weights that all move one way would shut the gate for good.
        return torch.addcmul(rows, self.affinity((rows + extra) / math.sqrt(rows.shape[1])).relu(), extra)
