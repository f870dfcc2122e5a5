from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgg.datasets import pruning, repairs
from sgg.datasets import scenes_file as assembly
from sgg.datasets.prepared import load_prepared
from sgg.datasets.splits import draw_splits
from sgg.datasets.summary import Changes
from sgg.errors import UserError
from sgg.settings.sections import DataSettings
from sgg.structures.records import to_record


@st.composite
def datasets(draw):
    """Every object has a box of its own, by which it can be followed."""
    records = []
    for image in range(draw(st.integers(1, 5))):
        labels = draw(st.lists(st.sampled_from("abcd"), min_size=0 if image else 1, max_size=5))
        end = st.integers(0, max(len(labels) - 1, 0))
        relation = st.fixed_dictionaries({"subject": end, "predicate": st.sampled_from("pqr"), "object": end})
        record = {
            "image": f"{image}.jpg",
            "split": draw(st.sampled_from(["train", "test"])) if image else "train",
            "width": 50,
            "height": 50,
            "objects": [{"label": label, "box": [image, row, 20, 20]} for row, label in enumerate(labels)],
            "relations": draw(st.lists(relation, min_size=0 if image else 1, max_size=6)) if labels else [],
        }
        records.append(record)
    return records


def to_scenes(records):
    return assembly.to_scenes((("here", record) for record in records), Changes())


def to_records(scenes):
    return [to_record(scenes[image], scenes.vocabulary, "train") for image in range(len(scenes))]


def triples(records):
    return [
        (record["image"], record["objects"][row["subject"]], row["predicate"], record["objects"][row["object"]])
        for record in records
        for row in record["relations"]
    ]


def most_frequent(records, part, key, top):
    everywhere = {entry[key] for record in records for entry in record[part]}
    counts = Counter(entry[key] for record in records if record["split"] == "train" for entry in record[part])
    return everywhere if len(everywhere) <= top else sorted(counts, key=lambda name: (-counts[name], name))[:top]


@given(datasets())
def test_twins_end_self_relations_and_keep_every_triple(records):
    scenes = repairs.add_twins(to_scenes(records), Changes())
    assert triples(to_records(scenes)) == triples(records)
    assert (scenes.relations[:, 0] != scenes.relations[:, 1]).all()
    for before, after in zip(records, to_records(scenes), strict=True):
        looped = sorted({row["subject"] for row in before["relations"] if row["subject"] == row["object"]})
        assert after["objects"] == before["objects"] + [before["objects"][row] for row in looped]


@given(datasets(), st.integers(1, 4))
def test_top_classes_keeps_the_triples_among_the_most_frequent_in_train(records, top):
    kept = most_frequent(records, "objects", "label", top)
    scenes = pruning.keep_top_classes(to_scenes(records), top, Changes())
    assert scenes.vocabulary.classes[1:] == tuple(sorted(kept))
    assert triples(to_records(scenes)) == [t for t in triples(records) if {t[1]["label"], t[3]["label"]} <= set(kept)]


@given(datasets(), st.integers(1, 3))
def test_top_predicates_keeps_the_most_frequent_in_train(records, top):
    kept = most_frequent(records, "relations", "predicate", top)
    scenes = pruning.keep_top_predicates(to_scenes(records), top, Changes())
    assert triples(to_records(scenes)) == [triple for triple in triples(records) if triple[2] in kept]


def test_a_drawn_split_depends_only_on_each_name_and_its_own_share():
    def drawn(numbers, **settings):
        records = [{"image": f"{number}.jpg", "objects": []} for number in numbers]
        return draw_splits(to_scenes(records), DataSettings(**settings), Changes()).splits

    splits = drawn(range(4000))
    assert np.bincount(splits) / 4000 == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    assert (drawn(range(3999, 0, -2)) == splits[3999:0:-2]).all()
    assert ((drawn(range(4000), val_fraction=0.3) == 2) == (splits == 2)).all()


def test_only_missing_splits_are_drawn_and_they_are_reported(desk):
    desk.scenes(*[{}] * 50, {"split": "VALIDATION"}, {"split": None})
    scenes = desk.prepare().scenes
    assert scenes.images("val").tolist() == [50] and not scenes.val_from_train
    assert desk.change("missing test split")[0] == len(scenes.images("test")) > 0
    assert desk.change("no split") == (1, ["51.jpg"])


def test_boxes_outside_or_too_thin_are_clipped_in_place_and_counted(desk):
    boxes = [[-9, 5, 120, 60], [7, 7, 7, 30], [200, 200, 210, 210], [1, 2, 3, 4]]
    relations = [{"subject": 3, "predicate": "on", "object": 2}]
    desk.scenes({"objects": [{"label": "a", "box": box} for box in boxes], "relations": relations})
    scenes = desk.prepare().scenes
    assert scenes.boxes.tolist() == [[0, 5, 100, 60], [7, 7, 8, 30], [99, 79, 100, 80], [1, 2, 3, 4]]
    assert scenes.relations.tolist() == [[3, 2, 1]]
    assert (desk.change("to their image")[0], desk.change("under a pixel")[0]) == (1, 2)


def test_excluded_predicates_leave_the_vocabulary(desk):
    desk.scenes({}, {"relations": [{"subject": 0, "predicate": "near", "object": 1}] * 2})
    scenes = desk.prepare(exclude_predicates=["Near"]).scenes
    assert scenes.vocabulary.predicates[1:] == ("riding",) and scenes.relations.tolist() == [[0, 1, 1]]
    assert desk.change("exclude_predicates") == (2, ["near"])


def test_crowded_images_are_read_up_to_the_limit_and_left_out_on_request(desk):
    def crowd(count):
        return {"objects": [{"label": "ship", "box": [1.5, 2, 9, 9]}] * count}

    desk.scenes(crowd(600), crowd(1000))
    assert desk.prepare().scenes.box_counts.tolist() == [600, 1000]
    desk.scenes(crowd(600), crowd(1001))
    with pytest.raises(UserError, match=r"1\.jpg has 1,001 boxes.*data\.max_boxes=1000"):
        desk.prepare()
    assert desk.prepare(max_boxes=1000).scenes.box_counts.tolist() == [600]
    assert desk.change("data.max_boxes") == (1, ["1.jpg"])
    with pytest.raises(UserError, match=r"data\.max_boxes has changed"):
        load_prepared(desk.workspace())


def test_one_split_in_another_layout_is_refused(desk):
    other = {"split": "test", "objects": [{"label": "a", "box": [50, 40, 20, 20]}] * 2}
    desk.scenes(*[{}] * 300, *[other] * 11)
    with pytest.raises(UserError, match=r"300\.jpg.*look like \[x, y, width, height\]"):
        desk.prepare()


def test_a_dataset_without_any_box_is_prepared(desk):
    desk.scenes({"objects": [], "relations": []})
    assert desk.prepare().scenes.boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("scenes", "message"),
    [
        ([], "holds no images"),
        ([{"height": None}], "line 1: give both width and height"),
        ([{"width": 20_000, "height": 20_000}], "0.jpg has 400,000,000 pixels"),
        ([{"objects": [{"label": "__background__", "box": [0, 0, 9, 9]}] * 2}], "line 1: __background__ is reserved"),
        ([{"objects": [{"label": "a", "box": [50, 50, 20, 20]}] * 20}], "100% of the boxes are reversed"),
        ([{"objects": [{"label": "a", "box": [400, 300, 900, 800]}] * 20}], "on a scale of 0 to 1,000"),
        ([{"objects": [{"label": "a", "box": [0.1, 0.1, 0.5, 0.5]}] * 20}], "as fractions"),
        (
            [{"relations": [{"subject": 0, "predicate": n, "object": 1} for n in range(2001)]}],
            "set data.top_predicates",
        ),
    ],
)
def test_scenes_that_cannot_be_meant_are_refused(desk, scenes, message):
    desk.scenes(*scenes)
    with pytest.raises(UserError, match=message):
        desk.prepare()
