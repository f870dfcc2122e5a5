"""Lin et al. 2020, "GPS-Net: Graph Property Sensing Network for Scene Graph Generation"."""

import torch
from torch import Tensor, nn

from sgg.settings.sections import Section
from sgg.stats.pair_priors import FrequencyPrior
from sgg.trainer.interface.components import Head, HeadOutput
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import LabelLinear, Linear, fuse
from sgg.trainer.layers.relatedness import related_objects


class DirectionAwareMessages(nn.Module):
    """[objects, width] to the same, with what each hears from its pairs in both directions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.subject, self.object = Linear(width, width), Linear(width, width)
        self.score = Linear(width, 1, bias=False)
        self.value = Linear(width, width // 2)
        self.transform = nn.Sequential(
            Linear(width, width // 4), nn.LayerNorm(width // 4), nn.ReLU(True), Linear(width // 4, width)
        )

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> Tensor:
        scores = self.score(graph.at_subjects(self.subject(objects)) * graph.at_objects(self.object(objects)) * pairs)
        attention, values = graph.softmax_at(graph.subjects, scores), self.value(objects).relu()
        forwards = graph.sum_at(graph.subjects, attention * graph.at_objects(values))
        backwards = graph.sum_at(graph.objects, attention * graph.at_subjects(values))
        return (objects + self.transform(torch.cat([forwards, backwards], dim=1))).relu()


def focusing(priority: Tensor) -> Tensor:
    """The focal exponent of a node that this share of its image's related pairs touch."""
    return (-((1 - priority) ** 5) * priority.log()).clamp(max=2)


def node_priority_weights(logits: Tensor, graph: Graph) -> Tensor:
    """[objects]: the factors that turn the objects' cross-entropy into the node priority sensitive loss."""
    assert graph.targets is not None
    degrees = related_objects(graph).sum(2)
    priority = graph.packed(degrees / (degrees.sum(1, keepdim=True) / 2).clamp(min=1))
    right = logits.detach().float().softmax(1).gather(1, graph.targets.labels.clamp(min=0)[:, None])[:, 0]
    return (1 - right) ** focusing(priority)


class GpsNet(Head):
    class Settings(Section):
        """GPS-Net: direction-aware messages, a loss by each object's priority, and a softened, gated prior."""

        node_priority: bool = True
        """Outside PredCls, objects in many relations count more in the loss on labels."""
        gated_prior: bool = True
        """Add the class pair's softened prior to the logits, as far as the pair asks for it."""

    allows_padding = True

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        width, self.node_priority = setup.width, settings.node_priority
        self.messages = DirectionAwareMessages(width)
        self.label = LabelLinear(width, setup.classes) if setup.learns_labels else None
        self.subject, self.object, self.both, self.union = (Linear(width, width) for _ in range(4))
        self.norm = nn.LayerNorm(width)  # or the second fusion would square a square
        self.prior = FrequencyPrior(setup.priors) if settings.gated_prior else None
        self.gate = Linear(width, setup.predicates) if settings.gated_prior else None

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        nodes = self.messages(objects, pairs, graph)
        both = fuse(graph.at_subjects(self.subject(nodes)), graph.at_objects(self.object(nodes)))
        output = HeadOutput(fuse(self.both(self.norm(both)), self.union(pairs)), labels=graph.labels)
        if self.label:
            output.object_logits = self.label(nodes, graph.object_logits)
            output.labels = graph.decide(output.object_logits)
            if self.node_priority and graph.targets is not None:
                output.object_weights = node_priority_weights(output.object_logits, graph)
        if self.prior and self.gate:
            assert output.labels is not None
            softened = self.prior(graph.at_subjects(output.labels), graph.at_objects(output.labels)).log_softmax(1)
            output.offsets = self.gate(pairs).sigmoid() * softened
        return output
