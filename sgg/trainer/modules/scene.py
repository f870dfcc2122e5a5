"""The scene-object interaction of He et al. 2020 (Eq. 1 to 3)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg.settings.sections import Section
from sgg.trainer.interface.components import Module, Trace
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.features import feature_noise
from sgg.trainer.layers.linear import Linear
from sgg.trainer.modules.additive import AdditiveAttention


class SceneInteraction(Module):
    class Settings(Section):
        """Each object takes as much of the whole image's feature as it asks for."""

        beta: float = 0.5
        """A class weighs frequency ** -beta in the scene's multi-label loss; 0 weighs all alike."""

    needs_photos = True
    allows_padding = True
    background = 1 / 3
    class_weights: Tensor

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        assert setup.features
        self.noise = feature_noise(setup.features.union, setup)
        self.scene = nn.Sequential(Linear(setup.features.union, setup.width), nn.ReLU())
        self.attention = AdditiveAttention(setup.width)
        self.classifier = Linear(setup.width, setup.classes - 1)
        weights = torch.tensor(setup.priors.class_counts[1:]).clamp(min=1).float() ** -settings.beta
        self.register_buffer("class_weights", weights / weights.mean(), persistent=False)

    def refine_objects(self, objects: Tensor, graph: Graph, trace: Trace) -> Tensor:
        scenes = self.scene(self.noise(graph.scenes))
        if graph.targets is not None:
            logits, present = self.classifier(scenes).float(), graph.targets.present[:, 1:]
            trace.losses["scene"] = F.binary_cross_entropy_with_logits(logits, present, self.class_weights)
        return self.attention(objects, scenes.index_select(0, graph.image_of))
