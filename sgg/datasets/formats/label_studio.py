"""Label Studio's JSON export, which is the only one of its exports that has relations."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NotRequired
from urllib.parse import parse_qs, unquote

import numpy as np
from typing_extensions import TypedDict

from sgg.datasets.formats.reader import Annotations, Format, GraphBuilder, checked, main_files, read_list, required
from sgg.datasets.summary import Changes
from sgg.errors import UserError
from sgg.files.finding import is_image
from sgg.structures.box_check import CORNER_AND_SIZE
from sgg.structures.records import ImageName, Record, Side, Text


class _Value(TypedDict):
    """In percent of the image. A rectangle turns clockwise, in degrees, about its corner at x and y."""

    x: float
    y: float
    width: float
    height: float
    rotation: NotRequired[float]
    rectanglelabels: NotRequired[list[Text]]
    labels: NotRequired[list[Text]]


class _Rectangle(TypedDict):
    id: NotRequired[str]
    original_width: Side
    original_height: Side
    value: _Value


class _Relation(TypedDict):
    from_id: str
    to_id: str
    direction: NotRequired[Literal["right", "left", "bi"]]
    labels: NotRequired[list[Text] | None]


class _Annotation(TypedDict):
    result: list[dict[str, Any]]
    was_cancelled: NotRequired[bool]
    ground_truth: NotRequired[bool]


class _Task(TypedDict):
    data: NotRequired[dict[str, Any]]
    annotations: NotRequired[list[_Annotation]]


def _files(source: Path) -> list[Path]:
    return main_files(source, "*.json")


def _records(source: Path, changes: Changes) -> Iterator[tuple[str, Record]]:
    path, *others = required(_files(source), source, "JSON export")
    if others:
        raise UserError(f"{source} has both {path.name} and {others[0].name}; give the export itself as data.source")
    for place, task in read_list(path, _Task):
        if "data" not in task:
            raise UserError(f'{place} has no "data"; export as JSON, since JSON-MIN and the others lack relations')
        name = _image_name(task["data"], place)
        done = [own for own in task.get("annotations", []) if not own.get("was_cancelled")]
        if not done:
            changes.note("Tasks that were skipped or never annotated, left out", name)
            continue
        if len(done) > 1:
            changes.note("Tasks with several annotations, given the ground truth or else the last", name)
        chosen = max(reversed(done), key=lambda own: own.get("ground_truth", False))
        yield place, _record(name, chosen["result"], place, changes)


def _image_name(data: dict[str, Any], place: str) -> str:
    """The project chooses the field's name. Its value is an upload's path, a local file's query, or a URL."""
    names = {}
    for key, value in data.items():
        if isinstance(value, str):
            path, _, query = value.partition("?")
            local = parse_qs(query.replace("+", "%2B")).get("d")
            names[key] = local[0] if local else unquote(re.sub(r"^\w+://[^/]*", "", path))
    images = [names["image"]] if "image" in names else list(filter(is_image, names.values()))
    if len(images) != 1:
        raise UserError(f'{place}: {len(images)} fields of "data" name a photo; call the annotated one "image"')
    return checked(ImageName, images[0].lstrip("/"), place)


def _record(name: str, results: list[dict[str, Any]], place: str, changes: Changes) -> Record:
    graph = GraphBuilder()
    size: tuple[int, ...] = ()
    for number, result in enumerate(results):
        if isinstance(shape := result.get("value"), dict) and {"width", "height"} <= shape.keys():
            region = checked(_Rectangle, result, f"{place}, result {number + 1}")
            value, size = region["value"], (region["original_width"], region["original_height"])
            if labels := value.get("rectanglelabels") or value.get("labels"):
                graph.add(region.get("id", str(number)), labels[0], _envelope(value, size))
                if labels[1:]:
                    changes.note("Boxes with several labels, given their first", name)
    for number, result in enumerate(results):
        if "from_id" in result:
            _relate(graph, checked(_Relation, result, f"{place}, result {number + 1}"), name, changes)
        elif "original_width" in result and str(result.get("id", number)) not in graph.positions:
            changes.note("Regions that are no labelled rectangle, dropped", name)
    return graph.record(name, None, *size)


def _envelope(value: _Value, size: tuple[int, ...]) -> list[float]:
    """The upright box in pixels around a rectangle."""
    corner, sides = np.array([[value["x"], value["y"]], [value["width"], value["height"]]]) * size / 100
    angle = np.radians(value.get("rotation", 0))
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    points = corner + ([[0, 0], [1, 0], [0, 1], [1, 1]] * sides) @ turn
    return np.concatenate([points.min(axis=0), points.max(axis=0)]).round(3).tolist()


def _relate(graph: GraphBuilder, relation: _Relation, name: str, changes: Changes) -> None:
    start, end = graph.positions.get(relation["from_id"]), graph.positions.get(relation["to_id"])
    if start is None or end is None:
        changes.note("Relations of a region that is no box, dropped", name)
        return
    if not (labels := relation.get("labels") or []):
        changes.note("Relations without a label, dropped", name)
    direction = relation.get("direction", "right")
    for label in labels:
        if direction != "left":
            graph.relate(start, label, end)
        if direction != "right":
            graph.relate(end, label, start)


FORMAT = Format(
    _files,
    lambda source, changes: Annotations(_records(source, changes)),
    layout=CORNER_AND_SIZE,
    loosen=lambda name: re.sub(r"^[0-9a-f]{8}-", "", name),  # an upload's prefix, which the original lacks
)
