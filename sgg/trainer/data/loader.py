"""Batches from the cache, built ahead on a thread."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch

from sgg.cache.index import Index
from sgg.cache.reader import Reader
from sgg.settings.sections import TrainSettings
from sgg.structures.scenes import Scenes
from sgg.structures.task import BoxKind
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


class Loader:
    def __init__(
        self, scenes: Scenes, index: Index | None, settings: TrainSettings, kind: BoxKind | None = None
    ) -> None:
        """`kind` is that of the index's boxes, if it is not the task's."""
        self.scenes, self.settings = scenes, settings
        self.detected = (kind or settings.task.box_kind) == "detected"
        self.reader = Reader(index) if index else None
        self._arrays = {"roi", "union", "pairs"}
        if not settings.task.gives_labels:
            self._arrays |= {"logits", "detections", "class_boxes"}

    def candidates(self, images: np.ndarray, scenes: Scenes) -> Candidates:
        """`scenes` are those images."""
        if self.reader is None:
            return Candidates.without_features(images, scenes.sizes, scenes.box_counts, scenes.boxes)
        features = self.reader.read(images, self._arrays)
        boxes = features.detections.reshape(-1, 5)[:, :4] if self.detected else scenes.boxes
        return Candidates.of(images, scenes.sizes, boxes, features, self.reader.index.counts[images])

    def _given_labels(self, scenes: Scenes) -> np.ndarray | None:
        return scenes.labels if self.settings.task.gives_labels else None

    def training_batch(self, schedule: Schedule, step: int, pad: str | None = None) -> Batch:
        """The same batch for the same step, wherever training was resumed."""
        images, rng = schedule.images_at(step), schedule.generator(step)
        scenes, vocabulary = schedule.scenes.take(images), schedule.scenes.vocabulary
        found = self.candidates(images, scenes)
        matches = Matches.of_detections(scenes, found) if self.detected else Matches.identity(scenes)
        drawn, pair_of = one_relation_a_pair(scenes, rng)
        predicates = schedule.targets(images, scenes.relations[:, 2], rng)
        sampled, related = sample_pairs(found, matches, scenes.relation_pairs[drawn], self.settings, rng)
        batch = found.batch(self._given_labels(scenes), sampled, pad)

        # A row for each related pair, and a last one for the background.
        one = np.append(predicates[drawn], 0).astype(np.int64)
        every = np.zeros((len(one), len(vocabulary.predicates)), bool)
        every[pair_of[predicates > 0], predicates[predicates > 0]] = True
        every[one <= 0] = False
        every[one == 0, 0] = True
        present = np.zeros((len(images), len(vocabulary.classes)), np.float32)
        present[scenes.box_images, scenes.labels] = 1
        objects, pairs = len(batch.layout.boxes), len(batch.layout.subjects)
        targets = Targets(
            labels=padded(matches.labels.astype(np.int64), objects, IGNORED),
            predicates=padded(one[related], pairs, IGNORED),
            all_predicates=padded(every[related], pairs),
            present=torch.from_numpy(present),
            step=torch.tensor(step),
        )
        return replace(batch, targets=targets)

    def _box_counts(self, images: np.ndarray) -> np.ndarray:
        return self.reader.counts(images, "roi") if self.reader else self.scenes.box_counts[images]

    def by_size(self, images: np.ndarray) -> np.ndarray:
        """In the order in which batches need the least padding."""
        return images[np.argsort(self._box_counts(images), kind="stable")]

    def unlabelled(self, images: np.ndarray, batch_size: int) -> Iterator[Batch]:
        """Batches of the images that have a box, with all of their pairs and no targets."""
        counts = self._box_counts(images)
        pairs = 2 * self.reader.counts(images, "pairs") if self.reader else counts * (counts - 1)
        images, pairs = images[counts > 0], pairs[counts > 0]

        def groups(start: int = 0) -> Iterator[np.ndarray]:
            while start < len(images):
                fitting = np.searchsorted(np.cumsum(pairs[start : start + batch_size]), _EVALUATION_PAIRS, "right")
                yield images[start : (start := start + max(1, int(fitting)))]

        def build(group: np.ndarray) -> Batch:
            scenes = self.scenes.take(group)
            return self.candidates(group, scenes).batch(self._given_labels(scenes))

        return prefetched(build, groups())
