"""The run folder: all that evaluating or predicting needs, with no path of the machine that trained it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from sgg.cache.store import DETECTION_SETTINGS, FEATURE_SETTINGS, SOURCE_SETTINGS, StoreInfo
from sgg.datasets.folds import Fold
from sgg.errors import UserError, check_format
from sgg.files.atomic import exclusive, replacing, surviving, write_json
from sgg.files.fingerprints import checked_arrays, digest, file_digest, read_checksummed, with_checksum
from sgg.runtime.user_code import Source, SourceRecord
from sgg.settings.sections import BACKBONE_KINDS, DETECTOR_KINDS, ExtractSettings, TrainSettings
from sgg.stats.priors import FILE as PRIORS
from sgg.stats.priors import Priors
from sgg.trainer.runs.contents import CELLS, STATISTICS, WEIGHTS, evaluations, is_finished
from sgg.trainer.runs.migrations import migrate_info, migrate_weights
from sgg.workspace import FOLDER_NAME, Workspace, resolve

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 2
MAIN = "main"
_DECISIVE = SOURCE_SETTINGS | FEATURE_SETTINGS | DETECTION_SETTINGS
_RESTORE = "restore it, or train again"


Statistics = Mapping[str, Mapping[str, np.ndarray]]
"""The components' own, by their keys."""


class RunInfo(BaseModel):
    format: int = FORMAT
    fingerprint: str
    train: TrainSettings
    extract: ExtractSettings
    """With the last component of each path."""
    store: StoreInfo | None
    upright: bool
    annotations: str
    fold: Fold | None = None
    index_name: str | None
    index: str | None
    sources: dict[str, SourceRecord] = {}
    """Of the user's classes in `model/code/`."""
    code: dict[str, str] = {}
    """Format version 1 has only a digest of each."""
    files: dict[str, str] = {}
    """The digests of the data files that components read."""
    params: dict[str, str]
    """The digests of the sections of `params.yaml` at the time."""
    weights: str = ""
    priors: str = ""
    statistics: str | None = None
    epoch_steps: int
    best_epoch: int = 0
    parameters: int = 0

    @property
    def features(self) -> str:
        """For the caption of a table."""
        sources = [source for source in (self.extract.backbone, self.extract.detector) if source]
        grid = self.extract.grid
        if sources and not self.extract.has_features:
            return f"{sources[0]}, no photos"
        return f"{' with '.join(sources)}, {grid} x {grid}, {self.extract.dtype}" if sources else "no photos"


def run_folder(workspace: Workspace, name: str) -> Path:
    name = name.replace("\\", "/").removeprefix("runs/").removesuffix("/")  # as a shell completes it
    if not re.fullmatch(rf"({CELLS}/)?{FOLDER_NAME}", name) or name == CELLS:
        raise UserError(f"{name!r} cannot name a run; use letters, digits and _ . + = , - but not {CELLS}")
    return workspace.folder / "runs" / name


@dataclass(frozen=True)
class Run:
    folder: Path
    info: RunInfo

    exists = staticmethod(is_finished)

    @classmethod
    def open(cls, folder: Path) -> "Run":
        if not cls.exists(folder):
            meant = Path("runs", folder)
            fix = f"did you mean {meant}?" if cls.exists(meant) else "`sgg train` makes one"
            raise UserError(f"{folder} holds no finished run; {fix}")
        folder = surviving(folder)
        path = folder / "model" / "run.json"
        if (values := read_checksummed(path.read_bytes())) is None:
            raise UserError(f"{path} is damaged or was edited; {_RESTORE}")
        check_format(values.get("format"), FORMAT, path)
        return cls(folder, RunInfo.model_validate(migrate_info(values)))

    @staticmethod
    def save(
        folder: Path, info: RunInfo, weights: bytes, priors: Priors, statistics: Statistics, sources: Iterable[Source]
    ) -> None:
        model, values = folder / "model", info.model_dump(mode="json")
        priors.save(model / PRIORS)
        write_json(model / "vocabulary.json", priors.vocabulary.to_json())
        with replacing(model / WEIGHTS) as temporary:
            temporary.write_bytes(weights)
        if arrays := {f"{key}.{name}": array for key, own in statistics.items() for name, array in own.items()}:
            with replacing(model / STATISTICS) as temporary:
                np.savez(temporary, allow_pickle=False, **arrays)
            values["statistics"] = file_digest(model / STATISTICS)
        values["sources"] = {source.name: source.keep(model / "code").model_dump() for source in sources}
        write_json(model / "run.json", with_checksum(values | {"weights": digest(weights), "priors": priors.digest}))

    @property
    def retraining(self) -> str:
        """The advice for a run whose inputs have changed."""
        if self.folder.parent.name == CELLS:
            return "run its study again"
        if self.folder.name == MAIN:
            return "run `sgg train`"
        return f"run `sgg train --name {self.folder.name} --force` with its settings"

    @cached_property
    def priors(self) -> Priors:
        priors = Priors.load(path := self.folder / "model" / PRIORS, _RESTORE)
        if priors.digest != self.info.priors:
            raise UserError(f"{path} is another run's; {_RESTORE}")
        return priors

    @property
    def weights_path(self) -> Path:
        return self.folder / "model" / WEIGHTS

    def weights(self) -> bytes:
        """The safetensors file."""
        data = self.weights_path.read_bytes() if self.weights_path.exists() else b""
        if digest(data) != self.info.weights:
            raise UserError(f"{self.weights_path} is damaged, or of another head or setting; {_RESTORE}")
        return data

    def state(self) -> dict[str, "Tensor"]:
        """The weights, under today's names."""
        import safetensors.torch

        info, weights = self.info, safetensors.torch.load(self.weights())
        return migrate_weights(
            weights, info.format, info.train, info.store.shape if info.store else None, self.priors.vocabulary
        )

    def statistics(self) -> Statistics:
        found: dict[str, dict[str, np.ndarray]] = {}
        if self.info.statistics:
            if not (path := self.folder / "model" / STATISTICS).exists() or file_digest(path) != self.info.statistics:
                raise UserError(f"{path} is missing or damaged; {_RESTORE}")
            for name, array in checked_arrays(path).items():
                key, _, own = name.partition(".")
                found.setdefault(key, {})[own] = array
        return found

    def sources(self, root: Path) -> dict[str, Source]:
        """The run's copies of the user's classes, which lay in `root`. None is run."""
        copies = self.folder / "model" / "code"
        return {name: Source.kept(name, record, copies, root) for name, record in self.info.sources.items()}

    @contextmanager
    def writing_metrics(self) -> Iterator[Path]:
        """Yield the folder of the metrics, while it is sure to be that of these weights."""
        with swap_lock(self.folder):
            if Run.open(self.folder).info.weights != self.info.weights:
                raise UserError(f"{self.folder} was trained anew while it was scored; run `sgg eval` again")
            self.remove_stale_metrics()
            yield self.folder / "metrics"

    def remove_stale_metrics(self) -> None:
        """DVC restores a run's model, but leaves the metrics that it does not track."""
        for results, files in list(evaluations(self.folder)):
            if results.weights not in (self.info.weights, *[None] * (self.info.format == 1)):
                for path in files:
                    path.unlink()


def initial_run(workspace: Workspace) -> Run | None:
    """The run of `train.init`: one of this workspace by its name, or any by its folder."""
    if (name := workspace.settings.train.init) is None:
        return None
    places = [resolve(name, home / runs) for home in (workspace.folder, workspace.home) for runs in ("runs", "")]
    if (folder := next(filter(Run.exists, places), None)) is None:
        raise UserError(f"train.init is {name}, but neither {places[0]} nor {places[-1]} holds a finished run")
    return Run.open(folder)


def swap_lock(folder: Path) -> AbstractContextManager[None]:
    """Held for a moment to put a new run in place, and to add metrics to the one that is there."""
    return exclusive(folder.with_name(f"{folder.name}.swap"), wait=True)


def params_digests(workspace: Workspace) -> dict[str, str]:
    """Of `params.yaml` itself, without overrides or the defaults that a later release may add."""
    settings = Workspace.open(workspace.folder).settings
    return {
        "extract": digest(settings.extract.model_dump(include=_DECISIVE, exclude_unset=True)),
        "stats": digest(settings.stats.model_dump(exclude_unset=True)),
        "train": digest(settings.train.model_dump(exclude_unset=True)),
    }


def portable(settings: ExtractSettings) -> ExtractSettings:
    values = settings.model_dump(include=_DECISIVE | {"boxes", "classes"})
    for key in SOURCE_SETTINGS:
        kind, path = re.fullmatch(
            rf"((?:{'|'.join(DETECTOR_KINDS + BACKBONE_KINDS)}):|)(.*)", values[key] or "", re.S
        ).groups()  # type: ignore[union-attr]
        if PureWindowsPath(path).anchor or path.startswith("~"):
            values[key] = kind + PureWindowsPath(path).name
    return ExtractSettings.model_validate(values)
