import math

import numpy as np
import pytest
import torch

import sgg
from sgg.trainer.losses import LOSSES
from tests.small import build, job_of, scenes, shaken

LOGITS = torch.tensor([[1.0, 1, 2, 4], [5, 1, 1, 1]]).log()
TARGETS = sgg.Targets(None, torch.tensor([3, 0]), torch.tensor([[0, 0, 1, 1], [1, 0, 0, 0]]).bool(), None, None, None)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cross-entropy", [math.log(2), math.log(8 / 5)]),
        ("multi-label", [(math.log(4) + math.log(2)) / 2, math.log(8 / 5)]),
        ("focal", [math.log(2) / 4, math.log(8 / 5) * 9 / 64]),
    ],
)
def test_each_loss_has_the_value_worked_out_on_paper(name, expected):
    assert LOSSES[name](LOSSES[name].Settings(), None)(LOGITS, TARGETS).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("task", ["predcls", "sgdet"])
def test_each_loss_ignores_padding_and_dropped_relations(small, loss, task):
    job = job_of(small, loss=loss, task=task, debias=["bls", "reweight"], bls={"threshold": 1.0})
    system = shaken(job.build_system()).eval()
    plain, padded = (
        system.losses(job.loader.training_batch(job.schedule, 1, pad))["predicate"] for pad in (None, "cuda")
    )
    padded.backward()
    torch.testing.assert_close(plain, padded)
    assert all(parameter.grad is None or parameter.grad.isfinite().all() for parameter in system.parameters())


def test_a_step_sees_every_predicate_of_a_pair_and_the_id_of_its_image(tmp_path):
    single = scenes()
    rows = np.column_stack([single.relation_images, single.relations])
    others = np.column_stack([rows[::2, :3], rows[::2, 3] % 4 + 1])
    both = single.with_relations(np.arange(len(single)), np.concatenate([rows, others]), "test")
    job = job_of(build(tmp_path, both))
    batch = job.loader.training_batch(job.schedule, 0)
    layout, targets = batch.layout, batch.targets
    for pair, wanted in enumerate(targets.all_predicates):
        image = layout.image_of[layout.subjects[pair]]
        first = int((layout.image_of < image).sum())
        ends = [int(layout.subjects[pair]) - first, int(layout.objects[pair]) - first]
        annotated = {p for *own, p in both[int(layout.image_ids[image])].relations.tolist() if own == ends} or {0}
        assert set(np.flatnonzero(wanted)) == annotated and int(targets.predicates[pair]) in annotated
    assert targets.all_predicates.sum(1).max() > 1
