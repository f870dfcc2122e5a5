"""Choosing where torch computes, and in which precision."""

import ctypes
import platform

import torch

from sgg.errors import UserError


def pick_device(setting: str = "auto") -> torch.device:
    keep_freed_memory()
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


def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors. By default it hands them back, and every step pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        for size in (2**25, 2**28):  # an older glibc refuses the second
            ctypes.CDLL(None).mallopt(mmap_threshold, size)
