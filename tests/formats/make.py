"""python -m tests.formats.make FOLDER: store a sample in today's formats. Never run it on a released version's folder.

The sample is ten demo pictures, through a tiny detector with seeded weights, with a run of every head.
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yaml

import sgg
from sgg.trainer.debias import DEBIAS
from sgg.trainer.heads import HEADS
from sgg.trainer.modules import MODULES
from tests.detectors import write_detector

SETTINGS = {
    "device": "cpu",
    "data": {"demo_images": 10},
    "extract": {
        "detector": "detectron2:detector/config.yaml",
        "weights": "detector/model.pth",
        "backbone": None,
        "boxes": ["annotated", "detected"],
        "grid": 1,
        "detections": 4,
        "min_score": 0,
        "precision": "float32",
    },
    "stats": {"words": "glove:words.txt", "samples": 2},
    "train": {"width": 8, "object_width": 8, "epochs": 1, "precision": "float32"},
}


def make(target: Path, scratch: Path) -> None:
    write_detector(scratch / "detector")
    (scratch / "params.yaml").write_text(yaml.safe_dump(SETTINGS))
    workspace, rng = sgg.Workspace.open(scratch), np.random.default_rng(0)
    names = ("ball", "box", "heart", "kite", "star", "tent")
    (scratch / "words.txt").write_text("\n".join(f"{n} {' '.join(map(str, rng.random(5).round(2)))}" for n in names))
    for stage in (sgg.prepare, sgg.extract, sgg.compute_stats):
        stage(workspace)
    runs = {head: {"head": head, "task": "sgcls"} for head in HEADS}
    runs["main"] = {"task": "sgdet", "modules": list(MODULES), "debias": list(DEBIAS), "lam.width": 2}
    for name, train in runs.items():
        sgg.train(workspace.override({"train": train}), name)
        sgg.evaluate(workspace, name, predictions=scratch / "runs" / name / "predictions.jsonl")
    left_out = shutil.ignore_patterns(".*", "demo", "detector", "hashes", "words.txt", "*.png", "*.csv")
    shutil.copytree(scratch, target, ignore=left_out)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        make(Path(sys.argv[1]), Path(folder))
