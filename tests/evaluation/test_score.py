import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sgg.errors import UserError
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.export import prediction_record
from sgg.evaluation.score import score
from sgg.structures.records import to_record, write_records
from sgg.structures.scenes import SPLITS
from tests.evaluation.cases import APART, VOCABULARY, random_prediction, random_scenes

TASKS = ["predcls", "sgcls", "sgdet"]


def line(image="a.jpg", predicates=(("riding", 0.5),), labels=("man", "horse"), boxes=APART, **fields):
    return {
        "image": image,
        "objects": [{"label": label, "box": box, "score": 1} for label, box in zip(labels, boxes, strict=False)],
        "relations": [{"subject": 0, "predicate": name, "object": 1, "score": value} for name, value in predicates],
    } | fields


@pytest.fixture
def scored(tmp_path):
    images = [("a.jpg", "test"), ("b.jpg", "test"), ("c.jpg", "val"), ("both.jpg", "train"), ("both.jpg", "val")]
    write_records(tmp_path / "truth.jsonl", [line(image, split=split) for image, split in images])

    def run(*lines, task="sgcls"):
        write_records(tmp_path / "predictions.jsonl", lines)
        return score(tmp_path / "truth.jsonl", tmp_path / "predictions.jsonl", task, ks=(2, 3))

    return run


@pytest.mark.parametrize("task", TASKS)
def test_figures_equal_those_of_the_fields_evaluator(test_data, task):
    folder = test_data / "scoring"
    expected = json.loads((folder / "expected.json").read_text())[task]
    metrics = score(folder / "truth.jsonl", folder / f"{task}.jsonl", task).metrics()
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("task", TASKS)
@settings(max_examples=25)
@given(seed=st.integers(0, 10**6), ties=st.booleans())
def test_written_predictions_score_as_their_tensors_do_in_any_order(task, seed, ties):
    rng = np.random.default_rng(seed)
    scenes = random_scenes(rng)
    evaluator, records = Evaluator(scenes, "test", task, ks=(2, 7)), []
    for image in scenes.images("test").tolist():
        scene = scenes[image]
        prediction = random_prediction(rng, scene, task, ties)
        evaluator.add(image, prediction)
        records.append(prediction_record(prediction, VOCABULARY, scene.name, scene.size, 7))
        rng.shuffle(records[-1]["relations"])
    with tempfile.TemporaryDirectory() as folder:
        truth, predictions = Path(folder, "truth.jsonl"), Path(folder, "predictions.jsonl")
        write_records(truth, (to_record(scenes[i], VOCABULARY, SPLITS[s]) for i, s in enumerate(scenes.splits)))
        write_records(predictions, reversed(records))
        assert score(truth, predictions, task, ks=(2, 7)).metrics() == pytest.approx(evaluator.results().metrics())


def test_the_covered_split_is_scored_and_its_other_images_are_missed(scored, capsys):
    results = scored(line("both.jpg", split="val"))
    assert (results.split, results.metrics()["R@2"]) == ("val", 50)
    assert "count as missed: 1" in capsys.readouterr().err


def test_an_unknown_label_takes_a_place_but_never_hits(scored):
    unknown_first = line(predicates=[("riding", 0.1), ("eating", 0.5), ("petting", 0.4)])
    metrics = scored(unknown_first, line("b.jpg", labels=("man", "zebra"))).metrics()
    assert (metrics["R@3"], metrics["ngR@2"], metrics["ngR@3"]) == (0, 0, 50)


def test_a_predicate_that_is_not_listed_is_no_candidate(scored):
    assert scored(line(predicates=[("eating", 0)]), line("b.jpg", [], [])).metrics()["ngR@3"] == 0


def test_only_predcls_needs_no_object_scores(scored):
    bare = line(objects=[{"label": "man", "box": APART[0]}, {"label": "horse", "box": APART[1]}])
    assert scored(bare, task="predcls").metrics()["R@2"] == 50
    with pytest.raises(UserError, match='line 1: an object has no "score"'):
        scored(bare)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "is empty"),
        ([line(), line("z.jpg")], r"line 2: z\.jpg is not in .*truth\.jsonl"),
        ([line(), line()], r"line 2: a\.jpg is predicted twice"),
        ([line(), line("c.jpg")], "line 2: .* one split at a time"),
        ([line("both.jpg")], "is in train and val"),
        ([line(relations=[{"subject": 0, "predicate": "riding", "object": 1}])], 'a relation has no "score"'),
        ([line(labels=("man", "horse", "man"))], "3 objects, where 2 are annotated"),
        ([line(boxes=APART[1::-1])], "object 0 is not at its annotated box"),
    ],
)
def test_a_mistake_in_the_predictions_is_named(scored, lines, message):
    with pytest.raises(UserError, match=message):
        scored(*lines)
