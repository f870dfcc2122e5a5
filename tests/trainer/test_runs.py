import json
import shutil
from dataclasses import replace
from importlib import import_module

import pandas as pd
import pytest
import safetensors.torch
import torch

from benchmarks.generated import random_maps, write_maps
from sgg import compute_stats, evaluate, train
from sgg.datasets.prepared import save_prepared
from sgg.errors import UserError
from sgg.files.atomic import exclusive
from sgg.pipeline.extract import extract
from sgg.trainer.engine.restore import LoadedRun, load_system
from sgg.trainer.engine.step import Stepper
from sgg.trainer.model.spec import Spec
from tests.cache.extraction import index_of, photo_workspace
from tests.commands import contents, edit_params, sgg, shell
from tests.detectors import write_detector
from tests.small import scenes


def test_main_is_replaced_only_once_its_successor_is_whole(small, monkeypatch):
    before = contents(train(small).folder)
    changed = small.override({"train.seed": 1})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(import_module("sgg.trainer.train"), "write_csv", lambda *_: 1 / 0)
        train(changed)
    assert contents(small.folder / "runs" / "main") == before
    assert train(changed).info.train.seed == 1


def test_any_other_run_needs_force_and_has_one_writer(small):
    sgg(small.folder, "train --name kept -S train.head=freq")
    assert "--force" in sgg(small.folder, "train --name kept", status=2).err
    assert "kept: freq" in sgg(small.folder, "eval kept").out
    with exclusive(small.folder / "runs" / "kept"):
        assert "another sgg command" in sgg(small.folder, "train --name kept --force", status=2).err
    sgg(small.folder, "train --name kept --force -S train.head=product")
    assert "kept: product" in sgg(small.folder, "eval kept").out


def test_the_same_seed_gives_the_same_run_and_another_seed_does_not(small):
    first, second = (train(small, name) for name in "ab")
    assert first.weights() == second.weights() != train(small.override({"train.seed": 1})).weights()
    assert evaluate(small, "a").metrics == evaluate(small, "b").metrics


def test_the_evaluations_batch_size_changes_no_figure(small):
    train(small)
    assert evaluate(small.override({"eval.batch_size": 1})).metrics == evaluate(small).metrics


def test_weights_of_another_head_are_refused_and_the_mismatch_is_named(small):
    run, other = train(small), train(small.override({"train.head": "product"}), "other")
    with pytest.raises(UserError, match=r"does not fit.*head\."):
        load_system(run, Spec.of(other.info.train, small.source), small.folder, torch.device("cpu"))
    shutil.copy(other.weights_path, run.weights_path)
    with pytest.raises(UserError, match=r"weights\.safetensors is damaged, or of another head"):
        evaluate(small)


def test_stale_annotations_features_and_settings_are_refused(small):
    train(small.override({"train.head": "freq"}))
    train(small.override({"train.head": "freq"}), "named")
    edited = edit_params(small.folder, {"train.width": 24})
    with pytest.raises(UserError, match=r"train in params\.yaml has changed"):
        evaluate(edited)
    evaluate(edited, "named")

    before = evaluate(edited, "named").metrics
    write_maps(edited.folder, scenes(), random_maps(6, seed=2))
    extract(edited)
    assert evaluate(edited, "named").metrics == before  # on the features that it was trained on
    with pytest.raises(UserError, match="computed from other features"):
        train(edited)

    corrected = scenes()
    save_prepared(edited, replace(corrected, labels=corrected.labels % 6 + 1))
    with pytest.raises(UserError, match="annotations have changed"):
        evaluate(edited, "named")
    with pytest.raises(UserError, match="`sgg stats`"):
        train(edited)


def test_a_nan_stops_at_its_step_and_the_run_resumes_from_the_kept_checkpoint(small, monkeypatch):
    undisturbed = train(small, "undisturbed")
    steps, step = [], Stepper.__call__

    def poisoned(self, batch, rate):
        steps.append(rate)
        if len(steps) == undisturbed.info.epoch_steps + 2:
            self.system.model.classifier.bias.data.fill_(torch.nan)
        return step(self, batch, rate)

    monkeypatch.setattr(Stepper, "__call__", poisoned)
    with pytest.raises(UserError, match=f"step {undisturbed.info.epoch_steps + 2}: the predicate loss is nan"):
        train(small)
    assert "Resuming after epoch 1" in sgg(small.folder, "train").err
    assert (small.folder / "runs/main/model/weights.safetensors").read_bytes() == undisturbed.weights()


@pytest.mark.parametrize("batch_size", [3, 12])
def test_the_configured_rate_is_the_one_used(small, monkeypatch, batch_size):
    rates, step = [], Stepper.__call__

    def watched(self, batch, rate):
        losses = step(self, batch, rate)
        rates.append(float(self.optimizer.rate))
        return losses

    monkeypatch.setattr(Stepper, "__call__", watched)
    settings = {"batch_size": batch_size, "learning_rate": 2**-9, "warmup": 0, "schedule": "constant", "epochs": 1}
    train(small.override({"train": settings}))
    assert set(rates) == {2**-9}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.bgnn.rounds": 2}, "train.bgnn has no effect"),
        ({"train.eem.mu": 0.5}, "train.eem has no effect"),
        ({"train.head": "freq", "train.modules": ["eem"]}, "eem would have no effect"),
        ({"train.head": "freq", "train.debias": ["tde"]}, "tde would have no effect"),
        ({"train.head": "freq", "train.frequency_bias": False}, "predicts nothing"),
        ({"train.loss_weights.predicat": 2}, "did you mean predicate"),
        ({"train.select": "mAP@50"}, "predcls has no metric"),
        ({"train.task": "sgdet", "extract.boxes": ["annotated"]}, "sgdet needs detections"),
        (
            {"train.modules": ["lam"], "extract": {"detector": None, "backbone": None, "boxes": ["annotated"]}},
            "lam needs photos",
        ),
    ],
)
def test_what_has_no_effect_or_no_meaning_is_refused(small, overrides, message):
    with pytest.raises(UserError, match=message):
        train(small.override(overrides))


def test_test_time_methods_switch_into_files_of_their_own(small):
    run = train(small)
    switches = ["", "-S train.debias=[tde]", "-S train.debias=logit-adjust"]
    switches.append(f"{switches[-1]} -S train.logit-adjust.tau=2")
    for number, switch in enumerate(switches):
        sgg(small.folder, f"eval {switch} --predictions {number}.jsonl")
    names = {path.stem for path in run.folder.glob("metrics/*.json")}
    assert names == {"val", "val-tde", "val-logit-adjust", "val-logit-adjust-tau=2.0"}
    assert len({path.read_bytes() for path in small.folder.glob("?.jsonl")}) == 4

    trained_with = train(small.override({"train.debias": ["tde"]}), "tde")
    assert evaluate(small, "tde").metrics == json.loads((run.folder / "metrics/val-tde.json").read_text())
    assert trained_with.weights() == run.weights()
    for switch in "train.debias=[bls]", "train.head=imp", "extract.grid=3":
        assert "needs `sgg train`" in sgg(small.folder, f"eval -S {switch}", status=2).err


def test_the_losses_table_has_each_term_and_their_total(small):
    run = train(small.override({"train.task": "sgcls"}))
    losses = pd.read_csv(run.folder / "losses.csv").pivot(index="epoch", columns="term", values="value")
    assert {"predicate", "first_pass"} < set(losses) and list(losses.index) == [1, 2]
    assert losses.pop("total").tolist() == pytest.approx(losses.sum(axis=1).tolist())


def test_a_label_that_the_word_vectors_lack_gets_one_message(small, capsys):
    words = small.folder / "words.txt"
    words.write_text(words.read_text().replace("c3 ", "other "))
    compute_stats(small)
    train(small)
    assert capsys.readouterr().err.count("lacks 1 labels, which start from random vectors: c3") == 1


def test_an_edited_run_and_one_of_a_later_format_are_refused(small, monkeypatch):
    path = train(small.override({"train.head": "freq"})).folder / "model" / "run.json"
    monkeypatch.setattr("sgg.trainer.runs.folder.FORMAT", 1)
    with pytest.raises(UserError, match="format version 2"):
        evaluate(small)
    path.write_text(path.read_text().replace("predcls", "sgcls"))
    with pytest.raises(UserError, match="damaged or was edited"):
        evaluate(small)


def test_the_weights_of_the_best_epoch_are_kept_not_those_of_the_last(small, monkeypatch):
    scores, seen = iter([1.0, 3.0, 2.0]), []

    def validate(job, system):
        seen.append(system.model.classifier.weight.detach().clone())
        return {}, next(scores)

    monkeypatch.setattr("sgg.trainer.engine.loop._validate", validate)
    run = train(small.override({"train": {"epochs": 3, "select": "R@50"}}))
    kept = safetensors.torch.load(run.weights())["model.classifier.weight"]
    assert run.info.best_epoch == 2 and [torch.equal(kept, own) for own in seen] == [False, True, False]


def test_a_metric_has_one_meaning_in_the_curves_and_in_sgg_eval(small):
    run = train(small.override({"train": {"select": "vrd/R@50", "epochs": 1}}))
    [row] = pd.read_csv(run.folder / "curves.csv").to_dict("records")
    assert row["R@50"] == pytest.approx(evaluate(small).metrics["R@50"])
    assert row["R@50"] != row["vrd/R@50"] == pytest.approx(evaluate(small, protocol="vrd").metrics["R@50"])


def test_metrics_of_a_model_that_was_replaced_meanwhile_are_not_stored(small, monkeypatch):
    folder, score = train(small).folder, LoadedRun.score

    def while_training(*arguments):
        train(small.override({"train.seed": 1}))
        return score(*arguments)

    monkeypatch.setattr(LoadedRun, "score", while_training)
    with pytest.raises(UserError, match="trained anew while it was scored"):
        evaluate(small)
    assert not (folder / "metrics").exists()


@pytest.mark.parametrize("command", ["eval", "stamp"])
def test_metrics_of_other_weights_leave_a_run_that_dvc_has_restored(small, command):
    earlier, main = train(small, "earlier").folder, train(small.override({"train.seed": 1})).folder
    evaluate(small, split="test"), evaluate(small, "earlier", split="test")
    shutil.copytree(earlier / "model", main / "model", dirs_exist_ok=True)
    sgg(small.folder, command)
    assert not list(main.glob("metrics/test.*")) and len(list(earlier.glob("metrics/test.*"))) == 3


def test_workspaces_that_share_a_cache_each_train_on_the_features_of_their_own_weights(tmp_path):
    shared = {"extract.cache": str(tmp_path / "shared")}
    ours, theirs = (photo_workspace(tmp_path / name, 6).override(shared) for name in ("ours", "theirs"))
    write_detector(theirs.folder / "detector", seed=1)
    stores = [extract(own).store for own in (ours, theirs)]
    assert stores[0] != stores[1] and [index_of(own).store.location.url for own in (ours, theirs)] == stores


def test_the_library_changes_nothing_of_the_process(small):
    program = """
import ctypes, warnings, numpy, torch, PIL.Image, sgg
load = ctypes.CDLL.__getattr__
ctypes.CDLL.__getattr__ = lambda self, name: print(name) if name == "mallopt" else load(self, name)
before = list(warnings.filters), torch.get_rng_state(), torch.get_num_threads()
import sgg.files.images
workspace = sgg.Workspace.open(".", {"extract": {"detector": None, "backbone": None, "boxes": "annotated"}})
sgg.compute_stats(workspace)
sgg.Predictor(sgg.train(workspace).folder)
assert not [own for own in warnings.filters if "EXIF" in str(own) or "Bomb" in str(own) or "exceeds" in str(own)]
assert torch.equal(before[1], torch.get_rng_state()) and before[2] == torch.get_num_threads()
"""
    (small.folder / "program.py").write_text(program)
    assert shell(small.folder, "python program.py").out == ""
