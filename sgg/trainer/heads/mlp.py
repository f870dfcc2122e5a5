"""sgg's own head: one hidden layer on each pair.

On VRD, no published head measurably beats it, and with no context it needs only a third of the background.
"""

from torch import Tensor

from sgg.settings.sections import Count, Section
from sgg.trainer.interface.components import Head, HeadOutput
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import Linear


class Mlp(Head):
    """[pairs, width] to [pairs, expansion * width]."""

    class Settings(Section):
        """The default head: one hidden layer on each pair."""

        expansion: Count = 2
        """The layer's width, as a multiple of train.width."""

    allows_padding = True
    background = 1 / 3

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.pair_width = settings.expansion * setup.width
        self.hidden = Linear(setup.width, self.pair_width)

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        return HeadOutput(self.hidden(pairs).relu_())
