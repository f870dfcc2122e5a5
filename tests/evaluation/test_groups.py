import json

import numpy as np

from sgg.evaluation.keys import predicate_groups


def test_vg150_keeps_the_published_partition_whatever_the_counts(test_data):
    names = ("", *json.loads((test_data / "vg150-mini" / "VG-SGG-dicts.json").read_text())["predicate_to_idx"])
    groups = predicate_groups(names, np.arange(51))
    assert np.bincount(groups[1:]).tolist() == [7, 21, 22]
    assert set(np.array(names)[groups == 0]) == {"behind", "has", "in", "near", "of", "on", "wearing"}


def test_other_predicates_are_cut_in_the_same_proportions_by_training_count():
    groups = predicate_groups(tuple(map(str, range(101))), np.arange(101))
    assert groups[1:].tolist() == [2] * 44 + [1] * 42 + [0] * 14


def test_predicates_that_only_other_splits_have_move_no_group():
    counts = np.concatenate([np.arange(51), np.zeros(50, int)])
    groups = predicate_groups(tuple(map(str, range(101))), counts)
    assert groups[1:].tolist() == [2] * 22 + [1] * 21 + [0] * 7 + [2] * 50
