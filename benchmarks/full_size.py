"""Every stage at VG150's size, against stock Detectron2's X-101 in the same run. Needs 10 GB of disk."""

import time
from pathlib import Path

import sgg
from benchmarks import x101
from benchmarks.generated import VG150_SHAPE, random_scenes
from benchmarks.staged import fill_cache, write_dataset
from benchmarks.timing import Figures, forget, timed, training_rate
from sgg.trainer.job import Job

SPLITS = (57_723, 500, 30_946)
"""VG150's training split and total. Validation is smaller, because every timed run ends with it."""
HEADS = ("transformer", "motifs", "imp", "grcnn", "bgnn", "product")


def build(scratch: Path) -> Figures:
    """The workspace `scratch/workspace`, through `sgg stats`."""
    stock = x101.run(scratch / "x101")
    yield from stock.items()
    settings = write_dataset(scratch / "photos", random_scenes(SPLITS))
    settings |= {"extract.detector": f"detectron2:{scratch}/x101/x101.yaml", "extract.backbone": None}
    settings |= {"extract.weights": f"{scratch}/x101/x101.pth", "train.width": 512, "train.steps": 400}
    folder = sgg.init(scratch / "workspace", overrides=settings).folder
    yield from timed(folder, "sgg prepare").figures("sgg prepare")

    images = fill_cache(folder, VG150_SHAPE, "bfloat16" if stock["tuned_bits"] == 16 else "float32")
    extraction = timed(folder, "sgg extract")
    yield from extraction.figures(f"sgg extract, {images} new images")
    yield "  over stock, start-up included", stock["stock_features_seconds"] * images / extraction.seconds
    yield from timed(folder, "sgg extract").figures("sgg extract, nothing to do")
    yield "cache: GB", sum(path.stat().st_size for path in (folder / "cache").rglob("*")) / 1e9
    forget(folder / "cache")
    yield from timed(folder, "sgg stats").figures("sgg stats, cold")


def reading(folder: Path) -> Figures:
    job = Job.of(sgg.Workspace.open(folder))
    reader, schedule, steps = job.loader.reader, job.schedule, range(1000)
    for name in ("cold", "warm"):
        start = time.perf_counter()
        for step in steps:
            reader.read(schedule.images_at(step), ("roi", "union", "pairs"))
        yield f"reading in training order, {name}: images/s", 16 * len(steps) / (time.perf_counter() - start)
    start = time.perf_counter()
    for step in steps:
        job.loader.training_batch(schedule, step, "cpu")
    yield "reading, sampling and packing, warm: images/s", 16 * len(steps) / (time.perf_counter() - start)


def training(folder: Path, stock: dict[str, float]) -> Figures:
    for head in HEADS:
        memory, rate = timed(folder, f"sgg train -S train.head={head}").gigabytes, training_rate(folder)
        yield f"{head}: images/s", rate
        yield "  over the stock backbone", rate * stock["stock_backbone_seconds"]
        yield "  over the tuned backbone", rate * stock["tuned_backbone_seconds"]
        yield "  GB", memory


def modules(folder: Path) -> Figures:
    """The codewords start once in a run, so a short run's time is taken off a longer one's."""
    step = {}
    for name in ("[]", "[lam,lcm,eem]", "[scene,transfer,calibration]"):
        seconds = []
        for steps in (10, 110):
            timed(folder, f"sgg train -S train.modules={name} -S train.steps={steps}")
            seconds.append(16 * steps / training_rate(folder))
        step[name] = (seconds[1] - seconds[0]) / 100
        yield f"transformer with {name}: step, over the step with none", step[name] / step["[]"]
        yield "  seconds spent once", seconds[0] - 10 * step[name]


def run(scratch: Path) -> Figures:
    stock, folder = {}, scratch / "workspace"
    for key, value in build(scratch):
        stock[key] = value
        yield key, value
    forget(folder / "cache")
    yield from reading(folder)
    yield from training(folder, stock)
    yield from modules(folder)
    timed(folder, "dvc repro")
    yield from timed(folder, "dvc repro").figures("dvc repro, nothing to do")
    yield from timed(folder, "sgg eval --split test").figures(f"sgg eval, {SPLITS[2]:,} images")
    yield from timed(folder, "sgg inspect").figures("sgg inspect")
    yield from timed(folder, "sgg inspect --verify").figures("sgg inspect --verify")
