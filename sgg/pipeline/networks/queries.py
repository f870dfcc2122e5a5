"""The view of a detector that only lists scored boxes, and cannot look at a box that it is given."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_iou

from sgg.pipeline.networks.interface import Detections, require_finite
from sgg.runtime.devices import upload
from sgg.settings.sections import ExtractSettings
from sgg.structures.boxes import MATCH_IOU

_LEAST = 1e-8
_DOUBT = 0.1
"""Of what a detection's score leaves, the share of the other classes. The rest is the background's."""


@dataclass(frozen=True)
class QueryView:
    feature_map: Tensor
    boxes: Tensor
    """[images, queries, 4]."""
    logits: Tensor
    """[images, queries, logits]."""
    settings: ExtractSettings
    scores: Tensor | None = None
    """[images, queries], where several may lie on one object. A given box then takes the best that matches it."""

    @classmethod
    def of(cls, feature_map: Tensor, found: Sequence[Tensor], logits: int, settings: ExtractSettings) -> "QueryView":
        """From each image's [boxes, 6]: a box in the input's pixels, its score, and its class from 1."""
        rows = pad_sequence([*found, found[0].new_zeros(1, 6)], batch_first=True)[:-1]  # padding is background
        scores, labels = rows[..., 4:5].float(), rows[..., 5:].long()
        others = torch.minimum(_DOUBT * (1 - scores), scores / 2) / logits
        chances = others.repeat(1, 1, logits).scatter_(2, labels, scores)
        chances[..., 0] += 1 - chances.sum(2)
        return cls(feature_map, rows[..., :4], chances.clamp(min=_LEAST).log(), settings, scores[..., 0])

    def describe(self, rois: Tensor) -> tuple[None, Tensor]:
        """A box takes the logits of the query that it overlaps most, or zeros if none matches."""
        rois = upload(rois, self.boxes.device)
        images = rois[:, 0].long()
        overlaps = box_iou(rois[:, 1:], self.boxes.flatten(0, 1).float()).unflatten(1, self.boxes.shape[:2])
        overlaps = overlaps[torch.arange(len(rois), device=rois.device), images]
        best, queries = overlaps.max(1)
        if self.scores is not None:
            queries = torch.where(overlaps >= MATCH_IOU, self.scores[images], -1).argmax(1)
        return None, self.logits[images, queries] * (best >= MATCH_IOU)[:, None]

    def detect(self, proposals: Tensor) -> list[Detections]:
        require_finite(self.boxes, self.logits)
        boxes, logits = self.boxes.cpu(), self.logits.cpu()
        scores = logits.softmax(2)[..., 1:].amax(2)
        found = []
        for image, order in enumerate(scores.argsort(dim=1, descending=True, stable=True)):
            kept = order[scores[image, order] > max(self.settings.min_score, 2 * _LEAST)][: self.settings.detections]
            found.append(Detections(boxes[image, kept], scores[image, kept], logits[image, kept]))
        return found
