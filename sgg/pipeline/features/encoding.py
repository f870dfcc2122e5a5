"""From a batch of decoded images to their features, with one pass of each network."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgg.cache.features import NO_ROWS, Features
from sgg.cache.rows import pack
from sgg.pipeline.features.batches import Decoded
from sgg.pipeline.features.pairs import all_pairs, best_pairs, distinct_unions, training_pairs
from sgg.pipeline.features.pooling import SummedAreas
from sgg.pipeline.networks.interface import Detections, DetectorView, Network, Pixels, Size
from sgg.runtime.devices import Download, true_float32, upload
from sgg.settings.sections import ExtractSettings
from sgg.structures import ragged
from sgg.structures.boxes import clip

_NO_BOXES = np.empty((0, 4), np.float32)
_POOLED_AT_ONCE = 2**24  # float32 values


class Extracted(NamedTuple):
    size: Size
    annotated: Features | None
    detected: Features | None


class _BoxSet(NamedTuple):
    """One image's boxes, and what the host knows of their features."""

    boxes: np.ndarray = _NO_BOXES
    unions: np.ndarray = _NO_BOXES
    """Empty only if the image did not ask for these boxes."""
    pairs: np.ndarray = NO_ROWS
    logits: np.ndarray = NO_ROWS
    detections: np.ndarray = NO_ROWS
    class_boxes: np.ndarray = NO_ROWS


class _Pending(NamedTuple):
    """A batch's features for one kind of box."""

    sets: list[_BoxSet]
    download: Download | None

    def wait(self) -> list[Features | None]:
        if self.download is None:
            return [None] * len(self.sets)
        total, roi, union, *logits = self.download.wait()
        if not np.isfinite(total):
            raise FloatingPointError
        box_ends = ragged.offsets([len(each.boxes) for each in self.sets])[1:-1]
        union_ends = ragged.offsets([len(each.unions) for each in self.sets])[1:-1]
        scores = np.split(logits[0], box_ends) if logits else [each.logits for each in self.sets]
        return [
            Features(rois, unions, each.pairs, own, each.detections, each.class_boxes) if len(unions) else None
            for each, rois, unions, own in zip(
                self.sets, np.split(roi, box_ends), np.split(union, union_ends), scores, strict=True
            )
        ]


class Encoding:
    """A batch whose features a GPU may still be computing."""

    def __init__(self, images: list[Decoded], networks: Sequence[Network], settings: ExtractSettings) -> None:
        """The first network gives boxes and logits, if it is a detector, and the last gives features."""
        self.images = images
        self._pending: tuple[_Pending, _Pending] | None
        try:
            with torch.inference_mode(), true_float32(networks[0].mean.device):
                seen = _Pass(images, networks, settings)
                self._pending = seen.annotated(), seen.detected()
        except FloatingPointError:
            self._pending = None

    def wait(self) -> list[Extracted]:
        """Raises `FloatingPointError` if any value is not finite."""
        if self._pending is None:
            raise FloatingPointError
        annotated, detected = (pending.wait() for pending in self._pending)
        return list(map(Extracted, (image.size for image in self.images), annotated, detected))


class _Pass:
    def __init__(self, images: list[Decoded], networks: Sequence[Network], settings: ExtractSettings) -> None:
        self.images, self.settings, self.device = images, settings, networks[0].mean.device
        sizes = [image.size for image in images]
        self.inputs = [
            Pixels.stack([image.resized[place] for image in images], sizes, network.sizing, self.device)
            for place, network in enumerate(networks)
        ]
        ready = [image.request.ready for image in images]
        self.views = [
            network(replace(pixels, ready=ready)) for network, pixels in zip(networks, self.inputs, strict=True)
        ]
        self.detector: DetectorView | None = self.views[0] if networks[0].shape.logits else None
        self.width = networks[-1].shape.union

    def annotated(self) -> _Pending:
        sets = []
        for image in self.images:
            boxes = _annotations(image)
            wanted = image.request.annotated
            sets.append(
                _BoxSet(boxes, *distinct_unions(boxes, all_pairs(len(boxes)), image.size)) if wanted else _BoxSet()
            )
        return self._features(sets, with_logits=True)

    def detected(self) -> _Pending:
        if self.detector is None or not any(image.request.detected for image in self.images):
            return _Pending([_BoxSet()] * len(self.images), None)
        proposals = [_annotations(image) if image.request.training else _NO_BOXES for image in self.images]
        found = self.detector.detect(self.inputs[0].rois(proposals))
        sets = [
            _detected_set(image, detections, scale, self.settings) if image.request.detected else _BoxSet()
            for image, detections, scale in zip(self.images, found, self.inputs[0].scales, strict=True)
        ]
        return self._features(sets, with_logits=False)

    def _features(self, sets: list[_BoxSet], with_logits: bool) -> _Pending:
        if not any(len(each.unions) for each in sets):
            return _Pending(sets, None)
        boxes = [each.boxes for each in sets]
        own_features = len(self.views) == 1
        total = torch.zeros((), device=self.device)  # of every value: one that is not finite shows in it
        vectors, logits = None, []
        if self.detector and (with_logits or own_features):
            vectors, scores = self.detector.describe(self.inputs[0].rois(boxes))
            total += scores.sum()
            logits = [scores] if with_logits else []
        roi = self._packed(vectors, total) if vectors is not None and own_features else self._pooled(boxes, total)
        union = self._pooled([each.unions for each in sets], total)
        return _Pending(sets, Download([total, roi, union, *logits]))

    @cached_property
    def _areas(self) -> SummedAreas:
        return SummedAreas(self.views[-1].feature_map)

    def _pooled(self, boxes: list[np.ndarray], total: Tensor) -> Tensor:
        """Packed rows of the map's means over each image's boxes."""
        rois = self.inputs[-1].rois(boxes)
        _, height, width, _ = self.inputs[-1].values.shape
        rois[:, 1::2] *= self._areas.width / width
        rois[:, 2::2] *= self._areas.height / height
        rows = []
        for chunk in upload(rois, self.device).split(max(_POOLED_AT_ONCE // self.width, 1)):
            rows.append(self._packed(self._areas.pool(chunk[:, 0].long(), chunk[:, 1:], self.settings.grid), total))
        return torch.cat(rows) if len(rows) > 1 else rows[0]

    def _packed(self, values: Tensor, total: Tensor) -> Tensor:
        """Their sum is added to `total`."""
        total += values.sum()
        return pack(values, self.settings.dtype)


def _annotations(image: Decoded) -> np.ndarray:
    boxes = image.request.boxes
    return _NO_BOXES if boxes is None else np.asarray(boxes, np.float32).reshape(-1, 4)


def _detected_set(image: Decoded, found: Detections, scale: np.ndarray, settings: ExtractSettings) -> _BoxSet:
    def in_image(boxes: Tensor) -> np.ndarray:
        return clip(boxes.cpu().numpy() / scale.astype(np.float32), np.array(image.size, np.float32)).astype(np.float32)

    boxes, scores, class_boxes = in_image(found.boxes), found.scores.cpu().numpy(), NO_ROWS
    if image.request.training and settings.train_pairs:
        pairs = training_pairs(boxes, scores, _annotations(image), settings.train_pairs)
    else:
        pairs = best_pairs(scores, settings.eval_pairs)
        if found.class_boxes is not None:
            class_boxes = in_image(found.class_boxes).reshape(len(boxes), 4 * found.class_boxes.shape[1])
    unions, rows = distinct_unions(boxes, pairs, image.size)
    return _BoxSet(boxes, unions, rows, found.logits.cpu().numpy(), np.column_stack([boxes, scores]), class_boxes)
