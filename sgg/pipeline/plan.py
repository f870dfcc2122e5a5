"""Which images still need the network, how much room they will take, and how they are grouped into parts."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sgg.cache.features import FeatureShape
from sgg.cache.store import DETECTION_SETTINGS
from sgg.datasets.prepared import Prepared
from sgg.errors import MAX_BOXES, UserError
from sgg.files.fingerprints import DIGESTS, digest, find
from sgg.pipeline.detections import Detected, read_detections
from sgg.pipeline.networks.maps import find_map, map_channels
from sgg.settings.sections import ExtractSettings, network_kind
from sgg.structures import boxes
from sgg.structures.scenes import SPLITS, Scenes
from sgg.structures.task import BoxKind
from sgg.workspace import Workspace

Keys = dict[BoxKind, np.ndarray]
"""[images] digests for each kind of box."""

_PART_BYTES = 128 * 2**20
"""A part is put together in memory."""


@dataclass(frozen=True)
class _ImagePaths(Sequence[str]):
    """Made on demand, since a list of a million paths takes more memory than the rest of the plan."""

    folder: str
    names: np.ndarray

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, image: Any) -> Any:
        return os.path.join(self.folder, self.names[image].decode())  # noqa: PTH118 (pathlib doubles the time)


def hash_images(workspace: Workspace, prepared: Prepared) -> np.ndarray:
    paths = _ImagePaths(str(prepared.image_folder), prepared.scenes.names)
    digests = workspace.file_digests(f"photos {prepared.image_folder}", paths)
    missing = np.flatnonzero(digests == b"")
    if len(missing):
        partial = workspace.settings.data.partial
        raise UserError(
            f"{len(missing):,} of {len(paths):,} photos are missing from {prepared.image_folder}, such as "
            f"{prepared.scenes[missing[0]].name}; "
            + ("run `sgg prepare` again" if partial else "put them there, or set data.partial=true to use the rest")
        )
    return digests


@dataclass(frozen=True)
class ReadyInputs:
    """The detections and the feature maps that were computed elsewhere, where the settings name any."""

    shape: FeatureShape | None
    detections: Detected | None
    maps: list[Path] | None
    """[images]."""

    @classmethod
    def of(cls, workspace: Workspace, scenes: Scenes) -> "ReadyInputs":
        settings, detections, maps = workspace.settings.extract, None, None
        if settings.detector and settings.ready_detections:
            kind, _, name = settings.detector.partition(":")
            detections = read_detections(kind, workspace.input(name), settings.classes, scenes)
        if settings.backbone and network_kind(settings.backbone) == "maps":
            folder, owners = workspace.input(settings.backbone.partition(":")[2]), dict[Path, bytes]()
            maps = [find_map(folder, name.decode()) for name in scenes.names.tolist()]
            for path, name in zip(maps, scenes.names.tolist(), strict=True):
                if owners.setdefault(path, name) != name:
                    both = f"{owners[path].decode()} and {name.decode()}"
                    raise UserError(f"{path} would serve both {both}; name the maps by the images' whole paths")
        if not (detections or maps):
            return cls(None, None, None)
        channels = map_channels(maps[0], tuple(scenes.sizes[0])) if maps else 0
        return cls(
            FeatureShape.pooled(channels, settings.grid, detections.classes if detections else None), detections, maps
        )

    def of_image(self, image: int) -> tuple[np.ndarray | None, Path | None]:
        return self.detections[image] if self.detections else None, self.maps[image] if self.maps else None

    def added_to(self, contents: np.ndarray, workspace: Workspace) -> np.ndarray:
        """Each image's digest, with that of its own detections and map: an edit then redoes no other image."""
        if self.detections:
            contents = np.array([digest(own, self.detections[i]) for i, own in enumerate(contents.tolist())], DIGESTS)
        if self.maps:
            files = workspace.file_digests(f"maps {workspace.settings.extract.backbone}", self.maps)
            contents = np.array(list(map(digest, contents.tolist(), files.tolist())), DIGESTS)
        return contents


def shared_images(scenes: Scenes, contents: np.ndarray) -> list[tuple[str, str]]:
    """Pairs of images in different splits whose images have the same bytes."""
    first = find(contents, contents)
    return [(scenes[first[i]].name, scenes[i].name) for i in np.flatnonzero(scenes.splits[first] != scenes.splits)]


def _guided(scenes: Scenes, settings: ExtractSettings) -> np.ndarray:
    """[images]: whether the annotations guide its detections and their pairs."""
    return (scenes.splits == SPLITS.index("train")) & (settings.train_pairs is not None)


def image_keys(prepared: Prepared, contents: np.ndarray, settings: ExtractSettings) -> Keys:
    """Everything that an entry depends on within its store."""
    scenes = prepared.scenes
    training = digest(settings.model_dump(include=DETECTION_SETTINGS - {"eval_pairs"})).encode()
    evaluation = digest(settings.model_dump(include=DETECTION_SETTINGS - {"train_pairs"})).encode()
    keys: Keys = {kind: np.empty(len(scenes), DIGESTS) for kind in settings.boxes}
    for images, piece in scenes.pieces():
        offsets, in_train = piece.box_offsets.tolist(), _guided(piece, settings).tolist()
        for row, image in enumerate(images.tolist()):
            pixels = b"%b %b %d" % (contents[image], piece.sizes[row].tobytes(), prepared.upright)
            keys["annotated"][image] = key = digest(pixels, piece.boxes[offsets[row] : offsets[row + 1]])
            if "detected" in keys:
                keys["detected"][image] = (
                    digest(training, key.encode()) if in_train[row] else digest(evaluation, pixels)
                )
    return keys


def pending(keys: Keys, stored: np.ndarray) -> dict[BoxKind, np.ndarray]:
    """[images] for each kind: whether the entry must be computed. Of images with one key, only the first is."""
    return {kind: (find(own, stored) < 0) & (find(own, own) == np.arange(len(own))) for kind, own in keys.items()}


def estimate_bytes(
    scenes: Scenes,
    wanted: dict[BoxKind, np.ndarray],
    shape: FeatureShape,
    settings: ExtractSettings,
    ready: Detected | None = None,
) -> np.ndarray:
    """[images]: the uncompressed size of their wanted entries."""
    value = np.dtype(settings.dtype).itemsize
    box_bytes, union_bytes = shape.roi * value + 4 + shape.logits * 4, shape.union * value + 4
    counts = scenes.box_counts
    pairs = counts * (counts - 1) // 2
    size = wanted["annotated"] * (
        counts * box_bytes + pairs * (6 + _distinct_share(scenes) * union_bytes) + union_bytes
    )
    if "detected" in wanted:
        training = _guided(scenes, settings)
        count = np.minimum(np.diff(ready.offsets) if ready else MAX_BOXES, settings.detections)
        pairs = np.minimum(np.where(training, settings.train_pairs or 0, settings.eval_pairs), count * (count - 1) // 2)
        class_boxes = ~training * shape.class_boxes * shape.logits * 16
        size += wanted["detected"] * (count * (box_bytes + 20 + class_boxes) + pairs * (6 + union_bytes) + union_bytes)
    return size.astype(np.int64)


def _distinct_share(scenes: Scenes) -> float:
    """The share of pairs with a union of their own, on a few hundred images."""
    distinct = pairs = 1
    sample = scenes.take(np.arange(0, len(scenes), max(1, len(scenes) // 300)))
    for own in np.split(sample.boxes, sample.box_offsets[1:-1]):
        first, second = np.triu_indices(len(own), 1)
        distinct += len(np.unique(boxes.union(own[first], own[second]), axis=0))
        pairs += len(first)
    return distinct / pairs


def group(scenes: Scenes, sizes: np.ndarray, part_size: int) -> list[np.ndarray]:
    """The images of each new part. Images of one shape go together, since only those can share a batch.

    Whole groups taken away leave the others as they were, so a resumed run writes the parts of an undisturbed one.
    """
    images = np.flatnonzero(sizes)
    images = images[np.argsort(scenes.sizes[images, 0] / scenes.sizes[images, 1], kind="stable")]
    groups = []
    while len(images):
        count = max(1, int(np.searchsorted(np.cumsum(sizes[images[:part_size]]), _PART_BYTES, side="right")))
        groups.append(images[:count])
        images = images[count:]
    return groups
