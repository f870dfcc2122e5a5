"""Grouping images into batches, and decoding them on threads while the network works."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from sgg.errors import UserError
from sgg.files.images import image_size, load_image
from sgg.pipeline.networks.interface import NoPixels, Ready, Size, Sizing

_GPU_PIXELS = 10_000_000  # in a batch: 16 images of 600 x 1000
_GPU_IMAGES = 64
_BATCHES_AHEAD = 4
_THREADS = 8  # more would only take the interpreter's lock from the thread that feeds the GPU


class Request(NamedTuple):
    """What to extract from one image."""

    path: Path
    size: Size | None
    """The width and height that the image must have; None accepts any."""
    upright: bool
    """Whether to apply the EXIF rotation."""
    boxes: np.ndarray | None
    """[boxes, 4]: the annotated boxes."""
    annotated: bool
    detected: bool
    training: bool
    """Whether the annotated boxes may guide the detections."""
    ready: Ready = Ready()
    image: Image.Image | None = None
    """In RGB, in place of the file."""


class Decoded(NamedTuple):
    number: int
    """Its place among the requests."""
    request: Request
    size: Size
    resized: list[np.ndarray]
    """[height, width, 3] for each network."""


Failure = tuple[int, UserError]


def read_batches(
    requests: Sequence[Request], sizings: Sequence[Sizing], device: torch.device
) -> Iterator[tuple[list[Decoded], list[Failure]]]:
    """Each batch's images, and the requests that failed. Either may be empty.

    Images share a batch only if each would be padded to the same size alone, since padding changes features.
    """
    groups: dict[tuple[Size, ...], list[int]] = defaultdict(list)
    sizes = {}
    for number, request in enumerate(requests):
        try:
            width, height = request.size or image_size(request.path, request.upright)
        except UserError as error:
            yield [], [(number, error)]
            continue
        sizes[number] = size = int(width), int(height)
        groups[tuple(sizing.padded(size) for sizing in sizings)].append(number)

    def read(number: int) -> Decoded:
        request = requests[number]
        image = request.image or Image.new("RGB", (1, 1))
        if not (request.image or all(isinstance(sizing, NoPixels) for sizing in sizings)):
            image = load_image(request.path, request.upright, sizes[number])
        return Decoded(number, request, sizes[number], [sizing.resize(image) for sizing in sizings])

    pool = ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1), "decode")
    try:
        planned = (batch for inputs, group in groups.items() for batch in _split(group, _capacity(inputs, device)))
        submitted = ({number: pool.submit(read, number) for number in batch} for batch in planned)
        ahead = deque(islice(submitted, _BATCHES_AHEAD))
        while ahead:
            ahead.extend(islice(submitted, 1))
            yield _collect(ahead.popleft())
    finally:
        pool.shutdown(cancel_futures=True)


def _capacity(inputs: Sequence[Size], device: torch.device) -> int:
    if device.type == "cpu":  # rounding depends on the batch's size, and a CPU gains little from batches
        return 1
    if inputs[-1] == (1, 1):  # ready maps differ in size
        return 1
    return min(max(_GPU_PIXELS // max(width * height for width, height in inputs), 1), _GPU_IMAGES)


def _split(group: list[int], capacity: int) -> Iterator[list[int]]:
    """Batches whose sizes are powers of two, because cuDNN plans every convolution anew for each shape."""
    start = 0
    while start < len(group):
        count = 1 << (min(capacity, len(group) - start).bit_length() - 1)
        yield group[start : start + count]
        start += count


def _collect(reading: dict[int, Future[Decoded]]) -> tuple[list[Decoded], list[Failure]]:
    images, failures = [], []
    for number, future in reading.items():
        try:
            images.append(future.result())
        except UserError as error:
            failures.append((number, error))
    return images, failures
