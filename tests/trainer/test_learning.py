"""Generated caches in which one path alone carries the answer."""

from dataclasses import replace

import numpy as np
import torch

import sgg
from benchmarks.generated import random_scenes
from sgg.trainer.evaluate import open_run
from tests.small import build

IMAGES = (2000, 200, 0)
SETTINGS = {"extract.detector": None, "extract.grid": 1, "extract.boxes": ["annotated"], "extract.part_size": 512}
TRAIN = {
    "head": "product",
    "frequency_bias": False,
    "epochs": 6,
    "batch_size": 32,
    "learning_rate": 5e-3,
    "dropout": 0,
    "background": 0,
}


def workspace_with(folder, scenes, predicates, unions):
    """`unions` has each image's whole feature and that of its two boxes' union. The boxes' own are constant."""
    relations = np.column_stack([scenes.relations[:, :2], predicates]).astype(np.int32)
    boxes = np.tile(np.float32([[0, 0, 200, 600], [400, 0, 600, 600]]), (len(scenes), 1))
    whole, union = unions.transpose(1, 0, 2)
    maps = np.zeros((*union.shape, 6, 8), np.float32)
    maps[..., 2:4], maps[..., 7] = 3 * union[..., None, None], (8 * whole - 6 * union)[..., None]
    maps[..., :2], maps[..., 4:6] = 1, -1
    return build(folder, replace(scenes, boxes=boxes, relations=relations), SETTINGS, maps)


def accuracy(workspace, **train):
    sgg.train(workspace.override({"train": TRAIN | train}))
    return sgg.evaluate(workspace).metrics["A@50"]


def test_only_the_scene_module_finds_a_predicate_that_the_scene_decides(tmp_path):
    rng, scenes = np.random.default_rng(1), random_scenes(IMAGES, 3, 4, counts=np.full(sum(IMAGES), 2))
    predicates, unions = rng.integers(4, size=len(scenes)), rng.normal(size=(len(scenes), 2, 8))
    unions[np.arange(len(scenes)), 0, predicates] += 6
    workspace = workspace_with(tmp_path, scenes, predicates + 1, unions)
    assert accuracy(workspace, width=32) < 35
    assert accuracy(workspace, width=32, modules=["scene"]) > 90


def test_lam_selects_the_union_channel_that_the_class_pair_names(tmp_path):
    rng, scenes = np.random.default_rng(0), random_scenes(IMAGES, 2, 2, counts=np.full(sum(IMAGES), 2))
    subjects, objects, _ = scenes.take(np.arange(len(scenes))).triples.T
    unions = rng.choice([-1.0, 1.0], (len(scenes), 2, 16))
    predicates = unions[np.arange(len(scenes)), 1, 2 * (subjects - 1) + objects - 1] > 0
    workspace = workspace_with(tmp_path, scenes, predicates + 1, unions)
    assert accuracy(workspace, width=32, modules=["lam"]) > 90
    gates = (
        open_run(workspace).system.model.added[0].channel_gates(torch.tensor([1, 1, 2, 2]), torch.tensor([1, 2, 1, 2]))
    )
    assert gates.argmax(1).tolist() == [0, 1, 2, 3]


def test_the_gate_opens_for_features_that_tell_the_predicate_and_closes_for_noise(tmp_path):
    rng, scenes = np.random.default_rng(0), random_scenes((800, 50, 0), 3, 4, counts=np.full(850, 2))
    predicates, gates = rng.integers(4, size=len(scenes)), {}
    for signal in (0, 6):
        unions = rng.normal(size=(len(scenes), 2, 256))
        unions[np.arange(len(scenes)), 1, predicates] += signal
        workspace = workspace_with(tmp_path / str(signal), scenes, predicates + 1, unions)
        sgg.train(workspace.override({"train": TRAIN | {"head": "mlp", "background": 1}}))
        gates[signal] = float(
            open_run(workspace).system.model.encoder.union_gate.eval()(torch.ones(1, 1), None).detach()
        )
    assert gates[0] < 0.3 and gates[6] > 0.4  # it starts at 0.3
