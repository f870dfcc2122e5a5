"""Counting classes and triples. Counts of different images add up, in any order, to the same integers."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sgg.structures import boxes, ragged
from sgg.structures.scenes import Scenes

PAIR = 720_720
"""The weight of one related pair, which its relations share. Every number up to 16 divides it."""
_PAIRS_AT_ONCE = 2**18


def relation_shares(scenes: Scenes) -> np.ndarray:
    """[relations]: the chance that training, which takes one relation for each ordered pair, takes this one."""
    pairs = scenes.relation_pairs
    _, pair, rivals = np.unique(pairs[:, 0] * len(scenes.boxes) + pairs[:, 1], return_inverse=True, return_counts=True)
    return 1 / rivals[pair]


def marginals(triples: np.ndarray, weights: np.ndarray, classes: int, predicates: int) -> tuple[np.ndarray, np.ndarray]:
    """Two [classes, predicates] tables: the triples' weights by the subject's class, and by the object's."""
    subjects, objects = (
        np.bincount(triples[:, end] * predicates + triples[:, 2], weights, classes * predicates) for end in (0, 1)
    )
    return subjects.reshape(classes, predicates), objects.reshape(classes, predicates)


@dataclass(frozen=True)
class Counts:
    classes: np.ndarray
    """[classes] boxes."""
    keys: np.ndarray
    """[triples], sorted: (subject class, object class, predicate) as one number."""
    rows: np.ndarray
    """[triples]: relations, or for the background, overlapping pairs."""
    weights: np.ndarray
    """[triples]: related pairs, times `PAIR`."""

    @classmethod
    def of(cls, scenes: Scenes) -> "Counts":
        """A few images at a time, since their pairs grow with the square of their boxes."""
        pieces = np.cumsum(scenes.box_counts.astype(np.int64) ** 2) // _PAIRS_AT_ONCE
        groups = np.split(np.arange(len(scenes)), np.flatnonzero(np.diff(pieces)) + 1)
        return cls.sum(cls._of_piece(scenes.take(images)) for images in groups)

    @classmethod
    def sum(cls, counts: Iterable["Counts"]) -> "Counts":
        """Of a stream. Counts wait until they outweigh the total so far, so that is sorted only a few times."""
        held, waiting = list["Counts"](), 0
        for count in counts:
            held.append(count)
            if (waiting := waiting + len(count.keys) + len(count.classes)) > len(held[0].keys) + _PAIRS_AT_ONCE:
                held, waiting = [cls.total(held)], 0
        return cls.total(held)

    @classmethod
    def _of_piece(cls, scenes: Scenes) -> "Counts":
        classes, predicates = len(scenes.vocabulary.classes), len(scenes.vocabulary.predicates)
        background = scenes.labels[_background_pairs(scenes)]
        triples = np.concatenate([scenes.triples, np.pad(background, ((0, 0), (0, 1)))])
        weights = np.pad(np.rint(relation_shares(scenes) * PAIR), (0, len(background)))
        keys = np.ravel_multi_index(tuple(triples.T), (classes, classes, predicates))
        return cls.total([cls(np.bincount(scenes.labels, minlength=classes), keys, np.ones(len(keys)), weights)])

    @classmethod
    def total(cls, counts: list["Counts"]) -> "Counts":
        keys, position = np.unique(np.concatenate([count.keys for count in counts]), return_inverse=True)
        rows = np.bincount(position, np.concatenate([count.rows for count in counts]))
        weights = np.bincount(position, np.concatenate([count.weights for count in counts]))
        classes = np.sum([count.classes for count in counts], axis=0)
        return cls(classes, keys, rows.astype(np.int64), weights.astype(np.int64))


def _background_pairs(scenes: Scenes) -> np.ndarray:
    """Neural Motifs' background: the ordered pairs that overlap, or all of them in an image where none does."""
    counts = scenes.box_counts
    pairs = ragged.ordered_pairs(counts)
    image = ragged.owners(counts)[pairs[:, 0]]
    overlap = boxes.intersection(scenes.boxes[pairs[:, 0]], scenes.boxes[pairs[:, 1]]) > 0
    return pairs[overlap | (np.bincount(image, overlap, len(counts)) == 0)[image]]
