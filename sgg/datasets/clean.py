"""From records to `Scenes`, and the repairs that real annotations need."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from sgg import boxes, ragged
from sgg.datasets.changes import Changes
from sgg.datasets.splits import split_number
from sgg.errors import UserError
from sgg.limits import MAX_BOXES, MAX_CLASSES, MAX_PIXELS, MAX_PREDICATES
from sgg.records import Record
from sgg.scenes import BACKGROUND, Scenes, Vocabulary, normal_name


def to_scenes(
    records: Iterable[tuple[str, Record]], changes: Changes, classes: Sequence[str] = (), predicates: Sequence[str] = ()
) -> Scenes:
    """The records as they are, in one pass. A size that is left out is 0, and such a split is `UNSPLIT`."""
    names: list[bytes] = []
    splits, sizes, corners, labels, relations = array("b"), array("i"), array("f"), array("i"), array("i")
    box_counts, relation_counts = [], []
    class_spellings: dict[str, int] = defaultdict(count().__next__)
    predicate_spellings: dict[str, int] = defaultdict(count().__next__)
    for place, record in records:
        width, height = record.get("width") or 0, record.get("height") or 0
        if bool(width) != bool(height):
            raise UserError(f"{place}: give both width and height, or neither")
        if "\0" in record["image"]:
            raise UserError(f"{place}: the image's name holds a null character")
        names.append(record["image"].encode())
        splits.append(split_number(record.get("split"), place))
        sizes.extend((width, height))
        for entry in record["objects"]:
            corners.extend(entry["box"])
            labels.append(class_spellings[entry["label"]])
        for relation in record.get("relations", ()):
            relations.extend((relation["subject"], relation["object"], predicate_spellings[relation["predicate"]]))
        if BACKGROUND in class_spellings or BACKGROUND in predicate_spellings:
            raise UserError(f"{place}: {BACKGROUND} is reserved; leave such objects and relations out")
        box_counts.append(len(record["objects"]))
        relation_counts.append(len(record.get("relations", ())))

    class_names, class_numbers = _number(list(class_spellings), classes, changes)
    predicate_names, predicate_numbers = _number(list(predicate_spellings), predicates, changes)
    rows = np.asarray(relations, np.int32).reshape(-1, 3)
    rows[:, 2] = predicate_numbers[rows[:, 2]]
    return Scenes(
        Vocabulary(class_names, predicate_names),
        np.array(names, np.bytes_),
        np.asarray(splits, np.int8),
        np.asarray(sizes, np.int32).reshape(-1, 2),
        ragged.offsets(box_counts),
        np.asarray(corners, np.float32).reshape(-1, 4),
        class_numbers[np.asarray(labels)],
        ragged.offsets(relation_counts),
        rows,
    )


def _number(spellings: list[str], listed: Sequence[str], changes: Changes) -> tuple[tuple[str, ...], np.ndarray]:
    """The vocabulary's names, and the number of each spelling."""
    numbers = {BACKGROUND: 0}
    for name in map(normal_name, listed):
        if numbers.get(name):
            changes.note("Labels that the source lists twice, merged", name)
        numbers.setdefault(name, len(numbers))
    normal = [normal_name(spelling) for spelling in spellings]
    for name in sorted(normal):
        numbers.setdefault(name, len(numbers))
    for spelling, name in zip(spellings, normal, strict=True):
        if not numbers[name]:
            raise UserError(f"the label {spelling} is reserved; leave such objects and relations out")
        if spelling != name:
            changes.note("Spellings of labels changed to lower case and single spaces", spelling)
    return tuple(numbers), np.array([numbers[name] for name in normal], np.int32)


def box_images(scenes: Scenes) -> np.ndarray:
    return ragged.owners(np.diff(scenes.box_offsets))


def relation_images(scenes: Scenes) -> np.ndarray:
    return ragged.owners(np.diff(scenes.relation_offsets))


def clip_boxes(scenes: Scenes, changes: Changes) -> Scenes:
    images = box_images(scenes)
    clipped = boxes.clip(scenes.boxes, scenes.sizes[images])
    changed = (clipped != scenes.boxes).any(axis=1)
    thin = changed & (scenes.boxes[:, 2:] < scenes.boxes[:, :2] + 1).any(axis=1)
    # A few such boxes are slips. So many mean [x, y, w, h] or fractions, and widening them would give nonsense.
    if thin.sum() > max(10, len(thin) / 4):
        first = thin.argmax()
        raise UserError(
            f"{thin.sum():,} of {len(thin):,} boxes are reversed or under a pixel wide, such as {scenes.boxes[first]} "
            f"in {scenes.names[images[first]].decode()}; check their layout (scenes takes [x1, y1, x2, y2] in pixels)"
        )
    changes.note_images("Boxes reversed or under a pixel wide, made one pixel wide", scenes.names, images[thin])
    far = (np.abs(clipped - scenes.boxes) > 1).any(axis=1)
    changes.note_images("Boxes clipped to their image", scenes.names, images[far & ~thin])
    changes.note_images("Boxes clipped by at most a pixel", scenes.names, images[changed & ~far & ~thin])
    return replace(scenes, boxes=clipped)


def add_twins(scenes: Scenes, changes: Changes) -> Scenes:
    """Models never pair a box with itself, so such a relation's object becomes a copy, last in its image."""
    loops = np.flatnonzero(scenes.relations[:, 0] == scenes.relations[:, 1])
    images = relation_images(scenes)[loops]
    changes.note_images("Relations of an object to itself, given a twin object", scenes.names, images)
    originals, twin = np.unique(scenes.box_offsets[images] + scenes.relations[loops, 0], return_inverse=True)
    homes = box_images(scenes)[originals]
    counts, added = np.diff(scenes.box_offsets), np.bincount(homes, minlength=len(scenes))
    relations = scenes.relations.copy()
    relations[loops, 1] = (counts[homes] + ragged.positions(added))[twin]
    rows = np.insert(np.arange(len(scenes.boxes)), scenes.box_offsets[homes + 1], originals)
    offsets = ragged.offsets(counts + added)
    return replace(
        scenes, box_offsets=offsets, boxes=scenes.boxes[rows], labels=scenes.labels[rows], relations=relations
    )


def check_limits(scenes: Scenes, source: object) -> None:
    for what, amounts, limit in (
        ("boxes", np.diff(scenes.box_offsets), MAX_BOXES),
        ("pixels", scenes.sizes.prod(axis=1, dtype=np.int64), MAX_PIXELS),
    ):
        if amounts.max(initial=0) > limit:
            name = scenes.names[amounts.argmax()].decode()
            raise UserError(f"{source}: {name} has {amounts.max():,} {what}, above the limit of {limit:,}")
    for what, names, limit in (
        ("classes", scenes.vocabulary.classes, MAX_CLASSES),
        ("predicates", scenes.vocabulary.predicates, MAX_PREDICATES),
    ):
        if len(names) - 1 > limit:
            raise UserError(
                f"{source} has {len(names) - 1:,} {what}, above the limit of {limit:,}; set data.top_{what}"
            )
