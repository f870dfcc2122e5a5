"""A backbone's last layer as a feature map: a ViT's patch tokens, or a convolutional network's own map."""

from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel

from sgg.cache.features import FeatureShape
from sgg.errors import UserError, first_line
from sgg.pipeline.networks.folding import fold_neighbours
from sgg.pipeline.networks.hf.loading import load_model, read_preprocessing
from sgg.pipeline.networks.hf.mixed import narrow_products, use_cpu_attention
from sgg.pipeline.networks.interface import MapView, Network, Pixels
from sgg.pipeline.networks.weights import NetworkFiles
from sgg.runtime.devices import FastPath
from sgg.settings.sections import ExtractSettings

_MOST_EXTRA_TOKENS = 9  # a class token and registers


class HubBackbone(Network, FastPath):
    def __init__(self, files: NetworkFiles, settings: ExtractSettings) -> None:
        model = load_model(AutoModel, files, "backbone")
        sizing, mean, std = read_preprocessing(files, model.config)
        model = getattr(model, "vision_model", model)  # CLIP and its kin hold a text model too
        stride = _token_stride(model.config)
        free_size = "interpolate_pos_encoding" in signature(model.forward).parameters
        last_map = partial(_last_map, stride=stride, options={"interpolate_pos_encoding": True} if free_size else {})
        unit = stride if stride > 1 else 16
        probe = torch.linspace(-2, 2, 3 * 20 * unit**2).view(1, 3, 4 * unit, 5 * unit)
        try:
            with torch.no_grad():
                channels = last_map(model, probe).shape[1]
        except (ValueError, TypeError, AttributeError, AssertionError, RuntimeError) as error:
            raise UserError(f"{files.name} gives no feature map for photos of any shape: {first_line(error)}") from None
        shape = FeatureShape.pooled(channels, settings.grid)
        super().__init__(shape, replace(sizing, patch=stride).with_short(settings.size), mean, std)
        self.last_map = last_map
        model = fold_neighbours(model, lambda network: last_map(network, probe))
        self.model = model.to(memory_format=torch.channels_last)

    def narrow(self, dtype: torch.dtype) -> None:
        narrow_products(self.model, dtype)
        if self.fast:
            use_cpu_attention(self.model)

    def forward(self, pixels: Pixels) -> MapView:
        return MapView(self.feature_map(self.normalize(pixels)))

    def feature_map(self, images: Tensor) -> Tensor:
        return self.last_map(self.model, images)


def _token_stride(config: Any) -> int:
    """The side of a token of the last layer, in pixels; 1 for a network without tokens."""
    patch = getattr(config, "patch_size", 1)
    stages = len(getattr(config, "depths", [0]))  # each further stage of a Swin halves the map
    return patch * 2 ** (stages - 1) if isinstance(patch, int) and patch > 1 else 1


def _last_map(model: nn.Module, images: Tensor, stride: int, options: dict[str, bool]) -> Tensor:
    hidden: Tensor = model(pixel_values=images, **options).last_hidden_state
    if hidden.ndim == 4:
        return hidden
    height, width = images.shape[2] // stride, images.shape[3] // stride
    if not 0 <= hidden.shape[1] - height * width <= _MOST_EXTRA_TOKENS:
        raise ValueError(f"its {hidden.shape[1]} tokens do not form a grid of {height} x {width}")
    return hidden[:, -height * width :].unflatten(1, (height, width)).permute(0, 3, 1, 2)
