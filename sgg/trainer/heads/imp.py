"""Xu et al. 2017, "Scene Graph Generation by Iterative Message Passing"."""

import torch
from torch import Tensor, nn

from sgg.settings.sections import Count, Section
from sgg.trainer.interface.components import Head, HeadOutput, Setup
from sgg.trainer.interface.graph import Graph


class Gru(nn.Module):
    """`nn.GRUCell` with its input map in the open, so that the map can run on nodes before they are gathered."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(width, 3 * width, bias=False)
        self.from_state = nn.Linear(width, 3 * width)
        self.candidate_bias = nn.Parameter(torch.zeros(width))

    def forward(self, mapped: Tensor, state: Tensor | None) -> Tensor:
        """mapped: `from_input` of the input. A state of None is zero, and costs no product."""
        recurrent = self.from_state.bias.to(mapped.dtype) if state is None else self.from_state(state)
        (reset, update, candidate), (own_reset, own_update, own_candidate) = mapped.chunk(3, -1), recurrent.chunk(3, -1)
        candidate = candidate + self.candidate_bias.to(mapped.dtype)
        candidate = torch.addcmul(candidate, (reset + own_reset).sigmoid_(), own_candidate).tanh_()
        update = (update + own_update).sigmoid_()
        return candidate - update * candidate if state is None else torch.lerp(candidate, state, update)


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
        self.node_gates, self.edge_gates = nn.Linear(setup.width, 4), nn.Linear(setup.width, 4, bias=False)
        self.label = nn.Linear(setup.width, setup.classes) if setup.learns_labels else None

    def step(self, nodes: Tensor, edges: Tensor, graph: Graph, updates_nodes: bool = True) -> tuple[Tensor, Tensor]:
        own = self.node_gates(nodes)
        ends = torch.cat([graph.at_subjects(own[:, :2]), graph.at_objects(own[:, 2:])], dim=1)
        gates = (ends + self.edge_gates(edges)).sigmoid().T.contiguous()
        from_subject, to_subject, from_object, to_object = gates[..., None]
        mapped = self.edge.from_input(nodes)
        to_edges = torch.addcmul(from_subject * graph.at_subjects(mapped), from_object, graph.at_objects(mapped))
        if updates_nodes:
            heard = graph.sum_at(graph.subjects, to_subject * edges) + graph.sum_at(graph.objects, to_object * edges)
            nodes = self.node(self.node.from_input(heard), nodes)
        return nodes, self.edge(to_edges, edges)

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        nodes, edges = self.node(self.node.from_input(objects), None), self.edge(self.edge.from_input(pairs), None)
        for left in reversed(range(self.iterations)):
            nodes, edges = self.step(nodes, edges, graph, bool(left or self.label))  # else nothing reads the last nodes
        return HeadOutput(edges, object_logits=self.label(nodes) if self.label else None)
