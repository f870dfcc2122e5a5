"""GQA's scene graphs (Hudson and Manning 2019)."""

from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired

from typing_extensions import TypedDict

from sgg.datasets.formats.reader import (
    Annotations,
    Format,
    GraphBuilder,
    corners,
    image_of_id,
    main_files,
    read_mapping,
    required,
    stem,
)
from sgg.datasets.splits import splits_of_files
from sgg.datasets.summary import Changes
from sgg.structures.box_check import CORNER_AND_SIZE
from sgg.structures.records import Record, Side, Text


class _Relation(TypedDict):
    name: Text
    object: str


class _Object(TypedDict):
    name: Text
    x: float
    y: float
    w: float
    h: float
    relations: NotRequired[list[_Relation]]


class _Image(TypedDict):
    width: Side
    height: Side
    objects: dict[str, _Object]


def _files(source: Path) -> list[Path]:
    return main_files(source, "*_sceneGraphs.json")


def _records(source: Path, changes: Changes) -> Iterator[tuple[str, Record]]:
    for path, split in splits_of_files(required(_files(source), source, "train_sceneGraphs.json")).items():
        for place, image_id, image in read_mapping(path, _Image):
            name, graph = image_of_id(image_id), GraphBuilder()
            for key, entry in image["objects"].items():
                graph.add(key, entry["name"], corners(entry["x"], entry["y"], entry["w"], entry["h"]))
            for subject, entry in enumerate(image["objects"].values()):
                for relation in entry.get("relations", ()):
                    if relation["object"] in graph.positions:
                        graph.relate(subject, relation["name"], graph.positions[relation["object"]])
                    else:
                        changes.note("Relations to an object that the image lacks, dropped", name)
            yield place, graph.record(name, split, image["width"], image["height"])


FORMAT = Format(
    _files,
    lambda source, changes: Annotations(_records(source, changes)),
    upright=False,
    image_folders=("", "images"),
    loosen=stem,
    layout=CORNER_AND_SIZE,
    sizes_from_files=True,
)
