"""Cutting a dataset down: its vocabulary to the frequent and the wanted, and its images to those that fit."""

from dataclasses import replace
from itertools import compress

import numpy as np

from sgg.datasets.splits import TRAIN
from sgg.datasets.summary import Changes
from sgg.errors import UserError, suggestion
from sgg.structures import ragged
from sgg.structures.scenes import Scenes, normal_name


def exclude_predicates(scenes: Scenes, names: list[str], changes: Changes) -> Scenes:
    known = scenes.vocabulary.predicate_ids
    wanted = np.ones(len(scenes.vocabulary.predicates), bool)
    for name in map(normal_name, names):
        if name not in known:
            raise UserError(f"data.exclude_predicates: there is no predicate {name!r}; {suggestion(name, known):.200}")
        wanted[known[name]] = False
    return _keep_predicates(scenes, wanted, "Relations dropped by data.exclude_predicates", changes)


def keep_top_predicates(scenes: Scenes, top: int | None, changes: Changes) -> Scenes:
    if top is None or top >= len(scenes.vocabulary.predicate_ids):
        return scenes
    seen = scenes.relations[scenes.splits[scenes.relation_images] == TRAIN, 2]
    wanted = _most_frequent(seen, len(scenes.vocabulary.predicates), top)
    return _keep_predicates(scenes, wanted, f"Relations dropped by data.top_predicates ({top})", changes)


def keep_top_classes(scenes: Scenes, top: int | None, changes: Changes) -> Scenes:
    classes = scenes.vocabulary.classes
    if top is None or top >= len(scenes.vocabulary.class_ids):
        return scenes
    images = scenes.box_images
    wanted = _most_frequent(scenes.labels[scenes.splits[images] == TRAIN], len(classes), top)
    kept = wanted[scenes.labels]
    _note_dropped(f"Boxes dropped by data.top_classes ({top})", classes, scenes.labels[~kept], changes)

    owners = scenes.relation_images
    pairs = scenes.relation_pairs
    whole = kept[pairs].all(axis=1)
    changes.note_images("Relations dropped with those boxes", scenes.names, owners[~whole])
    new_rows = ragged.offsets(kept)
    offsets = new_rows[scenes.box_offsets]
    relations = np.column_stack([new_rows[pairs] - offsets[owners, None], scenes.relations[:, 2]])
    return replace(
        scenes,
        vocabulary=replace(scenes.vocabulary, classes=tuple(compress(classes, wanted))),
        box_offsets=offsets,
        boxes=scenes.boxes[kept],
        labels=ragged.offsets(wanted)[scenes.labels[kept]].astype(np.int32),
        relation_offsets=ragged.offsets(whole)[scenes.relation_offsets],
        relations=relations[whole].astype(np.int32),
    )


def leave_out_crowded(scenes: Scenes, most: int | None, changes: Changes) -> Scenes:
    if most is None or not (crowded := scenes.box_counts > most).any():
        return scenes
    if crowded.all():
        raise UserError(f"every image has more than {most:,} boxes; raise data.max_boxes, or cut them into tiles")
    changes.note_images(f"Images left out by data.max_boxes ({most})", scenes.names, np.flatnonzero(crowded))
    return scenes.take(np.flatnonzero(~crowded))


def _most_frequent(seen: np.ndarray, size: int, top: int) -> np.ndarray:
    """A mask over the vocabulary. Ties go to the earlier name."""
    if not len(seen):
        raise UserError("data.top_classes and data.top_predicates count in the training split, which has no labels")
    counts = np.bincount(seen, minlength=size)
    best = np.argsort(-counts, kind="stable")[:top]
    wanted = np.zeros(size, bool)
    wanted[best] = counts[best] > 0
    wanted[0] = True
    return wanted


def _keep_predicates(scenes: Scenes, wanted: np.ndarray, kind: str, changes: Changes) -> Scenes:
    predicates = scenes.vocabulary.predicates
    kept = wanted[scenes.relations[:, 2]]
    _note_dropped(kind, predicates, scenes.relations[~kept, 2], changes)
    relations = scenes.relations[kept]
    relations[:, 2] = ragged.offsets(wanted)[relations[:, 2]]
    return replace(
        scenes,
        vocabulary=replace(scenes.vocabulary, predicates=tuple(compress(predicates, wanted))),
        relation_offsets=ragged.offsets(kept)[scenes.relation_offsets],
        relations=relations,
    )


def _note_dropped(kind: str, names: tuple[str, ...], dropped: np.ndarray, changes: Changes) -> None:
    """The examples are the labels that lost most."""
    counts = np.bincount(dropped)
    for label in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        changes.note(kind, names[label], int(counts[label]))
