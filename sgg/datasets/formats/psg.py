"""OpenPSG's psg.json (Yang et al. 2022), by its boxes. Masks are not read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from sgg.datasets.formats.reader import (
    Annotations,
    Box,
    DeclaredSide,
    Format,
    GraphBuilder,
    Id,
    corners,
    entry_of,
    main_files,
    read_json,
    required,
)
from sgg.datasets.summary import Changes
from sgg.errors import UserError
from sgg.structures.records import ImageName, Record, Text

_FILE = "psg.json"


class _Annotation(TypedDict):
    category_id: int
    bbox: Box
    bbox_mode: NotRequired[Annotated[int, Field(ge=0, le=1)]]
    """Detectron2's: 0 for corners, 1 for a corner and a size."""


class _Image(TypedDict):
    image_id: Id
    file_name: ImageName
    width: NotRequired[DeclaredSide]
    height: NotRequired[DeclaredSide]
    annotations: list[_Annotation]
    relations: list[tuple[int, int, int]]


class _File(TypedDict):
    data: list[_Image]
    thing_classes: list[Text]
    stuff_classes: list[Text]
    predicate_classes: list[Text]
    test_image_ids: NotRequired[list[Id]]


def _read(source: Path, changes: Changes) -> Annotations:
    [path] = required(main_files(source, _FILE), source, _FILE)
    file = read_json(path, _File)
    classes = file["thing_classes"] + file["stuff_classes"]
    return Annotations(_records(path, file, classes), classes, file["predicate_classes"])


def _records(path: Path, file: _File, classes: list[str]) -> Iterator[tuple[str, Record]]:
    test = set(file.get("test_image_ids", ()))
    if test and test.isdisjoint(image["image_id"] for image in file["data"]):
        raise UserError(f"{path}: none of test_image_ids, such as {min(test)}, is an image_id; correct or empty it")
    for image in file["data"]:
        place, graph = f"{path}, image {image['image_id']}", GraphBuilder()
        for number, entry in enumerate(image["annotations"]):
            label = entry_of(classes, entry["category_id"], "the list of thing and stuff classes", place)
            graph.add(number, label, corners(*entry["bbox"]) if entry.get("bbox_mode") else list(entry["bbox"]))
        graph.relate_positions(image["relations"], file["predicate_classes"], place)
        split = "test" if image["image_id"] in test else "train"
        yield place, graph.record(image["file_name"], split, image.get("width"), image.get("height"))


FORMAT = Format(lambda source: main_files(source, _FILE), _read, image_folders=("", "coco"))
