"""Digests of the inputs that `dvc.yaml` cannot name, because only the settings know where they are."""

from sgg.files.atomic import write_json
from sgg.runtime import user_code
from sgg.stats.priors import word_file_digest
from sgg.workspace import Workspace


def write_stamps(workspace: Workspace) -> None:
    train = workspace.settings.train
    stamps = {
        "code": user_code.fingerprints([train.head, *train.modules, *train.debias], workspace.folder),
        "words": word_file_digest(workspace),
        "zero_shot": workspace.zero_shot_digest(),
    }
    for name, value in stamps.items():
        write_json(workspace.folder / "data" / "stamps" / f"{name}.json", value)
