import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sgg
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.ranking import Prediction
from sgg.evaluation.results import Results
from tests.evaluation import slow
from tests.evaluation.cases import APART, all_pairs, crowded_boxes, make_scenes, random_prediction, random_scenes

KEYS = ["R@50", "wmAP_rel", "wmAP_phr", "score_wtd"]


def scored(scenes, predictions, task="sgdet", ks=(50,)):
    evaluator = Evaluator(scenes, "test", task, "open-images", ks)
    for image, prediction in predictions.items():
        evaluator.add(image, prediction)
    return evaluator.results()


def riding(boxes, chances):
    """Box 1 is a horse, on which each of the others rides with its chance."""
    probabilities = np.zeros((len(chances), 5), np.float32)
    probabilities[:, 1] = chances
    pairs = np.array([[rider, 1] for rider in range(len(boxes)) if rider != 1])
    return Prediction(np.float32(boxes), 1 + (np.arange(len(boxes)) == 1), np.ones(len(boxes)), pairs, probabilities)


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
@given(seed=st.integers(0, 10**6), ties=st.booleans())
def test_the_metrics_equal_slow_and_obvious_ones(task, seed, ties):
    rng = np.random.default_rng(seed)
    scenes = random_scenes(rng)
    images = rng.permutation(scenes.images("test"))[1:].tolist()
    predictions = {image: random_prediction(rng, scenes[image], task, ties) for image in images}
    if task == "sgdet":  # more triples than a list holds
        scores, chances = rng.random(9, np.float32), rng.random((72, 5), np.float32) ** 8
        predictions[images[0]] = Prediction(crowded_boxes(rng, 9), rng.integers(1, 3, 9), scores, all_pairs(9), chances)
    results = scored(scenes, predictions, task)
    assert {key: results.metric(key) for key in KEYS} == pytest.approx(slow.open_images(scenes, predictions))


@pytest.mark.parametrize(
    ("boxes", "chances", "expected"),
    [
        (APART, [0.9, 0.8], [100, 100, 100, 100]),
        ([*APART, APART[0]], [0.9, 0.7, 0.8], [100, 250 / 3, 250 / 3, 260 / 3]),  # true, a repeat, true: 5/6
        ([[0, 0, 10, 5], *APART[1:]], [0.9, 0.8], [100, 25, 100, 70]),  # an IoU of 0.5 is only enough for recall
    ],
)
def test_values_worked_out_on_paper(boxes, chances, expected):
    scenes = make_scenes([("test", APART, [1, 2, 1], [[0, 1, 1], [2, 1, 1]])])
    assert [scored(scenes, {0: riding(boxes, chances)}).metric(key) for key in KEYS] == pytest.approx(expected)
    assert scored(scenes, {0: riding(boxes, chances)}, ks=[1]).metric("score_wtd") == pytest.approx(expected[3])


def test_a_run_can_be_selected_scored_and_studied_under_the_protocol(small):
    workspace = small.override({"train.task": "sgdet"})
    run = sgg.train(workspace.override({"train.select": "open-images/score_wtd"}))
    evaluation = sgg.evaluate(small, protocol="open-images")
    assert Results.load(evaluation.path.with_suffix(".npz")).metrics() == evaluation.metrics
    assert f"{evaluation.metrics['score_wtd']:.4f}"[:-1] in (run.folder / "curves.csv").read_text()
    table = sgg.ablate(workspace, "oi", {"train.head": ["freq", "mlp"]}, seeds=1, protocol="open-images").table
    expected = 0.2 * table["R@50"] + 0.4 * table["wmAP_rel"] + 0.4 * table["wmAP_phr"]
    assert table["score_wtd"].tolist() == pytest.approx(expected.tolist()) and table["score_wtd"].all()
