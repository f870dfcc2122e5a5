"""The demo dataset: small images of shapes, generated from a seed.

It is an instrument. How two boxes lie tells whether they are related, in which direction and in which family. Within
the appearance, between and scene families the predicate is drawn after the boxes and labels are fixed, so only the
pixels tell it, and a broken visual path shows as a family that stays at its majority guess.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sgg.console import progress
from sgg.datasets.demo.painting import BETWEEN, SHAPES, SIZE, DemoScene, paint
from sgg.files.atomic import replacing
from sgg.structures.boxes import intersection
from sgg.structures.records import Record, write_records

FAMILIES: dict[str, tuple[str, ...]] = {
    "geometry": ("on", "in front of"),
    "classes": ("following", "copying"),
    "appearance": ("matching", "outshining", "admiring"),
    "between": BETWEEN,
    "scene": ("playing with", "dreaming of", "waving at"),
}
"""Predicates by what decides them, the most frequent first."""


_VERSION = 1  # in the files' names: raise it with any change to the images, or old ones are taken for finished
_SHARES = (0.5, 0.32, 0.18)  # of the predicates in a family that only pixels decide
_SIDES = (22, 34)
_CLEARANCE = 3  # pixels around a related pair that no other object enters
_MARGIN = 5  # pixels by which an unrelated pair misses every arrangement
_PLACES_TRIED = 64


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


def generate(folder: Path, images: int, seed: int) -> Path:
    """Write whatever is missing of the images and their scenes file, which is returned. Images lie beside it."""
    subfolder = f"v{_VERSION}-seed{seed}"
    scenes = folder / f"{subfolder}-{images}.jsonl"
    names = [f"{subfolder}/{number:06}.png" for number in range(images)]
    present = set(os.listdir(folder / subfolder)) if (folder / subfolder).is_dir() else set()  # noqa: PTH208 (faster)
    missing = {name for name in names if name.removeprefix(f"{subfolder}/") not in present}
    if scenes.is_file() and not missing:
        return scenes

    def records() -> Iterator[Record]:
        with progress("Painting the demo", images) as advance:
            for number, name in enumerate(names):
                drawn = _invent(np.random.default_rng([seed, number]))
                if name in missing:
                    with replacing(folder / name) as temporary:
                        paint(drawn).save(temporary)
                split = "train" if 100 * number < 70 * images else "val" if 100 * number < 85 * images else "test"
                yield _record(drawn, name, split)
                advance(1)

    write_records(scenes, records())
    return scenes


def _record(drawn: DemoScene, name: str, split: str) -> Record:
    boxes = drawn.boxes.tolist()
    return {
        "image": name,
        "split": split,
        "width": SIZE,
        "height": SIZE,
        "objects": [{"label": label, "box": box} for label, box in zip(drawn.labels, boxes, strict=True)],
        "relations": [
            {"subject": 2 * pair, "predicate": predicate, "object": 2 * pair + 1}
            for pair, predicate in enumerate(drawn.predicates)
        ],
    }


def _invent(rng: np.random.Generator) -> DemoScene:
    pairs, loners = [(2, 0), (2, 1), (2, 2), (3, 0)][rng.choice(4, p=[0.15, 0.25, 0.1, 0.5])]
    boxes = None
    while boxes is None:
        arrangements = rng.choice(list(_ARRANGEMENTS), pairs, p=_WEIGHTS).tolist()
        groups = [_pair(rng, _ARRANGEMENTS[name]) for name in arrangements] + [_box(rng)[None] for _ in range(loners)]
        boxes = _place(rng, groups)
    labels = rng.choice(list(SHAPES), len(boxes)).tolist()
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
    return DemoScene(boxes, labels, striped, predicates, sky)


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
