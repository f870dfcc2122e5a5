"""Reading ready detections, and matching them to a dataset's images."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple, NotRequired

import numpy as np
from typing_extensions import TypedDict

from sgg.console import say
from sgg.datasets.formats.coco import CocoCategory, CocoImage
from sgg.datasets.formats.reader import Box, Id, checked, corners, load_json
from sgg.errors import MAX_CLASSES, UserError
from sgg.structures import ragged
from sgg.structures.box_check import COMPARED_IMAGES, CORNER_AND_SIZE, CORNERS, Compared, check_against, check_boxes
from sgg.structures.records import ImageName, read_records
from sgg.structures.scenes import BACKGROUND, Scenes, normal_name


class _Result(TypedDict):
    image_id: Id
    file_name: NotRequired[ImageName]
    category_id: int
    bbox: Box
    score: float


class _File(TypedDict):
    images: NotRequired[list[CocoImage]]
    categories: NotRequired[list[CocoCategory]]
    annotations: list[_Result]


class _Entry(NamedTuple):
    """One image of the file."""

    name: str
    size: tuple[int | None, int | None]
    rows: list[list[float]]
    """As in `Detected.rows`."""


@dataclass(frozen=True)
class Detected:
    classes: tuple[str, ...]
    """The detector's, with the background first."""
    offsets: np.ndarray
    """[images + 1]."""
    rows: np.ndarray
    """[detections, 6] float32: a box, its score and its class."""

    def __getitem__(self, image: int) -> np.ndarray:
        return self.rows[self.offsets[image] : self.offsets[image + 1]]


def read_detections(kind: str, path: Path, names: Sequence[str | None], scenes: Scenes) -> Detected:
    """`names` are those of `extract.classes`."""
    if not path.is_file():
        raise UserError(f"{path}: no such file; correct extract.detector")
    classes, entries = _read_coco(path, names) if kind == "coco" else _read_scenes(path, scenes)
    if len(classes) - 1 > MAX_CLASSES:
        raise UserError(f"{path} has {len(classes) - 1:,} classes, above the limit of {MAX_CLASSES:,}")
    by_image = _match(path, entries, scenes)
    rows = np.array([row for own in by_image for row in own], np.float32).reshape(-1, 6)
    found = Detected(classes, ragged.offsets([len(own) for own in by_image]), rows)
    if not len(rows):
        raise UserError(f"{path} has no detection in the dataset's images")
    if (scores := rows[:, 4]).min() < 0 or scores.max() > 1:
        raise UserError(f"{path} has scores from {scores.min():g} to {scores.max():g}; write them from 0 to 1")
    images, layout = ragged.owners(np.diff(found.offsets)), CORNER_AND_SIZE if kind == "coco" else CORNERS
    check_boxes(rows[:, :4], scenes.sizes[images], path, lambda row: scenes[images[row]].name, layout, slips=False)
    sample = range(0, len(scenes), len(scenes) // COMPARED_IMAGES + 1)
    check_against([Compared(found[image][:, :4], scenes[image]) for image in sample], path, layout)
    return found


def _read_coco(path: Path, names: Sequence[str | None]) -> tuple[tuple[str, ...], list[_Entry]]:
    values = load_json(path)
    file = checked(_File, {"annotations": values} if isinstance(values, list) else values, str(path))
    results = file["annotations"]
    by_id = {own["id"]: own["name"] for own in file.get("categories", [])}
    if names and by_id:
        raise UserError(f"{path} names its categories itself; remove extract.classes")
    if not by_id:
        by_id = _numbered(path, names, {own["category_id"] for own in results})
    classes = (BACKGROUND, *dict.fromkeys(normal_name(by_id[key]) for key in sorted(by_id)))
    columns = {name: column for column, name in enumerate(classes)}
    entries = {
        own["id"]: _Entry(own["file_name"], (own.get("width"), own.get("height")), []) for own in file.get("images", [])
    }
    for own in results:
        if own["category_id"] not in by_id:
            where = "extract.classes" if names else "its categories"
            raise UserError(f"{path} has the category_id {own['category_id']}, which is not among {where}")
        if (image := own["image_id"]) not in entries:
            if "images" in file:
                raise UserError(f"{path} has the image_id {image}, which is not among its images")
            entries[image] = _Entry(own.get("file_name", image.replace("\\", "/")), (None, None), [])
        entries[image].rows.append(
            [*corners(*own["bbox"]), own["score"], columns[normal_name(by_id[own["category_id"]])]]
        )
    return classes, list(entries.values())


def _numbered(path: Path, names: Sequence[str | None], ids: set[int]) -> dict[int, str]:
    """Tools count classes from 0 or from 1, and a wrong guess would shift every label."""
    if not names:
        raise UserError(f"{path} names no categories; list the detector's classes, in its order, as extract.classes")
    from_zero = names[0] is None or 0 in ids
    if not from_zero and len(names) not in ids:
        raise UserError(
            f"{path} does not show whether category_id counts from 0 or from 1; "
            "if from 1, start extract.classes with null, and if from 0, give the file categories in its place"
        )
    return {number: name for number, name in enumerate(names, 0 if from_zero else 1) if name}


def _read_scenes(path: Path, scenes: Scenes) -> tuple[tuple[str, ...], list[_Entry]]:
    """It starts from the dataset's classes, so that an edit among those changes no other image's entry."""
    columns = {name: column for column, name in enumerate(scenes.vocabulary.classes)}
    entries = []
    for place, record in read_records(path):
        if any("score" not in item for item in record["objects"]):
            raise UserError(f"{place}: a detection needs a score")
        rows = [
            [*own["box"], own["score"], columns.setdefault(own["label"], len(columns))] for own in record["objects"]
        ]
        entries.append(_Entry(record["image"], (record.get("width"), record.get("height")), rows))
    return tuple(columns), entries


def _spellings(name: str) -> Iterator[str]:
    """From the most exact: the path, the file's name, its stem, and the number that a stem of digits is."""
    path = PurePosixPath(name)
    stem = path.stem.casefold()
    yield from (str(path), path.name, path.name.casefold(), stem, stem.lstrip("0") if stem.isdecimal() else stem)


def _same_folder(first: str, second: str) -> bool:
    """As far as both say: one may start deeper than the other."""
    folders = (reversed(PurePosixPath(name.casefold()).parent.parts) for name in (first, second))
    return all(own == other for own, other in zip(*folders, strict=False))


def _match(path: Path, entries: Iterable[_Entry], scenes: Scenes) -> list[list[list[float]]]:
    """The rows of each of the dataset's images."""
    names = [name.decode() for name in scenes.names.tolist()]
    known: dict[str, dict[str, None]] = defaultdict(dict)
    for name in names:
        for spelling in _spellings(name):
            known[spelling][name] = None
    sizes, unknown = dict(zip(names, scenes.sizes.tolist(), strict=True)), []
    found: dict[str, _Entry] = {}
    for entry in sorted(entries, key=lambda own: own.name not in sizes):  # whole paths first
        fitting = (
            [name for name in known.get(own, ()) if _same_folder(name, entry.name)] for own in _spellings(entry.name)
        )
        name, *others = [entry.name] if entry.name in sizes else next(filter(None, fitting), [""])
        if others:
            raise UserError(f"{path}: {entry.name} may be {name} or {others[0]}; write the images' paths in full")
        if not name or (name != entry.name and name in found and found[name].name == name):
            unknown.append(entry.name)
        elif found.setdefault(name, entry) is not entry:
            raise UserError(f"{path}: both {found[name].name} and {entry.name} stand for {name}; keep one")
        elif all(entry.size) and list(entry.size) != sizes[name]:
            theirs, ours = (" x ".join(map(str, size)) for size in (entry.size, sizes[name]))
            raise UserError(f"{path}: {entry.name} is {theirs} there, but {ours} in the dataset; scale its boxes")
    if not found:
        example = f"it has {unknown[0]}, and the dataset {names[0]}" if unknown else "it is empty"
        raise UserError(f"{path} has none of the dataset's images; {example}")
    if numbered := [(own.name, name) for name, own in found.items() if not PurePosixPath(own.name).suffix]:
        if "0" not in {own.name for own in found.values()} and "" in known and str(len(sizes)) in unknown:
            raise UserError(f"{path} counts its images from 1, and the dataset's names from 0; add its `images`")
        if "0" in unknown and "1" in known:
            raise UserError(f"{path} counts its images from 0, and the dataset's names from 1; add its `images`")
        say(f"{path.name}: {len(numbered):,} images match by their id alone, such as {' and '.join(numbered[0])}")
    bare = [name for name in sizes if name not in found or not found[name].rows]
    for what, own in (("of its images are not in the dataset", unknown), ("images have no detection", bare)):
        if own:
            say(f"{path.name}: {len(own):,} {what}, such as {own[0]}")
    return [found[name].rows if name in found else [] for name in names]
