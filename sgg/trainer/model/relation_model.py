"""The one model around every head.

batch -> encoder -> head -> classifier -> + frequency bias -> [effect] -> + offsets -> [adjust]
"""

import math
from dataclasses import dataclass, replace
from functools import reduce
from operator import mul
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg.stats.pair_priors import FrequencyBias
from sgg.trainer.data.batch import Batch
from sgg.trainer.interface.components import Debias, Head, HeadOutput, Module, Setup, Trace
from sgg.trainer.interface.graph import IGNORED, Graph
from sgg.trainer.model.encoder import Encoder, Scaling
from sgg.trainer.model.object_classifier import FirstPass
from sgg.trainer.model.spec import Spec

_CERTAIN = 1e4


@dataclass(frozen=True)
class Encoded:
    graph: Graph
    objects: Tensor
    pairs: Tensor
    first_logits: Tensor | None


@dataclass(frozen=True)
class Output:
    logits: Tensor
    """[pairs, predicates] float32."""
    labels: Tensor
    scores: Tensor
    """[objects]: each label's probability."""
    boxes: Tensor
    losses: dict[str, Tensor]
    """By name and unweighted; empty without targets."""


class RelationModel(nn.Module):
    mean_object: Tensor
    mean_pair: Tensor

    def __init__(self, spec: Spec, setup: Setup) -> None:
        super().__init__()
        self.detected = spec.train.task == "sgdet"
        self.learns_labels = setup.learns_labels
        self.scaling = Scaling(setup.features) if setup.features else None
        self.first_pass = FirstPass(setup) if spec.train.task != "predcls" else None
        self.encoder = Encoder(setup) if spec.head.type.learned else None
        self.head: Head = spec.head.build(setup)
        self.classifier: nn.Module = nn.Identity()
        if not self.head.classifies:
            self.classifier = _classifier(self.head.pair_width, setup)
        # Built last, so that with one seed an ablation's arms start from the same encoder and head.
        self.setup = setup = replace(setup, pair_width=self.head.pair_width)
        self.additions = nn.ModuleDict({chosen.key: chosen.build(setup) for chosen in spec.modules})
        self.remedies = nn.ModuleDict({chosen.key: chosen.build(setup) for chosen in spec.debias})
        self.frequency = FrequencyBias(setup.priors) if spec.train.frequency_bias else None
        self.register_buffer("mean_object", torch.zeros(setup.width))
        self.register_buffer("mean_pair", torch.zeros(setup.width))

    @property
    def added(self) -> list[Module]:
        return cast(list[Module], list(self.additions.values()))

    @property
    def debias(self) -> list[Debias]:
        return cast(list[Debias], list(self.remedies.values()))

    def features(self, batch: Batch, name: str) -> Tensor | None:
        """The batch's `roi`, `unions` or `scenes`, standardised; None with no photos."""
        return self.scaling[name](getattr(batch, name)) if self.scaling else None

    def encode(self, batch: Batch, trace: Trace) -> Encoded:
        roi = self.features(batch, "roi")
        graph, first_logits = self._graph(batch, roi)
        if self.encoder is None:
            return Encoded(graph, graph.boxes[:, :0], graph.subjects[:, None][:, :0], first_logits)
        objects = self.encoder.objects(roi, graph)
        for module in self.added:
            objects = module.refine_objects(objects, graph, trace)
        pairs = self.encoder.pairs(
            objects, self.features(batch, "unions"), batch.union_of, self.gate(graph, trace), graph
        )
        return Encoded(graph, objects, pairs, first_logits)

    def gate(self, graph: Graph, trace: Trace) -> Tensor | None:
        gates = [gate for module in self.added if (gate := module.gate(graph, trace)) is not None]
        return reduce(mul, gates) if gates else None

    def _graph(self, batch: Batch, roi: Tensor | None) -> tuple[Graph, Tensor | None]:
        """The one place where the task decides what the model knows."""
        first_logits = class_boxes = None
        if self.first_pass is None:
            assert batch.labels is not None
            labels = batch.labels
            probabilities = (labels[:, None] == torch.arange(self.setup.classes, device=labels.device)).float()
        else:
            first_logits = self.first_pass(roi, batch.logits)
            probabilities, labels = first_logits.detach().softmax(1), first_logits[:, 1:].argmax(1) + 1
            if self.detected and batch.targets is None:
                class_boxes = self.first_pass.class_boxes(batch.layout.boxes, batch.class_boxes)
        scenes = self.features(batch, "scenes")
        known = {"probabilities": probabilities, "labels": labels, "scenes": scenes, "class_boxes": class_boxes}
        return Graph(**vars(batch.layout), **known, targets=batch.targets), first_logits  # type: ignore[arg-type]

    def _classify(self, objects: Tensor, pairs: Tensor, graph: Graph, trace: Trace) -> tuple[Tensor, HeadOutput]:
        output: HeadOutput = self.head(objects, pairs, graph)
        trace.losses.update(output.losses)
        vectors = output.pairs
        for module in self.added:
            vectors = module.refine_pairs(vectors, graph, trace)
        return self.classifier(vectors).float(), output

    def forward(self, batch: Batch, offsets_only: bool = False) -> Output:
        """`offsets_only` scores with the modules' offsets alone, as LANDMARK's Table 4 does."""
        trace = Trace()
        encoded = self.encode(batch, trace)
        graph = encoded.graph
        logits, output = self._classify(encoded.objects, encoded.pairs, graph, trace)
        labels, scores, boxes = self._objects(encoded, output, trace)
        bias = self.frequency(graph.at_subjects(labels), graph.at_objects(labels)) if self.frequency else 0.0

        def counterfactual() -> Tensor:
            means = self.mean_object.expand_as(encoded.objects), self.mean_pair.expand_as(encoded.pairs)
            return self._classify(*means, graph, Trace())[0] + bias

        logits = logits + bias
        for method in self.debias:
            logits = method.effect(logits, counterfactual)
        offsets = [offset.float() for module in self.added if (offset := module.offset(graph, trace)) is not None]
        logits = sum(offsets, torch.zeros_like(logits) if offsets_only else logits)
        for method in self.debias:
            logits = method.adjust(logits)

        if graph.targets is None and output.pruned is not None:
            logits = logits + F.pad(_CERTAIN * output.pruned[:, None], (0, logits.shape[1] - 1))
        if graph.targets is not None and self.head.learned:
            losses = F.cross_entropy(logits, graph.targets.predicates, ignore_index=IGNORED, reduction="none")
            weights = (method.pair_weights(logits, graph, trace) for method in self.debias)
            trace.losses["predicate"] = graph.targets.mean(
                math.prod((w for w in weights if w is not None), start=losses)
            )
        return Output(logits, labels, scores, boxes, trace.losses)

    def _objects(self, encoded: Encoded, output: HeadOutput, trace: Trace) -> tuple[Tensor, Tensor, Tensor]:
        """The reported labels, their scores and their boxes."""
        graph, logits = encoded.graph, encoded.first_logits
        if logits is None:
            return graph.labels, torch.ones_like(graph.boxes[:, 0]), graph.boxes
        learned, labels = {"first_pass": logits} if self.learns_labels else {}, None
        if self.learns_labels and output.object_logits is not None:
            learned["object"] = logits = output.object_logits.float()
            labels = output.labels
        if graph.targets is not None:
            count = (graph.targets.labels != IGNORED).sum().clamp(min=1)
            for name, own in learned.items():
                loss = F.cross_entropy(own, graph.targets.labels, ignore_index=IGNORED, reduction="sum")
                trace.losses[name] = loss / count
        labels = graph.decide(logits) if labels is None else labels
        rows = torch.arange(len(labels), device=labels.device)
        boxes = graph.boxes if graph.class_boxes is None else graph.class_boxes[rows, labels]
        return labels, logits.detach().softmax(1)[rows, labels], boxes


def _classifier(width: int, setup: Setup) -> nn.Module:
    linear = nn.Linear(width, setup.predicates)
    nn.init.normal_(linear.weight, std=0.1 / math.sqrt(width))  # training starts from the frequency bias
    nn.init.zeros_(linear.bias)
    return linear
