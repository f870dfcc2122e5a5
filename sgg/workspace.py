"""A workspace: a folder with `params.yaml`, its settings, and the places of its inputs and outputs."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from sgg.errors import UserError
from sgg.files.fingerprints import digest, file_digests
from sgg.runtime.user_code import Source, name_classes
from sgg.settings.overrides import flatten, merge, read_yaml, validate
from sgg.settings.sections import Settings

PARAMS = "params.yaml"
FOLDER_NAME = r"\w[\w\u0300-\u1dff.+=,-]{0,99}"
"""What may name a run or a study. The range has the combining marks of scripts such as Devanagari."""


def resolve(path: str, folder: Path) -> Path:
    """A path from the settings, as Windows or Unix users write it."""
    return folder / Path(path.replace("\\", "/")).expanduser()


def nearest_existing(path: Path) -> Path:
    return next(own for own in (path, *path.parents) if os.path.exists(own))  # noqa: PTH110 (never raises)


def is_writable(folder: Path) -> bool:
    """Whether files can be made in it, once it is made itself."""
    return os.access(nearest_existing(folder), os.W_OK)


@dataclass(frozen=True)
class Workspace:
    folder: Path
    """Where outputs go."""
    home: Path
    """Where inputs and the cache are. It differs from `folder` only in the copies that `dvc exp run` makes."""
    settings: Settings
    overrides: Mapping[str, Any]
    """The settings given beside `params.yaml`, by dotted key."""
    sources: Mapping[str, Source] = field(default_factory=dict)
    """By name: the user's classes that were given as objects, or whose code a study holds fixed."""

    @classmethod
    def open(cls, folder: str | Path = ".", overrides: Mapping[str, Any] | None = None) -> "Workspace":
        folder = Path(folder).resolve()
        if not (folder / PARAMS).is_file():
            raise UserError(f"{folder} has no {PARAMS}; go to a workspace, or make one with `sgg init DIR`")
        dvc_root = Path(os.environ.get("DVC_ROOT", folder)).resolve()
        home = dvc_root if folder.is_relative_to(dvc_root / ".dvc") else folder
        sources: dict[str, Source] = {}
        flat = flatten(name_classes(overrides or {}, folder, sources))
        values = merge({}, {key: value for key, value in read_yaml(folder / PARAMS).items() if value is not None})
        settings = validate(Settings, merge(values, flat), f"{PARAMS} and -S" if flat else PARAMS)
        return cls(folder, home, settings, flat, sources)

    def override(self, overrides: Mapping[str, Any], where: object = "settings") -> "Workspace":
        """The same workspace with some settings changed. A class may stand for its `module:Class`."""
        sources = dict(self.sources)
        overrides = name_classes(overrides, self.folder, sources)
        settings = validate(Settings, merge(self.settings.model_dump(), overrides), where)
        return replace(self, settings=settings, overrides={**self.overrides, **flatten(overrides)}, sources=sources)

    def source(self, name: str) -> Source:
        """Of the user's class `module:Class`."""
        return self.sources.get(name) or Source.find(name, self.folder)

    def input(self, path: str) -> Path:
        return resolve(path, self.home)

    @property
    def weights_home(self) -> Path:
        """Where the networks' files are. An experiment's copy that has fitted a detector uses its own."""
        weights = self.settings.extract.weights
        return self.folder if weights and resolve(weights, self.folder).is_file() else self.home

    def command(self, name: str, *prefixes: str) -> str:
        """The command line that runs a stage with those of the overrides whose keys start with a prefix."""
        chosen = {key: value for key, value in self.overrides.items() if key.startswith(prefixes)}
        values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in chosen.items()}
        return shlex.join(["sgg", name, *(word for key in values for word in ("-S", f"{key}={values[key]}"))])

    @property
    def memos(self) -> Path:
        """Remembered hashes. Deleting them costs only time. A shared `cache/` may be read-only."""
        usual = self.home / "cache" / "hashes"
        return usual if is_writable(usual) else self.home / "data" / ".hashes"

    def zero_shot_digest(self) -> str | None:
        """Of the list that `eval.zero_shot` names, if it names one."""
        name = self.settings.eval.zero_shot
        return name and self.file_digests("zero-shot", [self.input(name)])[0].decode()

    def file_digests(self, group: str, paths: Sequence[str | Path]) -> np.ndarray:
        """The files' digests, remembered under a name for this group of files."""
        return file_digests(paths, self.memos / f"{digest(group)[:16]}.npz")

    def data_digests(self, names: Sequence[str]) -> dict[str, str]:
        """Of the data files that components read."""
        if not names:
            return {}
        digests = self.file_digests(f"data {names}", [self.input(name) for name in names])
        for name, found in zip(names, digests, strict=True):
            if not found:
                raise UserError(f"{self.input(name)}: no such file, and a component of the model reads it")
        return {name: found.decode() for name, found in zip(names, digests, strict=True)}
