"""Everything that one training run is made from, checked before it starts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from sgg.cache.index import Index, load_index
from sgg.datasets.prepared import Prepared, load_prepared
from sgg.errors import UserError, suggestion
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.keys import KS, metric_names
from sgg.files.fingerprints import digest
from sgg.runtime import user_code
from sgg.stats.priors import Priors, load_priors
from sgg.trainer.data.loader import Loader
from sgg.trainer.data.schedule import Schedule
from sgg.trainer.interface.components import Setup
from sgg.trainer.model.relation_model import RelationModel
from sgg.trainer.model.spec import Spec
from sgg.workspace import Workspace

_SCALING_IMAGES = 256
_OWN_SOURCE = digest(*(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))
"""After an upgrade or an edit of a built-in head, no finished cell or checkpoint passes for the new code's."""


@dataclass(frozen=True)
class Job:
    workspace: Workspace
    spec: Spec
    prepared: Prepared
    annotated: Index | None
    index: Index | None
    """Of the task's boxes."""
    priors: Priors
    code: dict[str, str]
    """The digests of the user's own classes."""

    @classmethod
    def of(cls, workspace: Workspace, priors: Priors | None = None, prepared: Prepared | None = None) -> "Job":
        spec = Spec.of(workspace.settings.train, workspace.folder)
        spec.check_features(workspace.settings)
        code = user_code.fingerprints((chosen.name for chosen in spec.components), workspace.folder)
        prepared = prepared or load_prepared(workspace)
        annotated = load_index(workspace, prepared)
        index = load_index(workspace, prepared, "detected") if spec.train.task == "sgdet" else annotated
        priors = priors or load_priors(workspace, prepared, annotated)
        job = cls(workspace, spec, prepared, annotated, index, priors, code)
        job.validator()
        if not len(job.schedule.images):
            raise UserError("no training image has a relation and a cached pair; see `sgg inspect`")
        return job

    def varied(self, overrides: Mapping[str, Any]) -> "Job":
        """With other training settings, for the same task and the same classes of the user's."""
        workspace = self.workspace.override(overrides)
        return replace(self, workspace=workspace, spec=Spec.of(workspace.settings.train, workspace.folder))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for jobs that train the same weights."""
        training = self.spec.for_training()
        code = [self.code.get(chosen.name) for chosen in training.components]
        inputs = self.prepared.digest, self.index and self.index.digest, self.priors.digest
        return digest(_OWN_SOURCE, training.train.model_dump(), code, *inputs)

    @cached_property
    def loader(self) -> Loader:
        return Loader(self.prepared.scenes, self.index, self.spec.train, self.spec.train.task == "sgdet")

    @cached_property
    def schedule(self) -> Schedule:
        scenes = self.prepared.scenes
        images = scenes.related_images("train")
        if self.loader.reader:
            images = images[self.loader.reader.counts(images, "pairs") > 0]
        return Schedule(scenes, images, self.spec)

    def build_model(self) -> RelationModel:
        torch.manual_seed(self.spec.train.seed)
        spec, shape = self.spec.for_training(), self.index.info.shape if self.index else None
        priors = self.schedule.as_sampled(self.priors)
        model = RelationModel(spec, Setup(spec.train, priors, shape, self.schedule.epoch_steps))
        if model.scaling:
            model.scaling.fit(item.batch for item in self.loader.unlabelled(self.schedule.spread(_SCALING_IMAGES), 16))
        return model

    def validator(self) -> tuple[Evaluator, str]:
        """An evaluator of the validation split, and its key for `train.select`."""
        train = self.spec.train
        prefix, _, key = train.select.rpartition("/")
        if prefix not in ("", "vg", "vrd"):
            raise UserError(f"train.select is {train.select}; only vrd/ may come before the metric")
        k = key.rpartition("@")[2]
        ks = sorted({*KS, int(k)}) if k.isdecimal() and int(k) else KS
        evaluator = Evaluator(self.prepared.scenes, "val", train.task, "vrd" if prefix == "vrd" else "vg", ks)
        names = metric_names(train.task, "vrd" if prefix == "vrd" else "vg", ks, ())
        if key not in names:
            raise UserError(f"train.select: {train.task} has no metric {key!r}; {suggestion(key, names)}")
        return evaluator, key
