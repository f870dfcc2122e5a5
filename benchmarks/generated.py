"""Generated datasets and caches, written without any photo or network. The tests use them too, at a small size."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from sgg.cache.features import NO_ROWS, Features, FeatureShape
from sgg.cache.index import Index
from sgg.cache.location import Location
from sgg.cache.parts import write_part
from sgg.cache.rows import pack
from sgg.cache.store import FEATURE_SETTINGS, Store, StoreInfo
from sgg.datasets.prepared import load_prepared, save_prepared
from sgg.pipeline import plan
from sgg.pipeline.features.pairs import all_pairs, best_pairs, distinct_unions, training_pairs
from sgg.settings.overrides import merge
from sgg.structures import boxes, ragged
from sgg.structures.scenes import BACKGROUND, Scene, Scenes, Vocabulary
from sgg.workspace import Workspace

VG150_SPLITS = (57_723, 5_000, 26_446)
VG150_SHAPE = FeatureShape(roi=1024, channels=256, grid=2, logits=151, class_boxes=True)
SIZE = (800, 600)

Paint = Callable[[int, Features], Features]
"""Replaces the random features of an image's annotated boxes."""


def _long_tailed(rng: np.random.Generator, kinds: int, count: int, power: float) -> np.ndarray:
    weights = np.arange(1, kinds + 1) ** -power
    return rng.choice(kinds, count, p=weights / weights.sum()).astype(np.int32) + 1


def _random_boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    sides = np.exp(rng.uniform(np.log(0.04), np.log(0.9), (count, 2))) * SIZE
    corners = rng.random((count, 2)) * (SIZE - sides)
    return np.column_stack([corners, corners + sides]).astype(np.float32)


def random_scenes(
    splits: tuple[int, int, int] = VG150_SPLITS,
    classes: int = 150,
    predicates: int = 50,
    counts: np.ndarray | None = None,
    seed: int = 0,
) -> Scenes:
    """By default with VG150's 11 ± 6 boxes an image, up to 60, and a relation for every two boxes."""
    rng, images = np.random.default_rng(seed), sum(splits)
    if counts is None:
        counts = np.rint(2 + rng.gamma(2.25, 4.0, images)).clip(max=60).astype(np.int64)
    relation_counts = counts // 2
    among = np.repeat(counts, relation_counts)
    subjects = rng.integers(among)
    objects = (subjects + rng.integers(1, among)) % among
    names = [
        (BACKGROUND, *(f"{kind}{n}" for n in range(1, count + 1)))
        for kind, count in (("c", classes), ("p", predicates))
    ]
    return Scenes(
        Vocabulary(*names),
        names=np.char.add(np.arange(images).astype("S7"), b".jpg"),
        splits=np.repeat(np.arange(3, dtype=np.int8), splits),
        sizes=np.tile(np.array(SIZE, np.int32), (images, 1)),
        box_offsets=ragged.offsets(counts),
        boxes=_random_boxes(rng, int(counts.sum())),
        labels=_long_tailed(rng, classes, int(counts.sum()), 0.7),
        relation_offsets=ragged.offsets(relation_counts),
        relations=np.column_stack([subjects, objects, _long_tailed(rng, predicates, len(among), 1.5)]).astype(np.int32),
    )


def make_workspace(folder: Path, scenes: Scenes, settings: dict[str, Any], dimensions: int = 200) -> Workspace:
    """With the scenes as its prepared data, and random label vectors in a file."""
    folder.mkdir(parents=True, exist_ok=True)
    vectors = np.random.default_rng(0).normal(0, 0.4, (len(scenes.vocabulary.classes), dimensions)).round(4)
    lines = (" ".join([name, *map(str, row)]) for name, row in zip(scenes.vocabulary.classes, vectors, strict=True))
    (folder / "words.txt").write_text("\n".join(lines))
    base = {"data": {"format": "scenes", "source": "generated.jsonl"}, "stats": {"words": "glove:words.txt"}}
    (folder / "params.yaml").write_text(yaml.safe_dump(merge(base, settings)))
    workspace = Workspace.open(folder)
    save_prepared(workspace, scenes)
    return workspace


def write_cache(
    workspace: Workspace,
    shape: FeatureShape,
    paint: Paint | None = None,
    photos: np.ndarray | None = None,
    weights: str = "",
) -> Store:
    """Random features in the real store, parts and index. Given true digests, `sgg extract` reuses them."""
    prepared, settings = load_prepared(workspace), workspace.settings.extract
    scenes, maker = prepared.scenes, _Maker(shape, workspace)
    store = Store.named_by(Location.of_cache(workspace), weights, settings)
    recorded = settings.model_dump(include=FEATURE_SETTINGS)
    store.create(info := StoreInfo(weights=weights, settings=recorded, shape=shape, precision="float32"))
    keys = plan.image_keys(prepared, scenes.names if photos is None else photos, settings)
    sizes = plan.estimate_bytes(scenes, dict.fromkeys(keys, np.ones(len(scenes), bool)), shape, settings)
    written = set()
    for images in plan.group(scenes, sizes, settings.part_size):
        entries = {}
        for image in images.tolist():
            features = maker.annotated(scenes[image])
            entries[keys["annotated"][image].decode()] = paint(image, features) if paint else features
            if "detected" in keys:
                entries[keys["detected"][image].decode()] = maker.detected(scenes[image], scenes.splits[image] == 0)
        written.add(write_part(store.parts, entries, settings.compressor))
    parts = store.scan(workspace.memos, trusted=written).parts
    for kind, own in keys.items():
        Index.build(kind, store, info, parts, own).save(workspace, prepared, kind)
    return store


class _Maker:
    def __init__(self, shape: FeatureShape, workspace: Workspace) -> None:
        self.shape, self.settings, self.rng = shape, workspace.settings.extract, np.random.default_rng(1)
        self.roi, self.union = (
            pack(torch.from_numpy(self.rng.standard_normal((4096, width), np.float32)), self.settings.dtype).numpy()
            for width in (shape.roi, shape.union)
        )

    def _features(self, own: np.ndarray, pairs: np.ndarray) -> Features:
        unions, rows = distinct_unions(own, pairs, SIZE)
        logits = self.rng.standard_normal((len(own), self.shape.logits), np.float32) if self.shape.logits else NO_ROWS
        roi, union = (
            self.roi[self.rng.integers(4096, size=len(own))],
            self.union[self.rng.integers(4096, size=len(unions))],
        )
        return Features(roi, union, rows, logits, NO_ROWS, NO_ROWS)

    def annotated(self, scene: Scene) -> Features:
        return self._features(scene.boxes, all_pairs(len(scene.boxes)))

    def detected(self, scene: Scene, training: bool) -> Features:
        """Half of the detections lie near annotated boxes. An image with no annotated box has none."""
        count = self.settings.detections * bool(len(scene.boxes))
        own = _random_boxes(self.rng, count)
        near = scene.boxes[np.arange(count // 2) % max(1, len(scene.boxes))]
        own[: len(near)] = near + self.rng.normal(0, 0.04, near.shape) * np.tile(near[:, 2:] - near[:, :2], 2)
        own = self.rng.permutation(boxes.clip(own, np.array(SIZE)))
        scores = np.sort(self.rng.random(count, np.float32))[::-1]
        if training := training and self.settings.train_pairs is not None:
            pairs = training_pairs(own, scores, scene.boxes, self.settings.train_pairs)
        else:
            pairs = best_pairs(scores, self.settings.eval_pairs)
        class_boxes = np.tile(own, self.shape.logits) if self.shape.class_boxes and not training else NO_ROWS
        return self._features(own, pairs)._replace(detections=np.column_stack([own, scores]), class_boxes=class_boxes)
