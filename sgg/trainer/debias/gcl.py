"""Group collaborative learning (Dong et al. 2022): classifiers on ever more predicates teach the later ones."""

from itertools import combinations
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from sgg.settings.sections import Section, Share
from sgg.trainer.interface.components import Debias, ModelOutput
from sgg.trainer.interface.graph import Targets
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import predicate_classifier

_LEAST_RATE, _OTHERS_WEIGHT, _NEVER = 0.01, 0.1, -1e4


def predicate_groups(counts: np.ndarray, ratio: float, floor: float) -> np.ndarray:
    """[predicates] counts, without the background, to each one's group, from 0 for the most frequent."""
    groups, group, first = np.zeros(len(counts), np.int64), 0, counts.max()
    for predicate in np.argsort(-counts, kind="stable"):
        if 0 < counts[predicate] < first / ratio >= floor * counts.sum():
            group, first = group + 1, counts[predicate]
        groups[predicate] = group
    return groups


class GroupCollaborativeLearning(Debias):
    """The model's own classifier is the last, which covers all predicates and alone predicts."""

    class Settings(Section):
        """Group collaborative learning: classifiers on balanced samples of ever more predicates, with distillation."""

        ratio: Annotated[float, Field(gt=1)] = 4.0
        """A group ends where a predicate is this many times rarer than its first."""
        floor: Share = 0.0005
        """No group ends at a smaller share of the relations than this."""

    loss_weights: ClassVar[dict[str, float]] = {"distillation": 1.0}
    needs_linear_classifier = True
    allows_padding = True
    covers: Tensor
    """[classifiers, predicates] bool."""
    rates: Tensor
    """[classifiers, predicates]: the chance of taking a related pair."""

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        counts = setup.priors.predicate_counts
        groups = predicate_groups(counts[1:], settings.ratio, settings.floor)
        covers = np.pad(groups, (1, 0)) <= np.arange(groups.max() + 1)[:, None]
        medians = np.array([np.median(counts[1:][own[1:] & (counts[1:] > 0)]) for own in covers])
        rates = np.where(covers, (medians[:, None] / counts.clip(min=1)).clip(_LEAST_RATE, 1), 1)
        self.register_buffer("covers", torch.tensor(covers), persistent=False)
        self.register_buffer("rates", torch.tensor(rates).float(), persistent=False)
        self.classifiers = nn.ModuleList(
            predicate_classifier(setup.pair_width, setup, setup.train.frequency_bias) for _ in covers[1:]
        )

    def draw(self, targets: Targets) -> Tensor:
        """[classifiers, pairs]: each pair's weight in the mean of each classifier's loss; 0 where it is not taken."""
        number, count = torch.rand_like(targets.weights), len(self.covers)
        assigned = (number * count).long() == torch.arange(count, device=number.device)[:, None]
        taken = torch.where(targets.predicates > 0, number <= self.rates[:, targets.predicates], assigned)
        weights = taken * targets.weights
        return weights / weights.sum(1, keepdim=True).clamp(min=1)

    def predicate_loss(self, output: ModelOutput) -> Tensor:
        targets = output.graph.targets
        assert targets is not None
        bias = 0 if output.bias is None else output.bias
        logits = torch.stack([*(own(output.pairs).float() + bias for own in self.classifiers), output.logits])
        predicates, shares = targets.predicates.clamp(min=0), self.draw(targets)
        known = self.covers[:, predicates]
        log_chances = logits.masked_fill(~self.covers[:, None], _NEVER).log_softmax(2)
        entropies = -log_chances.gather(2, (predicates * known)[..., None])[..., 0]  # an unknown one is background
        output.trace.losses["distillation"] = self.distillation(logits, known & (predicates > 0), shares)
        return targets.as_pair_losses((shares * entropies).sum(0))

    def distillation(self, logits: Tensor, known: Tensor, shares: Tensor) -> Tensor:
        """From [classifiers, pairs, predicates], with `known` true for a pair whose predicate the classifier has."""
        total = logits.new_zeros(())
        for earlier, later in combinations(range(len(logits)), 2):
            hidden = ~self.covers[earlier, 1:]
            teacher, student = (
                logits[own, :, 1:].masked_fill(hidden, _NEVER).log_softmax(1) for own in (earlier, later)
            )
            divergence = (teacher.exp() * (teacher - student)).sum(1)
            total = total + (shares[later] * torch.where(known[earlier], 1, _OTHERS_WEIGHT) * divergence).sum()
        return total
