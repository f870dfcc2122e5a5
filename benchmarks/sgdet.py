"""SGDet at 80 detections, read cold, and PredCls with GQA's vocabulary."""

from pathlib import Path

from benchmarks import x101
from benchmarks.full_size import HEADS
from benchmarks.generated import DETECTIONS, cached_workspace, random_scenes
from benchmarks.timing import Figures, forget, timed, training_rate

SPLITS = (192, 4, 256)


def run(scratch: Path) -> Figures:
    baseline = x101.run(scratch / "x101")["stock_backbone_seconds"]
    yield "stock_backbone_seconds", baseline
    detected = {"extract.boxes": ["annotated", "detected"], "train.task": "sgdet", "train.epochs": 1}
    cached_workspace(folder := scratch / "sgdet", random_scenes(SPLITS), DETECTIONS | detected)
    timed(folder, "sgg stats")
    for head in HEADS:
        width = 128 if head == "mlp" else 512
        forget(folder / "cache")
        yield f"{head}, training: GB", timed(folder, f"sgg train -S train.head={head} -S train.width={width}").gigabytes
        yield "  images/s", training_rate(folder)
        forget(folder / "cache")
        few, many = timed(folder, "sgg eval"), timed(folder, "sgg eval --split test")
        rate = (SPLITS[2] - SPLITS[1]) / (many.seconds - few.seconds)  # the difference leaves out the start-up
        yield f"{head}, evaluation: GB", many.gigabytes
        yield "  images/s", rate
        yield "  over the stock backbone", rate * baseline

    modules = {"train.modules": ["lam", "lcm", "eem", "scene", "transfer", "calibration"], "train.steps": 20}
    modules |= {"train.head": "transformer", "train.width": 512}
    scenes = random_scenes((20_000, 100, 0), classes=1700, predicates=310)
    cached_workspace(folder := scratch / "gqa", scenes, modules)
    yield from timed(folder, "sgg stats").figures("1,700 classes and 310 predicates, sgg stats")
    yield from timed(folder, "sgg train").figures("1,700 classes and 310 predicates, 20 steps with all modules")
