"""`sgg stats`: one Dask task for each part of the cache, over the training split only."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from sgg.cache.index import Index, load_index
from sgg.cache.reader import Reader
from sgg.console import progress
from sgg.datasets.prepared import Prepared, load_prepared
from sgg.errors import UserError
from sgg.files.atomic import exclusive, publishing, refuse_foreign
from sgg.runtime.cluster import connect
from sgg.stats import codewords
from sgg.stats.counting import PAIR, Counts, marginals
from sgg.stats.priors import FILE, Priors, inputs_of, load_priors
from sgg.stats.summary import write_summary
from sgg.stats.words import word_embeddings
from sgg.structures.scenes import Scenes
from sgg.workspace import Workspace

_IMAGES_WITHOUT_PARTS = 512


@dataclass(frozen=True)
class _PartTask:
    scenes: Scenes
    index: Index | None
    sample: np.ndarray
    """The sampled pairs of these scenes, with images counted among them."""
    rows: np.ndarray
    """Their rows in the whole sample."""


def _visit(task: _PartTask) -> tuple[Counts, np.ndarray, np.ndarray | None]:
    features = codewords.cached_features(Reader(task.index), task.sample) if task.index and len(task.rows) else None
    return Counts.of(task.scenes), task.rows, features


def compute_priors(workspace: Workspace, prepared: Prepared, index: Index | None, like: Priors | None = None) -> Priors:
    """`like` has the same vocabulary and `stats.words`, and spares loading the text encoder."""
    scenes, settings = prepared.scenes, workspace.settings.stats
    images = scenes.images("train")
    if not len(scenes.related_images("train")):
        raise UserError("the training split has no relations; check the counts that `sgg prepare` prints")
    if like:
        vectors, predicate_vectors = like.label_vectors, like.predicate_vectors
    else:
        vectors, predicate_vectors = word_embeddings(settings.words, workspace.home, scenes.vocabulary)
    sample = codewords.draw_sample(scenes, settings.samples, settings.seed)

    def task(own: np.ndarray) -> _PartTask:
        rows = np.flatnonzero(np.isin(sample[:, 0], own))
        local = np.column_stack([np.searchsorted(own, sample[rows, 0]), sample[rows, 1:]])
        own_index = index and replace(
            index,
            parts=index.parts[index.part_of[own[:1]]],
            part_of=np.zeros(len(own), np.int32),
            starts=index.starts[own],
            counts=index.counts[own],
        )
        return _PartTask(scenes.take(own), own_index, local, rows)

    part_of = index.part_of[images] if index else np.arange(len(images)) // _IMAGES_WITHOUT_PARTS
    order = np.argsort(part_of, kind="stable")
    groups = np.split(images[order], np.flatnonzero(np.diff(part_of[order])) + 1)
    counts: list[Counts] = []
    features = np.empty(0) if index else codewords.label_features(scenes, vectors, sample)
    with connect(workspace.settings) as cluster, progress("Counting", len(groups), "parts", keep=not like) as advance:
        for part_counts, rows, part_features in cluster.map(_visit, map(task, groups)):
            counts = [Counts.total([*counts, part_counts])] if len(counts) > 64 else [*counts, part_counts]
            if part_features is not None:
                features = features if len(features) else np.empty((len(sample), part_features.shape[1]), np.float32)
                features[rows] = part_features
            advance(1)

    total = Counts.total(counts)
    classes, predicates = len(scenes.vocabulary.classes), len(scenes.vocabulary.predicates)
    triples = np.column_stack(np.unravel_index(total.keys, (classes, classes, predicates)))
    subjects, objects = marginals(triples, total.weights, classes, predicates)
    return Priors(
        scenes.vocabulary,
        inputs_of(workspace, prepared, index),
        class_counts=total.classes,
        triples=triples.astype(np.int32),
        triple_counts=total.rows,
        subject_counts=(subjects / PAIR).astype(np.float32),
        object_counts=(objects / PAIR).astype(np.float32),
        label_vectors=vectors,
        predicate_vectors=predicate_vectors,
        sample=sample,
        clusters=codewords.cluster(features, sample[:, 3], settings.seed),
    )


def compute_stats(workspace: Workspace, reuse: bool = False) -> Priors:
    """Write `priors/`, which replaces the last one only once it is whole. `reuse` keeps priors that are current."""
    prepared = load_prepared(workspace)
    index = load_index(workspace, prepared)
    if reuse:
        with suppress(UserError):
            return load_priors(workspace, prepared, index)
    with exclusive(folder := workspace.folder / "priors"):
        priors = compute_priors(workspace, prepared, index)
        with publishing(folder) as draft:
            priors.save(draft / FILE)
            write_summary(priors, draft)
            refuse_foreign(folder, [path.name for path in draft.iterdir()], "stats")
    return priors
