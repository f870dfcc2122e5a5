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
    write_records(tmp_path / "truth.jsonl", [line(image, split=split, width=60, height=40) for image, split in images])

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
    scenes.boxes[:] *= 64  # to a size that real boxes have
    evaluator, records = Evaluator(scenes, "test", task, ks=(2, 7)), []
    for image in scenes.images("test").tolist():
        scene = scenes[image]
        prediction = random_prediction(rng, scene, task, ties)
        prediction = prediction._replace(boxes=prediction.boxes * (64 if task == "sgdet" else 1))
        evaluator.add(image, prediction)
        records.append(prediction_record(prediction, VOCABULARY, scene, 7))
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
        ([line(width=120, height=80)], "is 120 x 80 here, but 60 x 40 in the truth"),
        ([line(boxes=[[0, 0, 10, 14], APART[1]])], "object 0 is not at its annotated box"),
        ([line(boxes=[[0, 0, 10, 10], [20, 0, 10, 10]])], r"look like \[x, y, width, height\]"),
        ([line(boxes=APART[1::-1])], "object 0 is not at its annotated box"),
    ],
)
def test_a_mistake_in_the_predictions_is_named(scored, lines, message):
    with pytest.raises(UserError, match=message):
        scored(*lines)


@pytest.mark.parametrize(
    ("task", "wrong", "message"),
    [
        ("sgdet", line(boxes=[[30, 20, 10, 10], [20, 25, 10, 10]]), r"look like \[x, y, width, height\] in pixels"),
        ("sgdet", line(boxes=np.divide(APART, [60, 40] * 2).tolist()), "as fractions of the image"),
        ("sgdet", line(relations=None, triplets=[[0, 1, "on"]]), 'no line has any "relations".*"triplets"'),
        ("predcls", line(labels=("man", "man")), "object 1 lacks its annotated label"),
    ],
)
def test_predictions_that_would_only_score_low_are_refused_with_the_cause(scored, task, wrong, message):
    with pytest.raises(UserError, match=message):
        scored(wrong, task=task)


def test_given_boxes_may_come_back_rounded(scored):
    assert scored(line(boxes=np.add(APART, 1.5).tolist())).metrics()["R@2"] == 50


def test_ids_in_a_zero_shot_list_are_read_only_against_a_stated_vocabulary(tmp_path):
    truth, listed = tmp_path / "truth.jsonl", tmp_path / "list.json"
    write_records(truth, [line()])
    listed.write_text("[[1, 2, 1]]")
    with pytest.raises(UserError, match=r"put its workspace's data/vocabulary\.json beside it"):
        score(truth, truth, "predcls", zero_shot=listed)
    (tmp_path / "vocabulary.json").write_text(json.dumps(VOCABULARY.to_json()))
    assert score(truth, truth, "predcls", zero_shot=listed).metrics()["zero_shot_triples"] == 1
