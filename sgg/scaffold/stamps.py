"""Digests of the inputs that `dvc.yaml` cannot name, because only the settings know where they are."""

from contextlib import suppress

from sgg.errors import UserError
from sgg.files.atomic import write_json
from sgg.stats.priors import word_file_digest
from sgg.trainer.runs.folder import MAIN, Run, initial_run, run_folder, swap_lock
from sgg.workspace import Workspace


def write_stamps(workspace: Workspace) -> None:
    """Every `dvc repro` calls this, so it also clears the metrics that a restored run has left behind."""
    stamps = {
        "code": _code(workspace) | _init(workspace),
        "words": word_file_digest(workspace),
        "zero_shot": workspace.zero_shot_digest(),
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
