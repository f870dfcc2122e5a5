from collections import Counter
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from benchmarks.generated import random_scenes
from sgg import JointPrior
from sgg.cache.reader import Reader
from sgg.cache.rows import unpack
from sgg.cli import app
from sgg.datasets.prepared import load_prepared
from sgg.errors import UserError
from sgg.stats import codewords
from sgg.stats.compute import compute_stats
from sgg.stats.counting import PAIR, Counts
from sgg.stats.priors import Priors
from sgg.structures.scenes import Vocabulary
from tests.cache.extraction import flip_bit, index_of
from tests.small import build, scenes


def slow_counts(scenes, images):
    """Triples, and each role's relations by class, with the relations of one pair sharing a weight of 1."""
    triples, roles = Counter(), np.zeros((2, len(scenes.vocabulary.classes), len(scenes.vocabulary.predicates)))
    for image in images:
        _, _, boxes, labels, relations = scenes[image]
        for i, j, predicate in relations:
            triples[labels[i], labels[j], predicate] += 1
            rivals = sum((i, j) == (a, b) for a, b, _ in relations)
            roles[0, labels[i], predicate] += 1 / rivals
            roles[1, labels[j], predicate] += 1 / rivals
        pairs = list(permutations(range(len(boxes)), 2))
        overlap = [(i, j) for i, j in pairs if all(boxes[i, :2] < boxes[j, 2:]) and all(boxes[j, :2] < boxes[i, 2:])]
        triples.update((labels[i], labels[j], 0) for i, j in overlap or pairs)
    return triples, roles


@given(seed=st.integers(0, 2**16), counts=st.lists(st.integers(0, 6), min_size=2, max_size=5))
def test_counts_of_any_two_groups_add_up_to_the_slow_count(seed, counts):
    own = random_scenes((len(counts), 0, 0), classes=3, predicates=2, counts=np.array(counts), seed=seed)
    own.boxes[:] = np.floor(own.boxes / 200) + np.array([0, 0, 1, 1])  # so that some boxes only touch
    total = Counts.total([Counts.of(own.take(group)) for group in np.split(np.arange(len(counts)), [1])])
    triples, roles = slow_counts(own, range(len(counts)))
    assert dict(zip(zip(*np.unravel_index(total.keys, (4, 4, 3)), strict=True), total.rows, strict=True)) == triples
    assert total.weights.sum() / PAIR == pytest.approx(roles[0].sum())


@pytest.mark.parametrize("backbone", ["maps:maps", None])
def test_priors_are_the_slow_count_of_the_training_split(tmp_path, backbone):
    workspace = build(
        tmp_path,
        own := scenes(),
        {"extract.detector": None, "extract.backbone": backbone, "extract.boxes": "annotated"},
    )
    priors = Priors.load(workspace.folder / "priors/priors.npz")
    triples, roles = slow_counts(own, range(24))
    assert dict(zip(map(tuple, priors.triples), priors.triple_counts, strict=True)) == triples
    np.testing.assert_allclose([priors.subject_counts, priors.object_counts], roles, rtol=1e-6)
    assert priors.class_counts.tolist() == np.bincount(own.labels[: own.box_offsets[24]], minlength=7).tolist()
    for image, subject, object_, predicate in priors.sample:
        annotated = [p for i, j, p in own[image].relations if (i, j) == (subject, object_)]
        assert image < 24 and predicate in (annotated or [0])
    assert np.bincount(priors.sample[:, 3]).max() == 8


def test_the_joint_prior_is_the_normalised_product_of_the_marginals(small):
    subjects, objects = np.array([[0, 3, 1, 0], [0, 0, 0, 5.0]]), np.array([[0, 1, 2, 1], [0, 1, 0, 0.0]])
    priors = replace(compute_stats(small, reuse=True), subject_counts=subjects, object_counts=objects)
    joint = JointPrior(priors)(torch.tensor([0, 1]), torch.tensor([0, 1]))
    assert joint[0].tolist() == pytest.approx([0, 0.6, 0.4, 0]) and not joint[1].any()


def test_the_sampled_pairs_get_their_own_rows_of_the_cache(small):
    reader, sample = Reader(index_of(small)), compute_stats(small, reuse=True).sample
    for (image, subject, object_, _), found in zip(sample, codewords.cached_features(reader, sample), strict=True):
        own = reader.read(np.array([image]))
        [union] = [row for i, j, row in own.pairs if {i, j} == {subject, object_}]
        rows = [
            unpack(torch.from_numpy(row[None]))[0] for row in (own.roi[subject], own.roi[object_], own.union[union])
        ]
        np.testing.assert_allclose(found, torch.cat([row / row.norm() for row in rows]), atol=1e-6)


def test_clusters_are_matched_one_to_one():
    """Predicate 2 is the majority of two clusters, but 5 has only one to go to."""
    features = np.repeat(np.eye(3, dtype=np.float32), 3, axis=0)
    predicates = np.array([2, 2, 2, 2, 2, 5, 0, 0, 0])
    assert codewords.cluster(features, predicates, 0).tolist() == [2, 2, 2, 5, 5, 5, 0, 0, 0]


def test_clusters_follow_the_seed():
    features, predicates = np.random.default_rng(0).random((200, 4)), np.arange(200) % 8
    first, again, other = (codewords.cluster(features, predicates, seed).tolist() for seed in (0, 0, 1))
    assert first == again != other


def test_tables_agree_with_the_arrays_and_a_formula_stays_text(tmp_path):
    own = scenes()
    vocabulary = Vocabulary((*own.vocabulary.classes[:-1], "=1+1"), (*own.vocabulary.predicates[:-1], "$\\oops$, a"))
    folder = build(tmp_path, replace(own, vocabulary=vocabulary)).folder / "priors"
    assert "'=1+1" in set(pd.read_csv(folder / "classes.csv")["class"])
    counts = pd.read_csv(folder / "predicates.csv", index_col="predicate")["count"]
    assert counts["$\\oops$, a"] == (own.take(np.arange(24)).triples[:, 2] == 4).sum()
    assert pd.read_csv(folder / "triples.csv")["count"].sum() == slow_counts(own, range(24))[0].total()
    assert pd.read_csv(folder / "marginals.csv").groupby("class")["as subject"].sum()["c1"] == pytest.approx(1)


def test_stats_pair_prints_the_counts_of_that_pair(small, monkeypatch):
    monkeypatch.chdir(small.folder)
    triples, _ = slow_counts(load_prepared(small).scenes, range(24))
    lines = CliRunner().invoke(app, ["stats", "--pair", "C1", "c2"]).stdout.splitlines()
    counts = dict(line.split()[:2] for line in lines if len(line.split()) == 6)
    assert [int(counts[name]) for name in ("__background__", "p1", "p2")] == [triples[1, 2, p] for p in range(3)]
    assert "did you mean c1?" in str(CliRunner().invoke(app, ["stats", "--pair", "cc1", "c2"]).exception)


def test_damaged_priors_are_refused(small):
    flip_bit(path := small.folder / "priors/priors.npz")
    with pytest.raises(UserError, match="damaged; run `sgg stats`"):
        Priors.load(path)
