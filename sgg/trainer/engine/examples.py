"""Drawings of evaluated images: the annotation beside each model's best triples."""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
from PIL.Image import Image

from sgg.datasets.prepared import Prepared
from sgg.drawing.graphs import draw_comparison
from sgg.evaluation.export import graph_record
from sgg.evaluation.ranking import top_triples
from sgg.files.images import load_image
from sgg.structures.records import to_record
from sgg.structures.scenes import Split
from sgg.trainer.engine.restore import LoadedRun


def example_images(prepared: Prepared, split: Split, count: int) -> np.ndarray:
    """The split's first images with a relation and a file. No result has a say in the choice."""
    scenes = prepared.scenes
    present = (
        image for image in scenes.related_images(split) if (prepared.image_folder / scenes[image].name).is_file()
    )
    return np.fromiter(islice(present, count), np.int64)


def draw_examples(models: Mapping[str, LoadedRun], images: np.ndarray) -> Iterator[tuple[int, Image]]:
    """Each model shows as many triples as are annotated, between 3 and 20."""
    prepared = next(iter(models.values())).prepared
    vocabulary = prepared.scenes.vocabulary
    for image in images.tolist():
        scene = prepared.scenes[image]
        panels = {"Annotation": to_record(scene, vocabulary)}
        for title, model in models.items():
            for _, prediction in model.predict(np.array([image])):
                triples = top_triples(prediction, vocabulary.predicates, min(max(len(scene.relations), 3), 20))
                panels[title] = graph_record(prediction, triples, vocabulary, scene.name, scene.size)
        pixels = load_image(prepared.image_folder / scene.name, prepared.upright)
        yield image, draw_comparison(pixels, panels, panels["Annotation"])
