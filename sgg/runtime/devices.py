"""Where torch computes and in which precision, and copies that make neither the host nor a GPU wait."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from sgg.errors import UserError


def pick_device(setting: str = "auto") -> torch.device:
    if setting == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(setting)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"device is {setting}, but torch sees {torch.cuda.device_count()} GPUs; set device=auto")
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # streams and CUDA graphs belong to the current device
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def feature_budget(device: torch.device, gigabytes: float | None) -> float:
    """The bytes of features that a run may keep on the device. A CPU streams them nearly as fast, so it keeps few."""
    if gigabytes is not None:
        return 1e9 * gigabytes
    if device.type != "cuda":
        return 1e9
    return (torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)) / 2


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def true_float32(device: torch.device) -> AbstractContextManager[None]:
    """cuDNN would otherwise round float32 to the 10 bits of TF32."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if device.type == "cuda" else nullcontext()


class FastPath:
    """A layer that has a form of its own for a CPU, besides torch's plain one."""

    fast = True


def use_fast_paths(model: nn.Module, enabled: bool) -> None:
    for layer in model.modules():
        if isinstance(layer, FastPath):
            layer.fast = enabled


def upload(values: Tensor, device: torch.device) -> Tensor:
    if values.device.type == device.type:
        return values
    return values.pin_memory().to(device, non_blocking=True)


class Download:
    """Tensors on their way to the host."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        self._arrived = torch.cuda.current_stream(tensors[0].device).record_event() if tensors[0].is_cuda else None

    def wait(self) -> list[np.ndarray]:
        if self._arrived is None:
            return [copy.numpy() for copy in self._copies]
        self._arrived.synchronize()
        return [copy.numpy().copy() for copy in self._copies]  # results live long, and pinned memory is scarce
