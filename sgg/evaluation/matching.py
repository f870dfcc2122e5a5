"""Which ranked triples hit which annotated ones, and which detections hit which boxes."""

import numpy as np

from sgg.evaluation.ranking import Prediction, Ranking, Triples
from sgg.structures.boxes import matching_iou
from sgg.structures.scenes import Scene

DETECTION = np.dtype([("label", np.int32), ("score", np.float32), ("correct", bool)])

_RECALLS = np.linspace(0, 1, 101)


def object_overlaps(prediction: Prediction, truth: Scene) -> np.ndarray:
    """[predicted, annotated]."""
    return matching_iou(prediction.boxes.astype(np.float32, copy=False), prediction.labels, truth.boxes, truth.labels)


def triple_hits(triples: Triples, overlaps: np.ndarray, relations: np.ndarray) -> np.ndarray:
    """[predicted, annotated] bool, given which objects match."""
    subjects, objects = (overlaps[triples.pairs[:, end, None], relations[:, end]] > 0 for end in (0, 1))
    return subjects & objects & (triples.predicates[:, None] == relations[:, 2])


def greedy_matches(candidates: np.ndarray, targets: np.ndarray, ranks: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    """Of these possible matches, those that remain when each candidate in turn takes its best free target."""
    order = np.lexsort((-overlaps, ranks))
    used, taken, kept = set(), set(), []
    for match, candidate, target in zip(*(a.tolist() for a in (order, candidates[order], targets[order])), strict=True):
        if candidate not in used and target not in taken:
            used.add(candidate)
            taken.add(target)
            kept.append(match)
    return np.array(kept, np.int64)


class Matches:
    """The ranked pairs whose two objects match an annotated triple's. Only the predicate then decides a hit.

    Ranks count from 0. A triple that nothing hits gets the ranking's depth.
    """

    def __init__(self, ranking: Ranking, overlaps: np.ndarray, relations: np.ndarray, one_to_one: bool) -> None:
        subjects, objects = (overlaps[:, relations[:, end]][ranking.pairs[:, end]] for end in (0, 1))
        both = np.minimum(subjects, objects)
        self._rows, self._triples = np.nonzero(both)
        self._overlaps = both[self._rows, self._triples]
        self._predicates = relations[self._triples, 2]
        self._places = ranking.places(self._rows, self._predicates)
        self._ranking, self._count, self._one_to_one = ranking, len(relations), one_to_one

    def constrained(self, n: int = 1) -> np.ndarray:
        """For each annotated triple, the rank of the first pair that hits it with one of its `n` best predicates."""
        return self._first(np.where(self._places < n, self._rows, self._ranking.depth))

    def unconstrained(self) -> np.ndarray:
        """For each annotated triple, the rank of the first triple that hits it."""
        return self._first(self._ranking.unconstrained_ranks(self._rows, self._predicates))

    def _first(self, ranks: np.ndarray) -> np.ndarray:
        triples = self._triples
        if self._one_to_one:
            candidates = self._predicates * np.int64(len(self._ranking.pairs)) + self._rows
            kept = greedy_matches(candidates, triples, ranks, self._overlaps)
            triples, ranks = triples[kept], ranks[kept]
        first = np.full(self._count, self._ranking.depth)
        np.minimum.at(first, triples, ranks)
        return first


def judge_detections(labels: np.ndarray, scores: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    """[n] `DETECTION`. An annotated box goes to the best-scored detection that matches it."""
    detections = np.zeros(len(labels), DETECTION)
    detections["label"], detections["score"] = labels, scores
    ranks = np.argsort(np.argsort(-detections["score"], kind="stable"))
    found, boxes = np.nonzero(overlaps)
    detections["correct"][found[greedy_matches(found, boxes, ranks[found], overlaps[found, boxes])]] = True
    return detections


def interpolated_precision(correct: np.ndarray) -> np.ndarray:
    """At each rank of a list, the best precision from there on; then a 0, for the recall that it never reaches."""
    precision = np.append(np.cumsum(correct) / np.arange(1, len(correct) + 1), 0)
    return np.maximum.accumulate(precision[::-1])[::-1]


def mean_average_precision(detections: np.ndarray, annotated_labels: np.ndarray) -> float:
    """As COCO computes it at one overlap: in percent, over the classes that are annotated."""
    ranked = detections[np.lexsort((-detections["score"], detections["label"]))]
    classes, totals = np.unique(annotated_labels, return_counts=True)
    starts, ends = np.searchsorted(ranked["label"], [classes, classes + 1])
    averages = []
    for start, end, total in zip(starts, ends, totals, strict=True):
        correct = ranked["correct"][start:end]
        averages.append(interpolated_precision(correct)[np.searchsorted(np.cumsum(correct) / total, _RECALLS)].mean())
    return 100 * float(np.mean(averages))
