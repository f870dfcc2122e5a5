"""Each head's training step and peak memory through `sgg train`, on generated features of VG150's shape."""

from pathlib import Path
from statistics import median

import pandas as pd

from benchmarks.generated import cached_workspace, random_scenes
from benchmarks.timing import Figures, timed
from sgg.trainer.heads import HEADS

SETTINGS = {"train.epochs": 3}


def run(scratch: Path) -> Figures:
    cached_workspace(scratch, random_scenes((480, 64, 0)), SETTINGS)
    timed(scratch, "sgg stats")
    steps = {}
    for head in dict.fromkeys(["transformer", *(name for name, own in HEADS.items() if own.learned)]):
        gigabytes = timed(scratch, f"sgg train -S train.head={head}").gigabytes
        curves = pd.read_csv(scratch / "runs" / "main" / "curves.csv")
        steps[head] = median(curves["seconds"] / curves["step"].iloc[0])
        yield f"{head}: ms a step", 1000 * steps[head]
        yield "  over the Transformer's", steps[head] / steps["transformer"]
        yield "  GB", gigabytes
