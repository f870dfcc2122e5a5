"""Running tasks with Dask: in this process, on workers of this machine, or on the user's cluster."""

import logging
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from sgg.console import say
from sgg.errors import UserError
from sgg.runtime.process import configure_process
from sgg.settings.sections import Settings

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKER_BYTES = 700 * 2**20
_CUDA_BYTES = 2 * 2**30
"""What a process takes with torch and Dask alone, and what it adds, on the GPU and off it, to use one."""
_TASKS_ON_A_GPU = 4
_POLL_SECONDS = 2
_CLAIMS = "sgg-gpus"

# Dask's threads would share torch's random state and one device's memory.
_one_torch_task = threading.Lock()


@dataclass(frozen=True)
class Cluster:
    device: str
    client: Any = None
    """A `distributed.Client`, or None for this process."""

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Light tasks, which threads may share. Results come in any order."""
        import dask

        if self.client:
            yield from self._completed(function, items, ahead=4)
            return
        remaining = iter(items)  # a few at a time, so that results stream
        while tasks := [dask.delayed(_Task(function, item))() for item in islice(remaining, 16)]:
            yield from dask.compute(*tasks, scheduler="threads")

    def map_on_devices(self, function: Callable[[Item, str], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Torch tasks, one at a time in each process, started in order. Each is also given its device."""
        import dask

        on_device = _OnDevice(function, self.device, on_worker=bool(self.client))
        if self.client:
            yield from self._completed(on_device, items, ahead=0)
            return
        for item in items:
            yield dask.delayed(_Task(on_device, item))().compute(scheduler="synchronous")

    def _completed(self, function: Callable[[Item], Result], items: Iterable[Item], ahead: int) -> Iterator[Result]:
        """Only `ahead` tasks wait for each worker, so that few wait behind a long one while another worker is idle."""
        from distributed import KilledWorker, wait
        from distributed.comm import CommClosedError

        remaining, running = iter(items), set[Any]()
        try:
            while True:
                workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
                free = max(1, len(workers)) * (1 + ahead) - len(running)
                running.update(
                    self.client.submit(_Task(function, item), pure=False) for item in islice(remaining, max(free, 0))
                )
                if not running:
                    return
                try:
                    with self.client.as_current():
                        done, running = wait(running, _POLL_SECONDS, "FIRST_COMPLETED")
                except TimeoutError:  # workers may have joined meanwhile, or paused
                    self._refuse_paused()
                else:
                    yield from (future.result() for future in done)
        except KilledWorker:
            raise UserError("one task killed several Dask workers; check their memory, then run again") from None
        except (CancelledError, CommClosedError):
            raise UserError("the Dask scheduler has gone; start it, and run this again to resume") from None

    def _refuse_paused(self) -> None:
        """A worker pauses near its memory limit, and one that holds a network never falls below that again."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        paused = workers and all(worker["status"] == "paused" for worker in workers)
        if paused and not any(self.client.call_stack().values()):
            raise UserError("every Dask worker has paused at its memory limit; start them with --memory-limit 0")


class _Task:
    """A call that Dask leaves closed. It would otherwise search the arguments for its own objects, slowly."""

    def __init__(self, function: Callable[[Any], Any], item: Any) -> None:
        self.function, self.item = function, item

    def __call__(self) -> Any:
        return self.function(self.item)


@dataclass(frozen=True)
class _OnDevice:
    function: Callable[[Any, str], Any]
    device: str
    on_worker: bool

    def __call__(self, item: Any) -> Any:
        import torch

        device = self.device
        if self.on_worker and device in ("auto", "cuda") and torch.cuda.device_count() > 1:
            device = f"cuda:{_claim_gpu(torch.cuda.device_count())}"
        with _one_torch_task:
            return self.function(item, device)


def _claim_gpu(count: int) -> int:
    """This worker's GPU: from its first task on, the one that the fewest living workers of its machine had then."""
    from distributed import Lock, get_client, get_worker

    address, client = get_worker().address, get_client()
    with Lock(_CLAIMS):
        if address not in (claims := client.get_metadata(_CLAIMS, {})):
            hosts = {name: own["host"] for name, own in client.scheduler_info(n_workers=-1)["workers"].items()}
            taken = Counter(gpu for name, gpu in claims.items() if hosts.get(name) == hosts[address])
            claims[address] = min(range(count), key=taken.__getitem__)
            client.set_metadata(_CLAIMS, claims)
    return claims[address]


def gpus_in_use(settings: Settings) -> list[int]:
    import torch

    if settings.device in ("auto", "cuda"):
        return list(range(torch.cuda.device_count()))
    return [] if settings.device == "cpu" else [torch.device(settings.device).index]


def workers_that_fit(settings: Settings, task_bytes: int) -> int:
    """How many single-thread torch tasks of this size the machine runs at once, within this process's limits."""
    import psutil
    import torch
    from dask.system import cpu_count
    from distributed.system import memory_limit

    memory = min(psutil.virtual_memory().available, memory_limit())
    if not (gpus := gpus_in_use(settings)):
        return max(1, min(cpu_count(), memory // (_WORKER_BYTES + task_bytes)))
    on_each = min(torch.cuda.mem_get_info(gpu)[0] for gpu in gpus) // (_CUDA_BYTES + task_bytes)
    return max(
        len(gpus), min(cpu_count(), memory // (_WORKER_BYTES + _CUDA_BYTES), len(gpus) * min(on_each, _TASKS_ON_A_GPU))
    )


@contextmanager
def connect(settings: Settings, workers: int = 1) -> Iterator[Cluster]:
    """The cluster of `dask.scheduler`; or else so many workers on this machine, where one means this process."""
    address = settings.dask.scheduler
    if not address and workers <= 1:
        yield Cluster(settings.device)
        return

    from distributed import Client

    with ExitStack() as stack:
        target = address or stack.enter_context(_local_cluster(workers))
        try:
            client = stack.enter_context(Client(target, timeout=10, set_as_default=False))
            if not client.nthreads():
                say(f"Waiting up to ten minutes for a worker to join {address}")
                client.wait_for_workers(1, timeout=600)
        except (OSError, ValueError) as error:
            raise UserError(f"dask.scheduler: no cluster with workers answers at {address} ({error})") from None
        client.run(configure_process, ignore_interrupts=not address)  # Ctrl-C is this process's to report
        yield Cluster(settings.device, client)


@contextmanager
def _local_cluster(workers: int) -> Iterator[Any]:
    """It answers only to this process's own key, since a scheduler runs whatever another user of the machine sends."""
    import dask
    from distributed import LocalCluster

    options: dict[str, Any] = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "security": True,
        "silence_logs": logging.CRITICAL,
    }
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # or two studies would want one HTTP port
    with (
        _spawning_workers(),
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(n_workers=workers, threads_per_worker=1, memory_limit=0, **options) as cluster,
    ):
        yield cluster


@contextmanager
def _spawning_workers() -> Iterator[None]:
    """Hide the main script, which each worker would run again, and undo Dask's changes to this environment."""
    main, environment = vars(sys.modules["__main__"]), dict(os.environ)
    hidden: dict[str, Any] = {name: main[name] for name in ("__file__", "__spec__") if name in main}
    main.update(dict.fromkeys(hidden))
    try:
        yield
    finally:
        main.update(hidden)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
