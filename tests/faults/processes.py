"""The real command line in processes of its own, forked from a server that has paid for the imports once."""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "sgg.studies.ablate",
        "sgg.pipeline.worker",
        "sgg.stats.compute",
        "detectron2.modeling",
        "torch._dynamo",
        "sklearn.cluster",
        "dask.distributed",
        "zarr",
        "matplotlib.figure",
    ]
)
PATIENCE = 120
PAUSED = "paused"


def _pause(name, event, arguments):
    """Hold the command as it is about to write a file, so that a test meets it there at any speed."""
    if event == "open" and fnmatch(str(arguments[0]), f"*{name}") and "w" in (arguments[1] or ""):
        print(PAUSED, flush=True)
        time.sleep(PATIENCE)


def _main(folder, words, log, largest_file, pause_at):
    from sgg.cli import main

    os.chdir(folder)
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 1)
    os.dup2(1, 2)
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    if pause_at:
        sys.addaudithook(partial(_pause, pause_at))
    sys.argv = ["sgg", *words]
    main()


class Command:
    def __init__(self, workspace, words, largest_file=None, pause_at=None):
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115 (it lasts as long as this object)
        arguments = workspace.folder, words, self._log.name, largest_file, pause_at
        self.process = _context.Process(target=_main, args=arguments, daemon=True)
        self.process.start()

    @property
    def output(self):
        return Path(self._log.name).read_text()

    def wait(self):
        self.process.join(PATIENCE)
        return self.process.exitcode

    def finish(self):
        assert self.wait() == 0, self.output
        return self.output


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(condition)
        time.sleep(0.005)
