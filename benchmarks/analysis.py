"""`sgg analyze` against `sgg eval`, on a generated PredCls test split of VG150's size. Needs 3 GB of disk."""

from pathlib import Path

from benchmarks.generated import VG150_SPLITS, cached_workspace, random_scenes
from benchmarks.timing import Figures, timed


def run(scratch: Path) -> Figures:
    """The validation split is a tenth of the test split, to show how memory grows."""
    test = VG150_SPLITS[2]
    cached_workspace(scratch, random_scenes((1000, test // 10, test)), {"train.epochs": 1})
    timed(scratch, "sgg stats"), timed(scratch, "sgg train")
    evaluation, analysis = (timed(scratch, f"sgg {command} --split test") for command in ("eval", "analyze"))
    yield from evaluation.figures(f"sgg eval, {test:,} images")
    yield from analysis.figures("sgg analyze")
    yield "  time, over sgg eval's", analysis.seconds / evaluation.seconds
    yield "  memory, over that on a tenth of the images", analysis.gigabytes / timed(scratch, "sgg analyze").gigabytes
