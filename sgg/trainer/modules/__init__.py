"""Modules that go with any learned head. They act in the order of these lines."""

from typing import TYPE_CHECKING

from sgg.trainer.registry import Registry

if TYPE_CHECKING:
    from sgg.trainer.interface.components import Module

MODULES: "Registry[Module]" = Registry(
    __name__,
    {
        "lam": "lam:LanguageAttention",
        "lcm": "lcm:LanguageContext",
        "eem": "eem:ExperienceEstimation",
        "scene": "scene:SceneInteraction",
        "transfer": "transfer:KnowledgeTransfer",
        "calibration": "calibration:Calibration",
    },
)
