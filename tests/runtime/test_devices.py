"""GPUs are mocked here."""

import os
import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch

from sgg.errors import UserError
from sgg.pipeline.features import batches, extractor
from sgg.runtime.devices import Halving, describe_device, explaining_gpu_errors, pick_device
from sgg.trainer.engine import inference
from tests.cache.extraction import cached, photo_workspace
from tests.commands import ROOT, sgg


@pytest.fixture
def idle_gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Mock'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)


def test_a_gpu_that_torch_cannot_use_is_named_with_the_fix_unless_it_is_unwanted(idle_gpu, monkeypatch):
    assert "has a GPU that torch" in describe_device("auto")
    with pytest.raises(UserError, match="CONDA_OVERRIDE_CUDA"):
        pick_device("cuda")
    assert describe_device("cpu") == "the CPU"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert describe_device("auto") == "the CPU"


def test_a_build_without_kernels_for_the_gpu_is_one_line_and_other_errors_pass():
    with pytest.raises(UserError, match="no kernels for this GPU"), explaining_gpu_errors(""):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    with pytest.raises(RuntimeError, match="a bug"), explaining_gpu_errors(""):
        raise RuntimeError("a bug")


def test_a_batch_is_halved_until_it_fits_and_stays_so():
    tried = []

    def run(batch):
        tried.append(len(batch))
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return list(batch)

    assert list(Halving(8).map(run, range(9))) == [[0, 1], [2, 3], [4, 5], [6, 7], [8]]
    assert tried == [8, 4, 2, 2, 2, 2, 1]


def test_extraction_names_its_device_and_halves_its_batches_on_a_small_gpu(tmp_path, monkeypatch):
    def encoding(images, original=extractor.Encoding, **options):
        if len(images) > room:
            raise torch.OutOfMemoryError
        return original(images, **options)

    roomy, small = (photo_workspace(tmp_path / name) for name in ("roomy", "small"))
    assert "Running on the CPU" in sgg(roomy.folder, "extract").err
    monkeypatch.setattr(batches, "_capacity", lambda *_: 4)
    monkeypatch.setattr(extractor, "Encoding", encoding)
    room = 0
    assert "out of memory; lower extract.size" in sgg(small.folder, "extract", status=2).err
    room = 1
    assert "going on in batches of 1" in sgg(small.folder, "extract").err
    assert cached(small) == cached(roomy)


def test_true_float32_works_after_the_caller_has_set_a_precision_and_restores_it():
    script = """
import torch
from sgg.runtime.devices import true_float32
cudnn = torch.backends.cudnn
cudnn.conv.fp32_precision = "ieee"
with true_float32(torch.device("cuda")):
    assert cudnn.conv.fp32_precision == cudnn.rnn.fp32_precision == "ieee"
assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("ieee", "tf32")
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_evaluation_halves_its_batch_on_a_full_gpu_and_training_names_the_setting(small, monkeypatch):
    assert "Running on the CPU" in sgg(small.folder, "train").err
    expected, predict = sgg(small.folder, "eval --json").out, inference.predict_batch

    def limited(system, batch, *more):
        if len(batch.layout.image_ids) > 2:
            raise torch.OutOfMemoryError
        return predict(system, batch, *more)

    monkeypatch.setattr(inference, "predict_batch", limited)
    halved = sgg(small.folder, "eval --json -S eval.batch_size=5")
    assert halved.out == expected and "in batches of 2" in halved.err
    monkeypatch.setattr("sgg.trainer.engine.step.Stepper._step", Mock(side_effect=torch.OutOfMemoryError))
    assert "lower train.batch_size" in sgg(small.folder, "train", status=2).err
