"""Batches from the cache, built ahead on a thread."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from sgg.cache.index import Index
from sgg.cache.reader import Reader
from sgg.settings.sections import TrainSettings
from sgg.structures import ragged
from sgg.structures.scenes import Scenes
from sgg.trainer.data.batch import Batch, Candidates, padded
from sgg.trainer.data.sampling import Matches, one_relation_a_pair, sample_pairs
from sgg.trainer.data.schedule import Schedule
from sgg.trainer.interface.graph import IGNORED, Targets

Item = TypeVar("Item")
Built = TypeVar("Built")

_EVALUATION_PAIRS = 16_384
"""An evaluation batch ends at this many pairs, which bounds its memory."""


def prefetched(build: Callable[[Item], Built], items: Iterable[Item], ahead: int = 4) -> Iterator[Built]:
    """`map`, a few items ahead. Threads, because tensorstore does not survive a fork."""
    with ThreadPoolExecutor(1) as pool:
        pending: deque[Future[Built]] = deque()
        for item in items:
            pending.append(pool.submit(build, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class Unlabelled(NamedTuple):
    """A batch with all pairs of its images, and no targets."""

    images: np.ndarray
    candidates: Candidates
    batch: Batch


class Loader:
    def __init__(self, scenes: Scenes, index: Index | None, settings: TrainSettings, detected: bool) -> None:
        self.scenes, self.settings, self.detected = scenes, settings, detected
        self.reader = Reader(index) if index else None
        self._arrays = {"roi", "union", "pairs"}
        if settings.task != "predcls":
            self._arrays |= {"logits", "detections", "class_boxes"}

    def candidates(self, images: np.ndarray, scenes: Scenes) -> Candidates:
        """`scenes` are those images."""
        counts = scenes.box_counts
        if self.reader is None:
            return Candidates(scenes.sizes, counts, scenes.boxes, ragged.ordered_pairs(counts))
        features = self.reader.read(images, self._arrays)
        boxes = features.detections.reshape(-1, 5)[:, :4] if self.detected else scenes.boxes
        counts, unions, pairs = (self.reader.counts(images, name) for name in ("roi", "union", "pairs"))
        return Candidates.of(scenes.sizes, counts, boxes, features, unions, pairs)

    def _given_labels(self, scenes: Scenes) -> np.ndarray | None:
        return scenes.labels if self.settings.task == "predcls" else None

    def training_batch(self, schedule: Schedule, step: int, pad: str | None = None) -> Batch:
        """The same batch for the same step, wherever training was resumed."""
        images, rng = schedule.images_at(step), schedule.generator(step)
        scenes = self.scenes.take(images)
        found = self.candidates(images, scenes)
        matches = Matches.of_detections(scenes, found) if self.detected else Matches.identity(scenes)
        relations = one_relation_a_pair(scenes, rng)
        predicates = schedule.targets(images, scenes.relations[:, 2], rng)[relations]
        chosen, targets = sample_pairs(found, matches, scenes.relation_pairs[relations], predicates, self.settings, rng)
        batch = found.batch(self._given_labels(scenes), chosen, pad)
        present = np.zeros((len(images), len(scenes.vocabulary.classes)), np.float32)
        present[scenes.box_images, scenes.labels] = 1
        return replace(
            batch,
            targets=Targets(
                labels=padded(matches.labels.astype(np.int64), len(batch.layout.boxes), IGNORED),
                predicates=padded(targets, len(batch.layout.subjects), IGNORED),
                present=torch.from_numpy(present),
                step=torch.tensor(step),
            ),
        )

    def _box_counts(self, images: np.ndarray) -> np.ndarray:
        return self.reader.counts(images, "roi") if self.reader else self.scenes.box_counts[images]

    def by_size(self, images: np.ndarray) -> np.ndarray:
        """In the order in which batches have the fewest empty slots."""
        return images[np.argsort(self._box_counts(images), kind="stable")]

    def unlabelled(self, images: np.ndarray, batch_size: int) -> Iterator[Unlabelled]:
        """Batches of the images that have a box."""
        counts = self._box_counts(images)
        pairs = 2 * self.reader.counts(images, "pairs") if self.reader else counts * (counts - 1)
        images, pairs = images[counts > 0], pairs[counts > 0]

        def groups(start: int = 0) -> Iterator[np.ndarray]:
            while start < len(images):
                fitting = np.searchsorted(np.cumsum(pairs[start : start + batch_size]), _EVALUATION_PAIRS, "right")
                yield images[start : (start := start + max(1, int(fitting)))]

        def build(group: np.ndarray) -> Unlabelled:
            scenes = self.scenes.take(group)
            found = self.candidates(group, scenes)
            return Unlabelled(group, found, found.batch(self._given_labels(scenes)))

        return prefetched(build, groups())
