"""An R-CNN's second stage behind one interface, whether it is a standard, a C4 or a cascade head."""

from typing import Any

import torch
from detectron2.modeling.poolers import assign_boxes_to_levels
from detectron2.modeling.roi_heads import Res5ROIHeads
from detectron2.structures import Boxes
from torch import Tensor, nn

from sgg.pipeline.networks.rcnn.pyramid import Pyramid
from sgg.runtime.devices import upload

_POOLED_AT_ONCE = 2**26  # float32 values


class BoxHeads(nn.Module):
    """Stages that each turn a pooled box into a vector, and that into logits and box deltas. Most models have one."""

    def __init__(self, roi_heads: Any, channels: int, inclusive: bool) -> None:
        super().__init__()
        self.inclusive = inclusive
        if isinstance(roi_heads, Res5ROIHeads):
            self.levels, self.pooler = roi_heads.in_features, roi_heads.pooler
            trunks = nn.Sequential(roi_heads.res5, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        else:
            self.levels, self.pooler, trunks = roi_heads.box_in_features, roi_heads.box_pooler, roi_heads.box_head
        self.trunks = _stages(trunks)
        self.predictors: Any = _stages(roi_heads.box_predictor)
        self.pooled_shape = torch.Size([channels, *self.pooler.output_size])

    def vectors(self, pyramid: Pyramid, rois: Tensor, stage: int) -> Tensor:
        """[boxes, width] float32. Boxes that are still on the host cost a GPU no synchronisation."""
        trunk = self.trunks[stage]
        weight = next(trunk.parameters())
        chunks = rois.split(max(_POOLED_AT_ONCE // self.pooled_shape.numel(), 1))
        return torch.cat([trunk(self._pool(pyramid, chunk, weight)).float() for chunk in chunks])

    def logits(self, vectors: list[Tensor]) -> Tensor:
        """From each stage's vectors, with the background first. A cascade averages its stages' probabilities."""
        each = [predictor.cls_score(rows) for predictor, rows in zip(self.predictors, vectors, strict=True)]
        if len(each) > 1:
            return torch.stack(each).softmax(2).mean(0).clamp(min=1e-30).log().roll(1, 1)
        return each[0].roll(1, 1)

    def regress(self, vectors: Tensor, boxes: Tensor, stage: int) -> Tensor:
        """[boxes, classes, 4], or [boxes, 1, 4] if all classes share one regressor."""
        predictor = self.predictors[stage]
        return predictor.box2box_transform.apply_deltas(predictor.bbox_pred(vectors), boxes).unflatten(1, (-1, 4))

    def _pool(self, pyramid: Pyramid, rois: Tensor, like: Tensor) -> Tensor:
        pooler = self.pooler
        levels = assign_boxes_to_levels(
            [Boxes(rois[:, 1:])], pooler.min_level, pooler.max_level, pooler.canonical_box_size, pooler.canonical_level
        ).cpu()
        order = upload(levels.argsort(stable=True), like.device)
        counts = levels.bincount(minlength=len(self.levels)).tolist()
        rois = upload(rois, like.device)[order]
        if self.inclusive:
            rois[:, 3:] -= 1
        pooled = like.new_empty(len(rois), *self.pooled_shape)
        for name, align, places, boxes in zip(
            self.levels, pooler.level_poolers, order.split(counts), rois.split(counts), strict=True
        ):
            if len(boxes):
                pooled.index_copy_(0, places, align(pyramid.for_pooling(name, boxes), boxes).to(like.dtype))
        return pooled


def _stages(module: nn.Module) -> nn.ModuleList:
    return module if isinstance(module, nn.ModuleList) else nn.ModuleList([module])
