"""Real DVC on one workspace. Each stage is a process that imports torch, so the tests share their runs."""

import json
import re
import shutil
from types import SimpleNamespace

import pytest

from sgg import extract
from tests import demo_workspace
from tests.commands import contents, edit_params, sgg, shell
from tests.manual import blocks

COMMIT = "git -c user.name=test -c user.email=test@localhost commit --quiet --message"


def repro(folder):
    return re.findall(r"Running stage '(.*)'", shell(folder, "dvc repro").out)


def stale(folder):
    """The stages that DVC would run next, once `prepare` has looked at the user's files."""
    sgg(folder, "stamp")
    return set(json.loads(shell(folder, "dvc status --json").out)) - {"prepare", "extract"}


def stores(folder):
    return {path: path.stat().st_mtime_ns for path in (folder / "cache" / "stores").rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A committed run of `freq`, then one of the documented head."""
    workspace = demo_workspace.make(tmp_path_factory.mktemp("dvc"), {"train.head": "freq"})
    folder = workspace.folder
    (folder / "my_head.py").write_text(blocks("extending.md", "python")[0])
    extract(workspace)
    first = repro(folder)
    changed = shell(folder, "git status --porcelain --untracked-files=no").out
    shell(folder, "git add .")
    shell(folder, f"{COMMIT} freq")
    edit_params(folder, {"train.head": "my_head:Neighbours"})
    return SimpleNamespace(folder=folder, first=first, changed=changed, stores=stores(folder), second=repro(folder))


@pytest.fixture
def folder(history, tmp_path):
    return shutil.copytree(history.folder, tmp_path / "copy", symlinks=True)


def test_repro_runs_every_stage_and_changes_no_tracked_file(history):
    assert history.first == ["prepare", "extract", "stats", "train", "eval"] and history.changed == ""


def test_a_new_head_redoes_only_training_and_evaluation(history):
    assert history.second == ["prepare", "extract", "train", "eval"]  # the first two only check
    assert stores(history.folder) == history.stores != {}


def test_an_edit_of_the_head_or_the_word_vectors_reruns_what_depends_on_it(folder):
    with (folder / "my_head.py").open("a") as file:
        file.write("# a comment\n")
    assert stale(folder) == set()
    with (folder / "my_head.py").open("a") as file:
        file.write("EDITED = True\n")
    assert stale(folder) == {"train"}
    with (folder / "words.txt").open("a") as file:
        file.write("\nword 1 1 1 1 1 1 1 1")
    assert stale(folder) == {"stats", "train"}


def test_metrics_are_compared_and_each_loss_is_plotted(history):
    changes = json.loads(shell(history.folder, "dvc metrics diff --json --all").out)["runs/main/metrics/val.json"]
    assert changes["R@50"]["new"] == json.loads((history.folder / "runs/main/metrics/val.json").read_text())["R@50"]
    plots = json.loads(shell(history.folder, "dvc plots show --json").out)
    assert not plots.get("errors")
    assert set(plots["data"]) == {"priors/long_tail.png", "Loss", "Validation recall", "Recall by predicate"}
    loss = plots["data"]["Loss"][0]["content"]
    assert {row[loss["encoding"]["color"]["field"]] for row in loss["data"]["values"]} == {
        "total",
        "predicate",
        "related",
    }


def test_a_queued_experiment_neither_copies_nor_rebuilds_the_cache(folder):
    before = stores(folder)
    shell(folder, "dvc exp run --queue --name queued -S train.head=product")
    try:
        log = shell(folder, "dvc exp run --run-all").out
    finally:
        shell(folder, "dvc queue stop")
    assert f"Computed 0 images and reused 20; {folder / 'cache'}" in log and "Stage 'stats' didn't change" in log
    assert stores(folder) == before
    kept = set(contents(folder / ".dvc" / "cache").values())
    assert max(before, key=lambda path: path.stat().st_size).read_bytes() not in kept
    [row] = [line for line in shell(folder, "dvc exp show --csv").out.splitlines() if line.startswith("queued")]
    assert ",product," in row and "Failed" not in row


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"extract.weights": "absent.pth"}, "no such weight file"),
        ({"data": {"format": "scenes", "source": "mine.jsonl", "images": "unmounted"}}, "unmounted"),
    ],
)
def test_a_mistake_destroys_nothing(folder, mistake, message):
    shutil.copy(folder / "data" / "scenes.jsonl", folder / "mine.jsonl")
    outputs = [folder / name for name in ("runs", "priors", "cache/stores", "data/arrays")]
    before, settings = list(map(contents, outputs)), (folder / "params.yaml").read_text()
    edit_params(folder, mistake)
    assert message in shell(folder, "dvc repro", status=1).err
    assert list(map(contents, outputs)) == before
    (folder / "params.yaml").write_text(settings)
    sgg(folder, "eval")


def test_an_edit_of_the_settings_during_a_stage_makes_it_run_again(folder):
    edit_params(folder, {"train.epochs": 1})
    shell(folder, "dvc commit --force train")  # what DVC records when the stage ends
    assert stale(folder) == {"train"}
