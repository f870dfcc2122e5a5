"""The frequency baseline of Zellers et al. 2018, "Neural Motifs": the bias alone."""

from torch import Tensor

from sgg.settings.sections import Section
from sgg.trainer.interface.components import Head, HeadOutput
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup


class Freq(Head):
    learned = False
    classifies = True
    allows_padding = True

    def __init__(self, settings: Section, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.pair_width = setup.predicates

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        return HeadOutput(graph.boxes.new_zeros(pairs.shape[0], self.pair_width))
