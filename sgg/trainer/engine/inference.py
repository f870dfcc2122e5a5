"""Running a model without targets: predictions, and the vectors that TDE and the codewords start from."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from sgg.console import progress
from sgg.errors import UserError
from sgg.evaluation.ranking import Prediction
from sgg.structures import ragged
from sgg.trainer.data.loader import Loader, Unlabelled
from sgg.trainer.interface.components import Trace
from sgg.trainer.layers.linear import OneDnnLinear
from sgg.trainer.model.relation_model import RelationModel

_BATCH_SIZE = 64


@contextmanager
def evaluating(model: RelationModel) -> Iterator[torch.device]:
    """No dropout, no gradient and true float32, so that no batch size changes a prediction."""
    training = model.training
    model.eval()
    products = OneDnnLinear() if model.mean_pair.is_cpu and torch.backends.mkldnn.is_available() else nullcontext()
    try:
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False), products:
            yield model.mean_pair.device
    finally:
        model.train(training)


def predict_batch(model: RelationModel, item: Unlabelled, offsets_only: bool = False) -> list[Prediction]:
    with evaluating(model) as device:
        output = model(item.batch.to(device), offsets_only)
        probabilities = output.logits.softmax(1)
    boxes, labels, scores, probabilities = (
        tensor.cpu().numpy() for tensor in (output.boxes, output.labels, output.scores, probabilities)
    )
    if not (np.isfinite(probabilities[:, 0]).all() and np.isfinite(scores).all()):
        raise UserError("the model's scores are not finite; train it with a lower train.learning_rate")
    found = item.candidates
    objects, pairs = ragged.offsets(found.counts), ragged.offsets(found.pair_counts)
    return [
        Prediction(boxes[own], labels[own], scores[own], found.pairs[rows] - own.start, probabilities[rows])
        for own, rows in zip(map(slice, objects, objects[1:]), map(slice, pairs, pairs[1:]), strict=True)
    ]


def predict_images(
    model: RelationModel, loader: Loader, images: np.ndarray, batch_size: int = _BATCH_SIZE, offsets_only: bool = False
) -> Iterator[tuple[int, Prediction]]:
    """For those of the images that have a box."""
    with progress("Evaluating", len(images), keep=False) as advance:
        for item in loader.unlabelled(images, batch_size):
            yield from zip(item.images.tolist(), predict_batch(model, item, offsets_only), strict=True)
            advance(len(item.images))


def store_means(model: RelationModel, loader: Loader, images: np.ndarray) -> None:
    """Set the model's mean object and pair vectors to those of these images."""
    if model.encoder is None:
        return
    with evaluating(model) as device:
        sums, counts = torch.zeros(2, len(model.mean_pair), device=device), torch.zeros(2, 1, device=device)
        for item in loader.unlabelled(images, _BATCH_SIZE):
            encoded = model.encode(item.batch.to(device), Trace())
            for row, vectors in enumerate((encoded.objects, encoded.pairs)):
                sums[row] += vectors.sum(0)
                counts[row] += len(vectors)
        model.mean_object[:], model.mean_pair[:] = sums / counts.clamp(min=1)


def pair_vectors(model: RelationModel, loader: Loader, pairs: np.ndarray) -> Tensor:
    """The head's vectors for [pairs, 3] of image, subject and object, each in the context of its whole image."""
    images = np.unique(pairs[:, 0])
    with evaluating(model) as device, progress("Probing", len(images), keep=False) as advance:
        vectors = torch.zeros(len(pairs), model.head.pair_width, device=device)
        for item in loader.unlabelled(images, _BATCH_SIZE):
            encoded = model.encode(item.batch.to(device), Trace())
            own = np.flatnonzero(np.isin(pairs[:, 0], item.images))
            first = ragged.offsets(item.candidates.counts)[np.searchsorted(item.images, pairs[own, 0])]
            rows = item.candidates.find(pairs[own, 1:] + first[:, None])
            vectors[own] = model.head(encoded.objects, encoded.pairs, encoded.graph).pairs[rows]
            advance(len(item.images))
    return vectors
