"""Dong et al. 2022, "Stacked Hybrid-Attention and Group Collaborative Learning for Unbiased Scene Graph Generation"."""

import torch
from torch import Tensor, nn

from sgg.settings.sections import TrainSettings
from sgg.trainer.interface.components import Head, HeadOutput
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.attention import AttentionSettings, EncoderLayer, TwoContextSettings, check_heads
from sgg.trainer.layers.linear import LabelLinear, Linear, PairLinear


class HybridLayer(nn.Module):
    """Each of two [objects, width] streams attends to itself and to the other."""

    def __init__(self, width: int, settings: AttentionSettings) -> None:
        super().__init__()
        self.visual, self.visual_from_text, self.text, self.text_from_visual = (
            EncoderLayer(width, settings) for _ in range(4)
        )

    def forward(self, visual: Tensor, text: Tensor, graph: Graph) -> tuple[Tensor, Tensor]:
        return (
            self.visual(visual, graph) + self.visual_from_text(visual, graph, text),
            self.text(text, graph) + self.text_from_visual(text, graph, visual),
        )


class HybridEncoder(nn.Module):
    def __init__(self, setup: Setup, layers: int, settings: AttentionSettings) -> None:
        super().__init__()
        self.embedding = setup.label_table()
        self.text = Linear(self.embedding.embedding_dim, setup.width)
        self.layers = nn.ModuleList(HybridLayer(setup.width, settings) for _ in range(layers))
        self.norm = nn.LayerNorm(setup.width)

    def forward(self, visual: Tensor, words: Tensor, graph: Graph) -> Tensor:
        text = self.text(words)
        for layer in self.layers:
            visual, text = layer(visual, text, graph)
        return self.norm(visual + text)


class Sha(Head):
    class Settings(TwoContextSettings):
        """Stacked hybrid attention: the Transformer head with one stream for the looks and one for the labels."""

    allows_padding = True
    background = 1 / 3

    @classmethod
    def complete(cls, settings: Settings, train: TrainSettings) -> Settings:
        check_heads(train.width, settings.heads, "train.sha.heads")
        return settings

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        width = setup.width
        self.object_context = HybridEncoder(setup, settings.object_layers, settings)
        self.label = LabelLinear(width, setup.classes) if setup.learns_labels else None
        self.edge_input = Linear(2 * width, width)
        self.edge_context = HybridEncoder(setup, settings.edge_layers, settings)
        self.gated, self.direct = PairLinear(width, width), PairLinear(width, width)

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        context = self.object_context(objects, graph.probabilities @ self.object_context.embedding.weight, graph)
        logits = self.label(context, graph.object_logits) if self.label else None
        labels = graph.labels if logits is None else graph.decide(logits)
        visual = self.edge_input(torch.cat([objects, context], dim=1))
        edges = self.edge_context(visual, self.edge_context.embedding(labels), graph)
        pairs = torch.addcmul(self.direct(edges, graph), self.gated(edges, graph), pairs)
        return HeadOutput(pairs, object_logits=logits, labels=labels)
