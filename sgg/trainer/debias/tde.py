"""The total direct effect (Tang et al. 2020), in the form that LANDMARK uses for every head."""

from collections.abc import Callable

from torch import Tensor

from sgg.settings.sections import Section
from sgg.trainer.debias.logit_adjust import keeping_relatedness
from sgg.trainer.interface.components import Debias
from sgg.trainer.interface.setup import Setup


class TotalDirectEffect(Debias):
    class Settings(Section):
        """At test time, subtract what the model says of the mean object and pair vectors."""

        keep_priors: bool = False
        """true is sgg's own, milder form: the frequency bias stays, and so does each pair's chance of being related."""

    test_time = True
    needs_context_loss = True
    allows_padding = True

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.keep_priors = settings.keep_priors

    def effect(self, logits: Tensor, counterfactual: Callable[..., Tensor]) -> Tensor:
        if self.keep_priors:
            return keeping_relatedness(logits, (logits - counterfactual(bias=False))[:, 1:])
        return logits - counterfactual()  # the frequency bias is in both terms, and cancels
