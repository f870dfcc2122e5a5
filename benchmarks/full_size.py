"""Every stage at VG150's size, against stock Detectron2's X-101 in the same run. Needs 10 GB of disk."""

import math
import time
from pathlib import Path

import numpy as np
import torch

import sgg
from benchmarks import x101
from benchmarks.generated import random_maps, random_scenes
from benchmarks.staged import write_dataset
from benchmarks.timing import Figures, forget, timed, training_rate
from sgg.trainer.data.loader import forget_resident
from sgg.trainer.engine.job import Job

SPLITS = (57_723, 500, 30_946)
"""VG150's training split and total. Validation is smaller, because every timed run ends with it."""
HEADS = ("mlp", "transformer", "motifs", "imp", "grcnn", "bgnn", "product")
PHOTOS = 80
ROUNDS = 3
"""Training is bound by memory, whose speed varies on a shared machine, so its figures are medians."""


def build(scratch: Path) -> Figures:
    """The workspace `scratch/workspace`, through `sgg stats`."""
    stock = x101.run(scratch / "x101")
    yield from stock.items()
    settings = write_dataset(scratch / "photos", random_scenes((PHOTOS - 16, 8, 8)))
    settings |= {"extract.detector": f"detectron2:{scratch}/x101/x101.yaml", "extract.backbone": None}
    folder = sgg.init(scratch / "few", overrides=settings | {"extract.weights": f"{scratch}/x101/x101.pth"}).folder
    timed(folder, "sgg prepare")
    yield from (extraction := timed(folder, "sgg extract")).figures(f"sgg extract, {PHOTOS} images through X-101")
    yield "  over stock, start-up included", stock["stock_features_seconds"] * PHOTOS / extraction.seconds

    settings = write_dataset(scratch / "scenes", random_scenes(SPLITS), random_maps())
    folder = sgg.init(scratch / "workspace", overrides=settings | {"train.width": 512, "train.steps": 250}).folder
    yield from timed(folder, "sgg prepare").figures("sgg prepare")
    yield from timed(folder, "sgg extract").figures("sgg extract, from ready maps")
    yield from timed(folder, "sgg extract").figures("sgg extract, nothing to do")
    yield "cache: GB", sum(path.stat().st_size for path in (folder / "cache").rglob("*")) / 1e9
    forget(folder / "cache")
    yield from timed(folder, "sgg stats").figures("sgg stats, cold")


def batches(folder: Path) -> Figures:
    """Building an epoch's batches for the default head, with no model."""
    job = Job.of(sgg.Workspace.open(folder, {"train.steps": None}))
    for name in ("streamed, cold", "streamed, warm", "held in memory"):
        job.loader.hold(job.images, torch.device("cpu"), math.inf if "held" in name else 0)
        start = time.perf_counter()
        images = sum(
            len(batch.layout.image_ids)
            for batch in job.loader.training_batches(job.schedule, job.schedule.steps_of(0), "cpu")
        )
        yield f"building batches, {name}: images/s", images / (time.perf_counter() - start)
    forget_resident()


def _train(folder: Path, options: str) -> tuple[float, float]:
    """Images a second, and gigabytes."""
    memory = timed(folder, f"sgg train {options}").gigabytes
    return training_rate(folder), memory


def training(folder: Path, stock: dict[str, float]) -> Figures:
    rounds = np.array([[_train(folder, f"-S train.head={head}") for head in HEADS] for _ in range(ROUNDS)])
    for head, (rates, memory) in zip(HEADS, rounds.transpose(1, 2, 0), strict=True):
        yield f"{head}: images/s", (rate := np.median(rates))
        yield "  least", rates.min()
        yield "  most", rates.max()
        yield "  over the stock backbone", rate * stock["stock_backbone_seconds"]
        yield "  over the tuned backbone", rate * stock["tuned_backbone_seconds"]
        yield "  GB", memory.max()


def modules(folder: Path) -> Figures:
    """The codewords start once in a run, so a short run's time is taken off a longer one's."""

    def seconds(name: str, steps: int) -> float:
        return (
            16 * steps / _train(folder, f"-S train.head=transformer -S train.modules={name} -S train.steps={steps}")[0]
        )

    names = "[]", "[lam,lcm,eem]", "[scene,transfer,calibration]"
    rounds = [[(seconds(name, 10), seconds(name, 110)) for name in names] for _ in range(ROUNDS)]
    short, long = np.median(rounds, axis=0).T
    steps = (long - short) / 100
    for name, step, start in zip(names[1:], steps[1:], short[1:], strict=True):
        yield f"transformer with {name}: step, over the step with none", step / steps[0]
        yield "  seconds spent once", start - 10 * step


def run(scratch: Path) -> Figures:
    stock, folder = {}, scratch / "workspace"
    for key, value in build(scratch):
        stock[key] = value
        yield key, value
    forget(folder / "cache")
    yield from batches(folder)
    yield from training(folder, stock)
    yield from modules(folder)
    timed(folder, "dvc repro")
    yield from timed(folder, "dvc repro").figures("dvc repro, nothing to do")
    yield from timed(folder, "sgg eval --split test").figures(f"sgg eval, {SPLITS[2]:,} images")
    yield from timed(folder, "sgg inspect").figures("sgg inspect")
    yield from timed(folder, "sgg inspect --verify").figures("sgg inspect --verify")
