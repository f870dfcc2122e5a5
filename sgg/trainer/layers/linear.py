"""A linear layer on the two ends of each pair, computed once for each object."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from sgg.trainer.interface.graph import Layout


class PairLinear(nn.Module):
    """W [subject; object] + b, as W1 subject + W2 object + b."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.subject = nn.Linear(inputs, outputs)
        self.object = nn.Linear(inputs, outputs, bias=False)

    def forward(self, rows: Tensor, graph: Layout, object_rows: Tensor | None = None) -> Tensor:
        """[objects, inputs] to [pairs, outputs]. `object_rows` serve the object's role, where that has its own."""
        as_object = self.object(rows if object_rows is None else object_rows)
        return graph.at_subjects(self.subject(rows)).add_(graph.at_objects(as_object))


_BLOCKS = (4096, 1024, 256, 64)
"""oneDNN keeps a kernel for each shape, which adds up to gigabytes unless rows come in a few fixed counts."""
_LARGE_LAYER = 2**14


class OneDnnLinear(TorchFunctionMode):
    """For a CPU, without gradients."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        usable = function is F.linear and len(arguments) == 3 and torch.backends.mkldnn.enabled
        if usable and arguments[0].ndim == 2 and arguments[1].numel() >= _LARGE_LAYER:
            return _linear(*arguments)
        return function(*arguments, **(options or {}))


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    pieces = []
    for block in _BLOCKS:
        while len(rows) >= block:
            pieces.append(torch.ops.mkldnn._linear_pointwise(rows[:block], weight, bias, "none", [], ""))
            rows = rows[block:]
    if len(rows) or not pieces:
        pieces.append(F.linear(rows, weight, bias))
    return torch.cat(pieces) if len(pieces) > 1 else pieces[0]
