"""`data/summary.json`: what was read, changed and written, and the digests that vouch for it."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from sgg.datasets.changes import Change
from sgg.errors import check_format
from sgg.files.atomic import write_json
from sgg.files.fingerprints import digest, read_checksummed, with_checksum
from sgg.structures.scenes import Scenes

FORMAT_VERSION = 1
SCENES, VOCABULARY, ARRAYS, SUMMARY = OUTPUTS = ("scenes.jsonl", "vocabulary.json", "arrays", "summary.json")


class Counts(BaseModel):
    images: int
    boxes: int
    relations: int

    @classmethod
    def of(cls, scenes: Scenes, images: np.ndarray | slice = slice(None)) -> "Counts":
        boxes, relations = scenes.box_counts[images], scenes.relation_counts[images]
        return cls(images=len(boxes), boxes=int(boxes.sum()), relations=int(relations.sum()))


class Summary(BaseModel):
    format_version: int = FORMAT_VERSION
    read: Counts
    """What the reader gave, before the vocabulary was cut or images without a photo were left out."""
    splits: dict[str, Counts]
    classes: int
    predicates: int
    changes: dict[str, Change]
    val_from_train: bool
    digest: str
    """`Scenes.digest`."""
    settings: dict[str, Any]
    source_is_file: bool
    sources: dict[str, str] | None
    """Each source file's digest; None for scenes that were not read from the source."""
    outputs: dict[str, str]
    """The digest of every other output file."""

    def lines(self) -> list[str]:
        read = self.read
        lines = [f"Read {read.images:,} images, {read.boxes:,} boxes and {read.relations:,} relations."]
        for kind, change in self.changes.items():
            lines.append(f"  {kind}: {change.count:,}, such as {', '.join(change.examples)}")
        lines.append(f"Prepared {self.classes:,} classes and {self.predicates:,} predicates in")
        for split, kept in self.splits.items():
            lines.append(
                f"  {split:<5} {kept.images:>9,} images {kept.boxes:>10,} boxes {kept.relations:>10,} relations"
            )
        return lines

    @property
    def checksum(self) -> str:
        return digest(self.model_dump())

    def write(self, path: Path) -> None:
        write_json(path, with_checksum(self.model_dump()))


def read_summary(path: Path) -> Summary | None:
    """None if it is missing, damaged or edited."""
    if not path.is_file() or (values := read_checksummed(path.read_bytes())) is None:
        return None
    check_format(values.get("format_version"), FORMAT_VERSION, path)
    return Summary.model_validate(values)
