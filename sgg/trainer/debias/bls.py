"""Bi-level sampling (Li et al. 2021): repeat images with rare predicates, and drop their frequent ones."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from sgg.settings.sections import Section, Share
from sgg.trainer.interface.components import Debias, Resampling
from sgg.trainer.interface.graph import IGNORED


class BiLevelSampling(Debias):
    class Settings(Section):
        """Bi-level sampling: images with rare predicates come more often, without their frequent ones."""

        threshold: Share = 0.1
        """Predicates with a smaller share of the relations are repeated."""
        drop: Annotated[float, Field(ge=0)] = 0.9
        """The strength of the dropping; 0 only repeats images."""
        dropped: Literal["ignored", "background"] = "ignored"
        """A dropped relation is ignored, or trained as background as the reference does on annotated boxes."""

    allows_padding = True

    @classmethod
    def resample(
        cls,
        settings: Settings,
        predicates: np.ndarray,
        image_of: np.ndarray,
        shares: np.ndarray,
        rng: np.random.Generator,
    ) -> Resampling:
        frequency = np.bincount(predicates, shares) / shares.sum()
        wanted = np.sqrt(settings.threshold / frequency.clip(min=1e-12)).clip(min=1)
        factors = np.floor(wanted + rng.random(len(wanted))).astype(np.int64)[predicates]
        repeats = np.ones(image_of[-1] + 1, np.int64)
        np.maximum.at(repeats, image_of, factors)
        drop = (settings.drop * (1 - factors / repeats[image_of])).clip(0, 1)
        return Resampling(repeats, 1 - drop, IGNORED if settings.dropped == "ignored" else 0)
