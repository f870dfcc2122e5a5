"""Visual Genome's own JSON files (Krishna et al. 2017), with their open vocabulary."""

from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired

from typing_extensions import TypedDict

from sgg.datasets.formats.reader import (
    Annotations,
    Format,
    GraphBuilder,
    Id,
    corners,
    folder_of,
    image_of_id,
    main_files,
    read_list,
    required,
    stem,
)
from sgg.datasets.summary import Changes
from sgg.structures.box_check import CORNER_AND_SIZE
from sgg.structures.records import Record, Side

IMAGE_DATA = "image_data.json"
IMAGE_FOLDERS = ("", "VG_100K", "VG_100K_2", "images", "images/VG_100K", "images/VG_100K_2", "images2/VG_100K_2")
_RELATIONSHIPS, _OBJECTS = "relationships.json", "objects.json"


class ImageData(TypedDict):
    image_id: Id
    width: Side
    height: Side


class _Object(TypedDict):
    object_id: int
    name: NotRequired[str]
    names: NotRequired[list[str]]
    x: float
    y: float
    w: float
    h: float


class _Relationship(TypedDict):
    subject: _Object
    predicate: str
    object: _Object


class _Relationships(TypedDict):
    image_id: Id
    relationships: list[_Relationship]


class _Objects(TypedDict):
    image_id: Id
    objects: list[_Object]


_Description = tuple[int, str, list[float]]


def _files(source: Path) -> list[Path]:
    return [*main_files(source, _RELATIONSHIPS), folder_of(source) / _OBJECTS, folder_of(source) / IMAGE_DATA]


def _describe(entry: _Object) -> _Description:
    name = entry.get("name") or next(filter(None, entry.get("names", [])), "")
    return entry["object_id"], name, corners(entry["x"], entry["y"], entry["w"], entry["h"])


def _records(source: Path, changes: Changes) -> Iterator[tuple[str, Record]]:
    [path] = required(main_files(source, _RELATIONSHIPS), source, _RELATIONSHIPS)
    sizes: dict[str, tuple[int, int]] = {}
    if (image_data := folder_of(source) / IMAGE_DATA).is_file():
        sizes = {image["image_id"]: (image["width"], image["height"]) for _, image in read_list(image_data, ImageData)}
    listed: dict[str, list[_Description]] = {}
    if (objects := folder_of(source) / _OBJECTS).is_file():
        for _, entry in read_list(objects, _Objects):
            listed.setdefault(entry["image_id"], []).extend(map(_describe, entry["objects"]))

    for place, image in read_list(path, _Relationships):
        name = image_of_id(image["image_id"])
        graph = _graph(name, image["relationships"], listed.pop(image["image_id"], []), changes)
        yield place, graph.record(name, None, *sizes.get(image["image_id"], ()))
    for image_id in listed:
        changes.note(f"Images that only {_OBJECTS} lists, left out", image_of_id(image_id))


def _graph(
    image: str, relationships: list[_Relationship], listed: list[_Description], changes: Changes
) -> GraphBuilder:
    """The two files often disagree on an object, so `objects.json` only adds those that take part in no relation."""
    graph = GraphBuilder()
    for relationship in relationships:
        both = _describe(relationship["subject"]), _describe(relationship["object"])
        if not (relationship["predicate"] and all(label for _, label, _ in both)):
            changes.note("Relations with an empty name, dropped", image)
            continue
        subject, object_ = (graph.add(*end) for end in both)
        graph.relate(subject, relationship["predicate"], object_)
        for position, (_, label, box) in zip((subject, object_), both, strict=True):
            if graph.objects[position] != {"label": label, "box": box}:
                changes.note("Mentions of an object with another name or box, given its first", image)
    for key, label, box in listed:
        if label:
            graph.add(key, label, box)
        elif key not in graph.positions:
            changes.note("Objects with an empty name, dropped", image)
    return graph


FORMAT = Format(
    _files,
    lambda source, changes: Annotations(_records(source, changes)),
    upright=False,
    image_folders=IMAGE_FOLDERS,
    loosen=stem,
    layout=CORNER_AND_SIZE,
    sizes_from_files=True,
    top_classes=150,
    top_predicates=50,
)
