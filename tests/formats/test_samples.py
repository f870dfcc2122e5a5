"""What a released version stored must open, whole, in this one."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import sgg
from sgg.evaluation.results import Results
from sgg.stats.priors import Priors
from sgg.structures.records import read_records

SAMPLES = sorted(Path(__file__).parent.glob("v*"))
RUNS = [run for sample in SAMPLES for run in sorted((sample / "runs").iterdir())]


def opened(sample, tmp_path):
    return sgg.Workspace.open(shutil.copytree(sample, tmp_path / "copy"))


def scores(path):
    return {
        (record["image"], relation["subject"], relation["predicate"], relation["object"]): relation["score"]
        for _, record in read_records(path)
        for relation in record["relations"]
    }


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parents[1].name}-{run.name}")
def test_a_stored_run_predicts_what_it_did(run, tmp_path):
    sgg.evaluate(opened(run.parents[1], tmp_path), run.name, predictions=tmp_path / "now.jsonl", code=["my_head:Mine"])
    then, now = scores(run / "predictions.jsonl"), scores(tmp_path / "now.jsonl")
    shared = sorted(then.keys() & now.keys())  # near-ties at the end of the list may fall the other way
    assert len(shared) > 0.95 * len(then)
    np.testing.assert_allclose([now[key] for key in shared], [then[key] for key in shared], rtol=1e-3)
    assert Results.load(run / "metrics" / "val.npz").metrics()["triples"] > 0


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_a_stored_cache_and_its_priors_are_whole_and_train_a_new_run(sample, tmp_path):
    workspace = opened(sample, tmp_path)
    found = sgg.inspect(workspace, verify=True)
    assert (found.damage, found.notes) == ([], [])
    assert Priors.load(sample / "priors" / "priors.npz").class_counts.sum() > 0
    assert sgg.train(workspace.override({"train.task": "sgdet"}), "new").info.best_epoch == 1


def test_a_run_of_version_1_has_no_copy_of_its_code_and_refuses_an_edit(tmp_path):
    workspace = opened(SAMPLES[0], tmp_path)
    path = workspace.folder / "my_head.py"
    path.write_text(path.read_text().replace("pairs +", "pairs -"))
    with pytest.raises(sgg.UserError, match="source of my_head:Mine has changed"):
        sgg.evaluate(workspace, "mine", code=["my_head:Mine"])
