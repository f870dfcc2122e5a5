"""Choosing a step's pairs and their targets, for annotated boxes and for detections."""

from typing import NamedTuple

import numpy as np

from sgg.settings.sections import TrainSettings
from sgg.structures import boxes, ragged
from sgg.structures.scenes import Scenes
from sgg.trainer.data.batch import Candidates

_PAIRS_FOR_A_RELATION = 4


class Matches(NamedTuple):
    """Which candidate boxes stand for which annotated ones."""

    labels: np.ndarray
    """[candidates]: the class to learn; 0 for none."""
    counts: np.ndarray
    """[annotated]: how many candidates match."""
    boxes: np.ndarray
    """[matches]: those candidates, by annotated box."""
    overlaps: np.ndarray
    """[matches] IoU."""

    @classmethod
    def identity(cls, scenes: Scenes) -> "Matches":
        count = len(scenes.boxes)
        return cls(scenes.labels, np.ones(count, np.int64), np.arange(count), np.ones(count))

    @classmethod
    def of_detections(cls, scenes: Scenes, found: Candidates) -> "Matches":
        """A detection takes the class of the annotated box that it overlaps most, and matches boxes of that class."""
        detection, counts = ragged.rows_of(ragged.offsets(found.counts), scenes.box_images)
        annotated = ragged.owners(counts)
        overlap = boxes.paired_iou(found.boxes[detection], scenes.boxes[annotated])
        near = overlap >= boxes.MATCH_IOU
        detection, annotated, overlap = detection[near], annotated[near], overlap[near]
        best = ragged.shuffled_ranks(detection, 1 - overlap) == 0
        labels = np.zeros(len(found.boxes), np.int64)
        labels[detection[best]] = scenes.labels[annotated[best]]
        same = labels[detection] == scenes.labels[annotated]
        return cls(labels, np.bincount(annotated[same], minlength=len(scenes.boxes)), detection[same], overlap[same])

    def pairs(self, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every pair of candidates for [relations, 2] annotated ends: its relation, its boxes and its quality."""
        starts = ragged.offsets(self.counts)
        subject, counts = ragged.rows_of(starts, ends[:, 0])
        relation = ragged.owners(counts)
        object_, counts = ragged.rows_of(starts, ends[relation, 1])
        both = np.column_stack([np.repeat(subject, counts), object_])
        return np.repeat(relation, counts), self.boxes[both], self.overlaps[both].prod(1)


def one_relation_a_pair(scenes: Scenes, rng: np.random.Generator) -> np.ndarray:
    """Rows of `scenes.relations`: of those that join the same ordered pair, one at random."""
    ends = scenes.relation_pairs
    shuffled = rng.permutation(len(ends))
    return shuffled[np.unique(ends[shuffled, 0] * len(scenes.boxes) + ends[shuffled, 1], return_index=True)[1]]


def sample_pairs(
    found: Candidates,
    matches: Matches,
    ends: np.ndarray,
    predicates: np.ndarray,
    settings: TrainSettings,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of `found.pairs`, and the predicate of each. `ends` and `predicates` are the relations to learn."""
    relation, pairs, quality = matches.pairs(ends)
    rows = found.find(pairs)
    relation, quality, rows = relation[rows >= 0], quality[rows >= 0], rows[rows >= 0]
    unrelated = (matches.labels[found.pairs] > 0).all(1)
    unrelated[rows] = False

    # The smallest of 1 - u ** (1 / weight) are a weighted draw without replacement.
    keys = (1 - rng.random(len(rows)) ** (1 / quality)).clip(max=1 - 1e-9)
    drawn = ragged.shuffled_ranks(relation, keys) < _PAIRS_FOR_A_RELATION
    relation, rows = relation[drawn], rows[drawn]

    images = len(found.counts)
    image_of = ragged.owners(found.counts)[found.pairs[:, 0]]
    cap = max(1, int(settings.pairs * settings.positive_share))
    kept = ragged.shuffled_ranks(image_of[rows], rng.random(len(rows))) < cap
    relation, rows = relation[kept], rows[kept]

    negatives = np.flatnonzero(unrelated)
    room = np.minimum(
        settings.pairs - np.bincount(image_of[rows], minlength=images),
        np.ceil(settings.background * np.bincount(image_of[negatives], minlength=images)),
    )
    ranks = ragged.shuffled_ranks(image_of[negatives], rng.random(len(negatives)))
    negatives = negatives[ranks < room[image_of[negatives]]]

    chosen = np.concatenate([rows, negatives])
    order = np.argsort(chosen, kind="stable")
    return chosen[order], np.pad(predicates[relation].astype(np.int64), (0, len(negatives)))[order]
