"""What a format's reader provides, and reading other projects' JSON files against a declared shape."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BeforeValidator, TypeAdapter, ValidationError

from sgg.datasets.summary import Changes
from sgg.errors import UserError
from sgg.files.finding import is_image
from sgg.structures.box_check import CORNERS
from sgg.structures.records import LENIENT, ImageName, ObjectRecord, Record, RelationRecord, Side, Text

T = TypeVar("T")

Box = tuple[float, float, float, float]
Id = Annotated[Text, BeforeValidator(lambda id_: int(id_) if isinstance(id_, float) and id_.is_integer() else id_)]
"""As written, so "0001" is not 1. But a table that has passed through pandas may spell 1 as 1.0."""
DeclaredSide = Annotated[Side | None, BeforeValidator(lambda side: None if side in (-1, 0, "-1", "0", "") else side)]
"""Annotation tools write -1 or 0 for an image that they never opened."""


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
    """Whether boxes refer to the image after its EXIF rotation."""
    image_folders: tuple[str, ...] = ("",)
    """Where under the images' folder to look, in this order."""
    loosen: Callable[[str], str] = str
    """The part of a base name that identifies an image, where no file has the whole name."""
    layout: str = CORNERS
    """How the format writes a box, for the message about boxes that do not fit."""
    sizes_from_files: bool = False
    """Whether the format's sizes are absent or unreliable: an image's wins, and without images they are estimated."""
    to_pixels: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """For boxes that are relative to the image: [boxes, 4] and their images' sizes, [boxes, 2], to pixels."""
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


def image_of_id(image_id: str) -> str:
    return image_id if is_image(image_id) else f"{image_id}.jpg"


def stem(name: str) -> str:
    """All that is known of an image's name, in a format that has only its id."""
    return name.rpartition(".")[0] or name


def entry_of(entries: Sequence[T], position: int, what: str, place: str) -> T:
    if not 0 <= position < len(entries):
        raise UserError(f"{place}: {what} has no entry {position}; it has {len(entries)}, counted from 0")
    return entries[position]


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

    def relate_positions(self, triples: Iterable[tuple[int, int, int]], predicates: Sequence[str], place: str) -> None:
        """Each triple is a subject, an object and a predicate, as positions in their lists."""
        for *ends, predicate in triples:
            subject, object_ = (entry_of(range(len(self.objects)), end, "its list of boxes", place) for end in ends)
            self.relate(subject, entry_of(predicates, predicate, "the list of predicates", place), object_)

    def record(self, image: str, split: str | None, width: int | None = None, height: int | None = None) -> Record:
        return Record(
            image=image, split=split, width=width, height=height, objects=self.objects, relations=self.relations
        )


def read_json(path: Path, shape: type[T]) -> T:
    return checked(shape, load_json(path), str(path))


def checked(shape: type[T], value: Any, place: str) -> T:
    return _checked(_adapter(shape), value, place)


def read_list(path: Path, shape: type[T]) -> Iterator[tuple[str, T]]:
    """Each entry with its place. Entries are checked one at a time, so that a large file is in memory only once."""
    entries, adapter = load_json(path), _adapter(shape)
    if not isinstance(entries, list):
        raise UserError(f"{path}: expected a list with an entry for each image; check data.format")
    for number, entry in enumerate(entries, 1):
        place = f"{path}, entry {number}"
        yield place, _checked(adapter, entry, place)


def read_mapping(path: Path, shape: type[T]) -> Iterator[tuple[str, str, T]]:
    """The same for a mapping from images: each entry's place, image and value."""
    entries, keys, adapter = load_json(path), _adapter(ImageName), _adapter(shape)
    if not isinstance(entries, dict):
        raise UserError(f"{path}: expected a mapping with an entry for each image; check data.format")
    for key, entry in entries.items():
        place = f"{path}, image {key!r:.80}"
        yield place, _checked(keys, key, place), _checked(adapter, entry, place)


def load_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise UserError(f"{path}: no such file; check data.source and data.format") from None
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not JSON in UTF-8 ({error})") from None


def _build_adapter(shape: Any) -> TypeAdapter[Any]:
    """For a list of one, because pydantic takes no config for a TypedDict itself."""
    return TypeAdapter(list[shape], config=LENIENT)


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(_build_adapter)


def _checked(adapter: TypeAdapter[Any], value: Any, place: str) -> Any:
    try:
        return adapter.validate_python([value])[0]
    except ValidationError as errors:
        error = errors.errors()[0]
        key = ".".join(map(str, error["loc"][1:]))
        raise UserError(": ".join(filter(None, [place, key, error["msg"]]))) from None
