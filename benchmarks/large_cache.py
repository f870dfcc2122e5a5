"""One epoch on a cache whose training split alone is larger than this machine's memory. Needs that much disk."""

import math
import os
from pathlib import Path

from benchmarks.generated import cached_workspace, random_scenes
from benchmarks.timing import Figures, forget, timed, training_rate

GRID = 7
BYTES_AN_IMAGE = 64 * GRID**2 * 256
SETTINGS = {
    "extract.grid": GRID,
    "train": {"head": "product", "epochs": 1},
}


def run(scratch: Path) -> Figures:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    images = math.ceil(1.25 * memory / BYTES_AN_IMAGE)
    cached_workspace(scratch, random_scenes((images, 100, 0)), SETTINGS)
    yield "memory: GB", memory / 1e9
    yield f"cache of {images:,} images: GB", sum(path.stat().st_size for path in (scratch / "cache").rglob("*")) / 1e9
    forget(scratch / "cache")
    yield from timed(scratch, "sgg stats").figures("sgg stats")
    yield from timed(scratch, "sgg train").figures("sgg train, one epoch")
    yield "  images/s", training_rate(scratch)
