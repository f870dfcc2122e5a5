"""Box geometry. A box is [x1, y1, x2, y2] in the photo's pixels, and its width is x2 - x1."""

import numpy as np

MATCH_IOU = 0.5
"""Two boxes show the same object from this overlap on, in training and in every metric."""


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that boxes share. The arguments broadcast."""
    sides = np.maximum(np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2]), 0)
    return sides[..., 0] * sides[..., 1]


def paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """In float64. The arguments broadcast."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    shared = intersection(first, second)
    return shared / np.maximum(area(first) + area(second) - shared, 1e-12)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[n, 4] and [m, 4] to [n, m]."""
    return paired_iou(first[:, None], second[None])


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
    overlaps = iou(first, second)
    return overlaps * ((overlaps >= MATCH_IOU) & (first_labels[:, None] == second_labels))
