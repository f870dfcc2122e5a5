import pytest
import torch

import sgg
from sgg.trainer.engine.step import Stepper
from sgg.trainer.evaluate import open_run
from sgg.trainer.heads import HEADS
from sgg.trainer.modules import MODULES
from tests.small import assert_same_predictions, job_of, predictions

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

LEARNED = [name for name, head in HEADS.items() if head.learned]
CUDA = torch.device("cuda")


@pytest.mark.parametrize("head", LEARNED)
@pytest.mark.parametrize(("task", "optimizer"), [("predcls", "adamw"), ("sgdet", "sgd")])
def test_replayed_steps_equal_eager_ones_and_never_wait_for_the_gpu(small, head, task, optimizer):
    job, losses = (
        job_of(small, head=head, task=task, optimizer=optimizer, modules=list(MODULES), debias=["reweight"], noise=0),
        [],
    )
    batches = [job.loader.training_batch(job.schedule, step, "cuda").to(CUDA) for step in range(12)]
    for replay in (True, False):
        model = job.build_system().to(CUDA)
        for layer in model.modules():
            if isinstance(layer, torch.nn.Dropout):
                layer.p = 0
        stepper = Stepper(model, job.spec, 0.1)
        stepper.pad = "cuda" if replay else None
        figures = [stepper(batch, 1e-3 * (1 + step)) for step, batch in enumerate(batches[:9])]
        torch.cuda.set_sync_debug_mode("error")
        try:
            figures += [stepper(batch, 1e-3) for batch in batches[9:]]
        finally:
            torch.cuda.set_sync_debug_mode("default")
        losses.append(torch.stack(figures)[:, :-1].sum(1))
    torch.testing.assert_close(*losses, rtol=0.01, atol=0)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_a_run_trained_on_a_gpu_predicts_the_same_there_and_on_a_cpu(small, head, task):
    modules, debias = (list(MODULES), ["bls", "tde"]) if head in LEARNED else ([], [])
    train = {"head": head, "task": task, "modules": modules, "debias": debias, "precision": "auto", "epochs": 3}
    sgg.train(small.override({"device": "cuda", "train": train}))
    on_gpu, on_cpu = open_run(small.override({"device": "cuda"})), open_run(small)
    found = predictions(on_gpu.system, on_gpu.loader, batch_size=1)
    assert_same_predictions(found, predictions(on_cpu.system, on_cpu.loader), tolerance=1e-3)


def test_training_resumes_on_a_gpu(small, monkeypatch, capsys):
    workspace = small.override({"device": "cuda", "train.epochs": 4})
    step, calls = Stepper.__call__, iter(range(7))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Stepper, "__call__", lambda *arguments: (next(calls), step(*arguments))[1])
        sgg.train(workspace)
    sgg.train(workspace)
    assert "Resuming after epoch 2" in capsys.readouterr().err
