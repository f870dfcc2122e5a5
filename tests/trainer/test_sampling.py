from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.generated import random_scenes
from sgg.settings.sections import TrainSettings
from sgg.structures import boxes, ragged
from sgg.trainer.data.sampling import Matches, one_relation_a_pair, sample_pairs
from sgg.trainer.debias.bls import BiLevelSampling
from sgg.trainer.debias.logit_adjust import LogitAdjustment
from sgg.trainer.debias.reweight import Reweighting
from sgg.trainer.interface.graph import IGNORED, assign_labels
from tests.evaluation.cases import APART, make_scenes
from tests.small import candidates, job_of

seeds = st.integers(0, 2**16)


@given(seeds, st.integers(1, 60), st.sampled_from([0.25, 1.0]))
def test_annotated_pairs_fill_the_budget_with_positives_under_their_cap(seed, budget, share):
    rng, scenes = np.random.default_rng(seed), random_scenes((3, 0, 0), 5, 4, seed=seed)
    counts = scenes.box_counts
    found, kept = candidates(scenes.sizes, counts, scenes.boxes), one_relation_a_pair(scenes, rng)[0]
    ends, settings = scenes.relation_pairs, TrainSettings(pairs=budget, positive_share=share)
    rows, related, _ = sample_pairs(found, Matches.identity(scenes), ends[kept], settings, rng)
    targets = np.append(scenes.relations[kept, 2], 0)[related]
    annotated = {(*pair, p) for pair, p in zip(ends.tolist(), scenes.relations[:, 2].tolist(), strict=True)}
    related = {triple[:2] for triple in annotated}
    assert len(set(rows)) == len(rows)
    for pair, target in zip(found.pairs[rows].tolist(), targets.tolist(), strict=True):
        assert (*pair, target) in annotated if target else tuple(pair) not in related
    image_of = ragged.owners(counts)
    for image, count in enumerate(counts):
        own, offered = image_of[found.pairs[rows, 0]] == image, sum(image_of[s] == image for s, _ in related)
        positives = min(offered, max(1, int(budget * share)))
        assert (targets[own] > 0).sum() == positives
        assert own.sum() == min(budget, count * (count - 1) - offered + positives)


@given(seeds, st.sampled_from([0.1, 1 / 3, 0.9]))
def test_a_share_of_the_background_weighs_as_much_as_all_of_it_in_each_image(seed, share):
    rng, scenes = np.random.default_rng(seed), random_scenes((3, 0, 0), 5, 4, seed=seed)
    found = candidates(scenes.sizes, scenes.box_counts, scenes.boxes)
    given = found, Matches.identity(scenes), np.unique(scenes.relation_pairs, axis=0)
    totals = []
    for background in (share, 1):
        rows, related, weights = sample_pairs(*given, TrainSettings(background=background), rng)
        assert (weights[related >= 0] == 1).all() and len(set(rows)) == len(rows)
        totals.append(np.bincount(scenes.box_images[found.pairs[rows, 0]], weights, 3))
    np.testing.assert_allclose(*totals, rtol=1e-4)


def test_every_background_pair_has_an_expected_weight_of_one():
    rng, scenes = np.random.default_rng(0), random_scenes((2, 0, 0), 5, 4, counts=np.array([4, 3]))
    found, total = candidates(scenes.sizes, scenes.box_counts, scenes.boxes), np.zeros(18)
    given = found, Matches.identity(scenes), np.unique(scenes.relation_pairs, axis=0), TrainSettings(background=0.3)
    for _ in range(2000):
        rows, _, weights = sample_pairs(*given, rng)
        total[rows] += weights
    np.testing.assert_allclose(total / 2000, 1, atol=0.1)


@given(seeds)
def test_detections_are_labelled_and_paired_as_the_protocol_says(seed):
    rng, scenes = np.random.default_rng(seed), random_scenes((2, 0, 0), 3, 4, counts=np.array([4, 3]), seed=seed)
    near = np.repeat(scenes.boxes, 3, axis=0)
    near = (near + rng.normal(0, 0.1, near.shape) * np.tile(near[:, 2:] - near[:, :2], 2)).astype(np.float32)
    found = candidates(scenes.sizes, np.array([12, 9]), near)
    overlaps = boxes.pairwise_iou(near, scenes.boxes) * (
        ragged.owners(found.counts)[:, None] == ragged.owners(np.array([4, 3]))
    )
    labels = np.where(overlaps.max(1) >= 0.5, scenes.labels[overlaps.argmax(1)], 0)
    matches = Matches.of_detections(scenes, found)
    assert matches.labels.tolist() == labels.tolist()

    ends = scenes.relation_pairs
    rows, targets, _ = sample_pairs(found, matches, ends, TrainSettings(), rng)
    fits, barred = (overlaps >= 0.5) & (labels[:, None] == scenes.labels), set()
    for number, (subject, object_) in enumerate(ends):
        allowed = {(i, j) for i in np.flatnonzero(fits[:, subject]) for j in np.flatnonzero(fits[:, object_]) if i != j}
        drawn = set(map(tuple, found.pairs[rows[targets == number]]))
        assert drawn <= allowed and len(drawn) == min(4, len(allowed))
        barred |= allowed
    negatives = set(map(tuple, found.pairs[rows[targets == -1]]))
    assert negatives == {(i, j) for i, j in found.pairs if labels[i] and labels[j]} - barred


def test_a_repeated_predicate_of_one_pair_is_drawn_in_proportion():
    scenes = make_scenes([("train", APART[:2], [1, 1], [[0, 1, 1], [0, 1, 1], [0, 1, 2]])])
    rng = np.random.default_rng(0)
    drawn = Counter(scenes.relations[one_relation_a_pair(scenes, rng)[0], 2].item() for _ in range(900))
    assert drawn[1] == pytest.approx(600, abs=45)


@given(seeds)
def test_late_assignment_equals_the_greedy_loop_on_each_image(seed):
    generator = torch.Generator().manual_seed(seed)
    chances = torch.rand(3, 6, 4, generator=generator).softmax(2)
    corners = torch.rand(3, 6, 4, 2, generator=generator) * 8
    class_boxes, counts = torch.cat([corners, corners + 20], dim=3), [6, 3, 0]
    found = assign_labels(chances, class_boxes, torch.arange(6) < torch.tensor(counts)[:, None])
    for image, count in enumerate(counts):
        scores, waiting, labels = chances[image].numpy().copy(), list(range(count)), [0] * count
        while waiting:
            _, box, label = max((scores[b, c], -b, -c) for b in waiting for c in range(1, 4))
            box, label = -box, -label
            labels[box], own = label, class_boxes[image, :, label].numpy()
            scores[boxes.pairwise_iou(own, own[[box]])[:, 0] >= 0.5, label] = 0
            waiting.remove(box)
        assert found[image, :count].tolist() == labels


def test_bi_level_sampling_repeats_and_drops_as_worked_out_on_paper():
    predicates = np.array([1] * 15 + [2])  # the last image has one relation of each
    settings = BiLevelSampling.Settings(threshold=9 / 16, drop=0.9)
    found = BiLevelSampling.resample(
        settings, predicates, np.arange(16).clip(max=14), np.ones(16), np.random.default_rng(0)
    )
    assert found.repeats.tolist() == [1] * 14 + [3]
    assert found.keep.tolist() == pytest.approx([1] * 14 + [1 - 0.9 * (1 - 1 / 3), 1])
    assert found.dropped_target == IGNORED


def test_the_marginals_after_resampling_are_those_of_the_batches(small):
    job = job_of(small, debias=["bls"], bls={"threshold": 1.0}, batch_size=22, epochs=300)
    seen = np.zeros((7, 5))
    for step in range(300):
        batch = job.loader.training_batch(job.schedule, step)
        related = batch.targets.predicates > 0
        np.add.at(seen, (batch.labels[batch.layout.subjects][related], batch.targets.predicates[related]), 1)
    expected, raw = job.build_system().model.setup.priors.subject_counts, job.priors.subject_counts
    assert np.abs(seen / seen.sum() - expected / expected.sum()).sum() < 0.06
    assert np.abs(seen / seen.sum() - raw / raw.sum()).sum() > 0.2
    assert job.schedule.steps == job_of(small, batch_size=22, epochs=300).schedule.steps


def test_reweighting_favours_rare_predicates_and_keeps_the_balance_with_the_background(small):
    setup = job_of(small).build_system().model.setup
    weights, counts = (
        Reweighting(Reweighting.Settings(power=1), setup).weights.numpy(),
        setup.priors.subject_counts.sum(0),
    )
    assert weights[0] == 1
    np.testing.assert_allclose((weights * counts)[1:], counts.sum() / 4, rtol=1e-5)


def test_logit_adjustment_divides_by_the_frequency_and_keeps_relatedness(small):
    setup, logits = job_of(small).build_system().model.setup, torch.randn(9, 5)
    before, after = logits.softmax(1), LogitAdjustment(LogitAdjustment.Settings(tau=1), setup).adjust(logits).softmax(1)
    divided = before[:, 1:] / torch.tensor(setup.priors.predicate_counts[1:])
    torch.testing.assert_close(after[:, 0], before[:, 0])
    torch.testing.assert_close(after[:, 1:], divided / divided.sum(1, keepdim=True) * (1 - before[:, :1]))


def test_annotated_boxes_among_detections_match_themselves_alone():
    scenes = random_scenes((2, 0, 0), 3, 3, counts=np.array([3, 3]))
    scenes.boxes[:], scenes.labels[:] = [0, 0, 9, 9], [1, 1, 2] * 2
    found = candidates(scenes.sizes, scenes.box_counts, scenes.boxes)
    matches = Matches.of_detections(scenes, found, as_annotated=np.array([False, True]))
    assert matches.labels.tolist() == [1, 1, 1, 1, 1, 2] and matches.counts.tolist() == [3, 3, 0, 1, 1, 1]
