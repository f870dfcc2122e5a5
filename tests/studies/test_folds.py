import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sgg
from benchmarks.generated import random_scenes
from sgg.datasets.folds import Fold
from sgg.datasets.prepared import Prepared, load_prepared
from sgg.studies.intervals import compare
from sgg.trainer.runs.folder import Run
from tests.studies.test_intervals import results


@given(st.integers(2, 6), st.booleans(), st.integers(12, 60))
def test_each_training_and_validation_image_is_held_out_once_and_no_test_image_is_used(count, selects, images):
    scenes = random_scenes((images, 5, 4), 3, 3)
    scenes.names[1] = scenes.names[0]
    prepared = Prepared(scenes, "", None, True, None)
    folds = [Fold(number=number, count=count, selects=selects).apply(prepared) for number in range(count)]
    held_out = [own.scenes.images("val") for own in folds]
    assert sorted(np.concatenate(held_out)) == list(range(images + 5)) and np.ptp(list(map(len, held_out))) <= 2
    for own in (fold.scenes for fold in folds):
        assert (
            (own.splits[-4:] < 0).all() and own.splits[0] == own.splits[1] and bool(len(own.images("test"))) == selects
        )
    assert len({own.digest for own in folds}) == count


@pytest.mark.parametrize("select", [None, "R@50"])
def test_a_fold_counts_its_priors_and_picks_its_checkpoint_without_its_own_images(small, select):
    workspace = small.override({"train.select": select})
    outcome = sgg.ablate(workspace, "heads", {"train.head": ["freq", "product"]}, seeds=2, folds=3)
    prepared, cells = load_prepared(small), pd.read_csv(outcome.report.with_name("cells.csv"))
    assert set(cells["triples"]) == {prepared.scenes.relation_counts[:32].sum()}
    assert outcome.table["R@50 low"].notna().tolist() == [False, True] and "3-fold" in outcome.caption
    names, held_out = cells["run"].iloc[-1].split(), []
    for run in (Run.open(small.folder / "runs" / "cells" / name) for name in names):
        scenes = run.info.fold.apply(prepared).scenes
        assert run.priors.predicate_counts[1:].tolist() == scenes.predicate_counts(scenes.images("train"))[1:].tolist()
        seen = pd.read_csv(run.folder / "curves.csv")["R@50"].iloc[run.info.best_epoch - 1]
        held_out.append(seen == pytest.approx(sgg.evaluate(small, f"cells/{run.folder.name}").metrics["R@50"]))
    assert all(held_out) == (not select)
    with pytest.raises(sgg.UserError, match="no test split"):
        sgg.ablate(small, "heads", split="test")


def test_folds_refuse_detections_that_annotations_chose(small):
    workspace, grid = small.override({"train.task": "sgdet"}), {"train.head": ["freq"]}
    with pytest.raises(sgg.UserError, match=r"extract\.train_pairs=null"):
        sgg.ablate(workspace, "heads", grid, seeds=1, folds=2)
    sgg.extract(workspace := workspace.override({"extract.train_pairs": None}))
    assert sgg.ablate(workspace, "heads", grid, seeds=1, folds=2).table["R@50"].notna().all()


def test_intervals_stay_honest_when_the_folds_models_learn_each_others_noise():
    """Two classifiers of equal merit each learn a feature that is pure noise, from the other four folds."""
    rng, fold, covered = np.random.default_rng(0), np.arange(300) % 5, []
    for _ in range(600):
        labels, features = rng.choice([-1, 1], 300), rng.normal(size=(2, 300, 20))
        evidence = features * labels[:, None]
        weights = (
            evidence.sum(1, keepdims=True) - np.stack([evidence[:, fold == k].sum(1) for k in range(5)], 1)[:, fold]
        )
        arms = [[results(np.arange(300), np.ones(300, int), hits)] * 2 for hits in (weights * evidence).sum(2) > 0]
        covered.append(
            [abs(own.mean) <= own.high - own.mean for own in (compare(*arms, "R@50", folds) for folds in (False, True))]
        )
    naive, ours = 100 * np.mean(covered, axis=0)
    assert naive < 91 and 93 <= ours <= 99
