"""Li et al. 2021, "Bipartite Graph Network with Adaptive Message Passing for Unbiased Scene Graph Generation"."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg.settings.sections import Count, Section, Share
from sgg.trainer.interface.components import Head, HeadOutput
from sgg.trainer.interface.graph import Graph, Targets
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import Linear, PairLinear
from sgg.trainer.layers.spatial import BoxEmbedding, box_encoding

_LEAST_CONFIDENCE = 0.06
_LEAST_OBJECT_SCORE = 0.03


class Confidence(nn.Module):
    """Relationship confidence estimation: a logit for each predicate, and one for there being any."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        width = setup.width
        self.embedding, self.box = setup.label_table(), BoxEmbedding()
        self.visual = Linear(width, width)
        self.subject_object = PairLinear(self.embedding.embedding_dim + BoxEmbedding.WIDTH, width)
        self.predicates = nn.Sequential(
            *(nn.LayerNorm(2 * width), nn.ReLU(True), Linear(2 * width, width)),
            *(nn.LayerNorm(width), nn.ReLU(True), Linear(width, setup.predicates - 1)),
        )
        self.related = Linear(setup.predicates - 1, 1)
        nn.init.constant_(self.related.bias, -1.5)  # starts the gate on its slope, where it has a gradient

    def forward(self, edges: Tensor, graph: Graph) -> tuple[Tensor, Tensor]:
        own = [self.box(box_encoding(graph.boxes, graph.sizes)), graph.probabilities @ self.embedding.weight]
        inputs = [self.visual(edges.detach().relu()), self.subject_object(torch.cat(own, dim=1).relu(), graph)]
        predicates = self.predicates(torch.cat(inputs, dim=1))
        return predicates.float(), self.related(predicates).float()


def _focal(logits: Tensor, labels: Tensor) -> Tensor:
    entropy = F.binary_cross_entropy_with_logits(logits, labels.float(), reduction="none")
    return (0.2 * (1 - (-entropy).exp()) ** 2 * entropy).sum(1)


def confidence_loss(predicates: Tensor, related: Tensor, targets: Targets) -> Tensor:
    wanted = targets.predicates[:, None]
    binary = (_focal(related, wanted > 0) * targets.weights).sum()
    multi = targets.mean(_focal(predicates, wanted == torch.arange(1, predicates.shape[1] + 1, device=wanted.device)))
    return (0.8 * binary + 0.2 * multi) / ((wanted > 0).sum() + 1)


class Gate(nn.Sequential):
    """[pairs, 1]: how much of the source the target takes."""

    def __init__(self, width: int) -> None:
        super().__init__(nn.LayerNorm(2 * width), nn.ReLU(True), Linear(2 * width, width // 4), nn.Sigmoid())

    def forward(self, both: Tensor) -> Tensor:
        return super().forward(both).mean(1, keepdim=True)


class Update(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.message, self.own = Linear(width, width), Linear(width, width, bias=False)

    def forward(self, message: Tensor, state: Tensor) -> Tensor:
        return self.message(message.relu()) + self.own(state.relu())


class Step(nn.Module):
    """One exchange between nodes and edges, both from the old states. The last one has no nodes to update."""

    def __init__(self, width: int, updates_nodes: bool) -> None:
        super().__init__()
        self.edge_gates = nn.ModuleList(Gate(width) for _ in range(2))
        self.edge_update = Update(width)
        self.node_gates = nn.ModuleList(Gate(width) for _ in range(2 * updates_nodes))
        self.node_update = Update(width) if updates_nodes else None

    def forward(
        self, nodes: Tensor, edges: Tensor, gamma: Tensor, trusted: Tensor, graph: Graph
    ) -> tuple[Tensor, Tensor]:
        """`gamma` is [pairs, 1] confidences. `trusted` is 1 for the edges that may change, and 0 for the others."""
        edge_messages, node_messages = [], []
        for role, index in enumerate((graph.subjects, graph.objects)):
            neighbours = nodes.index_select(0, index)
            both = torch.cat([neighbours, edges], dim=1)
            edge_messages.append(self.edge_gates[role](both) / 2 * neighbours)
            if self.node_update:  # a node averages over its confident edges of each role
                weights = (gamma * self.node_gates[role](both)).to(edges.dtype)
                degree = graph.sum_at(index, gamma > 1e-4).clamp(min=1)
                node_messages.append(graph.sum_at(index, weights * edges) / (2 * degree))
        if self.node_update:
            nodes = nodes + self.node_update(torch.add(*node_messages), nodes)
        return nodes, edges + trusted * self.edge_update(torch.add(*edge_messages), edges)


class Bgnn(Head):
    class Settings(Section):
        """BGNN: message passing that each pair's estimated confidence gates."""

        rounds: Count = 3
        """Confidence estimates, each followed by message passing from the start."""
        steps: Count = 3
        """Exchanges in a round."""
        warmup: Share = 0.4
        """The share of the first epoch in which only the confidence and the classifier learn."""

    allows_padding = True

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        width = setup.width
        self.warmup = int(settings.warmup * setup.epoch_steps)
        self.node_input, self.edge_input = Linear(width, width), Linear(width, width)
        self.confidences = nn.ModuleList(Confidence(setup) for _ in range(settings.rounds))
        self.steps = nn.ModuleList(Step(width, step < settings.steps - 1) for step in range(settings.steps))
        self.slope = nn.Parameter(torch.tensor(3.12))

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        sure = graph.probabilities.gather(1, graph.labels[:, None]) > _LEAST_OBJECT_SCORE
        trusted = graph.at_subjects(sure) & graph.at_objects(sure)
        if graph.targets is not None:
            trusted = trusted & (graph.targets.step >= self.warmup)
        start = self.node_input(objects).relu(), self.edge_input(pairs).relu()
        edges, losses = pairs, []
        for confidence in self.confidences:
            predicates, related = confidence(edges, graph)
            if graph.targets is not None:
                losses.append(confidence_loss(predicates, related, graph.targets))
            gamma = (self.slope * (related.sigmoid() - _LEAST_CONFIDENCE)).clamp(0, 1)
            # The next round detaches these edges, so only the last round needs a gradient.
            with torch.set_grad_enabled(torch.is_grad_enabled() and confidence is self.confidences[-1]):
                nodes, edges = start
                for step in self.steps:
                    nodes, edges = step(nodes, edges, gamma, trusted.to(edges.dtype), graph)
        return HeadOutput(edges, {"confidence": torch.stack(losses).sum()} if losses else {})
