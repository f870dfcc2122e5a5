"""What a head sees of a batch, besides its vectors. Objects and pairs of all images are packed into flat rows."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sgg.structures.boxes import MATCH_IOU, iou

IGNORED = -1
"""The target of a row that no loss may count: padding, or a relation that resampling dropped."""


@dataclass(frozen=True)
class Targets:
    labels: Tensor
    """[objects]: classes; 0 for a detection that matches no annotated box."""
    predicates: Tensor
    """[pairs]: one of the pair's predicates, drawn at random; 0 for an unrelated pair."""
    all_predicates: Tensor
    """[pairs, predicates] bool: every one of them, or only the background."""
    present: Tensor
    """[images, classes] float: which classes are annotated in each image."""
    step: Tensor
    """[]: optimiser steps so far."""
    weights: Tensor
    """[pairs]: how many pairs each stands for; 0 where its predicate is `IGNORED`."""

    def mean(self, pair_losses: Tensor) -> Tensor:
        """The weighted mean over the pairs that count; 0 if there are none."""
        return (pair_losses * self.weights).sum() / self.weights.sum().clamp(min=1)

    def related_mean(self, pair_losses: Tensor) -> Tensor:
        """The same over the related pairs alone."""
        return replace(self, weights=self.weights * (self.predicates > 0)).mean(pair_losses)

    def as_pair_losses(self, terms: Tensor) -> Tensor:
        """The [pairs] whose `mean` is the sum of these terms, for a loss that normalises itself."""
        return terms * self.weights.sum() / self.weights.clamp(min=1)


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
    image_ids: Tensor
    """[images]: each one's line in `data/scenes.jsonl`, from 0; -1 for an image from elsewhere."""
    padded_rows: Tensor
    """[images, most objects]: each image's rows of objects, from right to left."""
    filled: Tensor
    """[images, most objects] bool: the padding mask, true where there is an object. Those come first."""
    padded_index: Tensor
    """[objects]: positions in the flattened `padded_rows`."""
    pair_offsets: Tensor
    """[images + 1]: where each image's pairs start."""
    most_pairs: int

    @property
    def real(self) -> Tensor:
        """[objects] bool: false for padding."""
        rows = torch.arange(self.boxes.shape[0], device=self.boxes.device)
        return (self.packed(self.padded_rows) == rows) & self.packed(self.filled)

    # index_select, because the backward pass of plain indexing is many times slower on a CPU.
    def at_subjects(self, rows: Tensor) -> Tensor:
        """[objects, ...] to [pairs, ...]."""
        return rows.index_select(0, self.subjects)

    def at_objects(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self.objects)

    def sum_at(self, index: Tensor, rows: Tensor) -> Tensor:
        """[pairs, ...] to [objects, ...]: each object's sum over its pairs in `index`: `subjects` or `objects`."""
        return torch.zeros(self.boxes.shape[0], *rows.shape[1:], device=rows.device).index_add_(0, index, rows.float())

    def softmax_at(self, index: Tensor, scores: Tensor) -> Tensor:
        """[pairs, n] to the same: a softmax over each object's pairs in `index`."""
        scores = scores.float()
        largest = scores.new_full((self.boxes.shape[0], scores.shape[1]), -1e30)
        largest.scatter_reduce_(0, index[:, None].expand_as(scores), scores.detach(), "amax")
        weights = (scores - largest.index_select(0, index)).exp()
        return weights / self.sum_at(index, weights).clamp(min=1).index_select(0, index)

    def sum_by_image(self, rows: Tensor) -> Tensor:
        """[objects, ...] to [images, ...], without the padding."""
        rows = rows.float() * self.real.view(-1, *[1] * (rows.ndim - 1))
        return rows.new_zeros(self.filled.shape[0], *rows.shape[1:]).index_add_(0, self.image_of, rows)

    def by_image(self, rows: Tensor) -> Tensor:
        """[objects, ...] to [images, most objects, ...]. The padding holds arbitrary rows."""
        return rows.index_select(0, self.padded_rows.flatten()).unflatten(0, self.padded_rows.shape)

    def packed(self, by_image: Tensor) -> Tensor:
        """The inverse of `by_image`."""
        return by_image.flatten(0, 1).index_select(0, self.padded_index)

    def pair_matrices(self, values: Tensor) -> Tensor:
        """[pairs] to [images, most objects, most objects], by subject and object as in `by_image`; 0 with no pair."""
        images, most = self.filled.shape
        matrices = torch.zeros(images * most * most, device=values.device)
        return matrices.index_add_(0, self._cells, values.float()).view(images, most, most)

    def at_pairs(self, matrices: Tensor) -> Tensor:
        """The inverse of `pair_matrices`."""
        return matrices.flatten().index_select(0, self._cells)

    @property
    def _cells(self) -> Tensor:
        most = self.filled.shape[1]
        return self.at_subjects(self.padded_index) * most + self.at_objects(self.padded_index) % most

    @property
    def pairs_filled(self) -> Tensor:
        """[images, most pairs] bool: the padding mask of `pairs_by_image`."""
        return torch.arange(self.most_pairs, device=self.boxes.device) < self.pair_offsets.diff()[:, None]

    def pairs_by_image(self, rows: Tensor) -> Tensor:
        """[pairs, ...] to [images, most pairs, ...]. The padding holds arbitrary rows."""
        index = self.pair_offsets[:-1, None] + torch.arange(self.most_pairs, device=rows.device)
        return rows.index_select(0, index.flatten().clamp(max=rows.shape[0] - 1)).unflatten(0, index.shape)

    def packed_pairs(self, by_image: Tensor) -> Tensor:
        """The inverse of `pairs_by_image`."""
        images = self.at_subjects(self.image_of)
        places = torch.arange(images.shape[0], device=images.device) - self.pair_offsets[images]
        return by_image.flatten(0, 1).index_select(0, images * self.most_pairs + places.clamp(max=self.most_pairs - 1))


@dataclass(frozen=True)
class Graph(Layout):
    object_logits: Tensor | None
    """[objects, classes]: the object classifier's, before any context; None in PredCls."""
    probabilities: Tensor
    """[objects, classes]: their softmax, detached; one-hot in PredCls."""
    labels: Tensor
    """[objects]: their best class."""
    scenes: Tensor | None
    """[images, features]: each whole image's cached feature; None with no images."""
    class_boxes: Tensor | None
    """[objects, classes, 4], only when detections are evaluated."""
    targets: Targets | None
    """In training only."""
    factual: tuple[Tensor, Tensor] | None = None
    """In a counterfactual pass, the true object and pair vectors. A head chooses its own graph from these."""

    def decide(self, logits: Tensor) -> Tensor:
        """[objects, classes] to labels: each box's best class, unless an overlapping detection has taken it."""
        if self.class_boxes is None:
            return logits[:, 1:].argmax(1) + 1
        probabilities = self.by_image(logits.float().softmax(1))
        return self.packed(assign_labels(probabilities, self.by_image(self.class_boxes), self.filled))


def assign_labels(probabilities: Tensor, class_boxes: Tensor, filled: Tensor) -> Tensor:
    """[images, objects, classes], [images, objects, classes, 4] and [images, objects] to [images, objects] labels.

    SGDet's late assignment: the most confident box takes its class, and bars it for those that overlap it.
    """
    scores = probabilities.masked_fill(~filled[..., None], -1)
    scores[..., 0] = -1
    images = torch.arange(len(scores), device=scores.device)
    labels = torch.ones_like(filled, dtype=torch.long)
    for _ in range(scores.shape[1]):
        best, box = scores.amax(2).max(1)
        label = scores[images, box].argmax(1)
        labels[images, box] = torch.where(best >= 0, label, labels[images, box])
        boxes, column = class_boxes[images, :, label], scores[images, :, label]
        barred = iou(boxes, boxes[images, box][:, None]) >= MATCH_IOU
        scores[images, :, label] = torch.where(barred, column.clamp(max=0), column)
        scores[images, box] = -1
    return labels
