"""Pictures of scene graphs: boxes on the photo, and a graph in the same colours.

The graph is layered from left to right, with columns of objects and of predicates in turn. An edge has a slot of its
own in every column that it crosses, so no label ever covers another label or an edge.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont, ImageOps
from scipy.optimize import isotonic_regression
from scipy.sparse.csgraph import connected_components

from sgg.boxes import MATCH_IOU, clip, intersection, iou
from sgg.records import Record

MAX_TRIPLES = 60
"""Of a longer record only the first are drawn, and the caption says so."""

_ZOOM = 2  # Pillow does not anti-alias, so figures are painted larger and reduced. Lengths are in painted pixels.
_TEXT, _TAG, _LINE, _SPACE = 42, 32, 5, 48
_PHOTO, _SMALL_PHOTO = np.array([1560, 1260]), 860
_LONGEST_LABEL = 28
_OBJECT_COLUMNS = 4
_INK, _EDGE, _MISS, _HIT = "#1f2430", "#667085", "#98a2b3", "#067647"
_COLOURS = (
    *("#e6394a", "#2f7de1", "#f5a300", "#1fa971", "#9b5de5", "#12b5cb", "#f06fb0", "#a9743a", "#9bc216", "#ff7433"),
    *("#4a4fc4", "#0f8079", "#b8307e", "#e3cf00", "#7d8fa8", "#8f2d2d", "#7cc4ff", "#4f7a28", "#d2a6ff", "#ffab91"),
)


class _Actor(NamedTuple):
    name: str
    colour: str
    box: np.ndarray


class _Edge(NamedTuple):
    subject: int
    target: int
    text: str
    hit: bool | None
    """None where there is no annotation to judge it by."""


@dataclass(eq=False)
class _Slot:
    """A place in a column, for an object, a predicate or a passing edge."""

    column: int
    width: float = 0
    height: float = 0
    neighbours: list["_Slot"] = field(default_factory=list)
    y: float = 0
    sides: tuple[float, float] = (0, 0)
    """Where its column begins and ends."""

    @property
    def box(self) -> np.ndarray:
        centre, half = np.array([sum(self.sides) / 2, self.y]), np.array([self.width, self.height]) / 2
        return np.concatenate([centre - half, centre + half])


def draw_graph(photo: Image.Image, record: Record, title: str | None = None) -> Image.Image:
    """The photo beside the record's graph. Only objects that take part in a relation are drawn."""
    [actors] = _cast([record])
    body = _join(
        [_paint_photo(photo, record, actors), _paint_graph(actors, _edges(record, None))], axis=0, centred=True
    )
    return _finish(_join([*_heading(title, _left_out(record)), body], axis=1))


def draw_comparison(photo: Image.Image, panels: dict[str, Record], truth: Record | None = None) -> Image.Image:
    """A column for each titled record, in which an object keeps its name and colour.

    With `truth`, the triples that hit are marked, and the annotation comes first unless it is one of the panels.
    """
    titled = list(panels.items())
    if truth is not None and not any(record is truth for record in panels.values()):
        titled.insert(0, ("Annotation", truth))
    columns = []
    for (title, record), actors in zip(titled, _cast([record for _, record in titled]), strict=True):
        hits = None if truth is None or record is truth else _hits(record, truth)
        note = f"{len(record.get('relations', []))} triples"
        if hits is not None:
            note = f"✓ hits {hits.any(axis=0).sum()} of {hits.shape[1]} annotated triples"
        parts = [_paint_photo(photo, record, actors), _paint_graph(actors, _edges(record, hits))]
        columns.append(_join([*_heading(title, f"{note}  {_left_out(record)}"), *parts], axis=1))
    return _finish(_join(columns, axis=0))


def _triples(record: Record) -> list[tuple[int, int, str]]:
    return [(item["subject"], item["object"], item["predicate"]) for item in record.get("relations", [])]


def _left_out(record: Record) -> str:
    count = len(_triples(record))
    return f"The first {MAX_TRIPLES} of {count:,} triples are drawn" if count > MAX_TRIPLES else ""


def _overlaps(first: Record, second: Record) -> np.ndarray:
    """[objects, objects]: the IoU of two objects that match in label and box, and zero for all others."""
    boxes = [np.array([item["box"] for item in record["objects"]]).reshape(-1, 4) for record in (first, second)]
    labels = [np.array([item["label"] for item in record["objects"]], str) for record in (first, second)]
    overlaps = iou(*boxes)
    return overlaps * ((overlaps >= MATCH_IOU) & (labels[0][:, None] == labels[1]))


def _hits(record: Record, truth: Record) -> np.ndarray:
    """[predicted, annotated] triples."""
    same, predicted, annotated = _overlaps(record, truth) > 0, _triples(record), _triples(truth)
    hits = [p == q and same[s, a] and same[o, b] for s, o, p in predicted for a, b, q in annotated]
    return np.array(hits, bool).reshape(len(predicted), len(annotated))


def _edges(record: Record, hits: np.ndarray | None) -> list[_Edge]:
    edges = []
    for row, (subject, target, predicate) in enumerate(_triples(record)[:MAX_TRIPLES]):
        hit = None if hits is None else bool(hits[row].any())
        edges.append(_Edge(subject, target, ("✓ " if hit else "") + _short(predicate), hit))
    return list(dict.fromkeys(edges))  # annotations often repeat a triple


def _cast(records: Sequence[Record]) -> list[dict[int, _Actor]]:
    """Each record's drawn objects. One that matches an earlier record's takes its name and colour."""
    known: Record = {"image": "", "objects": []}
    identities = []
    for record in records:
        drawn = sorted({end for triple in _triples(record)[:MAX_TRIPLES] for end in triple[:2]})
        overlaps = _overlaps(record, known)[drawn]
        identity = {}
        while overlaps.any():
            row, match = divmod(int(overlaps.argmax()), overlaps.shape[1])
            identity[drawn[row]] = match
            overlaps[row] = overlaps[:, match] = 0
        for index in sorted(set(drawn) - set(identity)):
            identity[index] = len(known["objects"])
            known["objects"].append(record["objects"][index])
        identities.append(identity)
    labels = [_short(item["label"]) for item in known["objects"]]
    totals = Counter(labels)
    names = [f"{text} {labels[:n].count(text) + 1}" if totals[text] > 1 else text for n, text in enumerate(labels)]
    return [
        {
            index: _Actor(names[number], _COLOURS[number % len(_COLOURS)], np.array(record["objects"][index]["box"]))
            for index, number in identity.items()
        }
        for record, identity in zip(records, identities, strict=True)
    ]


def _paint_photo(photo: Image.Image, record: Record, actors: dict[int, _Actor]) -> Image.Image:
    room = _PHOTO if max(photo.size) > _SMALL_PHOTO / 3 else np.full(2, _SMALL_PHOTO)
    size = np.maximum(np.array(photo.size) * (room / photo.size).min(), 1).round().astype(int)
    scale = np.tile(size / [record.get("width") or photo.width, record.get("height") or photo.height], 2)
    boxes = {index: clip(actor.box * scale, size) for index, actor in actors.items()}
    tags = np.empty((0, 4))
    for index, actor in actors.items():
        tags = np.vstack([tags, _free_place(_label_size(actor.name, _TAG), boxes[index], tags, size)])
    extent = np.vstack([size, tags[:, 2:]]).max(axis=0)
    canvas = Image.new("RGB", (int(extent[0]), int(extent[1])), "white")
    canvas.paste(photo.convert("RGB").resize((int(size[0]), int(size[1])), Image.Resampling.LANCZOS))
    pen = ImageDraw.Draw(canvas)
    for tag, (index, actor) in zip(tags, actors.items(), strict=True):
        pen.rectangle(boxes[index].tolist(), outline=actor.colour, width=_LINE + 2)
        centre = (tag[:2] + tag[2:]) / 2
        pen.line([*centre, *centre.clip(boxes[index][:2], boxes[index][2:])], actor.colour, _LINE)
    for tag, actor in zip(tags, actors.values(), strict=True):
        _paint_actor(pen, tag, actor, _TAG)
    return canvas


def _free_place(label: np.ndarray, box: np.ndarray, taken: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The place for a tag nearest to its box's corner. If the photo is full, that is below it."""
    wanted = (box[:2] - [0, label[1]]).clip(0, np.maximum(size - label, 0))
    xs = np.concatenate([[wanted[0], 0], taken[:, 2] + _LINE, taken[:, 0] - label[0] - _LINE])
    ys = np.concatenate([[wanted[1], box[3]], taken[:, 3] + _LINE, taken[:, 1] - label[1] - _LINE])
    corners = np.stack(np.meshgrid(xs[(xs >= 0) & (xs <= max(size[0] - label[0], 0))], ys[ys >= 0]), -1).reshape(-1, 2)
    places = np.hstack([corners, corners + label])
    places = places[~intersection(places[:, None], taken).any(axis=1)]
    return places[np.argmin(np.abs(places[:, :2] - wanted).sum(axis=1) + size.sum() * (places[:, 3] > size[1]))]


def _paint_graph(actors: dict[int, _Actor], edges: list[_Edge]) -> Image.Image:
    """The connected parts, one under another."""
    if not edges:
        return _paint_text("no relations", _TEXT, _EDGE)
    links = np.zeros((max(actors) + 1,) * 2, np.int64)
    for edge in edges:
        links[edge.subject, edge.target] += 1
    _, part_of = connected_components(links, directed=False)
    parts = []
    for part in dict.fromkeys(part_of[edge.subject] for edge in edges):
        members = np.flatnonzero(part_of == part)
        columns = _object_columns(links[np.ix_(members, members)]).tolist()
        nodes = {i: _Slot(2 * c, *_label_size(actors[i].name)) for i, c in zip(members.tolist(), columns, strict=True)}
        parts.append(_paint_part(actors, nodes, [edge for edge in edges if edge.subject in nodes]))
    return _join(parts, axis=1, gap=_SPACE // 3)


def _paint_part(actors: dict[int, _Actor], nodes: dict[int, _Slot], edges: list[_Edge]) -> Image.Image:
    routes = [_route(nodes[edge.subject], nodes[edge.target], edge.text) for edge in edges]
    canvas = Image.new("RGB", _lay_out(list(dict.fromkeys(slot for route in routes for slot in route))), "white")
    pen = ImageDraw.Draw(canvas)
    for edge, route in sorted(zip(edges, routes, strict=True), key=lambda item: bool(item[0].hit)):
        colour, ink = {None: (_EDGE, _INK), True: (_HIT, _HIT), False: (_MISS, _EDGE)}[edge.hit]
        points = _curve(route)
        back = np.sign(points[-2, 0] - points[-1, 0]) * 22
        pen.polygon((points[-1] + [[0, 0], [back, -10], [back, 10]]).ravel().tolist(), colour)
        points[-1, 0] += back
        pen.line(points.ravel().tolist(), colour, _LINE + 2 if edge.hit else _LINE - 1, joint="curve")
        label = next(slot.box for slot in route[1:] if slot.width)
        pen.rounded_rectangle(label.tolist(), _TEXT, "#e3f7ec" if edge.hit else "#f2f4f7", colour, _ZOOM)
        pen.text(((label[:2] + label[2:]) / 2).tolist(), edge.text, ink, _font(_TEXT), "mm")
    for index, node in nodes.items():
        _paint_actor(pen, node.box, actors[index])
    return canvas


def _object_columns(links: np.ndarray) -> np.ndarray:
    """A column for each object, such that edges are short and most point to the right. links: [objects, objects]."""
    choices = np.arange(_OBJECT_COLUMNS)
    spans = choices - choices[:, None]
    costs = np.abs(spans) + 3 * (spans < 0) + 7 * (spans == 0)
    links = links - np.diag(links.diagonal())
    attempts = np.random.default_rng(0).choice(choices, (200, len(links)))
    for node in np.tile(np.arange(len(links)), 5):
        attempts[:, node] = (costs[:, attempts] @ links[node] + costs.T[:, attempts] @ links[:, node]).argmin(axis=0)
    subjects, targets = np.nonzero(links)
    best = attempts[(costs[attempts[:, subjects], attempts[:, targets]] @ links[subjects, targets]).argmin()]
    return np.unique(best, return_inverse=True)[1]


def _route(subject: _Slot, target: _Slot, text: str) -> list[_Slot]:
    """An edge's slots from end to end. Between objects of one column, it turns round at its predicate."""
    step = 1 if target.column >= subject.column else -1
    passed = range(subject.column + step, target.column, step) or [subject.column + 1]
    route = [subject, *(_Slot(column) for column in passed), target]
    route[1].width, route[1].height = _label_size(text)
    for first, second in pairwise(route):
        first.neighbours.append(second)
        second.neighbours.append(first)
    return route


def _lay_out(slots: list[_Slot]) -> tuple[int, int]:
    """Give each slot its place, and return the size of the whole."""
    for slot in slots:  # room for the arrowheads
        slot.height = max(slot.height, 24 * max(Counter(other.column for other in slot.neighbours).values()))
    columns = _untangled(
        [[slot for slot in slots if slot.column == c] for c in range(max(s.column for s in slots) + 1)]
    )
    for column in (columns + columns[::-1]) * 20:
        heights = np.array([slot.height + _SPACE / 2.5 for slot in column])
        packed = heights.cumsum() - heights / 2
        wanted = np.array([_neighbours_y(slot) for slot in column])
        for slot, y in zip(column, packed + isotonic_regression(wanted - packed).x, strict=True):
            slot.y = y
    top, left = min(slot.box[1] for slot in slots), 0.0
    for column in columns:
        right = left + max(slot.width for slot in column)
        for slot in column:
            slot.sides = left, right
        rises = [abs(slot.y - other.y) for slot in column for other in slot.neighbours if other.column > slot.column]
        left = right + 1.3 * _SPACE + max(rises, default=0) / 5
    for slot in slots:
        slot.y -= top
    return int(right) + 2, int(max(slot.box[3] for slot in slots)) + 2


def _untangled(columns: list[list[_Slot]]) -> list[list[_Slot]]:
    """The order in each column with the fewest crossings that barycentre sweeps find from a few random starts."""
    rng = np.random.default_rng(0)
    found = []
    for _ in range(16):
        for column in columns:
            for slot in column:
                slot.y = rng.random()
        for side in (-1, 1) * 3:
            for column in columns[::-side]:
                if column[0].column % 2:
                    column.sort(key=lambda slot: (_neighbours_y(slot, side), _neighbours_y(slot, -side)))
                else:  # objects that tie would otherwise keep an order that crosses
                    column.sort(key=lambda slot: (_neighbours_y(slot, side), rng.random()))
                for place, slot in enumerate(column):
                    slot.y = (place + 0.5) / len(column)
            found.append((sum(map(_crossings, columns[:-1])), [list(column) for column in columns]))
    return min(found, key=lambda attempt: attempt[0])[1]


def _neighbours_y(slot: _Slot, side: int | None = None) -> float:
    ys = [other.y for other in slot.neighbours if side in (None, other.column - slot.column)]
    return sum(ys) / len(ys) if ys else slot.y


def _crossings(column: list[_Slot]) -> int:
    ends = np.array([(slot.y, other.y) for slot in column for other in slot.neighbours if other.column > slot.column])
    return int(((ends[:, 0] < ends[:, :1]) & (ends[:, 1] > ends[:, 1:])).sum())


def _curve(route: list[_Slot]) -> np.ndarray:
    """[points, 2]: level within each column, and bending only between them."""
    along = np.linspace(0, 1, 24)
    ease = along**2 * (3 - 2 * along)
    pieces: list[Any] = []
    for first, second in pairwise(route):
        right = int(second.column > first.column)
        start, end = _port(first, second), _port(second, first)
        xs = np.linspace(first.sides[right], second.sides[1 - right], len(along))
        if second is route[-1]:  # level under the arrowhead too
            xs += along * (-24 if right else 24)
        bend = np.column_stack([xs, start + (end - start) * ease])
        pieces += [[[first.box[2 * right], start]], bend, [[second.box[2 - 2 * right], end]]]
    return np.vstack(pieces)


def _port(slot: _Slot, neighbour: _Slot) -> float:
    """The height at which an edge meets a slot. The edges on one side are spread over it."""
    others = sorted((other for other in slot.neighbours if other.column == neighbour.column), key=lambda other: other.y)
    return slot.y + slot.height * ((others.index(neighbour) + 0.5) / len(others) - 0.5)


def _paint_actor(pen: ImageDraw.ImageDraw, box: np.ndarray, actor: _Actor, size: int = _TEXT) -> None:
    tint = tuple(round(0.25 * value + 0.75 * 255) for value in ImageColor.getrgb(actor.colour))
    pen.rounded_rectangle(box.tolist(), 12, tint, actor.colour, _LINE)
    pen.text(((box[:2] + box[2:]) / 2).tolist(), actor.name, _INK, _font(size), "mm")


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's font, which is the same on every machine."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)


def _short(text: str, longest: int = _LONGEST_LABEL) -> str:
    text = " ".join(text.split())
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def _label_size(text: str, size: int = _TEXT) -> np.ndarray:
    return np.ceil([_font(size).getlength(text) + 0.8 * size, 1.5 * size])


def _heading(title: str | None, note: str) -> list[Image.Image]:
    styles = (title, round(1.3 * _TEXT), _INK), (note, _TEXT, _EDGE)
    lines = [_paint_text(_short(text, 80), size, colour) for text, size, colour in styles if text]
    return [_join(lines, axis=1, gap=0)] if lines else []


def _paint_text(text: str, size: int, colour: str) -> Image.Image:
    canvas = Image.new("RGB", (int(_font(size).getlength(text)) + 2, round(1.3 * size)), "white")
    ImageDraw.Draw(canvas).text((0, 0), text, colour, _font(size))
    return canvas


def _join(parts: list[Image.Image], axis: int, gap: int = _SPACE, centred: bool = False) -> Image.Image:
    """Side by side on axis 0, one under another on axis 1."""
    sizes = np.array([part.size for part in parts])
    corners = (sizes.max(axis=0) - sizes) // 2 * centred
    steps = sizes[:, axis] + gap * (2 - axis)
    corners[:, axis] = steps.cumsum() - steps
    canvas = Image.new("RGB", (corners + sizes).max(axis=0).tolist(), "white")
    for part, corner in zip(parts, corners.tolist(), strict=True):
        canvas.paste(part, corner)
    return canvas


def _finish(figure: Image.Image) -> Image.Image:
    return ImageOps.expand(figure, _SPACE, "white").reduce(_ZOOM)
