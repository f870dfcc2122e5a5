"""Folding batch norms into the convolutions before them, which saves a pass over every activation."""

from collections.abc import Callable
from copy import deepcopy
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights


def is_batch_norm(module: object) -> bool:
    """Each library has a frozen batch norm class of its own."""
    return getattr(module, "running_var", None) is not None


def fold(convolution: nn.Conv2d, norm: Any) -> None:
    """Make the convolution compute what it and the norm do in evaluation."""
    convolution.weight, convolution.bias = fuse_conv_bn_weights(
        convolution.weight,
        convolution.bias,
        norm.running_mean,
        norm.running_var,
        getattr(norm, "eps", 1e-5),
        norm.weight,
        norm.bias,
    )


def fold_neighbours(network: nn.Module, probe: Callable[[nn.Module], Tensor]) -> Any:
    """The network with each batch norm folded into the convolution declared just before it.

    Declaration order only suggests the flow of data, so the network stays as it is if the probe's result changes.
    """
    if not any(map(is_batch_norm, network.modules())):
        return network
    folded = deepcopy(network)
    for parent in list(folded.modules()):
        for (_, convolution), (name, norm) in pairwise(list(parent.named_children())):
            norms_it = is_batch_norm(norm) and len(norm.get_buffer("running_var")) == getattr(
                convolution, "out_channels", 0
            )
            if isinstance(convolution, nn.Conv2d) and norms_it:
                fold(convolution, norm)
                parent.add_module(name, nn.Identity())
    with torch.no_grad():
        before, after = probe(network), probe(folded)
    return folded if (after - before).norm() <= 1e-4 * before.norm() else network
