"""Where torch computes and in which precision, and copies that make neither the host nor a GPU wait."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from sgg.console import say
from sgg.errors import UserError

Result = TypeVar("Result")

_OTHER_BUILD = "install a build of torch for this GPU and its driver (with conda, set CONDA_OVERRIDE_CUDA)"


def pick_device(setting: str = "auto") -> torch.device:
    if setting == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(setting)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        problem = _unusable_gpu() or f"torch sees {torch.cuda.device_count()} GPUs; set device=auto"
        raise UserError(f"device is {setting}, but {problem}")
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # streams and CUDA graphs belong to the current device
    return device


def describe_device(setting: str) -> str:
    """The device that a setting picks on this machine, and why, if that leaves a GPU idle."""
    if (device := pick_device(setting)).type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    problem = setting == "auto" and _unusable_gpu()
    return f"the CPU, because {problem}" if problem else "the CPU"


def say_device(setting: str) -> None:
    """Each command that computes with torch calls this once."""
    say(f"Running on {describe_device(setting)}")


def _unusable_gpu() -> str | None:
    """Why torch sees no GPU although the driver lists one, and the fix."""
    if torch.cuda.is_available() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    with suppress(OSError, subprocess.SubprocessError):
        if b"GPU" in subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=5, check=True).stdout:
            build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
            return f"this machine has a GPU that torch {torch.__version__}, {build}, cannot use; {_OTHER_BUILD}"
    return None


@contextmanager
def explaining_gpu_errors(fix: str) -> Iterator[None]:
    """A GPU that is full, or that this build of torch has no kernels for, is one line. `fix` names what to lower."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise UserError(f"the GPU is out of memory; {fix}, or set device=cpu") from None
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        raise UserError(f"torch {torch.__version__} has no kernels for this GPU; {_OTHER_BUILD}") from None


@dataclass
class Halving:
    """Runs a function on batches of at most `size` items, and halves that for good whenever the GPU is full."""

    size: int = sys.maxsize

    def halve(self, failed: int) -> bool:
        """After a batch of this size did not fit. False if it cannot be smaller."""
        if failed > 1:
            self.size = failed // 2
            say(f"The GPU is out of memory; going on in batches of {self.size}")
        return failed > 1

    def map(self, function: Callable[[Any], Result], items: Sequence[Any] | np.ndarray) -> Iterator[Result]:
        """A result for each batch, in order. If a single item does not fit, torch's error passes."""
        while len(batch := items[: self.size]):
            try:
                result = function(batch)
            except torch.OutOfMemoryError:
                if not self.halve(len(batch)):
                    raise
            else:
                items = items[len(batch) :]
                yield result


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


@contextmanager
def true_float32(device: torch.device) -> Iterator[None]:
    """cuDNN would otherwise round float32 to the 10 bits of TF32. `cudnn.flags` fails once a caller has set these."""
    cudnn: Any = torch.backends.cudnn
    before = [(own, own.fp32_precision) for own in ((cudnn.conv, cudnn.rnn) if device.type == "cuda" else ())]
    for operators, _ in before:
        operators.fp32_precision = "ieee"
    try:
        yield
    finally:
        for operators, precision in before:
            operators.fp32_precision = precision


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
