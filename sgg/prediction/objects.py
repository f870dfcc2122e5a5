"""The objects that a caller gives with an image: checked boxes, and their labels and scores where there are any."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sgg.errors import MAX_BOXES, UserError, suggestion
from sgg.structures.box_check import CORNERS, check_boxes
from sgg.structures.boxes import clip
from sgg.structures.records import Record
from sgg.structures.scenes import normal_name


class Objects(NamedTuple):
    """Lists, arrays or tensors."""

    boxes: Any
    """[n, 4]: x1, y1, x2 and y2 in pixels."""
    labels: Any = None
    """[n] names."""
    scores: Any = None

    @classmethod
    def of_scene(cls, scene: Record, labelled: bool) -> "Objects":
        objects = scene["objects"]
        boxes = [own["box"] for own in objects]
        if not labelled:
            return cls(boxes)
        return cls(boxes, [own["label"] for own in objects], [own.get("score", 1) for own in objects])

    def checked(self, image: str, size: tuple[int, int], class_ids: Mapping[str, int], vetted: bool) -> "Objects":
        """As arrays, with the boxes clipped, numbers for the labels, and a score for each.

        `vetted` boxes have passed the check of their layout together with the rest of their file.
        """
        boxes = _array(self.boxes)
        if boxes.size and (boxes.ndim != 2 or boxes.shape[1] != 4 or len(boxes) > MAX_BOXES):
            raise UserError(f"{image}: its boxes have the shape {list(boxes.shape)}; give [n, 4], at most {MAX_BOXES}")
        boxes = boxes.reshape(-1, 4)
        if not np.isfinite(boxes).all():
            raise UserError(f"{image}: its boxes are not finite; give {CORNERS} in pixels")
        if not vetted:
            check_boxes(boxes, np.array(size), image, slips=False)
        scores = np.ones(len(boxes), np.float32) if self.scores is None else _array(self.scores)
        if scores.shape != (len(boxes),) or not ((scores >= 0) & (scores <= 1)).all():
            raise UserError(f"{image}: give a score from 0 to 1 for each of its {len(boxes)} boxes")
        labels = None
        if self.labels is not None:
            if len(self.labels) != len(boxes) or not all(isinstance(label, str) for label in self.labels):
                raise UserError(f"{image}: give a class's name for each of its {len(boxes)} boxes")
            if unknown := [str(label) for label in self.labels if normal_name(label) not in class_ids]:
                hint = suggestion(unknown[0], class_ids)
                raise UserError(f"{image}: the run does not know the class {unknown[0]!r}; {hint:.200}")
            labels = np.array([class_ids[normal_name(label)] for label in self.labels], np.int32)
        return Objects(clip(boxes, np.array(size, np.float32)), labels, scores)


def _array(values: Any) -> np.ndarray:
    return np.array(values.tolist() if hasattr(values, "tolist") else values, np.float32)
