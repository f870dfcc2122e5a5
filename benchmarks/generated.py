"""Generated datasets, with ready maps and detections for `sgg extract`. The tests use them too, at a small size."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import yaml

import sgg
from sgg.datasets.prepared import save_prepared
from sgg.settings.overrides import merge
from sgg.structures import boxes, ragged
from sgg.structures.records import Record, write_records
from sgg.structures.scenes import BACKGROUND, Scene, Scenes, Vocabulary
from sgg.workspace import Workspace

VG150_SPLITS = (57_723, 5_000, 26_446)
SIZE = (800, 600)
MAPS = {"extract.backbone": "maps:maps"}
DETECTIONS = {"extract.detector": "scenes:detections.jsonl"}

_DISTINCT_MAPS = 64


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


def random_maps(channels: int = 256, seed: int = 1) -> np.ndarray:
    """At 2 x 2 cells, 256 channels give rows as wide as an R-CNN's."""
    return np.random.default_rng(seed).standard_normal((_DISTINCT_MAPS, channels, 12, 16), np.float32)


def write_maps(folder: Path, scenes: Scenes, maps: np.ndarray) -> None:
    """Into `maps/`. Images beyond the number of maps get hard links to them, in turn."""
    (folder / "maps").mkdir(exist_ok=True)
    paths = [folder / "maps" / f"{name.decode()}.npy" for name in scenes.names.tolist()]
    for image, path in enumerate(paths):
        path.unlink(missing_ok=True)
        if image < len(maps):
            np.save(path, maps[image])
        else:
            os.link(paths[image % len(maps)], path)


def write_detections(folder: Path, scenes: Scenes, count: int, classes: tuple[str, ...] = ()) -> None:
    """Half of an image's lie near its annotated boxes, and their labels are random. One with no box has none."""
    rng, classes = np.random.default_rng(1), classes or scenes.vocabulary.classes[1:]

    def record(scene: Scene) -> Record:
        own = _random_boxes(rng, count * bool(len(scene.boxes)))
        near = scene.boxes[np.arange(len(own) // 2) % max(1, len(scene.boxes))]
        own[: len(near)] = near + rng.normal(0, 0.04, near.shape) * np.tile(near[:, 2:] - near[:, :2], 2)
        columns = rng.choice(classes, len(own)), boxes.clip(own, np.array(SIZE)), rng.uniform(0.2, 0.9, len(own))
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return {"image": scene.name, "objects": [{"label": a, "box": b, "score": c} for a, b, c in rows]}

    write_records(folder / "detections.jsonl", (record(scenes[image]) for image in range(len(scenes))))


def cached_workspace(
    folder: Path,
    scenes: Scenes,
    settings: dict[str, Any],
    maps: np.ndarray | None = None,
    classes: tuple[str, ...] = (),
    dimensions: int = 200,
) -> Workspace:
    """After `sgg extract`, on these maps or random ones. A detector has `classes`, or the dataset's."""
    workspace = make_workspace(folder, scenes, merge(merge({}, MAPS), settings), dimensions)
    write_maps(folder, scenes, random_maps() if maps is None else maps)
    if workspace.settings.extract.detector:
        write_detections(folder, scenes, workspace.settings.extract.detections, classes)
    sgg.extract(workspace)
    return workspace
