"""Debiasing methods for the long tail. They act in the order of these lines."""

from typing import TYPE_CHECKING

from sgg.trainer.registry import Registry

if TYPE_CHECKING:
    from sgg.trainer.interface.components import Debias

DEBIAS: "Registry[Debias]" = Registry(
    __name__,
    {
        "ietrans": "ietrans:IeTrans",
        "bls": "bls:BiLevelSampling",
        "reweight": "reweight:Reweighting",
        "gcl": "gcl:GroupCollaborativeLearning",
        "cogtree": "cogtree:CogTree",
        "tde": "tde:TotalDirectEffect",
        "logit-adjust": "logit_adjust:LogitAdjustment",
    },
)
