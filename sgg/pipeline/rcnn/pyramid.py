"""An R-CNN backbone's feature maps, of which an FPN's are computed only when they are read."""

from typing import Any

from detectron2.modeling.backbone.fpn import FPN, LastLevelMaxPool
from torch import Tensor
from torch.nn import functional


class Pyramid:
    def __init__(self, backbone: Any, images: Tensor) -> None:
        lazy = type(backbone) is FPN and isinstance(backbone.top_block, LastLevelMaxPool)
        self._fpn = backbone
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

    def for_pooling(self, name: str) -> Tensor:
        """The map as ROIAlign needs it: that rounds boxes to the map's type, and would copy it on every call."""
        if name not in self._floats:
            self._floats[name] = self[name].contiguous().float()
        return self._floats[name]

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
