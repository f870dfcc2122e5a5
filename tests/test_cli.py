import json
import signal
import subprocess
import sys

import numpy as np
import pytest

import sgg as package
from sgg.datasets.prepared import save_prepared
from tests.commands import sgg, shell
from tests.small import scenes

HEAVY = {"numpy", "torch", "pydantic", "pandas", "yaml", "ruamel", "dvc", "dask", "zarr", "PIL"}


def imported(folder, line):
    lines = shell(folder, f"python -X importtime -m sgg {line}").err.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines if line.startswith("import time")}


def test_help_imports_nothing_heavy(tmp_path):
    modules = imported(tmp_path, "--help")
    assert "typer" in modules and not modules & HEAVY


def test_training_imports_neither_detectron2_nor_transformers(small):
    modules = imported(small.folder, "train -S train.epochs=1")
    assert "torch" in modules and not modules & {"detectron2", "transformers"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train -S train.epochs", "write key=value"),
        ("train -S train.epochs=0", "train.epochs is 0"),
        ("train -S train.modules=[lam", "-S train.modules=[lam"),
        ("train -S trian.epochs=1", "did you mean train?"),
        ("train --name ../up", "cannot name a run"),
        ("eval", "`sgg train` makes one"),
        ("predict nowhere a.jpg --out out", "holds no finished run"),
        ("score a.jsonl b.jsonl --task predcls", "b.jsonl: no such file"),
        ("init words.txt", "words.txt"),
    ],
)
def test_a_mistake_is_one_line_with_status_2(small, line, message):
    done = sgg(small.folder, line, status=2)
    assert message in done.err and done.err.count("\n") == 1 and done.out == ""


def test_outside_a_workspace_the_way_to_one_is_named(tmp_path):
    assert "sgg init" in sgg(tmp_path, "train", status=2).err


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_scoring_the_exported_predictions_gives_the_figures_of_eval(small, task):
    sgg(small.folder, f"train -S train.task={task}")
    evaluated = json.loads(sgg(small.folder, "eval --split test --json --predictions p.jsonl -k 3 -k 50").out)
    scored = json.loads(sgg(small.folder, f"score data/scenes.jsonl p.jsonl --task {task} --json -k 3 -k 50").out)
    assert {"R@3", "mR@50", "ngR@50", "zR@50"} <= scored.keys()
    assert scored == pytest.approx({key: evaluated[key] for key in scored})
    assert f"test split, {task}, vg protocol" in sgg(small.folder, "eval --split test").out


def test_data_prepared_with_an_override_leads_to_both_fixes(tmp_path):
    (tmp_path / "params.yaml").write_text("extract: {backbone: null}\n")
    sgg(tmp_path, "prepare -S data.demo_images=10")
    message = sgg(tmp_path, "stats", status=2).err
    assert "data.demo_images" in message and "given again, or put in params.yaml" in message
    assert "`sgg prepare -S data.demo_images=11`" in sgg(tmp_path, "stats -S data.demo_images=11", status=2).err


def test_prepare_counts_the_labels_that_it_respells(tmp_path):
    objects = [{"label": label, "box": [0, 0, 5, 5]} for label in ("Cat", "cat ", "cat")]
    relations = [{"subject": 0, "predicate": "next  to", "object": 1}]
    scene = {"image": "a.jpg", "width": 9, "height": 9, "objects": objects, "relations": relations}
    (tmp_path / "scenes.jsonl").write_text(json.dumps(scene))
    (tmp_path / "params.yaml").write_text("data: {format: scenes, source: scenes.jsonl}\n")
    summary = package.prepare(package.Workspace.open(tmp_path))
    [change] = [change for kind, change in summary.changes.items() if "Spellings" in kind]
    assert (summary.classes, change.count, change.examples) == (1, 3, ["Cat", "cat ", "next  to"])


def test_the_frequency_baseline_on_vrd_has_its_known_figures(tmp_path, test_data):
    source = test_data / "vrd"
    sgg(tmp_path, f"init . --preset vrd -S data.source={source} -S train.head=freq -S stats.words=glove:words.txt")
    (tmp_path / "words.txt").write_text("person " + " ".join(map(str, np.linspace(-1, 1, 8))))
    for stage in "prepare", "extract", "stats -S stats.samples=4", "train -S stats.samples=4":
        sgg(tmp_path, stage)
    metrics = json.loads(sgg(tmp_path, "eval --split test --protocol vrd --json").out)
    assert metrics["R@50"] == pytest.approx(52, abs=1) and metrics["zero_shot_triples"] == 1169


def test_ctrl_c_says_how_to_resume(small):
    command = [sys.executable, "-m", "sgg", "train", "-S", "train.epochs=100000"]
    with subprocess.Popen(command, cwd=small.folder, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Epoch"))
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 130 and "same command again" in rest and "Traceback" not in rest


def test_an_empty_study_file_is_refused(small):
    (small.folder / "empty.yaml").touch()
    assert "empty.yaml is empty" in sgg(small.folder, "ablate empty.yaml", status=2).err


def test_a_terminal_that_shows_only_ascii_gets_its_tables(small, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "long tail" in shell(small.folder, "sgg inspect").out


def test_a_stale_named_run_and_a_run_named_without_its_folder_each_give_the_fix(small):
    sgg(small.folder, "train --name keep -S train.head=freq")
    assert "did you mean runs/keep?" in sgg(small.folder, "predict keep a.jpg --out out", status=2).err
    changed = scenes()
    changed.labels[0] = changed.labels[0] % 6 + 1
    save_prepared(small, changed)
    assert "`sgg train --name keep --force`" in sgg(small.folder, "eval keep", status=2).err
