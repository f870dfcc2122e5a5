import json

import pytest

from sgg.errors import UserError
from sgg.structures.records import read_records

SCENE = {"image": "1.jpg", "objects": []}


def read(tmp_path, scene):
    (tmp_path / "scenes.jsonl").write_text(f"\n{json.dumps(scene)}")
    return [record for _, record in read_records(tmp_path / "scenes.jsonl")]


@pytest.mark.parametrize(("key", "meant"), [("Split", "split"), ("relationships", "relations"), ("width ", "width")])
def test_a_key_that_was_meant_as_an_optional_one_is_named(tmp_path, key, meant):
    with pytest.raises(UserError, match=f'line 2: write "{meant}" for "{key}"'):
        read(tmp_path, SCENE | {key: "test"})


def test_null_relations_are_none(tmp_path):
    assert read(tmp_path, SCENE | {"relations": None}) == read(tmp_path, SCENE)


def test_other_keys_do_no_harm(tmp_path):
    [record] = read(tmp_path, SCENE | {"split": "test", "Split": "old", "weight": 2})
    assert (record["split"], record["relations"]) == ("test", [])
