"""Generated photos, and short ways to extract them."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from sgg.cache.rows import unpack
from sgg.pipeline.features.extractor import Extractor, Request
from sgg.settings.sections import ExtractSettings

CPU = torch.device("cpu")
BOXES = np.array([[4, 6, 40, 50], [30, 20, 110, 90], [0, 0, 120, 96], [70, 60, 75, 63]], np.float32)


def write_photo(path: Path, size=(120, 96), seed=0) -> Path:
    """Smooth blotches of colour."""
    coarse = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)
    Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC).save(path)
    return path


def request(photo, boxes=BOXES, detected=False, training=False, size=None, annotated=True) -> Request:
    return Request(photo, size, True, boxes, annotated, detected, training)


def extractor(settings, device=CPU, precision="float32", **changes) -> Extractor:
    return Extractor(ExtractSettings(**{**settings, **changes}), Path(), device, precision)


def extract(networks: Extractor, *requests: Request) -> list:
    """The results in the order of the requests, each of which must have exactly one."""
    results = sorted(networks.run(requests), key=lambda result: result[0])
    assert [number for number, _ in results] == list(range(len(requests)))
    return [result for _, result in results]


def values(rows: np.ndarray) -> torch.Tensor:
    return unpack(torch.from_numpy(rows))


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        np.testing.assert_array_equal(one, other)


def assert_close(found: torch.Tensor, exact: torch.Tensor):
    cosines = torch.cosine_similarity(found, exact)
    assert cosines.mean() >= 0.999
    assert cosines.min() >= 0.998


def slow_pool(feature_map: torch.Tensor, box, grid: int) -> torch.Tensor:
    """The mean of [channels, height, width] over each part of a box, by weighing every cell with its overlap."""

    def shares(low, high, cells):
        overlaps = np.array([max(min(high, cell + 1) - max(low, cell), 0) for cell in range(cells)])
        return torch.from_numpy(overlaps / overlaps.sum())

    x1, y1, x2, y2 = map(float, box)
    xs, ys = np.linspace(x1, x2, grid + 1), np.linspace(y1, y2, grid + 1)
    _, height, width = feature_map.shape
    parts = [
        feature_map.double() @ shares(*xs[column : column + 2], width) @ shares(*ys[row : row + 2], height)
        for row in range(grid)
        for column in range(grid)
    ]
    return torch.cat(parts).float()
