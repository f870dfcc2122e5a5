"""A generated set like a real satellite one through `dvc repro`: small float boxes, and a few very crowded images."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import sgg
from benchmarks.generated import random_scenes
from benchmarks.timing import Figures, timed
from sgg.structures.records import Record, to_record, write_records
from sgg.structures.scenes import SPLITS

SPLIT_SIZES, TRIPLES, CLASSES, PREDICATES = (2_640, 880, 880), 110_000, 48, 58
CROWDED, CROWD = (0, 1_000, 2_000, 3_000, 4_000), 600
"""Three training images, one validation image and one test image."""
SIZE = (800, 600)


def write_dataset(folder: Path) -> Path:
    """The scenes file, with its images beside it."""
    rng, images = np.random.default_rng(0), sum(SPLIT_SIZES)
    counts = np.rint(2 + rng.gamma(1.2, 17, images)).astype(np.int64)
    counts[list(CROWDED)] = CROWD
    # Its labels, names and splits serve; the boxes and relations of satellite images differ.
    scenes = random_scenes(SPLIT_SIZES, CLASSES, PREDICATES, counts)
    sides = np.exp(rng.uniform(np.log(4), np.log(80), (len(scenes.boxes), 2)))
    corners = rng.random(sides.shape) * (SIZE - sides)
    scenes.boxes[:] = np.hstack([corners, corners + sides])
    owners = rng.choice(images, TRIPLES, p=counts / counts.sum())
    subjects = rng.integers(counts[owners])
    objects = (subjects + rng.integers(1, counts[owners])) % counts[owners]
    relations = np.column_stack([owners, subjects, objects, rng.choice(scenes.relations[:, 2], TRIPLES)])
    scenes = scenes.with_relations(np.arange(images), relations, "the generator")
    colours = rng.integers(256, size=(CLASSES + 1, 3)).tolist()

    def records() -> Iterator[Record]:
        for image in range(images):
            scene, pixels = scenes[image], Image.new("RGB", SIZE, "darkolivegreen")
            pen = ImageDraw.Draw(pixels)
            for box, label in zip(scene.boxes.tolist(), scene.labels, strict=True):
                pen.rectangle(box, tuple(colours[label]))
            pixels.save(folder / scene.name)
            yield to_record(scene, scenes.vocabulary, SPLITS[scenes.splits[image]])

    write_records(folder / "scenes.jsonl", records())
    return folder / "scenes.jsonl"


def run(scratch: Path) -> Figures:
    settings = {"data.format": "scenes", "data.source": str(write_dataset(scratch / "satellite"))}
    folder = sgg.init(scratch / "workspace", overrides=settings).folder
    for stage in "prepare", "extract", "stats":
        yield from timed(folder, f"dvc repro {stage}").figures(f"dvc repro {stage}")
    yield from timed(folder, "dvc repro").figures("dvc repro, training and evaluation")
    yield "cache: GB", sum(path.stat().st_size for path in (folder / "cache").rglob("*")) / 1e9
