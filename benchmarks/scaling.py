"""Each stage at VG150's images and at ten times as many, with narrow features for the disk's sake."""

import shutil
from pathlib import Path

import sgg
from benchmarks.generated import VG150_SPLITS, random_maps, random_scenes
from benchmarks.staged import write_dataset
from benchmarks.timing import Figures, Timed, timed

TRAIN = {"head": "product", "product.spatial_width": 16, "width": 16, "batch_size": 128, "epochs": 1, "pairs": 32}


def _stages(scratch: Path, factor: int) -> dict[str, Timed]:
    scenes = random_scenes(tuple(factor * images for images in VG150_SPLITS))
    settings = write_dataset(scratch / "scenes", scenes, random_maps(8)) | {"extract.grid": 1, "train": TRAIN}
    folder = sgg.init(scratch / "workspace", overrides=settings).folder
    figures = {stage: timed(folder, f"sgg {stage}") for stage in ("prepare", "extract", "stats", "train", "eval")}
    shutil.rmtree(scratch)
    return figures


def run(scratch: Path) -> Figures:
    once, tenfold = _stages(scratch / "once", 1), _stages(scratch / "tenfold", 10)
    for stage in once:
        yield from once[stage].figures(f"sgg {stage}")
        yield "  time at ten times the images, over that", tenfold[stage].seconds / once[stage].seconds
        yield "  memory, likewise", tenfold[stage].gigabytes / once[stage].gigabytes
