"""`train.init`: starting from a finished run's weights, whose classes, predicates and features may be others."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sgg.cache.store import StoreInfo
from sgg.errors import UserError
from sgg.structures.scenes import Vocabulary
from sgg.trainer.layers.features import FeatureGate
from sgg.trainer.model.spec import Spec
from sgg.trainer.model.system import ModelInputs, System, build_system
from sgg.trainer.runs.folder import Run

_CLASSES, _PREDICATES, _FEATURES = 1, 2, 3
"""By how much each grows in the model that shows which axes are theirs."""


def start_from(run: Run, system: System, spec: Spec, inputs: ModelInputs, store: StoreInfo | None, home: Path) -> None:
    """Copy the run's weights into the new model: rows of classes and predicates by name, the rest whole.

    Layers on features carry over only from a run on the same networks. What the run lacks keeps its start.
    """
    stored, ours, theirs = run.state(), inputs.priors.vocabulary, run.priors.vocabulary
    same_features = store == run.info.store
    growth = {} if same_features and ours == theirs else _growth(system, spec, inputs, home)
    names = {_CLASSES: (ours.classes, theirs.classes), _PREDICATES: (ours.predicates, theirs.predicates)}
    gates = tuple(name for name, layer in system.named_modules() if isinstance(layer, FeatureGate))
    targets: dict[str, Tensor] = dict(system.named_parameters())
    if same_features:
        targets |= {name: values for name, values in system.named_buffers() if ".standardisers." in name}
    for name, target in targets.items():
        axes = growth.get(name, [0] * target.ndim)
        of_features = max(axes, default=0) >= _FEATURES or name.startswith(gates)
        if name not in stored or (of_features and not same_features):
            continue
        values, known = stored[name], torch.ones_like(target, dtype=torch.bool)
        for axis, kind in enumerate(axes):
            if kind in names:
                rows = _rows(*names[kind], target.shape[axis])
                values = values.index_select(axis, rows.clamp(min=0))
                known &= (rows >= 0).view(-1, *[1] * (target.ndim - axis - 1))
        if values.shape != target.shape:
            raise UserError(
                f"train.init: {name} is {list(values.shape)} in {run.folder}, but {list(target.shape)} here; "
                "use that run's widths and stats.words"
            )
        target.data.copy_(torch.where(known, values, target.data))


def _rows(ours: tuple[str, ...], theirs: tuple[str, ...], length: int) -> Tensor:
    """Their row for each of ours, or -1. An axis may leave out the background."""
    first = len(ours) - length
    rows = {name: row for row, name in enumerate(theirs[first:])}
    return torch.tensor([rows.get(name, -1) for name in ours[first:]])


def _growth(system: System, spec: Spec, inputs: ModelInputs, home: Path) -> dict[str, list[int]]:
    """How each axis of each weight grows with the vocabulary and the features. So no component has to say."""
    priors, shape = inputs.priors, inputs.features

    def grown(values: np.ndarray | None, *more: int) -> np.ndarray | None:
        return values if values is None else np.pad(values, [(0, own) for own in (*more, 0)[: values.ndim]], "edge")

    larger = {
        "vocabulary": Vocabulary((*priors.vocabulary.classes, "+"), (*priors.vocabulary.predicates, "+", "++")),
        **{name: grown(getattr(priors, name), _CLASSES) for name in ("class_counts", "label_vectors")},
        **{name: grown(getattr(priors, name), _PREDICATES) for name in ("predicate_vectors", "sampled_counts")},
        **{name: grown(getattr(priors, name), _CLASSES, _PREDICATES) for name in ("subject_counts", "object_counts")},
    }
    if shape:
        widths = {name: width + _FEATURES for name in ("roi", "channels", "logits") if (width := getattr(shape, name))}
        shape = shape.model_copy(update=widths)
    learning = replace(spec, train=spec.train.model_copy(update={"labels": "learned"}))  # nothing scores the new class
    probe = build_system(learning, replace(inputs, priors=replace(priors, **larger), features=shape), home).state_dict()  # type: ignore[arg-type]
    return {
        name: [after - before for before, after in zip(own.shape, probe[name].shape, strict=True)]
        for name, own in system.named_parameters()
    }
