from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from PIL import Image
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeClassifier

from sgg.datasets.demo.scenes import FAMILIES, generate
from sgg.structures.records import read_records

FAMILY_OF = {predicate: family for family, predicates in FAMILIES.items() for predicate in predicates}


@pytest.fixture(scope="module")
def scenes_file(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("demo"), 400, 0)


@pytest.fixture(scope="module")
def records(scenes_file):
    return [record for _, record in read_records(scenes_file)]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def family_members(records, family):
    for record in records:
        for relation in record["relations"]:
            if FAMILY_OF[relation["predicate"]] == family:
                ends = record["objects"][relation["subject"]], record["objects"][relation["object"]]
                yield record, *ends, relation["predicate"]


def without_pixels(subject, target):
    a, b = np.array(subject["box"]), np.array(target["box"])
    labels = [int.from_bytes(end["label"][:2].encode()) for end in (subject, target)]
    return [*a, *b, *(b[:2] - a[2:]), *(b[:2] + b[2:] - a[:2] - a[2:]), *labels]


def test_splits_sizes_and_the_long_tail_are_as_stated(records):
    assert Counter(record["split"] for record in records) == {"train": 280, "val": 60, "test": 60}
    assert {len(record["objects"]) for record in records} == {4, 5, 6}
    assert {len(record["relations"]) for record in records} == {2, 3}
    boxes = np.array([item["box"] for record in records for item in record["objects"]])
    sides = boxes[:, 2:] - boxes[:, :2]
    assert (sides.min(), sides.max()) == (22, 34)
    assert boxes.min() >= 0 and boxes.max() <= 128
    counts = Counter(relation["predicate"] for record in records for relation in record["relations"])
    assert set(counts) == set(FAMILY_OF)
    assert max(counts.values()) > 8 * min(counts.values())


def test_the_seed_alone_decides_the_files(tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        generate(tmp_path / name, 10, seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert not set(contents(tmp_path / "a").values()) & set(contents(tmp_path / "c").values())


def test_only_what_is_missing_is_written_again(tmp_path):
    path = generate(tmp_path, 10, 0)
    before, written = contents(tmp_path), path.stat().st_mtime_ns
    assert generate(tmp_path, 10, 0).stat().st_mtime_ns == written
    lost, kept, *_ = tmp_path.rglob("*.png")
    lost.unlink()
    painted = kept.stat().st_mtime_ns
    generate(tmp_path, 10, 0)
    assert contents(tmp_path) == before
    assert kept.stat().st_mtime_ns == painted


def test_other_settings_in_the_same_folder_give_their_own_dataset(tmp_path):
    generate(tmp_path, 10, 0)
    for images, seed in [(12, 0), (10, 1)]:
        fresh = generate(tmp_path / "fresh", images, seed)
        assert generate(tmp_path, images, seed).read_bytes() == fresh.read_bytes()


def test_boxes_tell_the_family_and_the_direction(records):
    inputs, families = [], []
    for record in records:
        related = {(r["subject"], r["object"]): FAMILY_OF[r["predicate"]] for r in record["relations"]}
        for i, j in permutations(range(len(record["objects"])), 2):
            inputs.append(without_pixels(record["objects"][i], record["objects"][j]))
            families.append(related.get((i, j), "none"))
    tree = DecisionTreeClassifier(random_state=0)
    assert cross_val_score(tree, inputs, families, cv=3, scoring="balanced_accuracy").mean() > 0.95


@pytest.mark.parametrize("family", ["appearance", "between", "scene"])
def test_boxes_and_labels_do_not_tell_a_visual_predicate(records, family):
    _, subjects, targets, predicates = zip(*family_members(records, family), strict=True)
    majority = predicates.count(FAMILIES[family][0]) / len(predicates)
    forest = RandomForestClassifier(20, random_state=0)
    assert 0.4 < majority < 0.6
    assert cross_val_score(forest, list(map(without_pixels, subjects, targets)), predicates).mean() < majority + 0.05


@pytest.mark.parametrize("family", ["appearance", "between", "scene"])
def test_pixels_in_the_stated_place_tell_a_visual_predicate(scenes_file, records, family):
    inputs, predicates = [], []
    for record, subject, target, predicate in family_members(records, family):
        a, b = subject["box"], target["box"]
        middle = (a[1] + a[3] + b[1] + b[3]) / 4
        places = {
            "appearance": [np.add(box, [8, 8, -8, -8]).tolist() for box in (a, b)],
            "between": [[(a[2] + b[0]) / 2 - 4, middle - 2, (a[2] + b[0]) / 2 + 4, middle + 2]],
            "scene": [[0, 0, 128, 1]],
        }[family]
        with Image.open(scenes_file.parent / record["image"]) as photo:
            crops = [np.asarray(photo.crop(place)).reshape(-1, 3) for place in places]
        whiteness = [(crop.min(axis=1) > 250).mean() for crop in crops]
        inputs.append([*whiteness, whiteness[0] - whiteness[-1], *crops[0].mean(axis=0)])
        predicates.append(predicate)
    assert cross_val_score(DecisionTreeClassifier(random_state=0), inputs, predicates).mean() > 0.9
