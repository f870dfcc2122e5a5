"""Runs of earlier format versions, brought up to date as they are read. Their files stay as they are."""

import re
from typing import Any

from sgg.files.fingerprints import digest
from sgg.runtime.user_code import Source
from sgg.settings.sections import TrainSettings

_V1_PARTS = {
    "scaling": "standardisers",
    "first_pass": "object_classifier",
    "additions": "relation_modules",
    "remedies": "debias_methods",
}
_V1_LAYERS = {
    r"words\.weight$": "embedding.weight",
    r"\.(from_)?ends\.": ".subject_object.",
    r"\.placement\.": ".spatial.",
}


def migrate_info(values: dict[str, Any]) -> dict[str, Any]:
    """The values of `run.json`. `format` stays that of the files."""
    if values["format"] == 1:
        values["train"] |= {"loss": "cross-entropy"}
    return values


def migrate_weights(weights: dict[str, Any], version: int, train: TrainSettings) -> dict[str, Any]:
    if version > 1:
        return weights
    own = ["head."] * (":" in train.head)
    own += [f"{part}.{name.partition(':')[2]}." for part in _V1_PARTS.values() for name in train.components]
    migrated = {}
    for key, value in weights.items():
        part, dot, rest = key.partition(".")
        key = _V1_PARTS.get(part, part) + dot + rest
        for old, new in () if key.startswith(tuple(own)) else _V1_LAYERS.items():  # a user's layers keep their names
            key = re.sub(old, new, key)
        migrated[f"model.{key}"] = value
    return migrated


def v1_digest(source: Source) -> str:
    """Version 1 kept no copy of a user's code, only this digest of its bytes."""
    return digest(*(part for module in source.modules.items() for part in module))
