"""The long-tail feature calibration of He et al. 2020 (Eq. 10)."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from sgg.settings.sections import Section
from sgg.trainer.interface.components import Module, Trace
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.modules.coarse import CoarseClassifier


class Calibration(Module):
    class Settings(Section):
        """Scale each pair's vector by a coarse classifier's confidence."""

        alpha: Annotated[float, Field(gt=0)] = 10.0
        """The constant of Eq. 10."""
        background: bool = False
        """Whether confidence in the background counts; it is near 1 for most pairs."""

    allows_padding = True
    background = 1 / 3

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.alpha, self.first = settings.alpha, 0 if settings.background else 1
        self.coarse = setup.shared(CoarseClassifier)

    def refine_pairs(self, pairs: Tensor, graph: Graph, trace: Trace) -> Tensor:
        confidence = self.coarse(pairs, graph, trace)[:, self.first :].amax(1, keepdim=True)
        return (self.alpha * confidence).to(pairs.dtype) * pairs
