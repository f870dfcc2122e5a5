"""LANDMARK's Experience Estimation Module (Chang et al. 2023, Eq. 12 to 17)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg.settings.sections import Count, Section, Share, TrainSettings
from sgg.stats.priors import normalised
from sgg.trainer.interface.components import Module, Setup, Trace
from sgg.trainer.interface.graph import Graph
from sgg.trainer.layers.linear import PairLinear
from sgg.trainer.layers.spatial import BOX_ENCODING, box_encoding, centres, iou


class ExperienceEstimation(Module):
    class Settings(Section):
        """EEM: an offset on the logits, from the two labels and boxes, that learns the joint prior."""

        mu: Share | None = 0.7
        """The joint prior's share in its target (Eq. 16); null follows the paper: 0.7, or 0.3 with train.debias."""
        width: Count | None = None
        """null follows train.width; the paper's code has 1024."""

    allows_padding = True
    subject_marginals: Tensor
    object_marginals: Tensor

    @classmethod
    def complete(cls, settings: Settings, train: TrainSettings) -> Settings:
        mu = (0.3 if train.debias else 0.7) if settings.mu is None else settings.mu
        return settings.model_copy(update={"mu": mu, "width": settings.width or train.width})

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        assert settings.width and settings.mu is not None
        width, self.mu = settings.width, settings.mu
        self.subject_words, self.object_words = setup.label_table(), setup.label_table()
        self.subject = nn.Linear(self.subject_words.embedding_dim, width)
        self.object = nn.Linear(self.object_words.embedding_dim, width)
        self.position = nn.Linear(2 * BOX_ENCODING + 2, width)
        # One layer on [subject; object; position], by block.
        self.from_ends, self.from_position = PairLinear(width, width), nn.Linear(width, width, bias=False)
        self.estimate = nn.Linear(width, setup.predicates)
        for role, counts in (("subject", setup.priors.subject_counts), ("object", setup.priors.object_counts)):
            self.register_buffer(f"{role}_marginals", torch.tensor(normalised(counts)).float(), persistent=False)

    def offset(self, graph: Graph, trace: Trace) -> Tensor:
        subjects = self.subject(graph.probabilities @ self.subject_words.weight).relu()
        objects = self.object(graph.probabilities @ self.object_words.weight).relu()
        position = self.position(pair_position(graph)).relu_()
        hidden = F.leaky_relu_(self.from_ends(subjects, graph, objects) + self.from_position(position), 0.2)
        estimate = F.leaky_relu(self.estimate(hidden), 0.2).float()
        if graph.targets is not None:
            errors = (estimate - self.distribution_label(graph, graph.targets.predicates)).square().mean(1)
            trace.losses["experience"] = graph.targets.mean(errors)
        return estimate

    def distribution_label(self, graph: Graph, predicates: Tensor) -> Tensor:
        """Eq. 15 and 16. An unrelated pair has no predicate to mix in."""
        joint = graph.at_subjects(self.subject_marginals[graph.labels])
        joint = F.normalize(joint * graph.at_objects(self.object_marginals[graph.labels]), p=1, dim=1, eps=1e-30)
        one_hot = predicates[:, None] == torch.arange(joint.shape[1], device=joint.device)
        return torch.where(predicates[:, None] > 0, self.mu * joint + (1 - self.mu) * one_hot, joint)


def pair_position(graph: Graph) -> Tensor:
    """[pairs, 20]: both boxes, their IoU and the distance of their centres."""
    numbers, centre = box_encoding(graph.boxes, graph.sizes), centres(graph.boxes) / graph.sizes
    overlap = iou(graph.at_subjects(graph.boxes), graph.at_objects(graph.boxes))
    distance = (graph.at_subjects(centre) - graph.at_objects(centre)).norm(dim=1)
    return torch.cat([graph.at_subjects(numbers), graph.at_objects(numbers), overlap[:, None], distance[:, None]], 1)
