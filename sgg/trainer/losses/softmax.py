"""Losses on the softmax over the background and the predicates."""

from typing import Annotated

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from sgg.settings.sections import Section
from sgg.trainer.interface.components import Loss
from sgg.trainer.interface.graph import IGNORED, Targets
from sgg.trainer.interface.setup import Setup


class CrossEntropy(Loss):
    """Against one of the pair's predicates, drawn anew at each step, as the toolkits train."""

    allows_padding = True

    def forward(self, logits: Tensor, targets: Targets) -> Tensor:
        return F.cross_entropy(logits, targets.predicates, ignore_index=IGNORED, reduction="none")


class MultiLabel(Loss):
    """Cross-entropy against all of the pair's predicates, which share the target equally."""

    allows_padding = True

    def forward(self, logits: Tensor, targets: Targets) -> Tensor:
        wanted = targets.all_predicates.float()
        return -(logits.log_softmax(1) * wanted).sum(1) / wanted.sum(1).clamp(min=1)


class Focal(CrossEntropy):
    """Lin et al. 2017, "Focal Loss for Dense Object Detection": pairs that are already right count less."""

    class Settings(Section):
        """The focal loss: cross-entropy times (1 - p) ** gamma."""

        gamma: Annotated[float, Field(ge=0)] = 2.0
        """0 gives the plain cross-entropy."""

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.gamma = settings.gamma

    def forward(self, logits: Tensor, targets: Targets) -> Tensor:
        entropy = super().forward(logits, targets)
        return (1 - (-entropy).exp()).clamp(min=1e-6) ** self.gamma * entropy  # a root has no slope at zero
