"""Hashes of values and files, by which every stage notices that its input has changed."""

import hashlib
import io
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import orjson
import xxhash

from sgg.console import progress
from sgg.files.atomic import replacing

DIGESTS = np.dtype("S32")
"""An array of digests: 128 bits each, as hexadecimal text."""

_FILES_AT_ONCE = 256


def digest(*values: object) -> str:
    """Hash bytes, arrays and anything that JSON holds. The order of a mapping's keys does not matter."""
    state = xxhash.xxh3_128()
    for value in values:
        if isinstance(value, np.ndarray):
            data = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
        else:
            data = memoryview(value if isinstance(value, bytes) else orjson.dumps(value, option=orjson.OPT_SORT_KEYS))
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()


def with_checksum(values: dict[str, Any]) -> dict[str, Any]:
    """With a checksum of their own, for a JSON file."""
    return {**values, "checksum": digest(values)}


def read_checksummed(data: bytes) -> dict[str, Any] | None:
    """The values of such a file; None if it is damaged or was edited."""
    try:
        values = orjson.loads(data)
    except orjson.JSONDecodeError:
        return None
    return values if isinstance(values, dict) and values.pop("checksum", None) == digest(values) else None


def file_digest(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def checked_arrays(source: Path | bytes) -> dict[str, np.ndarray]:
    """The arrays of an .npz file, or a ValueError. `np.load` alone would parse each before it checks its checksum."""
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        try:
            if damaged := ZipFile(file).testzip():
                raise ValueError(damaged)
        except Exception as error:  # a flipped bit can ask for a password or any decompressor, each with its own error
            raise ValueError(error) from error
        return dict(np.lib.npyio.NpzFile(file))


def stamps(paths: Iterable[str | Path]) -> np.ndarray:
    """A digest of each file's name, size and times, without reading it; empty for a missing file."""

    def stamp(path: str | Path) -> str:
        try:
            status = os.stat(path)  # noqa: PTH116 (pathlib doubles the time for a folder of images)
        except (FileNotFoundError, NotADirectoryError):
            return ""
        return xxhash.xxh3_128_hexdigest(
            b"%b %d %d %d" % (os.fsencode(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        )

    return np.fromiter(map(stamp, paths), DIGESTS)


def find(wanted: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The position in `known` of each wanted value, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    order = np.argsort(known, kind="stable")
    position = order[np.searchsorted(known, wanted, sorter=order).clip(max=len(known) - 1)]
    return np.where(known[position] == wanted, position, -1)


def file_digests(paths: Sequence[str | Path], memo: Path) -> np.ndarray:
    """Each file's digest, empty for a missing file. Only those whose stamp is not in the memo are read."""
    current = stamps(paths)
    known = remembered = np.empty(0, DIGESTS)
    with suppress(OSError, KeyError, ValueError):  # a lost memo only costs time
        saved = checked_arrays(memo)
        known, remembered = saved["stamps"], saved["digests"]
    position = find(current, known)
    digests = np.zeros(len(current), DIGESTS)
    digests[position >= 0] = remembered[position[position >= 0]]
    unread = np.flatnonzero((position < 0) & (current != b""))
    if len(unread):
        with ThreadPoolExecutor(8) as pool, progress("Hashing", len(unread), "files", keep=False) as advance:
            for rows in np.array_split(unread, -(-len(unread) // _FILES_AT_ONCE)):
                digests[rows] = list(pool.map(file_digest, [paths[row] for row in rows.tolist()]))
                advance(len(rows))
        with suppress(OSError), replacing(memo) as temporary:
            np.savez(temporary, stamps=current[current != b""], digests=digests[current != b""])
    return digests
