"""A bidirectional LSTM over the objects of each image, from right to left."""

from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg.runtime.devices import FastPath
from sgg.trainer.interface.graph import Layout
from sgg.trainer.layers.linear import Linear


class _Recurrence(torch.autograd.Function):
    """The steps of an LSTM in both directions at once, with one product for the gradient of each recurrent matrix.

    On a CPU, torch's own LSTM adds up that gradient step by step, and takes half as long again to train.
    """

    @staticmethod
    def forward(context: Any, inputs: Tensor, weights: Tensor, sizes: list[int]) -> Tensor:
        """[2, rows, 4 * width] mapped inputs and [2, 4 * width, width] to [2, rows, width] states.

        Rows are ordered by step, and step t has those of the `sizes[t]` longest images. Further rows are padding.
        """
        gates = inputs.to(torch.promote_types(inputs.dtype, torch.float32), copy=True).unflatten(2, (4, -1))
        gates[:, :, 2] *= 2  # tanh(x) is 2 sigmoid(2x) - 1, so that one call serves all four gates
        scale = gates.new_tensor([1, 1, 2, 1])[:, None]
        cells, states = torch.zeros_like(gates[:, :, 0]), torch.zeros_like(gates[:, :, 0], dtype=inputs.dtype)
        before = None
        for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False):
            now = slice(start, start + size)
            own, cell = gates[:, now], cells[:, now]
            if before is not None:
                own.addcmul_((states[:, before : before + size] @ weights.mT).view_as(own), scale)
            input_gate, forget_gate, candidate, output_gate = own.sigmoid_().unbind(2)
            torch.mul(input_gate, candidate.mul_(2).sub_(1), out=cell)
            if before is not None:
                cell.addcmul_(forget_gate, cells[:, before : before + size])
            torch.mul(output_gate, cell.tanh(), out=states[:, now])
            before = start
        context.save_for_backward(gates, cells, states, weights)
        context.sizes = sizes
        return states

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor, Tensor, None]:
        gates, cells, states, weights = context.saved_tensors
        sizes: list[int] = context.sizes
        starts = list(accumulate(sizes, initial=0))
        earlier = torch.full([cells.shape[1]], cells.shape[1])  # a row of zeros comes before the first step
        for step in range(1, len(sizes)):
            earlier[starts[step] : starts[step + 1]] = torch.arange(starts[step - 1], starts[step - 1] + sizes[step])
        last_cells, last_states = (F.pad(rows, (0, 0, 0, 1)).index_select(1, earlier) for rows in (cells, states))

        input_gate, forget_gate, candidate, output_gate = gates.unbind(2)
        squashed = cells.tanh()
        cell_slopes = output_gate * (1 - squashed.square())
        slopes = gates * (1 - gates)  # of the cell in the first three gates' inputs, and of the state in the last
        slopes[:, :, 2] = 1 - candidate.square()
        slopes *= torch.stack([candidate, last_cells, input_gate, squashed], dim=2)

        to_states, to_cells = outer.to(cells.dtype, copy=True), torch.zeros_like(cells)
        to_inputs = torch.zeros_like(gates, dtype=states.dtype)
        for step in reversed(range(len(sizes))):
            now = slice(starts[step], starts[step + 1])
            to_state, to_input = to_states[:, now], to_inputs[:, now]
            to_cell = to_cells[:, now].addcmul_(to_state, cell_slopes[:, now])
            to_input.copy_(slopes[:, now] * torch.stack([to_cell, to_cell, to_cell, to_state], dim=2))
            if step:
                before = slice(starts[step - 1], starts[step - 1] + sizes[step])
                to_states[:, before].add_(to_input.flatten(2) @ weights)
                torch.mul(to_cell, forget_gate[:, now], out=to_cells[:, before])
        return to_inputs.flatten(2), to_inputs.flatten(2).mT @ last_states, None


def _places(graph: Layout) -> Tensor:
    """[2, objects]: each object's step in its image, for each direction."""
    position = graph.padded_index % graph.padded_rows.shape[1]
    return torch.stack([position, graph.filled.sum(1)[graph.image_of] - 1 - position])


def packed_states(directions: tuple[Any, Any], rows: Tensor, graph: Layout) -> Tensor:
    """[objects, inputs] to [objects, 2 * width], with no work on padding."""
    counts = graph.filled.sum(1)
    rank = counts.argsort(descending=True, stable=True).argsort()
    keys = (_places(graph) * len(counts) + rank[graph.image_of]).masked_fill_(~graph.real, graph.padded_rows.numel())
    orders = keys.argsort(dim=1, stable=True)
    inputs = torch.stack(
        [
            F.linear(rows.index_select(0, order), lstm.weight_ih_l0, lstm.bias_ih_l0 + lstm.bias_hh_l0)
            for lstm, order in zip(directions, orders, strict=True)
        ]
    )
    weights = torch.stack([lstm.weight_hh_l0.to(inputs.dtype) for lstm in directions])
    states = _Recurrence.apply(inputs, weights, [size for size in graph.filled.sum(0).tolist() if size])
    return torch.cat([own.index_select(0, order.argsort()) for own, order in zip(states, orders, strict=True)], dim=1)


def padded_states(directions: tuple[Any, Any], rows: Tensor, graph: Layout) -> Tensor:
    """The same from torch's LSTM, in shapes that a CUDA graph can replay."""
    images, length = graph.padded_rows.shape
    rows, spare, states = rows.float(), images * length, []
    orders = torch.where(graph.real, graph.image_of * length + _places(graph), spare)  # no LSTM sees the spare step
    for lstm, order in zip(directions, orders, strict=True):
        steps = rows.new_zeros(spare + 1, rows.shape[1]).index_add_(0, order, rows)[:-1].view(images, length, -1)
        with torch.autocast(rows.device.type, enabled=False):  # it would pick float16, whose gradients underflow
            states.append(lstm(steps)[0].flatten(0, 1).index_select(0, order % spare))
    return torch.cat(states, dim=1)


class BiLstm(nn.Module, FastPath):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        inputs = [width] + [2 * width] * (layers - 1)
        self.forwards = nn.ModuleList(nn.LSTM(size, width, batch_first=True) for size in inputs)
        self.backwards = nn.ModuleList(nn.LSTM(size, width, batch_first=True) for size in inputs)
        self.merge = Linear(2 * width, width)

    def forward(self, rows: Tensor, graph: Layout) -> Tensor:
        """[objects, width] to the same."""
        states = packed_states if self.fast and rows.is_cpu and torch.is_grad_enabled() else padded_states
        for directions in zip(self.forwards, self.backwards, strict=True):
            rows = states(directions, rows, graph)
        return self.merge(rows)
