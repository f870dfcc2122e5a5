"""Crowded images and many predicates."""

import tracemalloc

import numpy as np
import torch
from sklearn.cluster import KMeans

from benchmarks.generated import random_scenes
from sgg.cache.index import load_index
from sgg.cache.reader import Reader
from sgg.cache.rows import unpack
from sgg.datasets.prepared import load_prepared
from sgg.pipeline.features.pairs import all_pairs, distinct_unions
from sgg.stats import codewords, counting
from sgg.stats.counting import Counts
from sgg.structures.boxes import union
from sgg.trainer.data.block import Block
from tests.small import build


def test_counting_takes_flat_memory_and_gives_the_counts_of_one_pass(monkeypatch):
    monkeypatch.setattr(counting, "_PAIRS_AT_ONCE", 10_000)
    peaks = []
    for images in (10, 100):
        scenes = random_scenes((images, 0, 0), classes=5, predicates=3, counts=np.full(images, 70))
        tracemalloc.start()
        found = Counts.of(scenes)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]
    np.testing.assert_equal(vars(found), vars(Counts._of_piece(scenes)))


def test_the_work_of_k_means_grows_as_the_predicates_do(monkeypatch):
    def fit_predict(model, features, original=KMeans.fit_predict):
        work[-1] += model.n_clusters * len(features)
        return original(model, features)

    monkeypatch.setattr(KMeans, "fit_predict", fit_predict)
    work = []
    for count in (128, 1280):
        work.append(0)
        predicates = np.arange(3 * count) % count
        features = np.random.default_rng(0).normal(size=(count, 8))[predicates]
        np.testing.assert_array_equal(codewords.cluster(features, predicates, 0), predicates)
    assert work[1] <= 10 * work[0]


def test_each_pair_of_a_crowded_image_keeps_its_own_union():
    boxes = np.arange(400, dtype=np.float32)[:, None] + [0, 0, 5, 5]
    unions, pairs = distinct_unions(boxes, all_pairs(400), (500, 500))
    assert len(unions) > 2**16
    np.testing.assert_array_equal(unions[pairs[:, 2]], union(boxes[pairs[:, 0]], boxes[pairs[:, 1]]))


def test_a_crowded_image_among_others_is_read_whole_and_by_rows(tmp_path, monkeypatch):
    scenes = random_scenes((3, 1, 1), classes=3, predicates=2, counts=np.array([4, 400, 4, 4, 4]))
    scenes.boxes[4:404] = np.arange(400)[:, None] + [0, 0, 5, 5]
    workspace = build(tmp_path, scenes, {"extract.part_size": 1, "extract.boxes": ["annotated"]})
    reader = Reader(load_index(workspace, load_prepared(workspace)))
    whole = reader.read(np.array([1]))
    monkeypatch.setattr("sgg.trainer.data.block._BYTES_AT_ONCE", 1000)
    assert Block.read([reader], np.arange(3), ["pairs"], torch.device("cpu")).pairs.max() == 400 * 399 // 2
    [found] = codewords.cached_features(reader, np.array([[1, 399, 398, 1]]))
    rows = whole.roi[399:], whole.roi[398:399], whole.union[whole.pairs[-1:, 2]]
    expected = torch.cat([torch.nn.functional.normalize(unpack(torch.from_numpy(own)))[0] for own in rows])
    np.testing.assert_allclose(found, expected, atol=1e-6)
