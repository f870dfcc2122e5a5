"""One optimiser step. On a GPU, a batch of a shape seen before replays a CUDA graph."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from sgg.errors import UserError, suggestion
from sgg.runtime.devices import has_bfloat16
from sgg.trainer.data.batch import Batch
from sgg.trainer.model.spec import Spec
from sgg.trainer.model.system import System

GRADIENT = "gradient_norm"


@dataclass(frozen=True)
class _Captured:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    values: Tensor


class Optimizer:
    """AdamW or SGD, through torch's functions. Its optimiser classes import its compiler, which takes over a second."""

    def __init__(self, parameters: list[nn.Parameter], adam: bool, rate: Tensor, decay: float) -> None:
        self.parameters, self.adam, self.rate, self.decay = parameters, adam, rate, decay
        self.state = [
            [torch.zeros_like(own), torch.zeros_like(own), rate.new_zeros(())] if adam else [torch.zeros_like(own)]
            for own in parameters
        ]
        """For each parameter: both moments and its count of steps, or its momentum."""

    @torch.no_grad()
    def step(self) -> None:
        """It also clears the gradients."""
        for matrices, decay in ((True, self.decay), (False, 0.0)):
            group = zip(self.parameters, self.state, strict=True)
            rows = [
                (own, own.grad, *state) for own, state in group if own.grad is not None and (own.ndim > 1) == matrices
            ]
            if rows:
                self._update(decay, *map(list, zip(*rows, strict=True)))
        for parameter in self.parameters:
            parameter.grad = None

    def _update(self, decay: float, parameters: list[Tensor], gradients: list[Tensor], *state: list[Tensor]) -> None:
        common: dict[str, Any] = {"lr": self.rate, "weight_decay": decay, "maximize": False, "fused": True}
        if self.adam:
            means, squares, steps = state
            adamw(
                parameters,
                gradients,
                means,
                squares,
                [],
                steps,
                capturable=self.rate.is_cuda,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                **common,
            )
        else:
            sgd(parameters, gradients, [*state[0]], momentum=0.9, dampening=0, nesterov=False, **common)

    def restore(self, state: list[list[Tensor]]) -> None:
        for own, saved in zip(chain(*self.state), chain(*state), strict=True):
            own.copy_(saved)


class Stepper:
    def __init__(self, system: System, spec: Spec, weight_decay: float) -> None:
        device = system.device
        self.system, self.settings, self.device = system, spec.train, device
        self.loss_weights = spec.loss_weights
        self.names: list[str] = []
        """Of the values that a step returns: each weighted loss, then the gradient's norm."""
        self.pad = device.type if all(own.type.allows_padding for own in spec.components) else None
        self._mixed = self.settings.precision == "auto" and has_bfloat16(device)
        self._parameters = list(system.parameters())
        self._rate = torch.zeros((), device=device)
        self.optimizer = Optimizer(self._parameters, self.settings.optimizer == "adamw", self._rate, weight_decay)
        self._captured: dict[tuple[Any, ...], _Captured | None] = {}
        self._pool = torch.cuda.graph_pool_handle() if self.pad == "cuda" else None

    def __call__(self, batch: Batch, learning_rate: float) -> Tensor:
        """[names], on the device as the batch is. Nothing here waits for it."""
        self._rate.fill_(learning_rate)
        if self.pad != "cuda":
            return self._step(batch)
        shapes = (batch.layout.most_pairs, *(tensor.shape for tensor in batch.tensors()))
        if shapes not in self._captured:  # the first step of a shape warms up what cannot be captured
            self._captured[shapes] = None
            return self._step(batch)
        captured = self._captured[shapes] = self._captured[shapes] or self._capture(batch.map(Tensor.clone))
        for static, tensor in zip(captured.inputs, batch.tensors(), strict=True):
            static.copy_(tensor, non_blocking=True)
        captured.graph.replay()
        return captured.values.clone()

    def _capture(self, batch: Batch) -> _Captured:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):  # the loader keeps pinning
            values = self._step(batch)
        return _Captured(graph, batch.tensors(), values)

    def _step(self, batch: Batch) -> Tensor:
        # With the cache, a layer first used without gradients would get none later in the step.
        with torch.autocast(self.device.type, torch.bfloat16, self._mixed, cache_enabled=False):
            losses = self.system.losses(batch)
        self._check_names(list(losses))
        weighted = torch.stack([losses[name].float() * self.loss_weights.get(name, 1.0) for name in self.names[:-1]])
        weighted.sum().backward()
        norm = self._clip()
        self.optimizer.step()
        return torch.cat([weighted.detach(), norm[None]])

    def _clip(self) -> Tensor:
        """The gradient's norm before clipping."""
        if self.device.type == "cuda":
            return torch.nn.utils.clip_grad_norm_(self._parameters, self.settings.clip, foreach=True)
        # A CPU can look at the norm for free, and so skips a pass over the gradients in most steps.
        gradients = [parameter.grad.flatten() for parameter in self._parameters if parameter.grad is not None]
        norm = torch.stack([gradient @ gradient for gradient in gradients]).sum().sqrt()
        if norm > self.settings.clip:
            torch.nn.utils.clip_grads_with_norm_(self._parameters, self.settings.clip, norm, foreach=True)
        return norm

    def _check_names(self, losses: list[str]) -> None:
        if not self.names:
            check_loss_weights(self.settings.loss_weights, losses)
            self.names = [*sorted(losses), GRADIENT]
        elif odd := set(losses) ^ set(self.names[:-1]):
            raise UserError(f"the loss {odd.pop()} is there in some steps only; return zero where it does not apply")


def check_loss_weights(weights: dict[str, float], losses: list[str]) -> None:
    for name in weights:
        if name not in losses:
            raise UserError(f"train.loss_weights: this model has no loss {name!r}; {suggestion(name, losses)}")
