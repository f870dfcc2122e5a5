"""Zellers et al. 2018, "Neural Motifs": LSTMs over the objects, and a decoder that labels them one by one."""

import torch
from torch import Tensor, nn

from sgg.settings.sections import Count, Dropout, Section
from sgg.trainer.interface.components import Head, HeadOutput
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import LabelLinear, Linear, PairLinear
from sgg.trainer.layers.recurrence import BiLstm


class LabelDecoder(nn.Module):
    """A highway LSTM that is fed the previous label: the annotated one in training, else its own best."""

    def __init__(self, setup: Setup, dropout: float) -> None:
        super().__init__()
        width = setup.width
        self.embedding = setup.label_table()  # the background's row starts the sequence
        self.from_object = Linear(2 * width, 6 * width)
        self.from_word = Linear(self.embedding.embedding_dim, 6 * width, bias=False)
        self.from_state = Linear(width, 5 * width, bias=False)
        self.dropout = nn.Dropout(dropout)
        self.label = LabelLinear(width, setup.classes)

    def forward(self, rows: Tensor, graph: Graph) -> tuple[Tensor, Tensor]:
        """[objects, 2 * width] to logits and the labels that were fed back."""
        inputs, from_label = graph.by_image(self.from_object(rows)), self.from_word(self.embedding.weight)
        annotated = None if graph.targets is None else graph.by_image(graph.targets.labels)
        assert graph.object_logits is not None
        before = graph.by_image(graph.object_logits)
        state = cell = inputs.new_zeros(len(inputs), self.label.in_features)
        mask = self.dropout(torch.ones_like(state))  # one for the whole sequence
        label = torch.zeros_like(graph.padded_rows[:, 0])
        logits, labels = [], []
        for position, own in enumerate(inputs.unbind(1)):
            gates, path = (own + from_label.index_select(0, label)).split([5 * state.shape[1], state.shape[1]], dim=1)
            gates = gates + self.from_state(state)
            input_gate, forget_gate, output_gate, highway, candidate = gates.chunk(5, dim=1)
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
            state = torch.lerp(path, output_gate.sigmoid() * cell.tanh(), highway.sigmoid()) * mask
            logits.append(self.label(state, before[:, position]))
            label = logits[-1][:, 1:].argmax(1) + 1
            if annotated is not None:
                label = torch.where(annotated[:, position] > 0, annotated[:, position], label)
            labels.append(label)
        return graph.packed(torch.stack(logits, 1)), graph.packed(torch.stack(labels, 1))


class Motifs(Head):
    class Settings(Section):
        """Neural Motifs: bidirectional LSTMs over an image's objects, from right to left."""

        object_layers: Count = 1
        """Layers of the object context."""
        edge_layers: Count = 1
        """Layers of the edge context."""
        dropout: Dropout = 0.2
        """Dropout on the label decoder's state."""

    allows_padding = True
    background = 1 / 3

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        width = setup.width
        self.object_context = BiLstm(width, settings.object_layers)
        self.decoder = LabelDecoder(setup, settings.dropout) if setup.learns_labels else None
        self.embedding = setup.label_table()
        self.edge_input = Linear(2 * width + self.embedding.embedding_dim, width)
        self.edge_context = BiLstm(width, settings.edge_layers)
        self.norm = nn.LayerNorm(width)
        self.subject_object = PairLinear(width, width)

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        context = torch.cat([objects, self.object_context(objects, graph)], dim=1)
        logits, labels = self.decoder(context, graph) if self.decoder else (None, graph.labels)
        if logits is not None and graph.targets is None:
            labels = graph.decide(logits)
        edges = self.edge_context(self.edge_input(torch.cat([context, self.embedding(labels)], dim=1)), graph)
        return HeadOutput(self.subject_object(self.norm(edges), graph) * pairs, object_logits=logits, labels=labels)
