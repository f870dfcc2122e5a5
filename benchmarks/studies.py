"""A study from its start to its report, on generated features of VG150's shape. Needs 6 GB of disk."""

from pathlib import Path

from benchmarks import x101
from benchmarks.generated import VG150_SPLITS, cached_workspace, random_scenes
from benchmarks.timing import Figures, timed

EPOCHS, SEEDS = 4, 2
SETTINGS = {"train.epochs": EPOCHS}


def _studies(folder: Path, divisor: int, heads: list[str], width: int, baseline: float) -> Figures:
    """On one in so many of VG150's training and validation images."""
    train, val = (images // divisor for images in VG150_SPLITS[:2])
    cached_workspace(folder, random_scenes((train, val, 0)), SETTINGS | {"train.width": width})
    timed(folder, "sgg stats")
    for head in heads:
        seconds = timed(folder, f"sgg ablate {head} --grid train.head={head} --seeds {SEEDS}").seconds
        yield f"{head} at width {width}, {train:,} images: seconds", seconds
        yield "  images/s", (rate := EPOCHS * SEEDS * train / seconds)
        yield "  over the stock backbone", rate * baseline


def run(scratch: Path) -> Figures:
    baseline = x101.run(scratch / "x101")["stock_backbone_seconds"]
    yield "stock_backbone_seconds", baseline
    yield from _studies(scratch / "whole", 1, ["mlp"], 128, baseline)
    yield from _studies(scratch / "sixteenth", 16, ["transformer", "motifs"], 512, baseline)
