"""What a row costs. Measuring it runs the model once, which also shows a row that cannot train."""

import time
from typing import NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from sgg.runtime.devices import pick_device
from sgg.trainer.engine.inference import evaluating, predict_batch
from sgg.trainer.engine.job import Job
from sgg.trainer.engine.step import Stepper, check_loss_weights
from sgg.trainer.model.relation_model import RelationModel

_IMAGES = 16
_WARM_STEPS, _TIMED_STEPS = 4, 6


class Cost(NamedTuple):
    parameters: int
    flops: float
    """Of the matrix products in one evaluated image's forward pass."""
    seconds: float | None
    """An estimate for training one cell."""


def measure_cost(job: Job, timed: bool = False) -> Cost:
    model, flops, images = job.build_model(), 0, 0
    with torch.no_grad():
        losses = model(job.loader.training_batch(job.schedule, 0)).losses
    check_loss_weights(job.spec.train.loss_weights, list(losses))
    for item in job.loader.unlabelled(job.prepared.scenes.images("val")[:_IMAGES], _IMAGES):
        # The counter does not see into fused attention and LSTM kernels.
        plain = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
        with evaluating(model), sdpa_kernel(SDPBackend.MATH), plain, FlopCounterMode(display=False) as counter:
            model(item.batch)
        flops, images = flops + counter.get_total_flops(), images + len(item.images)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return Cost(parameters, flops / max(images, 1), (_seconds(job, model) if parameters else 0.0) if timed else None)


def _seconds(job: Job, model: RelationModel) -> float:
    device, schedule = pick_device(job.workspace.settings.device), job.schedule
    stepper, ends = Stepper(model.to(device), job.spec.for_training(), device), []
    for step in range(_WARM_STEPS + _TIMED_STEPS):
        stepper(job.loader.training_batch(schedule, step, stepper.pad), 0.0).cpu()
        ends.append(time.perf_counter())
    images = job.prepared.scenes.images("val")
    for item in job.loader.unlabelled(images[:_IMAGES], _IMAGES):
        predict_batch(model, item)
    validation = (time.perf_counter() - ends[-1]) * max(1, len(images) / _IMAGES)
    return (ends[-1] - ends[_WARM_STEPS - 1]) / _TIMED_STEPS * schedule.steps + validation * (schedule.epochs + 1)
