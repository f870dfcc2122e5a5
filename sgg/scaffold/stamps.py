"""Digests of the inputs that `dvc.yaml` cannot name, because only the settings know where they are."""

from sgg import user_code
from sgg.outputs import write_json
from sgg.stats.priors import word_file_digest
from sgg.workspace import Workspace


def write_stamps(workspace: Workspace) -> None:
    train, zero_shot = workspace.settings.train, workspace.settings.eval.zero_shot
    stamps = {
        "code": user_code.fingerprints([train.head, *train.modules, *train.debias], workspace.folder),
        "words": word_file_digest(workspace),
        "zero_shot": zero_shot and workspace.file_digests("zero-shot", [workspace.input(zero_shot)])[0].decode(),
    }
    for name, value in stamps.items():
        write_json(workspace.folder / "data" / "stamps" / f"{name}.json", value)
