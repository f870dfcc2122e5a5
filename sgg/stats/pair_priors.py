"""The frequency bias of Neural Motifs, frozen and sparse."""

import numpy as np
import torch
from torch import Tensor, nn

from sgg.stats.priors import Priors

_FLOOR = 1e-3
"""Added to each probability, as in the reference, so that a head can still overrule the counts."""


class FrequencyBias(nn.Module):
    class_pairs: Tensor
    predicates: Tensor
    counts: Tensor
    pseudo_counts: Tensor

    def __init__(self, priors: Priors) -> None:
        super().__init__()
        self.classes = len(priors.vocabulary.classes)
        subjects, objects, predicates = priors.triples.astype(np.int64).T
        class_pairs = subjects * self.classes + objects
        self.most_rows = int(np.unique(class_pairs, return_counts=True)[1].max())
        padding = (0, self.most_rows)
        buffers = {
            "class_pairs": np.pad(class_pairs, padding, constant_values=self.classes**2),
            "predicates": np.pad(predicates, padding),
            "counts": np.pad(priors.triple_counts, padding).astype(np.float32),
            "pseudo_counts": priors.pseudo_counts.astype(np.float32),
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)

    def forward(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """Two [pairs] of classes to [pairs, predicates]: the log of `Priors.frequency`."""
        wanted = (subjects * self.classes + objects)[:, None]
        rows = torch.searchsorted(self.class_pairs, wanted) + torch.arange(self.most_rows, device=wanted.device)
        own = self.counts.take(rows) * (self.class_pairs.take(rows) == wanted)
        counts = self.pseudo_counts.repeat(len(wanted), 1).scatter_add_(1, self.predicates.take(rows), own)
        return (counts / counts.sum(1, keepdim=True) + _FLOOR).log_()
