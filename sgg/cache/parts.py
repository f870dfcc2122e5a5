"""A part: the features of a few hundred images, written once under a name of its own and never changed."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import numpy as np

from sgg.cache.features import Features
from sgg.cache.location import Location
from sgg.files.fingerprints import DIGESTS, digest

MANIFEST = "manifest.json"

# Reading an image decodes whole chunks, so a chunk is about one image's unions.
_CHUNK_BYTES = 64 * 1024
_SMALL_CHUNK_BYTES = 16 * 1024


@dataclass(frozen=True)
class Part:
    location: Location
    keys: np.ndarray
    """[entries] digests: what each entry was computed from."""
    counts: np.ndarray
    """[entries, arrays]: each entry's rows in each array of `Features`."""
    files: dict[str, str]
    """Each file's digest."""

    @classmethod
    def open(cls, location: Location) -> "Part | None":
        """None without an intact manifest."""
        manifest = (location / MANIFEST).read_checksummed()
        if manifest is None:
            return None
        counts = np.array([manifest["rows"][name] for name in Features._fields], np.uint32).T
        return cls(location, np.array(manifest["keys"], DIGESTS), counts, manifest["files"])

    def is_intact(self) -> bool:
        """Read every byte, and compare it with what was written."""
        return all(digest((self.location / name).read()) == written for name, written in self.files.items())


def write_part(parts: Location, entries: Mapping[str, Features], compressor: str | None = None) -> str:
    """Store the entries, by key, as a new part, and return its name."""
    location = parts / uuid4().hex[:16]
    files = {}
    for name, arrays in zip(Features._fields, zip(*entries.values(), strict=True), strict=True):
        filled = [array for array in arrays if len(array)]
        chunk_bytes = _CHUNK_BYTES if name == "union" else _SMALL_CHUNK_BYTES
        for path, data in (_encode(filled, chunk_bytes, compressor) if filled else {}).items():
            (location / name / path).write(data)
            files[f"{name}/{path}"] = digest(data)
    rows = {name: [len(getattr(entry, name)) for entry in entries.values()] for name in Features._fields}
    (location / MANIFEST).write_checksummed({"keys": list(entries), "rows": rows, "files": files})
    return location.name


def _encode(arrays: list[np.ndarray], chunk_bytes: int, compressor: str | None) -> dict[str, bytes]:
    """The files of a Zarr 3 array with one shard, whose every chunk has a checksum."""
    import zarr
    from zarr import codecs

    compressors: dict[str | None, list[Any]] = {
        None: [],
        "zstd": [codecs.ZstdCodec(level=1)],
        "blosc": [codecs.BloscCodec(cname="lz4")],
        "gzip": [codecs.GzipCodec(level=1)],
    }
    rows = np.concatenate(arrays) if arrays[1:] else arrays[0]  # a crowded image has a part to itself
    chunks = min(len(rows), -(-rows.nbytes // chunk_bytes))
    chunk_rows = -(-len(rows) // chunks)
    files: dict = {}
    array = zarr.create_array(
        zarr.storage.MemoryStore(files),
        shape=rows.shape,
        dtype=rows.dtype,
        chunks=(chunk_rows, rows.shape[1]),
        shards=(-(-len(rows) // chunk_rows) * chunk_rows, rows.shape[1]),
        compressors=[*compressors[compressor], codecs.Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},  # so that a missing chunk always means damage
    )
    array[:] = rows
    return {path: data.to_bytes() for path, data in files.items()}


def mark_suspect(part: Location) -> None:
    """Have the next `sgg extract` read this part in full, as it does any part whose files have changed."""
    with suppress(OSError):  # the cache may be read-only, or out of reach
        if part.files():
            (part / "suspect").write(uuid4().bytes)
