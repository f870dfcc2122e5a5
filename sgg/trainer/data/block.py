"""Cached rows as tensors on any device, from which batches are gathered.

Where a run's features fit, one block holds them all. Where they do not, each few steps read a block of their own.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sgg.cache.features import Features
from sgg.cache.reader import Reader
from sgg.structures import ragged

_ON_DEVICE = ("roi", "union", "logits", "class_boxes")
_BYTES_AT_ONCE = 2**25


@dataclass(frozen=True)
class Block:
    """Its entries are those of one or more readers, one after the other. Row numbers count over all of them."""

    counts: np.ndarray
    """[entries, arrays]: rows in each array of `Features`."""
    starts: np.ndarray
    """[entries + 1, arrays]."""
    pairs: np.ndarray
    """As in `Features`, as is `detections`. Sampling reads these two, so they stay on the host."""
    detections: np.ndarray
    tensors: dict[str, Tensor]
    """The other arrays that have rows."""

    @classmethod
    def of(cls, features: Features, counts: np.ndarray) -> "Block":
        tensors = {name: torch.from_numpy(rows) for name in _ON_DEVICE if len(rows := getattr(features, name))}
        return cls(counts, _starts(counts), features.pairs.reshape(-1, 3), features.detections.reshape(-1, 5), tensors)

    @classmethod
    def read(
        cls, readers: Sequence[Reader], images: np.ndarray, names: Collection[str], device: torch.device
    ) -> "Block":
        """A piece at a time, so that the host never holds much of a block that is for another device."""
        counts = np.concatenate([reader.index.counts[images] for reader in readers]) * np.isin(
            Features._fields, [*names]
        )
        starts, entry = _starts(counts), 0
        arrays: dict[str, Tensor] = {}
        for reader in readers:
            pieces = np.cumsum(reader.sizes(images, names)) // _BYTES_AT_ONCE
            for piece in np.split(images, np.flatnonzero(np.diff(pieces)) + 1):
                for column, (name, rows) in enumerate(reader.read(piece, names)._asdict().items()):
                    own, place = torch.from_numpy(rows), device if name in _ON_DEVICE else "cpu"
                    if len(rows) and len(rows) == starts[-1, column]:
                        arrays[name] = own.to(place)
                    elif len(rows):
                        if name not in arrays:
                            arrays[name] = own.new_empty(starts[-1, column], rows.shape[1], device=place)
                        arrays[name][starts[entry, column] :][: len(rows)] = own
                entry += len(piece)
        pairs, detections = (arrays.pop(name, torch.empty(0)).numpy() for name in ("pairs", "detections"))
        return cls(counts, starts, pairs.reshape(-1, 3), detections.reshape(-1, 5), arrays)

    def rows(self, name: str, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These entries' rows of one array, and how many each has."""
        return ragged.rows_of(self.starts[:, Features._fields.index(name)], entries)

    def to(self, device: torch.device) -> "Block":
        return replace(self, tensors={name: rows.to(device) for name, rows in self.tensors.items()})


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.pad(np.cumsum(counts, 0, dtype=np.int64), ((1, 0), (0, 0)))
