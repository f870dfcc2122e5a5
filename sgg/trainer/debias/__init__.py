"""Remedies for the long tail. They act in the order of these lines."""

from sgg.trainer.debias.bls import BiLevelSampling
from sgg.trainer.debias.logit_adjust import LogitAdjustment
from sgg.trainer.debias.reweight import Reweighting
from sgg.trainer.debias.tde import TotalDirectEffect
from sgg.trainer.interface.components import Debias

DEBIAS: dict[str, type[Debias]] = {
    "bls": BiLevelSampling,
    "reweight": Reweighting,
    "tde": TotalDirectEffect,
    "logit-adjust": LogitAdjustment,
}
