"""LANDMARK's Language Context Module (Chang et al. 2023, Eq. 6 to 11)."""

import torch
from torch import Tensor

from sgg.settings.sections import Count, TrainSettings
from sgg.trainer.interface.components import Module, Trace
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.attention import AttentionSettings, ContextEncoder, check_heads
from sgg.trainer.layers.linear import Linear
from sgg.trainer.layers.spatial import BoxEmbedding, box_encoding


class LanguageContext(Module):
    class Settings(AttentionSettings):
        """LCM: a Transformer over an image's labels and boxes, added to its objects."""

        width: Count | None = None
        """null follows train.width; the paper has 512."""
        layers: Count = 4
        """Encoder layers."""

    allows_padding = True
    background = 1 / 3

    @classmethod
    def complete(cls, settings: Settings, train: TrainSettings) -> Settings:
        width = settings.width or train.width
        check_heads(width, settings.heads, "train.lcm.heads")
        return settings.model_copy(update={"width": width})

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        assert settings.width
        self.embedding, self.box = setup.label_table(), BoxEmbedding()
        self.token = Linear(self.embedding.embedding_dim + BoxEmbedding.WIDTH, settings.width)
        self.context = ContextEncoder(settings.width, settings.layers, settings)
        # Concatenating the context before a linear layer is adding its projection after it.
        self.project = Linear(settings.width, setup.width, bias=False)

    def refine_objects(self, objects: Tensor, graph: Graph, trace: Trace) -> Tensor:
        tokens = self.token(
            torch.cat([self.embedding(graph.labels), self.box(box_encoding(graph.boxes, graph.sizes))], 1)
        )
        return objects + self.project(self.context(tokens, graph))
