"""`sgg eval`: score a run on a split, from the cache."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from sgg.console import say
from sgg.datasets.origin import Origin
from sgg.errors import UserError
from sgg.evaluation.export import check_replaceable
from sgg.evaluation.results import Results
from sgg.files.atomic import replacing, write_json
from sgg.files.fingerprints import digest
from sgg.files.ownership import claim
from sgg.files.tables import write_csv
from sgg.runtime.devices import say_device
from sgg.runtime.user_code import name_classes
from sgg.settings.overrides import flatten, merge, validate
from sgg.settings.sections import Protocol, TrainSettings
from sgg.structures.scenes import Split
from sgg.trainer.engine.restore import LoadedRun, trusted_sources
from sgg.trainer.model.spec import Spec, refuse_idle
from sgg.trainer.runs.contents import is_metrics_file
from sgg.trainer.runs.folder import MAIN, Run, params_digests, portable, run_folder
from sgg.workspace import Workspace


@dataclass(frozen=True)
class Evaluation:
    results: Results
    caption: str
    """The model, split, task, protocol and features."""
    path: Path
    """The metrics file. Beside it are the recall by predicate (.csv) and the per-image results (.npz)."""

    @property
    def metrics(self) -> dict[str, float | None]:
        return self.results.metrics()


def open_run(workspace: Workspace, name: str = MAIN, code: Collection[str | type] = ()) -> LoadedRun:
    """The run with its own settings, and those test-time settings that the workspace's overrides switch."""
    run = Run.open(run_folder(workspace, name))
    if run.folder.name == MAIN:  # the working run stands for params.yaml; a named one keeps what it was trained with
        for section, now in params_digests(workspace).items():
            if run.info.params[section] != now:
                raise UserError(f"{section} in params.yaml has changed since {run.folder} was trained; run `sgg train`")
    sources = dict(workspace.sources)
    named = [*name_classes(list(code), workspace.folder, sources), *workspace.settings.train.components]
    sources |= trusted_sources(run, named, workspace.folder, sources)
    workspace = replace(workspace, sources=sources)
    return LoadedRun(workspace, run, _switched(run, workspace))


def _switched(run: Run, workspace: Workspace) -> Spec:
    """The run's spec under the overrides, which may change only what acts at test time."""
    current, stored = workspace.settings, Spec.of(run.info.train, workspace.source)
    trained = stored.for_training().train
    given = {key: value for key, value in workspace.overrides.items() if key.startswith("train.")}
    if "train.debias" in given:
        given["train.debias"] = [*trained.debias, *current.train.debias]
    values = merge({"train": current.train.sections | stored.train.model_dump()}, given)["train"]
    spec = Spec.of(validate(TrainSettings, values, "-S", "train."), workspace.source)
    refuse_idle(spec.train, given)
    if spec.train.context_loss and not run.info.train.context_loss and "train.context_loss" not in given:
        needy = next(own.name for own in spec.debias if own.type.needs_context_loss)
        problem = f"{needy} cancels the frequency bias, without which {run.folder} predicts almost nothing; "
        problem += f"train it again with train.debias={needy}"
        if needy not in run.info.train.debias:
            raise UserError(problem)
        say(problem)

    before = flatten({"train": trained.model_dump(), "extract": run.info.extract.model_dump()})
    after = flatten(
        {"train": spec.for_training().train.model_dump(), "extract": portable(current.extract).model_dump()}
    )
    for key, value in after.items():
        if before.get(key) != value and (key.startswith("train.") or key in workspace.overrides):
            raise UserError(f"{run.folder} was trained with {key}={before.get(key)}; changing that needs `sgg train`")
    return spec


def evaluate(
    workspace: Workspace,
    name: str = MAIN,
    split: Split = "val",
    protocol: Protocol = "vg",
    predictions: str | Path | None = None,
    code: Collection[str | type] = (),
    draw: int = 0,
    probabilities: bool = False,
) -> Evaluation:
    """`code` has the user's classes, or their names, that the run may use besides those of the workspace's settings.

    `draw` images are drawn beside their annotations, into the run's `drawings/`. `probabilities` adds those of
    every pair to `predictions`.
    """
    if probabilities and not predictions:
        raise UserError("--probabilities adds to the file of --predictions; name that too")
    if predictions:
        check_replaceable(Path(predictions), Origin(workspace).files())
    loaded = open_run(workspace, name, code)
    stem = "-".join([split, *([] if protocol == "vg" else [protocol]), *_variant(loaded)])
    for path in (loaded.run.folder / "metrics" / f"{stem}.{kind}" for kind in ("json", "csv")):
        claim(path, is_metrics_file, "move it")
        if predictions and path.resolve() == Path(predictions).resolve():
            raise UserError(f"{path} is where the metrics go; choose another name for --predictions")
    say_device(workspace.settings.device)
    results = loaded.score(split, protocol, Path(predictions) if predictions else None, probabilities)
    with loaded.run.writing_metrics() as folder:
        results.save(folder / f"{stem}.npz")
        write_csv(results.by_predicate(), folder / f"{stem}.csv")
        write_json(path := folder / f"{stem}.json", results.metrics())
        if draw:
            _draw(loaded, split, draw, loaded.run.folder / "drawings" / stem)
    return Evaluation(results, loaded.caption(split, protocol), path)


def _draw(loaded: LoadedRun, split: Split, count: int, folder: Path) -> None:
    from sgg.trainer.engine.examples import draw_examples, example_images

    if not len(images := example_images(loaded.prepared, split, count)):
        raise UserError(f"there is nothing to draw: {loaded.prepared.image_folder} has no photo of the {split} split")
    for image, drawing in draw_examples({"Prediction": loaded}, images):
        with replacing(folder / f"{image}-{Path(loaded.prepared.scenes[image].name).stem}.png") as temporary:
            drawing.save(temporary)
    say(f"Drew {len(images)} images into {folder}")


def _variant(loaded: LoadedRun) -> list[str]:
    """The words that keep the files of switched test-time settings apart from those of `params.yaml`."""
    workspace, words = loaded.workspace, []
    if loaded.spec.train != Spec.of(loaded.run.info.train, workspace.source).train:
        methods = [own for own in loaded.spec.debias if own.type.test_time]
        words = [own.key for own in methods] or ["plain"]
        changed = [own.settings.model_dump(exclude_defaults=True) for own in methods]
        words += [f"{key}={value}" for settings in changed for key, value in settings.items()]
    own, file = (
        w.settings.eval.model_dump(exclude={"batch_size"}) for w in (workspace, Workspace.open(workspace.folder))
    )
    for key, value in own.items():
        if value != file[key]:
            words.append(f"{key}={digest(value)[:8] if key == 'zero_shot' else value}")
    return [re.sub(r"[^\w=.,-]", "", word) for word in words]
