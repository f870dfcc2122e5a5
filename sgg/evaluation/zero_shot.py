"""Which annotated triples count as zero-shot."""

from pathlib import Path

import numpy as np
from pydantic import StrictInt, TypeAdapter, ValidationError

from sgg.datasets.formats.reader import load_json
from sgg.errors import UserError
from sgg.structures.scenes import Scenes, Split, Vocabulary, normal_name

_LIST = TypeAdapter(list[tuple[StrictInt, StrictInt, StrictInt] | tuple[str, str, str]])


def find_zero_shot(scenes: Scenes, split: Split, listed: Path | None) -> tuple[np.ndarray, str]:
    """A flag for each triple of the split, and in words where the flags come from."""
    vocabulary = scenes.vocabulary
    shape = len(vocabulary.classes), len(vocabulary.classes), len(vocabulary.predicates)

    def keys(triples: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(triples.T), shape)

    annotated = keys(scenes.take(scenes.images(split)).triples)
    if listed is not None:
        return np.isin(annotated, keys(_read_list(listed, vocabulary))), f"listed in {listed.name}"
    if not len(scenes.images("train")):
        return np.zeros(len(annotated), bool), "unknown without a training split"
    seen: list[Split] = ["train", "val"] if split == "test" and scenes.val_from_train else ["train"]
    images = np.concatenate([scenes.images(name) for name in seen])
    distinct, position = np.unique(annotated, return_inverse=True)
    unseen = np.ones(len(distinct), bool)
    for _, piece in scenes.pieces(images):
        unseen &= ~np.isin(distinct, keys(piece.triples))
    return unseen[position], f"absent from {' and '.join(seen)}"


def _number(value: object, table: dict[str, int]) -> int:
    return value if isinstance(value, int) else table.get(normal_name(str(value)), 0)


def lists_ids(path: Path) -> bool:
    return any(isinstance(entry[0], int) for entry in _entries(path))


def _entries(path: Path) -> list[tuple[int, int, int] | tuple[str, str, str]]:
    if not path.is_file():
        raise UserError(f"{path}: no such file of zero-shot triples")
    try:
        return _LIST.validate_python(load_json(path))
    except ValidationError as errors:
        location = errors.errors()[0]["loc"]
        place = f"{path}, entry {int(location[0]) + 1}" if location else path
        raise UserError(f"{place}: expected a JSON list of [subject, object, predicate], as ids or names") from None


def _read_list(path: Path, vocabulary: Vocabulary) -> np.ndarray:
    entries = _entries(path)
    tables = vocabulary.class_ids, vocabulary.class_ids, vocabulary.predicate_ids
    triples = []
    for number, entry in enumerate(entries, 1):
        ids = [_number(value, table) for value, table in zip(entry, tables, strict=True)]
        if all(1 <= value <= len(table) for value, table in zip(ids, tables, strict=True)):
            triples.append(ids)
        elif isinstance(entry[0], int):  # an unknown name is only a triple that this dataset lacks
            known = f"{len(tables[0])} classes and {len(tables[2])} predicates, counted from 1"
            raise UserError(f"{path}, entry {number}: {ids} is no [subject, object, predicate] of {known}; use names")
    if entries and not triples:
        raise UserError(f"{path}: no entry is in the dataset's vocabulary; write [subject, object, predicate]")
    return np.array(triples, np.int64).reshape(-1, 3)
