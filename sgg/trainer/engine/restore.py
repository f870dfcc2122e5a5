"""Rebuilding a run's model, and running it on the cache that it was trained on."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from sgg.cache.index import open_index
from sgg.console import say
from sgg.datasets.prepared import Prepared, load_prepared
from sgg.errors import UserError
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.export import prediction_record, with_probabilities
from sgg.evaluation.ranking import Prediction
from sgg.evaluation.results import Results
from sgg.files.fingerprints import file_digest
from sgg.runtime.devices import pick_device, use_fast_paths
from sgg.runtime.user_code import Source
from sgg.settings.sections import Protocol
from sgg.structures.records import Record, write_records
from sgg.structures.scenes import Split
from sgg.trainer.data.loader import Loader
from sgg.trainer.engine.inference import predict_images
from sgg.trainer.model.spec import Spec
from sgg.trainer.model.system import ModelInputs, System, build_system
from sgg.trainer.runs.folder import Run
from sgg.trainer.runs.migrations import v1_digest
from sgg.workspace import Workspace, resolve


def require_trust(run: Run, name: str, named: Collection[str]) -> None:
    if ":" in name and name not in named:
        how = "pass the class as `code`" if name.startswith("__main__:") else f"name it with --code {name}"
        raise UserError(f"{run.folder} runs the code of {name}; if you trust it, {how}")


def trusted_sources(run: Run, named: Collection[str], folder: Path, given: Mapping[str, Source]) -> dict[str, Source]:
    """The user's classes as the run was trained with them. Each must be `named` again before any is run."""
    for name in run.info.train.components:
        require_trust(run, name, named)
    sources = {name: as_kept(kept, folder, given, run.folder) for name, kept in run.sources(folder).items()}
    for name, expected in run.info.code.items():
        sources[name] = given.get(name) or Source.find(name, folder)
        if v1_digest(sources[name]) != expected:
            raise UserError(f"the source of {name} has changed since {run.folder} was trained; {run.retraining}")
    return sources


def as_kept(kept: Source, folder: Path, given: Mapping[str, Source], owner: object) -> Source:
    """The class where it lies, unless it was edited since `owner` kept this copy."""
    with suppress(UserError):  # the file may be gone, or half edited
        if (now := given.get(kept.name) or Source.find(kept.name, folder)).digest == kept.digest:
            return now
        kept = replace(kept, root=now.root or kept.root)
    say(f"Using {kept.name} as it was when {owner} was made; later edits need new training")
    return kept


def load_system(run: Run, spec: Spec, folder: Path, device: torch.device) -> System:
    """`folder` holds the components' data files."""
    for name, expected in run.info.files.items():
        if not (path := resolve(name, folder)).is_file() or file_digest(path) != expected:
            raise UserError(f"{path} has changed or gone since {run.folder} was trained; {run.retraining}")
    info = run.info
    inputs = ModelInputs(run.priors, info.store.shape if info.store else None, info.epoch_steps, run.statistics())
    system = build_system(spec, inputs, folder)
    try:
        system.load_state_dict(run.state())
    except RuntimeError as error:
        mismatch = " ".join(str(error).split("\n")[1].split())
        raise UserError(f"{run.weights_path} does not fit the run's settings: {mismatch:.300}") from None
    return system.to(device).eval()


class LoadedRun:
    """A run's model on the cache that it was trained on."""

    def __init__(self, workspace: Workspace, run: Run, spec: Spec, prepared: Prepared | None = None) -> None:
        self.workspace, self.run, self.spec = workspace, run, spec
        if prepared is None:
            prepared = run.info.fold.apply(load_prepared(workspace)) if run.info.fold else load_prepared(workspace)
        self.prepared = prepared
        index = open_index(workspace, run.info.index_name) if run.info.index_name else None
        if run.info.annotations != self.prepared.digest or run.info.index != (index and index.digest):
            what = "annotations" if run.info.annotations != self.prepared.digest else "features"
            raise UserError(f"the {what} have changed since {run.folder} was trained; {run.retraining}")
        self.offsets_only = workspace.settings.eval.logits == "offsets"
        if self.offsets_only and not spec.with_hook("offset"):
            raise UserError(f"eval.logits is offsets, but no module of {run.folder} gives one")
        self.loader = Loader(self.prepared.scenes, spec.train, index)
        self.system = load_system(run, spec, workspace.home, pick_device(workspace.settings.device))
        use_fast_paths(self.system, workspace.settings.fast_paths)

    def predict(self, images: np.ndarray) -> Iterator[tuple[int, Prediction]]:
        return predict_images(
            self.system, self.loader, images, self.workspace.settings.eval.batch_size, self.offsets_only
        )

    def caption(self, split: Split, protocol: Protocol) -> str:
        model = self.spec.train.description + (" (offsets alone)" if self.offsets_only else "")
        images = f"{self.run.info.fold}, {split} part" if self.run.info.fold else f"{split} split"
        conditions = f"{images}, {self.spec.train.task}, {protocol} protocol; {self.run.info.features}"
        return f"{self.run.folder.name}: {model}; {conditions}"

    def evaluator(
        self, split: Split, protocol: Protocol, ks: Sequence[int] = (), only: Collection[str] = ()
    ) -> Evaluator:
        scenes, settings, task = self.prepared.scenes, self.workspace.settings.eval, self.spec.train.task
        if not task.gives_boxes and split == "train":
            raise UserError("the detections of training images were chosen by their annotations; use val or test")
        if split == "test" and self.run.info.fold:
            raise UserError(f"{self.run.folder} is one fold of a cross-validation, which has no test split")
        if not len(scenes.images(split)):
            raise UserError(f"the {split} split is empty; see data.val_fraction and data.test_fraction")
        zero_shot = self.workspace.input(settings.zero_shot) if settings.zero_shot else None
        return Evaluator(
            scenes, split, task, protocol, ks or settings.ks, () if only else settings.top_n, zero_shot, only
        )

    def score(
        self, split: Split, protocol: Protocol = "vg", predictions: Path | None = None, probabilities: bool = False
    ) -> Results:
        scenes, settings = self.prepared.scenes, self.workspace.settings.eval
        images, evaluator = scenes.images(split), self.evaluator(split, protocol)

        def records() -> Iterator[Record]:
            for image, prediction in self.predict(images if predictions else self.loader.by_size(images)):
                evaluator.add(image, prediction)
                if predictions:
                    record = prediction_record(
                        prediction, scenes.vocabulary, scenes[image], max(settings.ks), split, protocol
                    )
                    yield with_probabilities(record, prediction, scenes.vocabulary) if probabilities else record

        if predictions:
            write_records(predictions, records())
        else:
            list(records())
        return replace(evaluator.results(), weights=self.run.info.weights)
