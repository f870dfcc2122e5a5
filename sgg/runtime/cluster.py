"""Running tasks with Dask: in this process, on a worker for each GPU, or on the user's cluster."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

from sgg.errors import UserError
from sgg.runtime.process import configure_process
from sgg.settings.sections import Settings

Item = TypeVar("Item")
Result = TypeVar("Result")

# Dask's threads would share torch's random state and one device's memory.
_one_torch_task = threading.Lock()


@dataclass(frozen=True)
class Cluster:
    device: str
    client: Any = None
    """A `distributed.Client`, or None for this process."""
    ranks: dict[str, int] = field(default_factory=dict)
    """Each worker's position among those of its machine, by name."""

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Light tasks, which threads may share. Results come in any order."""
        import dask

        if self.client:
            yield from self._completed(function, items)
            return
        remaining = iter(items)  # a few at a time, so that results stream
        while tasks := [dask.delayed(_Task(function, item))() for item in islice(remaining, 16)]:
            yield from dask.compute(*tasks, scheduler="threads")

    def map_on_devices(self, function: Callable[[Item, str], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Torch tasks, one at a time in each process, started in order. Each is also given its device."""
        import dask

        on_device = _OnDevice(function, self.device, self.ranks)
        if self.client:
            yield from self._completed(on_device, items)
            return
        for item in items:
            yield dask.delayed(_Task(on_device, item))().compute(scheduler="synchronous")

    def _completed(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        from distributed import KilledWorker, as_completed

        submit = self.client.submit
        futures = (submit(_Task(function, item), pure=False, priority=-rank) for rank, item in enumerate(items))
        for future in as_completed(futures, loop=self.client.loop):
            try:
                yield future.result()
            except KilledWorker:
                raise UserError("one task killed several Dask workers; check their memory, then run again") from None
            except CancelledError:
                raise UserError("the Dask scheduler has gone; start it, and run this again to resume") from None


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
    ranks: dict[str, int]

    def __call__(self, item: Any) -> Any:
        import torch

        device = self.device
        if self.ranks and device in ("auto", "cuda") and torch.cuda.is_available():
            from distributed import get_worker

            device = f"cuda:{self.ranks.get(str(get_worker().name), 0) % torch.cuda.device_count()}"
        with _one_torch_task:
            return self.function(item, device)


@contextmanager
def connect(settings: Settings, gpus: bool = False) -> Iterator[Cluster]:
    """The cluster of `dask.scheduler`. Without one, `gpus` asks for a worker on each of this machine's GPUs."""
    address, workers = settings.dask.scheduler, 1
    if gpus and not address and settings.device in ("auto", "cuda"):
        import torch

        workers = torch.cuda.device_count()
    if not address and workers <= 1:
        yield Cluster(settings.device)
        return

    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        target = address or stack.enter_context(
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                memory_limit=0,
                silence_logs=logging.ERROR,
            )
        )
        try:
            client = stack.enter_context(Client(target, timeout=10, set_as_default=False))
            client.wait_for_workers(1, timeout=600)
        except (OSError, ValueError) as error:
            raise UserError(f"dask.scheduler: no cluster with workers answers at {address} ({error})") from None
        client.run(configure_process)
        ranks, on_host = {}, Counter[str]()
        for worker in client.scheduler_info(n_workers=-1)["workers"].values():
            ranks[str(worker["name"])] = on_host[worker["host"]]
            on_host[worker["host"]] += 1
        yield Cluster(settings.device, client, ranks)
