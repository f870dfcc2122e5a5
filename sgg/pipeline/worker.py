"""Extraction's Dask tasks. A worker loads its model once and keeps it for the following parts."""

import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sgg.cache.features import FeatureShape, Precision
from sgg.cache.location import Location
from sgg.cache.parts import write_part
from sgg.errors import UserError
from sgg.pipeline.features.extractor import Extractor, Request
from sgg.pipeline.networks.interface import Ready
from sgg.pipeline.networks.weights import fingerprint
from sgg.runtime.devices import describe_device, pick_device
from sgg.structures.scenes import SPLITS, Scenes
from sgg.structures.task import BoxKind
from sgg.workspace import Workspace


@dataclass(frozen=True)
class PartTask:
    workspace: Workspace
    weights: str
    """The fingerprint that the worker's own copy of the weights must have."""
    parts: Location
    folder: Path
    upright: bool
    scenes: Scenes
    keys: list[dict[BoxKind, str]]
    """For each of those scenes, the entries to compute."""
    ready_shape: FeatureShape | None
    ready: list[Ready]
    precision: Precision = "float32"

    def requests(self) -> list[Request]:
        guided = self.workspace.settings.extract.train_pairs is not None
        return [
            Request(
                path=self.folder / scene.name,
                size=(int(scene.size[0]), int(scene.size[1])),
                upright=self.upright,
                boxes=scene.boxes,
                annotated="annotated" in keys,
                detected="detected" in keys,
                training=guided and SPLITS[self.scenes.splits[image]] == "train",
                ready=self.ready[image],
            )
            for image, keys in enumerate(self.keys)
            for scene in [self.scenes[image]]
        ]


class PartResult(NamedTuple):
    name: str | None
    images: int
    failures: list[str]
    device: str
    """With its machine, in words."""


_loaded: dict[tuple[str, str, str, str], Extractor] = {}


def _identity(task: PartTask, device: str, precision: str) -> tuple[str, str, str, str]:
    settings = task.workspace.settings.model_dump_json(include={"extract", "fast_paths"})
    return task.weights, f"{settings} {task.ready_shape}", device, precision


def _extractor(task: PartTask, device: str) -> Extractor:
    identity = _identity(task, device, task.precision)
    if identity not in _loaded:
        unload()
        if fingerprint(task.workspace) != task.weights:
            raise UserError("a Dask worker has other weights than this machine; give every worker the same files")
        settings, home = task.workspace.settings, task.workspace.weights_home
        _loaded[identity] = Extractor(
            settings.extract,
            home,
            pick_device(device),
            task.precision,
            settings.fast_paths,
            task.workspace.sources,
            task.ready_shape,
        )
    return _loaded[identity]


def unload() -> None:
    _loaded.clear()


def probe(task: PartTask, device: str) -> tuple[FeatureShape, Precision]:
    """What a new store must record: the widths of its rows, and the precision that the first images allow."""
    extractor = _extractor(task, device)
    unload()
    precision = extractor.choose_precision(task.requests())
    _loaded[_identity(task, device, precision)] = extractor
    return extractor.shape, precision


def extract_part(task: PartTask, device: str, advance: Callable[[int], None] | None = None) -> PartResult:
    entries, failures = {}, []
    for image, result in _extractor(task, device).run(task.requests()):
        if isinstance(result, UserError):
            failures.append(str(result))
        else:
            entries.update({(image, key): getattr(result, kind) for kind, key in task.keys[image].items()})
        if advance:
            advance(1)
    in_order = {key: entries[image, key] for image, key in sorted(entries)}
    name = write_part(task.parts, in_order, task.workspace.settings.extract.compressor) if entries else None
    return PartResult(name, len(task.keys), failures, _describe(device))


@cache
def _describe(device: str) -> str:
    return f"{platform.node()}: {describe_device(device)}"
