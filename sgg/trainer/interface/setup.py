"""What a component may know before training starts."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import nn

from sgg.cache.features import FeatureShape
from sgg.errors import UserError
from sgg.settings.sections import TrainSettings
from sgg.stats.priors import Priors
from sgg.structures.scenes import Scenes

Shared = TypeVar("Shared", bound=nn.Module)

_FEW_RELATIONS, _NEGLIGIBLE = 5000, 0.15


class TeacherScores(NamedTuple):
    """A teacher's probabilities for every ordered pair of one training image."""

    pairs: np.ndarray
    """[pairs, 3]: the image's place in `data.scenes`, subject and object."""
    probabilities: np.ndarray
    """[pairs, predicates]."""
    relations: np.ndarray
    """The rows of `data.scenes.relations` that it has."""
    relation_rows: np.ndarray
    """The row of `pairs` for each of those."""


@dataclass(frozen=True)
class TrainingData:
    """The training split, and nothing of the others."""

    scenes: Scenes
    image_ids: np.ndarray
    """[images]: each one's line in `data/scenes.jsonl`, from 0."""
    priors: Priors
    folder: Path
    """Where the paths of `Component.data_files` start."""
    teacher: Callable[[], Iterator[TeacherScores]]
    """For a method that `needs_teacher`. A study first checks its rows with an untrained one, on a few images."""


@dataclass(frozen=True)
class Setup:
    """What a component is built from. It is the same in training and when the run is loaded."""

    train: TrainSettings
    priors: Priors
    """Its marginals count the relations as the sampler gives them."""
    features: FeatureShape | None
    """None with no images."""
    epoch_steps: int
    folder: Path = Path()
    """Where the paths of `Component.data_files` start."""
    statistics: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What this component's `compute_statistics` returned."""
    pair_width: int = 0
    """For all but the head: the width of the head's pair vectors."""
    _shared: dict[Any, Any] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return self.train.width

    @property
    def classes(self) -> int:
        """With the background, as is `predicates`."""
        return len(self.priors.vocabulary.classes)

    @property
    def predicates(self) -> int:
        return len(self.priors.vocabulary.predicates)

    @property
    def scarcity(self) -> float:
        """1 for a small training split. As a prior's weight does, it fades as the split grows."""
        return min(1, math.sqrt(_FEW_RELATIONS / self.priors.predicate_counts[1:].sum()))

    @property
    def noise(self) -> float:
        """The strength of the noise on inputs."""
        return self.train.noise * self.scarcity if self.scarcity > _NEGLIGIBLE else 0.0

    @property
    def learns_labels(self) -> bool:
        """Whether a head's object logits would be used. With no features, a correction only harms a detector's."""
        seeing = self.features is not None and not self.features.blank
        return seeing and not self.train.task.gives_labels and self.train.labels == "learned"

    def label_table(self) -> nn.Embedding:
        """A trainable copy of the classes' word embeddings, less the mean that they share."""
        return _embedding(self.priors.label_vectors)

    def predicate_table(self) -> nn.Embedding:
        """The same for the predicates. Row 0, the background's, is noise."""
        if self.priors.predicate_vectors is None:
            raise UserError("priors/ has no word embeddings of the predicates; run `sgg stats`")
        return _embedding(self.priors.predicate_vectors)

    def shared(self, build: Callable[["Setup"], Shared]) -> Shared:
        """The model's one instance of a layer that several components use."""
        if build not in self._shared:
            self._shared[build] = build(self)
        return self._shared[build]


def _embedding(vectors: np.ndarray) -> nn.Embedding:
    table = torch.tensor(vectors)
    table[1:] -= table[1:].mean(0)
    return nn.Embedding.from_pretrained(table, freeze=False)
