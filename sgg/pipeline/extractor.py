"""Photos in, features out: the networks of the extraction settings, on one device."""

from collections import deque
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch

from sgg.cache.features import Precision
from sgg.errors import UserError
from sgg.pipeline.batches import Photo, Request, read_batches
from sgg.pipeline.encoding import Encoding, Extracted
from sgg.pipeline.precision import agree, candidates
from sgg.pipeline.quiet import quiet
from sgg.pipeline.rcnn.config import require_detectron2
from sgg.pipeline.source import Source
from sgg.pipeline.weights import NetworkFiles, locate
from sgg.settings.sections import ExtractSettings

__all__ = ["Extracted", "Extractor", "Request"]

_TRIAL_PHOTOS = 4
_TRIAL_BOXES = 16
_STAND_INS = np.array([[0, 0, 4, 4], [3, 1, 8, 6], [1, 5, 3, 7], [5, 6, 6, 7]], np.float32) / 8
"""Boxes, as shares of the photo, on which precisions are compared where none is annotated."""


class Extractor:
    def __init__(
        self, settings: ExtractSettings, home: Path, device: torch.device, precision: Precision = "float32"
    ) -> None:
        """A precision that the device lacks becomes float32, which it was chosen to agree with."""
        self.settings, self.device = settings, device
        files = locate(settings, home)
        with quiet():
            self._exact = [
                _load(network, network is files.detector, settings).eval().requires_grad_(False).to(device)
                for network in (files.detector, files.backbone)
                if network
            ]
        scores = self._exact[0].shape.model_dump(include={"logits", "class_boxes", "classes"})
        self.shape = self._exact[-1].shape.model_copy(update=scores)
        self._use(precision if precision in candidates(device) else "float32")

    def run(self, requests: Sequence[Request]) -> Iterator[tuple[int, Extracted | UserError]]:
        """Each request's position, in any order, with its features or the reason why it has none."""
        running: deque[Encoding] = deque()
        for photos, failures in read_batches(requests, [source.sizing for source in self.sources], self.device):
            yield from failures
            if photos:
                running.append(Encoding(photos, self.sources, self.settings))
            # A GPU is given its next batch before the host waits for the last.
            if len(running) > (self.device.type == "cuda"):
                yield from self._finish(running.popleft())
        for encoding in running:
            yield from self._finish(encoding)

    def choose_precision(self, requests: Sequence[Request]) -> Precision:
        """Switch to the first 16-bit type whose stored features agree with float32 on the first readable photos."""
        choices = candidates(self.device) if self.settings.precision == "auto" else []
        photos = self._trial_photos(requests) if choices else []
        self._use("float32")
        exact = self._trial(photos, "float16")
        for precision in choices if exact else []:
            self._use(precision)
            if (found := self._trial(photos, self.settings.dtype)) and all(map(agree, found, exact)):
                return precision
        self._use("float32")
        return "float32"

    def _use(self, precision: Precision) -> None:
        self.precision = precision
        self.sources = self._exact
        if precision != "float32":
            self.sources = deepcopy(self._exact)
            for source in self.sources:
                source.narrow(getattr(torch, precision))

    def _finish(self, encoding: Encoding) -> list[tuple[int, Extracted | UserError]]:
        try:
            return list(zip((photo.number for photo in encoding.photos), encoding.wait(), strict=True))
        except FloatingPointError:
            return [(photo.number, self._in_float32(photo)) for photo in encoding.photos]

    def _in_float32(self, photo: Photo) -> Extracted | UserError:
        try:
            return Encoding([photo], self._exact, self.settings).wait()[0]
        except FloatingPointError:
            return UserError(
                f"{photo.request.photo} gives features that are not finite, even in float32; check the weights"
            )

    def _trial_photos(self, requests: Sequence[Request]) -> list[Photo]:
        """The first readable photos, with fixed boxes: detections would differ between the precisions."""
        chosen: list[Photo] = []
        for request in requests:
            for photo in next(read_batches([request], [source.sizing for source in self._exact], self.device))[0]:
                boxes = request.boxes
                if boxes is None or not len(boxes):
                    boxes = _STAND_INS * np.tile(photo.size, 2)
                fixed = request._replace(boxes=boxes[:_TRIAL_BOXES], annotated=True, detected=False)
                chosen.append(photo._replace(request=fixed))
            if len(chosen) == _TRIAL_PHOTOS:
                break
        return chosen

    def _trial(self, photos: list[Photo], dtype: str) -> list[list[np.ndarray]]:
        """Each source's own packed features, so that a detector is checked beside a backbone; none if not finite."""
        settings = self.settings.model_copy(update={"dtype": dtype})
        rows: list[list[np.ndarray]] = [[] for _ in self.sources] if photos else []
        for photo in photos:
            for source, resized, found in zip(self.sources, photo.resized, rows, strict=True):
                try:
                    features = Encoding([photo._replace(resized=[resized])], [source], settings).wait()[0].annotated
                except FloatingPointError:
                    return []
                assert features is not None
                found += [features.roi, features.union]
        return rows


def _load(files: NetworkFiles, detector: bool, settings: ExtractSettings) -> Source:
    """Transformers and Detectron2 each take seconds to import, so only the one in use is."""
    if files.kind == "hf":
        from sgg.pipeline.hf.backbone import Backbone
        from sgg.pipeline.hf.detr import Detr

        return Detr(files, settings) if detector else Backbone(files, settings)
    require_detectron2()
    from sgg.pipeline.rcnn.detectron import load_detectron
    from sgg.pipeline.rcnn.maskrcnn import load_maskrcnn

    return load_maskrcnn(files, settings) if files.kind == "maskrcnn" else load_detectron(files, settings)
