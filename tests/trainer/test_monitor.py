"""What a run shows while it trains, and what it leaves alone."""

import json

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sgg
from sgg.structures.records import to_record, write_records
from sgg.trainer.engine import loop
from tests.small import scenes


def logged(workspace, tag):
    return [
        (own.step, pytest.approx(own.value))
        for own in EventAccumulator(str(workspace.folder / "logs" / "main")).Reload().Scalars(tag)
    ]


def test_curves_grow_during_training_while_the_earlier_run_stays(small, monkeypatch):
    earlier, seen, validate = (sgg.train(small).folder / "curves.csv").read_text(), [], loop._validate

    def look(*arguments):
        if (live := small.folder / "logs" / "main" / "curves.csv").exists():
            seen.append((len(pd.read_csv(live)), len(logged(small, "epoch/R@50")), len(logged(small, "step/loss"))))
        assert (small.folder / "runs" / "main" / "curves.csv").read_text() == earlier
        return validate(*arguments)

    monkeypatch.setattr(loop, "_validate", look)
    curves = pd.read_csv(sgg.train(small.override({"train.epochs": 3})).folder / "curves.csv")
    assert seen == [(1, 1, 2), (2, 2, 3)] and logged(small, "epoch/loss") == list(
        zip(curves["step"], curves["loss"], strict=True)
    )


def test_an_interrupted_run_outlasts_a_start_with_another_setting(small, monkeypatch, capsys):
    validate, calls = loop._validate, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return validate(*arguments)

    monkeypatch.setattr(loop, "_validate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        sgg.train(long := small.override({"train.epochs": 4}))
    sgg.train(small)
    assert "An interrupted main had other settings" in capsys.readouterr().err
    assert sgg.clean(small)["kind"].tolist() == ["checkpoint"]
    sgg.train(long)
    assert "Resuming after epoch 2" in capsys.readouterr().err and sgg.clean(small).empty
    assert [step for step, _ in logged(small, "epoch/loss")] == [3, 6, 9, 12]


def test_training_keeps_a_users_files_in_the_runs_folder(small):
    names = "analysis/index.html", "model/best.pth", "metrics/test.json", "metrics/val-notes.csv"
    mine = [small.folder / "runs/old" / name for name in (*names, "drawings/val_paper/1-a.png", "model/code/notes.txt")]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True), path.write_text("mine")
    (curves := mine[0].parents[1] / "curves.csv").write_text("mine")
    with pytest.raises(sgg.UserError, match=r"curves\.csv, which it did not write"):
        sgg.train(small, "old")
    curves.unlink(), sgg.train(small, "old")
    assert all(path.read_text() == "mine" for path in mine)
    sgg.evaluate(small, "old", predictions=(predictions := mine[0].with_name("predictions.jsonl")))
    sgg.train(small, "old", force=True)
    assert all(path.exists() for path in (*mine, predictions)) and not mine[2].with_name("val.json").exists()
    with pytest.raises(sgg.UserError, match=r"test\.json, which it did not write"):
        sgg.evaluate(small, "old", "test")


@pytest.mark.parametrize(("task", "protocol"), [("predcls", "vrd"), ("sgdet", "open-images")])
def test_a_predictions_file_has_every_probability_and_scores_as_eval_does(small, task, protocol):
    sgg.train(small.override({"train.task": task}))
    for _ in range(2):  # it is known as sgg's own
        evaluation = sgg.evaluate(
            small, protocol=protocol, predictions=(path := small.folder / "out.jsonl"), probabilities=True
        )
    for line in map(json.loads, path.read_text().splitlines()):
        table = dict(zip(map(tuple, line["pairs"]), line["probabilities"], strict=True))
        np.testing.assert_allclose([sum(own) for own in table.values()], 1, rtol=1e-5)
        for own in line["relations"]:
            assert table[own["subject"], own["object"]][line["predicates"].index(own["predicate"])] == own["score"]
    truth = scenes()
    write_records(
        small.folder / "truth.jsonl", (to_record(truth[own], truth.vocabulary, "val") for own in truth.images("val"))
    )
    scored = sgg.score(small.folder / "truth.jsonl", path, task, protocol=protocol)
    for key in ("R@20", "ngR@20", *["score_wtd"] * (protocol != "vrd")):
        assert scored.metric(key) == pytest.approx(evaluation.metrics[key])
