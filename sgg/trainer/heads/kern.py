"""Chen et al. 2019, "Knowledge-Embedded Routing Network for Scene Graph Generation"."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from sgg.errors import UserError
from sgg.settings.sections import Count, Section
from sgg.stats.pair_priors import FrequencyPrior
from sgg.trainer.interface.components import Head, HeadOutput
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup, TrainingData
from sgg.trainer.layers.linear import LabelLinear, Linear

MOST_NODES = 400
_STATES_AT_ONCE = 2**20


class GatedCell(nn.Module):
    """The update and the read-out of a gated graph network (Li et al. 2016). All inputs broadcast."""

    def __init__(self, message_width: int, width: int) -> None:
        super().__init__()
        self.from_message = Linear(message_width, 3 * width, bias=False)
        self.gates, self.candidate = Linear(width, 2 * width), Linear(width, width)
        self.last, self.first = Linear(width, width, bias=False), Linear(width, width)

    def forward(self, message: Tensor, state: Tensor) -> Tensor:
        """[..., 3 * width] after `from_message`, and [..., width], to the next state."""
        to_gates, to_candidate = message.split([2 * state.shape[-1], state.shape[-1]], dim=-1)
        update, reset = (to_gates + self.gates(state)).sigmoid().chunk(2, dim=-1)
        return state + update * ((to_candidate + self.candidate(reset * state)).tanh() - state)

    def read(self, last: Tensor, first: Tensor) -> Tensor:
        """[rows, nodes, width] to [rows, nodes * width]."""
        return (self.last(last) + self.first(first)).relu().flatten(1)


class PairGraph(nn.Module):
    """For each pair, its two objects and a node for each predicate, joined by that predicate's prior."""

    def __init__(self, width: int, steps: int) -> None:
        super().__init__()
        self.cell, self.steps = GatedCell(width, width), steps

    def forward(self, ends: Tensor, union: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """[pairs, 2, width], [pairs, 1, width] and [pairs, predicates, 1] to the last states of both kinds."""
        predicates = union
        for _ in range(self.steps):
            # The predicates' messages are multiples of one vector, so it is mapped once for all of them.
            to_predicates = prior * self.cell.from_message(ends.sum(1, keepdim=True))
            to_ends = self.cell.from_message((prior * predicates).sum(1, keepdim=True))
            ends, predicates = self.cell(to_ends, ends), self.cell(to_predicates, predicates)
        return ends, predicates


class ObjectGraph(nn.Module):
    """For each image, a node for each object and class, joined by how often two classes occur together."""

    cooccurrence: Tensor

    def __init__(self, setup: Setup, width: int, steps: int) -> None:
        super().__init__()
        self.input, self.cell, self.steps = Linear(setup.width, width), GatedCell(2 * width, width), steps
        self.label = LabelLinear(setup.classes * width, setup.classes)
        self.register_buffer("cooccurrence", torch.tensor(setup.statistics["cooccurrence"]), persistent=False)

    def forward(self, objects: Tensor, graph: Graph) -> Tensor:
        """[objects, inputs] to logits."""
        first = self.input(objects)[:, None]
        states = first.expand(-1, self.cooccurrence.shape[0], -1)
        for _ in range(self.steps):
            others = graph.sum_by_image(states).index_select(0, graph.image_of) - states
            message = torch.cat([self.cooccurrence.T @ others, self.cooccurrence @ others], dim=2)
            states = self.cell(self.cell.from_message(message), states)
        nodes = self.cell.read(states, first)
        return self.label(nodes / self.cooccurrence.shape[0], graph.object_logits)


class Kern(Head):
    class Settings(Section):
        """KERN: gated graph networks whose edges are the training split's statistics."""

        steps: Count = 3
        """Rounds of messages, with shared weights."""
        node_width: Count = 32
        """The width of a node. Each pair has one for each predicate, so this sets the cost."""
        object_graph: bool = True
        """Outside PredCls, refine the labels by the classes' co-occurrence."""

    allows_padding = True
    background = 1 / 3

    @classmethod
    def compute_statistics(cls, settings: Settings, data: TrainingData) -> Mapping[str, np.ndarray]:
        """Row c has the share of the images with class c that have each other class, or a second c."""
        scenes, classes = data.scenes, len(data.scenes.vocabulary.classes)
        if not settings.object_graph or classes > MOST_NODES:
            return {}
        boxes = np.ones(len(scenes.labels)), (scenes.box_images, scenes.labels)
        counts = sparse.csr_array(boxes, shape=(len(scenes), classes))
        together = (counts.sign().T @ counts.sign()).toarray()
        images = together.diagonal().clip(min=1)
        np.fill_diagonal(together, (counts > 1).sum(0))
        return {"cooccurrence": (together / images[:, None]).astype(np.float32)}

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        width, refines = settings.node_width, setup.learns_labels and settings.object_graph
        if setup.predicates > MOST_NODES:
            raise UserError(f"kern has a node for each predicate, and takes fewer than {MOST_NODES}; prune the data")
        if refines and setup.classes > MOST_NODES:
            raise UserError(f"kern takes fewer than {MOST_NODES} classes; set train.kern.object_graph=false")
        self.objects = ObjectGraph(setup, width, settings.steps) if refines else None
        self.prior = FrequencyPrior(setup.priors)
        self.end_input, self.union_input = Linear(setup.width, width), Linear(setup.width, width)
        self.pairs = PairGraph(width, settings.steps)
        self.output = Linear((2 + setup.predicates) * width, setup.width)
        self.rows_at_once = max(1, _STATES_AT_ONCE // (setup.predicates * width))

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        logits = self.objects(objects, graph) if self.objects else None
        routing = labels = graph.labels if logits is None else graph.decide(logits)
        if graph.targets is not None:
            routing = torch.where(graph.targets.labels > 0, graph.targets.labels, labels)
        nodes, union = self.end_input(objects), self.union_input(pairs)[:, None]
        ends = torch.stack([graph.at_subjects(nodes), graph.at_objects(nodes)], dim=1)
        prior = self.prior(graph.at_subjects(routing), graph.at_objects(routing))[..., None].to(union.dtype)
        if torch.compiler.is_exporting():
            return HeadOutput(self._route(ends, union, prior), object_logits=logits, labels=labels)
        pieces = zip(*(rows.split(self.rows_at_once) for rows in (ends, union, prior)), strict=True)
        return HeadOutput(torch.cat([self._route(*piece) for piece in pieces]), object_logits=logits, labels=labels)

    def _route(self, ends: Tensor, union: Tensor, prior: Tensor) -> Tensor:
        last_ends, predicates = self.pairs(ends, union, prior)
        nodes = torch.cat([self.pairs.cell.read(last_ends, ends), self.pairs.cell.read(predicates, union)], dim=1)
        return self.output(nodes) / prior.shape[1] ** 0.5  # the nodes start alike, so their weights move together
