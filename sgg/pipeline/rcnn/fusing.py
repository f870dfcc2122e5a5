"""ResNet bottlenecks as oneDNN runs them fastest: weights packed once, ReLU and shortcut inside the convolution."""

from typing import Any

import torch
from detectron2.modeling.backbone.resnet import BottleneckBlock
from torch import Tensor, nn


class FusedBottleneck(nn.Module):
    """The operators are those that `torch.compile` emits, without its minute of compiling for each photo size."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block: Any = block
        self._packed: dict[nn.Conv2d, Tensor] = {}

    def _arguments(self, layer: Any, inputs: Tensor) -> tuple[Any, ...]:
        geometry = layer.padding, layer.stride, layer.dilation, layer.groups
        if layer not in self._packed:
            self._packed[layer] = torch.ops.mkldnn._reorder_convolution_weight(layer.weight, *geometry, inputs.shape)
        return self._packed[layer], layer.bias, *geometry

    def forward(self, inputs: Tensor) -> Tensor:
        block, convolve, values = self.block, torch.ops.mkldnn._convolution_pointwise, inputs
        for layer in (block.conv1, block.conv2):
            values = convolve(values, *self._arguments(layer, values), "relu", [], "")
        if block.shortcut is not None:
            inputs = convolve(inputs, *self._arguments(block.shortcut, inputs), "none", [], "")
        # In place: only a stage's last output is read again, and the next stage starts with a shortcut of its own.
        add_to = torch.ops.mkldnn._convolution_pointwise_.binary
        return add_to(inputs, values, *self._arguments(block.conv3, values), "add", None, "relu", [], "")


def fuse_bottlenecks(backbone: nn.Module) -> None:
    """Replace those whose norms are folded. The result is for a CPU, and cannot be copied or moved."""
    for stage in list(backbone.modules()):
        for name, block in stage.named_children():
            if type(block) is BottleneckBlock and block.conv1.norm is None:
                stage.add_module(name, FusedBottleneck(block))
