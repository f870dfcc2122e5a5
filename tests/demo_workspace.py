"""A workspace on a few demo pictures, with a tiny Detectron2 detector and word vectors in a file."""

import numpy as np

from sgg import Workspace, init, prepare
from sgg.datasets.prepared import load_prepared
from tests.detectors import write_detector

SETTINGS = {
    "device": "cpu",
    "data": {"demo_images": 20, "val_fraction": 0.25, "test_fraction": 0.25},
    "extract": {"boxes": ["annotated", "detected"], "detections": 8, "min_score": 0},
    "stats": {"words": "glove:words.txt", "samples": 4},
    "train": {"width": 16, "epochs": 2, "precision": "float32"},
}


def make(folder, settings=None) -> Workspace:
    """Prepared. The detector lies beside it, and is named by absolute paths."""
    detector = {f"extract.{key}": value for key, value in write_detector(folder / "detector").items()}
    workspace = init(folder / "workspace", overrides=SETTINGS | detector | (settings or {}))
    prepare(workspace)
    rng, classes = np.random.default_rng(0), load_prepared(workspace).scenes.vocabulary.classes[1:]
    lines = (" ".join([name.split()[-1], *map(str, rng.normal(size=8).round(3))]) for name in classes)
    (workspace.folder / "words.txt").write_text("\n".join(lines))
    return workspace
