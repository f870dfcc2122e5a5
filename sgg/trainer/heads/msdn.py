"""Li et al. 2017, "Scene Graph Generation from Objects, Phrases and Region Captions", without the captions."""

import torch
from torch import Tensor

from sgg.settings.sections import Count, Section
from sgg.trainer.heads.bgnn import Step
from sgg.trainer.interface.components import Head, HeadOutput
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import LabelLinear, Linear


class Msdn(Head):
    """BGNN took its step from MSDN, and added the confidences. Here they are all 1."""

    class Settings(Section):
        """MSDN: gated messages between objects and pairs."""

        steps: Count = 2
        """Exchanges, with shared weights."""

    allows_padding = True

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        width, self.steps = setup.width, settings.steps
        self.node_input, self.edge_input = Linear(width, width), Linear(width, width)
        self.step = Step(width, updates_nodes=setup.learns_labels or self.steps > 1)
        self.label = LabelLinear(width, setup.classes) if setup.learns_labels else None

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        nodes, edges = self.node_input(objects).relu(), self.edge_input(pairs).relu()
        certain = torch.ones_like(edges[:, :1])
        for _ in range(self.steps):
            nodes, edges = self.step(nodes, edges, certain, certain, graph)
        return HeadOutput(edges.relu(), object_logits=self.label(nodes, graph.object_logits) if self.label else None)
