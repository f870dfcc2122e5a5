"""What a head sees of a batch, besides its vectors. Objects and pairs of all images are packed into flat rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sgg.structures.boxes import MATCH_IOU
from sgg.trainer.layers.spatial import iou

IGNORED = -1
"""The target of a row that no loss may count: padding, or a relation that resampling dropped."""


@dataclass(frozen=True)
class Targets:
    labels: Tensor
    """[objects]: classes; 0 for a detection that matches no annotated box."""
    predicates: Tensor
    """[pairs]: 0 for an unrelated pair."""
    present: Tensor
    """[images, classes] float: which classes are annotated in each image."""
    step: Tensor
    """[]: optimiser steps so far."""

    def mean(self, pair_losses: Tensor) -> Tensor:
        """The mean over the pairs that count; 0 if there are none."""
        counts = self.predicates != IGNORED
        return (pair_losses * counts).sum() / counts.sum().clamp(min=1)


@dataclass(frozen=True)
class Layout:
    """Indices that the loader builds, so that the model never waits for the device."""

    boxes: Tensor
    """[objects, 4] in pixels."""
    sizes: Tensor
    """[objects, 2]: the width and height of each object's image."""
    image_of: Tensor
    """[objects]."""
    subjects: Tensor
    """[pairs]: rows of objects."""
    objects: Tensor
    """[pairs]."""
    slots: Tensor
    """[images, most objects]: each image's rows of objects, from right to left."""
    filled: Tensor
    """[images, most objects] bool: the slots that hold an object. They come first."""
    slot_of: Tensor
    """[objects]: positions in the flattened `slots`."""

    @property
    def real(self) -> Tensor:
        """[objects] bool: false for padding."""
        rows = torch.arange(len(self.boxes), device=self.boxes.device)
        return (self.packed(self.slots) == rows) & self.packed(self.filled)

    # index_select, because the backward pass of plain indexing is many times slower on a CPU.
    def at_subjects(self, rows: Tensor) -> Tensor:
        """[objects, ...] to [pairs, ...]."""
        return rows.index_select(0, self.subjects)

    def at_objects(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self.objects)

    def sum_at(self, ends: Tensor, rows: Tensor) -> Tensor:
        """[pairs, ...] to [objects, ...]: each object's sum over the pairs whose end (`subjects`, `objects`) it is."""
        return torch.zeros(len(self.boxes), *rows.shape[1:], device=rows.device).index_add_(0, ends, rows.float())

    def by_image(self, rows: Tensor) -> Tensor:
        """[objects, ...] to [images, most objects, ...]. Empty slots hold arbitrary rows."""
        return rows.index_select(0, self.slots.flatten()).unflatten(0, self.slots.shape)

    def packed(self, by_image: Tensor) -> Tensor:
        """The inverse of `by_image`."""
        return by_image.flatten(0, 1).index_select(0, self.slot_of)


@dataclass(frozen=True)
class Graph(Layout):
    probabilities: Tensor
    """[objects, classes]: the first-pass label probabilities; one-hot in PredCls."""
    labels: Tensor
    """[objects]: their best class."""
    scenes: Tensor | None
    """[images, features]: each whole image's cached feature; None with no photos."""
    class_boxes: Tensor | None
    """[objects, classes, 4], only when detections are evaluated."""
    targets: Targets | None
    """In training only."""

    def decide(self, logits: Tensor) -> Tensor:
        """[objects, classes] to labels: each box's best class, unless an overlapping detection has taken it."""
        if self.class_boxes is None:
            return logits[:, 1:].argmax(1) + 1
        probabilities = self.by_image(logits.float().softmax(1))
        return self.packed(assign_labels(probabilities, self.by_image(self.class_boxes), self.filled))


def assign_labels(probabilities: Tensor, class_boxes: Tensor, filled: Tensor) -> Tensor:
    """[images, slots, classes], [images, slots, classes, 4] and [images, slots] to [images, slots] labels.

    The most confident box takes its class, and bars it for the boxes that overlap it. No box is removed.
    """
    scores = probabilities.masked_fill(~filled[..., None], -1)
    scores[..., 0] = -1
    images = torch.arange(len(scores), device=scores.device)
    labels = torch.ones_like(filled, dtype=torch.long)
    for _ in range(scores.shape[1]):
        best, slot = scores.amax(2).max(1)
        label = scores[images, slot].argmax(1)
        labels[images, slot] = torch.where(best >= 0, label, labels[images, slot])
        boxes, column = class_boxes[images, :, label], scores[images, :, label]
        barred = iou(boxes, boxes[images, slot][:, None]) >= MATCH_IOU
        scores[images, :, label] = torch.where(barred, column.clamp(max=0), column)
        scores[images, slot] = -1
    return labels
