"""Any two-stage detector made of Detectron2's modules, tuned for inference."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from detectron2.layers import Conv2d, DeformConv, ModulatedDeformConv
from torch import Tensor, nn
from torch.nn import functional

from sgg.cache.features import FeatureShape
from sgg.errors import UserError, first_line
from sgg.pipeline.networks.folding import fold, is_batch_norm
from sgg.pipeline.networks.interface import Detections, Network, Pixels, Sizing, require_finite
from sgg.pipeline.networks.rcnn.heads import BoxHeads
from sgg.pipeline.networks.rcnn.proposals import choose_detections, propose
from sgg.pipeline.networks.rcnn.pyramid import Pyramid
from sgg.runtime.devices import FastPath, upload
from sgg.settings.sections import ExtractSettings
from sgg.structures.scenes import BACKGROUND, normal_name

_UNION_STRIDE = 16


class Conventions(NamedTuple):
    """What a detector was trained with, beyond its modules."""

    sizing: Sizing
    bgr: bool
    inclusive: bool = False
    """Whether it takes x2 and y2 for a box's last pixel. Boxes here stay exclusive, except on entering ROIAlign."""
    classes: Sequence[str] | None = None


class RCNN(Network, FastPath):
    def __init__(self, model: Any, conventions: Conventions, settings: ExtractSettings) -> None:
        """`model` is a `GeneralizedRCNN` with its weights, and is taken apart."""
        maps = model.backbone.output_shape()
        names = getattr(model.roi_heads, "box_in_features", None) or model.roi_heads.in_features
        union_level = min(names, key=lambda name: abs(maps[name].stride - _UNION_STRIDE))
        heads = BoxHeads(model.roi_heads, maps[union_level].channels, conventions.inclusive)
        last = heads.predictors[-1]
        shape = FeatureShape(
            roi=last.cls_score.in_features,
            channels=maps[union_level].channels,
            grid=settings.grid,
            logits=last.cls_score.out_features,
            class_boxes=last.bbox_pred.out_features == 4 * (last.cls_score.out_features - 1),
            classes=(BACKGROUND, *map(normal_name, conventions.classes)) if conventions.classes else None,
        )
        sizing = replace(conventions.sizing, pad=max(model.backbone.size_divisibility, 1))
        mean, std = (values.flatten().tolist() for values in (model.pixel_mean, model.pixel_std))
        order = -1 if conventions.bgr else 1
        super().__init__(shape, sizing.with_short(settings.size), mean[::order], std[::order])
        self.backbone: Any = model.backbone
        self.rpn: Any = model.proposal_generator
        self.heads, self.union_level, self.conventions, self.settings = heads, union_level, conventions, settings
        for module in list(self.modules()):
            if isinstance(module, Conv2d) and is_batch_norm(module.norm):
                fold(module, module.norm)
                module.norm = None
        # Detectron2's deformable kernels know neither bfloat16 nor channels-last.
        self.deformable = any(isinstance(module, DeformConv | ModulatedDeformConv) for module in self.modules())
        self.layout = torch.contiguous_format if self.deformable else torch.channels_last
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.weight.data = module.weight.data.contiguous(memory_format=self.layout)

    def narrow(self, dtype: torch.dtype) -> None:
        if not self.deformable:
            for part in (self.backbone, self.rpn.rpn_head, self.heads.trunks):
                part.to(dtype)

    def forward(self, pixels: Pixels) -> "_View":
        images = self.normalize(pixels).to(next(self.backbone.parameters()).dtype)
        images = images.flip(1) if self.conventions.bgr else images
        try:
            return _View(self, Pyramid(self.backbone, images.contiguous(memory_format=self.layout), self.fast), pixels)
        except NotImplementedError as error:  # modulated deformable convolutions on a CPU
            raise UserError(f"{self.settings.detector} cannot run on {images.device}: {first_line(error)}") from None


class _View(NamedTuple):
    network: RCNN
    pyramid: Pyramid
    pixels: Pixels

    @property
    def feature_map(self) -> Tensor:
        return self.pyramid[self.network.union_level]

    def describe(self, rois: Tensor) -> tuple[Tensor, Tensor]:
        heads = self.network.heads
        vectors = [heads.vectors(self.pyramid, rois, stage) for stage in range(len(heads.trunks))]
        return vectors[-1], heads.logits(vectors)

    def detect(self, proposals: Tensor) -> list[Detections]:
        network, heads, device = self.network, self.network.heads, self.pixels.values.device
        low, high = self._bounds()
        own = propose(network.rpn, [self.pyramid[name] for name in network.rpn.in_features], low, high)
        given = upload(proposals[:, 1:].contiguous(), device).split(
            proposals[:, 0].long().bincount(minlength=len(own)).tolist()
        )
        rois = torch.cat(
            [
                functional.pad(torch.cat(both), (1, 0), value=image)
                for image, both in enumerate(zip(own, given, strict=True))
            ]
        )
        counts = [len(first) + len(second) for first, second in zip(own, given, strict=True)]
        high = high[rois[:, 0].long(), None]
        vectors = []
        for stage in range(len(heads.trunks)):
            vectors.append(heads.vectors(self.pyramid, rois, stage))
            boxes = heads.regress(vectors[-1], rois[:, 1:], stage).clamp(low, high)
            require_finite(vectors[-1], boxes)
            rois = torch.cat([rois[:, :1], boxes[:, 0]], dim=1)  # a cascade's next stage starts from these
        logits = heads.logits(vectors)
        require_finite(logits)
        return list(map(self._detections, boxes.split(counts), logits.split(counts)))

    def _bounds(self) -> tuple[Tensor, Tensor]:
        """The least [4] and the most [images, 4] that a box's coordinates may be."""
        pixel = float(self.network.conventions.inclusive)
        high = torch.from_numpy(self.pixels.sizes).repeat(1, 2) - torch.tensor([pixel, pixel, 0, 0])
        bounds = upload(torch.cat([torch.tensor([[0, 0, pixel, pixel]]), high]), self.pixels.values.device)
        return bounds[0], bounds[1:]

    def _detections(self, boxes: Tensor, logits: Tensor) -> Detections:
        probabilities = logits.softmax(1)[:, 1:]
        boxes = boxes.expand(-1, probabilities.shape[1], -1)
        kept, classes = choose_detections(boxes, probabilities, self.network.settings)
        final = boxes[kept, classes]
        # The background has no regressor, so its box is the detection's own.
        class_boxes = torch.cat([final[:, None], boxes[kept]], dim=1) if self.network.shape.class_boxes else None
        return Detections(final, probabilities[kept, classes], logits[kept], class_boxes)
