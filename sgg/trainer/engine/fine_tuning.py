"""`train.init`: starting from a finished run's weights, whose classes, predicates and features may be others."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sgg.cache.features import FeatureShape
from sgg.cache.store import StoreInfo
from sgg.errors import UserError
from sgg.stats.priors import Priors
from sgg.structures.scenes import Vocabulary
from sgg.trainer.layers.features import FeatureGate
from sgg.trainer.model.spec import Spec
from sgg.trainer.model.system import ModelInputs, System, build_system
from sgg.trainer.runs.folder import Run


def start_from(run: Run, system: System, spec: Spec, inputs: ModelInputs, store: StoreInfo | None, home: Path) -> None:
    """Copy the run's weights into the new model: rows of classes and predicates by name, the rest whole.

    Layers on features carry over only from a run on the same networks. What the run lacks keeps its start, and so
    does a weight that depends on another vocabulary in any other way than by a row for each name.
    """
    stored, ours, theirs = run.state(), inputs.priors.vocabulary, run.priors.vocabulary
    targets: dict[str, Tensor] = dict(system.named_parameters())
    learning = replace(spec, train=spec.train.model_copy(update={"labels": "learned"}))  # nothing scores a new class

    def growing(larger: ModelInputs) -> list[tuple[str, int]]:
        """The weights and axes that grow with these inputs. So no component has to say which they are."""
        probe = build_system(learning, larger, home).state_dict()
        return [
            (name, axis)
            for name, own in targets.items()
            for axis in range(own.ndim)
            if probe[name].shape[axis] != own.shape[axis]
        ]

    fresh, known = set(), {name: torch.ones_like(own, dtype=torch.bool) for name, own in targets.items()}
    if inputs.features and store != run.info.store:
        fresh = {name for name, _ in growing(replace(inputs, features=_wider(inputs.features)))}
        fresh |= {f"{name}.exponent" for name, layer in system.named_modules() if isinstance(layer, FeatureGate)}
    for names, other, more in ((ours.classes, theirs.classes, (1, 0)), (ours.predicates, theirs.predicates, (0, 1))):
        for name, axis in growing(replace(inputs, priors=_longer(inputs.priors, *more))) if names != other else []:
            if name in stored and (first := len(names) - targets[name].shape[axis]) in (0, 1):  # 1 has no background
                places = {own: row for row, own in enumerate(other[first:])}
                rows = torch.tensor([places.get(own, -1) for own in names[first:]])
                stored[name] = stored[name].index_select(axis, rows.clamp(min=0))
                known[name] &= (rows >= 0).view(-1, *[1] * (targets[name].ndim - axis - 1))
            else:
                fresh.add(name)
    for name in (name for name in targets if name in stored and name not in fresh):
        if (values := stored[name]).shape != (target := targets[name].data).shape:
            raise UserError(
                f"train.init: {name} is {list(values.shape)} in {run.folder}, but {list(target.shape)} here; "
                "use that run's widths and stats.words"
            )
        target.copy_(torch.where(known[name], values, target))
    for name, values in system.named_buffers():
        if ".standardisers." in name and store == run.info.store:
            values.copy_(stored[name])


def _wider(shape: FeatureShape) -> FeatureShape:
    return shape.model_copy(update={name: 2 * getattr(shape, name) for name in ("roi", "channels", "logits")})


def _longer(priors: Priors, classes: int, predicates: int) -> Priors:
    """With so many more of each."""

    def grown(name: str, *more: int) -> dict[str, Any]:
        values = getattr(priors, name)
        return {} if values is None else {name: np.pad(values, [(0, own) for own in (*more, 0)[: values.ndim]], "edge")}

    names = priors.vocabulary.classes + ("+",) * classes, priors.vocabulary.predicates + ("+",) * predicates
    arrays = grown("class_counts", classes) | grown("label_vectors", classes)
    arrays |= grown("predicate_vectors", predicates) | grown("sampled_counts", predicates)
    arrays |= grown("subject_counts", classes, predicates) | grown("object_counts", classes, predicates)
    return replace(priors, vocabulary=Vocabulary(*names), **arrays)
