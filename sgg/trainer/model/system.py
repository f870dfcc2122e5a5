"""The model, its criterion and its post-processor, and the one function that builds them for training and loading.

batch -> model -> logits --> criterion (training): named losses
                         `-> post-processor (evaluation): scored triples of each image
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg.cache.features import FeatureShape
from sgg.errors import UserError
from sgg.evaluation.ranking import Prediction
from sgg.stats.priors import Priors
from sgg.structures import ragged
from sgg.trainer.data.batch import Batch
from sgg.trainer.interface.components import Debias, Loss, Losses, ModelOutput
from sgg.trainer.interface.graph import IGNORED, Targets
from sgg.trainer.interface.setup import Setup
from sgg.trainer.model.relation_model import RelationModel
from sgg.trainer.model.spec import ComponentSpec, Spec


class Criterion(nn.Module):
    """From the model's output on a batch with targets to every loss, by name and unweighted."""

    def __init__(self, loss: Loss, debias: Sequence[Debias], learns_predicates: bool, setup: Setup) -> None:
        super().__init__()
        self.loss, self.debias = loss, tuple(debias)  # a tuple, since the model owns their weights
        self.learns_predicates, self.learns_labels = learns_predicates, setup.learns_labels
        self.context_loss = setup.train.context_loss

    def forward(self, output: ModelOutput) -> Losses:
        graph, losses = output.graph, output.trace.losses
        assert graph.targets is not None
        if self.learns_labels:
            losses["first_pass"] = _object_loss(graph.object_logits, graph.targets)
            if output.object_logits is not graph.object_logits:
                losses["object"] = _object_loss(output.object_logits, graph.targets, output.object_weights)
        if self.learns_predicates:
            replaced = [own for method in self.debias if (own := method.predicate_loss(output)) is not None]
            by_pair = replaced[0] if replaced else self.loss(output.logits, graph.targets)
            if by_pair.shape != graph.subjects.shape:
                raise UserError(f"the predicate loss has the shape {list(by_pair.shape)}; return one for each pair")
            weights = (method.pair_weights(output.logits, graph, output.trace) for method in self.debias)
            losses.update(predicate=graph.targets.mean(math.prod((w for w in weights if w is not None), start=by_pair)))
        if self.context_loss:
            losses.update(context=graph.targets.mean(self.loss(output.context_logits, graph.targets)))
        return losses


def _object_loss(logits: Tensor | None, targets: Targets, weights: Tensor | None = None) -> Tensor:
    assert logits is not None
    losses = F.cross_entropy(logits, targets.labels, ignore_index=IGNORED, reduction="none")
    return (losses if weights is None else losses * weights).sum() / (targets.labels != IGNORED).sum().clamp(min=1)


@dataclass(frozen=True)
class PostProcessor:
    """From the model's output on an unpadded batch to each image's labelled boxes and scored triples."""

    probabilities: Callable[[Tensor], Tensor]

    def __call__(self, output: ModelOutput) -> list[Prediction]:
        graph, probabilities = output.graph, self.pair_probabilities(output)
        tensors = (*self._objects(output), torch.stack([graph.subjects, graph.objects], 1), probabilities)
        boxes, labels, scores, pairs, chances = (tensor.cpu().numpy() for tensor in tensors)
        if not (np.isfinite(chances[:, 0]).all() and np.isfinite(scores).all()):
            raise UserError("the model's scores are not finite; train it with a lower train.learning_rate")
        box_offsets, pair_offsets = ragged.offsets(graph.filled.sum(1).tolist()), graph.pair_offsets.tolist()
        images = zip(map(slice, box_offsets, box_offsets[1:]), map(slice, pair_offsets, pair_offsets[1:]), strict=True)
        return [Prediction(boxes[b], labels[b], scores[b], pairs[p] - b.start, chances[p]) for b, p in images]

    def pair_probabilities(self, output: ModelOutput) -> Tensor:
        """[pairs, predicates]."""
        probabilities = self.probabilities(output.logits)
        if output.pruned is None:
            return probabilities
        background = torch.arange(probabilities.shape[1], device=probabilities.device) == 0
        return torch.where(output.pruned[:, None], background, probabilities)

    def _objects(self, output: ModelOutput) -> tuple[Tensor, Tensor, Tensor]:
        """The reported boxes, labels and scores."""
        graph, logits = output.graph, output.object_logits
        if logits is None:
            return graph.boxes, graph.labels, torch.ones_like(graph.boxes[:, 0])
        labels = graph.decide(logits) if output.labels is None else output.labels
        rows = torch.arange(len(labels), device=labels.device)
        boxes = graph.boxes if graph.class_boxes is None else graph.class_boxes[rows, labels]
        return boxes, labels, logits.softmax(1)[rows, labels]


class System(nn.Module):
    """The three together. Its weights are those of a run."""

    def __init__(self, model: RelationModel, criterion: Criterion, postprocess: PostProcessor) -> None:
        super().__init__()
        self.model, self.criterion, self.postprocess = model, criterion, postprocess

    @property
    def device(self) -> torch.device:
        return self.model.mean_pair.device

    def losses(self, batch: Batch) -> Losses:
        return self.criterion(self.model(batch))


@dataclass(frozen=True)
class ModelInputs:
    """All that a model is built from besides its spec. A run stores them."""

    priors: Priors
    features: FeatureShape | None
    epoch_steps: int
    statistics: Mapping[str, Mapping[str, np.ndarray]]
    """By the component's key."""


def build_system(spec: Spec, inputs: ModelInputs, folder: Path) -> System:
    """With the weights that its seed starts from. `folder` holds the components' data files."""

    def build(component: ComponentSpec, setup: Setup) -> Any:
        return component.type(component.settings, replace(setup, statistics=inputs.statistics.get(component.key, {})))

    setup = Setup(spec.train, inputs.priors, inputs.features, inputs.epoch_steps, folder)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(spec.train.seed)
        model = RelationModel(spec, setup, build)
        loss = build(spec.loss, model.setup)
    criterion = Criterion(loss, model.debias, model.head.learned, setup)
    return System(model, criterion, PostProcessor(loss.probabilities))
