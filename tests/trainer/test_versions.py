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
        "mlp": 2.6314,
        "freq": 2.1948,
        "product": 2.6832,
        "imp": 4.7813,
        "motifs": 4.7644,
        "transformer": 4.7353,
        "grcnn": 4.7508,
        "bgnn": 3.0541,
        "vtranse": 2.6413,
        "msdn": 4.7158,
        "vctree": 5.4091,
        "kern": 4.6987,
        "gsm": 4.7977,
        "mem": 5.6677,
        "gps-net": 4.5964,
        "sha": 4.7785,
        "squat": 5.4269,
        "penet": 11.7667,
        "ietrans": 0.5963,
        "gcl": 0.3672,
        "cogtree": 1.9564,
        "lam": 0.4369,
        "lcm": 0.4346,
        "eem": 0.5256,
        "scene": 1.1233,
        "transfer": 1.8112,
        "calibration": 1.8318,
        "bls": 0.4347,
        "reweight": 0.4476,
        "tde": 0.4370,
        "logit-adjust": 0.4370,
        "cross-entropy": 0.4373,
        "multi-label": 0.4370,
        "focal": 0.2258,
        "sgdet": 2.7897,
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
