"""How cached features enter a model, so that they do no harm with little data and are used in full with much."""

import math

import torch
from torch import Tensor, nn

from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import Linear
from sgg.trainer.layers.noise import Noise

_NOISE = 0.5
_HELD_OUT, _FIRST_GATE = 1 / 8, 0.3
"""With the least data: the share of the images that train a gate, and its starting value."""
_PACE = 5
"""A gate's logarithm moves this many times as fast as a weight."""


def feature_gain(dimensions: int) -> float:
    """Adam moves every weight alike, so without it a wide feature would outrun the other inputs."""
    return min(1, 8 / math.sqrt(dimensions))


def feature_noise(dimensions: int, setup: Setup) -> Noise:
    """Alike in all directions, it buries the many weak ones, by which a model would know each training image."""
    return Noise(dimensions, _NOISE * setup.noise / feature_gain(dimensions))


class FeatureLinear(Linear):
    """Starts at zero, so that a model begins as it would without features."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)

    def forward(self, rows: Tensor) -> Tensor:
        return super().forward(rows).mul_(feature_gain(self.in_features))


class FeatureGate(nn.Module):
    """One learned factor on a `FeatureLinear`'s output, which says how far that holds for images it has not seen.

    Features always lower the loss of the images that train their layer, so those cannot judge them. A fixed share of
    the training images trains the gate in place of that layer; all images train everything else.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.share = _HELD_OUT * setup.scarcity
        self.exponent = nn.Parameter(torch.tensor(setup.scarcity * math.log(_FIRST_GATE) / _PACE))

    def forward(self, rows: Tensor, image_ids: Tensor) -> Tensor:
        """[n, width], and the id of each row's image."""
        gate = (_PACE * self.exponent).exp()
        if not self.training:
            return rows * gate
        held_out = (image_ids * 2654435761 % 2**32 < self.share * 2**32)[:, None]  # Knuth's multiplicative hash
        for_gate, for_layer = (held_out * gate).to(rows.dtype), (~held_out * gate.detach()).to(rows.dtype)
        return torch.addcmul(rows * for_layer, rows.detach(), for_gate)
