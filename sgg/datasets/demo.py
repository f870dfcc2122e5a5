"""The demo dataset: small pictures of shapes, generated from a seed.

It is an instrument. How two boxes lie tells whether they are related, in which direction and in which family. Within
the appearance, between and scene families the predicate is drawn after the boxes and labels are fixed, so only the
pixels tell it, and a broken visual path shows as a family that stays at its majority guess.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from sgg.boxes import intersection
from sgg.console import progress
from sgg.outputs import replacing
from sgg.records import Record, write_records

FAMILIES: dict[str, tuple[str, ...]] = {
    "geometry": ("on", "in front of"),
    "classes": ("following", "copying"),
    "appearance": ("matching", "outshining", "admiring"),
    "between": ("tied to", "pointing at", "walled off from"),
    "scene": ("playing with", "dreaming of", "waving at"),
}
"""Predicates by what decides them, the most frequent first."""

SIZE = 128

_VERSION = 1  # in the files' names: raise it with any change to the pictures, or old ones are taken for finished
_SHARES = (0.5, 0.32, 0.18)  # of the predicates in a family that only pixels decide
_SIDES = (22, 34)
_CLEARANCE = 3  # pixels around a related pair that no other object enters
_MARGIN = 5  # pixels by which an unrelated pair misses every arrangement
_PLACES_TRIED = 64
_ZOOM = 4  # Pillow does not anti-alias, so pictures are painted larger and reduced


class _Arrangement(NamedTuple):
    """Where the object's centre lies from the subject's, in x and y: `touch` half-sums of their sides, plus pixels."""

    weight: float
    touch: tuple[int, int]
    low: tuple[int, int]
    high: tuple[int, int]


_ARRANGEMENTS = {
    "on": _Arrangement(0.24, (0, 1), (-3, -1), (3, 0)),
    "in front of": _Arrangement(0.03, (1, 0), (-11, -10), (-8, -7)),
    "classes": _Arrangement(0.12, (1, 1), (-5, -5), (-1, -1)),
    "appearance": _Arrangement(0.19, (1, 0), (1, -2), (3, 2)),
    "between": _Arrangement(0.23, (1, 0), (22, -2), (28, 2)),
    "scene": _Arrangement(0.19, (0, 1), (-3, 13), (3, 18)),
}
_WEIGHTS, _TOUCH, _LOW, _HIGH = map(np.array, zip(*_ARRANGEMENTS.values(), strict=True))


def _outline(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A polygon stretched to fill the unit square, so that its box is tight."""
    points = np.column_stack([x, y]).astype(float)
    return (points - points.min(axis=0)) / np.ptp(points, axis=0)


_TURN = np.linspace(0, 2 * np.pi, 60, endpoint=False)
_SIN, _COS = np.sin(_TURN), np.cos(_TURN)
_SPIKES = np.tile([1, 0.56], 5)
_HEART = 5 * np.cos(2 * _TURN) + 2 * np.cos(3 * _TURN) + np.cos(4 * _TURN) - 13 * _COS
_SHAPES = {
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
class _Picture:
    boxes: np.ndarray
    labels: list[str]
    striped: list[bool]
    predicates: list[str]
    """Predicate p joins objects 2p and 2p + 1. Further objects are in no relation."""
    sky: str


def generate(folder: Path, images: int, seed: int) -> Path:
    """Write whatever is missing of the pictures and their scenes file, which is returned. Pictures lie beside it."""
    pictures = f"v{_VERSION}-seed{seed}"
    scenes = folder / f"{pictures}-{images}.jsonl"
    names = [f"{pictures}/{number:06}.png" for number in range(images)]
    present = set(os.listdir(folder / pictures)) if (folder / pictures).is_dir() else set()  # noqa: PTH208 (faster)
    missing = {name for name in names if name.removeprefix(f"{pictures}/") not in present}
    if scenes.is_file() and not missing:
        return scenes

    def records() -> Iterator[Record]:
        with progress("Painting the demo", images) as advance:
            for number, name in enumerate(names):
                picture = _invent(np.random.default_rng([seed, number]))
                if name in missing:
                    with replacing(folder / name) as temporary:
                        _paint(picture).save(temporary)
                split = "train" if 100 * number < 70 * images else "val" if 100 * number < 85 * images else "test"
                yield _record(picture, name, split)
                advance(1)

    write_records(scenes, records())
    return scenes


def _record(picture: _Picture, name: str, split: str) -> Record:
    boxes = picture.boxes.tolist()
    return {
        "image": name,
        "split": split,
        "width": SIZE,
        "height": SIZE,
        "objects": [{"label": label, "box": box} for label, box in zip(picture.labels, boxes, strict=True)],
        "relations": [
            {"subject": 2 * pair, "predicate": predicate, "object": 2 * pair + 1}
            for pair, predicate in enumerate(picture.predicates)
        ],
    }


def _invent(rng: np.random.Generator) -> _Picture:
    pairs, loners = [(2, 0), (2, 1), (2, 2), (3, 0)][rng.choice(4, p=[0.15, 0.25, 0.1, 0.5])]
    boxes = None
    while boxes is None:
        arrangements = rng.choice(list(_ARRANGEMENTS), pairs, p=_WEIGHTS).tolist()
        groups = [_pair(rng, _ARRANGEMENTS[name]) for name in arrangements] + [_box(rng)[None] for _ in range(loners)]
        boxes = _place(rng, groups)
    labels = rng.choice(list(_SHAPES), len(boxes)).tolist()
    striped = (rng.random(len(boxes)) < 0.4).tolist()
    sky = str(rng.choice(FAMILIES["scene"], p=_SHARES))
    predicates = []
    for pair, arrangement in enumerate(arrangements):
        subject, target = 2 * pair, 2 * pair + 1
        if arrangement == "classes":
            predicate = "copying" if labels[subject] == labels[target] else "following"
        elif arrangement == "scene":
            predicate = sky
        elif arrangement in FAMILIES:
            predicate = str(rng.choice(FAMILIES[arrangement], p=_SHARES))
        else:
            predicate = arrangement
        if predicate == "matching":
            striped[target] = striped[subject]
        elif arrangement == "appearance":
            striped[subject], striped[target] = predicate == "outshining", predicate == "admiring"
        predicates.append(predicate)
    return _Picture(boxes, labels, striped, predicates, sky)


def _box(rng: np.random.Generator) -> np.ndarray:
    side = rng.integers(*_SIDES, endpoint=True)
    return np.array([0, 0, side, side])


def _pair(rng: np.random.Generator, arrangement: _Arrangement) -> np.ndarray:
    subject, target = _box(rng), _box(rng)
    shift = rng.integers(arrangement.low, arrangement.high, endpoint=True)
    corner = np.where(arrangement.touch, subject[2:], (subject[2:] - target[2:]) // 2) + shift
    return np.stack([subject, target + np.tile(corner, 2)])


def _place(rng: np.random.Generator, groups: list[np.ndarray]) -> np.ndarray | None:
    """Move each group of boxes to a free place where it seems related to no other, or give up."""
    placed = taken = np.empty((0, 4), np.int64)
    for group in groups:
        low, high = group[:, :2].min(axis=0), group[:, 2:].max(axis=0)
        moves = np.tile(rng.integers(2 - low, SIZE - 2 - high, (_PLACES_TRIED, 2), endpoint=True), 2)
        extents = np.concatenate([low, high]) + moves
        new = (group + moves[:, None])[:, :, None]
        crowded = intersection(extents[:, None], taken).any(axis=1)
        misleading = (_seem_related(new, placed) | _seem_related(placed, new)).any(axis=(1, 2))
        free = np.flatnonzero(~crowded & ~misleading)
        if not len(free):
            return None
        placed = np.vstack([placed, group + moves[free[0]]])
        taken = np.vstack([taken, extents[free[0]] + _CLEARANCE * np.array([-1, -1, 1, 1])])
    return placed


def _seem_related(subjects: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Whether boxes lie nearly as in some arrangement. The arguments broadcast."""
    apart = (targets[..., :2] + targets[..., 2:] - subjects[..., :2] - subjects[..., 2:]) / 2
    touching = (targets[..., 2:] - targets[..., :2] + subjects[..., 2:] - subjects[..., :2]) / 2
    shift = apart[..., None, :] - touching[..., None, :] * _TOUCH
    return ((shift >= _LOW - _MARGIN) & (shift <= _HIGH + _MARGIN)).all(axis=-1).any(axis=-1)


def _paint(picture: _Picture) -> Image.Image:
    sky = np.linspace(*_SKIES[picture.sky], SIZE * _ZOOM).astype(np.uint8)[:, None]
    canvas = Image.fromarray(sky).resize((SIZE * _ZOOM, SIZE * _ZOOM), Image.Resampling.NEAREST)
    boxes = picture.boxes * _ZOOM
    for pair, predicate in enumerate(picture.predicates):
        if predicate in FAMILIES["between"]:
            _paint_gap(ImageDraw.Draw(canvas), predicate, boxes[2 * pair], boxes[2 * pair + 1])
    for index in reversed(range(len(boxes))):  # a subject covers its object
        _paint_shape(canvas, picture.labels[index], picture.striped[index], boxes[index])
    return canvas.reduce(_ZOOM)


def _paint_shape(canvas: Image.Image, label: str, striped: bool, box: np.ndarray) -> None:
    colour, outline = _SHAPES[label]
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
