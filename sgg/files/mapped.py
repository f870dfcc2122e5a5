"""Memory-mapped arrays whose pages do not pile up in the process, where job schedulers count them as its memory."""

import mmap
from pathlib import Path

import numpy as np

_LARGE = 2**24
"""A smaller file keeps its pages, and so is read with no faults."""


def map_array(path: Path) -> np.ndarray:
    """A plain read-only view of an .npy file, because indexing an np.memmap is several times slower."""
    return np.asarray(np.load(path, mmap_mode="r"))


def release(array: np.ndarray) -> None:
    """Leave the pages that were read of a mapped array to the system's file cache. Any other array stays as it is."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        read_only, owner = getattr(owner, "mode", None) == "r", owner.base
    if isinstance(owner, mmap.mmap) and read_only and len(owner) > _LARGE and hasattr(owner, "madvise"):
        owner.madvise(mmap.MADV_DONTNEED)
