"""Object labels before any context: the detector's scores where it knows a class, corrected from the features."""

import torch
from torch import Tensor, nn

from sgg.errors import UserError
from sgg.trainer.interface.graph import Layout
from sgg.trainer.interface.setup import Setup
from sgg.trainer.layers.features import FeatureGate, FeatureLinear, feature_noise
from sgg.trainer.layers.linear import Linear
from sgg.trainer.layers.spatial import BOX_ENCODING, box_encoding, sides

GEOMETRY = BOX_ENCODING + 4
_UNKNOWN_SHARE = 0.1
"""Of the probability that the detector gives to no class of ours, this much starts with the classes that it lacks."""


class ObjectClassifier(nn.Module):
    class_of: Tensor
    """[the detector's logits]: our class for each; 0 for the background and for those that we lack, -1 to drop one."""
    shares: Tensor
    """[classes]: each one's share of the background's probability."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        assert setup.features
        features, classes = setup.features, setup.priors.vocabulary.classes
        class_of = torch.tensor(setup.priors.detector_classes(features))
        unknown = ~torch.isin(torch.arange(len(classes)), class_of)
        unknown[0] = False
        if unknown.any() and setup.train.labels == "detector":
            raise UserError(
                f"train.labels is detector, but extract.detector does not score {unknown.sum()} of the classes, "
                f"such as {classes[int(unknown.nonzero()[0])]!r}; set train.labels=learned, or see stats.class_map"
            )
        shares = unknown * (_UNKNOWN_SHARE / max(1, int(unknown.sum())))
        shares[0] = 1 - shares.sum()
        self.register_buffer("class_of", class_of)
        self.register_buffer("shares", shares)
        self.trust = nn.Parameter(torch.ones(())) if setup.learns_labels and features.logits else None
        self.correction = Correction(setup) if setup.learns_labels else None

    def forward(self, roi: Tensor, detector_logits: Tensor | None, layout: Layout) -> Tensor:
        """[objects, classes] float32 logits."""
        logits, scores = roi.new_zeros(()), None
        if detector_logits is not None:
            scores = detector_logits.softmax(1)
            merged = scores.new_zeros(len(scores), len(self.shares))
            merged.index_add_(1, self.class_of.clamp(min=0), scores * (self.class_of >= 0))
            background, merged[:, 0] = merged[:, :1].clone(), 0
            logits = merged.addcmul_(background, self.shares).clamp_(min=1e-30).log_()
            logits = logits if self.trust is None else self.trust * logits
        return logits + self.correction(roi, scores, layout).float() if self.correction else logits

    def class_boxes(self, boxes: Tensor, detector_boxes: Tensor | None) -> Tensor:
        """[objects, classes, 4]: the detector's box for each class that it knows, else the detection's own."""
        own = boxes[:, None].expand(-1, len(self.shares), -1)
        if detector_boxes is None:
            return own
        columns = torch.zeros_like(self.shares, dtype=torch.long)
        columns.scatter_reduce_(
            0, self.class_of.clamp(min=0), torch.arange(len(self.class_of), device=own.device), "amax"
        )
        columns[0] = 0
        return torch.where(columns[:, None] > 0, detector_boxes.unflatten(1, (-1, 4)).index_select(1, columns), own)


class Correction(nn.Module):
    """What a box's feature, its place and the detector's scores add to the logits. It starts at zero."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        assert setup.features
        width = setup.train.object_width
        self.noise = feature_noise(setup.features.roi, setup)
        self.roi, self.box = FeatureLinear(setup.features.roi, width), Linear(GEOMETRY, width)
        self.scores = Linear(setup.features.logits, width, bias=False) if setup.features.logits else None
        self.dropout, self.label = nn.Dropout(setup.train.dropout), Linear(width, setup.classes)
        self.gate = FeatureGate(setup) if setup.features.logits else None  # with no detector, there is nothing to harm
        nn.init.zeros_(self.label.weight), nn.init.zeros_(self.label.bias)

    def forward(self, roi: Tensor, scores: Tensor | None, layout: Layout) -> Tensor:
        shares, pixels = box_encoding(layout.boxes, layout.sizes), sides(layout.boxes)
        geometry = torch.cat([6 * shares - 2.5, 1.5 * (pixels / layout.sizes).log() + 2, 1.5 * pixels.log() - 7], dim=1)
        hidden = self.roi(self.noise(roi)) + self.box(geometry)
        if self.scores is not None and scores is not None:
            hidden = hidden + self.scores(4 * scores)
        logits = self.label(self.dropout(hidden.relu()))
        return self.gate(logits, layout.image_ids[layout.image_of]) if self.gate else logits
