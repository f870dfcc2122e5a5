from itertools import permutations

import numpy as np
import pytest

import sgg
from sgg.cache.reader import Reader
from sgg.datasets.prepared import load_prepared
from sgg.evaluation.ceiling import recall_ceiling
from sgg.structures.boxes import pairwise_iou
from tests.cache.extraction import files_under, flip_bit, index_of
from tests.small import build


def test_inspect_shows_the_splits_the_long_tail_and_the_stores(small):
    found = sgg.inspect(small)
    splits, tail, ceiling, stores = found.tables.values()
    scenes = load_prepared(small).scenes
    assert splits["images"].tolist() == [24, 8, 8]
    counts = np.bincount(scenes.relations[: scenes.relation_offsets[24], 2])[1:]
    assert tail["relations"].tolist() == sorted(counts, reverse=True) and tail["cumulative %"].iloc[-1] == 100
    assert len(ceiling) == 3
    assert stores[["entries", "parts", "health"]].values.tolist() == [[80, 5, "intact"]]
    assert not found.notes and not found.damage


def test_a_stage_that_has_yet_to_run_is_a_note_and_changes_no_store(small):
    before = files_under(small.folder / "cache/stores")
    found = sgg.inspect(small.override({"extract.grid": 3}))
    assert "sgg extract" in found.notes[0] and not found.damage
    assert files_under(small.folder / "cache/stores") == before


def test_damaged_priors_are_reported_once(small):
    flip_bit(small.folder / "priors/priors.npz")
    found = sgg.inspect(small)
    assert len(found.damage) == 1 and not found.notes


def test_the_recall_ceiling_is_the_slow_one(tmp_path):
    workspace = build(tmp_path, settings={"extract.detections": 16, "extract.eval_pairs": 60})
    scenes, index = load_prepared(workspace).scenes, index_of(workspace, "detected")
    shares = []
    for image in scenes.images("val"):
        truth, found, reached = scenes[image], Reader(index).read(np.array([image])), []
        for subject, object_, _ in truth.relations:
            near = pairwise_iou(found.detections[:, :4], truth.boxes) >= 0.5
            labels, budget = found.logits[:, 1:].argmax(1) + 1, [{i, j} for i, j, _ in found.pairs]
            detected = [(i, j) for i, j in permutations(range(len(near)), 2) if near[i, subject] and near[j, object_]]
            kept = [pair for pair in detected if set(pair) in budget]
            named = [(i, j) for i, j in kept if (labels[[i, j]] == truth.labels[[subject, object_]]).all()]
            reached.append([bool(detected), bool(kept), bool(named)])
        shares += [np.mean(reached, 0)] if reached else []
    expected = 100 * np.mean(shares, 0)
    assert expected[0] > expected[1] > expected[2]
    assert list(recall_ceiling(scenes, index, np.arange(7)).values()) == pytest.approx(expected)


def test_inspect_shows_each_runs_recall_and_each_studys_cells(small):
    sgg.train(small), sgg.train(small.override({"train.debias": "logit-adjust"}), "adjusted")
    table = sgg.ablate(small, "heads", {"train.head": ["freq", "mlp"]}, seeds=1).table
    *_, runs, cells = sgg.inspect(small).tables.values()
    assert runs["R@50"].isna().tolist() == [True, False]  # training's validation is before the adjustment
    assert cells["R@50"].tolist() == pytest.approx(table["R@50"].tolist()) and set(cells["kept"]) == {"yes"}
    expected = [sgg.evaluate(small, name).metrics["mR@50"] for name in ("adjusted", "main")]
    assert runs["mR@50"][1] == pytest.approx(expected[1])
    assert list(sgg.inspect(small).tables.values())[-2]["mR@50"].tolist() == pytest.approx(expected)
