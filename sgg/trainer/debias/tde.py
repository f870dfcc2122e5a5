"""The total direct effect (Tang et al. 2020), in the form that LANDMARK uses for every head."""

from collections.abc import Callable

from torch import Tensor

from sgg.trainer.interface.components import Debias


class TotalDirectEffect(Debias):
    test_time = True

    def effect(self, logits: Tensor, counterfactual: Callable[[], Tensor]) -> Tensor:
        """The frequency bias is in both terms, and cancels."""
        return logits - counterfactual()
