"""Images in, features out: the networks of the extraction settings, on one device."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from copy import copy, deepcopy
from functools import partial
from itertools import product, repeat
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sgg.cache.features import FeatureShape, Precision
from sgg.cache.rows import unpack
from sgg.console import quiet
from sgg.errors import UserError
from sgg.pipeline.features.batches import Decoded, Request, read_batches
from sgg.pipeline.features.encoding import Encoding, Extracted
from sgg.pipeline.networks.custom import CustomNetwork
from sgg.pipeline.networks.interface import Network
from sgg.pipeline.networks.rcnn.config import require_detectron2
from sgg.pipeline.networks.ready import ReadyDetections, ReadyMaps
from sgg.pipeline.networks.weights import NetworkFiles, locate
from sgg.runtime.devices import Halving, explaining_gpu_errors, has_bfloat16, threads, use_fast_paths
from sgg.runtime.user_code import Source
from sgg.settings.sections import ExtractSettings

__all__ = ["Extracted", "Extractor", "Request"]

_MOST_LANES = 8  # each holds an image's activations, and all share the interpreter's lock
_LESS_MEMORY = "lower extract.size, take a smaller network"
_TRIAL_IMAGES = 4
_TRIAL_BOXES = 16
_STAND_INS = np.array([[0, 0, 4, 4], [3, 1, 8, 6], [1, 5, 3, 7], [5, 6, 6, 7]], np.float32) / 8
"""Boxes, as shares of the image, on which precisions are compared where none is annotated."""


MEAN_COSINE = 0.999
WORST_COSINE = 0.998

_Started = Callable[[], list[Encoding]]


class Extractor:
    def __init__(
        self,
        settings: ExtractSettings,
        home: Path,
        device: torch.device,
        precision: Precision = "float32",
        fast_paths: bool = True,
        sources: Mapping[str, Source] | None = None,
        ready: FeatureShape | None = None,
    ) -> None:
        """A precision that the device lacks becomes float32, which it was chosen to agree with.

        `ready` has the classes of ready detections, and the channels of ready maps.
        """
        self.settings, self.device, self._fast_paths = settings, device, fast_paths
        files = locate(settings, home, sources)
        self._halving = Halving()
        with quiet(), explaining_gpu_errors(_LESS_MEMORY):
            self.exact = [
                _load(network, network is files.detector, settings, ready).eval().requires_grad_(False).to(device)
                for network in (files.detector, files.backbone)
                if network
            ]
        for network in self.exact:
            use_fast_paths(network, fast_paths)
        scores = self.exact[0].shape.model_dump(include={"logits", "class_boxes", "classes"})
        self.shape = self.exact[-1].shape.model_copy(update=scores)
        with explaining_gpu_errors(_LESS_MEMORY):
            self._use(precision if precision in candidates(device) else "float32")

    def without_detector(self) -> "Extractor":
        """For boxes whose labels are given: only the network that supplies features runs."""
        own = copy(self)
        own.networks, own.exact = self.networks[-1:], self.exact[-1:]
        return own

    def run(self, requests: Sequence[Request]) -> Iterator[tuple[int, Extracted | UserError]]:
        """Each request's position, in any order, with its features or the reason why it has none."""
        running: deque[_Started] = deque()
        with explaining_gpu_errors(_LESS_MEMORY), self._lanes(len(requests)) as (start, ahead):
            for images, failures in read_batches(requests, [network.sizing for network in self.networks], self.device):
                yield from failures
                if images:
                    running.append(start(images))
                if len(running) > ahead:
                    yield from self._finish(running.popleft()())
            for started in running:
                yield from self._finish(started())

    @contextmanager
    def _lanes(self, images: int) -> Iterator[tuple[Callable[[list[Decoded]], _Started], int]]:
        """A function that starts a batch and returns how to get it, and how many to start before waiting for one.

        Cores work on an image each: sharing one, they would meet after every operator, and idle through the small ones.
        """

        def encode(batch: list[Decoded]) -> list[Encoding]:
            return list(self._halving.map(partial(Encoding, networks=self.networks, settings=self.settings), batch))

        cores = torch.get_num_threads()
        lanes = cores // (each := -(-cores // max(1, min(images, _MOST_LANES))))
        allowed = self._fast_paths and all(network.thread_safe for network in self.networks)
        if self.device.type != "cpu" or lanes < 2 or not allowed:
            yield lambda batch: repeat(encode(batch)).__next__, int(self.device.type != "cpu")
            return
        with threads(cores):  # a lane's count is also that of threads that start later, until it is set again
            pool = ThreadPoolExecutor(lanes, "encode", torch.set_num_threads, (each,))
            try:
                yield lambda batch: pool.submit(encode, batch).result, 2 * lanes
            finally:
                pool.shutdown(cancel_futures=True)

    def choose_precision(self, requests: Sequence[Request]) -> Precision:
        """Switch to the first 16-bit type whose stored features agree with float32 on the first readable images."""
        may_narrow = self.settings.precision == "auto" and any(own.can_narrow for own in self.exact)
        choices = candidates(self.device) if may_narrow else []
        images = self._trial_images(requests) if choices else []
        self._use("float32")
        with explaining_gpu_errors(_LESS_MEMORY):
            exact = self._trial(images, "float16")
        for precision in choices if exact else []:
            with suppress(RuntimeError, TypeError):  # some networks mix types in ways that only float32 allows
                self._use(precision)
                if (found := self._trial(images, self.settings.dtype)) and all(map(agree, found, exact)):
                    return precision
        self._use("float32")
        return "float32"

    def _use(self, precision: Precision) -> None:
        self.precision = precision
        self.networks = self.exact
        if precision != "float32":
            self.networks = [deepcopy(network) if network.can_narrow else network for network in self.exact]
            for network in self.networks:
                network.narrow(getattr(torch, precision))

    def _finish(self, encodings: list[Encoding]) -> Iterator[tuple[int, Extracted | UserError]]:
        for encoding in encodings:
            try:
                results: Sequence[Extracted | UserError] = encoding.wait()
            except FloatingPointError:
                results = list(map(self._in_float32, encoding.images))
            yield from zip((image.number for image in encoding.images), results, strict=True)

    def _in_float32(self, image: Decoded) -> Extracted | UserError:
        try:
            return Encoding([image], self.exact, self.settings).wait()[0]
        except FloatingPointError:
            return UserError(
                f"{image.request.path} gives features that are not finite, even in float32; check the weights"
            )

    def _trial_images(self, requests: Sequence[Request]) -> list[Decoded]:
        """The first readable images, with fixed boxes: detections would differ between the precisions."""
        chosen: list[Decoded] = []
        for request in requests:
            for image in next(read_batches([request], [network.sizing for network in self.exact], self.device))[0]:
                boxes = request.boxes
                if boxes is None or not len(boxes):
                    boxes = _STAND_INS * np.tile(image.size, 2)
                fixed = request._replace(boxes=boxes[:_TRIAL_BOXES], annotated=True, detected=False)
                chosen.append(image._replace(request=fixed))
            if len(chosen) == _TRIAL_IMAGES:
                break
        return chosen

    def _trial(self, images: list[Decoded], dtype: str) -> list[list[np.ndarray]]:
        """Each network's own packed features, so that a detector is checked beside a backbone; none if not finite."""
        settings = self.settings.model_copy(update={"dtype": dtype})
        rows: dict[int, list[np.ndarray]] = {}
        for image, (place, network) in product(images, enumerate(self.networks)):
            if network.can_narrow:
                try:
                    [found] = Encoding([image._replace(resized=[image.resized[place]])], [network], settings).wait()
                except FloatingPointError:
                    return []
                assert found.annotated is not None
                rows.setdefault(place, []).extend([found.annotated.roi, found.annotated.union])
        return list(rows.values())


def _load(files: NetworkFiles, detector: bool, settings: ExtractSettings, ready: FeatureShape | None) -> Network:
    """Transformers and Detectron2 each take seconds to import, so only the one in use is."""
    if files.kind == "class":
        return CustomNetwork(files.name, files.build(detector), detector, settings)
    if files.kind in ("coco", "scenes", "maps"):
        assert ready
        return ReadyDetections(ready.classes or (), settings) if detector else ReadyMaps(ready.channels, settings)
    if files.kind == "hf":
        from sgg.pipeline.networks.hf.backbone import HubBackbone
        from sgg.pipeline.networks.hf.detr import Detr

        return Detr(files, settings) if detector else HubBackbone(files, settings)
    require_detectron2()
    from sgg.pipeline.networks.rcnn.detectron import load_detectron
    from sgg.pipeline.networks.rcnn.maskrcnn import load_maskrcnn

    return load_maskrcnn(files, settings) if files.kind == "maskrcnn" else load_detectron(files, settings)


def candidates(device: torch.device) -> list[Precision]:
    """The best first: float16 has three more bits than bfloat16, but only GPUs are fast at it."""
    found: list[Precision] = ["float16"] if device.type == "cuda" else []
    return [*found, "bfloat16"] if has_bfloat16(device) else found


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """Of each two rows. Two rows of zeros agree."""
    first, second = first.double(), second.double()
    return ((first * second).sum(1) + 1e-30) / (first.norm(dim=1) * second.norm(dim=1) + 1e-30)


def agree(found: Sequence[np.ndarray], exact: Sequence[np.ndarray]) -> bool:
    """Whether arrays of packed rows are close enough to the exact ones."""
    each = [cosines(*(unpack(torch.from_numpy(rows)) for rows in both)) for both in zip(found, exact, strict=True)]
    values = torch.cat(each)
    return bool(values.mean() >= MEAN_COSINE and values.min() >= WORST_COSINE)
