"""SGDet's late label assignment, which keeps overlapping detections from sharing a class."""

import torch
from torch import Tensor

from sgg.boxes import MATCH_IOU
from sgg.trainer.geometry import iou


def assign_labels(probabilities: Tensor, class_boxes: Tensor, filled: Tensor) -> Tensor:
    """[images, slots, classes], [images, slots, classes, 4] and [images, slots] to [images, slots] labels.

    The most confident box takes its class, and bars it for the boxes that overlap it. No box is removed.
    """
    scores = probabilities.masked_fill(~filled[..., None], -1)
    scores[..., 0] = -1
    images = torch.arange(len(scores), device=scores.device)
    labels = torch.ones_like(filled, dtype=torch.long)
    for _ in range(scores.shape[1]):
        best, slot = scores.amax(2).max(1)
        label = scores[images, slot].argmax(1)
        labels[images, slot] = torch.where(best >= 0, label, labels[images, slot])
        boxes, column = class_boxes[images, :, label], scores[images, :, label]
        barred = iou(boxes, boxes[images, slot][:, None]) >= MATCH_IOU
        scores[images, :, label] = torch.where(barred, column.clamp(max=0), column)
        scores[images, slot] = -1
    return labels
