"""Box geometry. A box is [x1, y1, x2, y2] in the image's pixels, and its width is x2 - x1.

Functions of `Boxes` take NumPy arrays and torch tensors alike, and their arguments broadcast.
"""

from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Boxes = TypeVar("Boxes", np.ndarray, "Tensor")

MATCH_IOU = 0.5
"""Two boxes show the same object from this overlap on, in training and in every metric."""


def area(boxes: Boxes) -> Boxes:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def overlap(first: Boxes, second: Boxes) -> Boxes:
    """[..., 2]: the shared width and height; negative where there is a gap."""
    return first[..., 2:].clip(max=second[..., 2:]) - first[..., :2].clip(min=second[..., :2])


def intersection(first: Boxes, second: Boxes) -> Boxes:
    sides = overlap(first, second).clip(min=0)
    return sides[..., 0] * sides[..., 1]


def iou(first: Boxes, second: Boxes) -> Boxes:
    shared = intersection(first, second)
    return shared / (area(first) + area(second) - shared).clip(min=1e-12)


def pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[n, 4] and [m, 4] to [n, m], in float64."""
    return iou(first.astype(np.float64)[:, None], second.astype(np.float64))


def union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The smallest boxes that hold both."""
    corners = np.minimum(first[..., :2], second[..., :2]), np.maximum(first[..., 2:], second[..., 2:])
    return np.concatenate(corners, axis=-1)


def clip(boxes: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Bring boxes inside images of `size` (width, height), at least a pixel wide and high. None is dropped."""
    low = np.clip(boxes[..., :2], 0, size - 1)
    return np.concatenate([low, np.clip(boxes[..., 2:], low + 1, size)], axis=-1).astype(boxes.dtype)


def matching_iou(
    first: np.ndarray, first_labels: np.ndarray, second: np.ndarray, second_labels: np.ndarray
) -> np.ndarray:
    """[n, m]: the IoU of two objects that match in class and box, and zero for all others."""
    overlaps = pairwise_iou(first, second)
    return overlaps * ((overlaps >= MATCH_IOU) & (first_labels[:, None] == second_labels))
