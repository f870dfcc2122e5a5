"""Float32 linear layers through oneDNN. Torch gives them to MKL, which takes twice as long on AMD processors."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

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
