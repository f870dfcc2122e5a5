"""SGDet on real photos, against the detector's own labels: DETR by the number of training photos, and a ready file."""

import json
from pathlib import Path

import numpy as np
import torch

import sgg
from benchmarks.photos import SCENES, with_priors, write_scenes
from benchmarks.timing import Figures
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.ranking import Prediction
from sgg.trainer.engine.job import Job

SETTINGS = {
    "extract": {"detector": "hf:facebook/detr-resnet-50", "boxes": ["annotated", "detected"], "size": 392},
    "train.task": "sgdet",
}
METRICS = "R@50", "mR@50", "mAP@50"


def _own_labels(workspace: sgg.Workspace) -> float:
    """The mAP of the detections as they are, under the class map."""
    job = Job.of(workspace)
    scenes, reader = job.prepared.scenes, job.loader.readers[0]
    class_of, evaluator = job.priors.detector_classes(reader.index.info.shape), Evaluator(scenes, "val", "sgdet")
    for image in scenes.images("val"):
        found = reader.read(image[None], ("logits", "detections"))
        if len(found.logits):
            scores, best = (own.numpy() for own in torch.tensor(found.logits).softmax(1)[:, 1:].max(1))
            kept, none = class_of[best + 1] > 0, np.empty((0, len(scenes.vocabulary.predicates)), np.float32)
            labelled = found.detections[kept, :4], class_of[best + 1][kept], scores[kept]
            evaluator.add(int(image), Prediction(*labelled, np.empty((0, 2), np.int64), none))
    return evaluator.results().metrics()["mAP@50"]


def _trained(workspace: sgg.Workspace, name: str) -> Figures:
    yield f"{name}: mAP@50 of the detector's labels", _own_labels(with_priors(workspace))
    sgg.train(workspace)
    metrics = sgg.evaluate(workspace).metrics
    yield from ((f"  {metric}", metrics[metric]) for metric in METRICS)


def run(scratch: Path) -> Figures:
    lines = SCENES.read_text().splitlines()
    train, val = ([line for line in lines if json.loads(line)["split"] == split] for split in ("train", "val"))
    workspace = sgg.init(scratch / "photos", overrides=write_scenes(scratch / "scenes.jsonl", lines) | SETTINGS)
    for photos in (50, 200, 650):
        write_scenes(scratch / "scenes.jsonl", train[:photos] + val)
        yield from _trained(workspace, f"DETR, {photos} training photos")
    ready = {"extract.detector": f"coco:{SCENES.resolve().with_name('detections.json')}", "extract.size": None}
    yield from _trained(workspace.override(ready), "ready detections")
    yield from _trained(workspace.override(ready | {"extract.backbone": None}), "ready detections, no photos")
