"""A Transformers model in mixed precision: matrix products in 16 bits, and what they add up to in float32."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

_ATTENTION = "sgg"
_SCORES_AT_ONCE = 2**20


def narrow_products(model: nn.Module, dtype: torch.dtype) -> None:
    """The residual stream and the norms stay exact. Rounding them after every layer is most of a ViT's error."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.to(dtype)
    forward, device = model.forward, next(model.parameters()).device

    def mixed(*arguments: Any, **options: Any) -> Any:
        with torch.autocast(device.type, dtype):
            return forward(*arguments, **options)

    model.forward = mixed


def use_cpu_attention(model: Any) -> None:
    """Without AMX, torch's fused attention takes as long in bfloat16 as in float32; two plain products take half."""
    fused = getattr(getattr(model, "config", None), "_attn_implementation", None) == "sdpa"
    if fused and next(model.parameters()).is_cpu and not torch.cpu._is_amx_tile_supported():
        AttentionInterface.register(_ATTENTION, attend)
        AttentionMaskInterface.register(_ATTENTION, AttentionMaskInterface()["sdpa"])
        model.config._attn_implementation = _ATTENTION


def attend(
    layer: nn.Module, queries: Tensor, keys: Tensor, values: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """From [images, heads, tokens, width] each, to [images, tokens, heads, width]."""
    plain = attention_mask is None and options.get("position_bias") is None and queries.shape[1] == keys.shape[1]
    if not (plain and values.dtype == torch.bfloat16):
        return AttentionInterface()["sdpa"](layer, queries, keys, values, attention_mask, **options)
    # The softmax ignores what all keys share. Without it the scores are smaller, and so is their rounding.
    keys = (keys - keys.mean(2, keepdim=True)).transpose(2, 3)
    queries = queries * (options.get("scaling") or queries.shape[3] ** -0.5)
    result = values.new_empty(*queries.transpose(1, 2).shape[:3], values.shape[3])
    step = max(1, _SCORES_AT_ONCE // keys.shape[3])
    for head in range(queries.shape[1]):
        for start in range(0, queries.shape[2], step):
            rows = slice(start, start + step)
            result[:, rows, head] = (queries[:, head, rows] @ keys[:, head]).softmax(2) @ values[:, head]
    return result, None
