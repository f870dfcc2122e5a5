"""Scene graph generation on cached detector features. Each command is one of these functions, imported on first use."""

from importlib import import_module
from typing import Any

_HOMES = {
    "UserError": "errors",
    "Workspace": "workspace",
    "init": "scaffold.init",
    "prepare": "datasets.prepare",
    "extract": "pipeline.extract",
    "fit_detector": "pipeline.fit",
    "compute_stats": "stats.compute",
    "train": "trainer.train",
    "evaluate": "trainer.evaluate",
    "score": "evaluation.score",
    "ablate": "studies.ablate",
    "inspect": "inspection",
    "Predictor": "prediction.predictor",
    "predict_photos": "prediction.files",
    "Section": "settings.sections",
    "Head": "trainer.interface.components",
    "HeadOutput": "trainer.interface.components",
    "Module": "trainer.interface.components",
    "Debias": "trainer.interface.components",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sgg' has no attribute {name!r}")
    return getattr(import_module(f"sgg.{_HOMES[name]}"), name)
