"""From a few images' boxes and cached rows to the batch that the model takes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from sgg.structures import ragged
from sgg.structures.scenes import Scenes
from sgg.structures.task import Task
from sgg.trainer.data.block import Block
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
        return self if self.layout.boxes.device == device else self.map(lambda own: own.to(device, non_blocking=True))

    def gather(self, block: Block | None) -> "Batch":
        """With the block's rows in place of their numbers. Both are on one device."""
        if block is None:
            return self
        rows = {
            "roi": self.roi,
            "unions": self.unions,
            "scenes": self.scenes,
            "logits": self.roi,
            "class_boxes": self.roi,
        }
        found = {
            name: values.index_select(0, cast(Tensor, index))
            for name, index in rows.items()
            if (values := block.tensors.get("union" if name in ("unions", "scenes") else name)) is not None
        }
        return replace(self, **found)  # type: ignore[arg-type]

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
        return torch.from_numpy(rows.copy())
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
    """The boxes and ordered pairs of some images, and where their cached rows are in a `Block`."""

    image_ids: np.ndarray
    sizes: np.ndarray
    """[images, 2]."""
    counts: np.ndarray
    """[images] boxes."""
    boxes: np.ndarray
    labels: np.ndarray | None
    """[boxes], where the task gives them."""
    pairs: np.ndarray
    """[pairs, 2]: rows of `boxes`, in row-major order."""
    roi_rows: np.ndarray | None = None
    """[boxes]: rows of the block's `roi`, `logits` and `class_boxes`."""
    union_rows: np.ndarray | None = None
    """[pairs]: rows of its `union`."""
    scene_rows: np.ndarray | None = None
    """[images]: likewise."""

    @classmethod
    def of(
        cls, image_ids: np.ndarray, scenes: Scenes, task: Task, block: Block | None, entries: np.ndarray
    ) -> "Candidates":
        """Both directions of each cached pair. `entries` are the block's for these scenes, annotated or detected."""
        labels = scenes.labels if task.gives_labels else None
        if block is None:
            counts = scenes.box_counts
            return cls(image_ids, scenes.sizes, counts, scenes.boxes, labels, ragged.ordered_pairs(counts))
        roi_rows, counts = block.rows("roi", entries)
        detections, detected = block.rows("detections", entries)
        boxes = np.empty((len(roi_rows), 4), np.float32)
        boxes[np.repeat(detected > 0, counts)] = block.detections[detections, :4]
        given = (detected == 0) & (counts > 0)
        boxes[np.repeat(given, counts)] = scenes.boxes[np.repeat(given, scenes.box_counts)]

        stored, pair_counts = block.rows("pairs", entries)
        scene_rows, shift = block.starts[entries, 1], np.repeat(ragged.offsets(counts)[:-1], pair_counts)
        first, second, unions = block.pairs.take(stored, 0).T.astype(np.int64, order="C")
        first, second, unions = first + shift, second + shift, unions + np.repeat(scene_rows, pair_counts)
        subjects, objects = np.concatenate([second, first]), np.concatenate([first, second])
        # Stored pairs ascend, so a stable sort by the subject alone is enough; in 16 bits it is a radix sort.
        order = np.argsort(subjects.astype(np.min_scalar_type(len(boxes))), kind="stable")
        pairs = np.stack([subjects[order], objects[order]], axis=1)
        return cls(
            image_ids, scenes.sizes, counts, boxes, labels, pairs, roi_rows, np.tile(unions, 2)[order], scene_rows
        )

    def part(self, images: slice, boxes: slice, pairs: np.ndarray) -> "Candidates":
        """Some consecutive images, with their boxes and these rows of `pairs`."""

        def own(values: Any, rows: Any) -> Any:
            return None if values is None else values[rows]

        by_image = self.image_ids[images], self.sizes[images], self.counts[images]
        cached = own(self.roi_rows, boxes), own(self.union_rows, pairs), own(self.scene_rows, images)
        return Candidates(
            *by_image, self.boxes[boxes], own(self.labels, boxes), self.pairs.take(pairs, 0) - boxes.start, *cached
        )

    def find(self, pairs: np.ndarray) -> np.ndarray:
        """The row of each of [n, 2] pairs, or -1."""
        if not len(self.pairs):
            return np.full(len(pairs), -1)
        own, wanted = (rows[:, 0] * len(self.boxes) + rows[:, 1] for rows in (self.pairs, pairs))
        rows = np.searchsorted(own, wanted).clip(max=len(own) - 1)
        return np.where(own[rows] == wanted, rows, -1)

    def batch(self, pad: str | None = None) -> Batch:
        """With row numbers in place of the features, until `Batch.gather`. `pad` is the kind of device to pad for."""
        pair_offsets = np.searchsorted(self.pairs[:, 0], ragged.offsets(self.counts))
        unions, union_of = np.unique([] if self.union_rows is None else self.union_rows, return_inverse=True)
        in_image = max(1, int(self.counts.max())), int(np.diff(pair_offsets).max())
        shape = PaddedShape(len(self.boxes), len(self.pairs), len(unions), *in_image)
        shape = shape.for_device(pad) if pad else shape
        layout = self._layout(self.pairs, pair_offsets, shape)
        labels = None if self.labels is None else padded(self.labels.astype(np.int64), shape.objects)
        if self.roi_rows is None:
            return Batch(layout, labels)
        rows = padded(self.roi_rows, shape.objects), padded(unions, shape.unions), padded(union_of, shape.pairs)
        return Batch(layout, labels, *rows, torch.from_numpy(self.scene_rows))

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
            image_ids=torch.from_numpy(self.image_ids.astype(np.int64)),
            padded_rows=torch.from_numpy(padded_rows),
            filled=torch.from_numpy(filled),
            padded_index=padded(padded_index, shape.objects),
            pair_offsets=torch.from_numpy(pair_offsets),
            most_pairs=shape.image_pairs,
        )
