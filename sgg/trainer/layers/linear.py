"""Linear layers, on rows and on the two objects of each pair."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg.runtime.devices import FastPath
from sgg.trainer.interface.graph import Layout
from sgg.trainer.interface.setup import Setup

_BLOCKS = (4096, 1024, 256, 64)
"""oneDNN keeps a kernel for each shape, which adds up to gigabytes unless rows come in a few fixed counts."""
_LARGE_LAYER = 2**14


class Linear(nn.Linear, FastPath):
    """Evaluates through oneDNN on a CPU. Torch gives float32 to MKL, which takes twice as long on AMD processors."""

    def forward(self, rows: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not (self.fast and self._suits_onednn(rows)):
            return super().forward(rows)
        pieces, bias = [], self.bias if self.bias is None else self.bias.contiguous()
        for block in _BLOCKS:
            while len(rows) >= block:
                pieces.append(torch.ops.mkldnn._linear_pointwise(rows[:block], self.weight, bias, "none", [], ""))
                rows = rows[block:]
        if len(rows) or not pieces:
            pieces.append(F.linear(rows, self.weight, bias))
        return torch.cat(pieces) if len(pieces) > 1 else pieces[0]

    def _suits_onednn(self, rows: Tensor) -> bool:
        plain = rows.is_cpu and rows.ndim == 2 and rows.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        available = bool(torch.backends.mkldnn.enabled) and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        return plain and available and self.weight.numel() >= _LARGE_LAYER


class PairLinear(nn.Module):
    """W [subject; object] + b on each pair, as W1 subject + W2 object + b, computed once for each object."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.subject = Linear(inputs, outputs)
        self.object = Linear(inputs, outputs, bias=False)

    def forward(self, rows: Tensor, graph: Layout, object_rows: Tensor | None = None) -> Tensor:
        """[objects, inputs] to [pairs, outputs]. `object_rows` serve the object's role, where that has its own."""
        as_object = self.object(rows if object_rows is None else object_rows)
        return graph.at_subjects(self.subject(rows)).add_(graph.at_objects(as_object))


class LabelLinear(Linear):
    """A head's object logits: the object classifier's, plus a correction from the context that starts at zero."""

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__(inputs, classes)
        nn.init.zeros_(self.weight), nn.init.zeros_(self.bias)
        self.prior = nn.Parameter(torch.ones(()))

    def forward(self, rows: Tensor, object_logits: Tensor | None) -> Tensor:  # type: ignore[override]
        """[objects, inputs], and their rows of `graph.object_logits`."""
        assert object_logits is not None
        return super().forward(rows) + self.prior * object_logits.detach()


def predicate_classifier(inputs: int, setup: Setup, biased: bool = False) -> Linear:
    """It starts at the predicates' frequencies, unless the frequency bias will be added to it.

    A head that must learn those first does so by saturating its units.
    """
    linear, counts = Linear(inputs, setup.predicates), torch.tensor(setup.priors.predicate_counts) + 1
    nn.init.normal_(linear.weight, std=1 / math.sqrt(inputs))
    linear.bias.data[:] = 0 if biased else (counts / counts.sum()).log()
    return linear


def mlp(inputs: int, hidden: int, outputs: int, dropout: float = 0) -> nn.Module:
    activation = nn.Sequential(nn.ReLU(True), nn.Dropout(dropout)) if dropout else nn.ReLU(True)
    return nn.Sequential(Linear(inputs, hidden), activation, Linear(hidden, outputs))


def fuse(first: Tensor, second: Tensor) -> Tensor:
    """The fusion of Zhang, Hare and Prugel-Bennett 2018, which GPS-Net and PE-Net use."""
    return (first + second).relu() - (first - second).square()
