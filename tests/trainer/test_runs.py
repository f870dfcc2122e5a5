import json
import shutil
from dataclasses import replace
from importlib import import_module

import pandas as pd
import pytest
import torch

from sgg import compute_stats, evaluate, train
from sgg.datasets.prepared import save_prepared
from sgg.errors import UserError
from sgg.files.atomic import exclusive
from sgg.trainer.engine.step import Stepper
from sgg.trainer.model.spec import Spec
from sgg.trainer.runs.restore import load_model
from tests.commands import contents, edit_params, sgg
from tests.small import SHAPE, scenes, write_cache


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
        load_model(run, Spec.of(other.info.train, small.folder), torch.device("cpu"))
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

    write_cache(edited, SHAPE, weights="others")
    with pytest.raises(UserError, match="features have changed"):
        evaluate(edited, "named")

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
            self.model.classifier.bias.data.fill_(torch.nan)
        return step(self, batch, rate)

    monkeypatch.setattr(Stepper, "__call__", poisoned)
    with pytest.raises(UserError, match=f"step {undisturbed.info.epoch_steps + 2}: the predicate loss is nan"):
        train(small)
    assert len(steps) == undisturbed.info.epoch_steps + 2
    assert "Resuming after epoch 1" in sgg(small.folder, "train").err
    assert (small.folder / "runs/main/model/weights.safetensors").read_bytes() == undisturbed.weights()


@pytest.mark.parametrize("batch_size", [3, 12])
def test_the_configured_rate_is_the_one_used(small, monkeypatch, batch_size):
    rates, step = [], Stepper.__call__

    def watched(self, batch, rate):
        figures = step(self, batch, rate)
        rates.extend(float(group["lr"]) for group in self.optimizer.param_groups)
        return figures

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
        ({"train.modules": ["lam"], "extract": {"detector": None, "boxes": ["annotated"]}}, "lam needs photos"),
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
    monkeypatch.setattr("sgg.trainer.runs.folder.FORMAT", 0)
    with pytest.raises(UserError, match="format version 1"):
        evaluate(small)
    path.write_text(path.read_text().replace("predcls", "sgcls"))
    with pytest.raises(UserError, match="damaged or was edited"):
        evaluate(small)
