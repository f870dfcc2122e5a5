"""Xu et al. 2017, "Scene Graph Generation by Iterative Message Passing"."""

import torch
from torch import Tensor, nn

from sgg.settings.sections import Count, Section
from sgg.trainer.interface.components import Head, HeadOutput
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import LabelLinear, Linear


class Gru(nn.Module):
    """A GRU cell, which takes its input after `from_input`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_input = Linear(width, 3 * width, bias=False)
        self.from_state = Linear(width, 3 * width)
        self.candidate_bias = nn.Parameter(torch.zeros(width))

    def forward(self, inputs: Tensor, state: Tensor | None = None) -> Tensor:
        """[n, 3 * width] and [n, width], which is zero if left out, to the next state."""
        recurrent = self.from_state.bias.to(inputs.dtype) if state is None else self.from_state(state)
        input_reset, input_update, input_candidate = inputs.chunk(3, -1)
        state_reset, state_update, state_candidate = recurrent.chunk(3, -1)
        reset, update = (input_reset + state_reset).sigmoid(), (input_update + state_update).sigmoid()
        candidate = (input_candidate + self.candidate_bias.to(inputs.dtype) + reset * state_candidate).tanh()
        return (1 - update) * candidate if state is None else torch.lerp(candidate, state, update)


class Imp(Head):
    class Settings(Section):
        """Iterative message passing between a GRU for the objects and one for the pairs."""

        iterations: Count = 3
        """Rounds of messages."""

    allows_padding = True

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.iterations = settings.iterations
        self.node, self.edge = Gru(setup.width), Gru(setup.width)
        # Four gates on [node; edge], by half: subject to edge, edge to subject, object to edge, edge to object.
        self.node_gates, self.edge_gates = Linear(setup.width, 4), Linear(setup.width, 4, bias=False)
        self.label = LabelLinear(setup.width, setup.classes) if setup.learns_labels else None

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        nodes, edges = self.first_states(objects, pairs)
        for iteration in range(self.iterations):
            nodes, edges = self.exchange(nodes, edges, graph, last=iteration == self.iterations - 1)
        return HeadOutput(edges, object_logits=self.label(nodes, graph.object_logits) if self.label else None)

    def first_states(self, objects: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
        return self.node(self.node.from_input(objects)), self.edge(self.edge.from_input(pairs))

    def exchange(self, nodes: Tensor, edges: Tensor, graph: Graph, last: bool = False) -> tuple[Tensor, Tensor]:
        from_subject, to_subject, from_object, to_object = self._gates(nodes, edges, graph)
        # An edge's message pools its two nodes. The GRU's input map is linear, so it runs on the fewer nodes.
        sent = self.edge.from_input(nodes)
        edge_messages = from_subject * graph.at_subjects(sent) + from_object * graph.at_objects(sent)
        if self.label or not last:  # otherwise nothing reads the last nodes
            outbound = graph.sum_at(graph.subjects, to_subject * edges)
            inbound = graph.sum_at(graph.objects, to_object * edges)
            nodes = self.node(self.node.from_input(outbound + inbound), nodes)
        return nodes, self.edge(edge_messages, edges)

    def _gates(self, nodes: Tensor, edges: Tensor, graph: Graph) -> Tensor:
        """[4, pairs, 1]: the weights of message pooling, each sigmoid(w [node; edge])."""
        as_subject, as_object = self.node_gates(nodes).chunk(2, dim=1)
        of_nodes = torch.cat([graph.at_subjects(as_subject), graph.at_objects(as_object)], dim=1)
        return (of_nodes + self.edge_gates(edges)).sigmoid().T.contiguous()[..., None]
