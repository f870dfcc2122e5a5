"""What keeps the defaults from harming a small dataset."""

from dataclasses import replace

import pytest
import torch

import sgg
from sgg.trainer.heads import HEADS
from sgg.trainer.interface.components import Trace
from sgg.trainer.layers.features import FeatureGate
from sgg.trainer.layers.noise import Noise
from sgg.trainer.model.system import build_system
from tests.small import job_of, shaken


@pytest.mark.parametrize("head", [name for name, head in HEADS.items() if head.learned])
def test_an_untrained_model_does_not_depend_on_the_features(small, head):
    job = job_of(small, head=head)
    model, batch = job.build_system().eval().model, job.loader.training_batch(job.schedule, 0)
    swapped = replace(batch, roi=batch.roi.flip(0), unions=batch.unions.flip(0))
    assert torch.equal(model(batch).logits, model(swapped).logits)
    assert not torch.equal(shaken(model)(batch).logits, model(swapped).logits)


def test_noise_has_its_spread_in_training_and_none_in_evaluation():
    torch.manual_seed(0)
    noise, rows = Noise(8, 0.5), torch.ones(4000, 8)
    assert torch.std_mean(noise(rows)) == pytest.approx((0.5, 1), abs=0.02)
    assert torch.equal(noise.eval()(rows), torch.ones(4000, 8))


def test_noise_fades_as_the_training_split_grows(small):
    setup = job_of(small).build_system().model.setup
    counts = setup.priors.triple_counts / setup.priors.predicate_counts[1:].sum()
    strengths = [
        replace(setup, priors=replace(setup.priors, triple_counts=counts * relations)).noise
        for relations in (100, 5_000, 20_000, 400_000)
    ]
    assert strengths == pytest.approx([1, 1, 0.5, 0], abs=1e-3)


def test_the_default_weight_decay_falls_with_the_steps_and_a_given_one_stands(small):
    decays = [job_of(small, steps=steps).schedule.weight_decay for steps in (1000, 4000)]
    assert decays[0] == pytest.approx(4 * decays[1])
    assert job_of(small, weight_decay=0.03).schedule.weight_decay == 0.03


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, False),
        ({"debias": ["tde"]}, False),
        ({"frequency_bias": True}, True),
        ({"frequency_bias": True, "context_loss": False}, False),
        ({"frequency_bias": True, "context_loss": False, "debias": ["tde"]}, True),
    ],
)
def test_the_logits_before_the_frequency_bias_are_trained_too_and_always_for_tde(small, settings, expected):
    job = job_of(small, **settings)
    system, batch = shaken(job.build_system()).eval(), job.loader.training_batch(job.schedule, 0)
    losses = system.losses(batch)
    assert ("context" in losses) == expected
    if expected:
        system.model.frequency = None
        torch.testing.assert_close(losses["context"], system.losses(batch)["predicate"])


def test_the_milder_tde_keeps_the_bias_and_each_pairs_chance_of_being_related(small):
    job = job_of(small, frequency_bias=True, debias=["tde"], tde={"keep_priors": True})
    model = shaken(build_system(job.spec, job.inputs, small.folder)).eval().model
    batch = job.loader.training_batch(job.schedule, 0)
    found = model(batch).logits.softmax(1)
    model.debias_methods.clear()
    plain, (objects, pairs, graph) = model(batch).logits, model.encode(batch, Trace())
    imagined = model.classifier(model.head(0 * objects, 0 * pairs, graph).pairs)
    torch.testing.assert_close(found[:, 0], plain.softmax(1)[:, 0])
    torch.testing.assert_close(found[:, 1:] / (1 - found[:, :1]), (plain - imagined)[:, 1:].softmax(1))


def test_an_image_trains_either_the_gate_or_the_layer_before_it_and_is_scaled_alike(small):
    gate, rows = FeatureGate(job_of(small).build_system().model.setup), torch.ones(800, 1, requires_grad=True)
    gated = gate(rows, torch.arange(800))
    torch.testing.assert_close(gated, torch.full((800, 1), 0.3))
    torch.testing.assert_close(gated, gate.eval()(rows, torch.arange(800)))
    [to_layer] = torch.autograd.grad(gated.sum(), rows, retain_graph=True)
    held_out = to_layer[:, 0] == 0
    assert held_out.sum() == pytest.approx(100, abs=3)
    for images, trains_gate in ((held_out, True), (~held_out, False)):
        [to_gate] = torch.autograd.grad(gated[images].sum(), gate.exponent, retain_graph=True)
        assert bool(to_gate) == trains_gate


def test_reweighting_scales_the_loss_of_the_drawn_predicate_alone(small):
    assert job_of(small, debias=["reweight"]).spec.train.loss == "cross-entropy"
    assert job_of(small, debias=["reweight"], loss="focal").spec.train.loss == "focal"


def test_a_module_gets_all_unrelated_pairs_unless_it_says_otherwise(small):
    shares = [job_of(small, modules=modules).spec.train.background for modules in ([], ["eem"], ["eem", "transfer"])]
    assert shares == [1 / 3, 1 / 3, 1]


def test_tde_is_refused_by_name_on_a_run_that_leans_on_its_bias(small):
    sgg.train(small.override({"train": {"frequency_bias": True, "context_loss": False}}), "biased")
    with pytest.raises(sgg.UserError, match="tde cancels the frequency bias"):
        sgg.evaluate(small.override({"train.debias": ["tde"]}), "biased")
