"""The long-tail knowledge transfer of He et al. 2020 (Eq. 5 to 9)."""

import math
from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from sgg.settings.sections import Count, Section
from sgg.trainer.interface.components import Module, Trace
from sgg.trainer.interface.graph import IGNORED, Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.modules.additive import AdditiveAttention
from sgg.trainer.modules.coarse import CoarseClassifier

_MOST_IMAGES = 4096
"""Starting the codewords runs the head on each image of the sample, so a larger sample is thinned."""


class KnowledgeTransfer(Module):
    class Settings(Section):
        """Each pair borrows from one codeword for each predicate, as far as a coarse classifier believes in it."""

        start: Literal["kmeans", "means", "noise"] = "kmeans"
        """Codewords start at the means of the clusters of `sgg stats`, at those of the predicates, or as noise."""
        margin: Annotated[float, Field(gt=0)] | None = None
        """M of Eq. 5; null takes the median distance to a wrong codeword at the start."""
        warmup: Annotated[float, Field(ge=0, lt=1)] = 0.5
        """The share of the first epoch before the codewords start."""
        pairs: Count = 128
        """The pairs of a step that enter Eq. 5: related ones first, then others at random."""

    loss_weights: ClassVar[dict[str, float]] = {"codeword": 0.01}
    allows_padding = True
    margin: Tensor
    started: Tensor

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.settings, self.priors = settings, setup.priors
        self.first_step = int(settings.warmup * setup.epoch_steps)
        self.coarse = setup.shared(CoarseClassifier)
        self.attention = AdditiveAttention(setup.pair_width)
        self.codewords = nn.Parameter(torch.zeros(setup.predicates, setup.pair_width))
        self.register_buffer("margin", torch.zeros(()))
        self.register_buffer("started", torch.zeros(()))

    @torch.no_grad()
    def before_step(self, step: int, probe: Callable[[np.ndarray], Tensor]) -> None:
        """Clusters of cached features say which pairs belong together; their means are taken in the head's space."""
        if step != self.first_step:
            return
        stride = math.ceil(len(np.unique(self.priors.sample[:, 0])) / _MOST_IMAGES)
        sample, clusters = self.priors.sample[::stride], self.priors.clusters[::stride]
        vectors = probe(sample[:, :3])
        predicates = torch.tensor(sample[:, 3], device=vectors.device)
        noise = torch.randn_like(self.codewords) * vectors.std(0, correction=0)
        if self.settings.start == "noise":
            self.codewords.copy_(vectors.mean(0) + noise)
        else:
            members = predicates.new_tensor(clusters) if self.settings.start == "kmeans" else predicates
            counts = members.bincount(minlength=len(noise))[:, None]
            means = torch.zeros_like(noise).index_add_(0, members, vectors) / counts.clamp(min=1)
            self.codewords.copy_(torch.where(counts > 0, means, vectors.mean(0) + 0.1 * noise))
        wrong = predicates[:, None] != torch.arange(len(noise), device=vectors.device)
        self.margin.fill_(self.settings.margin or torch.cdist(vectors, self.codewords, p=1)[wrong].median())
        self.started.fill_(1)

    def refine_pairs(self, pairs: Tensor, graph: Graph, trace: Trace) -> Tensor:
        if graph.targets is not None:
            trace.losses["codeword"] = self.started * self._codeword_loss(pairs, graph.targets.predicates)
        # Detached, so that Eq. 5 alone says what a codeword is. Until they start, the codewords are zero.
        hallucinated = self.coarse(pairs, graph, trace) @ self.codewords.detach()
        return self.attention(pairs, hallucinated)

    def _codeword_loss(self, pairs: Tensor, predicates: Tensor) -> Tensor:
        """Eq. 5. L1 distances have no matrix product, so on all pairs they would cost more than the head."""
        priority = predicates.sign() + torch.rand(len(predicates), device=pairs.device)
        rows = priority.topk(min(self.settings.pairs, len(priority))).indices
        predicates = predicates[rows]
        distances = torch.cdist(pairs.index_select(0, rows).float(), self.codewords, p=1)
        own = predicates[:, None] == torch.arange(len(self.codewords), device=pairs.device)
        losses = torch.where(own, distances, (self.margin - distances).relu()).sum(1)
        return (losses * (predicates != IGNORED)).sum() / (predicates != IGNORED).sum().clamp(min=1)
