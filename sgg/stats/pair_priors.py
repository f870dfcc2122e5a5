"""What the training split says about a pair of classes. Neither prior has the shape classes x classes x predicates."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg.stats.priors import Priors, normalised


class FrequencyPrior(nn.Module):
    """P(predicate | class pair), background included (Zellers et al. 2018). A rare pair backs off to the marginal."""

    class_pairs: Tensor
    predicates: Tensor
    triple_counts: Tensor
    pseudo_counts: Tensor

    def __init__(self, priors: Priors) -> None:
        super().__init__()
        self.classes = len(priors.vocabulary.classes)
        subjects, objects, predicates = priors.triples.astype(np.int64).T
        class_pairs = subjects * self.classes + objects
        self.most_rows = int(np.unique(class_pairs, return_counts=True)[1].max())
        padding = (0, self.most_rows)
        # Every class pair gets one background pair more, and one pair spread as the marginal.
        pseudo_counts = normalised(priors.predicate_counts) + (np.arange(len(priors.predicate_counts)) == 0)
        buffers = {
            "class_pairs": np.pad(class_pairs, padding, constant_values=self.classes**2),
            "predicates": np.pad(predicates, padding),
            "triple_counts": np.pad(priors.triple_counts, padding).astype(np.float32),
            "pseudo_counts": pseudo_counts.astype(np.float32),
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)

    def counts(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """Two [pairs] of classes to [pairs, predicates]."""
        wanted = (subjects * self.classes + objects)[:, None]
        if torch.compiler.is_exporting():  # ONNX has no binary search
            first = (self.class_pairs < wanted).sum(1, keepdim=True)
        else:
            first = torch.searchsorted(self.class_pairs, wanted)
        rows = first + torch.arange(self.most_rows, device=wanted.device)
        own = self.triple_counts[rows] * (self.class_pairs[rows] == wanted)
        return own.new_zeros(own.shape[0], len(self.pseudo_counts)).scatter_add_(1, self.predicates[rows], own)

    def forward(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """Two [pairs] of classes to [pairs, predicates] probabilities."""
        counts = self.counts(subjects, objects).add_(self.pseudo_counts)
        return counts / counts.sum(1, keepdim=True)


class JointPrior(nn.Module):
    """The normalised product of the subject's and the object's marginals (LANDMARK Eq. 15)."""

    subject_marginals: Tensor
    object_marginals: Tensor

    def __init__(self, priors: Priors) -> None:
        super().__init__()
        for role, counts in (("subject", priors.subject_counts), ("object", priors.object_counts)):
            self.register_buffer(f"{role}_marginals", torch.tensor(normalised(counts)).float(), persistent=False)

    def forward(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """Two [pairs] of classes to [pairs, predicates]; zero where the two share no predicate."""
        joint = self.subject_marginals.index_select(0, subjects) * self.object_marginals.index_select(0, objects)
        return F.normalize(joint, p=1, dim=1, eps=1e-30)
