"""A real workspace of generated scenes, with photos, a detector, and all but its last images already cached."""

import os
from pathlib import Path
from typing import Any

import sgg
from benchmarks.generated import SIZE, write_cache
from benchmarks.x101 import picture
from sgg.cache.features import FeatureShape, Precision
from sgg.datasets.prepared import load_prepared
from sgg.pipeline.networks.weights import fingerprint
from sgg.pipeline.plan import hash_images
from sgg.structures.records import to_record, write_records
from sgg.structures.scenes import SPLITS, Scenes

_LINKS = 10_000


def write_dataset(folder: Path, scenes: Scenes) -> dict[str, Any]:
    """A scenes file whose photos are hard links to a few JPEGs, and the settings that read it."""
    folder.mkdir(parents=True)
    for image, name in enumerate(scenes.names.tolist()):
        if image % _LINKS == 0:
            picture(SIZE, image).save(original := folder / name.decode(), quality=90)
        else:
            os.link(original, folder / name.decode())
    records = (to_record(scenes[i], scenes.vocabulary, SPLITS[scenes.splits[i]]) for i in range(len(scenes)))
    write_records(folder / "scenes.jsonl", records)
    return {"data.format": "scenes", "data.source": str(folder / "scenes.jsonl")}


def fill_cache(folder: Path, shape: FeatureShape, precision: Precision = "float32") -> int:
    """Random features under the true keys, less the smallest part. Returns the images left for `sgg extract`."""
    workspace = sgg.Workspace.open(folder)
    photos = hash_images(workspace, load_prepared(workspace))
    store = write_cache(workspace, shape, photos=photos, weights=fingerprint(workspace))
    store.create(store.info().model_copy(update={"precision": precision}))
    part = min(store.scan(workspace.memos).parts, key=lambda part: len(part.keys))
    part.location.remove()
    return len(part.keys)
