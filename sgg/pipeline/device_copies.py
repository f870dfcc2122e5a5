"""Copies between the host and a GPU that make neither wait for the other."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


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
