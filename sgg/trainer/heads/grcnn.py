"""Yang et al. 2018, "Graph R-CNN for Scene Graph Generation"."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg.settings.sections import Count, Section, TrainSettings
from sgg.trainer.interface.components import Head, HeadOutput
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.attention import Attention, check_heads
from sgg.trainer.layers.linear import LabelLinear, Linear, mlp
from sgg.trainer.layers.spatial import BOX_ENCODING, box_encoding


class RelationProposals(nn.Module):
    """RePN: a pair's relatedness is the dot product of a subject's and an object's code, of class and of box."""

    def __init__(self, classes: int, kept: int) -> None:
        super().__init__()
        self.kept = kept
        self.from_class = nn.ModuleList(mlp(classes, 64, 64) for _ in range(2))
        self.from_box = nn.ModuleList(mlp(BOX_ENCODING, 64, 64) for _ in range(2))

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        """[pairs] logits, and whether each pair is among its image's best."""
        encoding = box_encoding(graph.boxes, graph.sizes)
        subjects, objects = (
            graph.by_image(torch.cat([by_class(graph.probabilities), by_box(encoding)], dim=1))
            for by_class, by_box in zip(self.from_class, self.from_box, strict=True)
        )
        logits, most = graph.at_pairs((subjects @ objects.mT).float()), graph.filled.shape[1]
        there = graph.pair_matrices(graph.subjects != graph.objects) > 0
        offered = graph.pair_matrices(logits.detach()).masked_fill(~there, -math.inf)
        least = offered.flatten(1).topk(min(self.kept, most * most)).values[:, -1]
        return logits, logits >= least[graph.at_subjects(graph.image_of)]


class EdgeAttention(nn.Module):
    """A node's message from its edges of one role, with the node as the query."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key = Linear(width, width), Linear(width, width, bias=False)
        self.value = Linear(width, width)

    def forward(self, nodes: Tensor, edges: Tensor, index: Tensor, kept: Tensor | None, graph: Graph) -> Tensor:
        products = (self.query(nodes).index_select(0, index) * self.key(edges)).unflatten(1, (self.heads, -1))
        scores = products.sum(2).float() / math.sqrt(products.shape[2])
        if kept is not None:
            scores = scores.masked_fill(~kept[:, None], -math.inf)
        weights = graph.softmax_at(index, scores)
        values = self.value(edges).relu_().unflatten(1, (self.heads, -1))
        return graph.sum_at(index, (values * weights.to(values.dtype)[..., None]).flatten(1))


class GraphRcnn(Head):
    class Settings(Section):
        """Graph R-CNN: an attentional graph network on objects and pairs."""

        steps: Count = 2
        """Rounds of messages, with shared weights."""
        heads: Count = 4
        """Attention heads."""
        proposals: Count | None = None
        """The pairs of an image that its relation proposal network keeps (256 in the paper); null keeps all."""

    allows_padding = True

    @classmethod
    def complete(cls, settings: Settings, train: TrainSettings) -> Settings:
        check_heads(train.width, settings.heads, "train.grcnn.heads")
        return settings

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        width, self.steps, self.heads = setup.width, settings.steps, settings.heads
        self.proposals = RelationProposals(setup.classes, settings.proposals) if settings.proposals else None
        self.node_input, self.edge_input = mlp(width, width, width), mlp(width, width, width)
        self.among_nodes, self.attend = Linear(width, 3 * width), Attention(self.heads)
        self.to_subject, self.to_object = EdgeAttention(width, self.heads), EdgeAttention(width, self.heads)
        self.from_subject, self.from_object = Linear(width, width), Linear(width, width)
        self.label = LabelLinear(width, setup.classes) if setup.learns_labels else None

    def _node_message(self, nodes: Tensor, edges: Tensor, kept: Tensor | None, graph: Graph) -> Tensor:
        query, key, value = self.among_nodes(nodes).chunk(3, dim=1)
        message = self.attend(torch.cat([query, key, value.relu()], dim=1), graph)
        message = message + self.to_subject(nodes, edges, graph.subjects, kept, graph)
        return (message + self.to_object(nodes, edges, graph.objects, kept, graph)) / 3

    def _edge_message(self, nodes: Tensor, graph: Graph) -> Tensor:
        """An edge has one source in each role, so attention has nothing to choose."""
        subjects, objects = self.from_subject(nodes).relu() / 2, self.from_object(nodes).relu() / 2
        return graph.at_subjects(subjects) + graph.at_objects(objects)

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        kept, losses = None, {}
        if self.proposals:
            relatedness, kept = self.proposals(graph)
            if graph.targets is not None:
                related = (graph.targets.predicates > 0).float()
                errors = F.binary_cross_entropy_with_logits(relatedness, related, reduction="none")
                losses["proposal"] = graph.targets.mean(errors)
        nodes, edges = self.node_input(objects), self.edge_input(pairs)
        for step in range(self.steps):
            to_edges = self._edge_message(nodes, graph)
            if self.label or step < self.steps - 1:  # otherwise nothing reads the last nodes
                nodes = nodes + self._node_message(nodes, edges, kept, graph)
            edges = edges + to_edges
        logits = self.label(nodes.relu(), graph.object_logits) if self.label else None
        return HeadOutput(edges.relu(), losses, logits, pruned=None if kept is None else ~kept)
