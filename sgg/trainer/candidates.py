"""The boxes and ordered pairs of a few images, with their cached rows, before any sampling."""

from dataclasses import dataclass

import numpy as np
import torch

from sgg import ragged
from sgg.cache.features import Features
from sgg.trainer.batch import Batch, Room, build_layout, padded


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
        room = Room(len(self.boxes), len(pairs), len(used), max(1, int(self.counts.max())))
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
