"""`sgg extract`: compute the features that the store lacks, then index them. With nothing to do, torch stays out."""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rich.filesize import decimal

from sgg.cache.index import Index, keys_of, load_index
from sgg.cache.location import Location
from sgg.cache.store import FEATURE_SETTINGS, FORMAT, Scan, Store, StoreInfo
from sgg.console import progress, say
from sgg.datasets.prepared import Prepared, load_prepared
from sgg.errors import UserError
from sgg.files.atomic import exclusive, to_json, write_json
from sgg.files.fingerprints import DIGESTS, digest
from sgg.pipeline import plan
from sgg.pipeline.networks.weights import fingerprint, locate_in
from sgg.runtime.cluster import connect, gpus_in_use
from sgg.structures.task import BoxKind
from sgg.workspace import Workspace, is_writable, nearest_existing


@dataclass(frozen=True)
class Extraction:
    store: str | None
    """Its folder or URL; None in the mode with no images."""
    computed: int = 0
    """Images that went through the network."""
    reused: int = 0
    size: int = 0
    """The store's bytes."""

    def __str__(self) -> str:
        if self.store is None:
            return "No detector or backbone is set, so models will learn from labels and boxes alone"
        return f"Computed {self.computed:,} images and reused {self.reused:,}; {self.store} holds {decimal(self.size)}"


def extract(workspace: Workspace) -> Extraction:
    prepared, settings = load_prepared(workspace), workspace.settings.extract
    summary = workspace.folder / "cache" / "index.json"
    if not settings.has_cache:
        _write_summary(summary, {"store": None})
        return Extraction(None)

    # A worker gets the user's classes as they are now, and needs no copy of their files.
    workspace = replace(workspace, sources={name: workspace.source(name) for name in settings.own_networks})
    extraction, indexes = _complete_store(workspace, prepared)
    for kind, index in indexes.items():
        index.save(workspace, prepared, kind)
    digests: dict[str, str] = {kind: index.digest for kind, index in indexes.items()}
    if settings.classes:
        load_index(workspace, prepared)  # it checks their number
        digests["classes"] = digest(settings.classes)
    _write_summary(summary, {"store": indexes["annotated"].store.location.name, **digests})
    return extraction


def _write_summary(path: Path, values: dict[str, Any]) -> None:
    """A read-only `cache/` serves as long as it has this very summary."""
    values = {"format": FORMAT, **values}
    if path.is_file() and path.read_bytes() == to_json(values):
        return
    if not is_writable(path.parent):
        raise UserError(
            f"{path.parent} is read-only; move it or its link elsewhere, and name that folder as extract.cache"
        )
    write_json(path, values)


def _keys(workspace: Workspace, prepared: Prepared, ready: plan.ReadyInputs) -> plan.Keys:
    images = np.zeros(len(prepared.scenes), DIGESTS)
    if workspace.settings.extract.reads_images:
        images = plan.hash_images(workspace, prepared)
        if shared := plan.shared_images(prepared.scenes, images):
            say(f"{len(shared):,} photos occur in two splits, such as {shared[0][0]} and {shared[0][1]}")
    return plan.image_keys(prepared, ready.added_to(images, workspace), workspace.settings.extract)


def _complete_store(workspace: Workspace, prepared: Prepared) -> tuple[Extraction, dict[BoxKind, Index]]:
    ready = plan.ReadyInputs.of(workspace, prepared.scenes)
    weights, keys = fingerprint(workspace), _keys(workspace, prepared, ready)
    revision = locate_in(workspace).revision
    store = Store.named_by(Location.of_cache(workspace), weights, workspace.settings.extract, ready.shape, revision)
    info, scan, computed = store.info(), store.scan(workspace.memos), 0
    lacking = int(np.any(list(plan.pending(keys, keys_of(scan.parts)).values()), axis=0).sum())
    if store.location.local and not is_writable(store.location.local / "parts"):
        if info is None or lacking:
            raise UserError(
                f"{Location.of_cache(workspace)} is read-only, and lacks the features of {lacking:,} images with these "
                "settings; have its owner run `sgg extract`, or point extract.cache to a folder of your own"
            )
    elif info is None or scan.damaged or lacking:
        with exclusive(store.location.local or workspace.memos / store.location.name):
            scan = store.scan(workspace.memos)  # another command may have finished meanwhile
            _remove_unfinished(scan)  # first, since they may be what fills the disk
            for part in scan.damaged:
                say(f"The part {part} is damaged; computing its images again")
            wanted = plan.pending(keys, keys_of(scan.parts))
            computed = int(np.any(list(wanted.values()), axis=0).sum())
            del scan  # it holds every key of the store
            info, written = _compute(workspace, prepared, weights, store, keys, wanted, ready)
            scan = store.scan(workspace.memos, trusted=written)
            _remove_unfinished(scan)
            for part in scan.damaged:
                part.remove()

    indexes = {kind: Index.build(kind, store, info, scan.parts, own) for kind, own in keys.items()}
    return Extraction(store.location.url, computed, len(prepared.scenes) - computed, scan.size), indexes


def _remove_unfinished(scan: Scan) -> None:
    for part in scan.unfinished:
        if part.local:  # in S3, which has no lock, another machine may be writing it
            part.remove()


def _compute(
    workspace: Workspace,
    prepared: Prepared,
    weights: str,
    store: Store,
    keys: plan.Keys,
    wanted: dict[BoxKind, np.ndarray],
    ready: plan.ReadyInputs,
) -> tuple[StoreInfo, set[str]]:
    """Write the wanted entries as new parts, and return their names."""
    from sgg.pipeline import worker
    from sgg.pipeline.networks.interface import Ready
    from sgg.runtime.devices import say_device

    scenes, settings = prepared.scenes, workspace.settings.extract

    def task(images: np.ndarray) -> worker.PartTask:
        entries = [{kind: keys[kind][i].decode() for kind in keys if wanted[kind][i]} for i in images.tolist()]
        return worker.PartTask(
            workspace,
            weights,
            store.parts,
            prepared.image_folder,
            prepared.upright,
            scenes.take(images),
            entries,
            ready.shape,
            [Ready(*ready.of_image(i)) for i in images.tolist()],
        )

    with ExitStack() as stack:
        stack.callback(worker.unload)
        cluster = stack.enter_context(connect(workspace.settings, len(gpus_in_use(workspace.settings))))
        if not cluster.client:
            say_device(workspace.settings.device)
        if (info := store.info()) is None:
            first = task(np.arange(min(len(scenes), 32)))
            first = replace(first, keys=[{"annotated": ""}] * len(first.keys))
            [(shape, precision)] = cluster.map_on_devices(worker.probe, [first])
            recorded = settings.model_dump(include=FEATURE_SETTINGS)
            files = locate_in(workspace)
            info = StoreInfo(
                weights=weights,
                revision=files.revision,
                settings=recorded,
                shape=shape,
                precision=precision,
                detector_config=files.detector_config(),
            )

        sizes = plan.estimate_bytes(scenes, wanted, info.shape, settings, ready.detections)
        _check_room(store.location, int(sizes.sum()))
        store.create(info)
        total = int(np.count_nonzero(sizes))
        say(f"{total:,} images to compute in {info.precision}, about {decimal(int(sizes.sum()))}")
        groups = plan.group(scenes, sizes, settings.part_size)
        tasks = (replace(task(images), precision=info.precision) for images in groups)

        written, devices, failures = set(), set(), []
        advance = stack.enter_context(progress("Extracting", total))
        extract_part = partial(worker.extract_part, advance=None if cluster.client else advance)
        for result in cluster.map_on_devices(extract_part, tasks):
            advance(result.images if cluster.client else 0)
            if cluster.client and result.device not in devices:
                devices.add(result.device)
                say(f"Running on {result.device}")
            failures += result.failures
            written.update([result.name] if result.name else [])
    for failure in failures[1:]:
        say(failure)
    if failures:
        raise UserError(f"{failures[0]} ({len(failures):,} of {total:,} photos failed; the rest are cached)")
    return info, written


def _check_room(store: Location, needed: int) -> None:
    if store.local:
        existing = nearest_existing(store.local)
        free = shutil.disk_usage(existing).free
        if needed > free:
            raise UserError(
                f"the features need about {decimal(needed)}, but {existing} has {decimal(free)} free; "
                "make room, lower extract.grid, or point extract.cache to another disk"
            )
