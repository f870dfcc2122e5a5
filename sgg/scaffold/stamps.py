"""Digests of the inputs that `dvc.yaml` cannot name, because only the settings know where they are."""

from contextlib import suppress

from sgg.errors import UserError
from sgg.files.atomic import write_json
from sgg.files.fingerprints import digest
from sgg.scaffold.ignored import ignore_named_inputs
from sgg.stats.priors import word_file_digest
from sgg.trainer.runs.folder import MAIN, Run, initial_run, params_digests, run_folder, swap_lock
from sgg.workspace import Workspace


def write_stamps(workspace: Workspace) -> None:
    """Every `dvc repro` calls this, so it also keeps inputs out of git, and clears a restored run's stale metrics."""
    ignore_named_inputs(workspace)
    settings = workspace.settings
    stamps = {
        "code": _code(workspace) | _init(workspace),
        "words": word_file_digest(workspace),
        "zero_shot": workspace.zero_shot_digest(),
        # DVC records a stage's settings when it ends, and so takes an edit during the stage for done.
        "train": params_digests(workspace),
        **{
            name: digest(getattr(settings, name).model_dump(exclude_unset=True))
            for name in ("detector", "stats", "eval")
        },
    }
    for name, value in stamps.items():
        write_json(workspace.folder / "data" / "stamps" / f"{name}.json", value)
    for folder in filter(Run.exists, (workspace.folder / "runs").glob("[!.]*")):
        with suppress(UserError), swap_lock(folder):
            Run.open(folder).remove_stale_metrics()


def _init(workspace: Workspace) -> dict[str, str]:
    """Of the weights that training starts from. `main` as its own start would be stale after every training."""
    run = initial_run(workspace)
    return {"train.init": run.info.weights} if run and run.folder != run_folder(workspace, MAIN) else {}


def _code(workspace: Workspace) -> dict[str, str]:
    """Of the user's classes, and of the data files that they read."""
    if not any(":" in name for name in workspace.settings.train.components):
        return {}
    from sgg.trainer.model.spec import Spec  # it imports torch

    spec = Spec.of(workspace.settings.train, workspace.source)
    return {name: source.digest for name, source in spec.sources.items()} | workspace.data_digests(spec.files)
