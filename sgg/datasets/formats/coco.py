"""COCO's JSON. Relations are in the same files, as SGG-Benchmark has them, or in rel.json, as RelTR has."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypeVar

from typing_extensions import TypedDict

from sgg.datasets.formats.reader import (
    Annotations,
    Box,
    DeclaredSide,
    Format,
    GraphBuilder,
    Id,
    corners,
    folder_of,
    read_json,
    required,
)
from sgg.datasets.splits import TRAIN, UNSPLIT, split_in_name, split_number, unclear_split
from sgg.datasets.summary import Changes
from sgg.errors import UserError
from sgg.structures.box_check import CORNER_AND_SIZE
from sgg.structures.records import ImageName, Record, Text
from sgg.structures.scenes import SPLITS

_IN_FOLDER, _REL = "_annotations.coco.json", "rel.json"

Entry = TypeVar("Entry", bound=Mapping[str, Any])
Value = TypeVar("Value")


class CocoImage(TypedDict):
    id: Id
    file_name: ImageName
    width: NotRequired[DeclaredSide]
    height: NotRequired[DeclaredSide]


class CocoCategory(TypedDict):
    id: int
    name: Text
    supercategory: NotRequired[Any]


class _Annotation(TypedDict):
    id: Id
    image_id: Id
    category_id: int
    bbox: Box


class _Relation(TypedDict):
    image_id: Id
    subject_id: Id
    object_id: Id
    predicate_id: int


class _File(TypedDict):
    images: list[CocoImage]
    categories: list[CocoCategory]
    annotations: list[_Annotation]
    rel_categories: NotRequired[list[CocoCategory]]
    rel_annotations: NotRequired[list[_Relation]]


_Triples = dict[Id, list[tuple[int, int, int]]]
"""By image: a subject and an object among its annotations, in the file's order, and a predicate."""


class _RelFile(TypedDict):
    rel_categories: list[Text]
    train: NotRequired[_Triples]
    val: NotRequired[_Triples]
    test: NotRequired[_Triples]


def _coco_files(source: Path) -> list[Path]:
    """The source itself, a file in each split's folder, a file named after each split, or the only file there is."""
    if source.is_file() and source.name != _REL:
        return [source]
    folder = folder_of(source)
    beside = [path for own in ("", "annotations") for path in sorted((folder / own).glob("[!.]*.json"))]
    beside = [path for path in beside if path.name != _REL]
    return sorted(folder.glob(f"*/{_IN_FOLDER}")) or list(filter(split_in_name, beside)) or beside


def _files(source: Path) -> list[Path]:
    paths = _coco_files(source)
    return [*paths, *(path.with_name(_REL) for path in paths[:1])]


def _splits(source: Path, changes: Changes) -> dict[Path, str | None]:
    paths = required(_coco_files(source), source, f"train/{_IN_FOLDER} or train.json")
    if paths == [source]:
        return {source: None}
    if paths[0].name == _IN_FOLDER and paths[0].parent != folder_of(source):
        have = {split_number(path.parent.name, str(path)) for path in paths}
        for path in sorted(folder_of(source).glob("[!.]*.json")):
            if split_number(split_in_name(path), str(path)) not in {*have, UNSPLIT}:
                raise UserError(f"{path} would not be read; put it in its split's folder as {_IN_FOLDER}, or move it")
        return {path: path.parent.name for path in paths}
    taken: dict[int, Path] = {}
    for path in paths:
        if (other := taken.setdefault(split_number(split_in_name(path), str(path)), path)) != path:
            raise UserError(f"{other} and {path.name} may be one split; keep one file each for train, val and test")
    for path in sorted(set(paths[0].parent.glob("[!.]*.json")) - set(_files(source))):
        if TRAIN not in taken and "train" in path.name.lower():
            raise unclear_split(path)
        changes.note("JSON files that are not named after one split, not read", path.name)
    return {path: split_in_name(path) for path in paths}


def _read(source: Path, changes: Changes) -> Annotations:
    splits = _splits(source, changes)
    files = {path: read_json(path, _File) for path in splits}
    used = {entry["category_id"] for file in files.values() for entry in file["annotations"]}
    categories = [entry for file in files.values() for entry in file["categories"]]
    classes = _names(_without_root(categories, used, changes))
    predicates = _names([entry for file in files.values() for entry in file.get("rel_categories", [])])
    rel_path, rel = _files(source)[-1], None
    if rel_path.is_file() and not any("rel_annotations" in file for file in files.values()):
        rel = read_json(rel_path, _RelFile)
        predicates = rel["rel_categories"]

    def records() -> Iterator[tuple[str, Record]]:
        for path, split in splits.items():
            file = files.pop(path)
            graphs = _graphs(path, file)
            if rel:
                _add_listed(graphs, rel, rel_path, path)
            folder = f"{split}/" if split and path.name == _IN_FOLDER else ""
            for key, image in _by_id(file["images"], f"{path}, images").items():
                size = image.get("width"), image.get("height")
                yield f"{path}, image {key}", graphs.pop(key).record(folder + image["file_name"], split, *size)

    return Annotations(records(), classes, predicates)


def _without_root(categories: list[CocoCategory], used: set[int], changes: Changes) -> list[CocoCategory]:
    """Roboflow lists the project itself as a category, which is the parent of the others and labels no box."""
    parents = {str(entry.get("supercategory")) for entry in categories}
    unused = [entry for entry in categories if entry["id"] not in used and entry["name"] in parents]
    roots = [entry for entry in unused if entry.get("supercategory") != entry["name"]]
    for name in _names(roots):
        changes.note("Parent categories that label no box, left out", name)
    return [entry for entry in categories if entry not in roots]


def _names(categories: list[CocoCategory]) -> list[str]:
    return [name for _, name in sorted({(entry["id"], entry["name"]) for entry in categories})]


def _add_listed(graphs: dict[str, GraphBuilder], rel: _RelFile, rel_path: Path, path: Path) -> None:
    """Ids may repeat from split to split, so the file's name must say which relations are its own."""
    split = (name := split_in_name(path)) and SPLITS[split_number(name, str(path))]
    triples = {"train": rel.get("train"), "val": rel.get("val"), "test": rel.get("test")}.get(split or "")
    if triples is None:
        raise UserError(f"{rel_path} has no relations for {path.name}; name that file after its split there")
    for key, own in triples.items():
        place = f"{rel_path}, {split}, image {key}"
        _look_up(graphs, key, f"image of {path.name}", place).relate_positions(own, rel["rel_categories"], place)


def _graphs(path: Path, file: _File) -> dict[str, GraphBuilder]:
    classes = _by_id(file["categories"], f"{path}, categories")
    predicates = _by_id(file.get("rel_categories", []), f"{path}, rel_categories")
    graphs = {image["id"]: GraphBuilder() for image in file["images"]}
    for annotation in file["annotations"]:
        place = f"{path}, annotation {annotation['id']}"
        graph = _look_up(graphs, annotation["image_id"], "image", place)
        if annotation["id"] in graph.positions:
            raise UserError(f"{place}: that id is used twice")
        label = _look_up(classes, annotation["category_id"], "category", place)["name"]
        graph.add(annotation["id"], label, corners(*annotation["bbox"]))
    for number, relation in enumerate(file.get("rel_annotations", []), 1):
        place = f"{path}, entry {number} of rel_annotations"
        graph = _look_up(graphs, relation["image_id"], "image", place)
        graph.relate(
            _look_up(graph.positions, relation["subject_id"], "annotation of its image", place),
            _look_up(predicates, relation["predicate_id"], "predicate", place)["name"],
            _look_up(graph.positions, relation["object_id"], "annotation of its image", place),
        )
    return graphs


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


FORMAT = Format(_files, _read, layout=CORNER_AND_SIZE)
