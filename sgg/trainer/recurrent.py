"""A bidirectional LSTM over the objects of each image, from right to left."""

import torch
from torch import Tensor, nn

from sgg.trainer.graph import Layout

_SHUT = -1e4
_MARKS = 32
"""Input columns that mark a gap. One would do, but matrix kernels want round widths."""


def _lanes(counts: list[int], length: int) -> list[int]:
    """Where each image starts in rows of `length` steps, which images share with a gap between them."""
    starts, used = [0] * len(counts), [0]
    for image in sorted(range(len(counts)), key=lambda image: -counts[image]):
        lane = next((lane for lane, taken in enumerate(used) if taken + counts[image] <= length), len(used))
        used += [0] * (lane == len(used))
        starts[image] = lane * length + used[lane]
        used[lane] += counts[image] + 1
    return starts


def _through_gaps(lstm: nn.Module, steps: Tensor, gaps: Tensor) -> Tensor:
    """A gap shuts all gates, so the next image starts from a state of exactly zero."""
    weight, *others = lstm.parameters()
    weights = [torch.cat([weight, weight.new_full((len(weight), _MARKS), _SHUT)], dim=1), *others]
    start = steps.new_zeros(1, len(steps), len(weight) // 4)
    marked = torch.cat([steps, gaps.expand(-1, -1, _MARKS).to(steps.dtype)], dim=2)
    return torch.lstm(marked, (start, start), weights, True, 1, 0.0, lstm.training, False, True)[0]


class BiLstm(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        inputs = [width] + [2 * width] * (layers - 1)
        self.forwards = nn.ModuleList(nn.LSTM(size, width, batch_first=True) for size in inputs)
        self.backwards = nn.ModuleList(nn.LSTM(size, width, batch_first=True) for size in inputs)
        self.merge = nn.Linear(2 * width, width)

    def forward(self, rows: Tensor, graph: Layout) -> Tensor:
        """[objects, width] to the same."""
        lanes, length = graph.slots.shape
        counts, position = graph.filled.sum(1), graph.slot_of % length
        starts = length * torch.arange(lanes, device=rows.device)
        if rows.is_cpu:  # it pays for every empty step, so short images share a row
            starts = torch.tensor(_lanes(counts.tolist(), length))
            lanes = int(starts.max()) // length + 1
        start, count = starts[graph.image_of], counts[graph.image_of]
        # Padded objects claim the first slot too. They go to a spare step, which no LSTM sees.
        own = graph.packed(graph.slots) == torch.arange(len(rows), device=rows.device)
        real, spare = own & graph.packed(graph.filled), lanes * length
        orders = [torch.where(real, start + place, spare) for place in (position, count - 1 - position)]

        def run(lstm: nn.Module, inputs: Tensor, order: Tensor) -> Tensor:
            steps = (
                inputs.new_zeros(spare + 1, inputs.shape[1]).index_add_(0, order, inputs)[:-1].view(lanes, length, -1)
            )
            if rows.is_cpu:
                gaps = torch.ones(spare + 1).index_fill_(0, order, 0)[:-1].view(lanes, length, 1)
                states = _through_gaps(lstm, steps, gaps)
            else:
                with torch.autocast("cuda", enabled=False):  # it would pick float16, whose gradients underflow
                    states = lstm(steps)[0]
            return states.flatten(0, 1).index_select(0, order % spare)

        rows = rows.float()
        for layers in zip(self.forwards, self.backwards, strict=True):
            rows = torch.cat(
                [run(lstm, rows, order) for lstm, order in zip(layers, orders, strict=True)], dim=1
            ).float()
        return self.merge(rows)
