"""Loss reweighting: rare predicates weigh more in the cross-entropy."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from sgg.settings.sections import Section
from sgg.trainer.interface.components import Debias, Trace
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup


class Reweighting(Debias):
    class Settings(Section):
        """Weigh each predicate's loss by its rarity."""

        power: Annotated[float, Field(ge=0, le=2)] = 0.5
        """A predicate weighs frequency ** -power."""

    allows_padding = True
    weights: Tensor

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        counts = torch.tensor(setup.priors.subject_counts).sum(0)[1:].float()
        weights = counts.clamp(min=1) ** -settings.power
        # Related pairs weigh 1 on average, so their balance with the background stays.
        weights *= counts.sum() / (weights * counts).sum()
        self.register_buffer("weights", torch.cat([torch.ones(1), weights]), persistent=False)

    def pair_weights(self, logits: Tensor, graph: Graph, trace: Trace) -> Tensor:
        assert graph.targets
        return self.weights[graph.targets.predicates]
