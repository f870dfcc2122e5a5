"""Predictions as lines of a predictions file."""

from collections.abc import Iterable
from pathlib import Path
from typing import cast

import numpy as np

from sgg.evaluation.open_images import listed_triples
from sgg.evaluation.ranking import Prediction, Ranking, Triples, top_triples
from sgg.files.ownership import claim
from sgg.settings.sections import Protocol
from sgg.structures.records import Record, holds_own_predictions, shortest, to_record
from sgg.structures.scenes import Scene, Vocabulary


def check_replaceable(path: Path, sources: Iterable[Path]) -> None:
    """Predictions replace only sgg's earlier predictions, and not those that have become the dataset's source."""
    claim(
        path,
        lambda _: holds_own_predictions(path) and not any(map(path.samefile, sources)),
        "choose another name for --predictions",
    )


def prediction_record(
    prediction: Prediction,
    vocabulary: Vocabulary,
    scene: Scene,
    k: int,
    split: str | None = None,
    protocol: Protocol = "vg",
) -> Record:
    """All that scoring up to `k` needs: each pair's best predicate, the unconstrained top `k`, a protocol's own."""
    names = vocabulary.predicates
    lists = [
        top_triples(prediction, names, max(len(prediction.pairs), 1)),
        Ranking(prediction, names, k).unconstrained(),
    ]
    if protocol == "open-images":
        lists.append(listed_triples(prediction, names))
    elif protocol == "vrd":
        asked = prediction.with_pairs(prediction.rows_of(scene.relations))
        lists.append(Ranking(asked, names, max(asked.probabilities.size, 1)).unconstrained())
    both = Triples(*map(np.concatenate, zip(*lists, strict=True)))
    shape = len(prediction.boxes), len(prediction.boxes), len(vocabulary.predicates)
    _, rows = np.unique(np.ravel_multi_index((*both.pairs.T, both.predicates), shape), return_index=True)
    rows = rows[np.argsort(-both.scores[rows], kind="stable")]
    return graph_record(
        prediction, Triples(*(column[rows] for column in both)), vocabulary, scene.name, scene.size, split
    )


def with_probabilities(record: Record, prediction: Prediction, vocabulary: Vocabulary) -> Record:
    """With a row for each pair, and in it a column for each predicate, the background first."""
    table = {"predicates": vocabulary.predicates, "pairs": prediction.pairs.tolist()}
    return cast(Record, {**record, **table, "probabilities": shortest(prediction.probabilities)})


def graph_record(
    prediction: Prediction,
    triples: Triples,
    vocabulary: Vocabulary,
    name: str,
    size: np.ndarray,
    split: str | None = None,
) -> Record:
    """The prediction's objects with the chosen triples. `size` is the image's width and height."""
    relations = np.column_stack([triples.pairs, triples.predicates])
    scene = Scene(name, np.asarray(size), prediction.boxes, prediction.labels, relations)
    record = to_record(scene, vocabulary, split)
    for item, score in zip(record["objects"], shortest(prediction.scores), strict=True):
        item["score"] = score
    for relation, score in zip(record["relations"], shortest(triples.probabilities), strict=True):
        relation["score"] = score
    return record
