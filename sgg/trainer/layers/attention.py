"""Attention within each image, and a Transformer encoder over its objects."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg.errors import UserError
from sgg.runtime.devices import FastPath
from sgg.settings import sections
from sgg.settings.sections import Count, Section
from sgg.trainer.interface.graph import Layout
from sgg.trainer.layers.linear import Linear

_MOST_PACKED = 384
"""Objects in a batch up to which attention over all of them, whose cost grows with their square, is the faster."""


class AttentionSettings(Section):
    heads: Count = 8
    """Attention heads."""
    dropout: sections.Dropout = 0.1
    """Dropout on each sub-layer's output."""
    norm_first: bool = True
    """Normalise before each sub-layer, as LANDMARK's equations do; false normalises after it, as the toolkits do."""


class TwoContextSettings(AttentionSettings):
    object_layers: Count = 4
    """Layers of the object context."""
    edge_layers: Count = 2
    """Layers of the edge context."""


def check_heads(width: int, heads: int, setting: str) -> None:
    if width % heads:
        raise UserError(f"{setting} is {heads}, which does not divide the width of {width}")


def _attend(query: Tensor, key: Tensor, value: Tensor, filled: Tensor, heads: int) -> Tensor:
    """On [images, rows, width], with the keys' padding mask.

    It is written out: on a CPU, torch's fused kernel takes several times as long on matrices this small.
    """
    query, key, value = (own.unflatten(2, (heads, -1)).transpose(1, 2) for own in (query, key, value))
    visible = filled | ~filled[:, :1]  # an image with no key would give a softmax over nothing
    scores = (query / math.sqrt(key.shape[3])) @ key.mT
    scores = scores + scores.new_zeros(visible.shape).masked_fill(~visible, -math.inf)[:, None, None]
    return (scores.softmax(3) @ value).transpose(1, 2).flatten(2)


class CrossAttention(nn.Module):
    """From [images, rows, width] to [images, keys, width] with their padding mask. With no key, nothing is heard."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key_value, self.merge = Linear(width, width), Linear(width, 2 * width), Linear(width, width)

    def forward(self, rows: Tensor, keys: Tensor, filled: Tensor) -> Tensor:
        key, value = self.key_value(keys).chunk(2, dim=2)
        attended = _attend(self.query(rows), key, value, filled, self.heads)
        return self.merge(attended * filled.any(1)[:, None, None])


class Attention(nn.Module, FastPath):
    """Multi-head attention among the objects of each image."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, projected: Tensor, graph: Layout) -> Tensor:
        """[objects, 3 * width] queries, keys and values to [objects, width]."""
        if self.fast and projected.is_cpu and projected.requires_grad and len(projected) <= _MOST_PACKED:
            return self._packed(projected, graph)
        query, key, value = graph.by_image(projected).chunk(3, dim=2)
        return graph.packed(_attend(query, key, value, graph.filled, self.heads))

    def _packed(self, projected: Tensor, graph: Layout) -> Tensor:
        """One masked matrix for each head, which costs a third as much as a tiny one for each head and image."""
        query, key, value = projected.unflatten(1, (3, self.heads, -1)).permute(1, 2, 0, 3)
        visible = (graph.image_of[:, None] == graph.image_of) & graph.real
        mask = (visible.to(query.dtype) - 1) * 1e30  # finite, since a padded row may see nothing
        scores = torch.baddbmm(mask, query, key.mT, alpha=1 / math.sqrt(key.shape[2]))
        return (scores.softmax(2) @ value).transpose(0, 1).flatten(1)


class EncoderLayer(nn.Module):
    """LANDMARK Eq. 8 to 11, or with `norm_first` off, the original order."""

    def __init__(self, width: int, settings: AttentionSettings) -> None:
        super().__init__()
        self.attend, self.norm_first = Attention(settings.heads), settings.norm_first
        self.project = Linear(width, 3 * width)
        self.merge = Linear(width, width)
        self.feed_forward = nn.Sequential(Linear(width, 4 * width), nn.ReLU(True), Linear(4 * width, width))
        self.attention_norm = nn.LayerNorm(width)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(settings.dropout)

    def _attention(self, rows: Tensor, keys: Tensor | None, graph: Layout) -> Tensor:
        if keys is None:
            projected = self.project(rows)
        else:
            weights, biases = (own.tensor_split([rows.shape[1]]) for own in (self.project.weight, self.project.bias))
            projected = torch.cat(list(map(F.linear, (rows, keys), weights, biases)), dim=1)
        return self.dropout(self.merge(self.attend(projected, graph)))

    def forward(self, rows: Tensor, graph: Layout, keys: Tensor | None = None) -> Tensor:
        """[objects, width] to the same. They attend to themselves, or to `keys` of that shape."""
        if self.norm_first:
            keys = None if keys is None else self.attention_norm(keys)
            rows = rows + self._attention(self.attention_norm(rows), keys, graph)
            return rows + self.dropout(self.feed_forward(self.feed_forward_norm(rows)))
        rows = self.attention_norm(rows + self._attention(rows, keys, graph))
        return self.feed_forward_norm(rows + self.dropout(self.feed_forward(rows)))


class ContextEncoder(nn.Module):
    def __init__(self, width: int, layers: int, settings: AttentionSettings) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(width, settings) for _ in range(layers))
        self.norm = nn.LayerNorm(width) if settings.norm_first else nn.Identity()

    def forward(self, rows: Tensor, graph: Layout) -> Tensor:
        """[objects, width] to the same."""
        for layer in self.layers:
            rows = layer(rows, graph)
        return self.norm(rows)
