"""The one model around every head. It computes no predicate or object loss, and ranks nothing.

batch -> encoder -> head -> classifier -> + frequency bias -> [effect] -> + offsets -> [adjust] -> logits
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import mul
from typing import Any, cast

import torch
from torch import Tensor, nn

from sgg.stats.pair_priors import FrequencyPrior
from sgg.trainer.data.batch import Batch
from sgg.trainer.interface.components import Debias, Head, HeadOutput, ModelOutput, Module, Trace
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import predicate_classifier
from sgg.trainer.model.encoder import Encoder, Standardisers
from sgg.trainer.model.object_classifier import ObjectClassifier
from sgg.trainer.model.spec import ComponentSpec, Spec

_BIAS_FLOOR = 1e-3
"""Added to each frequency, as in the reference, so that a head can still overrule the counts."""
_CERTAIN = 30


class RelationModel(nn.Module):
    mean_object: Tensor
    mean_pair: Tensor

    def __init__(self, spec: Spec, setup: Setup, build: Callable[[ComponentSpec, Setup], Any]) -> None:
        super().__init__()
        self.standardisers = Standardisers(setup) if setup.features else None
        self.object_classifier = None if setup.train.task.gives_labels else ObjectClassifier(setup)
        self.encoder = Encoder(setup) if spec.head.type.learned else None
        self.head: Head = build(spec.head, setup)
        self.setup = setup = replace(setup, pair_width=self.head.pair_width)
        self.classifier = (
            predicate_classifier(setup.pair_width, setup, setup.train.frequency_bias)
            if spec.has_linear_classifier
            else None
        )
        # Built last, so that with one seed an ablation's arms start from the same encoder and head.
        self.relation_modules = nn.ModuleDict({own.key: build(own, setup) for own in spec.modules})
        self.debias_methods = nn.ModuleDict({own.key: build(own, setup) for own in spec.debias})
        self.frequency = FrequencyPrior(setup.priors) if setup.train.frequency_bias else None
        self.register_buffer("mean_object", torch.zeros(setup.width))
        self.register_buffer("mean_pair", torch.zeros(setup.width))

    @property
    def added(self) -> list[Module]:
        return cast(list[Module], list(self.relation_modules.values()))

    @property
    def debias(self) -> list[Debias]:
        return cast(list[Debias], list(self.debias_methods.values()))

    @property
    def pairs_are_independent(self) -> bool:
        """Whether no pair looks at another. Only such a head or module may train on a share of the background."""
        return not self.head.learned or max([self.head.background, *(own.background for own in self.added)]) < 1

    def forward(self, batch: Batch, offsets_only: bool = False) -> ModelOutput:
        """`offsets_only` scores with the modules' offsets alone, as LANDMARK's Table 4 does."""
        trace = Trace()
        objects, pairs, graph = self.encode(batch, trace)
        context, output = self._classify(objects, pairs, graph, trace)
        object_logits, labels = graph.object_logits, None
        if batch.labels is not None:
            labels = batch.labels
        elif self.setup.learns_labels and output.object_logits is not None:
            object_logits, labels = output.object_logits.float(), output.labels
        prior = None
        if self.frequency:
            labels = graph.decide(cast(Tensor, object_logits)) if labels is None else labels
            prior = (self.frequency(graph.at_subjects(labels), graph.at_objects(labels)) + _BIAS_FLOOR).log_()

        def counterfactual(bias: bool = True) -> Tensor:
            means = self.mean_object.expand_as(objects), self.mean_pair.expand_as(pairs)
            imagined = replace(graph, factual=(objects, pairs))
            return _plus(self._classify(*means, imagined, Trace())[0], prior if bias else None)

        logits = _plus(context, prior)
        for method in self.debias:
            logits = method.effect(logits, counterfactual)
        offsets = (module.offset(graph, trace) for module in self.added)
        logits = reduce(_plus, offsets, torch.zeros_like(logits) if offsets_only else logits)
        for method in self.debias:
            logits = method.adjust(logits)
        return ModelOutput(
            logits,
            context,
            prior,
            output.pairs,
            object_logits,
            labels,
            output.pruned,
            graph,
            trace,
            output.object_weights,
        )

    def features(self, batch: Batch, name: str) -> Tensor | None:
        """The batch's `roi`, `unions` or `scenes`, standardised; None with no images."""
        return self.standardisers[name](getattr(batch, name)) if self.standardisers else None

    def encode(self, batch: Batch, trace: Trace) -> tuple[Tensor, Tensor, Graph]:
        """All that a head is given."""
        roi = self.features(batch, "roi")
        graph = self._graph(batch, roi)
        if self.encoder is None:
            return graph.boxes[:, :0], graph.subjects[:, None][:, :0], graph
        objects = self.encoder.objects(roi, graph)
        for module in self.added:
            objects = module.refine_objects(objects, graph, trace)
        unions = self.features(batch, "unions")
        return objects, self.encoder.pairs(objects, unions, batch.union_of, self.gate(graph, trace), graph), graph

    def gate(self, graph: Graph, trace: Trace) -> Tensor | None:
        gates = [gate for module in self.added if (gate := module.gate(graph, trace)) is not None]
        return reduce(mul, gates) if gates else None

    def _graph(self, batch: Batch, roi: Tensor | None) -> Graph:
        """The one place where the task decides what the model knows."""
        logits = class_boxes = None
        if batch.labels is not None or self.object_classifier is None:
            labels = cast(Tensor, batch.labels)
            probabilities = (labels[:, None] == torch.arange(self.setup.classes, device=labels.device)).float()
            if self.object_classifier is not None:  # a caller of `Predictor` may give labels in any task
                logits = _CERTAIN * (probabilities - 1)
        else:
            logits = self.object_classifier(roi, batch.logits, batch.layout)
            probabilities, labels = logits.detach().softmax(1), logits[:, 1:].argmax(1) + 1
            if not self.setup.train.task.gives_boxes and batch.targets is None:
                class_boxes = self.object_classifier.class_boxes(batch.layout.boxes, batch.class_boxes)
        return Graph(
            **vars(batch.layout),
            object_logits=logits,
            probabilities=probabilities,
            labels=labels,
            scenes=self.features(batch, "scenes"),
            class_boxes=class_boxes,
            targets=batch.targets,
        )

    def _classify(self, objects: Tensor, pairs: Tensor, graph: Graph, trace: Trace) -> tuple[Tensor, HeadOutput]:
        output: HeadOutput = self.head(objects, pairs, graph)
        trace.losses.update(output.losses)
        pairs = output.pairs
        for module in self.added:
            pairs = module.refine_pairs(pairs, graph, trace)
        logits = self.classifier(pairs) if self.classifier else self.head.classify_pairs(pairs, graph, trace)
        return _plus(logits.float(), output.offsets), replace(output, pairs=pairs)


def _plus(logits: Tensor, term: Tensor | None) -> Tensor:
    return logits if term is None else logits + term.float()
