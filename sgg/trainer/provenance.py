"""What a run records of the settings that it was trained under, with no path of the machine."""

import re
from pathlib import PureWindowsPath

from sgg.cache.store import DETECTION_SETTINGS, FEATURE_SETTINGS, SOURCE_SETTINGS
from sgg.config import ExtractSettings
from sgg.fingerprints import digest
from sgg.workspace import Workspace

_DECISIVE = SOURCE_SETTINGS | FEATURE_SETTINGS | DETECTION_SETTINGS


def params_digests(workspace: Workspace) -> dict[str, str]:
    """Of `params.yaml` itself, without overrides or the defaults that a later release may add."""
    settings = Workspace.open(workspace.folder).settings
    return {
        "extract": digest(settings.extract.model_dump(include=_DECISIVE, exclude_unset=True)),
        "stats": digest(settings.stats.model_dump(exclude_unset=True)),
        "train": digest(settings.train.model_dump(exclude_unset=True)),
    }


def portable(settings: ExtractSettings) -> ExtractSettings:
    values = settings.model_dump(include=_DECISIVE | {"boxes"})
    for key in SOURCE_SETTINGS:
        kind, path = re.fullmatch(r"(hf:|detectron2:|maskrcnn:|)(.*)", values[key] or "", re.S).groups()  # type: ignore[union-attr]
        if PureWindowsPath(path).anchor or path.startswith("~"):
            values[key] = kind + PureWindowsPath(path).name
    return ExtractSettings.model_validate(values)
