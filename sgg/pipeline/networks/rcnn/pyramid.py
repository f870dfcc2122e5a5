"""An R-CNN backbone's feature maps, of which an FPN's are computed only when they are read."""

from typing import Any

import torch
from detectron2.modeling.backbone.fpn import FPN, LastLevelMaxPool
from torch import Tensor
from torch.nn import functional

_TILE = 8
_REACH = 2
"""The cells beyond a box that ROIAlign's shift, least size and interpolation may read."""


class Pyramid:
    def __init__(self, backbone: Any, images: Tensor, tiled: bool = True) -> None:
        """`tiled` lets a CPU compute only the tiles that pooling reads."""
        lazy = type(backbone) is FPN and isinstance(backbone.top_block, LastLevelMaxPool)
        self._fpn, self._tiled = backbone, tiled
        self._stages: dict[str, Tensor] = backbone.bottom_up(images) if lazy else {}
        self._maps: dict[str, Tensor] = {} if lazy else backbone(images)
        self._sums: dict[int, Tensor] = {}
        self._floats: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._maps:
            fpn = self._fpn
            depth = list(fpn.output_shape()).index(name) - len(fpn.in_features)
            if depth == 0:
                self._maps[name] = fpn.top_block(self[fpn.top_block.in_feature])[0]
            else:
                self._maps[name] = fpn.output_convs[-depth - 1](self._sum(-depth - 1))
        return self._maps[name]

    def for_pooling(self, name: str, rois: Tensor) -> Tensor:
        """The map as ROIAlign needs it: that rounds boxes to the map's type, and would copy it on every call."""
        if self._tiled and name not in self._maps and rois.is_cpu and (tiled := self._under(name, rois)) is not None:
            return tiled
        if name not in self._floats:
            self._floats[name] = self[name].contiguous().float()
        return self._floats[name]

    def _under(self, name: str, rois: Tensor) -> Tensor | None:
        """A map that is right only in the tiles under these boxes, if they are few. Small boxes read the finest map."""
        shapes = self._fpn.output_shape()
        step = len(self._fpn.in_features) - 1 - list(shapes).index(name)
        if step < 0 or (layer := self._fpn.output_convs[step]).norm is not None:
            return None
        total = self._sum(step)
        images, channels, height, width = total.shape
        rows, columns = -(-height // _TILE), -(-width // _TILE)
        read = torch.zeros(images, rows, columns, dtype=torch.bool)
        cells = rois[:, 1:] / shapes[name].stride + torch.tensor([-_REACH, -_REACH, _REACH, _REACH])
        for image, (left, top, right, bottom) in zip(
            rois[:, 0].tolist(), (cells // _TILE).clamp(min=0).long().tolist(), strict=True
        ):
            read[int(image), top : bottom + 1, left : right + 1] = True
        if read.float().mean() > 0.5:
            return None
        image, row, column = read.nonzero().T
        padded = functional.pad(total, (1, 1 + columns * _TILE - width, 1, 1 + rows * _TILE - height))
        tiles = padded.unfold(2, _TILE + 2, _TILE).unfold(3, _TILE + 2, _TILE)[image, :, row, column]
        result = torch.zeros(images, channels, rows, _TILE, columns, _TILE)
        result[image, :, row, :, column] = functional.conv2d(tiles, layer.weight, layer.bias).float()
        return result.view(images, channels, rows * _TILE, columns * _TILE)[..., :height, :width]

    def _sum(self, step: int) -> Tensor:
        """The top-down path, so many steps under its coarsest level."""
        if step not in self._sums:
            fpn = self._fpn
            total = fpn.lateral_convs[step](self._stages.pop(fpn.in_features[-step - 1]))
            if step:
                total += functional.interpolate(self._sum(step - 1), scale_factor=2.0)
                if fpn._fuse_type == "avg":
                    total /= 2
            self._sums[step] = total
        return self._sums[step]
