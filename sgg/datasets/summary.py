"""`data/summary.json`: what was read, changed and written, and the digests that vouch for it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from sgg.errors import check_format
from sgg.files.atomic import write_json
from sgg.files.fingerprints import digest, read_checksummed, with_checksum
from sgg.structures.scenes import Scenes

FORMAT_VERSION = 1
SCENES, VOCABULARY, ARRAYS, SUMMARY = OUTPUTS = ("scenes.jsonl", "vocabulary.json", "arrays", "summary.json")


_EXAMPLES = 3


@dataclass
class Change:
    count: int = 0
    examples: list[str] = field(default_factory=list)


class Changes:
    """Kinds and examples end up in a DVC output, so they name images and labels, never this machine's paths."""

    def __init__(self) -> None:
        self.kinds: dict[str, Change] = {}

    def note(self, kind: str, example: str, count: int = 1) -> None:
        change = self.kinds.setdefault(kind, Change())
        change.count += count
        if len(change.examples) < _EXAMPLES and example not in change.examples:
            change.examples.append(example)

    def note_images(self, kind: str, names: np.ndarray, images: np.ndarray) -> None:
        """One case for each entry of `images`: the position in `names` of the image where it occurred."""
        for image in np.unique(images)[:_EXAMPLES]:
            self.note(kind, names[image].decode(), count=0)
        if len(images):
            self.kinds[kind].count += len(images)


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
    """What the reader gave, before the vocabulary was cut or images without a file were left out."""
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
