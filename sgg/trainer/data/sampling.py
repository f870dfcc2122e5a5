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
    def of_detections(cls, scenes: Scenes, found: Candidates, as_annotated: np.ndarray | None = None) -> "Matches":
        """A detection takes the class of the annotated box that it overlaps most, and matches boxes of that class.

        In the images of the mask `as_annotated` the candidates are the annotated boxes, and each matches itself alone.
        """
        detection, counts = ragged.rows_of(ragged.offsets(found.counts), scenes.box_images)
        annotated = ragged.owners(counts)
        overlap = boxes.iou(found.boxes[detection].astype(np.float64), scenes.boxes[annotated].astype(np.float64))
        near = overlap >= boxes.MATCH_IOU
        if as_annotated is not None:
            itself = ragged.positions(counts) == ragged.positions(scenes.box_counts)[annotated]
            near = np.where(as_annotated[scenes.box_images[annotated]], itself, near)
        detection, annotated, overlap = detection[near], annotated[near], overlap[near]
        best = ragged.shuffled_ranks(detection, 1 - overlap) == 0
        labels = np.zeros(len(found.boxes), np.int64)
        labels[detection[best]] = scenes.labels[annotated[best]]
        same = labels[detection] == scenes.labels[annotated]
        return cls(labels, np.bincount(annotated[same], minlength=len(scenes.boxes)), detection[same], overlap[same])

    def pairs(self, related: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every pair of candidates for [relations, 2] annotated pairs: its relation, its boxes and its quality."""
        starts = ragged.offsets(self.counts)
        subject, counts = ragged.rows_of(starts, related[:, 0])
        relation = ragged.owners(counts)
        object_, counts = ragged.rows_of(starts, related[relation, 1])
        both = np.column_stack([np.repeat(subject, counts), object_])
        return np.repeat(relation, counts), self.boxes[both], self.overlaps[both].prod(1)


def one_relation_a_pair(scenes: Scenes, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """For each related pair, one of its rows of `scenes.relations` at random; and for each relation, its pair."""
    keys = scenes.relation_pairs @ [len(scenes.boxes), 1]
    shuffled = rng.permutation(len(keys))
    distinct, first = np.unique(keys[shuffled], return_index=True)
    return shuffled[first], np.searchsorted(distinct, keys)


def sample_pairs(
    found: Candidates,
    matches: Matches,
    related: np.ndarray,
    settings: TrainSettings,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of `found.pairs`; for each its row of the annotated `related` pairs, or -1; and how many it stands for."""
    relation, pairs, quality = matches.pairs(related)
    rows = found.find(pairs)
    relation, quality, rows = relation[rows >= 0], quality[rows >= 0], rows[rows >= 0]
    matched = matches.labels > 0
    unrelated = matched[found.pairs[:, 0]] & matched[found.pairs[:, 1]]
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
    offered = np.bincount(image_of[negatives], minlength=images)
    budget = np.minimum(settings.pairs - np.bincount(image_of[rows], minlength=images), offered)
    taken = np.ceil(budget * (1 if settings.background is None else settings.background)).astype(np.int64)
    # A systematic sample: evenly spaced from a random start, so that each pair is as likely as any other, with no sort.
    image, turn = ragged.owners(taken), ragged.positions(taken)
    places = ((turn + rng.random(images)[image]) * offered[image] / taken[image]).astype(np.int64)
    negatives = negatives[ragged.offsets(offered)[image] + places]

    sampled = np.concatenate([rows, negatives])
    weights = np.concatenate([np.ones(len(rows)), (budget / taken.clip(min=1))[image_of[negatives]]], dtype=np.float32)
    order = np.argsort(sampled, kind="stable")
    return sampled[order], np.concatenate([relation, np.full(len(negatives), -1)])[order], weights[order]
