"""The coarse classifier of He et al. 2020 (Eq. 6), which knowledge transfer and calibration share."""

import torch.nn.functional as F
from torch import Tensor, nn

from sgg.trainer.interface.components import Trace
from sgg.trainer.interface.graph import IGNORED, Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import Linear


class CoarseClassifier(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.linear = Linear(setup.pair_width, setup.predicates)

    def forward(self, pairs: Tensor, graph: Graph, trace: Trace) -> Tensor:
        """[pairs, predicates] probabilities, of the vectors that the first caller in a pass gives."""
        if self not in trace.shared:
            logits = self.linear(pairs).float()
            trace.shared[self] = logits.softmax(1)
            if graph.targets is not None:
                losses = F.cross_entropy(logits, graph.targets.predicates, ignore_index=IGNORED, reduction="none")
                trace.losses["coarse"] = graph.targets.mean(losses)
        return trace.shared[self]
