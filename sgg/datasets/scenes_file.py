"""The `scenes` format, which is sgg's own."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import orjson

from sgg.datasets.assembly import to_scenes
from sgg.datasets.changes import Changes
from sgg.datasets.reader import Annotations, Format, main_files, required
from sgg.datasets.splits import TEST, TRAIN, UNSPLIT
from sgg.datasets.summary import SCENES, SUMMARY, VOCABULARY, read_summary
from sgg.errors import UserError
from sgg.files.fingerprints import file_digest
from sgg.structures.records import read_records
from sgg.structures.scenes import Scenes, Vocabulary, check_limits


def _files(source: Path) -> list[Path]:
    return main_files(source, SCENES)


def _read(source: Path, changes: Changes) -> Annotations:
    return Annotations(read_records(required(_files(source), source, SCENES)[0], as_written=True))


FORMAT = Format(_files, _read)


def load_scenes(path: Path) -> Scenes:
    """A file of annotations as written: no box is clipped, no split drawn, and a size that is left out is 0.

    A scene without a split is a training scene, unless no scene has one: then all are test scenes.
    """
    vocabulary, val_from_train = _as_prepared(path)
    scenes = to_scenes(read_records(path), Changes(), vocabulary.classes, vocabulary.predicates)
    if not len(scenes):
        raise UserError(f"{path} holds no scenes")
    check_limits(scenes, path)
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
