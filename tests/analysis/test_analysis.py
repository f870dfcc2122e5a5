import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sgg
from sgg.analysis import tables
from sgg.analysis.diagnosis import OUTCOMES, Diagnosis
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.ranking import Prediction
from tests.evaluation import slow
from tests.evaluation.cases import APART, make_scenes, random_prediction, random_scenes
from tests.pages import add_photos, needs_browser, opened


def diagnosed(scenes, predictions, task, k):
    diagnosis = Diagnosis(scenes, "test", Evaluator(scenes, "test", task, ks=[k]), k)
    for image, prediction in predictions.items():
        diagnosis.add(image, prediction)
    results = diagnosis.evaluator.results()
    return diagnosis.triples(results), results, diagnosis.calibration()


def planted(outcome):
    """For an image whose one triple is (man, riding, horse), on boxes 0 and 1."""
    boxes, labels, pairs = np.float32(APART), np.array([1, 2, 1]), np.array([[0, 1], [2, 1]])
    probabilities = np.float32([[0.2, 0.65, 0.15, 0, 0], [0.7, 0.3, 0, 0, 0]])
    match outcome:
        case "box not detected":
            boxes[1] += 6
        case "pair outside the budget":
            pairs[0] = [1, 0]
        case "wrong object label":
            labels[1] = 1
        case "wrong predicate":
            probabilities[0] = [0.2, 0.15, 0.65, 0, 0]
        case "ranked too low":
            probabilities[1] = [0.05, 0.95, 0, 0, 0]
    return Prediction(boxes, labels, np.ones(3), pairs, probabilities)


def test_planted_errors_are_counted_exactly_and_mending_each_gives_its_recall():
    counts = dict(zip(OUTCOMES, (1, 2, 3, 4, 5, 6), strict=True))
    outcomes = [outcome for outcome, count in counts.items() for _ in range(count)]
    scenes = make_scenes([("test", APART[:2], [1, 2], [[0, 1, 1]])] * 22)
    triples, results, calibration = diagnosed(scenes, dict(enumerate(map(planted, outcomes))), "sgdet", 1)
    assert triples["outcome"].tolist() == [*outcomes, "box not detected"]  # the last image has no prediction
    causes = tables.causes(triples, results, 1).set_index("outcome")
    assert causes["triples"].to_dict() == counts | {"box not detected": 2}
    assert causes["triples"].drop("hit").sum() == np.count_nonzero(~results.hits(1)) == 16
    assert causes["R@1 if mended"].tolist() == pytest.approx([100 * (6 + own) / 22 for own in (0, 2, 2, 3, 4, 5)])
    assert tables.confusions(triples).values.tolist() == [
        ["riding", "riding", 11, 11, pytest.approx(1100 / 15)],
        ["riding", "near", 4, 0, pytest.approx(400 / 15)],
    ]
    expected = [[80, 15, 81.25, 1100 / 15], [60, 16, 65, 600 / 16], [90, 5, 95, 0]]
    np.testing.assert_allclose(calibration[["from", "count", "score", "right"]], expected, rtol=1e-5)


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
@given(seed=st.integers(0, 10**6), ties=st.booleans())
def test_each_outcome_is_that_of_the_pair_that_gets_furthest(task, seed, ties):
    rng = np.random.default_rng(seed)
    scenes, expected = random_scenes(rng), []
    predictions = {image: random_prediction(rng, scenes[image], task, ties) for image in scenes.images("test").tolist()}
    for image, found in predictions.items():
        found.probabilities[:, 1:] += 0.125
        scene, lists = (
            scenes[image],
            slow.candidate_lists(scenes[image], found, scenes.vocabulary.predicates, False, 99, 1),
        )
        best, hits = {(s, o): p for s, o, p, _ in lists[""]}, slow.hit_rows(scene, found, lists[""][:3], False)
        for row, (s, o, p) in enumerate(scene.relations.tolist()):
            near = [
                [i for i, box in enumerate(found.boxes) if slow.iou(box, scene.boxes[end]) >= 0.5] for end in (s, o)
            ]
            detected = [(i, j) for i in near[0] for j in near[1] if i != j]
            offered = [pair for pair in detected if pair in best]
            named = [pair for pair in offered if (found.labels[[*pair]] == scene.labels[[s, o]]).all()]
            stages = detected, offered, named, [pair for pair in named if best[pair] == p], row in hits
            expected.append(OUTCOMES[sum(map(bool, stages))])
    assert diagnosed(scenes, predictions, task, 3)[0]["outcome"].tolist() == expected


@needs_browser
def test_the_page_and_its_tables_agree_with_eval_and_go_with_the_run(small):
    add_photos(workspace := small.override({"train.task": "sgdet"}))
    sgg.train(workspace), sgg.train(workspace.override({"train.head": "freq"}), "freq")
    analysis, metrics = sgg.analyze(small, against="freq", k=20), sgg.evaluate(small).metrics
    found = analysis.tables
    assert found["causes"].iloc[0, 3:].tolist() == pytest.approx([metrics["R@20"], metrics["mR@20"]])
    assert found["other_causes"].iloc[0, 3] == pytest.approx(sgg.evaluate(small, "freq").metrics["R@20"])
    assert set(found["breakdown"].groupby("by")["triples"].sum()) == {metrics["triples"]}
    assert found["differences"][["both", "only this run"]].sum().sum() == found["causes"]["triples"][0]
    assert all(pd.read_csv(analysis.page.with_name(f"{name}.csv")).shape == own.shape for name, own in found.items())
    with opened(analysis.page) as page:
        assert {"Where recall goes", "Calibration", "The worst images"} <= set(page.locator("h2").all_inner_texts())

    (notes := analysis.page.with_name("notes.txt")).write_text("mine")
    sgg.analyze(small, draw=0)
    assert notes.exists() and not analysis.page.with_name("differences.csv").exists()
    sgg.train(small)
    assert list(analysis.page.parent.rglob("*")) == [notes]
    with pytest.raises(sgg.UserError, match="differ in their task"):
        sgg.analyze(small, against="freq")


def test_a_pair_is_mended_once_and_not_at_the_cost_of_its_hit():
    scenes = make_scenes([("test", APART[:2], [1, 2], [[0, 1, own] for own in both]) for both in ((1, 3), (3, 4))])
    triples, results, _ = diagnosed(scenes, dict.fromkeys((0, 1), planted("hit")), "sgdet", 1)
    causes = tables.causes(triples, results, 1).set_index("outcome")
    assert causes.loc[["hit", "wrong predicate"], ["triples", "R@1 if mended"]].values.tolist() == [[1, 25], [3, 50]]
