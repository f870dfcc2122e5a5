"""Zheng et al. 2023, "Prototype-based Embedding Network for Scene Graph Generation", and REACT (Neau et al. 2025)."""

import math
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from sgg.settings import sections
from sgg.settings.sections import Section
from sgg.trainer.interface.components import Head, HeadOutput, Trace
from sgg.trainer.interface.graph import Graph, Targets
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.linear import Linear, PairLinear, fuse, mlp

_RIVALS = 10


class Refine(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.linear, self.dropout, self.norm = Linear(width, width), nn.Dropout(dropout), nn.LayerNorm(width)

    def forward(self, rows: Tensor) -> Tensor:
        return self.norm(rows + self.dropout(self.linear(rows).relu()))


class Entity(nn.Module):
    """An object in one role: its class's prototype, plus what the gate lets in of its looks."""

    def __init__(self, words: int, width: int, dropout: float) -> None:
        super().__init__()
        self.prototype, self.gate = mlp(words, width // 2, width), Linear(2 * width, width)
        self.refine = Refine(width, dropout)

    def forward(self, words: Tensor, visual: Tensor) -> Tensor:
        prototype = self.prototype(words)
        return self.refine(prototype + self.gate(torch.cat([prototype, visual], dim=1)).sigmoid() * visual)


def _squared_distances(first: Tensor, second: Tensor) -> Tensor:
    return first.square().sum(1, keepdim=True) - 2 * first @ second.T + second.square().sum(1)


def prototype_losses(
    relations: Tensor, prototypes: Tensor, targets: Targets, apart: float, near: float
) -> dict[str, Tensor]:
    """Of [pairs, width] and [predicates, width], in float32."""
    count, unit = len(prototypes), F.normalize(prototypes)
    classes = torch.arange(count, device=prototypes.device)
    between = _squared_distances(prototypes, prototypes.detach()).masked_fill(classes[:, None] == classes, math.inf)
    distances, true = _squared_distances(relations, prototypes), targets.predicates.clamp(min=0)[:, None]
    rivals = distances.masked_fill(true == classes, math.inf).topk(min(_RIVALS, count - 1), largest=False).values
    return {
        "similar": (unit @ unit.detach().T).norm(dim=1).sum() / count**2,
        "apart": (apart - between.amin(1)).relu().mean(),
        "near": targets.mean((near + distances.gather(1, true)[:, 0] - rivals.mean(1)).relu()),
    }


class PeNet(Head):
    class Settings(Section):
        """PE-Net: a pair is classified by its cosine to prototypes, which come from the predicates' words."""

        react: bool = False
        """true is REACT: a linear layer joins the subject and the object."""
        dropout: sections.Dropout = 0.2
        """Dropout in its layers."""
        apart: Annotated[float, Field(ge=0)] = 7.0
        """The least squared distance between two prototypes."""
        near: Annotated[float, Field(ge=0)] = 1.0
        """How much nearer a pair should be to its own prototype than to the ten nearest others."""

    allows_padding = True
    background = 1 / 3

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        width, dropout, self.settings = setup.width, settings.dropout, settings
        self.classes, self.predicates = setup.label_table(), setup.predicate_table()
        words = self.classes.embedding_dim
        self.roles = Linear(width, 2 * width)
        self.to_semantic = mlp(width, 2 * width, width, dropout)
        self.subject, self.object = Entity(words, width, dropout), Entity(words, width, dropout)
        self.join = PairLinear(width, width) if settings.react else None
        self.union, self.gate, self.refine = mlp(width, width, width), Linear(2 * width, width), Refine(width, dropout)
        self.prototype = mlp(words, width // 2, width)
        self.project = nn.Sequential(nn.ReLU(), nn.Dropout(dropout), mlp(width, width, 2 * width))
        self.log_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))

    def forward(self, objects: Tensor, pairs: Tensor, graph: Graph) -> HeadOutput:
        words, (as_subject, as_object) = self.classes(graph.labels), self.roles(objects).chunk(2, dim=1)
        as_subject = self.subject(words, self.to_semantic(as_subject))
        as_object = self.object(words, self.to_semantic(as_object))
        if self.join:
            both = self.join(as_subject, graph, as_object).relu()
        else:
            both = fuse(graph.at_subjects(as_subject), graph.at_objects(as_object))
        union = self.to_semantic(self.union(pairs))
        return HeadOutput(self.refine(both - self.gate(torch.cat([both, union], dim=1)).sigmoid() * union))

    def classify_pairs(self, pairs: Tensor, graph: Graph, trace: Trace) -> Tensor:
        relations, prototypes = (self.project(own).float() for own in (pairs, self.prototype(self.predicates.weight)))
        with torch.autocast(pairs.device.type, enabled=False):
            if graph.targets is not None:
                margins = self.settings.apart, self.settings.near
                trace.losses.update(prototype_losses(relations, prototypes, graph.targets, *margins))
            return self.log_scale.exp() * F.normalize(relations) @ F.normalize(prototypes).T
