"""The training loop: epochs of steps, each followed by validation and a checkpoint."""

import io
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sgg.console import progress, say
from sgg.errors import UserError
from sgg.evaluation.evaluator import Evaluator
from sgg.files.atomic import replacing
from sgg.runtime.devices import feature_budget, threads
from sgg.structures.scenes import Split
from sgg.trainer.engine.inference import evaluating, pair_vectors, predict_images, store_means
from sgg.trainer.engine.job import Job
from sgg.trainer.engine.monitor import Monitor
from sgg.trainer.engine.step import GRADIENT, Stepper
from sgg.trainer.model.system import System

_MEAN_IMAGES = 256
_PRODUCTS_A_THREAD = 5 * 10**8
_STEPS_BETWEEN_CHECKS = 32
"""Looking at a loss makes the CPU wait for the GPU."""


@dataclass
class History:
    curves: list[dict[str, Any]] = field(default_factory=list)
    """A row for each finished epoch."""
    best_epoch: int = 0
    best_score: float = -1.0
    best_weights: dict[str, Tensor] = field(default_factory=dict)


def fit(
    job: Job, device: torch.device, checkpoint: Path, quiet: bool = False, logs: Path | None = None
) -> tuple[System, History]:
    """The model of the best epoch. Training resumes from `checkpoint` if that is this job's, and is shown in `logs`."""
    system = job.build_system().to(device)  # first, since it reads features on the host
    if job.schedule.epochs > 1:  # otherwise no image is read twice
        job.loader.hold(job.images, device, feature_budget(device, job.workspace.settings.memory))
    with threads(useful_threads(job, system)), ExitStack() as stack:
        stepper = (
            Stepper(system, job.spec.for_training(), job.schedule.weight_decay) if list(system.parameters()) else None
        )
        history = _resume(job, system, stepper, checkpoint) if stepper else History()
        monitor = stack.enter_context(closing(Monitor(logs, history.curves))) if logs else None
        _fit(job, system, stepper, history, checkpoint, quiet, monitor)
        return system, history


def useful_threads(job: Job, system: System) -> int:
    """As many as have a share of the step's matrix products that outweighs waking them. No load or timing has a say."""
    if torch.get_num_threads() == 1 or system.device.type != "cpu":
        return torch.get_num_threads()
    products: list[int] = []
    with ExitStack() as stack, evaluating(system):
        for layer in (own for own in system.modules() if isinstance(own, nn.Linear)):
            count = partial(lambda weight, _, inputs: products.append(inputs[0].numel() * len(weight)), layer.weight)
            stack.enter_context(layer.register_forward_pre_hook(count))
        system.model(replace(job.loader.training_batch(job.schedule, 0), targets=None))
    return min(max(sum(products) // _PRODUCTS_A_THREAD, 1), torch.get_num_threads())


def _fit(
    job: Job,
    system: System,
    stepper: Stepper | None,
    history: History,
    checkpoint: Path,
    quiet: bool,
    monitor: Monitor | None,
) -> None:
    schedule = job.schedule
    epochs = schedule.epochs if stepper else 1
    for epoch in range(len(history.curves), epochs):
        start = time.perf_counter()
        losses = _train_epoch(job, system, stepper, epoch, monitor) if stepper else {}
        seconds = time.perf_counter() - start
        metrics, score = _validate(job, system)
        steps = schedule.steps_of(epoch).stop if stepper else 0
        history.curves.append({"epoch": epoch + 1, "step": steps, "seconds": round(seconds, 3), **losses, **metrics})
        if score is None or score >= history.best_score:  # with nothing to select by, the last epoch stands
            history.best_epoch, history.best_score = epoch + 1, -1.0 if score is None else score
            history.best_weights = {name: value.to("cpu", copy=True) for name, value in system.state_dict().items()}
        if stepper and epoch + 1 < epochs:
            _save(job, system, stepper, history, checkpoint)
        if monitor:
            monitor.epoch(history.curves)
        if stepper and not quiet:
            rate = min(len(schedule.steps_of(epoch)) * job.spec.train.batch_size, len(schedule.images)) / seconds
            name = (job.spec.train.select or "R@50").removeprefix("vg/")
            value = metrics.get(name)
            shown = "nothing to measure" if value is None else f"{value:.2f}"
            say(
                f"Epoch {epoch + 1}/{epochs}: loss {losses['loss']:.4f}, "
                f"validation {name} {shown}, {rate:,.0f} images/s"
            )
    system.load_state_dict(history.best_weights)
    store_means(system, job.loader, schedule.spread(_MEAN_IMAGES))


def _train_epoch(job: Job, system: System, stepper: Stepper, epoch: int, monitor: Monitor | None) -> dict[str, float]:
    schedule = job.schedule
    steps, batch_size = schedule.steps_of(epoch), job.spec.train.batch_size
    probe = partial(pair_vectors, system, job.annotated_loader)
    torch.manual_seed(schedule.torch_seed(epoch))
    system.train()
    totals, unchecked = np.zeros(1), []
    images = min(len(steps) * batch_size, len(schedule.images))
    with progress(f"Epoch {epoch + 1}/{schedule.epochs}", images, keep=False) as advance:
        for step, batch in zip(
            steps, job.loader.training_batches(schedule, steps, stepper.pad, stepper.device), strict=True
        ):
            for module in system.model.added:
                module.before_step(step, probe)
            unchecked.append(stepper(batch, schedule.learning_rate(step)))
            if len(unchecked) == _STEPS_BETWEEN_CHECKS or step == steps[-1]:
                values = _checked(unchecked, stepper.names, step)
                totals = totals + values.sum(0)
                if monitor:
                    monitor.step(step + 1, _columns(stepper.names, values.mean(0)))
                unchecked.clear()
            advance(len(schedule.images_at(step)))
    return _columns(stepper.names, totals / len(steps))


def _columns(names: list[str], values: np.ndarray) -> dict[str, float]:
    means = dict(zip(names, values.tolist(), strict=True))
    norm = means.pop(GRADIENT)
    return {"loss": sum(means.values()), **{f"loss_{name}": mean for name, mean in means.items()}, GRADIENT: norm}


def _checked(losses: list[Tensor], names: list[str], last_step: int) -> np.ndarray:
    values = torch.stack(losses).cpu().numpy().astype(np.float64)
    for row, column in np.argwhere(~np.isfinite(values)):
        term = "gradient" if names[column] == GRADIENT else f"{names[column]} loss"
        raise UserError(
            f"step {last_step + 2 - len(values) + row}: the {term} is {values[row, column]}; "
            "the last checkpoint is kept. Try a lower train.learning_rate, or train.precision=float32"
        )
    return values


def _validate(job: Job, system: System) -> tuple[dict[str, float | None], float | None]:
    """The columns of `curves.csv`, and the value of `train.select`. A name with no protocol is as in `sgg eval`."""
    scenes, (protocol, ks, key) = job.prepared.scenes, job.selection()
    split: Split = "test" if job.fold and job.fold.selects else "val"  # a fold's own images must pick nothing
    evaluators = {
        own: Evaluator(scenes, split, job.spec.train.task, own, ks, only=["R@50", "mR@50", key])
        for own in ("vg", protocol)
    }
    for image, prediction in predict_images(system, job.loader, job.loader.by_size(scenes.images(split))):
        for evaluator in evaluators.values():
            evaluator.add(image, prediction)
    results = {own: evaluator.results() for own, evaluator in evaluators.items()}
    columns = {name: results["vg"].metric(name) for name in ("R@50", "mR@50")}
    if (select := job.spec.train.select) is None:
        return columns, None
    return columns | {select.removeprefix("vg/"): (score := results[protocol].metric(key))}, score


def _save(job: Job, system: System, stepper: Stepper, history: History, path: Path) -> None:
    state = {
        "fingerprint": job.fingerprint,
        "model": system.state_dict(),
        "optimizer": stepper.optimizer.state,
        "history": vars(history),
    }
    # In memory first: torch's writer hides a full disk behind an error of its own, and can swallow Ctrl-C.
    torch.save(state, data := io.BytesIO())
    with replacing(path) as temporary:
        temporary.write_bytes(data.getbuffer())


def _resume(job: Job, system: System, stepper: Stepper, path: Path) -> History:
    state = {}
    with suppress(FileNotFoundError, RuntimeError, EOFError, UnpicklingError):  # a lost checkpoint only costs time
        state = torch.load(path, map_location="cpu", weights_only=True)
    if state.get("fingerprint") != job.fingerprint:
        return History()
    system.load_state_dict(state["model"])
    stepper.optimizer.restore(state["optimizer"])
    say(f"Resuming after epoch {len(state['history']['curves'])}")
    return History(**state["history"])
