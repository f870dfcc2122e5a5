"""Features that stay on the device and features that are streamed must train the same model."""

import numpy as np
import pytest
import torch

import sgg
from sgg.cache.reader import Reader
from sgg.runtime.devices import threads
from sgg.trainer.data import block, loader
from sgg.trainer.engine.loop import useful_threads
from tests.small import job_of

CPU = torch.device("cpu")
TASKS = pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])


def epoch(job):
    batches = job.loader.training_batches(job.schedule, job.schedule.steps_of(1))
    return [batch.tensors() for batch in (*batches, *job.loader.unlabelled(job.schedule.images, 5))]


@TASKS
def test_held_features_give_the_batches_of_streamed_ones_and_are_read_once(small, task, monkeypatch):
    streamed, job = epoch(job_of(small, task=task)), job_of(small, task=task)
    monkeypatch.setattr(block, "_BYTES_AT_ONCE", 500)
    loader.forget_resident()
    job.loader.hold(job.images, CPU, 1e9)
    monkeypatch.setattr(Reader, "read", None)
    torch.testing.assert_close(epoch(job), streamed, rtol=0, atol=0)
    job_of(small, task=task, seed=1).loader.hold(job.images, CPU, 1e9)  # as a worker's next cell does


def test_the_memory_setting_changes_no_weight(small):
    files = [sgg.train(small.override({"memory": gigabytes})).weights_path.read_bytes() for gigabytes in (0, 1)]
    assert files[0] == files[1]


@TASKS
def test_a_steps_batch_is_the_same_whichever_other_steps_are_built(small, task, monkeypatch):
    monkeypatch.setattr(loader, "_CHUNK_PAIRS", 300)
    job = job_of(small, task=task, batch_size=3)
    steps = job.schedule.steps_of(1)
    for step, batch in zip(steps, job.loader.training_batches(job.schedule, steps), strict=True):
        torch.testing.assert_close(job.loader.training_batch(job.schedule, step).tensors(), batch.tensors())


def test_each_pair_of_a_batch_has_the_cached_union_of_its_two_boxes(small):
    job = job_of(small)
    batch = job.loader.training_batch(job.schedule, 1)
    layout = batch.layout
    for pair, boxes in enumerate(zip(layout.subjects, layout.objects, strict=True)):
        image = layout.image_of[boxes[0]]
        stored = Reader(job.index).read(layout.image_ids[image].numpy()[None])
        first, second = sorted(int(box - (layout.image_of < image).sum()) for box in boxes)
        [row] = [row for i, j, row in stored.pairs if (i, j) == (first, second)]
        np.testing.assert_array_equal(batch.unions[batch.union_of[pair]], stored.union[row])


def test_sgdet_trains_on_each_images_detections_and_on_its_annotated_boxes(small):
    job = job_of(small, task="sgdet")
    layout = job.loader.training_batch(job.schedule, 0).layout
    for place, image in enumerate(job.schedule.images_at(0)):
        detections = Reader(job.index).read(image[None]).detections[:, :4]
        np.testing.assert_array_equal(layout.boxes[layout.image_of == 2 * place], detections)
        np.testing.assert_array_equal(layout.boxes[layout.image_of == 2 * place + 1], job.prepared.scenes[image].boxes)


def test_a_small_model_takes_one_thread_and_a_wide_one_those_that_there_are(small):
    jobs = job_of(small), job_of(small, width=2048, background=1, batch_size=24)
    with threads(2):
        assert [useful_threads(job, job.build_system()) for job in jobs] == [1, 2]
