"""`sgg eval`: score a run on a split, from the cache."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from sgg.console import say
from sgg.datasets.origin import Origin
from sgg.errors import UserError
from sgg.evaluation.export import check_replaceable
from sgg.evaluation.results import Results
from sgg.files.atomic import replacing, write_json
from sgg.files.fingerprints import digest
from sgg.files.tables import write_csv
from sgg.settings.overrides import flatten, merge, validate
from sgg.settings.sections import Protocol, TrainSettings
from sgg.structures.scenes import Split
from sgg.trainer.model.spec import idle_sections, section_name
from sgg.trainer.runs.folder import MAIN, Run, params_digests, portable, run_folder
from sgg.trainer.runs.restore import LoadedRun, load_spec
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


def open_run(workspace: Workspace, name: str = MAIN, code: Collection[str] = ()) -> LoadedRun:
    """The run with its own settings, and those test-time settings that the workspace's overrides switch."""
    run = Run.open(run_folder(workspace, name))
    if name == MAIN:  # the working run stands for params.yaml, while a named one keeps what it was trained with
        for section, now in params_digests(workspace).items():
            if run.info.params[section] != now:
                raise UserError(f"{section} in params.yaml has changed since {run.folder} was trained; run `sgg train`")
    current = workspace.settings.train
    named = {*code, current.head, *current.modules, *current.debias}
    trained = load_spec(run, workspace.folder, named)

    given = {key: value for key, value in workspace.overrides.items() if key.startswith("train.")}
    values = merge({"train": trained.train.model_dump()}, given)["train"]
    if "train.debias" in given:
        values["debias"] = [*trained.for_training().train.debias, *current.debias]
    for key in {section_name(name) for name in values["debias"]} - set(trained.train.sections):
        values[key] = current.sections.get(key, {})
    switched = validate(TrainSettings, values, "-S", "train.")
    idle_sections(switched, {*given, "train.debias"})
    spec = load_spec(run, workspace.folder, named, switched)

    before, after = (flatten(own.for_training().train.model_dump(), "train.") for own in (trained, spec))
    before |= flatten(run.info.extract.model_dump(), "extract.")
    extract = flatten(portable(workspace.settings.extract).model_dump(), "extract.")
    after |= {key: value for key, value in extract.items() if key in workspace.overrides}
    for key, value in after.items():
        if before.get(key) != value:
            raise UserError(f"{run.folder} was trained with {key}={before.get(key)}; changing that needs `sgg train`")
    return LoadedRun(workspace, run, spec)


def evaluate(
    workspace: Workspace,
    name: str = MAIN,
    split: Split = "val",
    protocol: Protocol = "vg",
    predictions: str | Path | None = None,
    code: Collection[str] = (),
    draw: int = 0,
) -> Evaluation:
    """`code` names the user's classes that the run may import, besides those of the workspace's settings.

    `draw` images are drawn beside their annotations, into the run's `drawings/`.
    """
    name = name.replace("\\", "/").removeprefix("runs/").removesuffix("/")  # as a shell completes it
    if predictions:
        check_replaceable(Path(predictions), Origin(workspace).files())
    loaded = open_run(workspace, name, code)
    results = loaded.score(split, protocol, Path(predictions) if predictions else None)
    stem = "-".join([split, *[protocol] * (protocol != "vg"), *_variant(workspace, loaded)])
    path = loaded.run.folder / "metrics" / f"{stem}.json"
    write_csv(results.by_predicate(), path.with_suffix(".csv"))
    results.save(path.with_suffix(".npz"))
    write_json(path, results.metrics())
    if draw:
        _draw(loaded, split, draw, loaded.run.folder / "drawings" / stem)
    model = " + ".join(chosen.name for chosen in loaded.spec.components) + " (offsets alone)" * loaded.offsets_only
    caption = f"{name}: {model}; {split} split, {results.task}, {protocol} protocol; {loaded.run.info.features}"
    return Evaluation(results, caption, path)


def _draw(loaded: LoadedRun, split: Split, count: int, folder: Path) -> None:
    from sgg.trainer.runs.examples import draw_examples, example_images

    if not len(images := example_images(loaded.prepared, split, count)):
        raise UserError(f"there is nothing to draw: {loaded.prepared.image_folder} has no photo of the {split} split")
    for image, drawing in draw_examples({"Prediction": loaded}, images):
        with replacing(folder / f"{image}-{Path(loaded.prepared.scenes[image].name).stem}.png") as temporary:
            drawing.save(temporary)
    say(f"Drew {len(images)} images into {folder}")


def _variant(workspace: Workspace, loaded: LoadedRun) -> list[str]:
    """The words that keep the files of switched test-time settings apart from those of `params.yaml`."""
    words = []
    if loaded.spec.train != loaded.run.info.train:
        methods = [chosen for chosen in loaded.spec.debias if chosen.type.test_time]
        words = [chosen.key for chosen in methods] or ["plain"]
        changed = [chosen.settings.model_dump(exclude_defaults=True) for chosen in methods]
        words += [f"{key}={value}" for settings in changed for key, value in settings.items()]
    own, file = (
        w.settings.eval.model_dump(exclude={"batch_size"}) for w in (workspace, Workspace.open(workspace.folder))
    )
    for key, value in own.items():
        if value != file[key]:
            words.append(f"{key}={digest(value)[:8] if key == 'zero_shot' else value}")
    return [re.sub(r"[^\w=.,-]", "", word) for word in words]
