from itertools import combinations

import numpy as np
import pytest

from sgg.pipeline.features.pairs import all_pairs, best_pairs, distinct_unions, training_pairs


@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_all_pairs_are_in_ascending_order(count):
    assert all_pairs(count).shape == (count * (count - 1) // 2, 2)
    assert all_pairs(count).tolist() == [list(pair) for pair in combinations(range(count), 2)]


def test_equal_unions_share_a_row_after_the_whole_image():
    boxes = np.array([[0, 0, 50, 50], [10, 10, 20, 20], [30, 30, 40, 45]], np.float32)
    unions, pairs = distinct_unions(boxes, all_pairs(3), (80, 60))
    assert (len(unions), unions[0].tolist(), pairs.dtype) == (3, [0, 0, 80, 60], np.uint16)
    assert unions[pairs[:, 2]].tolist() == [[0, 0, 50, 50], [0, 0, 50, 50], [10, 10, 40, 45]]


def test_an_evaluation_image_keeps_the_pairs_with_the_highest_score_products():
    scores = np.array([0.9, 0.8, 0.5, 0.4])  # products: .72, .45, .36, .40, .32, .20
    assert best_pairs(scores, 3).tolist() == [[0, 1], [0, 2], [1, 2]]
    assert len(best_pairs(scores, 100)) == 6


ANNOTATED = np.array([[0, 0, 20, 20], [40, 0, 60, 20], [80, 0, 100, 20]], np.float32)
DETECTED = np.array(
    [[3, 0, 23, 20], [2, 0, 22, 20], [0, 0, 20, 20], [43, 0, 63, 20], [0, 50, 9, 59], [41, 0, 61, 20], [84, 0, 104, 20]]
)
SCORES = np.linspace(0.9, 0.1, 7)


def test_a_training_image_pairs_only_detections_that_match_an_annotation():
    assert training_pairs(DETECTED, SCORES, ANNOTATED, 99).tolist() == list(
        map(list, combinations([0, 1, 2, 3, 5, 6], 2))
    )
    assert training_pairs(DETECTED, SCORES, ANNOTATED[:0], 99).shape == (0, 2)


def test_every_annotated_pair_gets_its_best_matches_before_any_gets_more():
    assert training_pairs(DETECTED, SCORES, ANNOTATED, 3).tolist() == [[2, 5], [2, 6], [5, 6]]
    across = training_pairs(DETECTED, SCORES, ANNOTATED, 11).tolist()
    assert across == sorted(across)
    assert not any(pair in across for pair in ([0, 1], [0, 2], [1, 2], [3, 5]))  # two views of one object come last


def test_a_budget_holds_where_all_detections_show_one_object():
    assert training_pairs(DETECTED[:3], SCORES[:3], ANNOTATED[:1], 2).tolist() == [[0, 1], [0, 2]]
