"""The two halves of a drawing: boxes on the image, and the graph in the same colours."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw
from scipy.sparse.csgraph import connected_components

from sgg.drawing.layout import Slot, curve, lay_out, object_columns, route_of
from sgg.drawing.style import EDGE, HIT, INK, LINE, MISS, SPACE, TAG, TEXT, ZOOM, join, label_size, paint_text, write
from sgg.structures.boxes import clip, intersection
from sgg.structures.records import Record

_IMAGE, _SMALL_IMAGE = np.array([1560, 1260]), 860


class Actor(NamedTuple):
    name: str
    colour: str
    box: np.ndarray


class Edge(NamedTuple):
    subject: int
    target: int
    text: str
    hit: bool | None
    """None where there is no annotation to judge it by."""


def paint_image(image: Image.Image, record: Record, actors: dict[int, Actor]) -> Image.Image:
    room = _IMAGE if max(image.size) > _SMALL_IMAGE / 3 else np.full(2, _SMALL_IMAGE)
    size = np.maximum(np.array(image.size) * (room / image.size).min(), 1).round().astype(int)
    scale = np.tile(size / [record.get("width") or image.width, record.get("height") or image.height], 2)
    boxes = {index: clip(actor.box * scale, size) for index, actor in actors.items()}
    tags = np.empty((0, 4))
    for index, actor in actors.items():
        tags = np.vstack([tags, _free_place(label_size(actor.name, TAG), boxes[index], tags, size)])
    extent = np.vstack([size, tags[:, 2:]]).max(axis=0)
    canvas = Image.new("RGB", (int(extent[0]), int(extent[1])), "white")
    canvas.paste(image.convert("RGB").resize((int(size[0]), int(size[1])), Image.Resampling.LANCZOS))
    pen = ImageDraw.Draw(canvas)
    for tag, (index, actor) in zip(tags, actors.items(), strict=True):
        pen.rectangle(boxes[index].tolist(), outline=actor.colour, width=LINE + 2)
        centre = (tag[:2] + tag[2:]) / 2
        pen.line([*centre, *centre.clip(boxes[index][:2], boxes[index][2:])], actor.colour, LINE)
    for tag, actor in zip(tags, actors.values(), strict=True):
        _paint_actor(pen, tag, actor, TAG)
    return canvas


def _free_place(label: np.ndarray, box: np.ndarray, taken: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The place for a tag nearest to its box's corner. If the image is full, that is below it."""
    wanted = (box[:2] - [0, label[1]]).clip(0, np.maximum(size - label, 0))
    xs = np.concatenate([[wanted[0], 0], taken[:, 2] + LINE, taken[:, 0] - label[0] - LINE])
    ys = np.concatenate([[wanted[1], box[3]], taken[:, 3] + LINE, taken[:, 1] - label[1] - LINE])
    corners = np.stack(np.meshgrid(xs[(xs >= 0) & (xs <= max(size[0] - label[0], 0))], ys[ys >= 0]), -1).reshape(-1, 2)
    places = np.hstack([corners, corners + label])
    places = places[~intersection(places[:, None], taken).any(axis=1)]
    return places[np.argmin(np.abs(places[:, :2] - wanted).sum(axis=1) + size.sum() * (places[:, 3] > size[1]))]


def paint_graph(actors: dict[int, Actor], edges: list[Edge]) -> Image.Image:
    """The connected parts, one under another."""
    if not edges:
        return paint_text("no relations", TEXT, EDGE)
    links = np.zeros((max(actors) + 1,) * 2, np.int64)
    for edge in edges:
        links[edge.subject, edge.target] += 1
    _, part_of = connected_components(links, directed=False)
    parts = []
    for part in dict.fromkeys(part_of[edge.subject] for edge in edges):
        members = np.flatnonzero(part_of == part)
        columns = object_columns(links[np.ix_(members, members)]).tolist()
        nodes = {i: Slot(2 * c, *label_size(actors[i].name)) for i, c in zip(members.tolist(), columns, strict=True)}
        parts.append(_paint_part(actors, nodes, [edge for edge in edges if edge.subject in nodes]))
    return join(parts, axis=1, gap=SPACE // 3)


def _paint_part(actors: dict[int, Actor], nodes: dict[int, Slot], edges: list[Edge]) -> Image.Image:
    routes = [route_of(nodes[edge.subject], nodes[edge.target], edge.text) for edge in edges]
    canvas = Image.new("RGB", lay_out(list(dict.fromkeys(slot for route in routes for slot in route))), "white")
    pen = ImageDraw.Draw(canvas)
    for edge, route in sorted(zip(edges, routes, strict=True), key=lambda item: bool(item[0].hit)):
        colour, ink = {None: (EDGE, INK), True: (HIT, HIT), False: (MISS, EDGE)}[edge.hit]
        points = curve(route)
        back = np.sign(points[-2, 0] - points[-1, 0]) * 22
        pen.polygon((points[-1] + [[0, 0], [back, -10], [back, 10]]).ravel().tolist(), colour)
        points[-1, 0] += back
        pen.line(points.ravel().tolist(), colour, LINE + 2 if edge.hit else LINE - 1, joint="curve")
        label = next(slot.box for slot in route[1:] if slot.width)
        pen.rounded_rectangle(label.tolist(), TEXT, "#e3f7ec" if edge.hit else "#f2f4f7", colour, ZOOM)
        write(pen, label, edge.text, ink, TEXT)
    for index, node in nodes.items():
        _paint_actor(pen, node.box, actors[index])
    return canvas


def _paint_actor(pen: ImageDraw.ImageDraw, box: np.ndarray, actor: Actor, size: int = TEXT) -> None:
    tint = tuple(round(0.25 * value + 0.75 * 255) for value in ImageColor.getrgb(actor.colour))
    pen.rounded_rectangle(box.tolist(), 12, tint, actor.colour, LINE)
    write(pen, box, actor.name, INK, size)
