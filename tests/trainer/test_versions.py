"""Finished cells are keyed by two version numbers. Whoever changes a seeded result here must raise its number."""

import numpy as np
import pandas as pd
import pytest

import sgg
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.results import METRICS_VERSION
from sgg.studies.cells import Cell
from sgg.trainer.debias import DEBIAS
from sgg.trainer.engine.job import TRAINING_VERSION
from sgg.trainer.heads import HEADS
from sgg.trainer.losses import LOSSES
from sgg.trainer.modules import MODULES
from tests.evaluation.cases import random_prediction, random_scenes
from tests.small import job_of

MODELS = {
    **{head: {"head": head, "task": "sgcls"} for head in HEADS},
    **{name: {"modules": [name]} for name in MODULES},
    **{name: {"debias": [name]} for name in DEBIAS},
    **{name: {"loss": name} for name in LOSSES},
    "sgdet": {"task": "sgdet"},
}
LOSSES_BY_VERSION = {
    3: {
        "mlp": 2.9648,
        "freq": 2.1489,
        "product": 2.6517,
        "imp": 5.6282,
        "motifs": 4.8088,
        "transformer": 4.7660,
        "grcnn": 5.4216,
        "bgnn": 3.4542,
        "lam": 1.0622,
        "lcm": 0.8484,
        "eem": 1.2086,
        "scene": 1.7341,
        "transfer": 2.5999,
        "calibration": 2.3609,
        "bls": 1.0586,
        "reweight": 1.0672,
        "tde": 1.0622,
        "logit-adjust": 1.0622,
        "cross-entropy": 1.0633,
        "multi-label": 1.0622,
        "focal": 0.4783,
        "sgdet": 3.0791,
    }
}
METRICS_BY_VERSION = {
    2: {
        "predcls vg": 1326.5479,
        "predcls vrd": 1210.1123,
        "sgcls vg": 810.8114,
        "sgdet vg": 599.4202,
    }
}


@pytest.mark.parametrize("name", MODELS)
def test_seeded_training_changes_only_with_its_version(small, name):
    run = sgg.train(small.override({"train": MODELS[name] | {"epochs": 2, "learning_rate": 0.01}}))
    loss = pd.read_csv(run.folder / "curves.csv")["loss"].iloc[-1]
    assert loss == pytest.approx(LOSSES_BY_VERSION[TRAINING_VERSION].get(name, 0), rel=2e-3), f"{name!r}: {loss:.4f},"


@pytest.mark.parametrize(
    ("task", "protocol"), [("predcls", "vg"), ("predcls", "vrd"), ("sgcls", "vg"), ("sgdet", "vg")]
)
def test_the_metrics_of_seeded_predictions_change_only_with_their_version(task, protocol):
    rng = np.random.default_rng(0)
    scenes = random_scenes(rng, 60)
    evaluator = Evaluator(scenes, "test", task, protocol, [3, 20], [2])
    for image in scenes.images("test").tolist():
        evaluator.add(image, random_prediction(rng, scenes[image], task, ties=True))
    total, name = sum(filter(None, evaluator.results().metrics().values())), f"{task} {protocol}"
    assert total == pytest.approx(METRICS_BY_VERSION[METRICS_VERSION].get(name, 0), abs=1e-3), f"{name!r}: {total:.4f},"


def test_a_new_version_reaches_finished_cells(small, monkeypatch):
    def places():
        cell = Cell("row", 0, None, job_of(small))
        return cell.folder.name, cell.results_path("val", "vg").name

    first = places()
    monkeypatch.setattr("sgg.studies.cells.METRICS_VERSION", 99)
    second = places()
    monkeypatch.setattr("sgg.trainer.engine.job.TRAINING_VERSION", 99)
    assert first[0] == second[0] != places()[0] and first[1] != second[1]
