"""GCL, CogTree and IETrans against their plain forms, and the teacher that two of them learn from."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import sgg
from sgg.structures.boxes import intersection
from sgg.trainer import train as training
from sgg.trainer.debias.cogtree import CogTree, find_concepts
from sgg.trainer.debias.gcl import predicate_groups
from sgg.trainer.debias.ietrans import IeTrans, internal_transfer
from sgg.trainer.engine.inference import predict_images
from sgg.trainer.runs.folder import Run
from tests.small import job_of, shaken
from tests.trainer.plain import close, encoded


def test_a_group_ends_at_a_quarter_of_its_first_count_unless_that_is_under_the_floor():
    counts = np.array([30, 1000, 250, 0, 249, 62, 63, 2])
    assert predicate_groups(counts, 4, 0).tolist() == [2, 0, 0, 3, 1, 2, 1, 3]
    assert predicate_groups(counts, 4, 0.02).tolist() == [2, 0, 0, 2, 1, 2, 1, 2]


def test_gcl_takes_each_predicate_at_its_rate_and_each_background_pair_once(small):
    model, _, found = encoded(small, debias="gcl", gcl={"ratio": 1.5})
    method, counts = model.debias[0], model.setup.priors.predicate_counts
    predicates = torch.arange(5).repeat_interleave(4000)
    taken = method.draw(replace(found.graph.targets, predicates=predicates, weights=torch.ones(20_000))) > 0
    assert len(taken) > 1 and (taken[:, predicates == 0].sum(0) == 1).all()
    for covers, own in zip(method.covers.numpy(), taken, strict=True):
        rates = np.where(covers, (np.median(counts[1:][covers[1:]]) / counts).clip(0.01, 1), 1)
        np.testing.assert_allclose(own.view(5, -1).float().mean(1), [1 / len(taken), *rates[1:]], atol=0.03)
    frequent = predicates == 1 + counts[1:].argmax()
    assert (taken[1:, frequent] <= taken[:-1, frequent]).all()


@pytest.mark.usefixtures("no_gradients")
def test_gcls_losses_equal_a_loop_over_classifiers_on_their_own_predicates(small, monkeypatch):
    model, batch, found = encoded(small, debias="gcl", gcl={"ratio": 1.5}, background=1, frequency_bias=True)
    method, output, targets = model.debias[0], model(batch), found.graph.targets
    shares = method.draw(targets)
    monkeypatch.setattr(method, "draw", lambda _: shares)
    logits = [*(own(output.pairs) + output.bias for own in method.classifiers), output.logits]
    entropy = distillation = 0
    for later, taken in enumerate(shares > 0):
        columns, wanted = method.covers[later].nonzero()[:, 0].tolist(), targets.predicates[taken].tolist()
        places = torch.tensor([columns.index(own) if own in columns else 0 for own in wanted])
        entropy += F.cross_entropy(logits[later][taken][:, columns], places)
        for earlier in range(later):
            shared = method.covers[earlier].nonzero()[1:, 0].tolist()
            teacher, student = (logits[own][taken][:, shared].softmax(1) for own in (earlier, later))
            weights = torch.tensor([1 if own in shared else 0.1 for own in wanted])
            distillation += (weights * (teacher * (teacher / student).log()).sum(1)).mean()
    (
        close(targets.mean(method.predicate_loss(output)), entropy),
        close(output.trace.losses["distillation"], distillation),
    )
    close(method.distillation(output.logits.expand(len(shares), -1, -1), shares > 0, shares), 0)


def test_a_predicate_joins_the_concept_that_it_is_most_often_taken_for():
    confusion = np.array([[9, 1, 0, 0, 0], [5, 2, 0, 0, 0], [0, 0, 9, 0, 0], [1, 0, 4, 0, 0], [1, 0, 2, 0, 7]])
    assert find_concepts(confusion).tolist() == [0, 0, 2, 2, 2]
    assert find_concepts(np.array([[9, 0, 0], [5, 2, 0], [1, 3, 0]])).tolist() == [0, 0, 0]
    assert find_concepts(np.eye(3)).tolist() == [0, 1, 2]


@pytest.mark.usefixtures("no_gradients")
def test_cogtrees_losses_follow_the_path_to_the_true_leaf(small):
    model, batch, found = encoded(small, background=1)
    output, targets, counts = model(batch), found.graph.targets, model.setup.priors.predicate_counts
    logits, weights = output.logits[:, 1:], torch.tensor(0.1 / (1 - 0.9**counts)).float()

    def method(concepts, beta):
        return CogTree(CogTree.Settings(beta=beta), replace(model.setup, statistics={"concepts": np.array(concepts)}))

    def step(row, children, true):
        own = torch.stack([weights[1:][child].mean() for child in children])
        return -own[true] / own.mean() * torch.stack([row[child].mean() for child in children]).log_softmax(0)[true]

    everyone = torch.arange(len(logits)) % 4
    close(method(range(4), 0).tree_loss(logits, everyone), F.cross_entropy(logits, everyone, reduction="none"))
    top, middle, bottom = [[0, 1, 2], [3]], [[0], [1, 2]], [[1], [2]]
    paths = (
        [(top, 0), (middle, 0)],
        [(top, 0), (middle, 1), (bottom, 0)],
        [(top, 0), (middle, 1), (bottom, 1)],
        [(top, 1)],
    )
    related = [(row, paths[own - 1]) for row, own in zip(logits, targets.predicates, strict=True) if own]
    flat = targets.mean(method([0, 0, 0, 3], 0.9).predicate_loss(output))
    close(flat, F.cross_entropy(output.logits, targets.predicates, weights))
    close(output.trace.losses["tree"], np.mean([np.mean([step(row, *own) for own in path]) for row, path in related]))


@given(seed=st.integers(0, 10**6), share=st.sampled_from([0, 0.7, 1]))
def test_internal_transfer_equals_a_loop_over_triples(seed, share):
    rng = np.random.default_rng(seed)
    triples, chances = rng.integers(1, [3, 3, 5], (60, 3)), rng.dirichlet(np.ones(5), 60).astype(np.float32)
    rows, expected = list(map(tuple, triples.tolist())), {}
    attraction = {triple: count / (triples[:, 2] == triple[2]).sum() for triple, count in Counter(rows).items()}
    for triple, pull in attraction.items():
        confusion = chances[[own == triple for own in rows]].sum(0)
        pool = [
            row
            for row, own in enumerate(rows)
            if own[:2] == triple[:2] and confusion[own[2]] > confusion[triple[2]] and attraction[own] < pull
        ]
        for row in sorted(pool, key=lambda row, p=triple[2]: -chances[row, p])[: int(share * len(pool))]:
            expected[row] = max(expected.get(row, 0), pull)
    for row, predicate in enumerate(internal_transfer(triples, chances, share).tolist()):
        assert attraction[*rows[row][:2], predicate] == expected[row] if row in expected else predicate == rows[row][2]


def test_external_transfer_labels_the_likeliest_overlapping_pairs_with_predicates_seen_for_their_classes(small):
    job = job_of(small, debias="ietrans")
    job = replace(job, teacher=shaken(job.teacher_job.build_system()))
    scenes, offers = job.data.scenes, []
    for image, found in predict_images(job.teacher, job.loader, job.schedule.images):
        scene = scenes[image]
        for pair, chances in zip(found.pairs.tolist(), found.probabilities, strict=True):
            seen = sorted({p for *classes, p in scenes.triples.tolist() if classes == scene.labels[pair].tolist()})
            if seen and pair not in scene.relations[:, :2].tolist() and intersection(*scene.boxes[pair]) > 0:
                offers.append((chances[0] / chances[[0, *seen]].sum(), image, *pair, seen[chances[seen].argmax()]))
    annotated, commonest = (
        np.column_stack([scenes.relation_images, scenes.relations]),
        job.priors.predicate_counts[1:].argmax() + 1,
    )
    offers = [list(own[1:]) for own in sorted(offers)]
    rare = [own for own in offers if own[-1] != commonest]
    for external, frequent, added in ((0, 0, []), (0.5, 0, offers[: len(offers) // 2]), (1, 0.25, rare)):
        settings = IeTrans.Settings(internal=0, external=external, frequent=frequent)
        assert IeTrans.relabel_pairs(settings, job.data).tolist() == annotated.tolist() + added
    assert 0 < len(rare) < len(offers)


def test_ietrans_leaves_what_is_scored_and_the_frequency_prior_as_annotated(small):
    plain, run = sgg.train(small, "plain"), sgg.train(small.override({"train.debias": "ietrans"}))
    np.testing.assert_array_equal(run.priors.triple_counts, plain.priors.triple_counts)
    assert not np.array_equal(run.priors.sampled_counts[1:], plain.priors.predicate_counts[1:])
    first, second = (sgg.evaluate(small, name).results for name in ("plain", "main"))
    assert first.truth_digest == second.truth_digest and np.array_equal(first.zero_shot, second.zero_shot)


def test_a_study_trains_each_teacher_once_and_it_is_the_plain_row(small, monkeypatch):
    trained, fit = [], training.fit
    monkeypatch.setattr(training, "fit", lambda job, *more: trained.append(job.spec.train) or fit(job, *more))
    assert not sgg.ablate(small, "taught", {"train.debias": [["cogtree"], [], ["ietrans"]]}, seeds=2).failures
    assert sorted((own.seed, own.debias) for own in trained) == [
        (seed, debias) for seed in (0, 1) for debias in ([], ["cogtree"], ["ietrans"])
    ]
    run = sgg.train(small.override({"train": {"debias": "cogtree", "task": "sgdet"}}))
    assert [own.task for own in trained[6:]] == ["sgdet"]
    cells = map(Run.open, filter(Run.exists, (small.folder / "runs" / "cells").iterdir()))
    [cell] = [own for own in cells if (own.info.train.debias, own.info.train.seed) == (["cogtree"], 0)]
    np.testing.assert_array_equal(cell.statistics()["cogtree"]["concepts"], run.statistics()["cogtree"]["concepts"])


def test_the_teacher_keeps_the_settings_that_mean_something_for_it(small):
    shared = {"head": "gsm", "select": "mR@50", "frequency_bias": True, "context_loss": False}
    weights = {"translation": 0.5, "tree": 2, "object": 3}
    student = job_of(small, task="sgcls", debias="cogtree", loss_weights=weights, **shared)
    assert student.teacher_job.fingerprint == job_of(small, loss_weights={"translation": 0.5}, **shared).fingerprint
    assert not job_of(small, debias="gcl", frequency_bias=True).spec.train.context_loss
