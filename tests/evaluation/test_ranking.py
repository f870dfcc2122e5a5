import numpy as np
import pytest

from sgg.evaluation.export import graph_record
from sgg.evaluation.ranking import Prediction, top_triples
from tests.evaluation.cases import APART, VOCABULARY, all_pairs

PREDICTION = Prediction(
    np.array(APART),
    np.array([1, 2, 2]),
    np.array([1, 0.5, 0.1]),
    np.array([[0, 2], [1, 0], [0, 1]]),
    np.array([[0, 1, 0, 0, 0], [0.2, 0.4, 0.4, 0, 0], [0.7, 0, 0, 0.3, 0]], np.float32),
)


def test_top_triples_rank_by_the_product_of_three_scores_and_break_ties_by_name():
    triples = top_triples(PREDICTION, VOCABULARY.predicates, 20)
    assert triples.pairs.tolist() == [[1, 0], [0, 1], [0, 2]]
    assert [VOCABULARY.predicates[p] for p in triples.predicates] == ["near", "on", "riding"]
    assert triples.scores == pytest.approx([0.2, 0.15, 0.1])


def test_a_graph_holds_the_chosen_triples_with_their_predicates_probabilities():
    for count, min_score in [(1, 0.0), (20, 0.18)]:
        triples = top_triples(PREDICTION, VOCABULARY.predicates, count, min_score)
        record = graph_record(PREDICTION, triples, VOCABULARY, "a.jpg", np.array([50, 10]))
        assert record["relations"] == [{"subject": 1, "predicate": "near", "object": 0, "score": 0.4}]
        assert record["objects"][2] == {"label": "horse", "box": APART[2], "score": 0.1}


def test_an_image_without_pairs_has_no_triples():
    alone = PREDICTION._replace(pairs=all_pairs(1), probabilities=np.empty((0, 5)))
    assert top_triples(alone, VOCABULARY.predicates, 20).pairs.shape == (0, 2)
