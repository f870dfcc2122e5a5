import time
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

import pandas as pd
import pytest
import torch
from distributed import LocalCluster, get_worker

import sgg
from sgg.errors import UserError
from sgg.runtime.cluster import connect
from sgg.settings.sections import Settings
from tests.cache.extraction import cached, photo_workspace
from tests.faults.processes import wait_until
from tests.faults.servers import dask_cluster


def test_a_cluster_gives_the_local_study_cache_and_priors_even_when_a_worker_is_killed(small, tmp_path):
    grid = {"train.head": ["freq", "product"]}
    local, remote = (photo_workspace(tmp_path / name, images=60) for name in ("local", "remote"))
    with dask_cluster(tmp_path) as (address, _, workers), ThreadPoolExecutor(1) as pool:
        on_cluster = {"dask.scheduler": address}
        study = sgg.ablate(small.override(on_cluster), "heads", grid, seeds=2)
        extraction = pool.submit(sgg.extract, remote := remote.override(on_cluster))
        wait_until(lambda: extraction.done() or any(remote.folder.glob("cache/stores/*/parts/*")))
        workers[0].kill()
        assert not extraction.done()
        assert extraction.result().computed == 60
        priors = sgg.compute_stats(remote)

    sgg.extract(local)
    assert cached(remote) == cached(local)
    assert priors.digest == sgg.compute_stats(local).digest
    (small.folder / "runs").rename(small.folder / "runs of the cluster")
    expected = sgg.ablate(small, "heads", grid, seeds=2).table.filter(like="R@")
    assert not study.failures and expected.size
    pd.testing.assert_frame_equal(study.table.filter(like="R@"), expected, check_exact=True)


def test_a_scheduler_that_dies_is_one_line(tmp_path):
    with dask_cluster(tmp_path, workers=1) as (address, scheduler, _):
        settings = Settings.model_validate({"dask": {"scheduler": address}})
        with pytest.raises(UserError, match="scheduler has gone"), connect(settings) as cluster:
            for _ in cluster.map(time.sleep, [0, 60]):
                scheduler.kill()


def test_an_address_that_is_none_is_one_line():
    settings = Settings.model_validate({"dask": {"scheduler": "nonsense://127.0.0.1:1"}})
    with pytest.raises(UserError, match=r"dask\.scheduler"), connect(settings):
        pass


def in_process(workers, **options):
    private = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=workers, threads_per_worker=1, processes=False, **private, **options)


def worker_and_device(_, device):
    time.sleep(0.05)
    return get_worker().address, device


def test_workers_that_join_late_take_the_free_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    seen = set()
    with in_process(1) as workers, connect(Settings(dask={"scheduler": workers.scheduler_address})) as cluster:
        for result in cluster.map_on_devices(worker_and_device, takewhile(lambda _: len(seen) < 3, range(500))):
            workers.scale(3)
            seen.add(result)
    assert len(dict(seen)) == 3 and sorted(device for _, device in seen) == ["cuda:0", "cuda:1", "cuda:2"]


def test_workers_that_pause_at_their_memory_limit_are_one_line():
    with in_process(1, memory_limit="10MB") as workers:
        wait_until(lambda: workers.workers[0].status.name == "paused")
        settings = Settings(dask={"scheduler": workers.scheduler_address})
        with pytest.raises(UserError, match="--memory-limit 0"), connect(settings) as cluster:
            list(cluster.map(abs, [1]))
