"""Splits: their names as people write them, and drawing those that a source lacks."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import xxhash

from sgg.datasets.summary import Changes
from sgg.errors import UserError, suggestion
from sgg.settings.sections import DataSettings
from sgg.structures.scenes import SPLITS, Scenes

TRAIN, VAL, TEST = range(len(SPLITS))
UNSPLIT = -1

_NUMBERS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VAL),
    **dict.fromkeys(["test", "testing"], TEST),
    "": UNSPLIT,
}


def split_number(name: str | None, place: str) -> int:
    number = _NUMBERS.get((name or "").strip().lower())
    if number is None:
        raise UserError(f"{place}: there is no split {name!r:.80}; {suggestion(str(name).lower(), SPLITS)}")
    return number


def is_split(name: str) -> bool:
    return _NUMBERS.get(name.strip().lower(), UNSPLIT) != UNSPLIT


def split_in_name(path: Path) -> str | None:
    """The one split that a file is named after, as val_sceneGraphs.json is and train_val.json is not."""
    words = {_NUMBERS[word]: word for word in re.findall("[a-z]+", path.stem.lower()) if word in _NUMBERS}
    return words.popitem()[1] if len(words) == 1 else None


def unclear_split(path: Path) -> UserError:
    return UserError(f"{path}: its split is unclear; put one of train, val and test in its name, or move it")


def splits_of_files(paths: list[Path]) -> dict[Path, str | None]:
    """A single file needs no split. Among several, one without would put its images into training on a guess."""
    splits = {path: split_in_name(path) for path in paths}
    if len(paths) > 1 and (unnamed := [path for path in paths if not splits[path]]):
        raise unclear_split(unnamed[0])
    return splits


def draw_splits(scenes: Scenes, settings: DataSettings, changes: Changes) -> Scenes:
    """Cut the missing splits from train by each image's name alone, so that adding an image moves no other."""
    unsplit = scenes.splits == UNSPLIT
    if not unsplit.all():
        changes.note_images("Images with no split, counted as train", scenes.names, np.flatnonzero(unsplit))
    splits = np.where(unsplit, np.int8(TRAIN), scenes.splits)
    val_share = 0 if (splits == VAL).any() else settings.val_fraction
    test_share = 0 if (splits == TEST).any() else settings.test_fraction
    if val_share + test_share >= 1:
        raise UserError("data.val_fraction and data.test_fraction leave no training images; lower them")
    train = np.flatnonzero(splits == TRAIN)
    lots = np.fromiter(map(xxhash.xxh3_64_intdigest, scenes.names[train].tolist()), np.uint64) / 2.0**64
    # The two draw from opposite ends, so that changing one share leaves the other split as it is.
    for split, drawn in (VAL, train[lots > 1 - val_share]), (TEST, train[lots < test_share]):
        splits[drawn] = split
        changes.note_images(f"Images drawn from train for the missing {SPLITS[split]} split", scenes.names, drawn)
    return replace(scenes, splits=splits, val_from_train=scenes.val_from_train or val_share > 0)
