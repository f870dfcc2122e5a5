"""The Visual Relationship Detection dataset (Lu et al. 2016)."""

from collections.abc import Iterator
from pathlib import Path

from typing_extensions import TypedDict

from sgg.datasets.formats.reader import (
    Annotations,
    Box,
    Format,
    GraphBuilder,
    entry_of,
    folder_of,
    main_files,
    read_json,
    read_mapping,
    required,
    stem,
)
from sgg.datasets.splits import split_in_name, splits_of_files
from sgg.datasets.summary import Changes
from sgg.structures.box_check import ROWS_AND_COLUMNS
from sgg.structures.records import Record, Side, Text

_ANNOTATIONS, _CLASSES, _PREDICATES = "annotations_*.json", "objects.json", "predicates.json"


class _End(TypedDict):
    category: int
    bbox: Box


class _Triple(TypedDict):
    subject: _End
    predicate: int
    object: _End


class _Size(TypedDict):
    width: Side
    height: Side


def _sizes_file(annotations: Path) -> Path:
    return annotations.with_name(f"{split_in_name(annotations)}_image_metadata.json")


def _files(source: Path) -> list[Path]:
    annotations, folder = main_files(source, _ANNOTATIONS), folder_of(source)
    return [*annotations, *map(_sizes_file, annotations), folder / _CLASSES, folder / _PREDICATES]


def _read(source: Path, changes: Changes) -> Annotations:
    paths = splits_of_files(required(main_files(source, _ANNOTATIONS), source, "annotations_train.json"))
    classes, predicates = (read_json(folder_of(source) / name, list[Text]) for name in (_CLASSES, _PREDICATES))
    return Annotations((entry for path in paths for entry in _records(path, classes, predicates)), classes, predicates)


def _records(path: Path, classes: list[str], predicates: list[str]) -> Iterator[tuple[str, Record]]:
    # By stem, because one image is a GIF that the annotations call .jpg.
    listed = read_mapping(_sizes_file(path), _Size) if _sizes_file(path).is_file() else ()
    sizes = {Path(image).stem: (size["width"], size["height"]) for _, image, size in listed}
    split = split_in_name(path)
    for place, image, triples in read_mapping(path, list[_Triple]):
        graph = GraphBuilder()
        for triple in triples:
            both = []
            for end in triple["subject"], triple["object"]:
                top, bottom, left, right = end["bbox"]
                label = entry_of(classes, end["category"], _CLASSES, place)
                both.append(graph.add((end["category"], end["bbox"]), label, [left, top, right + 1, bottom + 1]))
            graph.relate(both[0], entry_of(predicates, triple["predicate"], _PREDICATES, place), both[1])
        yield place, graph.record(image, split, *sizes.get(Path(image).stem, ()))


FORMAT = Format(
    _files,
    _read,
    upright=False,
    image_folders=(
        *("sg_train_images", "sg_test_images", "sg_dataset/sg_train_images", "sg_dataset/sg_test_images"),
        *("images", ""),
    ),
    loosen=stem,
    layout=ROWS_AND_COLUMNS,
    sizes_from_files=True,
)
