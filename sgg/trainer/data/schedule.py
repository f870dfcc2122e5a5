"""Which images each step sees, and at which learning rate. All of it follows from the seed and the step."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from sgg.settings.sections import TrainSettings
from sgg.stats.counting import marginals, relation_shares
from sgg.stats.priors import Priors
from sgg.structures import ragged
from sgg.structures.scenes import Scenes
from sgg.trainer.interface.components import Resampling

_RESAMPLING, _ORDER, _PAIRS, _TORCH = range(4)
_FORGETTING = 1.2

Resample = Callable[[np.ndarray, np.ndarray, np.ndarray, np.random.Generator], Resampling | None]
"""`Debias.resample`, given its settings."""


class Schedule:
    """An epoch draws as many images as the training split has, also from a pool that repeats some.

    So resampling changes what a run sees, and never how long it trains.
    """

    def __init__(
        self, scenes: Scenes, images: np.ndarray, settings: TrainSettings, resample: Resample | None = None
    ) -> None:
        """`scenes` hold the relations to train on, and `images` are those of them that training draws."""
        self.scenes, self.images, self.settings = scenes, images, settings
        self.epoch_steps = min(math.ceil(len(images) / settings.batch_size), settings.steps or len(images))
        self.steps = settings.steps or settings.epochs * self.epoch_steps
        self.epochs = math.ceil(self.steps / max(1, self.epoch_steps))
        self._peak_rate = cast(float, settings.learning_rate)  # the spec has completed it
        self._relation_offsets = ragged.offsets(scenes.relation_counts[images])
        self.resampling: Resampling | None = None
        if resample:
            own, rng = scenes.take(images), np.random.default_rng([settings.seed, _RESAMPLING])
            self.resampling = resample(own.relations[:, 2], own.relation_images, relation_shares(own), rng)
        self._pool = np.repeat(images, self.resampling.repeats) if self.resampling else images
        self._order = (-1, images)

    def as_sampled(self, priors: Priors) -> Priors:
        """The priors with the marginals and the counts of what the steps see, in expectation."""
        own = self.scenes.take(self.images)
        draws = np.ones(len(own.relations))
        if self.resampling:
            draws = np.repeat(self.resampling.repeats, own.relation_counts) * self.resampling.keep
        subjects, objects = marginals(own.triples, relation_shares(own) * draws, *priors.subject_counts.shape)
        counts = np.bincount(own.relations[:, 2], draws, len(priors.predicate_counts))
        return replace(priors, subject_counts=subjects, object_counts=objects, sampled_counts=counts)

    def spread(self, count: int) -> np.ndarray:
        """At most so many training images, from all over the split."""
        return self.images[:: math.ceil(len(self.images) / count)]

    def steps_of(self, epoch: int) -> range:
        return range(epoch * self.epoch_steps, min((epoch + 1) * self.epoch_steps, self.steps))

    def images_at(self, step: int) -> np.ndarray:
        epoch, position = divmod(step, self.epoch_steps)
        order_epoch, order = self._order
        if order_epoch != epoch:
            order = np.random.default_rng([self.settings.seed, _ORDER, epoch]).permutation(self._pool)
            self._order = epoch, (order := order[: len(self.images)])
        return order[position * self.settings.batch_size : (position + 1) * self.settings.batch_size]

    def generator(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, _PAIRS, step])

    def torch_seed(self, epoch: int) -> int:
        return int(np.random.default_rng([self.settings.seed, _TORCH, epoch]).integers(2**31))

    def targets(self, images: np.ndarray, predicates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The predicates of these images' relations, after resampling has dropped some."""
        if self.resampling is None:
            return predicates
        rows, _ = ragged.rows_of(self._relation_offsets, np.searchsorted(self.images, images))
        kept = rng.random(len(rows)) < self.resampling.keep[rows]
        return np.where(kept, predicates, self.resampling.dropped_target)

    @property
    def weight_decay(self) -> float:
        """By default AdamW forgets as much over a whole run, however long that is."""
        settings = self.settings
        if settings.weight_decay is not None:
            return settings.weight_decay
        return (
            min(1, _FORGETTING / (self._peak_rate * self.steps))
            if settings.optimizer == "adamw" and not settings.init
            else 1e-4
        )

    def learning_rate(self, step: int) -> float:
        warmup = self.settings.warmup * self.steps
        if step < warmup:
            return self._peak_rate * (0.1 + 0.9 * step / warmup)
        cosine = (1 + math.cos(math.pi * (step - warmup) / (self.steps - warmup))) / 2
        return self._peak_rate * (cosine if self.settings.schedule == "cosine" else 1)
