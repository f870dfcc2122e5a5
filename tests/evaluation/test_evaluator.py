import json
import subprocess
import sys
import weakref
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgg import Task
from sgg.errors import UserError
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.keys import metric_names
from sgg.evaluation.ranking import Prediction
from sgg.structures.scenes import Vocabulary
from tests.evaluation import slow
from tests.evaluation.cases import APART, all_pairs, make_scenes, random_prediction, random_scenes

SETTINGS = [("predcls", "vg"), ("sgcls", "vg"), ("sgdet", "vg"), ("predcls", "vrd")]
RIDER = ("test", APART[:2], [1, 2], [[0, 1, 1]])


def riding(labels=(1, 2), probability=0.1):
    probabilities = np.array([[0.9, probability, 0, 0, 0]], np.float32)
    return Prediction(np.array(APART[:2]), np.array(labels), np.ones(2), np.array([[0, 1]]), probabilities)


@pytest.mark.parametrize(("task", "protocol"), SETTINGS)
@given(seed=st.integers(0, 10**6), ties=st.booleans(), deepest=st.sampled_from([4, 9, 150]))
def test_every_recall_equals_a_slow_and_obvious_one(task, protocol, seed, ties, deepest):
    rng = np.random.default_rng(seed)
    scenes = random_scenes(rng)
    images = rng.permutation(scenes.images("test"))[1:].tolist()
    predictions = {image: random_prediction(rng, scenes[image], task, ties) for image in images}
    evaluator = Evaluator(scenes, "test", task, protocol, ks=(1, deepest), top_n=(2,))
    for image, prediction in predictions.items():
        evaluator.add(image, prediction)
    metrics = evaluator.results().metrics()
    for k in (1, deepest):
        expected = slow.metrics(scenes, predictions, task, protocol == "vrd", k, 2)
        assert {key: metrics[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("task", "protocol"), SETTINGS)
def test_a_split_without_images_has_every_key_and_all_are_null(task, protocol):
    metrics = Evaluator(make_scenes([RIDER]), "val", task, protocol, (5,), (3,)).results().metrics()
    counts = {"images": 0, "triples": 0, "zero_shot_triples": 0, "predicates_averaged": 0}
    assert metrics == dict.fromkeys(metric_names(Task(task), protocol, (5,), (3,))) | counts


def test_an_image_never_added_is_missed_and_one_without_relations_is_left_out():
    evaluator = Evaluator(make_scenes([RIDER, RIDER, RIDER, ("test", APART[:2], [1, 2], [])]), "test", "sgcls")
    evaluator.add(0, riding())
    evaluator.add(1, riding(labels=(1, 1)))
    evaluator.add(3, riding())
    metrics = evaluator.results().metrics()
    assert (metrics["R@20"], metrics["object_accuracy"], metrics["images"]) == pytest.approx((100 / 3, 50, 3))


@pytest.mark.parametrize("task", ["predcls", "sgdet"])
def test_metrics_stream_and_keep_no_array_of_a_prediction(task):
    evaluator = Evaluator(make_scenes([RIDER]), "test", task)
    prediction = Prediction(*map(np.copy, riding()))
    arrays = [weakref.ref(array) for array in prediction]
    evaluator.add(0, prediction)
    del prediction
    assert all(array() is None for array in arrays) and evaluator.results().metrics()["R@20"] == 100


def test_what_cannot_be_scored_is_refused():
    scenes = make_scenes([RIDER])
    with pytest.raises(UserError, match="predcls only"):
        Evaluator(scenes, "test", "sgdet", "vrd")
    with pytest.raises(UserError, match="numbers from 1"):
        Evaluator(scenes, "test", "predcls", ks=(0,))
    evaluator = Evaluator(scenes, "test", "predcls")
    with pytest.raises(UserError, match=r"0\.jpg has scores that are not finite"):
        evaluator.add(0, riding(probability=-np.nan))
    with pytest.raises(ValueError, match="added before"):
        evaluator.add(0, riding())


def test_scoring_imports_neither_torch_nor_pandas():
    code = "import sys, sgg.evaluation.score; sys.exit('torch' in sys.modules or 'pandas' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_counting_triples_gives_the_known_figures_on_real_vrd(test_data):
    def names(file):
        return ("__background__", *json.loads((test_data / "vrd" / file).read_text()))

    images = []
    for split in ("train", "test"):
        for rows in json.loads((test_data / "vrd" / f"annotations_{split}.json").read_text()).values():
            objects, relations = {}, []
            for row in rows:
                subject, target = ((row[end]["category"] + 1, *row[end]["bbox"]) for end in ("subject", "object"))
                keys = (*subject, False), (*target, subject == target)  # a box related to itself gets a twin
                relations.append([*(objects.setdefault(key, len(objects)) for key in keys), row["predicate"] + 1])
            boxes = [[x1, y1, x2 + 1, y2 + 1] for _, y1, y2, x1, x2, _ in objects]
            images.append((split, boxes, [key[0] for key in objects], relations))
    scenes = make_scenes(images, Vocabulary(names("objects.json"), names("predicates.json")))
    train = scenes.take(scenes.images("train")).triples
    counts = defaultdict(lambda: np.bincount(train[:, 2], minlength=71) / len(train))
    for subject, target, predicate in train.tolist():
        counts[subject, target][predicate] += 1
    evaluator = Evaluator(scenes, "test", "predcls", "vrd", ks=(50,))
    for image in scenes.images("test").tolist():
        _, _, boxes, labels, relations = scenes[image]
        pairs = np.unique(relations[:, :2], axis=0) if len(relations) else all_pairs(0)
        probabilities = np.array([counts[s, o] for s, o in labels[pairs].tolist()], np.float32).reshape(-1, 71)
        evaluator.add(image, Prediction(boxes, labels, np.ones(len(boxes)), pairs, probabilities))
    metrics = evaluator.results().metrics()
    assert (metrics["triples"], metrics["zero_shot_triples"]) == (7638, 1169)
    assert (metrics["R@50"], metrics["ngR@50"], metrics["zR@50"]) == pytest.approx((52.24, 84.89, 4.53), abs=0.05)
