"""A workspace: a folder with `params.yaml`, its settings, and the places of its inputs and outputs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sgg.config import Settings
from sgg.errors import UserError
from sgg.fingerprints import digest, file_digests
from sgg.params import flatten, merge, read_yaml, validate

PARAMS = "params.yaml"


@dataclass(frozen=True)
class Workspace:
    folder: Path
    """Where outputs go."""
    home: Path
    """Where inputs and the cache are. It differs from `folder` only in the copies that `dvc exp run` makes."""
    settings: Settings
    overrides: Mapping[str, Any]
    """The settings given beside `params.yaml`, by dotted key."""

    @classmethod
    def open(cls, folder: str | Path = ".", overrides: Mapping[str, Any] | None = None) -> "Workspace":
        folder = Path(folder).resolve()
        if not (folder / PARAMS).is_file():
            raise UserError(f"{folder} has no {PARAMS}; go to a workspace, or make one with `sgg init DIR`")
        dvc_root = Path(os.environ.get("DVC_ROOT", folder)).resolve()
        home = dvc_root if folder.is_relative_to(dvc_root / ".dvc") else folder
        flat = flatten(overrides or {})
        values = merge({}, {key: value for key, value in read_yaml(folder / PARAMS).items() if value is not None})
        return cls(folder, home, validate(Settings, merge(values, flat), f"{PARAMS} and -S" if flat else PARAMS), flat)

    def override(self, overrides: Mapping[str, Any], where: object = "settings") -> "Workspace":
        """The same workspace with some settings changed."""
        settings = validate(Settings, merge(self.settings.model_dump(), overrides), where)
        return replace(self, settings=settings, overrides={**self.overrides, **flatten(overrides)})

    def input(self, path: str) -> Path:
        """A path from the settings, as Windows or Unix users write it."""
        return self.home / Path(path.replace("\\", "/")).expanduser()

    def file_digests(self, group: str, paths: Sequence[str | Path]) -> np.ndarray:
        """The files' digests, remembered under a name for this group of files."""
        return file_digests(paths, self.home / "cache" / "hashes" / f"{digest(group)[:16]}.npz")
