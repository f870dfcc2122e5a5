"""DETR (Carion et al. 2020) and its descendants: a backbone, a projection of its map, and a box for each query."""

import threading
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert
from transformers import AutoModelForObjectDetection

from sgg.cache.features import FeatureShape
from sgg.errors import UserError
from sgg.pipeline.networks.folding import fold_neighbours
from sgg.pipeline.networks.hf.loading import load_model, read_preprocessing
from sgg.pipeline.networks.hf.mixed import narrow_products, use_cpu_attention
from sgg.pipeline.networks.interface import Network, Pixels
from sgg.pipeline.networks.queries import QueryView
from sgg.pipeline.networks.weights import NetworkFiles
from sgg.runtime.devices import FastPath
from sgg.settings.sections import ExtractSettings
from sgg.structures.scenes import BACKGROUND, normal_name

_PROJECTIONS = ("input_projection", "input_proj", "encoder_input_proj")  # DETR's, Deformable DETR's and RT-DETR's
_seen = threading.local()
"""The projected map of the pass that this thread has just run."""


class Detr(Network, FastPath):
    def __init__(self, files: NetworkFiles, settings: ExtractSettings) -> None:
        # RT-DETR would otherwise keep the anchors and the position encodings of one size.
        model = load_model(AutoModelForObjectDetection, files, "detector", anchor_image_size=None, eval_size=None)
        config, core = model.config, getattr(model, "model", model)
        if not (hasattr(core, "backbone") and _projections(core)):
            raise UserError(f"{files.name} is a {config.model_type}; of Hugging Face's detectors, sgg runs the DETRs")
        sizing, mean, std, bgr = read_preprocessing(files, config)
        if hasattr(core, "encoder_input_proj"):  # RT-DETR adds its levels to each other, so each must halve exactly
            sizing = replace(sizing, patch=32)
        channels = next(part for part in _projections(core)[0].modules() if isinstance(part, nn.Conv2d)).out_channels
        names = (BACKGROUND, *(normal_name(config.id2label[label]) for label in sorted(config.id2label)))
        shape = FeatureShape.pooled(channels, settings.grid, names)
        super().__init__(shape, sizing.with_short(settings.size), mean, std)
        probe = torch.linspace(-2, 2, 3 * 64 * 64).view(1, 3, 64, 64)
        core.backbone = fold_neighbours(core.backbone, lambda net: net(probe, torch.ones(1, 64, 64))[-1][0])
        core.backbone.to(memory_format=torch.channels_last)
        core.backbone.register_forward_pre_hook(_to_own_dtype)
        for projection in _projections(core):
            projection.register_forward_pre_hook(_to_own_dtype)
        _projections(core)[:2][-1].register_forward_hook(_keep_map)  # of several levels, the second has stride 16
        self.model: Any = model
        self.settings, self.bgr = settings, bgr

    def narrow(self, dtype: torch.dtype) -> None:
        """The decoder places the boxes, and a deformable encoder its sampling points, so both stay exact."""
        core = self.model.model
        core.backbone.to(dtype)
        if hasattr(core, _PROJECTIONS[0]):
            narrow_products(core.encoder, dtype)
            if self.fast:
                use_cpu_attention(self.model)

    def forward(self, pixels: Pixels) -> QueryView:
        images = self.normalize(pixels)
        output = self.model(pixel_values=images.flip(1) if self.bgr else images)
        boxes = box_convert(output.pred_boxes, "cxcywh", "xyxy").clamp(0, 1)
        boxes[..., ::2] *= pixels.values.shape[2]
        boxes[..., 1::2] *= pixels.values.shape[1]
        # Models with a sigmoid for each class have no background logit; one of 0 gives a lone class the same score.
        has_background = output.logits.shape[2] == self.shape.logits
        logits = output.logits.roll(1, 2) if has_background else functional.pad(output.logits, (1, 0))
        return QueryView(vars(_seen).pop("feature_map"), boxes, logits, self.settings)


def _projections(core: nn.Module) -> list[nn.Module]:
    found = next((getattr(core, name) for name in _PROJECTIONS if hasattr(core, name)), nn.ModuleList())
    return list(found) if isinstance(found, nn.ModuleList) else [found]


def _keep_map(projection: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    _seen.feature_map = output


def _to_own_dtype(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Carries values into the 16-bit backbone, and out of it into the float32 transformer."""
    return inputs[0].to(next(module.parameters()).dtype), *inputs[1:]
