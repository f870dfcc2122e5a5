"""After Wang et al. 2019, "Exploring Context and Visual Pattern of Relationship for Scene Graph Generation".

The cache has no features of intersections, so a region writes and reads one vector. See docs/papers.md.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg.settings.sections import Count, Section
from sgg.structures.boxes import overlap
from sgg.trainer.heads.imp import Gru, Imp
from sgg.trainer.interface.components import HeadOutput
from sgg.trainer.interface.graph import IGNORED, Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import Linear, mlp, predicate_classifier
from sgg.trainer.layers.spatial import centres

_CELLS = 16


def intersection_regions(first: Tensor, second: Tensor) -> Tensor:
    """[pairs, 4]: the intersection at 1.2 times its area; between disjoint boxes, the span from centre to centre."""
    low, high = first[:, :2].minimum(second[:, :2]), first[:, 2:].maximum(second[:, 2:])
    shared = overlap(first, second)
    middle, half = first[:, :2].maximum(second[:, :2]) + shared / 2, shared * 1.2**0.5 / 2
    grown = torch.cat([(middle - half).maximum(low), (middle + half).minimum(high)], dim=1)
    between = torch.cat([centres(first).minimum(centres(second)), centres(first).maximum(centres(second))], dim=1)
    span = torch.where((shared <= 0).repeat(1, 2), between, torch.cat([low, high], dim=1))
    return torch.where((shared > 0).all(1, keepdim=True), grown, span)


def coverage(regions: Tensor, filled: Tensor) -> Tensor:
    """[images, n, 4] as shares of the image to [images, n, cells]: 1 for each cell that a region touches."""
    edges = torch.arange(_CELLS, device=regions.device) / _CELLS
    columns, rows = ((regions[..., 2:, None] >= edges) & (regions[..., :2, None] < edges + 1 / _CELLS)).unbind(2)
    return ((rows & filled[..., None])[..., None] & columns[..., None, :]).flatten(2).float()


class SpatialMemory(nn.Module):
    """A map over each image, [images, cells, channels], which regions write to and read from."""

    def __init__(self, width: int, classes: int, channels: int) -> None:
        super().__init__()
        self.start = nn.Parameter(0.1 * torch.randn(1, _CELLS**2, channels))
        self.from_state, self.from_scores = Linear(width, channels), Linear(classes, channels, bias=False)
        self.gru = Gru(channels)
        self.convolutions = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(3))
        self.output = mlp(channels, width, width)
        self.mix = nn.Parameter(torch.zeros(width))

    def encode(self, states: Tensor, scores: Tensor) -> Tensor:
        return (self.from_state(states) + self.from_scores(scores)).relu()

    def write(self, memory: Tensor, inputs: Tensor, covered: Tensor) -> Tensor:
        """[images, n, channels] inputs. Where regions overlap, their changes are averaged."""
        inputs = self.gru.from_input(inputs)
        crops = _crops(memory, covered).to(inputs.dtype)
        return memory + covered.mT @ (self.gru(inputs, crops) - crops) / covered.sum(1)[..., None].clamp(min=1)

    def read(self, memory: Tensor, covered: Tensor) -> Tensor:
        """[images, n, channels]."""
        first, second, third = self.convolutions
        maps = first(memory.unflatten(1, (_CELLS, _CELLS)).permute(0, 3, 1, 2)).relu()
        return _crops((maps + third(second(maps).relu())).relu().flatten(2).mT, covered)

    def mixed(self, states: Tensor, read: Tensor) -> Tensor:
        return states + self.mix.sigmoid().to(states.dtype) * (self.output(read) - states)


def _crops(memory: Tensor, covered: Tensor) -> Tensor:
    return covered @ memory / covered.sum(2, keepdim=True).clamp(min=1)


class Mem(Imp):
    class Settings(Section):
        """After Wang et al.: iterative message passing, with a spatial memory of objects and one of relations."""

        rounds: Count = 2
        """Rounds that use the memories, after a first one without."""
        channels: Count = 16
        """The depth of each memory."""

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(Imp.Settings(iterations=settings.rounds), setup)
        self.objects = SpatialMemory(setup.width, setup.classes, settings.channels)
        self.relations = SpatialMemory(setup.width, setup.predicates, settings.channels)
        self.predicate = predicate_classifier(setup.width, setup)

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        boxes = graph.boxes / graph.sizes.repeat(1, 2)
        regions = intersection_regions(graph.at_subjects(boxes), graph.at_objects(boxes))
        by_objects = coverage(graph.by_image(boxes), graph.filled)
        by_pairs = coverage(graph.pairs_by_image(regions), graph.pairs_filled)
        of_objects: Tensor = self.objects.start
        of_relations: Tensor = self.relations.start
        losses = []

        nodes, edges = self.exchange(*self.first_states(objects, pairs), graph)
        for iteration in range(self.iterations):
            logits = self.predicate(edges).float()
            if graph.targets is not None:
                errors = F.cross_entropy(logits, graph.targets.predicates, ignore_index=IGNORED, reduction="none")
                losses.append(graph.targets.mean(errors))
            written = graph.by_image(self.objects.encode(nodes, graph.probabilities))
            of_objects = self.objects.write(of_objects, written, by_objects)
            written = graph.pairs_by_image(self.relations.encode(edges, logits.softmax(1)))
            of_relations = self.relations.write(of_relations, written, by_pairs)
            nodes = self.objects.mixed(nodes, graph.packed(self.objects.read(of_objects, by_objects)))
            edges = self.relations.mixed(edges, graph.packed_pairs(self.relations.read(of_relations, by_pairs)))
            nodes, edges = self.exchange(nodes, edges, graph, last=iteration == self.iterations - 1)
        object_logits = self.label(nodes, graph.object_logits) if self.label else None
        return HeadOutput(edges, {"rounds": torch.stack(losses).sum()} if losses else {}, object_logits)
