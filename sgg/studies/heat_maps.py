"""Where a gated union feature is strong, with the pair's own labels and with random ones (LANDMARK Fig. 6)."""

from dataclasses import replace

import numpy as np
import torch
from matplotlib.figure import Figure

from sgg.files.images import load_image
from sgg.structures import boxes
from sgg.trainer.engine.inference import evaluating
from sgg.trainer.engine.job import Job
from sgg.trainer.engine.restore import LoadedRun
from sgg.trainer.interface.components import Trace

_GRID = 7


def has_heat_maps(job: Job) -> bool:
    gated = bool(job.spec.with_hook("gate")) and job.spec.train.task.gives_boxes
    return gated and job.index is not None and job.index.info.shape.grid == _GRID


def heat_maps(loaded: LoadedRun, images: np.ndarray) -> Figure:
    """A column for the first relation of each image."""
    prepared, model, rng = loaded.prepared, loaded.system.model, np.random.default_rng(0)
    classes = prepared.scenes.vocabulary.classes
    figure = Figure(figsize=(2.5 * len(images), 5), layout="constrained")
    columns = figure.subplots(2, len(images), squeeze=False).T
    for batch, column in zip(loaded.loader.unlabelled(images, 1), columns, strict=True):
        scene = prepared.scenes[int(batch.layout.image_ids[0])]
        related = scene.relations[0, :2].tolist()
        pair = int(((batch.layout.subjects == related[0]) & (batch.layout.objects == related[1])).nonzero())
        left, top, right, bottom = boxes.union(*scene.boxes[related]).tolist()
        crop = load_image(prepared.image_folder / scene.name, prepared.upright).crop((left, top, right, bottom))
        with evaluating(loaded.system) as device:
            batch = batch.to(device)
            unions = model.features(batch, "unions")
            assert unions is not None and batch.union_of is not None
            own = model.encode(batch, Trace())[2]
            shifts = torch.tensor(rng.integers(1, max(2, len(classes) - 1), len(own.labels)), device=device)
            wrong = (own.labels - 1 + shifts) % (len(classes) - 1) + 1
            control = replace(own, labels=wrong, probabilities=torch.nn.functional.one_hot(wrong, len(classes)).float())
            cells = unions[batch.union_of[pair]].view(_GRID, _GRID, -1)
            gates = [model.gate(graph, Trace()) for graph in (own, control)]
            heats = [(cells * gate[pair]).norm(dim=2).cpu().numpy() for gate in gates if gate is not None]
        for axes, graph, heat, colour in zip(column, (own, control), heats, ("black", "#c0392b"), strict=True):
            axes.imshow(crop, extent=(left, right, bottom, top))
            axes.imshow(heat, extent=(left, right, bottom, top), cmap="jet", alpha=0.4, interpolation="bicubic")
            axes.set_title(
                " - ".join(classes[label] for label in graph.labels[related].tolist()), color=colour, fontsize=10
            )
            axes.set_axis_off()
    return figure
