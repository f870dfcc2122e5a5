"""A cell is one row at one seed. Cells that train the same weights share a run, and make one Dask task."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch

from sgg.errors import UserError
from sgg.evaluation.results import METRICS_VERSION, Results
from sgg.files.atomic import exclusive
from sgg.files.fingerprints import digest
from sgg.settings.sections import Protocol
from sgg.stats.priors import Priors
from sgg.structures.scenes import Split
from sgg.trainer.engine.job import Job
from sgg.trainer.runs.folder import CELLS, Run
from sgg.trainer.runs.restore import LoadedRun
from sgg.trainer.train import train_job
from sgg.workspace import Workspace


@dataclass(frozen=True)
class Cell:
    row: str
    seed: int
    tau: float | None
    """Set for the points of a baseline's logit adjustment curve, which are in no table."""
    job: Job

    @property
    def folder(self) -> Path:
        return self.job.workspace.folder / "runs" / CELLS / self.job.fingerprint[:16]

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
    scores: list[tuple[Workspace, Path]]
    """The settings of each cell, and where its results go."""
    split: Split
    protocol: Protocol
    threads: int

    @classmethod
    def of(cls, cells: Sequence[Cell], split: Split, protocol: Protocol) -> "RunTask":
        scores = [(cell.job.workspace, cell.results_path(split, protocol)) for cell in cells]
        return cls(cells[0].folder, cells[0].job.priors, scores, split, protocol, torch.get_num_threads())


def run_cells(task: RunTask, device: str) -> tuple[Path, str | None]:
    """The run's folder, and why it failed, if it did."""
    torch.set_num_threads(task.threads)  # sums round differently on another number of threads
    try:
        prepared = None
        with exclusive(task.folder):
            for workspace, path in task.scores:
                job = Job.of(workspace.override({"device": device}), task.priors, prepared)
                prepared = job.prepared
                if job.fingerprint[:16] != task.folder.name:
                    raise UserError("the data, the features or a data file changed while the study ran; start it again")
                if not Run.exists(task.folder):
                    train_job(replace(job, spec=job.spec.for_training()), task.folder, device, quiet=True)
                loaded = LoadedRun(job.workspace, Run.open(task.folder), job.spec, prepared)
                loaded.score(task.split, task.protocol).save(path)
    except UserError as error:
        return task.folder, str(error)
    except OSError:  # a full disk would fail every cell
        raise
    except Exception:  # a user's own head may fail in any way, and the other cells go on
        return task.folder, traceback.format_exc().strip()
    return task.folder, None
