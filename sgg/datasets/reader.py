"""What a format's reader provides."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sgg.datasets.changes import Changes
from sgg.errors import UserError
from sgg.structures.records import ObjectRecord, Record, RelationRecord


@dataclass(frozen=True)
class Annotations:
    records: Iterable[tuple[str, Record]]
    """Each scene with its place in the source, for messages. Labels may be in any spelling."""
    classes: Sequence[str] = ()
    """The source's own list, without the background. Other labels follow it in sorted order."""
    predicates: Sequence[str] = ()
    val_from_train: bool = False


@dataclass(frozen=True)
class Format:
    files: Callable[[Path], list[Path]]
    """Every file that `read` would open for a source. It neither parses nor fails, and may list absent files."""
    read: Callable[[Path, Changes], Annotations]
    upright: bool = True
    """Whether boxes refer to the photo after its EXIF rotation."""
    photo_folders: tuple[str, ...] = ("",)
    """Where under the photos' folder to look, in this order."""
    other_suffix: str | None = None
    """The suffix to try for a photo that is not found under its own."""
    sizes_from_photos: bool = False
    """Whether the format's sizes are absent or unreliable: a photo's wins, and without photos they are estimated."""
    to_pixels: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """For boxes that are relative to the photo: [boxes, 4] and their images' sizes, [boxes, 2], to pixels."""
    top_classes: int | None = None
    top_predicates: int | None = None


def folder_of(source: Path) -> Path:
    """A source is a dataset's folder, or its main file there."""
    return source.parent if source.is_file() else source


def main_files(source: Path, pattern: str) -> list[Path]:
    """The source itself if it is a file, else its files that match."""
    return [source] if source.is_file() else sorted(source.glob(pattern))


def required(files: list[Path], source: Path, what: str) -> list[Path]:
    if not files:
        raise UserError(f"{folder_of(source)} has no {what}; check data.source and data.format")
    return files


def corners(x: float, y: float, width: float, height: float) -> list[float]:
    return [x, y, x + width, y + height]


class GraphBuilder:
    """One image's objects and relations, for formats that name objects by an id or by their content."""

    def __init__(self) -> None:
        self.objects: list[ObjectRecord] = []
        self.relations: list[RelationRecord] = []
        self.positions: dict[object, int] = {}

    def add(self, key: object, label: str, box: list[float]) -> int:
        """The object's position. The first description of a key stands."""
        if key not in self.positions:
            self.positions[key] = len(self.objects)
            self.objects.append({"label": label, "box": box})
        return self.positions[key]

    def relate(self, subject: int, predicate: str, object_: int) -> None:
        self.relations.append({"subject": subject, "predicate": predicate, "object": object_})

    def record(self, image: str, split: str | None, width: int | None = None, height: int | None = None) -> Record:
        return Record(
            image=image, split=split, width=width, height=height, objects=self.objects, relations=self.relations
        )
