"""The interface of heads, modules, debiasing methods and losses. The built-in ones use nothing else."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from sgg.errors import UserError
from sgg.settings.sections import Section, TrainSettings
from sgg.trainer.interface.graph import Graph, Targets
from sgg.trainer.interface.setup import Setup, TrainingData


class Losses(dict[str, Tensor]):
    """Named losses. One that would replace another unseen is refused; whoever has read one may add to it."""

    _read: str | None = None

    def __getitem__(self, name: str) -> Tensor:
        self._read = name
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._read = name
        return super().get(name, default)

    def __setitem__(self, name: str, loss: Tensor) -> None:
        if name in self and name != self._read:
            raise UserError(f"two losses are named {name!r}; give your own another name")
        self._read = None
        super().__setitem__(name, loss)

    def update(self, losses: Mapping[str, Tensor] = {}, **more: Tensor) -> None:  # type: ignore[override]
        for name, loss in {**losses, **more}.items():
            self._read, self[name] = None, loss


@dataclass
class Trace:
    """What one forward pass collects."""

    losses: Losses = field(default_factory=Losses)
    shared: dict[nn.Module, Tensor] = field(default_factory=dict)
    """The results of shared layers, so that each runs once."""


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
    object_weights: Tensor | None = None
    """[objects]: factors on the loss of `object_logits`."""
    offsets: Tensor | None = None
    """[pairs, predicates], added to what the classifier makes of `pairs`."""


@dataclass(frozen=True)
class ModelOutput:
    """What the criterion and the post-processor are given. All logits are float32."""

    logits: Tensor
    """[pairs, predicates]: the final ones."""
    context_logits: Tensor
    """[pairs, predicates]: the classifier's, before the frequency bias, the offsets and any debiasing."""
    bias: Tensor | None
    """[pairs, predicates]: the frequency bias, if it is on."""
    pairs: Tensor
    """[pairs, pair_width]: the vectors that were classified."""
    object_logits: Tensor | None
    """[objects, classes]: the head's, or else the object classifier's. None where the task gives the labels."""
    labels: Tensor | None
    """[objects]: the labels on which the logits rest, if any do."""
    pruned: Tensor | None
    graph: Graph
    trace: Trace
    object_weights: Tensor | None = None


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

    @classmethod
    def data_files(cls, settings: Any) -> Sequence[str]:
        """The data files that it reads, from `setup.folder`. A run is stale once one has changed."""
        return ()

    @classmethod
    def compute_statistics(cls, settings: Any, data: TrainingData) -> Mapping[str, np.ndarray]:
        """Computed once before training, stored with the run, and handed back as `setup.statistics`."""
        return {}

    @classmethod
    def relabel_pairs(cls, settings: Any, data: TrainingData) -> np.ndarray | None:
        """[relations, 4] to train on instead: the image's place in `data.scenes`, subject, object and predicate."""
        return None


class Head(Component):
    """Turns object and pair vectors into pair vectors with context."""

    learned: ClassVar[bool] = True
    """False for a head that takes no vectors, so that there is no encoder and no predicate loss."""
    classifies: ClassVar[bool] = False
    """True if `forward` returns predicate logits itself, which leaves modules no pair vectors to refine."""
    background: ClassVar[float] = 1.0
    """The default of `train.background`. A head that sums over an object's pairs needs all, as it has at test."""

    def __init__(self, settings: Any, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.pair_width = setup.width

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        """objects: [objects, width], pairs: [pairs, width]."""
        raise NotImplementedError

    def classify_pairs(self, pairs: Tensor, graph: Graph, trace: Trace) -> Tensor:
        """Override this to replace the linear classifier: [pairs, pair_width] to [pairs, predicates] logits."""
        return pairs


class Module(Component):
    """An addition to any learned head. Override the hooks that it needs; they are in the order of their calls."""

    background: ClassVar[float] = 1.0
    """As a head's. `train.background` defaults to the largest among them."""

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
    """A debiasing method for the long tail. Override the hooks that it needs."""

    test_time: ClassVar[bool] = False
    """True if it has no weights and acts only at evaluation, so that `sgg eval` can switch it."""
    needs_learning: ClassVar[bool] = True
    """False if it also means something on a head that learns nothing."""
    needs_context_loss: ClassVar[bool] = False
    """True if it removes the frequency bias, so that the logits before that must be a classifier by themselves."""
    needs_linear_classifier: ClassVar[bool] = False
    """True if it means nothing with a head that has a classifier of its own."""
    needs_teacher: ClassVar[bool] = False
    """True if it reads `data.teacher`. The same model is then first trained for PredCls, with no debiasing."""

    @classmethod
    def resample(
        cls, settings: Any, predicates: np.ndarray, image_of: np.ndarray, shares: np.ndarray, rng: np.random.Generator
    ) -> Resampling | None:
        """Given every training relation's predicate, image and share of its pair. Each image has a relation."""
        return None

    def pair_weights(self, logits: Tensor, graph: Graph, trace: Trace) -> Tensor | None:
        """[pairs]: factors on the predicate loss."""
        return None

    def predicate_loss(self, output: ModelOutput) -> Tensor | None:
        """[pairs]: the predicate loss, in place of `train.loss`."""
        return None

    def effect(self, logits: Tensor, counterfactual: Callable[..., Tensor]) -> Tensor:
        """Before the modules' offsets.

        `counterfactual()` repeats the pass on the training means of all vectors; with `bias=False`, it leaves that out.
        """
        return logits

    def adjust(self, logits: Tensor) -> Tensor:
        """The last change to the logits."""
        return logits


class Loss(Component):
    """The predicate loss, and the probabilities that go with it."""

    def forward(self, logits: Tensor, targets: Targets) -> Tensor:
        """[pairs, predicates] to [pairs]. The criterion weighs the pairs, and averages over those that count."""
        raise NotImplementedError

    def probabilities(self, logits: Tensor) -> Tensor:
        """[pairs, predicates], by which triples are ranked."""
        return logits.softmax(1)
