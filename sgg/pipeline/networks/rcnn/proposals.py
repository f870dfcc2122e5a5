"""An R-CNN's proposals and detections. Unlike Detectron2's own code, this decodes only the anchors that it keeps."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms

from sgg.pipeline.networks.interface import require_finite
from sgg.settings.sections import ExtractSettings

_CANDIDATES_PER_PROPOSAL = 4  # a first guess, which only decides the speed


_CANDIDATES_PER_DETECTION = 12  # a first guess, which only decides the speed


def propose(rpn: Any, maps: Sequence[Tensor], low: Tensor, high: Tensor) -> list[Tensor]:
    """Each image's proposals, the best first, clipped between `low` [4] and `high` [images, 4]."""
    objectness, deltas = rpn.rpn_head(list(maps))
    require_finite(*objectness, *deltas)
    generator = rpn.anchor_generator
    by_level = [
        _best_anchors(*level, generator.offset, rpn.pre_nms_topk[False])
        for level in zip(objectness, deltas, generator.cell_anchors, generator.strides, strict=True)
    ]
    scores, anchors, shifts = (torch.cat(parts, dim=1) for parts in zip(*by_level, strict=True))
    levels = torch.cat([torch.full_like(each[0][0], level, dtype=torch.long) for level, each in enumerate(by_level)])
    boxes = rpn.box2box_transform.apply_deltas(shifts.flatten(0, 1), anchors.flatten(0, 1)).view_as(anchors)
    boxes = boxes.clamp(low, high[:, None])
    large = (boxes[..., 2:] - boxes[..., :2] > rpn.min_box_size).all(2)
    orders = scores.masked_fill(~large, -torch.inf).argsort(dim=1, descending=True, stable=True)
    wanted = rpn.post_nms_topk[False]
    proposals = []
    for image, count in enumerate(large.sum(1).tolist()):
        order = orders[image, :count]
        ranked = boxes[image, order]
        for kept in survivors(ranked, levels[order], rpn.nms_thresh, _CANDIDATES_PER_PROPOSAL * wanted):
            if len(kept) >= wanted:
                break
        proposals.append(ranked[kept[:wanted]])
    return proposals


def _best_anchors(
    objectness: Tensor, deltas: Tensor, cell: Tensor, stride: int, offset: float, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """One level's best scores [images, count], with their anchors and deltas [images, count, 4]."""
    images, shapes, _, width = objectness.shape
    scores = objectness.permute(0, 2, 3, 1).flatten(1).float()
    scores, best = scores.topk(min(count, scores.shape[1]))
    place = best // shapes
    corners = torch.stack([place % width, place // width], dim=2).repeat(1, 1, 2)
    deltas = deltas.permute(0, 2, 3, 1).reshape(images, -1, 4).gather(1, best[..., None].expand(-1, -1, 4))
    return scores, cell[best % shapes] + (corners + offset) * stride, deltas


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
    keeps at most 300 boxes of a class, which never changes the best `MAX_DETECTIONS` of all.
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
