"""A small generated workspace, and ways to run models on it."""

import numpy as np
import torch

from benchmarks.generated import DETECTIONS, cached_workspace, random_maps, random_scenes
from sgg.stats.compute import compute_stats
from sgg.structures import ragged
from sgg.trainer.data.batch import Candidates
from sgg.trainer.engine.inference import predict_images
from sgg.trainer.engine.job import Job

SETTINGS = DETECTIONS | {
    "device": "cpu",
    "dask.workers": 1,
    "extract": {"boxes": ["annotated", "detected"], "part_size": 8},
    "extract.detections": 8,
    "extract.eval_pairs": 20,
    "stats.samples": 8,
    "train": {"width": 16, "object_width": 16, "epochs": 2, "batch_size": 8, "precision": "float32"},
}


def scenes():
    """Each split has an image with no box and one with a single box."""
    counts = np.random.default_rng(0).integers(2, 8, 40)
    counts[[1, 25, 33]], counts[[2, 26, 34]] = 0, 1
    found = random_scenes((24, 8, 8), classes=6, predicates=4, counts=counts)
    found.relations[::7, 2] = 4  # so that training sees the rarest predicate
    return found


def build(folder, own_scenes=None, settings=None, maps=None, classes=()):
    maps = random_maps(6) if maps is None else maps
    workspace = cached_workspace(folder, own_scenes or scenes(), SETTINGS | (settings or {}), maps, classes, 20)
    compute_stats(workspace)
    return workspace


def job_of(workspace, **train):
    return Job.of(workspace.override({"train": train}))


def shaken(model):
    """Weights away from their special starting values, such as zero, which would hide a mistake."""
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model


def predictions(system, loader, batch_size=64):
    return dict(predict_images(system, loader, loader.scenes.images("val"), batch_size))


def assert_same_predictions(first, second, tolerance=1e-4):
    assert first.keys() == second.keys() and len(first)
    for image, own in first.items():
        np.testing.assert_array_equal(own.labels, second[image].labels)
        np.testing.assert_array_equal(own.pairs, second[image].pairs)
        np.testing.assert_allclose(own.scores, second[image].scores, atol=tolerance)
        np.testing.assert_allclose(own.probabilities, second[image].probabilities, rtol=tolerance, atol=1e-9)


def frequency(priors, subject, object_):
    """The frequency prior of one class pair, counted in a loop."""
    counts = priors.predicate_counts / priors.predicate_counts.sum()
    counts[0] += 1
    for (own_subject, own_object, predicate), count in zip(priors.triples, priors.triple_counts, strict=True):
        counts[predicate] += count * (own_subject == subject and own_object == object_)
    return counts / counts.sum()


def joint(priors, subject, object_):
    product = priors.subject_counts[subject].astype(float) * priors.object_counts[object_]
    return product / (product.sum() or 1)


def candidates(sizes, counts, boxes):
    """Every ordered pair of these boxes, with no features."""
    return Candidates(np.arange(len(counts)), sizes, counts, boxes, None, ragged.ordered_pairs(counts))
