"""Batches from the cache. Pairs are sampled for many steps at once, and features are gathered on the device."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise, starmap
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from sgg.cache.index import Index
from sgg.cache.reader import Reader
from sgg.files.fingerprints import digest
from sgg.settings.sections import TrainSettings
from sgg.structures import ragged
from sgg.structures.scenes import Scenes
from sgg.trainer.data.batch import Batch, Candidates, padded
from sgg.trainer.data.block import Block
from sgg.trainer.data.sampling import Matches, one_relation_a_pair, sample_pairs
from sgg.trainer.data.schedule import Schedule
from sgg.trainer.interface.graph import IGNORED, Targets

Item = TypeVar("Item")
Built = TypeVar("Built")

_EVALUATION_PAIRS = 16_384
"""An evaluation batch ends at this many pairs, which bounds its memory."""
_CHUNK_PAIRS, _CHUNK_BYTES = 2**16, 2**26
"""So many pairs are sampled at once, or as many as have so many bytes of features."""
_CPU = torch.device("cpu")

_resident: dict[str, Block] = {}
"""The last block that held a whole run's features, which a worker keeps for its next run."""

Planned = tuple[Block | None, list[Batch]]
"""Batches whose features are yet to be gathered from the block."""


def forget_resident() -> None:
    _resident.clear()


def prefetched(build: Callable[[Item], Built], items: Iterable[Item], ahead: int = 1) -> Iterator[Built]:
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
    def __init__(self, scenes: Scenes, settings: TrainSettings, *indexes: Index | None) -> None:
        """The first index has the boxes to predict on. Training takes each image from all of them."""
        self.scenes, self.settings = scenes, settings
        self.readers = [Reader(index) for index in indexes if index]
        self._arrays = ["roi", "union", "pairs", *([] if settings.task.gives_labels else ["logits", "detections"])]
        self._held: tuple[np.ndarray, Block] | None = None

    def bytes_of(self, images: np.ndarray) -> int:
        return sum(int(reader.sizes(images, self._arrays).sum()) for reader in self.readers)

    def hold(self, images: np.ndarray, device: torch.device, budget: float) -> None:
        """Keep the features of these images, in ascending order, on the device, if they take at most so many bytes."""
        if 0 < self.bytes_of(images) <= budget:
            key = digest([reader.index.digest for reader in self.readers], self._arrays, str(device), images)
            if key not in _resident:
                forget_resident()
                _resident[key] = Block.read(self.readers, images, self._arrays, device)
            self._held = images, _resident[key]

    def _candidates(self, images: np.ndarray, scenes: Scenes, training: bool) -> tuple[Block | None, Candidates]:
        """In training, `images` and `scenes` repeat each image once for each reader."""
        readers, block, entries = self.readers if training else self.readers[:1], None, images
        if readers:
            # Only evaluation reads each class's box, and few images have them.
            boxes = [] if training or not readers[0].counts(images, "class_boxes").all() else ["class_boxes"]
            if self._held and not boxes and np.isin(images, self._held[0], kind="table").all():
                held, block = self._held
            else:
                block = Block.read(readers, held := np.unique(images), self._arrays + boxes, _CPU)
            entries = np.searchsorted(held, images) + len(held) * (np.arange(len(images)) % len(readers))
        return block, Candidates.of(images, scenes, self.settings.task, block, entries)

    def _gathered(
        self, plan: Callable[[Item], Planned], items: Iterable[Item], device: torch.device
    ) -> Iterator[Batch]:
        def pinned(item: Item) -> Planned:
            block, batches = plan(item)
            return block, [batch.map(Tensor.pin_memory) for batch in batches]

        if device.type == "cuda":
            planned = prefetched(pinned, items)
        else:  # with nothing to read, a second thread would only contend for the interpreter
            planned = map(plan, items) if self._held or not self.readers else prefetched(plan, items)
        for block, batches in planned:
            block = block and block.to(device)
            yield from (batch.to(device).gather(block) for batch in batches)

    def training_batches(
        self, schedule: Schedule, steps: range, pad: str | None = None, device: torch.device = _CPU
    ) -> Iterator[Batch]:
        """For steps of one epoch. A step's batch is the same whichever others are asked for, and on any device."""
        images = schedule.spread(1024)
        share = max(self._pair_counts(images).sum() / _CHUNK_PAIRS, self.bytes_of(images) / _CHUNK_BYTES, 1e-3) / len(
            images
        )
        length = max(1, int(1 / (share * self.settings.batch_size)))
        epoch = schedule.steps_of(steps.start // schedule.epoch_steps)
        chunks = (epoch[start : start + length] for start in range(0, len(epoch), length))
        wanted = (chunk for chunk in chunks if chunk.stop > steps.start and chunk.start < steps.stop)
        return self._gathered(lambda chunk: self._plan(schedule, chunk, steps, pad), wanted, device)

    def training_batch(self, schedule: Schedule, step: int, pad: str | None = None) -> Batch:
        [batch] = self.training_batches(schedule, range(step, step + 1), pad)
        return batch

    def _plan(self, schedule: Schedule, chunk: range, wanted: range, pad: str | None) -> Planned:
        # A detector misses most objects of the classes that it lacks, so an image comes with its annotated boxes too.
        by_step = [np.repeat(schedule.images_at(step), max(1, len(self.readers))) for step in chunk]
        images, rng = np.concatenate(by_step), schedule.generator(chunk.start)
        scenes = schedule.scenes.take(images)
        block, found = self._candidates(images, scenes, training=True)
        if self.settings.task.gives_boxes:
            matches = Matches.identity(scenes)
        else:
            matches = Matches.of_detections(scenes, found, as_annotated=np.arange(len(images)) % len(self.readers) > 0)
        drawn, pair_of = one_relation_a_pair(scenes, rng)
        predicates = schedule.targets(images, scenes.relations[:, 2], rng)
        sampled, related, weights = sample_pairs(found, matches, scenes.relation_pairs[drawn], self.settings, rng)

        # A row for each related pair, and a last one for the background.
        one = np.append(predicates[drawn], 0).astype(np.int64)
        every = np.zeros((len(one), len(scenes.vocabulary.predicates)), bool)
        every[pair_of[predicates > 0], predicates[predicates > 0]] = True
        every[one <= 0] = False
        every[one == 0, 0] = True
        present = np.zeros((len(images), len(scenes.vocabulary.classes)), np.float32)
        present[scenes.box_images, scenes.labels] = 1
        labels, weights = matches.labels.astype(np.int64), weights * (one[related] != IGNORED)

        image_offsets = ragged.offsets([len(own) for own in by_step])
        box_offsets = ragged.offsets(found.counts)[image_offsets]
        offsets = image_offsets, box_offsets, np.searchsorted(found.pairs[sampled, 0], box_offsets)
        batches = []
        for step, *bounds in zip(chunk, *(pairwise(own.tolist()) for own in offsets), strict=True):
            if step in wanted:
                own, boxes, pairs = starmap(slice, bounds)
                batch = found.part(own, boxes, sampled[pairs]).batch(pad)
                objects, rows = len(batch.layout.boxes), len(batch.layout.subjects)
                targets = Targets(
                    labels=padded(labels[boxes], objects, IGNORED),
                    predicates=padded(one[related[pairs]], rows, IGNORED),
                    all_predicates=padded(every.take(related[pairs], 0), rows),
                    present=torch.from_numpy(present[own]),
                    step=torch.tensor(step),
                    weights=padded(weights[pairs], rows),
                )
                batches.append(replace(batch, targets=targets))
        return block, batches

    def _box_counts(self, images: np.ndarray) -> np.ndarray:
        return self.readers[0].counts(images, "roi") if self.readers else self.scenes.box_counts[images]

    def _pair_counts(self, images: np.ndarray) -> np.ndarray:
        counts = self._box_counts(images)
        return 2 * self.readers[0].counts(images, "pairs") if self.readers else counts * (counts - 1)

    def with_boxes(self, images: np.ndarray) -> np.ndarray:
        return images[self._box_counts(images) > 0]

    def by_size(self, images: np.ndarray) -> np.ndarray:
        """In the order in which batches need the least padding."""
        return images[np.argsort(self._box_counts(images), kind="stable")]

    def unlabelled(
        self, images: np.ndarray, batch_size: int, device: torch.device = _CPU, pieces: bool = False
    ) -> Iterator[Batch]:
        """Batches of the images that have a box, with all of their pairs and no targets.

        With `pieces`, a crowded image comes in several batches, each with all of its objects and some of its pairs.
        """
        images = self.with_boxes(images)
        pairs = self._pair_counts(images)

        def groups(start: int = 0) -> Iterator[np.ndarray]:
            while start < len(images):
                fitting = np.searchsorted(np.cumsum(pairs[start : start + batch_size]), _EVALUATION_PAIRS, "right")
                yield images[start : (start := start + max(1, int(fitting)))]

        def plan(group: np.ndarray) -> Planned:
            block, found = self._candidates(group, self.scenes.take(group), training=False)
            if not pieces or len(found.pairs) <= _EVALUATION_PAIRS:
                return block, [found.batch()]
            shares = np.array_split(np.arange(len(found.pairs)), -(-len(found.pairs) // _EVALUATION_PAIRS))
            return block, [found.part(slice(0, 1), slice(0, len(found.boxes)), rows).batch() for rows in shares]

        return self._gathered(plan, groups(), device)
