"""The start of He et al.'s codewords: K-means on a class-balanced sample of training pairs."""

import warnings
from functools import lru_cache

import numpy as np

from sgg.cache.reader import Reader
from sgg.structures import ragged
from sgg.structures.scenes import Scenes

_DIMENSIONS = 256
"""Wider features are projected to this many at random, which keeps their distances and bounds the memory."""
_MOST_CLUSTERS = 128
"""In one K-means, whose cost is the product of its pairs and its clusters."""


def draw_sample(scenes: Scenes, per_predicate: int, seed: int) -> np.ndarray:
    """[pairs, 4], sorted: image, subject, object and predicate, with the background as one more predicate."""
    rng = np.random.default_rng(seed)
    images = scenes.images("train")
    related, lots = np.empty((0, 4), np.int64), np.empty(0)
    for own, piece in scenes.pieces(images):
        related = np.concatenate([related, np.column_stack([own[piece.relation_images], piece.relations])])
        lots = np.concatenate([lots, rng.random(len(piece.relations))])
        drawn = ragged.shuffled_ranks(related[:, 3], lots) < per_predicate
        related, lots = related[drawn], lots[drawn]

    unrelated = []
    crowded = images[scenes.box_counts[images] > 1]
    for image in rng.choice(crowded, 4 * per_predicate).tolist():
        scene = scenes[image]
        pair = rng.choice(len(scene.boxes), 2, replace=False)
        if not (scene.relations[:, :2] == pair).all(1).any():
            unrelated.append([image, *pair, 0])
    return np.unique(np.concatenate([related, np.array(unrelated[:per_predicate], np.int64).reshape(-1, 4)]), axis=0)


def cached_features(reader: Reader, sample: np.ndarray) -> np.ndarray:
    """[pairs, dimensions]: the subject's, the object's and the union's feature, each of length 1."""
    import torch

    from sgg.cache.rows import unpack

    images, (low, high) = sample[:, 0], np.sort(sample[:, 1:3], axis=1).T
    pairs = reader.take("pairs", images, low * (2 * reader.counts(images, "roi") - low - 1) // 2 + high - low - 1)
    wanted = ("roi", sample[:, 1]), ("roi", sample[:, 2]), ("union", pairs[:, 2])
    rows = (reader.take(name, images, own) for name, own in wanted)
    return np.hstack([_unit(unpack(torch.from_numpy(packed)).numpy()) for packed in rows])


def label_features(scenes: Scenes, vectors: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """The same with no images: both word embeddings, and both boxes as shares of the image."""
    rows = sample[:, 1:3] + scenes.box_offsets[sample[:, :1]]
    places = scenes.boxes[rows].reshape(-1, 8) / np.tile(scenes.sizes[sample[:, 0]], 4)
    return np.hstack([*_unit(vectors)[scenes.labels[rows.T]], places], dtype=np.float32)


def _unit(rows: np.ndarray) -> np.ndarray:
    if rows.shape[1] > _DIMENSIONS:
        rows = rows.astype(np.float64) @ _projection(rows.shape[1])
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)).astype(np.float32)


@lru_cache(maxsize=2)
def _projection(width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((width, _DIMENSIONS))


def cluster(features: np.ndarray, predicates: np.ndarray, seed: int) -> np.ndarray:
    """[pairs]: the predicate that each pair's cluster is matched to, one to one, by its members' counts."""
    present, clusters = np.unique(predicates), np.empty_like(predicates)
    for group in np.array_split(present, -(-len(present) // _MOST_CLUSTERS)):
        own = np.isin(predicates, group)
        clusters[own] = _cluster_group(features[own], predicates[own], seed)
    return clusters


def _cluster_group(features: np.ndarray, predicates: np.ndarray, seed: int) -> np.ndarray:
    from scipy.optimize import linear_sum_assignment
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    present, predicate_of = np.unique(predicates, return_inverse=True)
    # Several threads add up the centres in whichever order they finish, which no seed controls.
    with warnings.catch_warnings(), threadpool_limits(1, "openmp"):
        warnings.simplefilter("ignore", ConvergenceWarning)  # equal pairs leave a cluster empty, which is allowed
        cluster_of = KMeans(len(present), n_init=1, max_iter=50, random_state=seed).fit_predict(features)
    members = np.zeros((len(present), len(present)))
    np.add.at(members, (cluster_of, predicate_of), 1)
    return present[linear_sum_assignment(members, maximize=True)[1][cluster_of]]
