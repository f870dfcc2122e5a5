"""Rebuilding a run's model, and running it on the cache that it was trained on."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from sgg.cache.index import open_index
from sgg.datasets.prepared import Prepared, load_prepared
from sgg.errors import UserError
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.export import prediction_record
from sgg.evaluation.ranking import Prediction
from sgg.evaluation.results import Results
from sgg.runtime import user_code
from sgg.runtime.devices import pick_device
from sgg.settings.sections import Protocol, TrainSettings
from sgg.structures.records import Record, write_records
from sgg.structures.scenes import Split
from sgg.trainer.data.loader import Loader
from sgg.trainer.engine.inference import predict_images
from sgg.trainer.interface.components import Module, Setup
from sgg.trainer.model.relation_model import RelationModel
from sgg.trainer.model.spec import Spec, overrides
from sgg.trainer.runs.folder import Run
from sgg.workspace import Workspace


def load_spec(run: Run, code_folder: Path, named: Collection[str], train: TrainSettings | None = None) -> Spec:
    """The run's own, or that of `train`. A user's class is imported only if it is `named` again, and unchanged."""
    train = train or run.info.train
    own = [name for name in (train.head, *train.modules, *train.debias) if ":" in name]
    for name in own:
        if name not in named:
            raise UserError(f"{run.folder} runs the code of {name}; if you trust it, name it with --code {name}")
    for name, found in user_code.fingerprints(own, code_folder).items():
        if run.info.code.get(name, found) != found:
            raise UserError(f"the source of {name} has changed since {run.folder} was trained; {run.retraining}")
    return Spec.of(train, code_folder)


def load_model(run: Run, spec: Spec, device: torch.device) -> RelationModel:
    shape = run.info.store.shape if run.info.store else None
    model = RelationModel(spec, Setup(spec.train, run.priors, shape, run.info.epoch_steps))
    try:
        model.load_state_dict(safetensors.torch.load(run.weights()))
    except RuntimeError as error:
        mismatch = " ".join(str(error).split("\n")[1].split())
        raise UserError(f"{run.weights_path} does not fit the run's settings: {mismatch:.300}") from None
    return model.to(device).eval()


class LoadedRun:
    """A run's model on the cache that it was trained on."""

    def __init__(self, workspace: Workspace, run: Run, spec: Spec, prepared: Prepared | None = None) -> None:
        self.workspace, self.run, self.spec = workspace, run, spec
        self.prepared = prepared or load_prepared(workspace)
        index = open_index(workspace, run.info.index_name) if run.info.index_name else None
        if run.info.annotations != self.prepared.digest or run.info.index != (index and index.digest):
            what = "annotations" if run.info.annotations != self.prepared.digest else "features"
            raise UserError(f"the {what} have changed since {run.folder} was trained; {run.retraining}")
        self.offsets_only = workspace.settings.eval.logits == "offsets"
        if self.offsets_only and not any(overrides(module.type, Module, "offset") for module in spec.modules):
            raise UserError(f"eval.logits is offsets, but no module of {run.folder} gives one")
        self.loader = Loader(self.prepared.scenes, index, spec.train, spec.train.task == "sgdet")
        self.model = load_model(run, spec, pick_device(workspace.settings.device))

    def predict(self, images: np.ndarray) -> Iterator[tuple[int, Prediction]]:
        return predict_images(
            self.model, self.loader, images, self.workspace.settings.eval.batch_size, self.offsets_only
        )

    def score(self, split: Split, protocol: Protocol = "vg", predictions: Path | None = None) -> Results:
        scenes, settings, task = self.prepared.scenes, self.workspace.settings.eval, self.spec.train.task
        if task == "sgdet" and split == "train":
            raise UserError("the detections of training images were chosen by their annotations; use val or test")
        if not len(images := scenes.images(split)):
            raise UserError(f"the {split} split is empty; see data.val_fraction and data.test_fraction")
        zero_shot = self.workspace.input(settings.zero_shot) if settings.zero_shot else None
        evaluator = Evaluator(scenes, split, task, protocol, settings.ks, settings.top_n, zero_shot)

        def records() -> Iterator[Record]:
            for image, prediction in self.predict(images if predictions else self.loader.by_size(images)):
                evaluator.add(image, prediction)
                if predictions:
                    yield prediction_record(
                        prediction, scenes.vocabulary, scenes[image].name, scenes.sizes[image], max(settings.ks), split
                    )

        if predictions:
            write_records(predictions, records())
        else:
            list(records())
        return evaluator.results()
