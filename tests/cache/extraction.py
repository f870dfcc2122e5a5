"""Workspaces with real photos and a real detector, and ways to compare and harm their caches."""

import json
import os

import numpy as np
import yaml
from PIL import Image

import sgg
from benchmarks.generated import random_scenes
from sgg.cache.index import load_index
from sgg.cache.reader import Reader
from sgg.datasets.prepared import load_prepared
from sgg.structures.records import to_record, write_records
from sgg.structures.scenes import SPLITS
from tests.detectors import write_detector

IMAGES, PART = 12, 3


def photo_workspace(folder, images=IMAGES):
    """Prepared but not extracted. Image 1 has no box, and image 2 has one."""
    counts = np.resize([4, 0, 1, 5, 3, 6], images)
    scenes = random_scenes((images - 4, 2, 2), classes=3, predicates=2, counts=counts)
    scenes.boxes[:], scenes.sizes[:] = scenes.boxes / 8, scenes.sizes // 8
    write_detector(folder / "detector")
    for image in range(images):
        paint_photo(folder / scenes[image].name, seed=image)
    records = (to_record(scenes[image], scenes.vocabulary, SPLITS[scenes.splits[image]]) for image in range(images))
    write_records(folder / "scenes.jsonl", records)
    (folder / "words.txt").write_text("c1 1 0 0\nc2 0 1 0\nc3 0 0 1\n")
    detector = {"detector": "detectron2:detector/config.yaml", "weights": "detector/model.pth", "backbone": None}
    settings = {
        "device": "cpu",
        "data": {"format": "scenes", "source": "scenes.jsonl"},
        "extract": {**detector, "part_size": PART, "precision": "float32", "detections": 6},
        "stats": {"words": "glove:words.txt"},
        "train": {"head": "product", "width": 16, "epochs": 1, "precision": "float32"},
    }
    (folder / "params.yaml").write_text(yaml.safe_dump(settings))
    sgg.prepare(workspace := sgg.Workspace.open(folder))
    return workspace


def paint_photo(path, seed):
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(75, 100, 3), dtype=np.uint8)).save(path)


def edit_scenes(workspace, edit):
    """Change the source's list of records in place, and prepare it again."""
    path = workspace.folder / "scenes.jsonl"
    records = [json.loads(line) for line in path.read_text().splitlines()]
    edit(records)
    path.write_text("\n".join(map(json.dumps, records)))
    sgg.prepare(workspace)


def index_of(workspace, kind="annotated"):
    return load_index(workspace, load_prepared(workspace), kind)


def cached(workspace, kind="annotated"):
    """Every image's rows, as lists that compare with ==."""
    index = index_of(workspace, kind)
    return [array.tolist() for array in Reader(index).read(np.arange(len(index.part_of)))]


def files_under(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip_bit(path, position=None, bit=0):
    """By default in the middle. The size and the time of modification stay."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2 if position is None else position] ^= 1 << bit
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
