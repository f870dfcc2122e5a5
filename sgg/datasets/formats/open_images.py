"""The visual relationships of Open Images (Kuznetsova et al. 2020)."""

import csv
from array import array
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sgg.datasets.formats.reader import (
    Annotations,
    Format,
    GraphBuilder,
    folder_of,
    image_of_id,
    main_files,
    required,
    stem,
)
from sgg.datasets.splits import splits_of_files
from sgg.datasets.summary import Changes
from sgg.errors import UserError
from sgg.structures.records import Record

_CORNERS = [f"{corner}{end}" for end in "12" for corner in ("XMin", "YMin", "XMax", "YMax")]
_COLUMNS = ["ImageID", "LabelName1", "LabelName2", "RelationshipLabel", *_CORNERS]


def _relation_files(source: Path) -> list[Path]:
    # The challenge's list of classes ends in -vrd.csv too.
    return [path for path in main_files(source, "*-vrd.csv") if path == source or "class" not in path.name]


def _class_files(source: Path) -> list[Path]:
    return [path for path in sorted(folder_of(source).glob("*class*.csv")) if path != source]


def _rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """The rows that hold anything, each with its place."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            delimiter = max(",;\t", key=file.read(4096).count)
            file.seek(0)
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            for row in reader:
                if any(cells := [cell.strip() for cell in row]):
                    yield f"{path}, line {reader.line_num}", cells
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}") from None


def _relation_rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Cells in the order of `_COLUMNS`."""
    rows = _rows(path)
    place, header = next(rows, (str(path), []))
    header = [name.lower() for name in header]
    if missing := [name for name in _COLUMNS if name.lower() not in header]:
        raise UserError(f"{place}: expected a header with the column {missing[0]}")
    positions = [header.index(name.lower()) for name in _COLUMNS]
    for place, row in rows:
        if len(row) < len(header) or any(row[len(header) :]):
            raise UserError(f"{place} has {len(row)} cells, but the header has {len(header)}")
        cells = [row[position] for position in positions]
        if not all(cells):
            raise UserError(f"{place}: {_COLUMNS[cells.index('')]} is empty")
        yield place, cells


def _fraction(cell: str, place: str) -> float:
    try:
        if -1 <= (value := float(cell)) <= 2:  # a little outside is clipped later; far outside is another unit
            return value
    except ValueError:
        pass
    raise UserError(f"{place}: the corner {cell!r:.40} should be a fraction of the photo, such as 0.25")


def _records(path: Path, split: str | None, names: dict[str, str], changes: Changes) -> Iterator[tuple[str, Record]]:
    # An image's rows may lie anywhere among millions, so they are gathered as plain numbers.
    words: dict[str, int] = {}
    gathered: dict[str, array[float]] = defaultdict(lambda: array("d"))
    for place, (image, first, second, predicate, *corners) in _relation_rows(path):
        numbers = gathered[image_of_id(image)]
        if predicate.lower() == "is":
            changes.note('Attribute rows ("is"), left out', image_of_id(image))
            continue
        for code in first, second:
            if code not in names:
                raise UserError(f"{place}: the class {code!r:.40} is in no list of class names beside this file")
        numbers.extend(words.setdefault(word, len(words)) for word in (first, second, predicate))
        numbers.extend(_fraction(cell, place) for cell in corners)

    spelled = list(words)
    for image, numbers in gathered.items():
        if not numbers:
            changes.note("Images with only attributes, left out", image)
            continue
        graph = GraphBuilder()
        for row in np.asarray(numbers).reshape(-1, 3 + len(_CORNERS)).tolist():
            first, second, predicate = (spelled[int(word)] for word in row[:3])
            subject = graph.add((first, *row[3:7]), names[first], row[3:7])
            graph.relate(subject, predicate, graph.add((second, *row[7:]), names[second], row[7:]))
        yield f"{path}, image {image}", graph.record(image, split)


def _read(source: Path, changes: Changes) -> Annotations:
    splits = splits_of_files(required(_relation_files(source), source, "*-vrd.csv"))
    lists = required(_class_files(source), source, "list of class names, *class*.csv")
    names = {row[0]: row[1] for path in lists for _, row in _rows(path) if len(row) > 1 and row[1]}
    return Annotations(record for path, split in splits.items() for record in _records(path, split, names, changes))


FORMAT = Format(
    lambda source: _relation_files(source) + _class_files(source),
    _read,
    upright=False,
    loosen=stem,
    image_folders=("", "train", "validation", "test", "images", "images/train", "images/validation", "images/test"),
    sizes_from_files=True,
    to_pixels=lambda boxes, sizes: boxes * np.tile(sizes, 2),
)
