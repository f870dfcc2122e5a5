"""The interface of heads, modules and debiasing methods. The built-in ones use nothing else."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from sgg.cache.features import FeatureShape
from sgg.settings.sections import Section, TrainSettings
from sgg.stats.priors import Priors
from sgg.trainer.interface.graph import Graph

Shared = TypeVar("Shared", bound=nn.Module)


@dataclass(frozen=True)
class Setup:
    """What a component may know when it is built."""

    train: TrainSettings
    priors: Priors
    """Its marginals count the relations as the sampler gives them."""
    features: FeatureShape | None
    """None with no photos."""
    epoch_steps: int
    pair_width: int = 0
    """For modules and debiasing methods: the width of the head's pair vectors."""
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
    def learns_labels(self) -> bool:
        """Whether a head's object logits would be used."""
        return self.train.task != "predcls" and self.train.labels == "learned"

    def label_table(self) -> nn.Embedding:
        """A trainable copy of the label vectors, less the mean that the classes share."""
        vectors = torch.tensor(self.priors.label_vectors)
        vectors[1:] -= vectors[1:].mean(0)
        return nn.Embedding.from_pretrained(vectors, freeze=False)

    def shared(self, build: Callable[["Setup"], Shared]) -> Shared:
        """The model's one instance of a layer that several components use."""
        if build not in self._shared:
            self._shared[build] = build(self)
        return self._shared[build]


@dataclass
class Trace:
    """What one forward pass collects."""

    losses: dict[str, Tensor] = field(default_factory=dict)
    shared: dict[nn.Module, Tensor] = field(default_factory=dict)
    """The results of shared layers, so that each runs once."""


class Component(nn.Module):
    """Built as `Class(settings, setup)`."""

    class Settings(Section):
        """Override this. Its values are read from `train.NAME` in `params.yaml`."""

    needs_photos: ClassVar[bool] = False
    loss_weights: ClassVar[dict[str, float]] = {}
    """The default weight of each named loss that is not 1. `train.loss_weights` overrides it."""
    allows_padding: ClassVar[bool] = False
    """True promises that losses skip `IGNORED` targets and that no shape or branch depends on a tensor's values.
    Batches are then padded to a few shapes, and on a GPU the step replays as a CUDA graph."""

    def __init__(self, settings: Any, setup: Setup) -> None:
        super().__init__()

    @classmethod
    def complete(cls, settings: Any, train: TrainSettings) -> Any:
        """Fill in the settings whose default follows from `train`, and raise UserError for ones that do not fit."""
        return settings


@dataclass
class HeadOutput:
    pairs: Tensor
    """[pairs, head.pair_width]; or [pairs, predicates] logits from a head that `classifies`."""
    losses: dict[str, Tensor] = field(default_factory=dict)
    object_logits: Tensor | None = None
    """[objects, classes]. They get a cross-entropy loss and decide the reported labels."""
    labels: Tensor | None = None
    """[objects]: the labels that the head has decided on, if it has."""
    pruned: Tensor | None = None
    """[pairs] bool: pairs that are reported as unrelated."""


class Head(Component):
    """Turns object and pair vectors into pair vectors with context."""

    learned: ClassVar[bool] = True
    """False for a head that takes no vectors, so that there is no encoder and no predicate loss."""
    classifies: ClassVar[bool] = False
    """True if it returns predicate logits itself."""

    def __init__(self, settings: Any, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.pair_width = setup.width

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        """objects: [objects, width], pairs: [pairs, width]."""
        raise NotImplementedError


class Module(Component):
    """An addition to any learned head. Override the hooks that it needs; they are in the order of their calls."""

    def before_step(self, step: int, probe: Callable[[np.ndarray], Tensor]) -> None:
        """`probe` gives the head's current vectors for [pairs, 3] of image, subject and object."""

    def refine_objects(self, objects: Tensor, graph: Graph, trace: Trace) -> Tensor:
        """[objects, width], before the head."""
        return objects

    def gate(self, graph: Graph, trace: Trace) -> Tensor | None:
        """[pairs, channels]: factors on the channels of the union features."""
        return None

    def refine_pairs(self, pairs: Tensor, graph: Graph, trace: Trace) -> Tensor:
        """[pairs, pair_width], between the head and the classifier."""
        return pairs

    def offset(self, graph: Graph, trace: Trace) -> Tensor | None:
        """[pairs, predicates], added to the logits."""
        return None


class Resampling(NamedTuple):
    repeats: np.ndarray
    """[images]: how often each is in the pool that an epoch draws from."""
    keep: np.ndarray
    """[relations]: the chance that each is kept when its image is drawn."""
    dropped_target: int
    """What a dropped relation's pair is trained as: 0 or `IGNORED`."""


class Debias(Component):
    """A remedy for the long tail. Override the hooks that it needs."""

    test_time: ClassVar[bool] = False
    """True if it has no weights and acts only at evaluation, so that `sgg eval` can switch it."""
    needs_learning: ClassVar[bool] = True
    """False if it also means something on a head that learns nothing."""

    @classmethod
    def resample(
        cls, settings: Any, predicates: np.ndarray, image_of: np.ndarray, shares: np.ndarray, rng: np.random.Generator
    ) -> Resampling | None:
        """Given every training relation's predicate, image and share of its pair. Each image has a relation."""
        return None

    def pair_weights(self, logits: Tensor, graph: Graph, trace: Trace) -> Tensor | None:
        """[pairs]: factors on the predicate loss."""
        return None

    def effect(self, logits: Tensor, counterfactual: Callable[[], Tensor]) -> Tensor:
        """Before the modules' offsets. `counterfactual` repeats the pass on the training means of all vectors."""
        return logits

    def adjust(self, logits: Tensor) -> Tensor:
        """The last change to the logits."""
        return logits
