import numpy as np
import pytest

from sgg.errors import UserError
from sgg.evaluation import results as results_module
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.ranking import Prediction
from sgg.evaluation.results import Results
from tests.evaluation.cases import APART, make_scenes


@pytest.fixture
def results():
    """Riding is hit in one of two images; near is second on its pair; feeding has no support."""
    train = ("train", APART[:2], [1, 2], [[0, 1, p] for p in (1, 1, 1, 2, 2, 4)])
    scenes = make_scenes([train, *(("test", APART[:2], [1, 2], [[0, 1, 1], [0, 1, p]]) for p in (2, 3))])
    evaluator = Evaluator(scenes, "test", "predcls", ks=(2,), top_n=(2,))
    probabilities = np.array([[0, 0.6, 0.4, 0, 0]])
    evaluator.add(1, Prediction(scenes[1].boxes, scenes[1].labels, np.ones(2), np.array([[0, 1]]), probabilities))
    return evaluator.results()


def test_the_table_shows_each_predicates_support_group_and_recall(results):
    assert results.by_predicate().fillna(-1).to_dict("list") == {
        "predicate": ["riding", "near", "feeding", "on"],
        "support": [2, 1, 0, 1],
        "train_count": [3, 2, 1, 0],
        "group": ["head", "body", "tail", "tail"],
        "R@2": [50, 0, -1, 0],
        "ngR@2": [50, 100, -1, 0],
    }


def test_mean_recall_averages_over_the_predicates_that_occur(results):
    expected = {"mR@2": 50 / 3, "top2_mR@2": 50, "head_mR@2": 50, "body_mR@2": 0, "predicates_averaged": 3}
    assert {key: results.metrics()[key] for key in expected} == pytest.approx(expected)


def test_saved_results_give_the_same_figures(results, tmp_path):
    results.save(tmp_path / "results.npz")
    loaded = Results.load(tmp_path / "results.npz")
    assert loaded.metrics() == results.metrics()
    assert loaded.by_predicate().equals(results.by_predicate())


def test_a_damaged_file_or_a_later_format_is_named(results, tmp_path, monkeypatch):
    path = tmp_path / "results.npz"
    with monkeypatch.context() as patch:
        patch.setattr(results_module, "FORMAT", 99)
        results.save(path)
    with pytest.raises(UserError, match="format version 99"):
        Results.load(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(UserError, match="damaged"):
        Results.load(path)
