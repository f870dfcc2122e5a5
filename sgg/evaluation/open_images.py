"""Open Images' protocol: one list of triples for each image, and each predicate's average precision over all lists."""

import numpy as np

from sgg.evaluation.matching import interpolated_precision
from sgg.evaluation.ranking import Prediction, Ranking, Triples
from sgg.structures.boxes import MATCH_IOU, pairwise_iou, union
from sgg.structures.scenes import Scene

LENGTH, PER_PAIR, LEAST_SCORE = 100, 2, 1e-5
JUDGED = np.dtype([("predicate", np.int32), ("score", np.float32), ("true", bool, 2)])
"""A listed triple, and whether it is true as a relation and as a phrase."""


def listed_triples(prediction: Prediction, predicates: tuple[str, ...]) -> Triples:
    triples = Ranking(prediction, predicates, LENGTH).unconstrained(PER_PAIR)
    return Triples(*(column[triples.scores > LEAST_SCORE] for column in triples))


def judge_triples(triples: Triples, prediction: Prediction, truth: Scene, miss: int) -> tuple[np.ndarray, np.ndarray]:
    """The rank of the first triple that hits each annotated one, or `miss`; and the list as `JUDGED`."""
    boxes, annotated = (
        prediction.boxes.astype(np.float32, copy=False)[triples.pairs],
        truth.boxes[truth.relations[:, :2]],
    )
    same = (prediction.labels[triples.pairs][:, None] == truth.labels[truth.relations[:, :2]]).all(2)
    same &= triples.predicates[:, None] == truth.relations[:, 2]
    as_relation = same * np.minimum(*(pairwise_iou(boxes[:, end], annotated[:, end]) for end in (0, 1)))
    as_phrase = same * pairwise_iou(*(union(own[:, 0], own[:, 1]) for own in (boxes, annotated)))

    judged = np.zeros(len(boxes), JUDGED)
    judged["predicate"], judged["score"] = triples.predicates, triples.scores
    for kind, overlaps in enumerate((as_relation, as_phrase)):
        # A triple whose best annotation is taken does not try its second best.
        close = np.flatnonzero(overlaps.max(1) > MATCH_IOU)
        judged["true"][close[np.unique(overlaps.argmax(1)[close], return_index=True)[1]], kind] = True
    ranks = np.where(as_relation >= MATCH_IOU, np.arange(len(boxes))[:, None], miss).min(0, initial=miss)
    return ranks, judged


def average_precisions(judged: np.ndarray, support: np.ndarray) -> np.ndarray:
    """[2, predicates], from 0 to 1, over all points of the curve. `support` counts each one's annotated triples."""
    ranked = judged[np.lexsort((-judged["score"], judged["predicate"]))]
    bounds, averages = np.searchsorted(ranked["predicate"], np.arange(len(support) + 1)), np.zeros((2, len(support)))
    for predicate in np.flatnonzero(support):
        for kind, true in enumerate(ranked["true"][bounds[predicate] : bounds[predicate + 1]].T):
            averages[kind, predicate] = interpolated_precision(true)[:-1][true].sum() / support[predicate]
    return averages
