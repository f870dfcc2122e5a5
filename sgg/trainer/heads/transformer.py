"""The Transformer head of Tang's Scene-Graph-Benchmark: Neural Motifs with attention for its two LSTMs."""

import torch
from torch import Tensor

from sgg.settings.sections import TrainSettings
from sgg.trainer.interface.components import Head, HeadOutput
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.attention import ContextEncoder, TwoContextSettings, check_heads
from sgg.trainer.layers.linear import LabelLinear, Linear, PairLinear


class Transformer(Head):
    class Settings(TwoContextSettings):
        """Attention over an image's objects, for their labels and then for their relations."""

    allows_padding = True
    background = 1 / 3

    @classmethod
    def complete(cls, settings: Settings, train: TrainSettings) -> Settings:
        check_heads(train.width, settings.heads, "train.transformer.heads")
        return settings

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        width = setup.width
        self.object_context = ContextEncoder(width, settings.object_layers, settings)
        self.label = LabelLinear(width, setup.classes) if setup.learns_labels else None
        self.embedding = setup.label_table()
        self.edge_input = Linear(2 * width + self.embedding.embedding_dim, width)
        self.edge_context = ContextEncoder(width, settings.edge_layers, settings)
        self.gated = PairLinear(width, width)
        self.direct = PairLinear(width, width)

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        context = self.object_context(objects, graph)
        logits = self.label(context, graph.object_logits) if self.label else None
        labels = graph.labels if logits is None else graph.decide(logits)
        edges = self.edge_context(self.edge_input(torch.cat([objects, context, self.embedding(labels)], dim=1)), graph)
        pairs = torch.addcmul(self.direct(edges, graph), self.gated(edges, graph), pairs)
        return HeadOutput(pairs, object_logits=logits, labels=labels)
