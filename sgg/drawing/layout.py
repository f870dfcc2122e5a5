"""A graph in layers from left to right, with columns of objects and of predicates in turn.

An edge has a slot of its own in every column that it crosses, so no label ever covers another label or an edge.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from sgg.drawing.style import SPACE, label_size

_OBJECT_COLUMNS = 4


@dataclass(eq=False)
class Slot:
    """A place in a column, for an object, a predicate or a passing edge."""

    column: int
    width: float = 0
    height: float = 0
    neighbours: list["Slot"] = field(default_factory=list)
    y: float = 0
    sides: tuple[float, float] = (0, 0)
    """Where its column begins and ends."""

    @property
    def box(self) -> np.ndarray:
        centre, half = np.array([sum(self.sides) / 2, self.y]), np.array([self.width, self.height]) / 2
        return np.concatenate([centre - half, centre + half])


def object_columns(links: np.ndarray) -> np.ndarray:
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


def route_of(subject: Slot, target: Slot, text: str) -> list[Slot]:
    """An edge's slots from end to end. Between objects of one column, it turns round at its predicate."""
    step = 1 if target.column >= subject.column else -1
    passed = range(subject.column + step, target.column, step) or [subject.column + 1]
    route = [subject, *(Slot(column) for column in passed), target]
    route[1].width, route[1].height = label_size(text)
    for first, second in pairwise(route):
        first.neighbours.append(second)
        second.neighbours.append(first)
    return route


def lay_out(slots: list[Slot]) -> tuple[int, int]:
    """Give each slot its place, and return the size of the whole."""
    for slot in slots:  # room for the arrowheads
        slot.height = max(slot.height, 24 * max(Counter(other.column for other in slot.neighbours).values()))
    columns = _untangled(
        [[slot for slot in slots if slot.column == c] for c in range(max(s.column for s in slots) + 1)]
    )
    for column in (columns + columns[::-1]) * 20:
        heights = np.array([slot.height + SPACE / 2.5 for slot in column])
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
        left = right + 1.3 * SPACE + max(rises, default=0) / 5
    for slot in slots:
        slot.y -= top
    return int(right) + 2, int(max(slot.box[3] for slot in slots)) + 2


def _untangled(columns: list[list[Slot]]) -> list[list[Slot]]:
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


def _neighbours_y(slot: Slot, side: int | None = None) -> float:
    ys = [other.y for other in slot.neighbours if side in (None, other.column - slot.column)]
    return sum(ys) / len(ys) if ys else slot.y


def _crossings(column: list[Slot]) -> int:
    ends = np.array([(slot.y, other.y) for slot in column for other in slot.neighbours if other.column > slot.column])
    return int(((ends[:, 0] < ends[:, :1]) & (ends[:, 1] > ends[:, 1:])).sum())


def curve(route: list[Slot]) -> np.ndarray:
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


def _port(slot: Slot, neighbour: Slot) -> float:
    """The height at which an edge meets a slot. The edges on one side are spread over it."""
    others = sorted((other for other in slot.neighbours if other.column == neighbour.column), key=lambda other: other.y)
    return slot.y + slot.height * ((others.index(neighbour) + 0.5) / len(others) - 0.5)
