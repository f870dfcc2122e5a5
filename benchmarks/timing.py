"""Timing the real commands, as a user starts them."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import pandas as pd

Figures = Iterator[tuple[str, float]]

# A child inherits its parent's peak memory as its own, so a small process stands between this one and the command.
_PEAK = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:], stdout=sys.stderr);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)


class Timed(NamedTuple):
    seconds: float
    gigabytes: float
    """Peak resident memory, mapped files included."""

    def figures(self, name: str) -> Figures:
        yield f"{name}: seconds", self.seconds
        yield f"{name}: GB", self.gigabytes


def timed(folder: Path, command: str) -> Timed:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with TemporaryFile("w+") as log:
        start = time.perf_counter()
        arguments = [sys.executable, "-S", "-c", _PEAK, *command.split()]
        done = subprocess.run(
            arguments, cwd=folder, env=os.environ | {"PATH": path}, stdout=subprocess.PIPE, stderr=log
        )
        seconds = time.perf_counter() - start
        log.seek(0)
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{log.read()}")
    return Timed(seconds, int(done.stdout) * (1 if sys.platform == "darwin" else 1024) / 1e9)


def training_rate(folder: Path, batch_size: int = 16) -> float:
    """Images a second over all steps of the main run, the first ones and reading included."""
    curves = pd.read_csv(folder / "runs" / "main" / "curves.csv")
    return curves["step"].iloc[-1] * batch_size / curves["seconds"].sum()


def forget(folder: Path) -> None:
    """Drop a folder's files from the page cache, so that they are read cold."""
    os.sync()
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
