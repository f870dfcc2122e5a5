"""One cause for each missed triple, and how well the scores are calibrated. It takes one image at a time."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import pandas as pd

from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.keys import GROUPS
from sgg.evaluation.matching import triple_hits
from sgg.evaluation.ranking import Prediction, top_triples
from sgg.evaluation.results import Results
from sgg.structures.boxes import MATCH_IOU, area, pairwise_iou
from sgg.structures.scenes import Scene, Scenes, Split

BINS = 10
SIZES = ("small", "medium", "large")
_AREAS = [32**2, 96**2]  # COCO's


class Outcome(IntEnum):
    """How far an annotated triple got. Each but the last is the first test that it failed."""

    BOX_NOT_DETECTED = 0
    PAIR_OUTSIDE_THE_BUDGET = 1
    WRONG_OBJECT_LABEL = 2
    WRONG_PREDICATE = 3
    RANKED_TOO_LOW = 4
    HIT = 5


OUTCOMES = tuple(own.name.lower().replace("_", " ") for own in Outcome)


class Diagnosis:
    """Under the graph constraint, at one K. Beyond a few numbers for each annotated triple, it keeps nothing."""

    def __init__(self, scenes: Scenes, split: Split, evaluator: Evaluator, k: int) -> None:
        self.evaluator, self.k = evaluator, k
        self._images, self._truth = scenes.images(split), scenes.take(scenes.images(split))
        count, names = len(self._truth.relations), scenes.vocabulary.predicates
        self._reached, self._taken_for = np.zeros(count, np.int8), np.zeros(count, np.int32)
        self._confidence, self._scores = np.zeros(count, np.float32), np.zeros((3, BINS))
        self._alphabetical = 1 + np.argsort(names[1:])  # as the ranking breaks ties

    def add(self, image: int, prediction: Prediction) -> None:
        self.evaluator.add(image, prediction)
        place = int(np.searchsorted(self._images, image))
        truth = self._truth[place]
        if len(truth.relations) and len(prediction.boxes):
            near = pairwise_iou(prediction.boxes.astype(np.float32, copy=False), truth.boxes) >= MATCH_IOU
            named = near & (prediction.labels[:, None] == truth.labels)
            self._trace(prediction, truth, near, named, self._truth.relation_offsets[place])
            triples = top_triples(prediction, self._truth.vocabulary.predicates, self.k)
            self._scores += _binned(triples.scores, triple_hits(triples, named, truth.relations).any(1))

    def _trace(self, prediction: Prediction, truth: Scene, near: np.ndarray, named: np.ndarray, start: int) -> None:
        subjects, objects, predicates = truth.relations.T
        reached, (first, second) = self._reached[start : start + len(predicates)], prediction.pairs.T
        as_subject, as_object = near[:, subjects], near[:, objects]
        # One box cannot stand for both.
        reached[as_subject.sum(0) * as_object.sum(0) > (as_subject & as_object).sum(0)] = (
            Outcome.PAIR_OUTSIDE_THE_BUDGET
        )
        rows, triples = np.nonzero(as_subject[first] & as_object[second])
        chances = prediction.probabilities[rows[:, None], self._alphabetical]
        best, total, top = self._alphabetical[chances.argmax(1)], chances.sum(1), chances.max(1)
        offered = total > 0  # a head may prune pairs
        labelled = offered & named[first[rows], subjects[triples]] & named[second[rows], objects[triples]]
        right = labelled & (best == predicates[triples])
        np.maximum.at(reached, triples, (Outcome.PAIR_OUTSIDE_THE_BUDGET + offered + labelled + right).astype(np.int8))

        # The last write stays: that of a right pair, or else of the best-scored one.
        order = np.lexsort((top * prediction.scores[first[rows]] * prediction.scores[second[rows]], right))
        order = order[labelled[order]]
        self._taken_for[start + triples[order]] = best[order]
        self._confidence[start + triples[order]] = top[order] / total[order]

    def triples(self, results: Results) -> pd.DataFrame:
        """A row for each annotated triple. `results` are the evaluator's."""
        truth, hits = self._truth, results.hits(self.k)
        classes, predicates, ends = truth.vocabulary.classes, truth.vocabulary.predicates, truth.relation_pairs
        names, image_names = np.unique(truth.names, return_inverse=True)

        def named(numbers: np.ndarray, names: Sequence[str]) -> "pd.Categorical[str]":
            return pd.Categorical.from_codes(numbers, pd.Index(names))

        return pd.DataFrame(
            {
                "image": named(image_names[results.images], [name.decode() for name in names.tolist()]),
                "place": results.images,
                "subject": named(truth.labels[ends[:, 0]], classes),
                "predicate": named(results.predicates, predicates),
                "object": named(truth.labels[ends[:, 1]], classes),
                "subject_box": truth.relations[:, 0],
                "object_box": truth.relations[:, 1],
                "outcome": named(np.where(hits, Outcome.HIT, self._reached), OUTCOMES),
                "taken_for": named(np.where(self._taken_for > 0, self._taken_for, -1), predicates),
                "confidence": np.where(self._taken_for > 0, self._confidence, np.nan),
                "frequency": named(results.groups[results.predicates], GROUPS),
                "size": named(np.searchsorted(_AREAS, area(truth.boxes)[ends].min(1), "right"), SIZES),
                "seen": named(results.zero_shot.astype(np.int8), ("seen", "unseen")),
            }
        )

    def calibration(self) -> pd.DataFrame:
        """A row for each bin that is not empty, of the triples' scores and of the predicates' on annotated pairs."""
        truth, asked = self._truth, np.flatnonzero(self._taken_for)
        pairs = truth.relation_pairs @ [len(truth.boxes), 1]
        right = np.isin(pairs, pairs[self._reached == Outcome.RANKED_TOO_LOW])  # any of a pair's predicates will do
        once = asked[np.unique(pairs[asked], return_index=True)[1]]
        kinds = {"predicates": _binned(self._confidence[once], right[once]), "triples": self._scores}
        lines = [
            (kind, 100 * number / BINS, 100 * (number + 1) / BINS, int(count), 100 * score / count, 100 * true / count)
            for kind, bins in kinds.items()
            for number, (count, score, true) in enumerate(bins.T)
            if count
        ]
        return pd.DataFrame(lines, columns=["kind", "from", "to", "count", "score", "right"])


def _binned(scores: np.ndarray, right: np.ndarray) -> np.ndarray:
    """[3, bins]: how many, the sum of their scores, and how many are right."""
    bins = (scores * BINS).astype(int).clip(0, BINS - 1)
    return np.array([np.bincount(bins, weights, BINS) for weights in (None, scores, right)])
