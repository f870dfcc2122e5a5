"""The baseline of He et al. 2020, "Learning from the Scene and Borrowing from the Rich" (Eq. 4)."""

import torch
from torch import Tensor, nn

from sgg.settings.sections import Count, Section
from sgg.trainer.interface.components import Head, HeadOutput
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import Linear
from sgg.trainer.layers.spatial import corners_within, pixels


class Product(Head):
    class Settings(Section):
        """He et al.'s baseline: subject x union x object, beside their relative position."""

        spatial_width: Count = 256
        """The width of the relative spatial feature."""

    allows_padding = True
    background = 1 / 3

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.subject = Linear(setup.width, setup.width)
        self.object = Linear(setup.width, setup.width)
        for role in (self.subject, self.object):
            nn.init.ones_(role.bias)  # a product of factors near zero would pass no gradient
        self.norm = nn.LayerNorm(setup.width)
        nn.init.constant_(self.norm.weight, 0.1)  # or the product soon saturates its tanh
        self.spatial = nn.Sequential(Linear(5, settings.spatial_width), nn.ReLU(True))
        self.pair_width = setup.width + settings.spatial_width

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        product = graph.at_subjects(self.subject(objects)) * self.norm(pairs) * graph.at_objects(self.object(objects))
        first, second = graph.at_subjects(graph.boxes), graph.at_objects(graph.boxes)
        # Both ratios are unbounded, so they are compressed.
        spatial = torch.cat(
            [corners_within(second, first).asinh(), (pixels(second) / pixels(first)).log()[:, None]], dim=1
        )
        return HeadOutput(torch.cat([product.tanh(), self.spatial(spatial)], dim=1))
