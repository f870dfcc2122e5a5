"""Small datasets and predictions for the evaluator's tests."""

from itertools import permutations

import numpy as np

from sgg.evaluation.ranking import Prediction
from sgg.structures import ragged
from sgg.structures.scenes import SPLITS, Scenes, Vocabulary

# Not in alphabetical order, so that a tie broken by number would show.
VOCABULARY = Vocabulary(("__background__", "man", "horse"), ("__background__", "riding", "near", "on", "feeding"))
APART = [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]]


def make_scenes(images, vocabulary=VOCABULARY, val_from_train=False):
    """From a (split, boxes, labels, relations) for each image."""
    splits, boxes, labels, relations = zip(*images, strict=True)
    return Scenes(
        vocabulary,
        np.array([f"{number}.jpg".encode() for number in range(len(images))]),
        np.array([SPLITS.index(split) for split in splits], np.int8),
        np.full((len(images), 2), 1000, np.int32),
        ragged.offsets([len(rows) for rows in boxes]),
        np.concatenate([np.reshape(rows, (-1, 4)) for rows in boxes]).astype(np.float32),
        np.concatenate(labels).astype(np.int32),
        ragged.offsets([len(rows) for rows in relations]),
        np.concatenate([np.reshape(rows, (-1, 3)) for rows in relations]).astype(np.int32),
        val_from_train,
    )


def all_pairs(count):
    return np.array(list(permutations(range(count), 2)), np.int64).reshape(-1, 2)


def crowded_boxes(rng, count):
    """Few distinct boxes, so that several match one annotation, some at an IoU of exactly 0.5."""
    left = rng.integers(0, 4, count)
    return np.column_stack([left, 0 * left, left + rng.choice([3, 6], count), 0 * left + 5]) / np.float32(4)


def random_scenes(rng, images=8):
    rows = []
    for number in range(images):
        count = rng.integers(2, 6)
        pairs = rng.choice(all_pairs(count), rng.integers(0, 6))
        relations = np.column_stack([pairs, rng.integers(1, 5, len(pairs))])
        rows.append(
            ("test" if number > 1 else "train", crowded_boxes(rng, count), rng.integers(1, 3, count), relations)
        )
    return make_scenes(rows)


def random_prediction(rng, scene, task, ties):
    def chances(*shape):
        return (rng.integers(0, 4, shape) / 4 if ties else rng.random(shape)).astype(np.float32)

    boxes = crowded_boxes(rng, rng.integers(0, 7)) if task == "sgdet" else scene.boxes
    labels = scene.labels if task == "predcls" else rng.integers(1, 3, len(boxes))
    scores = np.ones(len(boxes), np.float32) if task == "predcls" else chances(len(boxes))
    pairs = rng.permutation(all_pairs(len(boxes)))[rng.integers(0, 3) :]
    return Prediction(boxes, labels, scores, pairs, chances(len(pairs), 5))
