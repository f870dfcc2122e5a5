import gc
import pickle
from contextlib import chdir

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import sgg
from sgg.cache.rows import unpack
from tests.manual import blocks
from tests.small import job_of


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_gives_the_rows_that_training_gets(small, workers):
    dataset, job = sgg.CachedDataset(small, "val"), job_of(small)
    [expected] = job.loader.unlabelled(dataset.image_ids, 64)
    [batch] = DataLoader(dataset, batch_size=64, num_workers=workers, collate_fn=dataset.collate)
    torch.testing.assert_close(batch["pairs"].T, torch.stack([expected.layout.subjects, expected.layout.objects]))
    torch.testing.assert_close(batch["roi"], unpack(expected.roi))
    torch.testing.assert_close(batch["unions"][batch["union_of"]], unpack(expected.unions)[expected.union_of])
    np.testing.assert_array_equal(batch["labels"][batch["relations"][:, :2]], dataset.scenes.triples[:, :2])
    np.testing.assert_array_equal(batch["image_of"], dataset.scenes.box_images)


def test_a_dataset_pickles_without_its_rows_and_removes_its_files(small):
    dataset = sgg.CachedDataset(small.folder)
    last, folder = dataset[-1], dataset._folder
    torch.testing.assert_close(pickle.loads(pickle.dumps(dataset))[len(dataset) - 1], last)
    assert len(list(dataset)) == 24 and "_mapped" not in dataset.__getstate__()
    del dataset
    gc.collect()
    assert not folder.exists()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_documented_loop_runs(small):
    with chdir(small.folder):
        exec(blocks("python.md", "python")[3], names := {})
    assert len(names["subjects"]) == len(names["unions"]) > 0
