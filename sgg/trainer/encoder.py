"""From whatever the cache has (features, label vectors, geometry) to object and pair vectors."""

import torch
from torch import Tensor, nn

from sgg.trainer.components import Setup
from sgg.trainer.dropout import Dropout
from sgg.trainer.ends import EndsLinear
from sgg.trainer.geometry import PAIR_NUMBERS, BoxEmbedding, box_numbers, pair_numbers
from sgg.trainer.graph import Graph


class Encoder(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        width, features = setup.width, setup.features
        self.words = setup.label_table()
        self.box = BoxEmbedding()
        inputs = self.words.embedding_dim + BoxEmbedding.WIDTH + (features.roi if features else 0)
        self.object = nn.Sequential(nn.Linear(inputs, width), nn.LayerNorm(width), Dropout(setup.train.dropout))
        self.ends = EndsLinear(width, width)
        self.placement = nn.Sequential(nn.Linear(PAIR_NUMBERS, 128), nn.ReLU(True), nn.Linear(128, width))
        self.union = nn.Linear(features.union, width, bias=False) if features else None

    def objects(self, roi: Tensor | None, graph: Graph) -> Tensor:
        """[objects, width]."""
        inputs = [graph.probabilities @ self.words.weight, self.box(box_numbers(graph.boxes, graph.sizes))]
        return self.object(torch.cat(inputs if roi is None else [*inputs, roi], dim=1))

    def pairs(
        self, objects: Tensor, unions: Tensor | None, union_of: Tensor | None, gate: Tensor | None, graph: Graph
    ) -> Tensor:
        """[pairs, width]. A union is the same in both directions; the ends and their placement tell them apart."""
        numbers = pair_numbers(
            graph.at_subjects(graph.boxes), graph.at_objects(graph.boxes), graph.at_subjects(graph.sizes)
        )
        pairs = self.ends(objects, graph).add_(self.placement(numbers))
        if self.union is None or unions is None or union_of is None:
            return pairs.relu_()
        unions = unions.to(pairs.dtype)
        if gate is None:
            return pairs.add_(self.union(unions).index_select(0, union_of)).relu_()
        cells = unions.index_select(0, union_of).unflatten(1, (-1, gate.shape[1]))
        return pairs.add_(self.union((cells * gate.to(cells.dtype)[:, None]).flatten(1))).relu_()
