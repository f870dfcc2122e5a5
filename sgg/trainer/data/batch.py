"""One batch, as the loader hands it to the model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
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
    """[objects], in PredCls only."""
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
    if value is None or isinstance(value, Tensor):
        return value if value is None else function(value)
    return replace(value, **{name: _map(inner, function) for name, inner in vars(value).items()})


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif value is not None:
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
    slots: int

    def for_cpu(self) -> "PaddedShape":
        """oneDNN compiles a kernel for each new shape and keeps it, so a little padding saves time and memory."""
        return PaddedShape(
            _round_up(self.objects + 1, 16), _round_up(self.pairs, 128), _round_up(self.unions, 128), self.slots
        )

    def for_gpu(self) -> "PaddedShape":
        """Each shape is a CUDA graph, and padded rows cost a GPU little."""
        pairs = _power_of_two(max(self.pairs, self.unions, 2048))
        return PaddedShape(_power_of_two(max(self.objects + 1, 256)), pairs, pairs, _round_up(self.slots, 48))


def _round_up(count: int, multiple: int) -> int:
    multiple = max(multiple, _power_of_two(count) // 32)
    return -(-count // multiple) * multiple


def _power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def build_layout(
    boxes: np.ndarray, counts: np.ndarray, sizes: np.ndarray, pairs: np.ndarray, room: PaddedShape
) -> Layout:
    """Padded objects are in no slot, and padded pairs join the last of them to itself, so neither reaches the rest."""
    image_of = ragged.owners(counts)
    right_to_left = np.lexsort((-(boxes[:, 0] + boxes[:, 2]), image_of))
    filled = np.arange(room.slots) < counts[:, None]
    slots, slot_of = np.zeros(filled.shape, np.int64), np.empty(len(boxes), np.int64)
    slots[filled] = right_to_left
    slot_of[right_to_left] = np.flatnonzero(filled)
    return Layout(
        boxes=padded(boxes, room.objects),
        sizes=padded(sizes[image_of].astype(np.float32), room.objects, 1),
        image_of=padded(image_of, room.objects),
        subjects=padded(pairs[:, 0], room.pairs, room.objects - 1),
        objects=padded(pairs[:, 1], room.pairs, room.objects - 1),
        slots=torch.from_numpy(slots),
        filled=torch.from_numpy(filled),
        slot_of=padded(slot_of, room.objects),
    )


@dataclass(frozen=True)
class Candidates:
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
    def of(
        cls,
        sizes: np.ndarray,
        counts: np.ndarray,
        boxes: np.ndarray,
        features: Features,
        union_counts: np.ndarray,
        pair_counts: np.ndarray,
    ) -> "Candidates":
        """Both directions of each cached pair."""
        stored = features.pairs.reshape(-1, 3).astype(np.int64)
        image_of, scene_of = ragged.owners(pair_counts), ragged.offsets(union_counts)[:-1]
        ends = stored[:, :2] + ragged.offsets(counts)[image_of, None]
        pairs, union_of = np.concatenate([ends, ends[:, ::-1]]), np.tile(stored[:, 2] + scene_of[image_of], 2)
        order = np.argsort(pairs[:, 0] * len(boxes) + pairs[:, 1])
        return cls(sizes, counts, boxes, pairs[order], features, union_of[order], scene_of)

    @property
    def pair_counts(self) -> np.ndarray:
        """[images]."""
        return np.diff(np.searchsorted(self.pairs[:, 0], ragged.offsets(self.counts)))

    def find(self, pairs: np.ndarray) -> np.ndarray:
        """The row of each of [n, 2] pairs, or -1."""
        if not len(self.pairs):
            return np.full(len(pairs), -1)
        own, wanted = (ends[:, 0] * len(self.boxes) + ends[:, 1] for ends in (self.pairs, pairs))
        rows = np.searchsorted(own, wanted).clip(max=len(own) - 1)
        return np.where(own[rows] == wanted, rows, -1)

    def batch(self, labels: np.ndarray | None, chosen: np.ndarray | None = None, pad: str | None = None) -> Batch:
        """The chosen rows of `pairs`, or all. `labels` are given in PredCls; `pad` is the kind of device to pad for."""
        rows = slice(None) if chosen is None else chosen
        pairs = self.pairs[rows]
        used, union_of = np.unique([] if self.union_of is None else self.union_of[rows], return_inverse=True)
        room = PaddedShape(len(self.boxes), len(pairs), len(used), max(1, int(self.counts.max())))
        if pad:
            room = room.for_gpu() if pad == "cuda" else room.for_cpu()
        layout = build_layout(self.boxes, self.counts, self.sizes, pairs, room)
        given = None if labels is None else padded(labels.astype(np.int64), room.objects)
        if (features := self.features) is None:
            return Batch(layout, given)
        return Batch(
            layout,
            given,
            roi=padded(features.roi, room.objects),
            unions=padded(features.union[used], room.unions),
            union_of=padded(union_of, room.pairs),
            scenes=torch.from_numpy(features.union[self.scene_of]),
            logits=padded(features.logits, room.objects) if len(features.logits) else None,
            class_boxes=padded(features.class_boxes, room.objects) if len(features.class_boxes) else None,
        )
