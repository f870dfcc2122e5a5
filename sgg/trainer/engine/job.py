"""Everything that one training run is made from, checked before it starts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np

from sgg.cache.index import Index, load_index
from sgg.datasets.folds import Fold
from sgg.datasets.prepared import Prepared, load_prepared
from sgg.errors import UserError, suggestion
from sgg.evaluation.keys import KS, metric_names
from sgg.files.fingerprints import digest
from sgg.runtime.devices import use_fast_paths
from sgg.settings.sections import Protocol
from sgg.stats.priors import Priors, load_priors
from sgg.structures.scenes import SPLITS, Scenes
from sgg.trainer.data.loader import Loader
from sgg.trainer.data.schedule import Schedule
from sgg.trainer.engine.fine_tuning import start_from
from sgg.trainer.engine.inference import teacher_scores
from sgg.trainer.interface.setup import TeacherScores, TrainingData
from sgg.trainer.model.spec import Spec
from sgg.trainer.model.system import ModelInputs, System, build_system
from sgg.trainer.runs.contents import CELLS
from sgg.trainer.runs.folder import Run, initial_run
from sgg.workspace import Workspace

TRAINING_VERSION = 3
"""Raised whenever the same settings train other weights, so that no finished cell passes for the new code's."""

_SCALING_IMAGES, _CHECKED_IMAGES = 256, 16


@dataclass(frozen=True)
class Job:
    workspace: Workspace
    spec: Spec
    prepared: Prepared
    annotated: Index | None
    index: Index | None
    """Of the task's boxes."""
    priors: Priors
    init: Run | None = None
    fold: Fold | None = None
    """Where it is set, `prepared` and `priors` are the fold's."""
    teacher: System | None = None
    """The model of `teacher_job`, once that is trained."""

    @classmethod
    def of(cls, workspace: Workspace, priors: Priors | None = None, prepared: Prepared | None = None) -> "Job":
        spec = Spec.of(workspace.settings.train, workspace.source)
        spec.check_features(workspace.settings.extract)
        workspace = replace(workspace, sources={**workspace.sources, **spec.sources})  # later edits must not reach it
        prepared = prepared or load_prepared(workspace)
        annotated = load_index(workspace, prepared)
        index = annotated if spec.train.task.gives_boxes else load_index(workspace, prepared, "detected")
        priors, init = priors or load_priors(workspace, prepared, annotated), initial_run(workspace)
        if init and init.info.train.head != spec.train.head:
            raise UserError(f"train.init: {init.folder} has the head {init.info.train.head}; set train.head to that")
        job = cls(workspace, spec, prepared, annotated, index, priors, init)
        job.selection()
        return job

    def in_fold(self, fold: Fold, prepared: Prepared, priors: Priors) -> "Job":
        if not self.spec.train.task.gives_boxes and self.workspace.settings.extract.train_pairs is not None:
            raise UserError(
                "folds score training images, whose detections were chosen by their annotations; "
                "set extract.train_pairs=null and run `sgg extract`"
            )
        if self.init and self.init.info.annotations == self.prepared.digest:
            raise UserError(f"train.init: {self.init.folder} was trained on the images that folds would score")
        return replace(self, fold=fold, prepared=prepared, priors=priors)

    def varied(self, overrides: Mapping[str, Any]) -> "Job":
        """With other training settings, for the same task."""
        workspace = self.workspace.override(overrides)
        return replace(self, workspace=workspace, spec=Spec.of(workspace.settings.train, workspace.source))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for jobs that train the same weights."""
        training = self.spec.for_training()
        code = {name: source.digest for name, source in training.sources.items()}
        inputs = (
            self.prepared.digest,
            self.index and self.index.digest,
            self.priors.digest,
            self.init and self.init.info.weights,
        )
        files, fast_paths = self.workspace.data_digests(training.files), self.workspace.settings.fast_paths
        return digest(TRAINING_VERSION, training.train.model_dump(exclude={"init"}), code, files, fast_paths, *inputs)

    @cached_property
    def loader(self) -> Loader:
        also = None if self.spec.train.task.gives_boxes else self.annotated
        return Loader(self.prepared.scenes, self.spec.train, self.index, also)

    @cached_property
    def annotated_loader(self) -> Loader:
        train = self.spec.train
        return self.loader if train.task.gives_boxes else Loader(self.prepared.scenes, train, self.annotated)

    @property
    def images(self) -> np.ndarray:
        """All that training and validation read."""
        scenes = self.prepared.scenes
        return np.sort(np.concatenate([scenes.images(split) for split in SPLITS if self.fold or split != "test"]))

    @cached_property
    def data(self) -> TrainingData:
        images = self.prepared.scenes.images("train")
        return TrainingData(self.prepared.scenes.take(images), images, self.priors, self.workspace.home, self._taught)

    @property
    def cell_folder(self) -> Path:
        """Where studies and teachers keep this job's run."""
        return self.workspace.folder / "runs" / CELLS / self.fingerprint[:16]

    @cached_property
    def teacher_job(self) -> "Job | None":
        spec = self.spec.of_teacher(self.workspace.source)
        return replace(self, spec=spec, index=self.annotated, teacher=None) if spec else None

    def _taught(self) -> Iterator[TeacherScores]:
        if (job := self.teacher_job) is None:
            raise UserError("data.teacher is only there for a debiasing method with needs_teacher = True")
        images = job.schedule.images if self.teacher else job.schedule.images[:_CHECKED_IMAGES]
        return teacher_scores(self.teacher or job.build_system(), job.loader, images, self.data)

    @cached_property
    def schedule(self) -> Schedule:
        scenes = self._relabelled()
        images = scenes.related_images("train")
        if not len(images):
            raise UserError("no training image has a relation; see `sgg inspect`")
        resample = next((partial(own.type.resample, own.settings) for own in self.spec.with_hook("resample")), None)
        return Schedule(scenes, images, self.spec.train, resample)

    def _relabelled(self) -> Scenes:
        for own in self.spec.with_hook("relabel_pairs"):
            if (relations := own.type.relabel_pairs(own.settings, self.data)) is not None:
                return self.prepared.scenes.with_relations(self.data.image_ids, relations, f"{own.name}.relabel_pairs")
        return self.prepared.scenes

    @cached_property
    def inputs(self) -> ModelInputs:
        schedule = self.schedule
        as_annotated = schedule.resampling is None and schedule.scenes is self.prepared.scenes
        statistics = {
            own.key: {
                name: np.asarray(values)
                for name, values in own.type.compute_statistics(own.settings, self.data).items()
            }
            for own in self.spec.with_hook("compute_statistics")
        }
        priors = self.priors if as_annotated else schedule.as_sampled(self.priors)
        return ModelInputs(priors, self.index.info.shape if self.index else None, schedule.epoch_steps, statistics)

    def build_system(self) -> System:
        system = build_system(self.spec.for_training(), self.inputs, self.workspace.home)
        use_fast_paths(system, self.workspace.settings.fast_paths)
        if standardisers := system.model.standardisers:
            standardisers.fit(self.annotated_loader.unlabelled(self.schedule.spread(_SCALING_IMAGES), 16, pieces=True))
        if self.init:
            store = self.index.info if self.index else None
            start_from(self.init, system, self.spec.for_training(), self.inputs, store, self.workspace.home)
        return system

    def selection(self) -> tuple[Protocol, list[int], str]:
        """The protocol, the Ks and the key that give `train.select`, or R@50 where that is null."""
        train = self.spec.train
        prefix, _, key = (train.select or "R@50").rpartition("/")
        if prefix not in ("", *get_args(Protocol)):
            raise UserError(f"train.select is {train.select}; only vrd/ or open-images/ may come before the metric")
        protocol, k = cast(Protocol, prefix or "vg"), key.rpartition("@")[2]
        ks = sorted({*KS, int(k)}) if k.isdecimal() and int(k) else list(KS)
        if key not in (names := metric_names(train.task, protocol, ks)):
            raise UserError(f"train.select: {train.task} has no metric {key!r}; {suggestion(key, names)}")
        return protocol, ks, key
