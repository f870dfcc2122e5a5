"""Users' components, given as objects, through every hook."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import sgg
from sgg.trainer.evaluate import open_run
from tests.commands import edit_params, shell
from tests.commands import sgg as command
from tests.small import job_of, predictions


def trained(workspace, **train):
    sgg.train(workspace := workspace.override({"train": {"steps": 2} | train}))
    return open_run(workspace)


def test_every_type_of_a_hook_is_exported_and_listed():
    names = {"Head", "Module", "Debias", "Loss", "Setup", "Graph", "Targets", "Trace", "ModelOutput", "TrainingData"}
    assert names | {"HeadOutput", "Resampling", "Section", "Priors", "Scenes", "IGNORED"} <= set(dir(sgg))
    assert all(getattr(sgg, name) is not None for name in dir(sgg))


def test_a_component_is_built_from_the_same_inputs_in_training_and_when_it_is_loaded(small):
    class Counting(sgg.Module):
        @classmethod
        def compute_statistics(cls, settings, data):
            return {"labels": np.bincount(data.scenes.labels), "ids": data.image_ids}

        def __init__(self, settings, setup):
            super().__init__(settings, setup)
            self.seen = [setup.priors.subject_counts, setup.priors.sampled_counts, *setup.statistics.values()]

    settings = {"modules": [Counting], "debias": ["bls"], "bls.threshold": 1.0}
    job = job_of(small, **settings)
    in_training, loaded = (own.model.added[0].seen for own in (job.build_system(), trained(small, **settings).system))
    np.testing.assert_equal(loaded, in_training)
    assert not np.allclose(loaded[0], job.priors.subject_counts)
    np.testing.assert_equal(loaded[2:], [job.priors.class_counts, np.arange(24)])


def test_logit_adjustment_after_resampling_divides_by_what_training_saw(small):
    loaded = trained(small, debias=["bls", "logit-adjust"], bls={"threshold": 1.0}, **{"logit-adjust.tau": 1})
    job, seen = job_of(small, debias=["bls"], bls={"threshold": 1.0}, batch_size=22, epochs=200), np.zeros(5)
    for step in range(200):
        seen += job.loader.training_batch(job.schedule, step).targets.all_predicates.sum(0).numpy()
    divisor, raw = loaded.system.model.debias[-1].shift.softmax(0).numpy(), job.priors.predicate_counts[1:]
    assert np.abs(divisor - seen[1:] / seen[1:].sum()).sum() < 0.06 < np.abs(divisor - raw / raw.sum()).sum() / 2


def test_new_labels_are_trained_on_and_validation_keeps_its_annotations(small):
    class AllThird(sgg.Debias):
        @classmethod
        def relabel_pairs(cls, settings, data):
            return np.array([[image, 0, 1, 3] for image in np.flatnonzero(data.scenes.box_counts > 1)])

    job = job_of(small, debias=[AllThird])
    assert set(job.loader.training_batch(job.schedule, 0).targets.predicates.tolist()) == {0, 3}
    results = trained(small, debias=[AllThird]).score("val")
    scenes = job.prepared.scenes
    assert results.predicates.tolist() == scenes.take(scenes.images("val")).relations[:, 2].tolist()


def test_new_labels_that_name_no_pair_are_refused(small):
    class Wrong(sgg.Debias):
        @classmethod
        def relabel_pairs(cls, settings, data):
            return np.array([[0, 0, 99, 1]])

    with pytest.raises(sgg.UserError, match=r"Wrong\.relabel_pairs gave"):
        trained(small, debias=[Wrong])


def test_a_debiasing_method_replaces_the_predicate_loss(small):
    class Constant(sgg.Debias):
        def predicate_loss(self, output):
            torch.testing.assert_close(output.context_logits + output.bias, output.logits)
            return 7 + 0 * output.pairs.sum(1)

    run = trained(small, debias=[Constant], frequency_bias=True).run
    assert pd.read_csv(run.folder / "curves.csv")["loss_predicate"].tolist() == [7]
    with pytest.raises(sgg.UserError, match="loss=focal has no effect"):
        trained(small, debias=[Constant], loss="focal")


def test_a_loss_has_weights_of_its_own_and_decides_the_probabilities(small):
    class Sigmoid(sgg.Loss):
        def __init__(self, settings, setup):
            super().__init__(settings, setup)
            self.shift = torch.nn.Parameter(torch.zeros(()))

        def forward(self, logits, targets):
            return (self.probabilities(logits) - targets.all_predicates.float()).square().sum(1)

        def probabilities(self, logits):
            return (logits + self.shift).sigmoid()

    loaded = trained(small, loss=Sigmoid)
    sums = np.concatenate([own.probabilities.sum(1) for own in predictions(loaded.system, loaded.loader).values()])
    assert loaded.system.criterion.loss.shift != 0 and not np.allclose(sums, 1, atol=0.01)


@pytest.mark.parametrize(("name", "modules"), [("predicate", []), ("coarse", ["calibration"])])
def test_a_loss_that_would_be_overwritten_is_refused(small, name, modules):
    class Clashing(sgg.Head):
        def forward(self, objects, pairs, graph):
            return sgg.HeadOutput(pairs, {name: pairs.mean()})

    with pytest.raises(sgg.UserError, match=f"two losses are named '{name}'"):
        trained(small, head=Clashing, modules=modules)


def test_a_changed_data_file_makes_runs_cells_and_the_stamp_stale(small):
    (small.folder / "reading.py").write_text(
        "import sgg\nclass Reading(sgg.Module):\n"
        "    @classmethod\n    def data_files(cls, settings): return ['table.txt']"
    )
    workspace, states = edit_params(small.folder, {"train.modules": ["reading:Reading"], "train.steps": 1}), []
    with pytest.raises(sgg.UserError, match=r"table\.txt: no such file"):
        sgg.train(workspace)
    for text in ("one", "two"):
        (small.folder / "table.txt").write_text(text)
        command(small.folder, "stamp")
        states.append((job_of(workspace).fingerprint, (small.folder / "data/stamps/code.json").read_text()))
        if text == "one":
            sgg.train(workspace)
    assert all(first != second for first, second in zip(*states, strict=True))
    with pytest.raises(sgg.UserError, match=r"table\.txt has changed"):
        sgg.evaluate(workspace)


def notebook(factor, comment=""):
    cell = {"__name__": "__main__"}
    exec(
        "import sgg\n"
        f"def scaled(rows): return {factor} * rows {comment}\n"
        "class Mine(sgg.Head):\n"
        "    class Settings(sgg.Section):\n        rounds: int = 1\n"
        "    def forward(self, objects, pairs, graph): return sgg.HeadOutput(scaled(pairs))",
        cell,
    )
    return cell["Mine"]


def test_a_notebooks_class_is_told_from_its_edit_and_its_run_outlives_the_notebook(small):
    fingerprints = [job_of(small, head=own).fingerprint for own in (notebook(1), notebook(1, "# same"), notebook(-1))]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]
    before = trained(small, head=notebook(1)).score("val").metrics()
    assert sgg.evaluate(small, code=[notebook(-1)]).metrics == before
    with pytest.raises(sgg.UserError, match="pass the class"):
        sgg.evaluate(small)
    assert json.loads(shell(small.folder, "sgg eval --code __main__:Mine --json").out) == before
    table = sgg.ablate(small, "mine", {"train.head": [notebook(1), "freq"]}, seeds=1).table
    assert table["seeds"].tolist() == [1, 1]


def test_a_module_may_add_to_its_own_loss():
    losses = sgg.Trace().losses
    losses["own"] = torch.tensor(1.0)
    losses["own"] += 1
    losses["own"] = losses.get("own", 0) + 1
    assert losses == {"own": 3}
