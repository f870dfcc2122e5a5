"""The index from a dataset's images to their rows in a store's parts."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from sgg.cache.location import Location
from sgg.cache.parts import Part
from sgg.cache.store import DETECTION_SETTINGS, FEATURE_SETTINGS, FORMAT, SOURCE_SETTINGS, Store, StoreInfo
from sgg.datasets.prepared import Prepared
from sgg.errors import UserError, check_format
from sgg.files.fingerprints import DIGESTS, checked_arrays, digest, find
from sgg.structures.scenes import SPLITS
from sgg.structures.task import BoxKind
from sgg.workspace import Workspace

_SAVED = ("digest", "parts", "part_of", "starts", "counts")


class DamagedIndexError(UserError):
    """Unlike a missing index, which only means that `sgg extract` has yet to run."""


def keys_of(parts: Sequence[Part]) -> np.ndarray:
    return np.concatenate([np.empty(0, DIGESTS), *(part.keys for part in parts)])


@dataclass(frozen=True)
class Index:
    name: str
    """Of its file. It follows from the digest, so workspaces that share a cache never replace each other's."""
    store: Store
    info: StoreInfo
    digest: str
    """Of the store and every image's key: equal digests mean equal features."""
    parts: np.ndarray
    """[parts] their names."""
    part_of: np.ndarray
    """[images]."""
    starts: np.ndarray
    """[images, arrays]: the first row in each array of `Features`."""
    counts: np.ndarray
    """[images, arrays]."""

    @classmethod
    def build(cls, kind: BoxKind, store: Store, info: StoreInfo, parts: Sequence[Part], keys: np.ndarray) -> "Index":
        entries = find(keys, keys_of(parts))
        if (entries < 0).any():
            raise UserError(f"{store.location} lacks {(entries < 0).sum():,} images; run `sgg extract` again")
        part_of = np.repeat(np.arange(len(parts), dtype=np.int32), [len(part.keys) for part in parts])
        starts = np.concatenate([np.cumsum(part.counts, 0, dtype=np.uint32) - part.counts for part in parts])[entries]
        counts = np.concatenate([part.counts for part in parts])[entries]
        names = np.array([part.location.name for part in parts])
        fingerprint = digest(store.location.name, keys)
        return cls(f"{kind}-{fingerprint[:16]}", store, info, fingerprint, names, part_of[entries], starts, counts)

    def save(self, workspace: Workspace, prepared: Prepared, kind: BoxKind) -> None:
        """Store it in the cache, and note in the workspace that it serves these boxes and settings."""
        file, location = io.BytesIO(), _location(workspace, self.name)
        arrays = {name: getattr(self, name) for name in _SAVED}
        np.savez(file, format=FORMAT, store=self.store.location.name, **arrays)
        if location.read() != file.getvalue():
            try:
                location.replace(file.getvalue())
            except OSError:  # a read-only cache may have all of these images, in another selection
                _own_location(workspace, self.name).replace(file.getvalue())
        mark = self.store.location / Store.SHARED
        if not mark.is_within(workspace.home) and mark.read() is None:
            with suppress(OSError):  # a reader of a read-only cache cannot make itself known
                mark.replace(b"")
        _note(workspace, prepared, kind).replace(self.name.encode())


def _location(workspace: Workspace, name: str) -> Location:
    return Location.of_cache(workspace) / "indexes" / f"{name}.npz"


def _own_location(workspace: Workspace, name: str) -> Location:
    return Location((workspace.home / "data" / "indexes" / f"{name}.npz").as_posix())


def _note(workspace: Workspace, prepared: Prepared, kind: BoxKind) -> Location:
    """It is named by all that later stages know of the features, so that they need neither images nor weights."""
    scenes, settings = prepared.scenes, workspace.settings.extract
    facts = [scenes.names, scenes.sizes, scenes.box_offsets, scenes.boxes, prepared.upright]
    facts.append(settings.model_dump(include=SOURCE_SETTINGS | FEATURE_SETTINGS))
    if settings.ready_detections:
        facts.append(settings.classes)
    if kind == "detected":
        facts += [settings.model_dump(include=DETECTION_SETTINGS), scenes.splits == SPLITS.index("train")]
    return Location((workspace.folder / "data" / "indexes" / f"{kind}-{digest(*facts)[:16]}").as_posix())


def load_index(workspace: Workspace, prepared: Prepared, kind: BoxKind = "annotated") -> Index | None:
    """The index for the workspace's boxes and settings; None in the mode with no images."""
    settings = workspace.settings.extract
    if not settings.has_cache:
        return None
    index = _noted_index(workspace, prepared, kind)
    # Names change no feature, so they are no part of the store.
    shape, train = index.info.shape, workspace.settings.train
    if settings.classes and not settings.ready_detections:
        shape = shape.named(settings.classes)
    shape = shape.for_dataset(prepared.scenes.vocabulary)
    if shape.classes == () and train.labels == "detector" and not train.task.gives_labels:
        raise UserError(
            f"train.labels is detector, but {settings.detector} does not name its {shape.logits - 1:,} classes; "
            "list them in its own order, without the background, as extract.classes"
        )
    return replace(index, info=index.info.model_copy(update={"shape": shape}))


def _noted_index(workspace: Workspace, prepared: Prepared, kind: BoxKind) -> Index:
    note = _note(workspace, prepared, kind)
    if (name := note.read()) is not None:
        return open_index(workspace, name.decode(errors="replace"))
    # Version 1 gave the index the note's name. In a shared cache it may be another workspace's.
    index, summary = open_index(workspace, note.name), workspace.folder / "cache" / "index.json"
    if not (summary.exists() and index.digest in summary.read_text()):
        command = workspace.command("extract", "data.", "extract.")
        raise UserError(f"the index in {Location.of_cache(workspace)} may be another workspace's; run `{command}`")
    return index


def open_index(workspace: Workspace, name: str) -> Index:
    location, cache = _location(workspace, name), Location.of_cache(workspace)
    command = workspace.command("extract", "data.", "extract.")
    if (data := location.read()) is None and (data := (location := _own_location(workspace, name)).read()) is None:
        raise UserError(f"{cache} has no features for these boxes and extract settings; run `{command}`")
    try:
        file = checked_arrays(data)
        check_format(file["format"].item(), FORMAT, location)
        saved = {key: file[key] for key in ("store", *_SAVED)}
    except (KeyError, ValueError):
        raise DamagedIndexError(f"{location} is damaged; run `{command}`") from None
    store = Store(cache / "stores" / saved.pop("store").item())
    if (info := store.info()) is None:
        raise UserError(f"the store {store.location} is missing or damaged; run `{command}`")
    return Index(name, store, info, saved.pop("digest").item(), **saved)
