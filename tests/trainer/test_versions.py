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
        "mlp": 4.2297,
        "freq": 3.7981,
        "product": 4.2881,
        "imp": 7.9160,
        "motifs": 7.9139,
        "transformer": 7.8738,
        "grcnn": 7.8707,
        "bgnn": 4.6557,
        "vtranse": 4.2433,
        "msdn": 7.8064,
        "vctree": 8.5608,
        "kern": 7.7671,
        "gsm": 7.9367,
        "mem": 8.8072,
        "gps-net": 7.8040,
        "sha": 7.8824,
        "squat": 8.5396,
        "penet": 13.3486,
        "lam": 0.4358,
        "lcm": 0.4292,
        "eem": 0.5259,
        "scene": 1.1107,
        "transfer": 1.8206,
        "calibration": 1.8290,
        "ietrans": 0.5946,
        "bls": 0.4344,
        "reweight": 0.4477,
        "gcl": 0.3675,
        "cogtree": 1.9539,
        "tde": 0.4358,
        "logit-adjust": 0.4358,
        "cross-entropy": 0.4365,
        "multi-label": 0.4358,
        "focal": 0.2263,
        "sgdet": 3.5384,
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
