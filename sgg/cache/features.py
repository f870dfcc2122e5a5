"""What the cache holds for one set of boxes in one image."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from sgg.errors import UserError
from sgg.files.fingerprints import digest
from sgg.structures.scenes import BACKGROUND, Vocabulary, normal_name

Precision = Literal["float32", "bfloat16", "float16"]

_VG150_CLASSES = "67d46bc3bd1ef8e7bd7af37c48317903"
"""The digest of its 150 names, in the order that all its detectors share."""


class FeatureShape(BaseModel):
    """The widths of a store's rows, before their scales."""

    model_config = ConfigDict(frozen=True)

    roi: int
    channels: int
    grid: int
    logits: int = 0
    """The detector's classes and, first, the background; 0 without a detector."""
    class_boxes: bool = False
    """Whether the detector regresses a box for each class."""
    classes: tuple[str, ...] | None = None
    """The name of each logit, background included. None where the detector has none; see `for_dataset`."""

    @classmethod
    def pooled(cls, channels: int, grid: int, classes: tuple[str, ...] | None = None) -> "FeatureShape":
        """Of a network whose ROI features are pooled from its map, as unions are."""
        return cls(roi=grid**2 * channels, channels=channels, grid=grid, logits=len(classes or ()), classes=classes)

    @property
    def blank(self) -> bool:
        """Ready detections with no backbone have one channel of zeros."""
        return self.channels == 1

    @property
    def union(self) -> int:
        return self.grid * self.grid * self.channels

    def named(self, classes: Sequence[str | None]) -> "FeatureShape":
        """With the names of `extract.classes` for the detector's logits."""
        if len(classes) != self.logits - 1:
            raise UserError(
                f"extract.classes has {len(classes):,} names, but the detector has {self.logits - 1:,} classes "
                "besides the background"
            )
        return self.model_copy(update={"classes": (BACKGROUND, *(normal_name(name or "-") for name in classes))})

    def for_dataset(self, vocabulary: Vocabulary) -> "FeatureShape":
        """Unnamed logits have a known order only on VG150. Elsewhere `classes` is empty, and they match nothing."""
        placeholders = tuple(f"label_{number}" for number in range(self.logits - 1))  # as Transformers makes them up
        if not self.logits or (self.classes and self.classes[1:] != placeholders):
            return self
        known = self.logits == len(vocabulary.classes) and digest(vocabulary.classes[1:]) == _VG150_CLASSES
        return self.model_copy(update={"classes": None if known else ()})

    def by_name(self, vocabulary: Vocabulary) -> np.ndarray:
        """[logits]: the class that each is named as, or 0. With `classes` of None they are in the dataset's order."""
        if not self.classes:
            return np.arange(self.logits) * (self.classes is None and self.logits == len(vocabulary.classes))
        return np.array([0, *(vocabulary.class_ids.get(normal_name(name), 0) for name in self.classes[1:])])


class Features(NamedTuple):
    """Arrays of two dimensions. One that does not apply, or that was not read, has no rows."""

    roi: np.ndarray
    """[boxes, roi] as packed rows."""
    union: np.ndarray
    """[1 + distinct unions, grid * grid * channels] as packed rows, channels last. Row 0 is the whole image."""
    pairs: np.ndarray
    """[unordered pairs, 3] uint16 or uint32: boxes i < j, in ascending order, and their row of `union`."""
    logits: np.ndarray
    """[boxes, logits] float32."""
    detections: np.ndarray
    """[boxes, 5] float32: a detected box in the image's pixels, and its score; the best first."""
    class_boxes: np.ndarray
    """[boxes, logits * 4] float32: each class's box, for the detections of evaluation images."""


NO_ROWS = np.empty((0, 0), np.float32)
