"""From records, and from a whole file of them, to `Scenes`."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import orjson
from typing_extensions import TypedDict

from sgg.datasets.formats.reader import read_json
from sgg.datasets.splits import TEST, TRAIN, UNSPLIT, split_number
from sgg.datasets.summary import SCENES, SUMMARY, VOCABULARY, Changes, read_summary
from sgg.errors import UserError
from sgg.files.fingerprints import file_digest
from sgg.structures import ragged
from sgg.structures.box_check import check_scenes
from sgg.structures.records import Record, read_records
from sgg.structures.scenes import BACKGROUND, Scenes, Vocabulary, check_limits, normal_name


class _Names(TypedDict):
    classes: list[str]
    predicates: list[str]


def load_scenes(path: Path, numbered: bool = False) -> Scenes:
    """A file of annotations as written: no box is clipped, no split drawn, and a size that is left out is 0.

    A scene without a split is a training scene, unless no scene has one: then all are test scenes. `numbered` asks for
    the labels' ids, which only the vocabulary beside the file can give.
    """
    vocabulary, val_from_train = _as_prepared(path)
    checked = bool(vocabulary.classes)
    if numbered and not vocabulary.classes and (beside := path.with_name(VOCABULARY)).is_file():
        names = read_json(beside, _Names)
        vocabulary = Vocabulary(tuple(names["classes"]), tuple(names["predicates"]))
    scenes = to_scenes(read_records(path), Changes(), vocabulary.classes, vocabulary.predicates)
    if not len(scenes):
        raise UserError(f"{path} holds no scenes")
    if numbered and scenes.vocabulary != vocabulary:
        fix = f"put its workspace's data/{VOCABULARY} beside it, or write names for the ids"
        raise UserError(f"{path} does not say which label an id of the zero-shot list means; {fix}")
    check_limits(scenes, path)
    if not checked:
        check_scenes(scenes, path)
    unsplit = scenes.splits == UNSPLIT
    splits = np.where(unsplit, np.int8(TEST if unsplit.all() else TRAIN), scenes.splits)
    return replace(scenes, splits=splits, val_from_train=val_from_train)


def _as_prepared(path: Path) -> tuple[Vocabulary, bool]:
    """What a workspace's own scenes.jsonl cannot say, but `sgg score` needs in order to agree with `sgg eval`."""
    summary = read_summary(path.parent / SUMMARY)
    files = {SCENES: path, VOCABULARY: path.parent / VOCABULARY}
    if summary and all(file.is_file() and file_digest(file) == summary.outputs[name] for name, file in files.items()):
        return Vocabulary.from_json(orjson.loads(files[VOCABULARY].read_bytes())), summary.val_from_train
    return Vocabulary((), ()), False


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
