"""Drawings of evaluated images: the annotation beside each model's best triples."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice, zip_longest

import numpy as np
from PIL import Image

from sgg.datasets.prepared import Prepared
from sgg.drawing.graphs import BELIEVED, draw_comparison
from sgg.evaluation.export import graph_record
from sgg.evaluation.matching import object_overlaps, triple_hits
from sgg.evaluation.ranking import Triples, top_triples
from sgg.evaluation.results import Results
from sgg.files.images import load_image
from sgg.structures.records import to_record
from sgg.structures.scenes import Split
from sgg.trainer.engine.restore import LoadedRun

LEGIBLE = 12
"""A drawing of more annotated triples is hard to read."""


def example_images(prepared: Prepared, split: Split, count: int, order: np.ndarray | None = None) -> np.ndarray:
    """The first that have a file: of those with a relation, or of these places in the split."""
    scenes = prepared.scenes
    images = scenes.related_images(split) if order is None else scenes.images(split)[order]
    present = (image for image in images if (prepared.image_folder / scenes[image].name).is_file())
    return np.fromiter(islice(present, count), np.int64)


def most_different(first: Results, second: Results, k: int) -> np.ndarray:
    """Places in the split: in turn where the second hits most triples more than the first, and most fewer."""
    gains = np.bincount(first.images, second.hits(k).astype(int) - first.hits(k))
    order = np.lexsort((-np.abs(gains), np.bincount(first.images) > LEGIBLE))
    turns = zip_longest(order[gains[order] > 0], order[gains[order] < 0])
    return np.array([place for place in chain(*turns) if place is not None], np.int64)


def draw_examples(models: Mapping[str, LoadedRun], images: np.ndarray, k: int = 0) -> Iterator[tuple[int, Image.Image]]:
    """Each model shows as many triples as are annotated, between 3 and 20, and any other hit among its top `k`."""
    prepared = next(iter(models.values())).prepared
    vocabulary = prepared.scenes.vocabulary
    for image in images.tolist():
        scene = prepared.scenes[image]
        truth, count, panels = to_record(scene, vocabulary), min(max(len(scene.relations), 3), 20), {}
        for title, model in models.items():
            for _, prediction in model.predict(np.array([image])):
                triples = top_triples(prediction, vocabulary.predicates, max(count, k))
                hits = triple_hits(triples, object_overlaps(prediction, scene), scene.relations).any(1)
                shown = (np.arange(len(hits)) < count) & (triples.scores >= BELIEVED * bool(k)) | hits
                triples = Triples(*(column[shown] for column in triples))
                panels[title] = graph_record(prediction, triples, vocabulary, scene.name, scene.size)
        if (path := prepared.image_folder / scene.name).is_file():
            pixels = load_image(path, prepared.upright)
        else:
            pixels = Image.new("RGB", scene.size.tolist(), "#f2f4f7")
        yield image, draw_comparison(pixels, panels, truth, least=0 if k else BELIEVED)
