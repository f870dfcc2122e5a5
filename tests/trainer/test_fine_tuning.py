from dataclasses import replace

import pytest
import torch

import sgg
from sgg.structures.scenes import BACKGROUND, Vocabulary
from tests.small import build, job_of, scenes


def test_a_run_continues_from_the_very_weights_of_another(small):
    settings = {"head": "motifs", "task": "sgcls", "modules": ["lam", "scene"]}
    first = sgg.train(small.override({"train": settings}), "first")
    job = job_of(small, init="first", seed=1, **settings)
    torch.testing.assert_close(
        dict(job.build_system().named_parameters()),
        {name: first.state()[name] for name, _ in job.build_system().named_parameters()},
    )
    assert job.spec.train.learning_rate < first.info.train.learning_rate / 10 and job.schedule.weight_decay < 1e-3
    sgg.train(small.override({"train": settings | {"seed": 5}}), "first", force=True)
    assert job_of(small, init="first", seed=1, **settings).fingerprint != job.fingerprint


def test_classes_and_predicates_carry_over_by_name_and_features_start_at_zero(small, tmp_path):
    theirs = Vocabulary((BACKGROUND, "c2", "c1", "c3", "c4", "c5", "other"), (BACKGROUND, "p4", "p1", "p2", "else"))
    blind = build(
        tmp_path / "blind",
        replace(scenes(), vocabulary=theirs),
        {"extract.detector": None, "extract.backbone": None, "extract.boxes": ["annotated"]},
    )
    # A width of 7 is also the number of classes, with the background.
    settings = {"modules": ["eem"], "eem": {"width": 7}}
    source = sgg.train(blind.override({"train": settings}))
    stored, fresh = source.state(), job_of(small, **settings).build_system().state_dict()
    ours = job_of(small, init=str(source.folder), **settings).build_system().state_dict()
    for name, own, other, new in (
        ("model.encoder.embedding.weight", [0, 1, 2, 5], [0, 2, 1, 5], 6),
        ("model.classifier.weight", [0, 1, 2, 4], [0, 2, 3, 1], 3),
        ("model.relation_modules.eem.estimate.bias", [0, 1, 2, 4], [0, 2, 3, 1], 3),
    ):
        assert torch.equal(ours[name][own], stored[name][other]) and torch.equal(ours[name][new], fresh[name][new])
    assert torch.equal(ours["model.head.hidden.weight"], stored["model.head.hidden.weight"])
    assert not ours["model.encoder.roi.weight"].any()
    run = sgg.train(small.override({"train": settings | {"init": str(source.folder)}}))
    assert str(tmp_path) not in (run.folder / "model" / "run.json").read_text() and sgg.evaluate(small).metrics


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"init": "gone"}, "holds a finished run"),
        ({"head": "imp"}, "has the head mlp"),
        ({"width": 32}, "that run's widths"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(small, settings, message):
    sgg.train(small, "first")
    with pytest.raises(sgg.UserError, match=message):
        sgg.train(small.override({"train": {"init": "first"} | settings}))


def test_folds_refuse_a_start_that_has_seen_their_images(small):
    sgg.train(small, "first")
    with pytest.raises(sgg.UserError, match="folds would score"):
        sgg.ablate(small.override({"train.init": "first"}), "noise", {"train.noise": [0, 1]}, folds=2)
