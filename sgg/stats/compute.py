"""`sgg stats`: one Dask task for each part of the cache, over the training split only."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from sgg.cache.index import Index, load_index
from sgg.cache.reader import Reader
from sgg.console import progress, say
from sgg.datasets.prepared import Prepared, load_prepared
from sgg.errors import UserError
from sgg.files.atomic import exclusive, publishing
from sgg.files.edits import keeping_edits
from sgg.files.ownership import begins_with, claim_folder
from sgg.files.tables import write_csv
from sgg.runtime.cluster import connect
from sgg.stats import codewords
from sgg.stats.class_map import class_table, match_classes
from sgg.stats.counting import PAIR, Counts, marginals
from sgg.stats.priors import FILE, Priors, inputs_of, load_priors
from sgg.stats.summary import write_summary
from sgg.stats.words import word_embeddings
from sgg.structures import ragged
from sgg.structures.scenes import Scenes
from sgg.workspace import Workspace

_IMAGES_WITHOUT_PARTS = 512
_CLASS_MAP = "class_map.csv"
_FILES = (
    FILE,
    _CLASS_MAP,
    "predicates.csv",
    "classes.csv",
    "triples.csv",
    "marginals.csv",
    "long_tail.png",
    "summary.json",
)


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


def _words(
    workspace: Workspace, scenes: Scenes, index: Index | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The word embeddings of the classes and of the predicates, and the map from the detector's classes."""
    settings, vocabulary = workspace.settings.stats, scenes.vocabulary
    detector = index and index.info.shape.classes
    lists = vocabulary.classes, vocabulary.predicates, detector or ()
    classes, predicates, theirs = word_embeddings(settings.words, workspace.home, *lists)
    if not (index and detector):
        if settings.class_map and index:
            raise UserError("stats.class_map needs the names of the detector's classes; list them as extract.classes")
        if detector == ():
            say("The detector's classes have no names, so none stands for one of ours; list them as extract.classes")
        return classes, predicates, None
    # GloVe gives near words such as man and woman the cosine of synonyms, and a phrase the vector of one word.
    by_meaning = settings.words.startswith("hf:")
    similarity = theirs @ classes.T / classes.shape[1] if by_meaning else None
    return classes, predicates, match_classes(index.info.shape, vocabulary, similarity, settings.class_map)


def compute_priors(workspace: Workspace, prepared: Prepared, index: Index | None, like: Priors | None = None) -> Priors:
    """`like` has the same vocabulary and `stats.words`, and spares loading the text encoder."""
    scenes, settings = prepared.scenes, workspace.settings.stats
    images = scenes.images("train")
    if not len(scenes.related_images("train")):
        raise UserError("the training split has no relations; check the counts that `sgg prepare` prints")
    words = (
        _words(workspace, scenes, index)
        if like is None
        else (like.label_vectors, like.predicate_vectors, like.class_map)
    )
    vectors, predicate_vectors, class_map = words
    inputs, index = inputs_of(workspace, prepared, index), index if workspace.settings.extract.has_features else None
    sample = codewords.draw_sample(scenes, settings.samples, settings.seed)
    sample_offsets = np.searchsorted(sample[:, 0], np.arange(len(scenes) + 1))

    def task(own: np.ndarray) -> _PartTask:
        rows, _ = ragged.rows_of(sample_offsets, own)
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
    features = np.empty(0) if index else codewords.label_features(scenes, vectors, sample)

    def visited() -> Iterator[Counts]:
        nonlocal features
        for counts, rows, part_features in cluster.map(_visit, map(task, groups)):
            if part_features is not None:
                features = features if len(features) else np.empty((len(sample), part_features.shape[1]), np.float32)
                features[rows] = part_features
            advance(1)
            yield counts

    with connect(workspace.settings) as cluster, progress("Counting", len(groups), "parts", keep=not like) as advance:
        total = Counts.sum(visited())
    classes, predicates = len(scenes.vocabulary.classes), len(scenes.vocabulary.predicates)
    triples = np.column_stack(np.unravel_index(total.keys, (classes, classes, predicates)))
    subjects, objects = marginals(triples, total.weights, classes, predicates)
    return Priors(
        scenes.vocabulary,
        inputs,
        class_counts=total.classes,
        triples=triples.astype(np.int32),
        triple_counts=total.rows,
        subject_counts=(subjects / PAIR).astype(np.float32),
        object_counts=(objects / PAIR).astype(np.float32),
        label_vectors=vectors,
        predicate_vectors=predicate_vectors,
        class_map=class_map,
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
        claim_folder(folder, _FILES, _holds_priors, "move it")
        priors = compute_priors(workspace, prepared, index)
        with keeping_edits(folder, lambda: [_CLASS_MAP]), publishing(folder, _FILES) as draft:
            priors.save(draft / FILE)
            write_summary(priors, draft)
            if index and (names := index.info.shape.classes):
                _show_class_map(class_table(priors.detector_classes(index.info.shape), names, priors.vocabulary), draft)
    return priors


def _holds_priors(folder: Path) -> bool:
    """Either file will do, since the other may be damaged or deleted."""
    with suppress(UserError):
        return begins_with(folder / "predicates.csv", "predicate,count,share") or bool(Priors.load(folder / FILE))
    return False


def _show_class_map(table: pd.DataFrame, folder: Path) -> None:
    write_csv(table, folder / _CLASS_MAP)
    matched = table[table["dataset"] != ""]
    renamed = [f"{theirs} -> {ours}" for theirs, ours in matched.itertuples(index=False) if theirs != ours]
    say(f"{len(matched):,} of the detector's {len(table):,} classes stand for {matched['dataset'].nunique():,} of ours")
    if renamed:
        say(f"Under other names: {', '.join(renamed[:40])}{', ...' if renamed[40:] else ''}")
    say(f"priors/{_CLASS_MAP} lists all; stats.class_map corrects them, as in {{tv: monitor, bench: null}}")
