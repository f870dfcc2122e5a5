"""Non-maximum suppression, and the choice of detections from an R-CNN's scored proposals."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms

from sgg.settings.sections import ExtractSettings

_CANDIDATES_PER_DETECTION = 12  # a first guess, which only decides the speed


def survivors(boxes: Tensor, groups: Tensor, threshold: float, first: int) -> Iterator[Tensor]:
    """The positions that survive NMS within their groups, among ever more of the boxes, which come best first.

    No box is suppressed by a worse one. So a caller who has enough may stop, and spare most of the quadratic work.
    """
    count = first
    while True:
        count = count if 3 * count < 2 * len(boxes) else len(boxes)
        ranks = torch.arange(count, 0, -1, dtype=boxes.dtype, device=boxes.device)  # scores may tie
        yield batched_nms(boxes[:count], ranks, groups[:count], threshold)
        if count == len(boxes):
            return
        count *= 3


def choose_detections(boxes: Tensor, probabilities: Tensor, settings: ExtractSettings) -> tuple[Tensor, Tensor]:
    """The best proposals, each under its best class that survives NMS, as Scene-Graph-Benchmark chooses them.

    boxes: [proposals, classes, 4], probabilities: [proposals, classes], both without the background. That code also
    keeps at most 300 boxes of a class, which never changes the best `MAX_BOXES` of all.
    """
    proposals, classes = (probabilities > settings.min_score).nonzero(as_tuple=True)
    order = probabilities[proposals, classes].argsort(descending=True, stable=True)
    proposals, classes = proposals[order], classes[order]
    guess = _CANDIDATES_PER_DETECTION * settings.detections
    for kept in survivors(boxes[proposals, classes], classes, settings.nms, guess):
        _, firsts = np.unique(proposals[kept].cpu().numpy(), return_index=True)
        if len(firsts) >= settings.detections:
            break
    chosen = kept[torch.from_numpy(np.sort(firsts)[: settings.detections])]
    return proposals[chosen], classes[chosen]
