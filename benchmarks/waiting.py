"""What a user waits for on 750 real photos: a study, against the first release; a busy machine; and start-up."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path
from statistics import median

from benchmarks.photos import SETTINGS, photo_workspace
from benchmarks.timing import Figures, timed

RELEASE = "e688c19"
STUDY = "ablate heads --grid train.head=motifs,transformer --seeds 2"


def _seconds(folder: Path, command: str, repeats: int = 5) -> float:
    return median(timed(folder, command).seconds for _ in range(repeats))


def _released_study(scratch: Path) -> float:
    """With the release's own defaults."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "sgg"], cwd=Path(__file__).parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch / "release", filter="data")
    released = f"env PYTHONPATH={scratch / 'release'} python -m sgg"
    timed(scratch, f"{released} init old " + " ".join(f"-S {key}={value}" for key, value in SETTINGS.items()))
    for stage in ("prepare", "extract", "stats"):
        timed(scratch / "old", f"{released} {stage}")
    return timed(scratch / "old", f"{released} {STUDY}").seconds


def run(scratch: Path) -> Figures:
    folder = photo_workspace(scratch / "new").folder
    yield f"sgg {STUDY}, as released: seconds", (released := _released_study(scratch))
    yield "  today: times as fast", released / timed(folder, f"sgg {STUDY}").seconds

    for command in ("sgg train", "sgg train -S train.head=transformer -S train.width=512 -S train.steps=25"):
        yield f"{command}: seconds", (alone := _seconds(folder, command, 2))
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
            try:
                beside = _seconds(folder, command, 2)
            finally:
                neighbour.kill()
        yield "  beside a busy process, over that", beside / alone

    (scratch / "bare.py").write_text("import torch")
    yield "importing torch: seconds", (bare := _seconds(scratch, "python bare.py"))
    for command in ("sgg train -S train.steps=1", "sgg eval"):
        yield f"  {command}: seconds more", _seconds(folder, command) - bare
