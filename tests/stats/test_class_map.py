"""A detector whose classes are not the dataset's."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import sgg
from sgg.cache.features import FeatureShape
from sgg.stats.class_map import match_classes
from sgg.structures.scenes import BACKGROUND, Vocabulary
from sgg.trainer.heads import HEADS
from tests.cache.extraction import photo_workspace
from tests.detectors import write_detector
from tests.small import build, job_of

VOCABULARY = Vocabulary((BACKGROUND, "person", "sofa", "sky"), (BACKGROUND, "on"))
SHAPE = FeatureShape(roi=4, channels=2, grid=1, logits=5, classes=(BACKGROUND, "Person", "couch", "man", "kite"))
SIMILARITY = np.array([[0, 0, 0, 0], [0, 1, 0, 0.9], [0, 0.1, 0.8, 0.2], [0, 0.9, 0, 0], [0, 0, 0, 0.5]])


def test_classes_match_by_name_and_then_by_meaning_among_those_that_are_left():
    assert match_classes(SHAPE, VOCABULARY, None, {}).tolist() == [0, 1, 0, 0, 0]
    assert match_classes(SHAPE, VOCABULARY, SIMILARITY, {}).tolist() == [0, 1, 2, 0, 0]


def test_the_user_adds_and_removes_matches():
    assert match_classes(SHAPE, VOCABULARY, SIMILARITY, {"Man": "person", "couch": None}).tolist() == [0, 1, 0, 1, 0]


@pytest.mark.parametrize(
    ("given", "message"),
    [({"cuoch": "sofa"}, "detector has no class 'cuoch'.*couch"), ({"couch": "sofas"}, "dataset has no class.*sofa")],
)
def test_a_misspelt_class_is_refused_with_the_nearest_name(given, message):
    with pytest.raises(sgg.UserError, match=message):
        match_classes(SHAPE, VOCABULARY, None, given)


@pytest.fixture(scope="module")
def partly_known(tmp_path_factory):
    return build(
        tmp_path_factory.mktemp("map"),
        settings={"stats.class_map": {"twin": "c2"} | dict.fromkeys(["c1", "c3", "c4", "c6"])},
        classes=("c2", "other", "c5", "twin"),
    )


def test_the_map_is_written_for_the_user_to_read(partly_known):
    table = pd.read_csv(partly_known.folder / "priors" / "class_map.csv", keep_default_na=False)
    assert table["detector"].tolist()[:6] == ["c1", "c2", "c3", "c4", "c5", "c6"]
    assert dict(table.query("dataset != ''").to_numpy()) == {"c2": "c2", "c5": "c5", "twin": "c2"}


@pytest.mark.parametrize("head", HEADS)
def test_an_untrained_model_has_the_detectors_scores_for_the_classes_that_it_knows(partly_known, head):
    job = job_of(partly_known, task="sgdet", head=head)
    batch = next(job.loader.unlabelled(job.prepared.scenes.images("val"), 4))
    found, theirs = job.build_system().eval().model(batch).object_logits.softmax(1), batch.logits.softmax(1)
    torch.testing.assert_close(found[:, 2], theirs[:, 2] + theirs[:, job.index.info.shape.classes.index("twin")])
    torch.testing.assert_close(found[:, 5], theirs[:, 5])
    assert (found[:, [1, 3, 4, 6]] > 0).all()


def test_a_detector_that_lacks_a_class_cannot_give_the_labels(partly_known):
    with pytest.raises(sgg.UserError, match="does not score 4 of the classes, such as 'c1'"):
        job_of(partly_known, task="sgdet", labels="detector").build_system()


UNNAMED = FeatureShape(roi=4, channels=2, grid=1, logits=7)


def test_unnamed_logits_match_no_class_although_there_are_as_many(tmp_path, capsys):
    workspace = photo_workspace(tmp_path, 6)
    write_detector(tmp_path / "detector", options={"CLASS_NAMES": None})
    sgg.extract(workspace), sgg.compute_stats(workspace)
    assert "list them as extract.classes" in capsys.readouterr().err
    assert not job_of(workspace, task="sgcls").build_system().model.object_classifier.class_of.any()
    with pytest.raises(sgg.UserError, match=r"does not name its 3 classes.*extract\.classes"):
        job_of(workspace, task="sgcls", labels="detector")
    sgg.compute_stats(named := workspace.override({"extract.classes": ["c3", "c1", "c2"]}))
    classifier = job_of(named, task="sgcls", labels="detector").build_system().model.object_classifier
    assert classifier.class_of.tolist() == [0, 3, 1, 2]


def test_only_vg150_has_a_known_order(test_data):
    [path] = (test_data / "vg150-mini").glob("*dicts*.json")
    names = sorted(json.loads(path.read_text())["label_to_idx"])
    shape = UNNAMED.model_copy(update={"logits": 151})
    vg150, other = (Vocabulary((BACKGROUND, *own), (BACKGROUND, "on")) for own in (names, [*names[1:], "zoo"]))
    assert shape.for_dataset(vg150).by_name(vg150).tolist() == list(range(151))
    assert not shape.for_dataset(other).by_name(other).any()
