from pathlib import Path

import pytest

from sgg.errors import UserError
from sgg.files import atomic
from sgg.files.atomic import publishing
from sgg.files.ownership import claim, claim_folder
from sgg.structures.records import holds_own_predictions
from tests.commands import ROOT, contents

NAMES = ["model/*", "curves.csv"]


def fill(folder, text, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def publish(folder, text):
    with publishing(folder, NAMES) as draft:
        fill(draft, text, "model/run.json")


def test_a_new_folder_takes_over_the_users_files_and_none_of_sggs(tmp_path):
    fill(tmp_path / "run", "old", "model/run.json", "model/weights", "curves.csv")
    fill(tmp_path / "run", "mine", "notes.txt", ".gitignore", "plots/a.png")
    publish(tmp_path / "run", "new")
    mine = {Path("run", name): b"mine" for name in ("notes.txt", ".gitignore", "plots/a.png")}
    assert contents(tmp_path) == mine | {Path("run/model/run.json"): b"new"}


def test_the_users_files_outlive_a_crash_after_the_swap(tmp_path, monkeypatch):
    fill(tmp_path / "run", "mine", "notes.txt")
    with monkeypatch.context() as patch:
        patch.setattr(atomic, "_retire", lambda *_: None)
        publish(tmp_path / "run", "first")
    publish(tmp_path / "run", "second")
    assert contents(tmp_path) == {Path("run/notes.txt"): b"mine", Path("run/model/run.json"): b"second"}


def test_an_outputs_name_is_the_users_in_a_folder_that_sgg_did_not_write(tmp_path):
    def claimed():
        claim_folder(tmp_path, NAMES, lambda folder: (folder / "model/run.json").exists(), "move it")

    fill(tmp_path, "mine", "notes.txt")
    claimed()
    fill(tmp_path, "mine", "curves.csv")
    with pytest.raises(UserError, match=r"curves\.csv, which it did not write; move it"):
        claimed()
    fill(tmp_path, "ours", "model/run.json")
    claimed()


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_predictions_of_every_release_are_sggs_own_until_the_user_adds_to_them(tmp_path, version):
    path, sample = tmp_path / "graphs.jsonl", ROOT / "tests" / "formats" / version
    path.write_bytes(own := (sample / "runs/main/predictions.jsonl").read_bytes())
    claim(path, holds_own_predictions, "move it")
    path.write_bytes(own + (sample / "data/scenes.jsonl").read_bytes())
    with pytest.raises(UserError, match="did not write"):
        claim(path, holds_own_predictions, "move it")
