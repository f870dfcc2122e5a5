"""After Qi et al. 2019, "Attentive Relational Networks for Mapping Images to Scene Graphs".

It has no published code, and this head was not checked against the paper's text. See docs/papers.md.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg.settings.sections import Count, Section, TrainSettings
from sgg.structures.boxes import iou
from sgg.trainer.interface.components import Head, HeadOutput
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.attention import check_heads
from sgg.trainer.layers.linear import LabelLinear, Linear, PairLinear
from sgg.trainer.layers.spatial import centres


def neighbours(graph: Graph) -> Tensor:
    """[images, objects, objects] bool: one box is inside the other, they overlap by half, or their centres are near."""
    boxes, sizes = graph.by_image(graph.boxes), graph.by_image(graph.sizes)
    first, second = boxes[:, :, None], boxes[:, None]
    inside = ((first[..., :2] >= second[..., :2]) & (first[..., 2:] <= second[..., 2:])).all(3)
    near = (centres(first) - centres(second)).norm(dim=3) < sizes.norm(dim=2, keepdim=True) / 2
    return (inside | inside.mT | (iou(first, second) > 0.5) | near) & graph.filled[:, None]


class GraphAttention(nn.Module):
    """Additive attention over each object's neighbours (Velickovic et al. 2018): [objects, width] to the same."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.value = heads, Linear(width, width)
        self.vectors = nn.Parameter(torch.randn(2, heads, 1, width // heads) * (heads / width) ** 0.5)

    def forward(self, nodes: Tensor, graph: Graph) -> Tensor:
        values = graph.by_image(self.value(nodes)).unflatten(2, (self.heads, -1)).transpose(1, 2)
        own, other = ((values * vector).sum(3) for vector in self.vectors.unbind())
        scores = F.leaky_relu(own[..., None] + other[:, :, None], 0.2).masked_fill(~neighbours(graph)[:, None], -1e30)
        return F.elu(graph.packed((scores.softmax(3) @ values).transpose(1, 2)).flatten(1))


class Gsm(Head):
    class Settings(Section):
        """After Qi et al.: a translation between subject and object, and graph self-attention for the whole scene."""

        heads: Count = 8
        """Attention heads."""

    loss_weights: ClassVar[dict[str, float]] = {"translation": 0.01}
    allows_padding = True
    background = 1 / 3

    @classmethod
    def complete(cls, settings: Settings, train: TrainSettings) -> Settings:
        check_heads(train.width, settings.heads, "train.gsm.heads")
        return settings

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        width, self.embedding = setup.width, setup.label_table()
        self.subject, self.object = (Linear(width + self.embedding.embedding_dim, width) for _ in range(2))
        self.predicate = Linear(width, width)
        self.attention = GraphAttention(width, settings.heads)
        self.label = LabelLinear(width, setup.classes) if setup.learns_labels else None
        self.pair_width = 2 * width
        # One layer on [subject; predicate; object; graph], in three parts.
        self.from_ends, self.from_predicate = PairLinear(width, 2 * width), Linear(width, 2 * width, bias=False)
        self.from_graph = nn.Sequential(nn.LayerNorm(width), Linear(width, 2 * width, bias=False))

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        nodes = self.attention(objects, graph)
        logits = self.label(nodes, graph.object_logits) if self.label else None
        labels = graph.labels if logits is None else graph.decide(logits)
        entities = torch.cat([objects, self.embedding(labels)], dim=1)
        as_subject, predicates, as_object = self.subject(entities), self.predicate(pairs), self.object(entities)
        losses = {}
        if graph.targets is not None:
            errors = (graph.at_objects(as_object) - graph.at_subjects(as_subject) - predicates).float().square().sum(1)
            losses["translation"] = graph.targets.related_mean(errors)
        scenes = self.from_graph(graph.sum_by_image(nodes)).index_select(0, graph.at_subjects(graph.image_of))
        hidden = self.from_ends(as_subject, graph, as_object) + self.from_predicate(predicates) + scenes
        return HeadOutput(hidden.relu(), losses, logits, labels)
