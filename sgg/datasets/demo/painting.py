"""Painting the demo's images."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from PIL import Image, ImageChops, ImageDraw

SIZE = 128
BETWEEN = ("tied to", "pointing at", "walled off from")
"""The predicates that show as a thing between the two objects."""
_ZOOM = 4  # Pillow does not anti-alias, so images are painted larger and reduced


def _outline(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A polygon stretched to fill the unit square, so that its box is tight."""
    points = np.column_stack([x, y]).astype(float)
    return (points - points.min(axis=0)) / np.ptp(points, axis=0)


_TURN = np.linspace(0, 2 * np.pi, 60, endpoint=False)
_SIN, _COS = np.sin(_TURN), np.cos(_TURN)
_SPIKES = np.tile([1, 0.56], 5)
_HEART = 5 * np.cos(2 * _TURN) + 2 * np.cos(3 * _TURN) + np.cos(4 * _TURN) - 13 * _COS
SHAPES = {
    "ball": ("#2f8fe8", _outline(_SIN, _COS)),
    "box": ("#f28522", _outline(np.array([0, 1, 1, 0]), np.array([0, 0, 1, 1]))),
    "heart": ("#ea3f5e", _outline(_SIN**3, _HEART)),
    "kite": ("#a465e0", _outline(np.array([1, 2, 1, 0]), np.array([0, 2, 5, 2]))),
    "star": ("#fbc916", _outline(_SPIKES * _SIN[::6], -_SPIKES * _COS[::6])),
    "tent": ("#2db56b", _outline(np.array([0, 1, 2]), np.array([1, 0, 1]))),
}
_SKIES = {  # day, night and sunset, from top to bottom
    "playing with": ((196, 228, 250), (238, 248, 236)),
    "dreaming of": ((44, 54, 104), (84, 94, 150)),
    "waving at": ((250, 190, 196), (255, 228, 176)),
}
_INK = "#23263a"


@dataclass(frozen=True)
class DemoScene:
    boxes: np.ndarray
    labels: list[str]
    striped: list[bool]
    predicates: list[str]
    """Predicate p joins objects 2p and 2p + 1. Further objects are in no relation."""
    sky: str


def paint(scene: DemoScene) -> Image.Image:
    sky = np.linspace(*_SKIES[scene.sky], SIZE * _ZOOM).astype(np.uint8)[:, None]
    canvas = Image.fromarray(sky).resize((SIZE * _ZOOM, SIZE * _ZOOM), Image.Resampling.NEAREST)
    boxes = scene.boxes * _ZOOM
    for pair, predicate in enumerate(scene.predicates):
        if predicate in BETWEEN:
            _paint_gap(ImageDraw.Draw(canvas), predicate, boxes[2 * pair], boxes[2 * pair + 1])
    for index in reversed(range(len(boxes))):  # a subject covers its object
        _paint_shape(canvas, scene.labels[index], scene.striped[index], boxes[index])
    return canvas.reduce(_ZOOM)


def _paint_shape(canvas: Image.Image, label: str, striped: bool, box: np.ndarray) -> None:
    colour, outline = SHAPES[label]
    side = int(box[2] - box[0])
    points = (outline * (side - _ZOOM) + _ZOOM / 2).tolist()
    mask = Image.new("L", (side, side))
    ImageDraw.Draw(mask).polygon(points, fill=255)
    tile = Image.new("RGB", mask.size, colour)
    pen = ImageDraw.Draw(tile)
    if striped:
        for top in range(_ZOOM, side, 6 * _ZOOM):
            pen.rectangle([0, top, side, top + 2.6 * _ZOOM], fill="white")
    edge = Image.new("L", mask.size)
    ImageDraw.Draw(edge).line(points + points[:2], fill=255, width=_ZOOM + 1, joint="curve")
    tile.paste(_INK, mask=edge)
    canvas.paste(tile, (int(box[0]), int(box[1])), ImageChops.lighter(mask, edge))


def _paint_gap(pen: ImageDraw.ImageDraw, predicate: str, subject: np.ndarray, target: np.ndarray) -> None:
    """A rope, an arrow or a wall, which stays out of both boxes."""
    centre = np.array([subject[2] + target[0], (subject[1] + subject[3] + target[1] + target[3]) / 2]) / 2
    reach = (target[0] - subject[2]) / 2 / _ZOOM - 1

    def at(*points: tuple[float, float]) -> list[float]:
        return (centre + np.array(points) * _ZOOM).ravel().tolist()

    if predicate == "tied to":
        for x in np.linspace(2.5 - reach, reach - 2.5, 5):
            sag = 3 - 4 * (x / reach) ** 2
            pen.ellipse(at((x - 2.7, sag - 2.4), (x + 2.7, sag + 2.4)), "#d9b382", _INK, _ZOOM - 1)
    elif predicate == "pointing at":
        upper = [(1 - reach, -2.5), (reach - 10, -2.5), (reach - 10, -8)]
        pen.polygon(at(*upper, (reach, 0), *[(x, -y) for x, y in reversed(upper)]), "#19c3c9", _INK, _ZOOM)
    else:
        for row, top in enumerate(range(-12, 12, 4)):
            joints = (-6, 0, 6) if row % 2 else (-6, -3, 3, 6)
            for left, right in pairwise(joints):
                pen.rectangle(at((left, top), (right, top + 4)), "#b5482f", "#f4e3d3", _ZOOM // 2)
