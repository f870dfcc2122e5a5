"""From a few images' boxes and cached rows to the batch that the model takes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sgg.cache.features import Features
from sgg.structures import ragged
from sgg.trainer.interface.graph import Layout, Targets


@dataclass(frozen=True)
class Batch:
    layout: Layout
    labels: Tensor | None = None
    """[objects], where the task gives them."""
    roi: Tensor | None = None
    """[objects, ...] packed rows, as are `unions` and `scenes`."""
    unions: Tensor | None = None
    union_of: Tensor | None = None
    """[pairs]: rows of `unions`."""
    scenes: Tensor | None = None
    logits: Tensor | None = None
    """[objects, the detector's classes]."""
    class_boxes: Tensor | None = None
    targets: Targets | None = None

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        return _map(self, function)

    def to(self, device: torch.device) -> "Batch":
        return self.map(lambda tensor: tensor.to(device, non_blocking=True))

    def tensors(self) -> list[Tensor]:
        return list(_tensors(self))


def _map(value: Any, function: Callable[[Tensor], Tensor]) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{name: _map(inner, function) for name, inner in vars(value).items()})
    return function(value) if isinstance(value, Tensor) else value


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif is_dataclass(value):
        for inner in vars(value).values():
            yield from _tensors(inner)


def padded(rows: np.ndarray, count: int, fill: float = 0) -> Tensor:
    """The rows as a tensor, followed by as many rows of `fill` as make `count`."""
    if count == len(rows):
        return torch.from_numpy(np.require(rows, requirements=["C", "W"]))
    result = np.empty((count, *rows.shape[1:]), rows.dtype)
    result[: len(rows)], result[len(rows) :] = rows, fill
    return torch.from_numpy(result)


@dataclass(frozen=True)
class PaddedShape:
    """The rows of a batch, padding included."""

    objects: int
    pairs: int
    unions: int
    image_objects: int
    image_pairs: int

    def for_device(self, kind: str) -> "PaddedShape":
        if kind == "cuda":  # each shape is a CUDA graph, and padded rows cost a GPU little
            objects, pairs = _power_of_two(self.objects + 1, 256), _power_of_two(max(self.pairs, self.unions), 2048)
            in_image = _round_up(self.image_objects, 48), _power_of_two(self.image_pairs, 1024)
            return PaddedShape(objects, pairs, pairs, *in_image)
        # oneDNN compiles a kernel for each new shape and keeps it, so a little padding saves time and memory.
        rows = _round_up(self.objects + 1, 16), _round_up(self.pairs, 128), _round_up(self.unions, 128)
        return PaddedShape(*rows, self.image_objects, self.image_pairs)


def _round_up(count: int, multiple: int) -> int:
    multiple = max(multiple, _power_of_two(count) // 32)
    return -(-count // multiple) * multiple


def _power_of_two(count: int, least: int = 1) -> int:
    return 1 << (max(count, least) - 1).bit_length()


@dataclass(frozen=True)
class Candidates:
    """The boxes and ordered pairs of a few images, with their cached rows, before any sampling."""

    image_ids: np.ndarray
    sizes: np.ndarray
    """[images, 2]."""
    counts: np.ndarray
    """[images] boxes."""
    boxes: np.ndarray
    pairs: np.ndarray
    """[pairs, 2]: rows of `boxes`, in row-major order."""
    features: Features | None = None
    union_of: np.ndarray | None = None
    """[pairs]: rows of `features.union`."""
    scene_of: np.ndarray | None = None
    """[images]: likewise."""

    @classmethod
    def without_features(
        cls, ids: np.ndarray, sizes: np.ndarray, counts: np.ndarray, boxes: np.ndarray
    ) -> "Candidates":
        return cls(ids, sizes, counts, boxes, ragged.ordered_pairs(counts))

    @classmethod
    def of(
        cls, ids: np.ndarray, sizes: np.ndarray, boxes: np.ndarray, features: Features, rows: np.ndarray
    ) -> "Candidates":
        """Both directions of each cached pair. `rows` is [images, arrays]: each image's rows in `features`."""
        counts, union_counts, pair_counts = rows.astype(np.int64).T[:3]
        stored = features.pairs.reshape(-1, 3).astype(np.int64)
        image_of, scene_of = ragged.owners(pair_counts), ragged.offsets(union_counts)[:-1]
        pairs = stored[:, :2] + ragged.offsets(counts)[image_of, None]
        pairs, union_of = np.concatenate([pairs, pairs[:, ::-1]]), np.tile(stored[:, 2] + scene_of[image_of], 2)
        order = np.argsort(pairs[:, 0] * len(boxes) + pairs[:, 1])
        return cls(ids, sizes, counts, boxes, pairs[order], features, union_of[order], scene_of)

    def find(self, pairs: np.ndarray) -> np.ndarray:
        """The row of each of [n, 2] pairs, or -1."""
        if not len(self.pairs):
            return np.full(len(pairs), -1)
        own, wanted = (rows[:, 0] * len(self.boxes) + rows[:, 1] for rows in (self.pairs, pairs))
        rows = np.searchsorted(own, wanted).clip(max=len(own) - 1)
        return np.where(own[rows] == wanted, rows, -1)

    def batch(self, labels: np.ndarray | None, sampled: np.ndarray | None = None, pad: str | None = None) -> Batch:
        """The sampled rows of `pairs`, or all. `pad` is the kind of device to pad for."""
        rows = slice(None) if sampled is None else sampled
        pairs = self.pairs[rows]
        pair_offsets = np.searchsorted(pairs[:, 0], ragged.offsets(self.counts))
        used, union_of = np.unique([] if self.union_of is None else self.union_of[rows], return_inverse=True)
        in_image = max(1, int(self.counts.max())), int(np.diff(pair_offsets).max())
        shape = PaddedShape(len(self.boxes), len(pairs), len(used), *in_image)
        shape = shape.for_device(pad) if pad else shape
        layout = self._layout(pairs, pair_offsets, shape)
        given = None if labels is None else padded(labels.astype(np.int64), shape.objects)
        if (features := self.features) is None:
            return Batch(layout, given)
        return Batch(
            layout,
            given,
            roi=padded(features.roi, shape.objects),
            unions=padded(features.union[used], shape.unions),
            union_of=padded(union_of, shape.pairs),
            scenes=torch.from_numpy(features.union[self.scene_of]),
            logits=padded(features.logits, shape.objects) if len(features.logits) else None,
            class_boxes=padded(features.class_boxes, shape.objects) if len(features.class_boxes) else None,
        )

    def _layout(self, pairs: np.ndarray, pair_offsets: np.ndarray, shape: PaddedShape) -> Layout:
        """Padded objects are in no image, and padded pairs join the last of them to itself: neither reaches others."""
        image_of = ragged.owners(self.counts)
        right_to_left = np.lexsort((-(self.boxes[:, 0] + self.boxes[:, 2]), image_of))
        filled = np.arange(shape.image_objects) < self.counts[:, None]
        padded_rows, padded_index = np.zeros(filled.shape, np.int64), np.empty(len(self.boxes), np.int64)
        padded_rows[filled] = right_to_left
        padded_index[right_to_left] = np.flatnonzero(filled)
        return Layout(
            boxes=padded(self.boxes, shape.objects),
            sizes=padded(self.sizes[image_of].astype(np.float32), shape.objects, 1),
            image_of=padded(image_of, shape.objects),
            subjects=padded(pairs[:, 0], shape.pairs, shape.objects - 1),
            objects=padded(pairs[:, 1], shape.pairs, shape.objects - 1),
            image_ids=torch.tensor(self.image_ids, dtype=torch.long),
            padded_rows=torch.from_numpy(padded_rows),
            filled=torch.from_numpy(filled),
            padded_index=padded(padded_index, shape.objects),
            pair_offsets=torch.from_numpy(pair_offsets),
            most_pairs=shape.image_pairs,
        )
