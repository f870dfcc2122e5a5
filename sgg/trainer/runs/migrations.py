"""Runs of earlier format versions, brought up to date as they are read. Their files stay as they are."""

import re
from typing import Any

from sgg.cache.features import FeatureShape
from sgg.files.fingerprints import digest
from sgg.runtime.user_code import Source
from sgg.settings.sections import TrainSettings
from sgg.structures.scenes import Vocabulary

_CORRECTION = "object_classifier.correction"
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
    r"^encoder\.object\.0": "encoder.object",
    r"^encoder\.object\.1": "encoder.norm",
    r"^object_classifier\.classifier\.0": f"{_CORRECTION}.box",
    r"^object_classifier\.classifier\.3": f"{_CORRECTION}.label",
}


def migrate_info(values: dict[str, Any]) -> dict[str, Any]:
    """The values of `run.json`. `format` stays that of the files."""
    if values["format"] == 1:
        train = values["train"]
        train |= {"loss": "cross-entropy", "context_loss": False, "noise": 0, "object_width": train["width"]}
    return values


def migrate_weights(
    weights: dict[str, Any], version: int, train: TrainSettings, features: FeatureShape | None, vocabulary: Vocabulary
) -> dict[str, Any]:
    if version > 1:
        return weights
    own = ["head."] * (":" in train.head)
    own += [f"{part}.{name.partition(':')[2]}." for part in _V1_PARTS.values() for name in train.components]
    renamed = {}
    for key, value in weights.items():
        part, dot, rest = key.partition(".")
        key = _V1_PARTS.get(part, part) + dot + rest
        for old, new in () if key.startswith(tuple(own)) else _V1_LAYERS.items():  # a user's layers keep their names
            key = re.sub(old, new, key)
        renamed[key] = value
    if features:
        _split_features(renamed, features)
        if not train.task.gives_labels:
            _map_classes(renamed, features, vocabulary)
    for key in [key for key in renamed if re.fullmatch(r"head\.(decoder\.)?label\.weight", key) and "head." not in own]:
        renamed[key.replace(".weight", ".prior")] = renamed[key].new_zeros(())  # it replaced the classifier's logits
    return {f"model.{key}": value for key, value in renamed.items()}


def _split_features(weights: dict[str, Any], shape: FeatureShape) -> None:
    """Features shared a layer with the other inputs, and had no gain and no gate."""
    from sgg.trainer.layers.features import feature_gain
    from sgg.trainer.model.object_classifier import GEOMETRY

    if (joined := weights.get("encoder.object.weight")) is not None:
        weights["encoder.object.weight"] = joined[:, : -shape.roi]
        weights["encoder.roi.weight"] = joined[:, -shape.roi :] / feature_gain(shape.roi)
        weights["encoder.union.weight"] /= feature_gain(shape.union)
        weights |= {f"encoder.{name}_gate.exponent": joined.new_zeros(()) for name in ("roi", "union")}
    if (joined := weights.get(f"{_CORRECTION}.box.weight")) is not None:
        weights[f"{_CORRECTION}.box.weight"] = joined.new_zeros(len(joined), GEOMETRY)
        weights[f"{_CORRECTION}.roi.weight"] = joined[:, : shape.roi] / feature_gain(shape.roi)
        if shape.logits:
            weights[f"{_CORRECTION}.scores.weight"] = joined[:, shape.roi :]
            weights[f"{_CORRECTION}.gate.exponent"] = joined.new_zeros(())


def _map_classes(weights: dict[str, Any], shape: FeatureShape, vocabulary: Vocabulary) -> None:
    """The detector's logits counted only if it named every class, and those of its other classes never."""
    import torch

    columns = {label: column for column, label in enumerate(shape.by_name(vocabulary).tolist()) if label or not column}
    class_of = torch.full([shape.logits], -1)
    class_of[list(columns.values())] = torch.tensor(list(columns), dtype=torch.long)
    weights["object_classifier.class_of"] = class_of
    weights["object_classifier.shares"] = (torch.arange(len(vocabulary.classes)) == 0).float()
    if shape.logits and f"{_CORRECTION}.box.weight" in weights:
        weights["object_classifier.trust"] = torch.tensor(float(len(columns) == len(vocabulary.classes)))


def v1_digest(source: Source) -> str:
    """Version 1 kept no copy of a user's code, only this digest of its bytes."""
    return digest(*(part for module in source.modules.items() for part in module))
