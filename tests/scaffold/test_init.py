from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from sgg.errors import UserError
from sgg.scaffold.ignored import OUTPUTS
from sgg.scaffold.init import PRESETS, init, workspace_files
from sgg.settings.overrides import read_yaml
from sgg.settings.sections import Settings
from sgg.trainer.model.spec import Spec
from sgg.trainer.train import train
from tests.commands import ROOT, edit_params, sgg, shell


def test_the_repositorys_root_is_the_workspace_that_init_writes(tmp_path):
    """After a change to a default or a comment, copy the file here from a new `sgg init DIR`."""
    init(tmp_path)
    for name in workspace_files():
        assert (ROOT / name).read_text() == (tmp_path / name).read_text(), name
    assert set(OUTPUTS) <= set((ROOT / ".gitignore").read_text().split())


def test_with_no_git_identity_the_workspace_is_still_committed(tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[user]\nuseConfigOnly = true\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for role in "AUTHOR", "COMMITTER":
        monkeypatch.delenv(f"GIT_{role}_NAME", raising=False)
        monkeypatch.delenv(f"GIT_{role}_EMAIL", raising=False)
    workspace = init(tmp_path / "my café")
    assert shell(workspace.folder, "git log --format=%an").out == "sgg\n"
    assert shell(workspace.folder, "git status --porcelain").out == ""
    assert workspace.settings.data == Settings().data


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_gives_a_recipe_that_its_features_can_serve(tmp_path, preset):
    workspace = init(tmp_path, [preset])
    Spec.of(workspace.settings.train, workspace.source).check_features(workspace.settings.extract)
    assert {"prepare", "extract", "stats", "train", "eval"} <= set(read_yaml(tmp_path / "dvc.yaml")["stages"])
    assert preset in sgg(tmp_path, "init --help").out


def test_later_presets_win_and_overrides_win_over_all(tmp_path):
    sgg(tmp_path, "init one --preset landmark --preset long-tail -S train.width=24")
    train = read_yaml(tmp_path / "one" / "params.yaml")["train"]
    assert (train["modules"], train["labels"], train["width"]) == (["scene", "transfer", "calibration"], "detector", 24)


def test_every_setting_has_a_comment():
    lines = workspace_files()["params.yaml"].splitlines()
    settings = [(above, line) for above, line in pairwise(lines) if line and not line.lstrip().startswith("#")]
    assert len(settings) > 80
    assert [line for above, line in settings if not above.lstrip().startswith("#") and line[-1] != ":"] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--preset landmarks", "did you mean landmark?"),
        ("-S data.sorce=x", "did you mean data.source?"),
        ("-S train.head=motif", "did you mean motifs?"),
        ("-S train.modules=[lamm,mine:Mine]", "did you mean lam?"),
        ("-S train.eeem.mu=0.5", "did you mean eem?"),
        ("-S train.modules=eem -S train.eem.muu=0.5", "did you mean train.eem.mu?"),
        ("-S train.bgnn.rounds=2", "has no effect"),
        ("-S train.head=freq -S train.modules=lam", "no effect"),
    ],
)
def test_a_typo_is_refused_before_anything_is_made(tmp_path, options, message):
    assert message in sgg(tmp_path, f"init new {options}", status=2).err
    assert not (tmp_path / "new").exists()


def test_a_class_that_is_yet_to_be_written_is_accepted(tmp_path):
    workspace = init(tmp_path, overrides={"train.head": "mine:Mine", "train.Mine.depth": 2})
    assert workspace.settings.train.sections["Mine"] == {"depth": 2}


def test_an_existing_folder_keeps_its_files_and_a_workspace_is_not_replaced(tmp_path):
    (tmp_path / ".gitignore").write_text("private")
    (tmp_path / "notes.txt").write_text("mine")
    init(tmp_path, overrides={"train.epochs": 3})
    assert (tmp_path / ".gitignore").read_text().startswith("private\n/data/")
    assert shell(tmp_path, "git status --porcelain").out == "?? notes.txt\n"
    with pytest.raises(UserError, match="exists already"):
        init(tmp_path)
    assert read_yaml(tmp_path / "params.yaml")["train"]["epochs"] == 3


def test_paths_are_taken_from_where_the_command_is_typed(tmp_path):
    (tmp_path / "scenes.jsonl").touch()
    (tmp_path / "dino").mkdir()
    sgg(tmp_path, "init new -S data.format=scenes -S data.source=scenes.jsonl -S extract.backbone=hf:dino")
    values = read_yaml(tmp_path / "new" / "params.yaml")
    assert (values["data"]["source"], values["extract"]["backbone"]) == ("../scenes.jsonl", "hf:../dino")


@pytest.mark.parametrize("preset", ["landmark", "long-tail"])
def test_a_papers_recipe_trains(small, preset):
    workspace = edit_params(small.folder, {"train": read_yaml(PRESETS[preset])["train"]})
    run = train(workspace.override({"train.width": 16, "train.steps": 20}))
    losses = pd.read_csv(run.folder / "curves.csv")["loss_predicate"]
    assert run.info.train.optimizer == "sgd" and len(losses) > 1 and np.isfinite(losses).all()


def untracked(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return shell(folder, "git ls-files --others --exclude-standard").out.splitlines()


def test_photos_weights_and_word_files_stay_out_of_git(tmp_path):
    init(tmp_path)
    inputs = "vg150/VG_100K/1.jpg", "trip/A.JPG", "model_final.pth", "glove.6B.200d.txt"
    assert untracked(tmp_path, *inputs, "my_head.py") == ["my_head.py"]


def test_inputs_that_are_named_later_stay_out_of_git_in_a_workspace_that_lists_none(tmp_path):
    init(tmp_path)
    (tmp_path / ".gitignore").write_text("\n".join(OUTPUTS))
    untracked(tmp_path, "my [1] words.txt", "dino/config.json", "rcnn.weights", "set/a/1.png", "set/scenes.jsonl")
    networks = {"backbone": "hf:dino", "detector": "maskrcnn:rcnn.weights"}
    data = {"format": "scenes", "source": "set/scenes.jsonl"}
    edit_params(tmp_path, {"data": data, "extract": networks, "stats.words": "glove:my [1] words.txt"})
    sgg(tmp_path, "stamp")
    listed = (tmp_path / ".git/info/exclude").read_text()
    assert untracked(tmp_path) == ["set/scenes.jsonl"]
    sgg(tmp_path, "stamp")
    assert (tmp_path / ".git/info/exclude").read_text() == listed
