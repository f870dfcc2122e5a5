"""COCO's JSON with relations, as SGG-Benchmark publishes VG150, PSG and IndoorVG."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypeVar

from typing_extensions import TypedDict

from sgg.datasets.formats.reader import Annotations, Box, Format, GraphBuilder, corners, main_files, read_json, required
from sgg.datasets.summary import Changes
from sgg.errors import UserError
from sgg.structures.records import ImageName, Record, Side, Text

Entry = TypeVar("Entry", bound=Mapping[str, Any])
Value = TypeVar("Value")


class CocoImage(TypedDict):
    id: str
    file_name: ImageName
    width: NotRequired[Side | None]
    height: NotRequired[Side | None]


class CocoCategory(TypedDict):
    id: int
    name: Text


class _Annotation(TypedDict):
    id: str
    image_id: str
    category_id: int
    bbox: Box


class _Relation(TypedDict):
    image_id: str
    subject_id: str
    object_id: str
    predicate_id: int


class _File(TypedDict):
    images: list[CocoImage]
    categories: list[CocoCategory]
    annotations: list[_Annotation]
    rel_categories: list[CocoCategory]
    rel_annotations: list[_Relation]


def _files(source: Path) -> list[Path]:
    return main_files(source, "*/_annotations.coco.json")


def _read(source: Path, changes: Changes) -> Annotations:
    paths = required(_files(source), source, "train/_annotations.coco.json")
    files = {path: read_json(path, _File) for path in paths}
    classes = _names([entry for file in files.values() for entry in file["categories"]])
    predicates = _names([entry for file in files.values() for entry in file["rel_categories"]])
    splits = {path: None if path == source else path.parent.name for path in paths}
    records = (record for path in paths for record in _records(path, files.pop(path), splits[path]))
    return Annotations(records, classes, predicates)


def _names(categories: list[CocoCategory]) -> list[str]:
    return [name for _, name in sorted({(entry["id"], entry["name"]) for entry in categories})]


def _records(path: Path, file: _File, split: str | None) -> Iterator[tuple[str, Record]]:
    images = _by_id(file["images"], f"{path}, images")
    classes = _by_id(file["categories"], f"{path}, categories")
    predicates = _by_id(file["rel_categories"], f"{path}, rel_categories")
    graphs = {key: GraphBuilder() for key in images}
    for annotation in file["annotations"]:
        place = f"{path}, annotation {annotation['id']}"
        graph = _look_up(graphs, annotation["image_id"], "image", place)
        if annotation["id"] in graph.positions:
            raise UserError(f"{place}: that id is used twice")
        label = _look_up(classes, annotation["category_id"], "category", place)["name"]
        graph.add(annotation["id"], label, corners(*annotation["bbox"]))
    for number, relation in enumerate(file["rel_annotations"], 1):
        place = f"{path}, entry {number} of rel_annotations"
        graph = _look_up(graphs, relation["image_id"], "image", place)
        graph.relate(
            _look_up(graph.positions, relation["subject_id"], "annotation of its image", place),
            _look_up(predicates, relation["predicate_id"], "predicate", place)["name"],
            _look_up(graph.positions, relation["object_id"], "annotation of its image", place),
        )
    for key, image in images.items():
        name = f"{split}/{image['file_name']}" if split else image["file_name"]
        yield f"{path}, image {key}", graphs.pop(key).record(name, split, image.get("width"), image.get("height"))


def _by_id(entries: Sequence[Entry], place: str) -> dict[Any, Entry]:
    by_id: dict[Any, Entry] = {}
    for entry in entries:
        if by_id.setdefault(entry["id"], entry) != entry:
            raise UserError(f"{place}: the id {entry['id']} is used twice")
    return by_id


def _look_up(known: Mapping[Any, Value], key: object, what: str, place: str) -> Value:
    if key not in known:
        raise UserError(f"{place}: no {what} has the id {key}")
    return known[key]


FORMAT = Format(_files, _read)
