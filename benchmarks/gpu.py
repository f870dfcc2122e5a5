"""Training and extraction on one GPU. Without one, there is nothing to measure."""

import time
from pathlib import Path

import torch

import sgg
from benchmarks.generated import cached_workspace, random_scenes
from benchmarks.timing import Figures, training_rate

HEADS = ("mlp", "transformer", "motifs", "imp", "grcnn", "bgnn", "product")
LANDMARK = {"head": "transformer", "modules": ["lam", "lcm", "eem"], "steps": 10_000}
PHOTOS, SEEDS = 4096, 4


def training(scratch: Path) -> Figures:
    settings = {"train.width": 512}
    workspace = cached_workspace(scratch / "training", random_scenes(), settings)
    sgg.compute_stats(workspace)
    start = time.perf_counter()
    sgg.train(workspace.override({"train": LANDMARK}))
    yield (
        "transformer with LANDMARK, 10,000 steps with validation and checkpoints: seconds",
        time.perf_counter() - start,
    )
    yield "  images/s", training_rate(workspace.folder)
    start = time.perf_counter()
    sgg.ablate(workspace.override({"train": LANDMARK}), "seeds", {"train.batch_size": [16]}, seeds=SEEDS)
    yield f"  a study of {SEEDS} seeds, start to report: images/s", SEEDS * 160_000 / (time.perf_counter() - start)
    for head in HEADS:
        sgg.train(workspace.override({"train": {"head": head, "steps": 1000}}))
        yield f"{head}, 1,000 steps: images/s", training_rate(workspace.folder)


def extraction(scratch: Path) -> Figures:
    from benchmarks import x101
    from benchmarks.staged import write_dataset

    yield from x101.run(scratch / "x101", "cuda").items()
    settings = write_dataset(scratch / "photos", random_scenes((PHOTOS - 200, 100, 100)))
    settings |= {"extract.detector": "detectron2:x101/x101.yaml", "extract.weights": "x101/x101.pth"}
    (scratch / "params.yaml").touch()
    workspace = sgg.Workspace.open(scratch, settings | {"extract.backbone": None})
    sgg.prepare(workspace)
    for kinds in (["annotated"], ["annotated", "detected"]):
        start = time.perf_counter()
        sgg.extract(workspace.override({"extract.boxes": kinds, "extract.cache": kinds[-1]}))
        yield (
            f"extract, {' and '.join(kinds)} boxes, loading included: images/s",
            PHOTOS / (time.perf_counter() - start),
        )


def run(scratch: Path) -> Figures:
    if not torch.cuda.is_available():
        print("No GPU here, so nothing was measured")
        return
    print(torch.cuda.get_device_name())
    yield from training(scratch)
    yield from extraction(scratch)
