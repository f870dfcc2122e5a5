"""Every head, module and debiasing method, in every task."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import sgg
from sgg.runtime.devices import has_bfloat16
from sgg.trainer.data.loader import Loader
from sgg.trainer.debias import DEBIAS
from sgg.trainer.engine.inference import pair_vectors, store_means
from sgg.trainer.engine.job import Job
from sgg.trainer.engine.loop import fit
from sgg.trainer.engine.step import Stepper
from sgg.trainer.evaluate import open_run
from sgg.trainer.heads import HEADS
from sgg.trainer.interface.components import Trace
from sgg.trainer.model.system import build_system
from sgg.trainer.modules import MODULES
from tests.small import assert_same_predictions, frequency, job_of, predictions, shaken

LEARNED = [name for name, head in HEADS.items() if head.learned]
TASKS = ["predcls", "sgcls", "sgdet"]
CPU = torch.device("cpu")


def every_model(test):
    for name, values in {"head": LEARNED, "task": TASKS}.items():
        test = pytest.mark.parametrize(name, values)(test)
    return pytest.mark.parametrize("modules", [[], list(MODULES)], ids=["alone", "all-modules"])(test)


def strong(methods):
    """Settings under which these methods act on so few predicates."""
    settings = {"bls": {"threshold": 0.9}, "gcl": {"ratio": 1.5}}
    return {"train": {name: settings[name] for name in methods if name in settings}}


def started(job):
    """A model past every warm-up."""
    system = shaken(job.build_system())
    probe = partial(pair_vectors, system, job.annotated_loader)
    for step in range(job.schedule.epoch_steps):
        for module in system.model.added:
            module.before_step(step, probe)
    return system


@every_model
def test_every_parameter_gets_a_gradient_from_a_finite_loss(small, head, task, modules):
    job = job_of(small, head=head, task=task, modules=modules)
    system = started(job)
    losses = system.losses(job.loader.training_batch(job.schedule, job.schedule.epoch_steps))
    sum(losses.values()).backward()
    assert "predicate" in losses and all(loss.isfinite() for loss in losses.values())
    assert [name for name, p in system.named_parameters() if p.grad is None or not p.grad.any()] == []


@every_model
def test_a_run_trains_and_reloads_with_the_same_predictions_at_any_batch_size(small, head, task, modules):
    workspace = small.override({"train": {"head": head, "task": task, "modules": modules, "epochs": 1}})
    job = Job.of(workspace)
    trained, history = fit(job, CPU, small.folder / "checkpoint.pt")
    sgg.train(workspace)
    reloaded = open_run(small)
    together = predictions(trained, job.loader)
    assert np.isfinite(history.curves[0]["loss"])
    assert_same_predictions(together, predictions(reloaded.system, reloaded.loader, batch_size=1))
    assert 25 not in together  # the image with no box
    assert task == "sgdet" or together[26].pairs.shape == (0, 2)  # no invented self-pair


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("task", ["predcls", "sgdet"])
def test_a_crowded_image_is_evaluated_in_pieces_only_where_that_changes_nothing(small, monkeypatch, head, task):
    modules = [name for name, module in MODULES.items() if module.background < 1 and head in LEARNED]
    job, sizes = job_of(small, head=head, task=task, modules=modules), []
    whole = predictions(system := started(job), job.loader)
    monkeypatch.setattr("sgg.trainer.data.loader._EVALUATION_PAIRS", 7)
    system.model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0].layout.subjects)))
    assert_same_predictions(whole, predictions(system, job.loader))
    assert (max(sizes) <= 7) == (HEADS[head].background < 1 or head == "freq")


@every_model
def test_padding_changes_no_loss(small, head, task, modules):
    every_pair = {"transfer": {"pairs": 10_000}} if "transfer" in modules else {}  # a sample of them is random
    job = job_of(small, head=head, task=task, modules=modules, **every_pair)
    system = started(job).eval()
    plain, *padded = (
        dict(system.losses(job.loader.training_batch(job.schedule, 5, pad))) for pad in (None, "cpu", "cuda")
    )
    for losses in padded:
        torch.testing.assert_close(losses, plain, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("head", LEARNED)
@pytest.mark.parametrize("steps", [2, 9])
def test_even_a_short_run_in_the_default_precision_moves_every_weight(small, head, steps):
    settings = {"modules": list(MODULES), "precision": "auto", "weight_decay": 0, "steps": steps}
    job = job_of(small, head=head, task="sgcls", **settings)
    before, after = job.build_system().state_dict(), fit(job, CPU, small.folder / "checkpoint.pt")[0].state_dict()
    unmoved = [name for name in before if torch.equal(before[name], after[name])]
    assert [name for name in unmoved if not re.search("standardisers|class_of|shares", name)] == []


@pytest.mark.skipif(not has_bfloat16(CPU), reason="this CPU has no bfloat16")
@pytest.mark.parametrize("head", LEARNED)
@pytest.mark.parametrize("task", ["predcls", "sgdet"])
def test_a_mixed_precision_step_has_nearly_the_float32_loss(small, head, task):
    totals = []
    for precision in ("auto", "float32"):
        job = job_of(small, head=head, task=task, modules=list(MODULES), precision=precision)
        stepper = Stepper(started(job).eval(), job.spec, 0.1)
        totals.append(stepper(job.loader.training_batch(job.schedule, 5, "cpu"), 1e-3)[:-1].sum())
    assert totals[0] != totals[1]
    torch.testing.assert_close(*totals, rtol=0.05, atol=0)


@every_model
def test_annotations_beyond_the_task_change_no_prediction(small, head, task, modules):
    job = job_of(small, head=head, task=task, modules=modules)
    system, scenes = started(job), job.prepared.scenes
    hidden = replace(scenes, relations=scenes.relations[:0], relation_offsets=np.zeros_like(scenes.relation_offsets))
    if task != "predcls":
        hidden = replace(hidden, labels=np.random.default_rng(0).permutation(scenes.labels))
    if task == "sgdet":
        hidden = replace(hidden, boxes=scenes.boxes[::-1].copy())
    loader = Loader(hidden, job.spec.train, job.index)
    assert_same_predictions(predictions(system, job.loader), predictions(system, loader), tolerance=0)


@pytest.mark.parametrize("head", LEARNED)
def test_each_debiasing_method_changes_the_predictions_of_each_head(small, head):
    def probabilities(methods):
        sgg.train(small.override({"train": {"head": head, "debias": methods, "epochs": 1}}).override(strong(methods)))
        run = open_run(small)
        return np.concatenate([own.probabilities for own in predictions(run.system, run.loader).values()])

    plain = probabilities([])
    for methods in [*([name] for name in DEBIAS), ["bls", "tde"]]:
        if (head, methods) == ("penet", ["gcl"]):
            with pytest.raises(sgg.UserError, match="gcl works on the linear classifier, but the head penet has"):
                probabilities(methods)
        else:
            assert np.isfinite(found := probabilities(methods)).all() and not np.allclose(plain, found, atol=1e-6)


@pytest.mark.parametrize("debias", [name for name, method in DEBIAS.items() if not method.test_time])
@pytest.mark.parametrize("task", TASKS)
def test_each_debiasing_method_trains_with_every_module_in_every_task_whatever_the_padding(
    small, debias, task, monkeypatch
):
    monkeypatch.setattr(torch, "rand_like", lambda rows: torch.arange(len(rows)) * 0.618 % 1)  # whatever their number
    settings = {"task": task, "modules": list(MODULES), "debias": debias, "epochs": 1, "transfer.pairs": 10_000}
    workspace = small.override({"train": settings}).override(strong([debias]))
    job, _ = Job.of(workspace), sgg.train(workspace)
    system, found = open_run(small).system, []
    assert_same_predictions(predictions(system, job.loader), predictions(system, job.loader, batch_size=1))
    for pad in (None, "cuda"):
        found.append(dict(shaken(system).losses(job.loader.training_batch(job.schedule, 1, pad))))
        system.load_state_dict(open_run(small).system.state_dict())
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-5)
    sum(shaken(system).losses(job.loader.training_batch(job.schedule, 1, "cpu")).values()).backward()
    assert all(own.grad.isfinite().all() and own.grad.any() for own in system.model.debias_methods.parameters())


@pytest.mark.parametrize("head", LEARNED)
def test_tde_subtracts_the_pass_on_the_training_means_cancels_the_bias_and_keeps_the_offset_of_eem(small, head):
    job = job_of(small, head=head, modules=["eem"], debias=["tde"], frequency_bias=True)
    system = shaken(build_system(job.spec, job.inputs, small.folder)).eval()
    model, images = system.model, job.schedule.images
    store_means(system, job.loader, images)
    objects, pairs, _ = zip(*(model.encode(batch, Trace()) for batch in job.loader.unlabelled(images, 1)), strict=True)

    batch = next(job.loader.unlabelled(job.prepared.scenes.images("val"), 8))
    *factual, graph = model.encode(batch, Trace())
    means = [torch.cat(own).mean(0).expand_as(like) for own, like in zip((objects, pairs), factual, strict=True)]
    classify = model.classifier or partial(model.head.classify_pairs, graph=graph, trace=Trace())
    outputs = model.head(*factual, graph), model.head(*means, replace(graph, factual=factual))
    seen, imagined = (classify(own.pairs) + (0 if own.offsets is None else own.offsets) for own in outputs)
    offset = model.added[0].offset(graph, Trace())
    assert (seen - imagined).abs().mean() > 0.01 < offset.abs().mean()
    torch.testing.assert_close(model(batch).logits, seen - imagined + offset, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("head", LEARNED)
def test_the_order_of_the_boxes_changes_no_prediction_even_under_tde(small, head):
    sgg.compute_stats(blind := small.override({"extract": {"detector": None, "backbone": None, "boxes": "annotated"}}))
    job = job_of(blind, head=head, debias="tde")
    system, scenes = shaken(build_system(job.spec, job.inputs, small.folder)), job.prepared.scenes
    store_means(system, job.loader, job.schedule.images)
    rows = np.lexsort((-np.arange(len(scenes.boxes)), scenes.box_images))
    turned = predictions(
        system, Loader(replace(scenes, boxes=scenes.boxes[rows], labels=scenes.labels[rows]), job.spec.train)
    )
    for image, own in predictions(system, job.loader).items():
        np.testing.assert_allclose(own.probabilities, turned[image].probabilities[::-1], atol=1e-4)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("task", ["sgcls", "sgdet"])
def test_the_detectors_labels_can_be_kept_throughout(small, head, task):
    job = job_of(small, head=head, task=task, labels="detector")
    for image, prediction in predictions(shaken(job.build_system()), job.loader).items():
        logits = torch.from_numpy(job.loader.readers[0].read(np.array([image])).logits)
        np.testing.assert_allclose(prediction.scores, logits.softmax(1)[range(len(logits)), prediction.labels], 1e-5)
        assert task == "sgdet" or prediction.labels.tolist() == (logits[:, 1:].argmax(1) + 1).tolist()


@pytest.mark.parametrize("task", TASKS)
def test_the_freq_head_predicts_the_prior_of_its_labels(small, task):
    sgg.train(small.override({"train": {"head": "freq", "task": task}}))
    run = open_run(small)
    for prediction in predictions(run.system, run.loader).values():
        for (subject, object_), found in zip(
            prediction.labels[prediction.pairs], prediction.probabilities, strict=True
        ):
            floored = frequency(run.run.priors, subject, object_) + 1e-3
            np.testing.assert_allclose(found, floored / floored.sum(), rtol=1e-4)


def test_relation_proposals_prune_all_but_the_best_pairs_and_learn(small):
    job = job_of(small, head="grcnn", grcnn={"proposals": 3})
    system = started(job)
    system.losses(job.loader.training_batch(job.schedule, 0, "cpu"))["proposal"].backward()
    assert all(parameter.grad.any() for parameter in system.model.head.proposals.parameters())
    found = predictions(system, job.loader)
    for prediction in found.values():
        assert (prediction.probabilities[:, 1:].sum(1) > 0).sum() == min(3, len(prediction.pairs))
    assert_same_predictions(found, predictions(system, job.loader, batch_size=1))
