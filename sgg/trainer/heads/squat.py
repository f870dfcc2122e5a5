"""Jung et al. 2023, "Devil's on the Edges: Selective Quad Attention for Scene Graph Generation"."""

import math
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from sgg.settings import sections
from sgg.settings.sections import Count, Section, Share, TrainSettings
from sgg.trainer.interface.components import Head, HeadOutput
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.attention import CrossAttention, check_heads
from sgg.trainer.layers.linear import LabelLinear, Linear, mlp
from sgg.trainer.layers.relatedness import relatedness_loss


class EdgeScorer(nn.Module):
    """[pairs, width] to [pairs] logits of being related, from the edge and the mean of its image's edges."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.input = nn.Sequential(nn.LayerNorm(width), Linear(width, 64), nn.GELU())
        self.output = nn.Sequential(Linear(64, 32), nn.GELU(), Linear(32, 16), nn.GELU(), Linear(16, 1))

    def forward(self, edges: Tensor, graph: Graph) -> Tensor:
        own, shared = self.input(edges).chunk(2, dim=1)
        means = (
            graph.sum_by_image(graph.sum_at(graph.subjects, shared)) / graph.pair_offsets.diff().clamp(min=1)[:, None]
        )
        context = graph.at_subjects(means.index_select(0, graph.image_of))
        return self.output(torch.cat([own, context], dim=1))[:, 0].float()


class Selection(NamedTuple):
    """Each image's best edges."""

    rows: Tensor
    """[images, most selected]: rows of pairs."""
    filled: Tensor

    @classmethod
    def best(cls, scores: Tensor, share: float, most: int, graph: Graph) -> "Selection":
        ranked = graph.pairs_by_image(scores.detach()).masked_fill(~graph.pairs_filled, -math.inf)
        places = ranked.argsort(dim=1, descending=True, stable=True)[
            :, : min(most, math.ceil(share * graph.most_pairs))
        ]
        counts = graph.pair_offsets.diff()[:, None]
        wanted = (share * counts).floor().clamp(min=1).minimum(counts)
        filled = torch.arange(places.shape[1], device=places.device) < wanted
        return cls((graph.pair_offsets[:-1, None] + places) * filled, filled)

    def take(self, edges: Tensor) -> Tensor:
        """[pairs, width] to [images, most selected, width]."""
        return edges.index_select(0, self.rows.flatten()).unflatten(0, self.rows.shape)

    def put(self, selected: Tensor, edges: Tensor) -> Tensor:
        """The edges, with these in place of the selected ones."""
        changes = (selected - self.take(edges)) * self.filled[..., None]
        return edges.index_add(0, self.rows.flatten(), changes.flatten(0, 1))


class Half(nn.Module):
    """What a layer does to the edges, or to the nodes: two of its four attentions, after one among themselves."""

    def __init__(self, width: int, heads: int, dropout: float, updated: bool = True) -> None:
        super().__init__()
        self.among, self.dropout = CrossAttention(width, heads), nn.Dropout(dropout)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3 if updated else 1))
        if updated:
            self.to_edges, self.to_nodes = CrossAttention(width, heads), CrossAttention(width, heads)
            self.feed_forward = mlp(width, width // 2, width)

    def attend_within(self, rows: Tensor, filled: Tensor) -> Tensor:
        return self.norms[0](rows + self.dropout(self.among(rows, rows, filled)))

    def forward(self, rows: Tensor, edges: tuple[Tensor, Tensor], nodes: tuple[Tensor, Tensor]) -> Tensor:
        """The keys come with their padding masks."""
        rows = self.norms[1](rows + self.dropout(self.to_edges(rows, *edges) + self.to_nodes(rows, *nodes)))
        return self.norms[2](rows + self.dropout(self.feed_forward(rows)))


class Squat(Head):
    class Settings(Section):
        """SQUAT: attention between the objects and those pairs that look related."""

        layers: Count = 3
        """Layers of quad attention."""
        heads: Count = 4
        """Attention heads."""
        dropout: sections.Dropout = 0.1
        """Dropout on each sub-layer's output."""
        rho: Annotated[float, Field(gt=0, le=1)] = 0.7
        """The share of an image's pairs that are updated."""
        beta: Annotated[float, Field(gt=0, le=1)] = 0.7
        """The share that are attended to."""
        most_edges: Count = 64
        """The most pairs of an image in either share. Attention grows with their square."""
        warmup: Share = 0.2
        """The share of the first epoch in which attention is left out, while the selection learns."""

    allows_padding = True

    @classmethod
    def complete(cls, settings: Settings, train: TrainSettings) -> Settings:
        check_heads(train.width, settings.heads, "train.squat.heads")
        return settings

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.settings, self.warmup = settings, int(settings.warmup * setup.epoch_steps)
        shape, layers = (setup.width, settings.heads, settings.dropout), range(settings.layers)
        self.scorers = nn.ModuleList(EdgeScorer(setup.width) for _ in range(3))
        self.edge_layers = nn.ModuleList(Half(*shape) for _ in layers)
        # In PredCls, nothing reads the last nodes.
        self.node_layers = nn.ModuleList(Half(*shape, setup.learns_labels or own < layers[-1]) for own in layers)
        self.label = LabelLinear(setup.width, setup.classes) if setup.learns_labels else None

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        settings, pairs = self.settings, pairs.float()
        scores = [scorer(graph.factual[1] if graph.factual else pairs, graph) for scorer in self.scorers]
        queries, for_edges, for_nodes = (
            Selection.best(own, share, settings.most_edges, graph)
            for own, share in zip(scores, (settings.rho, settings.beta, settings.beta), strict=True)
        )
        losses = {}
        if graph.targets is not None:
            losses["selection"] = torch.stack([relatedness_loss(own, graph) for own in scores]).mean()
        edges, nodes = queries.take(pairs), graph.by_image(objects)
        for on_edges, on_nodes in zip(self.edge_layers, self.node_layers, strict=True):
            assert isinstance(on_edges, Half) and isinstance(on_nodes, Half)
            edges, nodes = on_edges.attend_within(edges, queries.filled), on_nodes.attend_within(nodes, graph.filled)
            every_edge, node_keys = queries.put(edges, pairs), (nodes, graph.filled)
            edges = on_edges(edges, (for_edges.take(every_edge), for_edges.filled), node_keys)
            if self.label or on_nodes is not self.node_layers[-1]:
                nodes = on_nodes(nodes, (for_nodes.take(every_edge), for_nodes.filled), node_keys)
        if graph.targets is not None:
            queries = queries._replace(filled=queries.filled & (graph.targets.step >= self.warmup))
        logits = self.label(graph.packed(nodes), graph.object_logits) if self.label else None
        return HeadOutput(queries.put(edges, pairs), losses, logits)
