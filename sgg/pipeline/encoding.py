"""From a batch of decoded photos to their features, with one pass of each network."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgg.cache.features import NO_ROWS, Features
from sgg.cache.rows import pack
from sgg.pipeline.batches import Photo
from sgg.pipeline.device_copies import Download, upload
from sgg.pipeline.pairs import all_pairs, best_pairs, distinct_unions, training_pairs
from sgg.pipeline.pixels import Pixels, Size
from sgg.pipeline.pooling import SummedAreas
from sgg.pipeline.source import Detections, DetectorView, Source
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
    """One photo's boxes, and what the host knows of their features."""

    boxes: np.ndarray = _NO_BOXES
    unions: np.ndarray = _NO_BOXES
    """Empty only if the photo did not ask for these boxes."""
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

    def __init__(self, photos: list[Photo], sources: Sequence[Source], settings: ExtractSettings) -> None:
        """The first source gives boxes and logits, if it is a detector, and the last gives features."""
        self.photos = photos
        self._pending: tuple[_Pending, _Pending] | None
        try:
            # cuDNN would otherwise round float32 to the 10 bits of TF32.
            with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                seen = _Pass(photos, sources, settings)
                self._pending = seen.annotated(), seen.detected()
        except FloatingPointError:
            self._pending = None

    def wait(self) -> list[Extracted]:
        """Raises `FloatingPointError` if any value is not finite."""
        if self._pending is None:
            raise FloatingPointError
        annotated, detected = (pending.wait() for pending in self._pending)
        return list(map(Extracted, (photo.size for photo in self.photos), annotated, detected))


class _Pass:
    def __init__(self, photos: list[Photo], sources: Sequence[Source], settings: ExtractSettings) -> None:
        self.photos, self.settings, self.device = photos, settings, sources[0].mean.device
        sizes = [photo.size for photo in photos]
        self.inputs = [
            Pixels.stack([photo.resized[place] for photo in photos], sizes, source.sizing, self.device)
            for place, source in enumerate(sources)
        ]
        self.views = [source(pixels) for source, pixels in zip(sources, self.inputs, strict=True)]
        self.detector: DetectorView | None = self.views[0] if sources[0].shape.logits else None
        self.width = sources[-1].shape.union

    def annotated(self) -> _Pending:
        sets = []
        for photo in self.photos:
            boxes = _annotations(photo)
            wanted = photo.request.annotated
            sets.append(
                _BoxSet(boxes, *distinct_unions(boxes, all_pairs(len(boxes)), photo.size)) if wanted else _BoxSet()
            )
        return self._features(sets, with_logits=True)

    def detected(self) -> _Pending:
        if self.detector is None or not any(photo.request.detected for photo in self.photos):
            return _Pending([_BoxSet()] * len(self.photos), None)
        proposals = [_annotations(photo) if photo.request.training else _NO_BOXES for photo in self.photos]
        found = self.detector.detect(self.inputs[0].rois(proposals))
        sets = [
            _detected_set(photo, detections, scale, self.settings) if photo.request.detected else _BoxSet()
            for photo, detections, scale in zip(self.photos, found, self.inputs[0].scales, strict=True)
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
        """Packed rows of the map's means over each photo's boxes."""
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


def _annotations(photo: Photo) -> np.ndarray:
    boxes = photo.request.boxes
    return _NO_BOXES if boxes is None else np.asarray(boxes, np.float32).reshape(-1, 4)


def _detected_set(photo: Photo, found: Detections, scale: np.ndarray, settings: ExtractSettings) -> _BoxSet:
    def in_photo(boxes: Tensor) -> np.ndarray:
        return clip(boxes.cpu().numpy() / scale.astype(np.float32), np.array(photo.size, np.float32))

    boxes, scores, class_boxes = in_photo(found.boxes), found.scores.cpu().numpy(), NO_ROWS
    if photo.request.training:
        pairs = training_pairs(boxes, scores, _annotations(photo), settings.train_pairs)
    else:
        pairs = best_pairs(scores, settings.eval_pairs)
        if found.class_boxes is not None:
            class_boxes = in_photo(found.class_boxes).reshape(len(boxes), 4 * found.class_boxes.shape[1])
    unions, rows = distinct_unions(boxes, pairs, photo.size)
    return _BoxSet(boxes, unions, rows, found.logits.cpu().numpy(), np.column_stack([boxes, scores]), class_boxes)
