import json

import pytest

from sgg.errors import UserError
from sgg.evaluation.zero_shot import find_zero_shot
from tests.evaluation.cases import APART, make_scenes


def dataset(val_from_train=False):
    predicates = {"train": [1], "val": [1, 2], "test": [1, 2, 3]}
    images = [(split, APART[:2], [1, 2], [[0, 1, p] for p in numbers]) for split, numbers in predicates.items()]
    return make_scenes(images, val_from_train=val_from_train)


@pytest.mark.parametrize(
    ("split", "val_from_train", "flags", "source"),
    [
        ("test", False, [False, True, True], "absent from train"),
        ("test", True, [False, False, True], "absent from train and val"),
        ("val", True, [False, True], "absent from train"),
    ],
)
def test_a_validation_split_cut_from_train_counts_as_seen_by_test(split, val_from_train, flags, source):
    found, said = find_zero_shot(dataset(val_from_train), split, None)
    assert (found.tolist(), said) == (flags, source)


def test_nothing_is_zero_shot_without_a_training_split():
    assert not find_zero_shot(make_scenes([("test", APART[:2], [1, 2], [[0, 1, 1]])]), "test", None)[0].any()


@pytest.mark.parametrize("entries", [[[1, 2, 1], [2, 1, 2]], [["Man", "horse", "riding"], ["cat", "horse", "on"]]])
def test_a_list_of_ids_or_names_replaces_the_derived_one(tmp_path, entries):
    (tmp_path / "list.json").write_text(json.dumps(entries), encoding="utf-8-sig")
    found, said = find_zero_shot(dataset(), "test", tmp_path / "list.json")
    assert (found.tolist(), said) == ([True, False, False], "listed in list.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no such file"),
        ("{", "line 1, column 2: not valid JSON"),
        ("{}", "expected a JSON list"),
        ("[[1, 2, 1], [1, 2]]", "entry 2: expected"),
        ("[[1, 3, 1]]", "2 classes and 4 predicates"),
        ('[["man", "riding", "horse"]]', "no entry is in"),
    ],
)
def test_a_wrong_list_is_named(tmp_path, text, message):
    if text:
        (tmp_path / "list.json").write_text(text)
    with pytest.raises(UserError, match=message):
        find_zero_shot(dataset(), "test", tmp_path / "list.json")
