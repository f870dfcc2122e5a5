"""The run folder: all that evaluating or predicting needs, with no path of the machine that trained it."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath

from pydantic import BaseModel

from sgg.cache.store import DETECTION_SETTINGS, FEATURE_SETTINGS, SOURCE_SETTINGS, StoreInfo
from sgg.errors import UserError, check_format
from sgg.files.atomic import replacing, surviving, write_json
from sgg.files.fingerprints import digest, read_checksummed, with_checksum
from sgg.settings.sections import ExtractSettings, TrainSettings
from sgg.stats.priors import FILE as PRIORS
from sgg.stats.priors import Priors
from sgg.workspace import FOLDER_NAME, Workspace

FORMAT = 1
MAIN = "main"
CELLS = "cells"
"""The folder under `runs/` for the runs of studies."""

_WEIGHTS = "weights.safetensors"


class RunInfo(BaseModel):
    format: int = FORMAT
    fingerprint: str
    train: TrainSettings
    extract: ExtractSettings
    """With the last component of each path."""
    store: StoreInfo | None
    upright: bool
    annotations: str
    index_name: str | None
    index: str | None
    code: dict[str, str]
    params: dict[str, str]
    """The digests of the sections of `params.yaml` at the time."""
    weights: str = ""
    priors: str = ""
    epoch_steps: int
    best_epoch: int
    parameters: int

    @property
    def features(self) -> str:
        """For the caption of a table."""
        sources = [source for source in (self.extract.backbone, self.extract.detector) if source]
        grid = self.extract.grid
        return f"{' with '.join(sources)}, {grid} x {grid}, {self.extract.dtype}" if sources else "no photos"


def run_folder(workspace: Workspace, name: str) -> Path:
    if not re.fullmatch(rf"({CELLS}/)?{FOLDER_NAME}", name) or name == CELLS:
        raise UserError(f"{name!r} cannot name a run; use letters, digits and _ . + = , - but not {CELLS}")
    return workspace.folder / "runs" / name


@dataclass(frozen=True)
class Run:
    folder: Path
    info: RunInfo

    @classmethod
    def exists(cls, folder: Path) -> bool:
        return (surviving(folder) / "model" / "run.json").exists()

    @classmethod
    def open(cls, folder: Path) -> "Run":
        if not cls.exists(folder):
            meant = Path("runs", folder)
            fix = f"did you mean {meant}?" if cls.exists(meant) else "`sgg train` makes one"
            raise UserError(f"{folder} holds no finished run; {fix}")
        folder = surviving(folder)
        path = folder / "model" / "run.json"
        if (values := read_checksummed(path.read_bytes())) is None:
            raise UserError(f"{path} is damaged or was edited; restore it, or train again")
        check_format(values.get("format"), FORMAT, path)
        return cls(folder, RunInfo.model_validate(values))

    @classmethod
    def save(cls, folder: Path, info: RunInfo, weights: bytes, priors: Priors) -> None:
        priors.save(folder / "model" / PRIORS)
        write_json(folder / "model" / "vocabulary.json", priors.vocabulary.to_json())
        with replacing(folder / "model" / _WEIGHTS) as temporary:
            temporary.write_bytes(weights)
        values = info.model_dump(mode="json") | {"weights": digest(weights), "priors": priors.digest}
        write_json(folder / "model" / "run.json", with_checksum(values))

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
        priors = Priors.load(path := self.folder / "model" / PRIORS, "restore it, or train again")
        if priors.digest != self.info.priors:
            raise UserError(f"{path} is another run's; restore it, or train again")
        return priors

    @property
    def weights_path(self) -> Path:
        return self.folder / "model" / _WEIGHTS

    def weights(self) -> bytes:
        """The safetensors file."""
        data = self.weights_path.read_bytes() if self.weights_path.exists() else b""
        if digest(data) != self.info.weights:
            raise UserError(
                f"{self.weights_path} is damaged, or of another head or setting; restore it, or train again"
            )
        return data


_DECISIVE = SOURCE_SETTINGS | FEATURE_SETTINGS | DETECTION_SETTINGS


def params_digests(workspace: Workspace) -> dict[str, str]:
    """Of `params.yaml` itself, without overrides or the defaults that a later release may add."""
    settings = Workspace.open(workspace.folder).settings
    return {
        "extract": digest(settings.extract.model_dump(include=_DECISIVE, exclude_unset=True)),
        "stats": digest(settings.stats.model_dump(exclude_unset=True)),
        "train": digest(settings.train.model_dump(exclude_unset=True)),
    }


def portable(settings: ExtractSettings) -> ExtractSettings:
    values = settings.model_dump(include=_DECISIVE | {"boxes"})
    for key in SOURCE_SETTINGS:
        kind, path = re.fullmatch(r"(hf:|detectron2:|maskrcnn:|)(.*)", values[key] or "", re.S).groups()  # type: ignore[union-attr]
        if PureWindowsPath(path).anchor or path.startswith("~"):
            values[key] = kind + PureWindowsPath(path).name
    return ExtractSettings.model_validate(values)
