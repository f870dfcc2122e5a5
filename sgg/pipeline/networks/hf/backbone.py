"""A backbone's last layer as a feature map: a ViT's patch tokens, or a convolutional network's own map."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

import torch
from torch import Tensor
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
_FREE_SIZE = {"interpolate_pos_encoding": True}
"""Arguments of `forward`."""
_TIMM_FREE_SIZE = {"dynamic_img_size": True, "strict_img_size": False}
"""Arguments of a timm model's constructor."""


class HubBackbone(Network, FastPath):
    def __init__(self, files: NetworkFiles, settings: ExtractSettings) -> None:
        whole = _load(files)
        model = getattr(whole, "vision_model", whole)  # CLIP and its kin hold a text model too
        stride = _token_stride(model)
        unit = stride if stride >= 8 else 32
        probe = torch.linspace(-2, 2, 3 * 20 * unit**2).view(1, 3, 4 * unit, 5 * unit)
        try:
            last_map, channels = _probed(model, stride, probe, probe[..., : 2 * unit, : 3 * unit])
        except (ValueError, TypeError, AttributeError, AssertionError, RuntimeError) as error:
            raise UserError(f"{files.name} gives no feature map for photos of any shape: {first_line(error)}") from None
        sizing, mean, std, bgr = read_preprocessing(files, whole.config)
        shape = FeatureShape.pooled(channels, settings.grid)
        super().__init__(shape, replace(sizing, patch=stride).with_short(settings.size), mean, std)
        self.last_map, self.bgr = last_map, bgr
        model = fold_neighbours(model, lambda network: last_map(network, probe))
        self.model = model.to(memory_format=torch.channels_last)

    def narrow(self, dtype: torch.dtype) -> None:
        narrow_products(self.model, dtype)
        if self.fast:
            use_cpu_attention(self.model)

    def forward(self, pixels: Pixels) -> MapView:
        return MapView(self.feature_map(self.normalize(pixels)))

    def feature_map(self, images: Tensor) -> Tensor:
        return self.last_map(self.model, images.flip(1) if self.bgr else images)


def _load(files: NetworkFiles) -> Any:
    """So that it takes images of any size, and hides no patch."""
    model = load_model(AutoModel, files, "backbone")
    if model.config.model_type == "vit_mae":
        model.config.mask_ratio = 0.0
    for layer in model.modules():
        # A Swin keeps the windows that it was trained with, which one small image would shrink for good.
        # `always_partition` would shift those of the last stage, which training never did.
        if hasattr(layer, "set_shift_and_window_size"):
            layer.set_shift_and_window_size(layer.input_resolution)
            layer.set_shift_and_window_size = lambda _: None
    if hasattr(model, "timm_model") and (free := _accepted(_TIMM_FREE_SIZE, type(model.timm_model))):
        return load_model(AutoModel, files, "backbone", model_args=(model.config.model_args or {}) | free)
    return model


def _accepted(options: dict[str, bool], function: Callable[..., Any]) -> dict[str, bool]:
    return {name: value for name, value in options.items() if name in signature(function).parameters}


def _token_stride(model: Any) -> int:
    """The side of a token of the last layer, in pixels; 1 for a network without tokens."""
    if hasattr(model, "timm_model"):
        return model.timm_model.feature_info[-1]["reduction"] if hasattr(model.timm_model, "patch_embed") else 1
    patch = getattr(model.config, "patch_size", 1)
    stages = len(getattr(model.config, "depths", [0]))  # each further stage of a Swin halves the map
    return patch * 2 ** (stages - 1) if isinstance(patch, int) and patch > 1 else 1


@dataclass(frozen=True)
class _LastMap:
    stride: int
    options: dict[str, bool]
    channels_last: bool = False

    def __call__(self, model: Any, images: Tensor) -> Tensor:
        """[images, channels, rows, columns]."""
        height, width = images.shape[2] // self.stride, images.shape[3] // self.stride
        options: dict[str, Any] = dict(self.options)
        if model.config.model_type == "vit_mae":  # it sorts its patches by this noise
            options["noise"] = torch.arange(height * width, device=images.device).expand(images.shape[0], -1)
        hidden: Tensor = model(pixel_values=images, **options).last_hidden_state
        if hidden.ndim == 4:
            return hidden.permute(0, 3, 1, 2) if self.channels_last else hidden
        if not 0 <= hidden.shape[1] - height * width <= _MOST_EXTRA_TOKENS:
            raise ValueError(f"its {hidden.shape[1]} tokens do not form a grid of {height} x {width}")
        return hidden[:, -height * width :].unflatten(1, (height, width)).permute(0, 3, 1, 2)


@torch.no_grad()
def _probed(model: Any, stride: int, large: Tensor, small: Tensor) -> tuple[_LastMap, int]:
    """With the map's channels, which lie on the one axis that does not follow the image's size."""
    last_map = _LastMap(stride, _accepted(_FREE_SIZE, model.forward))
    first, other, again = (last_map(model, images) for images in (large, small, large))
    if first.shape != again.shape or not torch.allclose(first, again, rtol=1e-3, atol=1e-4, equal_nan=True):
        raise ValueError("one image gives other features each time")
    fixed = [axis for axis in (1, 2, 3) if first.shape[axis] == other.shape[axis]]
    if fixed not in ([1], [3]):
        raise ValueError(f"its output of {list(first.shape)} does not follow the image's height and width")
    return replace(last_map, channels_last=fixed == [3]), first.shape[fixed[0]]
