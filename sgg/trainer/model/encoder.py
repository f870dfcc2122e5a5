"""From whatever the cache has (features, word embeddings, geometry) to object and pair vectors."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from sgg.cache.rows import unpack
from sgg.trainer.data.batch import Batch
from sgg.trainer.interface.graph import Graph
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.features import FeatureGate, FeatureLinear
from sgg.trainer.layers.linear import Linear, PairLinear
from sgg.trainer.layers.noise import Noise
from sgg.trainer.layers.spatial import SPATIAL_FEATURES, BoxEmbedding, box_encoding, spatial_features

_EMBEDDING_NOISE, _SPATIAL_NOISE = 0.8, 0.3
"""At full strength, as multiples of each input's own spread."""
_LEAST_SPREAD = 0.25
"""As a share of the mean spread. A dimension that the sample hardly moves must not be blown up."""


class Encoder(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        width, features = setup.width, setup.features
        self.embedding, self.box = setup.label_table(), BoxEmbedding()
        spread = float(self.embedding.weight.detach()[1:].square().mean().sqrt())
        self.embedding_noise = Noise(self.embedding.embedding_dim, _EMBEDDING_NOISE * spread * setup.noise)
        self.object = Linear(self.embedding.embedding_dim + BoxEmbedding.WIDTH, width)
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(setup.train.dropout)
        self.subject_object = PairLinear(width, width)
        self.spatial_noise = Noise(SPATIAL_FEATURES, _SPATIAL_NOISE * setup.noise)
        self.spatial = nn.Sequential(Linear(SPATIAL_FEATURES, 128), nn.ReLU(True), Linear(128, width))
        if features:
            self.roi, self.roi_gate = FeatureLinear(features.roi, width), FeatureGate(setup)
            self.union, self.union_gate = FeatureLinear(features.union, width), FeatureGate(setup)

    def objects(self, roi: Tensor | None, graph: Graph) -> Tensor:
        """[objects, width]."""
        known = graph.object_logits is None
        words = self.embedding(graph.labels) if known else graph.probabilities @ self.embedding.weight
        objects = self.object(
            torch.cat([self.embedding_noise(words), self.box(box_encoding(graph.boxes, graph.sizes))], 1)
        )
        if roi is not None:
            objects = objects + self.roi_gate(self.roi(roi), graph.image_ids[graph.image_of])
        return self.dropout(self.norm(objects))

    def pairs(
        self, objects: Tensor, unions: Tensor | None, union_of: Tensor | None, gate: Tensor | None, graph: Graph
    ) -> Tensor:
        """[pairs, width]. A union is the same in both directions; the rest tells them apart."""
        boxes = graph.at_subjects(graph.boxes), graph.at_objects(graph.boxes)
        spatial = self.spatial_noise(spatial_features(*boxes, graph.at_subjects(graph.sizes)))
        pairs = self.subject_object(objects, graph).add_(self.spatial(spatial))
        if unions is None or union_of is None:
            return pairs.relu_()
        unions = unions.to(pairs.dtype)
        if gate is None:
            seen = self.union(unions).index_select(0, union_of)
        else:
            cells = unions.index_select(0, union_of).unflatten(1, (-1, gate.shape[1]))
            seen = self.union((cells * gate.to(cells.dtype)[:, None]).flatten(1))
        return pairs.add_(self.union_gate(seen, graph.image_ids[graph.at_subjects(graph.image_of)])).relu_()


class Standardiser(nn.Module):
    """Cached rows to standardised features.

    Pretrained features share a large mean. Left in, it drowns what tells them apart, and Adam's first steps along it
    shut most of the units that follow.
    """

    mean: Tensor
    gain: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))

    def forward(self, rows: Tensor) -> Tensor:
        """Packed, or float32."""
        return (rows.clone() if rows.dtype == torch.float32 else unpack(rows)).sub_(self.mean).mul_(self.gain)

    def fit(self, rows: Tensor) -> None:
        spread, self.mean[:] = torch.std_mean(unpack(rows), 0, correction=0)
        self.gain[:] = 1 / spread.clamp(min=_LEAST_SPREAD * float(spread.mean()) or 1.0)


class Standardisers(nn.ModuleDict):
    """One for each of a batch's `roi`, `unions` and `scenes`."""

    def __init__(self, setup: Setup) -> None:
        assert setup.features
        widths = {"roi": setup.features.roi, "unions": setup.features.union, "scenes": setup.features.union}
        super().__init__({name: Standardiser(width) for name, width in widths.items()})

    def fit(self, batches: Iterable[Batch], most_rows: int = 128) -> None:
        """On some rows of each of these unpadded batches."""
        samples: dict[str, list[Tensor]] = {name: [] for name in self}
        for batch in batches:
            for name, own in samples.items():
                rows = getattr(batch, name)
                own.append(rows[:: max(1, len(rows) // most_rows)].clone())
        for name, standardiser in self.items():
            assert isinstance(standardiser, Standardiser)
            standardiser.fit(torch.cat(samples[name]))
