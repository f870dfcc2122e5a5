"""Zhang et al. 2017, "Visual Translation Embedding Network for Visual Relation Detection"."""

import torch
from torch import Tensor, nn

from sgg.settings.sections import Section
from sgg.trainer.interface.components import Head, HeadOutput
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import Linear
from sgg.trainer.layers.spatial import SPATIAL_FEATURES, spatial_features


class VTransE(Head):
    """[objects, width] to [pairs, 2 * width] translations, followed by the pairs' own vectors."""

    class Settings(Section):
        """VTransE: a predicate is the translation between its subject and its object."""

        pure: bool = False
        """true is the paper's translation alone, without the toolkits' spatial gate and union feature."""

    allows_padding = True
    background = 1 / 3

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        width, self.pure = setup.width, settings.pure
        self.hidden = Linear(width, width)
        self.subject, self.object = Linear(width, 2 * width), Linear(width, 2 * width, bias=False)
        self.pair_width = (2 if self.pure else 3) * width
        if not self.pure:
            self.spatial = nn.Sequential(
                Linear(SPATIAL_FEATURES, width), nn.ReLU(True), Linear(width, 2 * width), nn.ReLU(True)
            )

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        hidden = self.hidden(objects).relu()
        translation = graph.at_subjects(self.subject(hidden)) - graph.at_objects(self.object(hidden))
        if self.pure:
            return HeadOutput(translation)
        boxes = graph.at_subjects(graph.boxes), graph.at_objects(graph.boxes)
        gate = self.spatial(spatial_features(*boxes, graph.at_subjects(graph.sizes)))
        return HeadOutput(torch.cat([translation * gate, pairs], dim=1))
