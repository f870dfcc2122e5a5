"""Which unordered pairs of boxes get a union feature, and which of them share one."""

import numpy as np

from sgg.structures import ragged
from sgg.structures.boxes import MATCH_IOU, pairwise_iou, union

_MATCHES = 4  # training draws at most this many pairs of detections for an annotated relation


def all_pairs(count: int) -> np.ndarray:
    """[pairs, 2]: every i < j, in ascending order."""
    return np.argwhere(~np.tri(count, dtype=bool))


def best_pairs(scores: np.ndarray, budget: int) -> np.ndarray:
    """The pairs with the highest products of scores."""
    pairs = all_pairs(len(scores))
    return pairs[np.sort(np.argsort(-scores[pairs].prod(1), kind="stable")[:budget])]


def training_pairs(boxes: np.ndarray, scores: np.ndarray, annotated: np.ndarray, budget: int) -> np.ndarray:
    """Pairs of detections that match annotated boxes.

    Every pair of annotated boxes gets its best pair of matches before any gets its second. Relations play no part,
    so that correcting one leaves the cache valid.
    """
    overlaps = pairwise_iou(boxes, annotated)
    matched = np.flatnonzero((overlaps >= MATCH_IOU).any(1))
    pairs = matched[all_pairs(len(matched))]
    if len(pairs) <= budget:
        return pairs
    turns = _turns(overlaps)[pairs[:, 0], pairs[:, 1]]
    return pairs[np.sort(np.lexsort((-scores[pairs].prod(1), turns))[:budget])]


def _turns(overlaps: np.ndarray) -> np.ndarray:
    """[detections, detections]: a pair's best rank among the pairs that match the same two annotated boxes."""
    ranks = np.argsort(-overlaps, axis=0, kind="stable").argsort(axis=0)
    detections, targets = np.nonzero((overlaps >= MATCH_IOU) & (ranks < _MATCHES))
    quality = overlaps[detections, targets]
    first, second = np.nonzero((targets[:, None] < targets) & (detections[:, None] != detections))
    groups = targets[first] * overlaps.shape[1] + targets[second]
    turns = np.full((len(overlaps), len(overlaps)), _MATCHES**2)
    ranked = ragged.shuffled_ranks(groups, 1 - quality[first] * quality[second])
    np.minimum.at(turns, (detections[first], detections[second]), ranked)
    return np.minimum(turns, turns.T)


def distinct_unions(boxes: np.ndarray, pairs: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The whole image and then each distinct union box, and `Features.pairs`, which points into them."""
    unions = np.ascontiguousarray(union(boxes[pairs[:, 0]], boxes[pairs[:, 1]]), np.float32)
    # As one 16-byte value each, boxes sort several times faster than with `axis=0`.
    _, firsts, rows = np.unique(unions.view("V16").ravel(), return_index=True, return_inverse=True)
    whole = np.array([[0, 0, *size]], np.float32)
    dtype = np.uint16 if len(firsts) < 2**16 else np.uint32  # from 363 boxes on
    return np.concatenate([whole, unions[firsts]]), np.column_stack([pairs, rows + 1]).astype(dtype)
