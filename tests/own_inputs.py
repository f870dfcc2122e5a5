"""A small workspace whose cache is filled by the public ways: ready detections, ready maps or a user's network."""

import json

import numpy as np
from PIL import Image

import sgg
from benchmarks.generated import make_workspace, random_scenes

SETTINGS = {
    "device": "cpu",
    "data.images": ".",
    "stats.samples": 8,
    "train": {"width": 16, "object_width": 16, "epochs": 1},
}
DETECTED = {"extract.detector": "coco:detections.json", "extract.boxes": ["detected"], "train.task": "sgdet"}
BACKBONE = """
from torch import nn

import sgg


class Patches(sgg.Backbone):
    size, multiple = (48, 96), 8

    def __init__(self, weights):
        super().__init__()
        self.layer = nn.Conv2d(3, 5, 8, 8)

    def feature_map(self, images):
        return self.layer(images)
"""


def workspace_in(folder, settings, photos=False):
    scenes = random_scenes((10, 3, 2), classes=4, predicates=3, counts=np.array([4, 3, 5] * 5))
    workspace = make_workspace(folder, scenes, SETTINGS | settings, dimensions=20)
    (folder / "patches.py").write_text(BACKBONE)
    write(folder / "detections.json", coco_of(scenes))
    for image in range(len(scenes) * photos):
        noise = np.random.default_rng(image).integers(256, size=(6, 8, 3), dtype=np.uint8)
        Image.fromarray(noise).resize((800, 600)).save(folder / scenes[image].name)
    return workspace, scenes


def coco_of(scenes):
    """A perfect detector's, whose scores fall with each box."""
    return {
        "images": [{"id": 100 + i, "file_name": f"a/{i}.jpg", "width": 800, "height": 600} for i in range(len(scenes))],
        "categories": [{"id": 10 * n, "name": name.upper()} for n, name in enumerate(scenes.vocabulary.classes) if n],
        "annotations": [
            {
                "image_id": 100 + i,
                "category_id": 10 * label,
                "bbox": [x, y, right - x, bottom - y],
                "score": 0.9 - n / 10,
            }
            for i in range(len(scenes))
            for n, ((x, y, right, bottom), label) in enumerate(
                zip(scenes[i].boxes.tolist(), scenes[i].labels.tolist(), strict=True)
            )
        ],
    }


def write(path, values):
    path.write_text(json.dumps(values))


def trained(workspace):
    sgg.extract(workspace), sgg.compute_stats(workspace)
    return sgg.train(workspace)
