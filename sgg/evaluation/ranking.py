"""From a model's scores for one image to ranked triples.

A triple's score is the product of its two objects' scores and its predicate's probability, in float32. Ties go by
subject, object and the predicate's name, so no order of pairs and no numbering of predicates changes a figure.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

UNLISTED = -1.0
"""In place of a probability: this predicate is no candidate for this pair."""


class Prediction(NamedTuple):
    """A model's output for one image."""

    boxes: np.ndarray
    """[n, 4]."""
    labels: np.ndarray
    """[n]."""
    scores: np.ndarray
    """[n]: each label's probability; ones in PredCls."""
    pairs: np.ndarray
    """[pairs, 2]: subject and object, as rows of `boxes`."""
    probabilities: np.ndarray
    """[pairs, predicates] float32. Column 0 is the background."""

    def with_pairs(self, rows: np.ndarray) -> "Prediction":
        return self._replace(pairs=self.pairs[rows], probabilities=self.probabilities[rows])

    def rows_of(self, pairs: np.ndarray) -> np.ndarray:
        """The row of each of these pairs that has one."""
        rows = np.full((len(self.boxes), len(self.boxes)), -1)
        rows[self.pairs[:, 0], self.pairs[:, 1]] = np.arange(len(self.pairs))
        found = rows[pairs[:, 0], pairs[:, 1]]
        return found[found >= 0]


class Triples(NamedTuple):
    """Ranked triples, the best first."""

    pairs: np.ndarray
    """[triples, 2]."""
    predicates: np.ndarray
    probabilities: np.ndarray
    """Of the predicate alone."""
    scores: np.ndarray
    """What they are ranked by."""


@lru_cache(maxsize=8)
def _alphabetical(predicates: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The predicates' numbers in the order of their names, and each number's place in that order."""
    numbers = np.array(sorted(range(1, len(predicates)), key=predicates.__getitem__), np.int64)
    return numbers, np.concatenate([[-1], np.argsort(numbers)])


def _top(scores: np.ndarray, count: int, ties: np.ndarray | None = None) -> np.ndarray:
    """The positions of the highest scores. Equal ones go by `ties`, or else by position."""
    bar = np.partition(scores, -count)[-count] if count < len(scores) else 0
    chosen = np.flatnonzero(scores >= max(bar, 0))
    return chosen[np.lexsort((chosen if ties is None else ties[chosen], -scores[chosen]))[:count]]


class Ranking:
    """The `depth` best pairs, by their best predicate. Every list of `depth` triples draws on these pairs only."""

    def __init__(self, prediction: Prediction, predicates: tuple[str, ...], depth: int) -> None:
        subjects, objects = prediction.pairs[:, 0], prediction.pairs[:, 1]
        confidence = prediction.scores.astype(np.float32, copy=False)
        probabilities = prediction.probabilities.astype(np.float32, copy=False)
        pair_scores = confidence[subjects] * confidence[objects]
        # Floats from zero up order as their bits do, and numpy finds short rows' maxima ten times faster in integers.
        scores = pair_scores * probabilities.view(np.int32)[:, 1:].max(axis=1, initial=0).view(np.float32)
        if not (np.isfinite(scores).all() and np.isfinite(probabilities.max(initial=0))):
            raise FloatingPointError("a prediction's scores are not finite")
        rows = _top(scores, depth, subjects.astype(np.int64) * len(confidence) + objects)
        self.depth = depth
        self._numbers, self._columns = _alphabetical(predicates)
        self._pair_scores = pair_scores[rows]
        self._table = probabilities.take(rows, axis=0).take(self._numbers, axis=1)
        self.pairs = prediction.pairs[rows]

    def constrained(self) -> Triples:
        """Each pair's best predicate."""
        return self._triples(np.arange(len(self.pairs)), self._table.argmax(axis=1))

    def unconstrained(self, per_pair: int | None = None) -> Triples:
        """The best triples when all predicates of all pairs compete, or only each pair's few best."""
        return self._triples(*np.divmod(self._best_cells(per_pair), len(self._numbers)))

    def places(self, rows: np.ndarray, predicates: np.ndarray) -> np.ndarray:
        """How many predicates of the pair in each row come before the given one; infinite if it is no candidate."""
        table, columns = self._table[rows], self._columns[predicates][:, None]
        own = self._table[rows[:, None], columns]
        before = (table > own) | ((table == own) & (np.arange(table.shape[1]) < columns))
        return np.where(own[:, 0] >= 0, before.sum(axis=1), np.inf)

    def unconstrained_ranks(self, rows: np.ndarray, predicates: np.ndarray) -> np.ndarray:
        """The positions of these triples in `unconstrained()`; `depth` for those beyond it."""
        best = self._best_cells()
        ranks = np.full(self._table.size, self.depth)
        ranks[best] = np.arange(len(best))
        return ranks[rows * len(self._numbers) + self._columns[predicates]]

    def _best_cells(self, per_pair: int | None = None) -> np.ndarray:
        scores = self._table * self._pair_scores[:, None]
        scores[self._table < 0] = UNLISTED  # an object score of zero would turn it into a candidate
        if per_pair:
            np.put_along_axis(scores, np.argsort(-self._table, kind="stable")[:, per_pair:], UNLISTED, axis=1)
        return _top(scores.ravel(), self.depth)

    def _triples(self, rows: np.ndarray, columns: np.ndarray) -> Triples:
        probabilities = self._table[rows, columns]
        return Triples(self.pairs[rows], self._numbers[columns], probabilities, probabilities * self._pair_scores[rows])


def top_triples(prediction: Prediction, predicates: tuple[str, ...], count: int, min_score: float = 0.0) -> Triples:
    """The best triples under the graph constraint. `predicates` are the vocabulary's names."""
    triples = Ranking(prediction, predicates, count).constrained()
    return Triples(*(column[triples.scores >= min_score] for column in triples))
