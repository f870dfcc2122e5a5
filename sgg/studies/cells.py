"""A cell is one row at one seed, in one fold. Cells that train the same weights share a run, and make one Dask task."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from sgg.datasets.folds import Fold
from sgg.errors import UserError
from sgg.evaluation.results import METRICS_VERSION, Results
from sgg.files.atomic import exclusive
from sgg.files.fingerprints import digest
from sgg.runtime.devices import feature_budget, pick_device, threads
from sgg.settings.sections import Protocol
from sgg.stats.priors import Priors
from sgg.structures.scenes import Split
from sgg.trainer.engine.job import Job
from sgg.trainer.engine.restore import LoadedRun
from sgg.trainer.model.spec import Spec
from sgg.trainer.runs.folder import Run
from sgg.trainer.train import train_job
from sgg.workspace import Workspace


@dataclass(frozen=True)
class Cell:
    row: str
    seed: int
    tau: float | None
    """Set for the points of a baseline's logit adjustment curve, which are in no table."""
    job: Job

    def __str__(self) -> str:
        return f"{self.row}, seed {self.seed}" + (f", {self.job.fold}" if self.job.fold else "")

    @property
    def folder(self) -> Path:
        return self.job.cell_folder

    def results_path(self, split: Split, protocol: Protocol) -> Path:
        workspace = self.job.workspace
        settings = workspace.settings.eval.model_dump(exclude={"batch_size"})
        spec = self.job.spec
        code = [source.digest for source in spec.sources.values()], workspace.data_digests(spec.files)
        key = digest(METRICS_VERSION, spec.train.model_dump(), code, settings, workspace.zero_shot_digest())
        return self.folder / "metrics" / f"{split}-{protocol}-{key[:16]}.npz"

    def results(self, split: Split, protocol: Protocol) -> Results | None:
        """None until it has been scored."""
        try:
            return Results.load(self.results_path(split, protocol))
        except UserError:
            return None

    def load(self) -> LoadedRun:
        return LoadedRun(self.job.workspace, Run.open(self.folder), self.job.spec, self.job.prepared)


class RunTask(NamedTuple):
    """What travels to a worker: settings, priors and the source of the user's classes, but no dataset."""

    folder: Path
    priors: Priors
    fold: Fold | None
    scores: list[tuple[Workspace, Path]]
    """The settings of each cell, and where its results go."""
    split: Split
    protocol: Protocol
    sharing: int
    """How many runs share a GPU's memory."""

    @classmethod
    def of(cls, cells: Sequence[Cell], split: Split, protocol: Protocol, sharing: int) -> "RunTask":
        job, scores = cells[0].job, [(cell.job.workspace, cell.results_path(split, protocol)) for cell in cells]
        return cls(cells[0].folder, job.priors, job.fold, scores, split, protocol, sharing)


def run_cells(task: RunTask, device: str) -> tuple[Path, str | None]:
    """The run's folder, and why it failed, if it did."""
    try:
        # Sums round differently on another number of threads, and no figure may depend on the machine's.
        with exclusive(task.folder, wait=True), threads(1):  # another cell may be training it as its teacher
            _train_and_score(task, device)
    except UserError as error:
        return task.folder, str(error)
    except OSError:  # a full disk would fail every cell
        raise
    except Exception:  # a user's own head may fail in any way, and the other cells go on
        return task.folder, traceback.format_exc().strip()
    return task.folder, None


def _train_and_score(task: RunTask, device: str) -> None:
    first = task.scores[0][0]
    memory = first.settings.memory
    memory = feature_budget(pick_device(device), None) / 1e9 / task.sharing if memory is None else memory
    job = Job.of(first.override({"device": device, "memory": memory}), task.priors)
    if task.fold:
        job = job.in_fold(task.fold, task.fold.apply(job.prepared), task.priors)
    if job.cell_folder.name != task.folder.name:
        raise UserError("the data, the features or a data file changed while the study ran; start it again")
    if not Run.exists(task.folder):
        train_job(replace(job, spec=job.spec.for_training()), task.folder, device, quiet=True)
    run = Run.open(task.folder)
    for workspace, path in task.scores:
        spec = Spec.of(workspace.settings.train, workspace.source)
        LoadedRun(workspace.override({"device": device}), run, spec, job.prepared).score(
            task.split, task.protocol
        ).save(path)
