"""Yu et al. 2021, "CogTree: Cognition Tree Loss for Unbiased Scene Graph Generation"."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sgg.settings.sections import Dropout, Section
from sgg.trainer.interface.components import Debias, ModelOutput
from sgg.trainer.interface.setup import Setup, TrainingData


def find_concepts(confusion: np.ndarray) -> np.ndarray:
    """From [annotated, predicted] counts, the concept that each predicate is most often taken for.

    A concept is a predicate that is mostly taken for itself, as another one is too. With none, each stands alone.
    """
    own, mostly = np.arange(len(confusion)), confusion.argmax(1)
    concepts = np.unique(mostly[(mostly != own) & (mostly[mostly] == mostly) & confusion.any(1)])
    if not len(concepts):
        return own
    concepts = concepts[np.argsort(-confusion.sum(0)[concepts], kind="stable")]  # a tie goes to the largest
    return np.where(np.isin(own, concepts), own, concepts[confusion[:, concepts].argmax(1)])


def tree_paths(concepts: np.ndarray) -> list[list[tuple[int, ...]]]:
    """For each predicate, the nodes from the root to its leaf, each as the predicates below it."""
    paths = []
    for own, concept in enumerate(concepts.tolist()):
        members = tuple(np.flatnonzero(concepts == concept).tolist())
        others = [] if own == concept else [tuple(member for member in members if member != concept)]
        paths.append(list(dict.fromkeys([members, *others, (own,)])))
    return paths


class CogTree(Debias):
    class Settings(Section):
        """CogTree: a class-balanced loss, and one down a tree of the predicates that a plain model confuses."""

        beta: Dropout = 0.999
        """A predicate with n relations weighs (1 - beta) / (1 - beta ** n)."""

    loss_weights: ClassVar[dict[str, float]] = {"tree": 1.0}
    needs_teacher = True
    allows_padding = True
    weights: Tensor
    averaging: Tensor
    """[predicates - 1, nodes]: a node's logit is the mean of its leaves'."""
    parents: Tensor
    """[nodes]; -1 below the root."""
    paths: Tensor
    """[predicates - 1, 3] nodes."""
    path_weights: Tensor
    """The same shape; 0 past the end of a path."""

    @classmethod
    def compute_statistics(cls, settings: Settings, data: TrainingData) -> Mapping[str, np.ndarray]:
        confusion = np.zeros((len(data.scenes.vocabulary.predicates) - 1,) * 2, np.int64)
        for taught in data.teacher():
            chances = taught.probabilities[taught.relation_rows, 1:]
            cells = data.scenes.relations[taught.relations, 2] - 1, chances.argmax(1)
            np.add.at(confusion, cells, chances.any(1))  # a pair that the teacher pruned says nothing
        return {"concepts": find_concepts(confusion)}

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        counts = setup.priors.predicate_counts
        weights = (1 - settings.beta) / (1 - settings.beta ** np.where(counts > 0, counts, counts.max()))
        paths = tree_paths(setup.statistics["concepts"])
        nodes = {node: number for number, node in enumerate(dict.fromkeys(node for path in paths for node in path))}
        averaging, parents = np.zeros((setup.predicates - 1, len(nodes))), np.zeros(len(nodes), np.int64)
        steps, shares = np.zeros((len(paths), 3), np.int64), np.zeros((len(paths), 3))
        for predicate, path in enumerate(paths):
            steps[predicate, : len(path)] = numbers = [nodes[node] for node in path]
            shares[predicate, : len(path)] = 1 / len(path)
            averaging[predicate, numbers] = [1 / len(node) for node in path]
            parents[numbers] = [-1, *numbers[:-1]]
        node_weights = weights[1:] @ averaging
        node_weights *= (np.bincount(parents + 1) / np.bincount(parents + 1, node_weights).clip(min=1e-30))[parents + 1]
        for name, values in (
            ("weights", weights),
            ("averaging", averaging),
            ("path_weights", shares * node_weights[steps]),
        ):
            self.register_buffer(name, torch.tensor(values).float(), persistent=False)
        self.register_buffer("parents", torch.tensor(parents), persistent=False)
        self.register_buffer("paths", torch.tensor(steps), persistent=False)

    def predicate_loss(self, output: ModelOutput) -> Tensor:
        targets = output.graph.targets
        assert targets is not None
        predicates = targets.predicates.clamp(min=0)
        output.trace.losses["tree"] = targets.related_mean(self.tree_loss(output.logits[:, 1:], predicates - 1))
        weights = self.weights[predicates] * targets.weights
        entropies = F.cross_entropy(output.logits, predicates, reduction="none")
        return targets.as_pair_losses(entropies * weights / weights.sum().clamp(min=1e-30))

    def tree_loss(self, logits: Tensor, predicates: Tensor) -> Tensor:
        """[pairs], without the background: the weighted cross-entropy among siblings, as a mean along the path."""
        with torch.autocast(logits.device.type, enabled=False):
            nodes, path = logits @ self.averaging, self.paths[predicates]
        among_siblings = nodes[:, None].masked_fill(self.parents != self.parents[path][..., None], -math.inf)
        return (self.path_weights[predicates] * (among_siblings.logsumexp(2) - nodes.gather(1, path))).sum(1)
