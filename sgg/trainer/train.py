"""`sgg train`: fit a run beside its folder, and put it in place once it is whole."""

import shutil
from pathlib import Path

import pandas as pd
import safetensors.torch

from sgg.console import say
from sgg.errors import UserError
from sgg.files.atomic import exclusive, replace_folder
from sgg.files.tables import write_csv
from sgg.runtime.devices import pick_device
from sgg.trainer.engine.job import Job
from sgg.trainer.engine.loop import fit
from sgg.trainer.model.spec import idle_sections
from sgg.trainer.runs.folder import MAIN, Run, RunInfo, params_digests, portable, run_folder
from sgg.workspace import Workspace


def train(workspace: Workspace, name: str = MAIN, force: bool = False) -> Run:
    """`main` is the working run, and is replaced. Any other finished run needs `force`."""
    folder = run_folder(workspace, name)
    for section in idle_sections(workspace.settings.train, workspace.overrides):
        say(f"train.{section} has no effect on this run, since {section} is not chosen")
    with exclusive(folder):
        if name != MAIN and not force and Run.exists(folder):
            raise UserError(f"{folder} holds a finished run; choose another --name, or replace it with --force")
        return train_job(Job.of(workspace), folder, workspace.settings.device)


def train_job(job: Job, folder: Path, device: str, quiet: bool = False) -> Run:
    """The caller holds the folder's lock."""
    work = folder.with_name(f".{folder.name}.partial")
    for leftover in work.glob(".*"):  # half a checkpoint
        leftover.unlink()
    params = params_digests(job.workspace)
    model, history = fit(job, pick_device(device), work / "checkpoint.pt", quiet)
    index = job.index
    info = RunInfo(
        fingerprint=job.fingerprint,
        train=job.spec.train,
        extract=portable(job.workspace.settings.extract),
        store=index and index.info,
        upright=job.prepared.upright,
        annotations=job.prepared.digest,
        index_name=index and index.name,
        index=index and index.digest,
        code=job.code,
        params=params,
        epoch_steps=job.schedule.epoch_steps,
        best_epoch=history.best_epoch,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
    )
    shutil.rmtree(work / "run", ignore_errors=True)
    # Copies, because safetensors refuses a layer that two modules share.
    weights = safetensors.torch.save({name: value.to("cpu", copy=True) for name, value in model.state_dict().items()})
    Run.save(work / "run", info, weights, job.priors)
    _write_curves(pd.DataFrame(history.curves), work / "run")
    replace_folder(work / "run", folder)
    shutil.rmtree(work)
    return Run.open(folder)


def _write_curves(curves: pd.DataFrame, folder: Path) -> None:
    """The losses also get a row each, because `dvc.yaml` cannot know their columns' names."""
    write_csv(curves, folder / "curves.csv")
    losses = curves.set_index("epoch").filter(regex="^loss").rename(columns={"loss": "total"})
    losses = losses.rename(columns=lambda name: name.removeprefix("loss_"))
    write_csv(losses.melt(var_name="term", ignore_index=False).reset_index(), folder / "losses.csv")
