"""VG150 (Xu et al. 2017), with the split, filter and box decoding of Scene-Graph-Benchmark.pytorch."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from typing_extensions import TypedDict

from sgg.datasets.formats.reader import (
    Annotations,
    Format,
    folder_of,
    image_of_id,
    main_files,
    read_json,
    required,
    stem,
)
from sgg.datasets.formats.visual_genome import IMAGE_DATA, IMAGE_FOLDERS, ImageData
from sgg.datasets.splits import TRAIN, VAL
from sgg.datasets.summary import Changes
from sgg.errors import UserError
from sgg.structures.box_check import CENTRE_AND_SIZE
from sgg.structures.records import Record, Text
from sgg.structures.scenes import BACKGROUND, SPLITS, normal_name

_CORRUPT_IMAGES = {"1592", "1722", "4616", "4617"}
"""In `image_data.json`, but not in the HDF5 file."""
_STANDARD = 108_073, 150, 50
"""The rows, classes and predicates of VG150 itself. Other datasets borrow its files' layout, but not its split."""
_VAL_IMAGES = 5000
_LONG_SIDE = 1024

_IMAGE_TABLES = ("split", "img_to_first_box", "img_to_last_box", "img_to_first_rel", "img_to_last_rel")
_COLUMNS = {**dict.fromkeys(_IMAGE_TABLES, 1), "labels": 1, "boxes_1024": 4, "predicates": 1, "relationships": 2}


class _Dicts(TypedDict):
    label_to_idx: dict[Text, int]
    predicate_to_idx: dict[Text, int]


def _tables_file(source: Path) -> list[Path]:
    # Last in order is the file without attributes; the other is a copy with one more table.
    return main_files(source, "VG-SGG*.h5")[-1:]


def _dicts_file(source: Path) -> list[Path]:
    return sorted(folder_of(source).glob("VG-SGG-dicts*.json"))[-1:]


def _files(source: Path) -> list[Path]:
    return [*_tables_file(source), *_dicts_file(source), folder_of(source) / IMAGE_DATA]


def _read(source: Path, changes: Changes) -> Annotations:
    [path] = required(_tables_file(source), source, "VG-SGG.h5")
    [dicts_path] = required(_dicts_file(source), source, "VG-SGG-dicts.json")
    dicts = read_json(dicts_path, _Dicts)
    classes, predicates = _in_order(dicts["label_to_idx"], dicts_path), _in_order(dicts["predicate_to_idx"], dicts_path)
    tables = _load_tables(path)
    related = (tables["img_to_first_box"] >= 0) & (tables["img_to_first_rel"] >= 0)
    tables["split"][~related] = TRAIN  # these are left out, and may have no split
    for table, low, high in ("split", 0, 2), ("labels", 1, len(classes)), ("predicates", 1, len(predicates)):
        if (wrong := np.flatnonzero((tables[table] < low) | (tables[table] > high))).size:
            raise UserError(f"{path}: row {wrong[0]} of {table} is {tables[table][wrong[0]]}, not {low} to {high}")
    if (largest := tables["boxes_1024"].max(initial=0)) > 1.1 * _LONG_SIDE:
        problem = f"boxes_1024 has values up to {largest:,g}, which are not on a 1,024 scale"
        raise UserError(f"{path}: {problem}; write {CENTRE_AND_SIZE}, with the photo's long side scaled to 1,024")

    # Rows are aligned before anything is filtered, since only their order links the two files.
    image_data = folder_of(source) / IMAGE_DATA
    images, rows = read_json(image_data, list[ImageData]), len(tables["split"])
    if len(images) != rows:
        images = [image for image in images if image["image_id"] not in _CORRUPT_IMAGES]
    if len(images) != rows:
        raise UserError(f"{image_data} lists {len(images):,} images, but {path} has {rows:,}; they must be a pair")

    for row in np.flatnonzero(~related):
        name = image_of_id(images[row]["image_id"])
        changes.note("Images without relations, left out as in the standard split", name)
    splits = tables["split"]
    train = np.flatnonzero(related & (splits == TRAIN))
    standard_val = (rows, len(classes), len(predicates)) == _STANDARD and not (splits == VAL).any()
    if standard_val:
        splits[train[:_VAL_IMAGES]] = VAL
    records = _records(path, tables, images, np.flatnonzero(related), classes, predicates)
    return Annotations(records, classes, predicates, val_from_train=standard_val)


def _in_order(numbers: dict[str, int], path: Path) -> list[str]:
    by_number = {number: name for name, number in numbers.items() if name != BACKGROUND}
    distinct = len(set(map(normal_name, numbers)) - {BACKGROUND})
    if sorted(by_number) != list(range(1, distinct + 1)):
        raise UserError(f"{path}: the ids must run from 1, one for each name")
    return [by_number[number] for number in sorted(by_number)]


def _load_tables(path: Path) -> dict[str, np.ndarray]:
    import h5py

    tables = {}
    try:
        with h5py.File(path, "r") as file:
            for name, columns in _COLUMNS.items():
                if name not in file:
                    raise UserError(f"{path} has no table {name}; it should be VG150's VG-SGG.h5")
                # SGG-Benchmark keeps the detector's split in `split`, and that of the relations in `split_rel`.
                values = np.asarray(file["split_rel" if name == "split" and "split_rel" in file else name])
                if not np.isfinite(values).all():
                    raise UserError(f"{path}: the table {name} has values that are not finite; correct them")
                values = values.astype(np.float64 if name == "boxes_1024" and values.dtype.kind == "f" else np.int64)
                tables[name] = values.reshape(len(values)) if columns == 1 else values.reshape(len(values), columns)
    except (OSError, ValueError, TypeError, KeyError, RuntimeError) as error:
        raise UserError(f"{path} cannot be read as VG150's HDF5 file ({error}); download it again") from None
    for group in _IMAGE_TABLES, ("labels", "boxes_1024"), ("predicates", "relationships"):
        if len({len(tables[name]) for name in group}) > 1:
            raise UserError(f"{path}: the tables {', '.join(group)} differ in length")
    return tables


def _records(
    path: Path,
    tables: dict[str, np.ndarray],
    images: list[ImageData],
    rows: np.ndarray,
    classes: list[str],
    predicates: list[str],
) -> Iterator[tuple[str, Record]]:
    centres, sides = np.hsplit(tables["boxes_1024"], 2)
    low = (centres - sides / 2).astype(centres.dtype)  # the reference toolkits subtract in place, which truncates
    boxes = np.hstack([low, low + sides])
    for row in rows.tolist():
        place = f"{path}, row {row}"
        split, first_box, last_box, first_relation, last_relation = (int(tables[name][row]) for name in _IMAGE_TABLES)
        if not (first_box <= last_box < len(boxes) and first_relation <= last_relation < len(tables["predicates"])):
            raise UserError(f"{place}: its boxes or relations lie outside their tables")
        box_rows, relation_rows = slice(first_box, last_box + 1), slice(first_relation, last_relation + 1)
        pairs = tables["relationships"][relation_rows] - first_box
        if pairs.min() < 0 or pairs.max() > last_box - first_box:
            raise UserError(f"{place}: a relation joins boxes of another image")
        objects = zip(tables["labels"][box_rows].tolist(), boxes[box_rows].tolist(), strict=True)
        relations = zip(pairs.tolist(), tables["predicates"][relation_rows].tolist(), strict=True)
        record: Record = {
            "image": image_of_id(images[row]["image_id"]),
            "split": SPLITS[split],
            "width": images[row]["width"],
            "height": images[row]["height"],
            "objects": [{"label": classes[label - 1], "box": box} for label, box in objects],
            "relations": [{"subject": s, "predicate": predicates[p - 1], "object": o} for (s, o), p in relations],
        }
        yield place, record


def _to_pixels(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The scaled corners are inclusive."""
    return boxes * (sizes.max(axis=1, keepdims=True) / _LONG_SIDE) + [0, 0, 1, 1]


FORMAT = Format(
    _files,
    _read,
    upright=False,
    image_folders=IMAGE_FOLDERS,
    loosen=stem,
    layout=CENTRE_AND_SIZE,
    sizes_from_files=True,
    to_pixels=_to_pixels,
)
