"""Each stage at VG150's images and at ten times as many, with narrow features for the disk's sake."""

import shutil
from pathlib import Path

import torch

import sgg
from benchmarks.generated import VG150_SPLITS, random_scenes
from benchmarks.staged import fill_cache, write_dataset
from benchmarks.timing import Figures, Timed, timed
from sgg.pipeline.features.extractor import Extractor
from tests.detectors import write_detector

TRAIN = {"head": "product", "product.spatial_width": 16, "width": 16, "batch_size": 128, "epochs": 1, "pairs": 32}


def _stages(scratch: Path, factor: int) -> dict[str, Timed]:
    settings = write_dataset(scratch / "photos", random_scenes(tuple(factor * images for images in VG150_SPLITS)))
    settings |= {"extract": write_detector(scratch / "detector") | {"grid": 1}, "train": TRAIN}
    workspace = sgg.init(scratch / "workspace", overrides=settings)
    figures = {"prepare": timed(workspace.folder, "sgg prepare")}
    fill_cache(workspace.folder, Extractor(workspace.settings.extract, scratch, torch.device("cpu")).shape)
    figures |= {stage: timed(workspace.folder, f"sgg {stage}") for stage in ("extract", "stats", "train", "eval")}
    shutil.rmtree(scratch)
    return figures


def run(scratch: Path) -> Figures:
    """`sgg extract` checks and indexes every image, but computes only one part."""
    once, tenfold = _stages(scratch / "once", 1), _stages(scratch / "tenfold", 10)
    for stage in once:
        yield from once[stage].figures(f"sgg {stage}")
        yield "  time at ten times the images, over that", tenfold[stage].seconds / once[stage].seconds
        yield "  memory, likewise", tenfold[stage].gigabytes / once[stage].gigabytes
