"""Images a second through the evaluator, from score tensors to every metric, with VG150's vocabulary sizes."""

import time
from pathlib import Path

import numpy as np

from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.ranking import Prediction
from sgg.settings.sections import Task
from sgg.structures import ragged
from sgg.structures.scenes import SPLITS, Scenes, Vocabulary

IMAGES, BOXES, TRIPLES, CLASSES, PREDICATES = 2000, 12, 7, 151, 51
TENSORS = 64  # distinct score tensors: too many for a processor's cache at 80 boxes


def run(scratch: Path) -> dict[str, float]:
    rng = np.random.default_rng(0)
    scenes = _scenes(rng)
    return {
        "images_per_second_12_boxes": _rate(rng, scenes, "sgcls", 12),
        "images_per_second_80_boxes": _rate(rng, scenes, "sgdet", 80),
    }


def _scenes(rng: np.random.Generator) -> Scenes:
    """As many training images as test images, for the zero-shot triples."""
    images = 2 * IMAGES
    corners = rng.uniform(0, 400, (images * BOXES, 2))
    pairs = rng.choice(ragged.ordered_pairs(np.array([BOXES])), images * TRIPLES)
    return Scenes(
        Vocabulary(tuple(f"class {n}" for n in range(CLASSES)), tuple(f"predicate {n}" for n in range(PREDICATES))),
        names=np.arange(images).astype(bytes),
        splits=np.repeat([SPLITS.index("train"), SPLITS.index("test")], IMAGES).astype(np.int8),
        sizes=np.full((images, 2), 600, np.int32),
        box_offsets=np.arange(images + 1) * BOXES,
        boxes=np.hstack([corners, corners + rng.uniform(30, 200, corners.shape)]).astype(np.float32),
        labels=rng.integers(1, CLASSES, images * BOXES, np.int32),
        relation_offsets=np.arange(images + 1) * TRIPLES,
        relations=np.column_stack([pairs, rng.integers(1, PREDICATES, len(pairs))]).astype(np.int32),
    )


def _rate(rng: np.random.Generator, scenes: Scenes, task: Task, boxes: int) -> float:
    pairs = ragged.ordered_pairs(np.array([boxes]))
    tensors = rng.dirichlet(np.full(PREDICATES, 0.3), (TENSORS, len(pairs))).astype(np.float32)
    copies = np.arange(boxes) % BOXES  # every detection matches an annotated box, the most work for the matcher
    predictions = {}
    for image in scenes.images("test").tolist():
        scene, scores = scenes[image], rng.random(boxes, np.float32)
        predictions[image] = Prediction(
            scene.boxes[copies], scene.labels[copies], scores, pairs, tensors[image % TENSORS]
        )
    start = time.perf_counter()
    evaluator = Evaluator(scenes, "test", task, top_n=(1, 5))
    for image, prediction in predictions.items():
        evaluator.add(image, prediction)
    evaluator.results().metrics()
    return IMAGES / (time.perf_counter() - start)
