"""`sgg train`: fit a run beside its folder, and put it in place once it is whole."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import safetensors.torch
import torch

from sgg.console import say
from sgg.errors import UserError
from sgg.files.atomic import exclusive, publishing
from sgg.files.ownership import claim_folder
from sgg.files.tables import write_csv
from sgg.runtime.devices import explaining_gpu_errors, pick_device, say_device, threads
from sgg.structures.scenes import Vocabulary
from sgg.trainer.data.loader import forget_resident
from sgg.trainer.engine.job import Job
from sgg.trainer.engine.loop import fit
from sgg.trainer.engine.restore import load_system
from sgg.trainer.heads import HEADS
from sgg.trainer.model.spec import idle_sections, refuse_idle
from sgg.trainer.model.system import System
from sgg.trainer.runs.contents import CELLS, CHECKPOINTS, TRAINED_FILES, holds_a_run, run_files
from sgg.trainer.runs.folder import MAIN, Run, RunInfo, params_digests, portable, run_folder, swap_lock
from sgg.workspace import Workspace


def train(workspace: Workspace, name: str = MAIN, force: bool = False) -> Run:
    """`main` is the working run, and is replaced. Any other finished run needs `force`."""
    folder = run_folder(workspace, name)
    settings = workspace.settings.train
    refuse_idle(settings, workspace.overrides)
    for section in idle_sections(settings):
        if section in HEADS and "train.head" not in workspace.overrides:
            refuse_idle(settings, [f"train.{section}"])
        say(f"train.{section} has no effect on this run, since {section} is not chosen")
    with exclusive(folder):
        if folder.name != MAIN and not force and Run.exists(folder):
            raise UserError(f"{folder} holds a finished run; choose another --name, or replace it with --force")
        claim_folder(folder, TRAINED_FILES, holds_a_run, "move that, or choose another --name")
        try:
            if (job := Job.of(workspace)).init:
                say(_carried_over(job.init, job.priors.vocabulary))
            say_device(workspace.settings.device)
            return train_job(job, folder, workspace.settings.device)
        finally:
            forget_resident()


def _carried_over(init: Run, ours: Vocabulary) -> str:
    theirs = init.priors.vocabulary
    classes, predicates = (
        f"{len(set(own) & set(other)) - 1:,} of the {len(own) - 1:,}"
        for own, other in ((ours.classes, theirs.classes), (ours.predicates, theirs.predicates))
    )
    return (
        f"Starting from {init.folder} ({init.info.features}), which knows {classes} classes and {predicates} predicates"
    )


def train_job(job: Job, folder: Path, device: str, quiet: bool = False) -> Run:
    """The caller holds the folder's lock."""
    if job.teacher_job:
        job = replace(job, teacher=_teacher(job.teacher_job, device, quiet))
    training, index, checkpoint = job.spec.for_training(), job.index, _checkpoint(job, folder.name)
    logs = None if folder.parent.name == CELLS else job.workspace.folder / "logs" / folder.name
    info = RunInfo(
        fingerprint=job.fingerprint,
        train=job.spec.train.model_copy(update={"init": job.init and job.init.folder.name}),
        extract=portable(job.workspace.settings.extract),
        store=index and index.info,
        upright=job.prepared.upright,
        annotations=job.prepared.digest,
        fold=job.fold,
        index_name=index and index.name,
        index=index and index.digest,
        files=job.workspace.data_digests(training.files),
        params=params_digests(job.workspace),
        epoch_steps=job.schedule.epoch_steps,
    )
    target = pick_device(device)
    own_numbers = torch.random.fork_rng([target] * (target.type == "cuda"))  # the caller's stay as they are
    with own_numbers, explaining_gpu_errors("lower train.batch_size, train.pairs or memory"):
        system, history = fit(job, target, checkpoint, quiet, logs)
    info.best_epoch, info.parameters = history.best_epoch, sum(parameter.numel() for parameter in system.parameters())
    # Copies, because safetensors refuses a layer that two modules share.
    weights = safetensors.torch.save({name: value.to("cpu", copy=True) for name, value in system.state_dict().items()})
    with swap_lock(folder), publishing(folder, run_files(folder)) as draft:
        Run.save(draft, info, weights, job.inputs.priors, job.inputs.statistics, job.spec.sources.values())
        _write_curves(pd.DataFrame(history.curves), draft)
    checkpoint.unlink(missing_ok=True)
    return Run.open(folder)


def _checkpoint(job: Job, name: str) -> Path:
    """Each setting has its own, so that an interrupted run loses nothing to a start with another."""
    folder = job.workspace.folder / "runs" / CHECKPOINTS
    path, any_setting = folder / f"{name}-{job.fingerprint[:16]}.pt", f"{name}-{'[0-9a-f]' * 16}.pt"
    for leftover in folder.glob(f".{any_setting}*"):  # half a checkpoint
        leftover.unlink()
    if not path.exists() and any(folder.glob(any_setting)):
        say(f"An interrupted {name} had other settings or data. It resumes with those, until `sgg clean`")
    return path


def _teacher(job: Job, device: str, quiet: bool) -> System:
    """It is trained and kept as a study's cell is, so that each serves as the other."""
    with exclusive(job.cell_folder, wait=True), threads(1):
        if not Run.exists(job.cell_folder):
            if not quiet:
                say(f"First training the teacher, {job.spec.train.description}, into {job.cell_folder}")
            train_job(job, job.cell_folder, device, quiet)
    return load_system(Run.open(job.cell_folder), job.spec, job.workspace.home, pick_device(device))


def _write_curves(curves: pd.DataFrame, folder: Path) -> None:
    """The losses also get a row each, because `dvc.yaml` cannot know their columns' names."""
    write_csv(curves, folder / "curves.csv")
    losses = curves.set_index("epoch").filter(regex="^loss").rename(columns={"loss": "total"})
    losses = losses.rename(columns=lambda name: name.removeprefix("loss_"))
    write_csv(losses.melt(var_name="term", ignore_index=False).reset_index(), folder / "losses.csv")
