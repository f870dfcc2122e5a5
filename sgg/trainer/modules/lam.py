"""LANDMARK's Language Attention Module (Chang et al. 2023, Eq. 2 to 5)."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg.settings.sections import Count, Section
from sgg.trainer.interface.components import Module, Trace
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import Linear

_SIDE = 5
"""Two 3 x 3 convolutions take a matrix of this side to one cell."""


class LanguageAttention(Module):
    class Settings(Section):
        """LAM: the two labels choose the channels of the union feature."""

        width: Count = 256
        """Channels between its two convolutions."""
        activation: Literal["relu", "sigmoid"] = "relu"
        """The gate's last step: relu as in the reference, or twice a sigmoid."""

    needs_photos = True
    allows_padding = True
    background = 1 / 3

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        assert setup.features
        self.rectified = settings.activation == "relu"
        self.subject_embedding, self.object_embedding = setup.label_table(), setup.label_table()
        # On so small a matrix, a convolution is a linear layer on its patches.
        self.first = Linear(9, settings.width, bias=False)
        self.first_norm = nn.LayerNorm(9 * settings.width)
        self.second = Linear(9 * settings.width, setup.features.channels)

    def channel_gates(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """Two [n] of classes to [n, channels]. Pooling an outer product is the outer product of the pooled vectors."""
        rows, columns = _pooled(self.subject_embedding.weight), _pooled(self.object_embedding.weight)
        matrix = rows.index_select(0, subjects)[:, :, None] * columns.index_select(0, objects)[:, None]
        patches = matrix.unfold(1, 3, 1).unfold(2, 3, 1).reshape(-1, 9, 9)
        hidden = self.first_norm(self.first(patches).flatten(1)).relu_()
        # In place of a second norm. The gate starts near 1 and moves slowly, since a shut channel learns no more.
        gates = self.second(hidden) / math.sqrt(hidden.shape[1])
        return (1 + gates).relu_() if self.rectified else 2 * gates.sigmoid()

    def gate(self, graph: Graph, trace: Trace) -> Tensor:
        subjects, objects = graph.at_subjects(graph.labels), graph.at_objects(graph.labels)
        if subjects.is_cuda or torch.compiler.is_exporting():  # neither can wait to learn the distinct class pairs
            return self.channel_gates(subjects, objects)
        classes = self.subject_embedding.num_embeddings
        distinct, pair_of = torch.unique(subjects * classes + objects, return_inverse=True)
        distinct = F.pad(distinct, (0, -len(distinct) % 128))  # few shapes, as for the batch itself
        return self.channel_gates(distinct // classes, distinct % classes).index_select(0, pair_of)


def _pooled(embeddings: Tensor) -> Tensor:
    """[classes, 5]: the means of five windows, scaled back to the variance of single values."""
    return F.adaptive_avg_pool1d(embeddings, _SIDE) * math.sqrt(embeddings.shape[1] / _SIDE)
