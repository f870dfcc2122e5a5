"""Mean average precision of the detected objects, as COCO computes it at an IoU of 0.5."""

import numpy as np

from sgg.evaluation.matching import greedy_matches
from sgg.evaluation.ranking import Prediction

DETECTION = np.dtype([("label", np.int32), ("score", np.float32), ("correct", bool)])

_RECALLS = np.linspace(0, 1, 101)


def judge_detections(prediction: Prediction, overlaps: np.ndarray) -> np.ndarray:
    """[n] `DETECTION`. An annotated box goes to the best-scored detection that matches it."""
    detections = np.zeros(len(prediction.labels), DETECTION)
    detections["label"], detections["score"] = prediction.labels, prediction.scores
    ranks = np.argsort(np.argsort(-detections["score"], kind="stable"))
    found, boxes = np.nonzero(overlaps)
    detections["correct"][found[greedy_matches(found, boxes, ranks[found], overlaps[found, boxes])]] = True
    return detections


def mean_average_precision(detections: np.ndarray, annotated_labels: np.ndarray) -> float:
    """In percent, over the classes that are annotated."""
    ranked = detections[np.lexsort((-detections["score"], detections["label"]))]
    classes, totals = np.unique(annotated_labels, return_counts=True)
    starts, ends = np.searchsorted(ranked["label"], [classes, classes + 1])
    averages = []
    for start, end, total in zip(starts, ends, totals, strict=True):
        found = np.cumsum(ranked["correct"][start:end])
        precision = np.append(found / np.arange(1, len(found) + 1), 0)
        best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
        averages.append(best_from_here[np.searchsorted(found / total, _RECALLS)].mean())
    return 100 * float(np.mean(averages))
