"""Whether two objects are related at all, in either direction: the target of heads that choose their own graph."""

import torch.nn.functional as F
from torch import Tensor

from sgg.trainer.interface.graph import Graph


def related_objects(graph: Graph) -> Tensor:
    """[images, most objects, most objects], symmetric: 1 where the step has a relation between the two."""
    assert graph.targets is not None
    related = graph.pair_matrices(graph.targets.predicates > 0)
    return related.maximum(related.mT)


def relatedness_loss(logits: Tensor, graph: Graph) -> Tensor:
    """The binary cross-entropy of [pairs] logits: a mean in each image, and then over the images."""
    assert graph.targets is not None
    errors = F.binary_cross_entropy_with_logits(logits, graph.at_pairs(related_objects(graph)), reduction="none")
    weights = graph.targets.weights
    sums, totals = (graph.sum_by_image(graph.sum_at(graph.subjects, own)) for own in (errors * weights, weights))
    return (sums / totals.clamp(min=1)).sum() / (totals > 0).sum().clamp(min=1)
