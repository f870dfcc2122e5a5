from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from sgg import Task
from sgg.errors import UserError
from sgg.evaluation.results import Results
from sgg.studies.intervals import Difference, compare

PREDICATES = 50
TAIL = np.arange(1, PREDICATES + 1) ** -1.5
NOISE = {"all": (0.05, 0.5), "seeds": (0.3, 0.0), "images": (0.0, 1.5), "residual": (0.0, 0.0)}
"""The spread of a seed's skill, and of a method's luck with an image, in logits. Each hit is a coin toss besides."""


def results(images, predicates, hits, protocol="vg"):
    return Results(
        split="val",
        task=Task.PREDCLS,
        protocol=protocol,
        ks=[50],
        top_n=[5],
        truth_digest="same",
        zero_shot_source="",
        object_metric=None,
        predicate_names=[""] * (PREDICATES + 1),
        train_counts=np.zeros(PREDICATES + 1),
        groups=np.digitize(np.arange(PREDICATES + 1), [8, 29]),
        images=images,
        predicates=predicates,
        zero_shot=predicates > 5,
        rankings=["constrained", "unconstrained", "annotated", "top5"],
        ranks=np.broadcast_to(50 * ~hits, (4, len(hits))),
    )


def study(rng, image_count, noise="all", gain=0.0, seeds=3, protocol="vg"):
    """Two methods on a fresh draw of images, whose rare predicates are also the hard ones."""
    seed_spread, luck_spread = NOISE[noise]
    images = np.repeat(np.arange(image_count), rng.integers(1, 4, image_count))
    predicates = 1 + rng.choice(PREDICATES, len(images), p=TAIL / TAIL.sum())
    ease = 1.5 - 0.7 * np.log(predicates) + rng.normal(0, 1, image_count)[images]
    arms = []
    for skill in (gain, 0):
        logits = ease + skill + rng.normal(0, luck_spread, image_count)[images] + rng.normal(0, seed_spread, (seeds, 1))
        hits = rng.random(logits.shape) * (1 + np.exp(-logits)) < 1
        arms.append([results(images, predicates, row, protocol) for row in hits])
    return arms


def coverage(image_count, noise, metrics):
    rng = np.random.default_rng(0)
    studies = (study(rng, image_count, noise) for _ in range(1000))
    intervals = np.array([[compare(*arms, metric)[1:] for metric in metrics] for arms in studies])
    return 100 * ((intervals[..., 0] <= 0) & (intervals[..., 1] >= 0)).mean(axis=0)


@pytest.mark.parametrize(
    ("image_count", "noise"), [(200, "all"), (5000, "all"), (200, "seeds"), (200, "images"), (200, "residual")]
)
def test_without_a_true_difference_the_interval_covers_zero_95_times_in_100(image_count, noise):
    assert coverage(image_count, noise, ["R@50", "mR@50"]) == pytest.approx(95.5, abs=2.5)


@pytest.mark.parametrize("protocol", ["vg", "vrd"])
def test_a_real_difference_is_found_in_every_recall(protocol):
    method, baseline = study(np.random.default_rng(0), 5000, gain=0.8, protocol=protocol)
    means = [[run.metrics() for run in runs] for runs in (method, baseline)]
    for key in method[0].recalls:
        mean, low, high = compare(method, baseline, key)
        assert mean == pytest.approx(np.mean([a[key] - b[key] for a, b in zip(*means, strict=True)]))
        assert 0 < low < mean < high


def test_with_equal_seeds_the_interval_is_a_paired_t_test_over_images():
    first, second = np.random.default_rng(0).random((2, 400)) < 0.5
    method, baseline = ([results(np.arange(400), np.ones(400, int), hits)] * 3 for hits in (first, second))
    expected = stats.ttest_rel(100.0 * first, 100.0 * second).confidence_interval()
    for key in ("R@50", "mR@50", "F@50", "A@50"):
        assert compare(method, baseline, key)[1:] == pytest.approx(expected)


def test_one_seed_gives_no_interval_and_nothing_to_measure_no_mean():
    method, baseline = study(np.random.default_rng(0), 50)
    assert compare(method[:1], baseline, "R@50")[1:] == (None, None)
    missed = [results(np.arange(9), np.ones(9, int), np.zeros(9, bool))] * 2
    assert compare(missed, missed, "zR@50") == Difference(None, None, None)
    assert compare(missed, missed, "F@50") == Difference(0, 0, 0)


def test_results_on_other_images_and_unknown_keys_are_refused():
    method, baseline = study(np.random.default_rng(0), 50)
    with pytest.raises(UserError, match="evaluate them alike"):
        compare(method, [replace(run, truth_digest="other") for run in baseline], "R@50")
    with pytest.raises(UserError, match="R@20 is no recall"):
        compare(method, baseline, "R@20")
