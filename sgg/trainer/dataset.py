"""`CachedDataset`: the cache for a user's own training loop."""

from collections.abc import Sequence
from functools import cached_property
from os import getpid
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from typing import Any
from weakref import finalize

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from sgg.cache.features import Features
from sgg.cache.index import Index, load_index
from sgg.cache.reader import Reader
from sgg.cache.rows import unpack
from sgg.console import progress
from sgg.datasets.prepared import load_prepared
from sgg.errors import UserError, suggestion
from sgg.structures import ragged
from sgg.structures.scenes import SPLITS, Split
from sgg.workspace import Workspace

_ARRAYS = ("roi", "union", "pairs", "logits")
_IMAGES_AT_ONCE = 256

Sample = dict[str, Tensor]


class CachedDataset(Dataset[Sample]):
    """One split's images, each with its annotations and the cached features of its annotated boxes.

    The store's reader cannot run in a forked process, as a `DataLoader`'s workers are. So the split's packed rows are
    copied once to temporary files, which every process maps.
    """

    def __init__(self, workspace: Workspace | str | Path, split: Split = "train") -> None:
        if split not in SPLITS:
            raise UserError(f"there is no split {split!r}; {suggestion(split, SPLITS)}")
        workspace = workspace if isinstance(workspace, Workspace) else Workspace.open(workspace)
        prepared = load_prepared(workspace)
        self.image_ids = prepared.scenes.images(split)
        self.scenes = prepared.scenes.take(self.image_ids)
        self.classes, self.predicates = self.scenes.vocabulary.classes, self.scenes.vocabulary.predicates
        index = load_index(workspace, prepared) if workspace.settings.extract.has_features else None
        self.features = index.info.shape if index else None
        self._layouts: dict[str, tuple[np.ndarray, np.dtype, int]] = {}
        self._folder = Path(mkdtemp(prefix="sgg-dataset-"))
        finalize(self, _remove, self._folder, getpid())
        if index:
            self._copy(index)

    def _copy(self, index: Index) -> None:
        reader, images = Reader(index), self.image_ids
        with progress("Reading", len(images), keep=False) as advance:
            for start in range(0, len(images), _IMAGES_AT_ONCE):
                features = reader.read(piece := images[start : start + _IMAGES_AT_ONCE], _ARRAYS)
                for name, rows in zip(Features._fields, features, strict=True):
                    if len(rows):
                        if name not in self._layouts:
                            self._layouts[name] = ragged.offsets(reader.counts(images, name)), rows.dtype, rows.shape[1]
                        with (self._folder / name).open("ab") as file:
                            file.write(rows.data)
                advance(len(piece))

    @cached_property
    def _mapped(self) -> dict[str, np.ndarray]:
        return {
            name: np.asarray(np.memmap(self._folder / name, dtype, "r")).reshape(-1, width)
            for name, (_, dtype, width) in self._layouts.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker maps the files itself."""
        return {name: value for name, value in vars(self).items() if name != "_mapped"}

    def _rows(self, name: str, position: int, width: int) -> Tensor:
        if name not in self._layouts:
            return torch.empty(0, width)
        offsets = self._layouts[name][0]
        rows = torch.from_numpy(self._mapped[name][offsets[position] : offsets[position + 1]].copy())
        return unpack(rows) if name in ("roi", "union") else rows

    def __len__(self) -> int:
        return len(self.image_ids)

    def __getitem__(self, position: int) -> Sample:
        scene = self.scenes[position := range(len(self))[position]]
        sample = {
            "image_id": torch.tensor(self.image_ids[position]),
            "size": torch.tensor(scene.size),
            "boxes": torch.tensor(scene.boxes),
            "labels": torch.tensor(scene.labels, dtype=torch.long),
            "relations": torch.tensor(scene.relations, dtype=torch.long),
        }
        if self.features is None:
            return sample | {"pairs": torch.from_numpy(ragged.ordered_pairs(np.array([len(scene.boxes)])))}
        unions, stored = self._rows("union", position, self.features.union), self._rows("pairs", position, 3).numpy()
        first, second, rows = stored.astype(np.int64).T
        union_of = np.full((len(scene.boxes), len(scene.boxes)), -1)
        union_of[first, second] = union_of[second, first] = rows - 1
        sample["pairs"], sample["union_of"] = map(
            torch.from_numpy, (np.argwhere(union_of >= 0), union_of[union_of >= 0])
        )
        sample |= {"roi": self._rows("roi", position, self.features.roi), "scene": unions[0], "unions": unions[1:]}
        return sample | (
            {"logits": self._rows("logits", position, self.features.logits)} if self.features.logits else {}
        )

    @staticmethod
    def collate(samples: Sequence[Sample]) -> Sample:
        """All images' rows one after the other. Row numbers then count over the batch, and `image_of` is added."""
        batch = {
            name: (torch.stack if name in ("image_id", "size", "scene") else torch.cat)([own[name] for own in samples])
            for name in samples[0]
        }

        def counts(name: str) -> Tensor:
            return torch.tensor([len(own[name]) for own in samples])

        def shift(target: str, name: str) -> Tensor:
            return (counts(target).cumsum(0) - counts(target)).repeat_interleave(counts(name))

        batch["image_of"] = torch.arange(len(samples)).repeat_interleave(counts("boxes"))
        for name in ("pairs", "relations"):
            batch[name][:, :2] += shift("boxes", name)[:, None]
        if "union_of" in batch:
            batch["union_of"] += shift("unions", "union_of")
        return batch


def _remove(folder: Path, owner: int) -> None:
    if getpid() == owner:  # a forked worker has a copy of the finalizer
        rmtree(folder, ignore_errors=True)
