"""From a study to its cells, every one checked and its cost measured before any starts."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from sgg.cache.index import Index, load_index
from sgg.datasets.folds import Fold
from sgg.datasets.prepared import Prepared, load_prepared
from sgg.errors import UserError, suggestion
from sgg.evaluation.keys import metric_names
from sgg.files.fingerprints import digest
from sgg.runtime.devices import feature_budget, pick_device
from sgg.settings.overrides import flatten
from sgg.settings.sections import TrainSettings
from sgg.stats.priors import Priors, inputs_of, load_priors
from sgg.studies.cells import Cell
from sgg.studies.study import Row, Study
from sgg.trainer.data.loader import Loader
from sgg.trainer.engine.inference import evaluating, predict_batch
from sgg.trainer.engine.job import Job
from sgg.trainer.engine.step import Stepper, check_loss_weights
from sgg.trainer.model.spec import idle_sections, refuse_idle
from sgg.trainer.model.system import System
from sgg.trainer.runs.contents import CELLS
from sgg.workspace import Workspace

TAUS = (0.0, 0.25, 0.5, 0.75, 1.0)
"""The strengths of logit adjustment at which each baseline is also scored."""


_IMAGES = 16
_WARM_STEPS, _TIMED_STEPS = 4, 6


class Cost(NamedTuple):
    parameters: int
    flops: float
    """Of the matrix products in one evaluated image's forward pass."""
    memory: int
    """An estimate of the bytes that training takes."""
    seconds: float | None
    """An estimate for training one cell."""


@dataclass(frozen=True)
class Plan:
    name: str
    study: Study
    workspace: Workspace
    prepared: Prepared
    rows: list[Row]
    cells: list[Cell]
    """Seed by seed."""
    costs: dict[str, Cost]
    """By row."""

    @property
    def folder(self) -> Path:
        return self.workspace.folder / "reports" / self.name


def make_plan(workspace: Workspace, name: str, study: Study, timed: bool = False) -> Plan:
    """`timed` also times a few steps of each row."""
    workspace = workspace.override(study.base, f"the base of {name}")
    prepared, rows = load_prepared(workspace), study.rows()
    if study.folds == 1 and not len(prepared.scenes.related_images("val")):
        raise UserError("the val split has no relation to compare rows on; see data.val_fraction, or use --folds")
    priors: dict[str, Priors] = {}
    jobs: dict[str, Job] = {}
    costs, problems = {}, {}
    for row in rows:
        try:
            own = workspace.override(row.settings, name)
            index, like = load_index(own, prepared), _with_same_words(own, jobs.values())
            jobs[row.name] = job = Job.of(own, _priors(own, prepared, index, priors, like), prepared)
            workspace = replace(workspace, sources=job.workspace.sources)  # all rows have one version of a class
            check_metrics(own, job.spec.train, study)
            costs[row.name] = measure_cost(job, timed)
        except UserError as error:
            problems[str(error)] = f"{row.name}: {error}"
    if problems:
        raise UserError("\n".join(problems.values()))
    _check_rows(workspace, rows, jobs)

    by_fold = {name: list(_in_folds(job, study.folds, priors)) for name, job in jobs.items()}
    cells = []
    curved = {baseline for row in rows for baseline in row.baselines or [row.name]}
    for seed, row in product(dict.fromkeys(study.seeds), rows):
        for job in by_fold[row.name]:
            cells.append(Cell(row.name, seed, None, job := job.varied({"train.seed": seed})))
            for tau in TAUS if row.name in curved else ():
                # With the completed settings, so that no default that follows train.debias changes the weights.
                settings = flatten(job.spec.train.model_dump(), "train.")
                settings |= {"train.debias": [*job.spec.train.debias, "logit-adjust"], "train.logit-adjust.tau": tau}
                cells.append(Cell(row.name, seed, tau, job.varied(settings)))
    return Plan(name, study, workspace, prepared, rows, cells, costs)


def _with_same_words(workspace: Workspace, jobs: Iterable[Job]) -> Priors | None:
    """Priors that spare a row on another store the text encoder. A detector's class map is its own."""
    settings = workspace.settings
    same = (
        job.priors for job in jobs if job.workspace.settings.stats == settings.stats and job.priors.class_map is None
    )
    return None if settings.extract.detector else next(same, None)


def _in_folds(job: Job, count: int, known: dict[str, Priors]) -> Iterator[Job]:
    if count == 1:
        yield job
        return
    for number in range(count):
        fold = Fold(number=number, count=count, selects=job.spec.train.select is not None)
        prepared = fold.apply(job.prepared)
        if not all(len(prepared.scenes.related_images(split)) for split in ("train", "val")):
            raise UserError(f"fold {number + 1} of {count} has no image with a relation; use fewer folds")
        yield job.in_fold(fold, prepared, _priors(job.workspace, prepared, job.annotated, known, like=job.priors))


def _priors(
    workspace: Workspace, prepared: Prepared, index: Index | None, known: dict[str, Priors], like: Priors | None = None
) -> Priors:
    """The workspace's own where they fit. A fold needs its own counts, and a row on another store its own codewords."""
    key = digest(inputs_of(workspace, prepared, index), like and like.digest)
    path = workspace.folder / "runs" / CELLS / f"priors-{key[:16]}.npz"
    if key not in known:
        with suppress(UserError):
            known[key] = Priors.load(path) if path.exists() else load_priors(workspace, prepared, index)
    if key not in known:
        from sgg.stats.compute import compute_priors

        known[key] = compute_priors(workspace, prepared, index, like)
        known[key].save(path)
    return known[key]


def check_metrics(workspace: Workspace, train: TrainSettings, study: Study) -> None:
    settings = workspace.settings.eval
    known = metric_names(train.task, study.protocol, settings.ks, settings.top_n)
    by_predicate = [f"{prefix}R@{k}" for k in settings.ks for prefix in ("", "ng")]
    for wanted, offered in ((study.metrics, known), (study.predicate_metrics, by_predicate)):
        for metric in wanted:
            if metric not in offered:
                raise UserError(f"eval.ks and this task give no {metric!r}; {suggestion(metric, offered)}")


def _check_rows(workspace: Workspace, rows: list[Row], jobs: dict[str, Job]) -> None:
    """A setting must act on a row that it is set for, or two rows would differ in name alone."""
    used = {own.key for job in jobs.values() for own in job.spec.components}
    shared = [key for key in workspace.overrides if key.count(".") > 1 and key.split(".")[1] not in used]
    for row in rows:
        train = jobs[row.name].workspace.settings.train
        refuse_idle(train, [*row.settings, *shared])
        idle_sections(train)
        if other := [baseline for baseline in row.baselines if jobs[baseline].spec.train.task != train.task]:
            raise UserError(f"{row.name} and its baseline {other[0]} differ in task; give it another baseline")


def count_flops(system: System, loader: Loader, images: np.ndarray) -> float:
    """For one image, as a mean over a few of these."""
    flops, count = 0, 0
    for batch in loader.unlabelled(images[:: math.ceil(len(images) / _IMAGES)], _IMAGES):
        # The counter does not see into fused attention and LSTM kernels.
        plain = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
        with evaluating(system), sdpa_kernel(SDPBackend.MATH), plain, FlopCounterMode(display=False) as counter:
            system.model(batch)
        flops, count = flops + counter.get_total_flops(), count + len(batch.layout.image_ids)
    return flops / max(count, 1)


def measure_cost(job: Job, timed: bool = False) -> Cost:
    system = job.build_system()
    saved: list[int] = []
    counting = torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.nbytes), lambda _: _)
    with counting, torch.random.fork_rng(devices=[]):
        losses = system.losses(job.loader.training_batch(job.schedule, 0))
    check_loss_weights(job.spec.train.loss_weights, list(losses))
    flops = count_flops(system, job.loader, job.schedule.images)
    parameters = sum(parameter.numel() for parameter in system.parameters())
    memory = 32 * parameters + 3 * sum(saved)  # with the optimiser's moments and checkpoints; and for larger batches
    held = job.loader.bytes_of(job.images)
    memory += held * (held <= feature_budget(torch.device("cpu"), job.workspace.settings.memory))
    return Cost(parameters, flops, memory, (_seconds(job, system) if parameters else 0.0) if timed else None)


def _seconds(job: Job, system: System) -> float:
    device, schedule = pick_device(job.workspace.settings.device), job.schedule
    stepper, ends = Stepper(system.to(device), job.spec.for_training(), 0.0), []
    batches = job.loader.training_batches(schedule, schedule.steps_of(0), stepper.pad, device)
    for batch in islice(cycle(batches), _WARM_STEPS + _TIMED_STEPS):
        stepper(batch, 0.0).cpu()
        ends.append(time.perf_counter())
    images = job.prepared.scenes.images("val")
    for batch in job.loader.unlabelled(images[:_IMAGES], _IMAGES):
        predict_batch(system, batch)
    validation = (time.perf_counter() - ends[-1]) * max(1, len(images) / _IMAGES)
    return (ends[-1] - ends[_WARM_STEPS - 1]) / _TIMED_STEPS * schedule.steps + validation * (schedule.epochs + 1)
