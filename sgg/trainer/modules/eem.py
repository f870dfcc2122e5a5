"""LANDMARK's Experience Estimation Module (Chang et al. 2023, Eq. 12 to 17)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sgg.settings.sections import Count, Section, Share, TrainSettings
from sgg.stats.pair_priors import JointPrior
from sgg.structures.boxes import iou
from sgg.trainer.interface.components import Module, Trace
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import Linear, PairLinear
from sgg.trainer.layers.spatial import BOX_ENCODING, box_encoding, centres


class ExperienceEstimation(Module):
    class Settings(Section):
        """EEM: an offset on the logits, from the two labels and boxes, that learns the joint prior."""

        mu: Share | None = 0.7
        """The joint prior's share in its target (Eq. 16); null follows the paper: 0.7, or 0.3 with train.debias."""
        width: Count | None = None
        """null follows train.width; the paper's code has 1024."""

    allows_padding = True
    background = 1 / 3

    @classmethod
    def complete(cls, settings: Settings, train: TrainSettings) -> Settings:
        mu = (0.3 if train.debias else 0.7) if settings.mu is None else settings.mu
        return settings.model_copy(update={"mu": mu, "width": settings.width or train.width})

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        assert settings.width and settings.mu is not None
        width, self.mu = settings.width, settings.mu
        self.subject_embedding, self.object_embedding = setup.label_table(), setup.label_table()
        self.subject = Linear(self.subject_embedding.embedding_dim, width)
        self.object = Linear(self.object_embedding.embedding_dim, width)
        self.position = Linear(2 * BOX_ENCODING + 2, width)
        # One layer on [subject; object; position], by block.
        self.subject_object, self.from_position = PairLinear(width, width), Linear(width, width, bias=False)
        self.estimate = Linear(width, setup.predicates)
        self.joint = JointPrior(setup.priors)

    def offset(self, graph: Graph, trace: Trace) -> Tensor:
        subjects = self.subject(graph.probabilities @ self.subject_embedding.weight).relu()
        objects = self.object(graph.probabilities @ self.object_embedding.weight).relu()
        position = self.position(pair_position(graph)).relu_()
        hidden = F.leaky_relu_(self.subject_object(subjects, graph, objects) + self.from_position(position), 0.2)
        estimate = F.leaky_relu(self.estimate(hidden), 0.2).float()
        if graph.targets is not None:
            errors = (estimate - self.distribution_label(graph, graph.targets.predicates)).square().mean(1)
            trace.losses["experience"] = graph.targets.mean(errors)
        return estimate

    def distribution_label(self, graph: Graph, predicates: Tensor) -> Tensor:
        """Eq. 15 and 16. An unrelated pair has no predicate to mix in."""
        joint = self.joint(graph.at_subjects(graph.labels), graph.at_objects(graph.labels))
        one_hot = predicates[:, None] == torch.arange(joint.shape[1], device=joint.device)
        return torch.where(predicates[:, None] > 0, self.mu * joint + (1 - self.mu) * one_hot, joint)


def pair_position(graph: Graph) -> Tensor:
    """[pairs, 20]: both boxes, their IoU and the distance of their centres."""
    encoding, centre = box_encoding(graph.boxes, graph.sizes), centres(graph.boxes) / graph.sizes
    overlap = iou(graph.at_subjects(graph.boxes), graph.at_objects(graph.boxes))
    distance = (graph.at_subjects(centre) - graph.at_objects(centre)).norm(dim=1)
    return torch.cat([graph.at_subjects(encoding), graph.at_objects(encoding), overlap[:, None], distance[:, None]], 1)
