"""Running a model without targets: predictions, and the vectors that TDE and the codewords start from."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from sgg.console import progress
from sgg.evaluation.ranking import Prediction
from sgg.files.fingerprints import find
from sgg.runtime.devices import Halving, explaining_gpu_errors, true_float32
from sgg.structures import ragged
from sgg.trainer.data.batch import Batch
from sgg.trainer.data.loader import Loader
from sgg.trainer.interface.components import Trace
from sgg.trainer.interface.setup import TeacherScores, TrainingData
from sgg.trainer.model.system import System

_BATCH_SIZE = 64
_SMALLER_IMAGES = "one image does not fit, so lower extract.eval_pairs or data.max_boxes"


@contextmanager
def evaluating(system: System) -> Iterator[torch.device]:
    """No dropout, no gradient and true float32, so that no batch size changes a prediction."""
    training = system.training
    system.eval()
    try:
        with torch.no_grad(), true_float32(system.device):
            yield system.device
    finally:
        system.train(training)


def predict_batch(system: System, batch: Batch, offsets_only: bool = False) -> list[Prediction]:
    with evaluating(system) as device:
        return system.postprocess(system.model(batch.to(device), offsets_only))


def predict_images(
    system: System, loader: Loader, images: np.ndarray, batch_size: int = _BATCH_SIZE, offsets_only: bool = False
) -> Iterator[tuple[int, Prediction]]:
    """For those of the images that have a box."""
    images, halving = loader.with_boxes(images), Halving(batch_size)
    with progress("Evaluating", len(images), keep=False) as advance, explaining_gpu_errors(_SMALLER_IMAGES):
        while len(images):
            try:
                for found in _predictions(system, loader, images, halving.size, offsets_only):
                    images = images[1:]
                    yield found
                    advance(1)
            except torch.OutOfMemoryError:
                if not halving.halve(min(halving.size, len(images))):
                    raise


def _predictions(
    system: System, loader: Loader, images: np.ndarray, batch_size: int, offsets_only: bool
) -> Iterator[tuple[int, Prediction]]:
    batches = loader.unlabelled(images, batch_size, system.device, pieces=system.model.pairs_are_independent)
    found = (
        zip(own.layout.image_ids.tolist(), predict_batch(system, own, offsets_only), strict=True) for own in batches
    )
    for image, group in groupby(chain.from_iterable(found), itemgetter(0)):
        yield image, _joined([prediction for _, prediction in group])


def _joined(pieces: list[Prediction]) -> Prediction:
    if len(pieces) == 1:
        return pieces[0]
    pairs, probabilities = map(np.concatenate, zip(*(own[3:] for own in pieces), strict=True))
    return pieces[0]._replace(pairs=pairs, probabilities=probabilities)


def teacher_scores(system: System, loader: Loader, images: np.ndarray, data: TrainingData) -> Iterator[TeacherScores]:
    """A PredCls model's probabilities on these training images."""
    for image, found in predict_images(system, loader, loader.by_size(images)):
        place = int(np.searchsorted(data.image_ids, image))
        relations = np.arange(*data.scenes.relation_offsets[place : place + 2])
        pairs = np.column_stack([np.full(len(found.pairs), place), found.pairs])
        yield TeacherScores(pairs, found.probabilities, relations, found.rows_of(data.scenes.relations[relations]))


def store_means(system: System, loader: Loader, images: np.ndarray) -> None:
    """Set the model's mean object and pair vectors to those of these images."""
    if (model := system.model).encoder is None:
        return
    with evaluating(system) as device:
        sums, counts = torch.zeros(2, len(model.mean_pair), device=device), torch.zeros(2, 1, device=device)
        for batch in loader.unlabelled(images, _BATCH_SIZE, device, pieces=True):
            for row, vectors in enumerate(model.encode(batch, Trace())[:2]):
                sums[row] += vectors.sum(0)
                counts[row] += len(vectors)
        model.mean_object[:], model.mean_pair[:] = sums / counts.clamp(min=1)


def pair_vectors(system: System, loader: Loader, pairs: np.ndarray) -> Tensor:
    """The head's vectors for [pairs, 3] of image, subject and object, each in the context of its whole image."""
    model, images = system.model, np.unique(pairs[:, 0])
    with evaluating(system) as device, progress("Probing", len(images), keep=False) as advance:
        vectors = torch.zeros(len(pairs), model.head.pair_width, device=device)
        for batch in loader.unlabelled(images, _BATCH_SIZE, device):
            layout, count = batch.layout, len(batch.layout.boxes)
            places = find(pairs[:, 0], layout.image_ids.cpu().numpy())
            own = np.flatnonzero(places >= 0)
            wanted = pairs[own, 1:] + ragged.offsets(layout.filled.sum(1).cpu().numpy())[places[own], None]
            rows = find(wanted @ [count, 1], (layout.subjects * count + layout.objects).cpu().numpy())
            vectors[own] = model.head(*model.encode(batch, Trace())).pairs[rows]
            advance(len(layout.image_ids))
    return vectors
