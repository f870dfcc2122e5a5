"""Post-hoc logit adjustment (Menon et al. 2021): divide each predicate's probability by its frequency."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from sgg.settings.sections import Section
from sgg.trainer.interface.components import Debias
from sgg.trainer.interface.setup import Setup


class LogitAdjustment(Debias):
    class Settings(Section):
        """At test time, shift each predicate's logit against its frequency."""

        tau: Annotated[float, Field(ge=0)] = 0.5
        """The shift is tau * log(frequency)."""

    test_time = True
    needs_learning = False
    shift: Tensor

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        priors = setup.priors  # resampling has corrected part of the imbalance already
        counts = torch.tensor(priors.predicate_counts if priors.sampled_counts is None else priors.sampled_counts)[
            1:
        ].float()
        # A predicate that training never saw has no evidence to amplify.
        counts = torch.where(counts > 0, counts, counts.max())
        self.register_buffer("shift", settings.tau * counts.log(), persistent=False)

    def adjust(self, logits: Tensor) -> Tensor:
        return keeping_relatedness(logits, logits[:, 1:] - self.shift)


def keeping_relatedness(logits: Tensor, choice: Tensor) -> Tensor:
    """`choice` decides among the predicates, while each pair stays as likely to be related as it was."""
    return torch.cat([logits[:, :1], choice.log_softmax(1) + logits[:, 1:].logsumexp(1, keepdim=True)], dim=1)
