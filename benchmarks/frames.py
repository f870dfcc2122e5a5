"""A trained model in use, on real photos: a warm frame in `Predictor` and in ONNX Runtime, and `CachedDataset`."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch.utils.data import DataLoader

import sgg
from benchmarks.photos import SCENES, photo_workspace
from benchmarks.timing import Figures
from sgg.files.images import load_image
from sgg.pipeline.networks.interface import Pixels

BOXES, FRAMES = 10, 20


def _milliseconds(works: Sequence[Callable[[int], object]]) -> list[float]:
    """Each one's median over the frames. They take turns, and the first round warms them up."""
    times: list[list[float]] = [[] for _ in works]
    for frame in [*range(FRAMES)] * 3:
        for own, work in zip(times, works, strict=True):
            start = time.perf_counter()
            work(frame)
            own.append(1000 * (time.perf_counter() - start))
    return [median(own[FRAMES:]) for own in times]


def _bare_session(backbone: Any, example: torch.Tensor) -> Any:
    class Bare(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.backbone = backbone

        def forward(self, images: torch.Tensor) -> torch.Tensor:
            return self.backbone.feature_map(images)

    free = torch.export.Dim.DYNAMIC
    program = torch.onnx.export(Bare().eval(), (example,), dynamic_shapes=({2: free, 3: free},), verbose=False)
    return onnxruntime.InferenceSession(program.model_proto.SerializeToString())


def frames(run: Path, scratch: Path) -> Figures:
    predictor = sgg.Predictor(run, device="cpu")
    scenes = [own for own in map(json.loads, SCENES.read_text().splitlines()) if len(own["objects"]) >= BOXES][:FRAMES]
    photos = [load_image(SCENES.parent / own["image"]) for own in scenes]
    boxes, labels = ([[item[key] for item in own["objects"][:BOXES]] for own in scenes] for key in ("box", "label"))
    [network], [exact] = predictor.extractor.networks, predictor.extractor.exact
    inputs = [
        Pixels.stack([network.sizing.resize(own)], [own.size], network.sizing, torch.device("cpu")) for own in photos
    ]
    arrays = list(map(np.array, photos))

    def graph(frame: int) -> Any:
        return predictor(arrays[frame], top=BOXES**2, boxes=boxes[frame], labels=labels[frame])

    whole, bare = _milliseconds(
        [
            lambda n: predictor(arrays[n], boxes=boxes[n], labels=labels[n]),
            torch.inference_mode()(lambda n: network(inputs[n])),
        ]
    )
    yield "Predictor: ms", whole
    yield "  over its backbone", whole / bare

    session = onnxruntime.InferenceSession(sgg.export(predictor, scratch / "model.onnx"))
    numbers = [np.array([predictor.vocabulary.class_ids[label] for label in own]) for own in labels]
    normalized = [exact.normalize(own).contiguous() for own in inputs]
    backbone = _bare_session(exact, normalized[0])

    def exported(frame: int) -> np.ndarray:
        return session.run(None, {"image": arrays[frame], "boxes": np.float32(boxes[frame]), "labels": numbers[frame]})[
            0
        ]

    [whole] = _milliseconds([exported])  # one session's threads spin through the other's turn
    [bare] = _milliseconds([lambda n: backbone.run(None, {"images": normalized[n].numpy()})])
    yield "ONNX Runtime: ms", whole
    yield "  over its backbone", whole / bare
    gaps = [
        abs(
            found[own["subject"], own["object"], predictor.vocabulary.predicates.index(own["predicate"])] - own["score"]
        )
        for frame in range(FRAMES)
        for found in [exported(frame)]
        for own in graph(frame)["relations"]
    ]
    yield "  mean difference from Predictor's probabilities", float(np.mean(gaps))
    yield "  the largest", max(gaps)


def dataset(workspace: sgg.Workspace) -> Figures:
    images = sgg.CachedDataset(workspace)
    for workers in (0, 2):
        options = {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": images.collate}
        loader, start = DataLoader(images, 16, shuffle=True, **options), time.perf_counter()
        count = sum(len(batch["size"]) for _ in range(10) for batch in loader)
        yield f"CachedDataset, {workers} workers: images/s", count / (time.perf_counter() - start)


def run(scratch: Path) -> Figures:
    workspace = photo_workspace(scratch / "photos")
    yield from frames(sgg.train(workspace).folder, scratch)
    yield from dataset(workspace)
