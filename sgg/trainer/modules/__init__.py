"""Modules that go with any learned head. They act in the order of these lines."""

from sgg.trainer.interface.components import Module
from sgg.trainer.modules.calibration import Calibration
from sgg.trainer.modules.eem import ExperienceEstimation
from sgg.trainer.modules.lam import LanguageAttention
from sgg.trainer.modules.lcm import LanguageContext
from sgg.trainer.modules.scene import SceneInteraction
from sgg.trainer.modules.transfer import KnowledgeTransfer

MODULES: dict[str, type[Module]] = {
    "lam": LanguageAttention,
    "lcm": LanguageContext,
    "eem": ExperienceEstimation,
    "scene": SceneInteraction,
    "transfer": KnowledgeTransfer,
    "calibration": Calibration,
}
