"""Reading images' features in any order, with many requests in flight."""

from collections.abc import Collection
from typing import Any

import numpy as np
import tensorstore

from sgg.cache.features import NO_ROWS, Features
from sgg.cache.index import Index
from sgg.cache.parts import mark_suspect
from sgg.errors import UserError

_UNREACHABLE = ("permission denied", "unauthenticated", "unavailable", "aborted", "deadline exceeded")
"""tensorstore's statuses that say nothing about the part itself."""


class Reader:
    def __init__(self, index: Index) -> None:
        self.index = index
        self._context = tensorstore.Context()
        self._arrays: dict[tuple[int, str], Any] = {}
        shape = index.info.shape
        scale = 4 // np.dtype(index.info.settings["dtype"]).itemsize
        widths = shape.roi + scale, shape.union + scale, 3, shape.logits, 5, 4 * shape.logits
        self._widths = dict(zip(Features._fields, widths, strict=True))
        # One type for every read, whichever parts it meets.
        crowded = index.counts[:, Features._fields.index("union")].max(initial=0) > 2**16
        self._pair_type = np.dtype(np.uint32 if crowded else np.uint16)

    def counts(self, images: np.ndarray, name: str) -> np.ndarray:
        """Each image's rows in one array."""
        return self.index.counts[images, Features._fields.index(name)].astype(np.int64)

    def sizes(self, images: np.ndarray, names: Collection[str]) -> np.ndarray:
        """Each image's bytes in these arrays."""
        value = np.dtype(self.index.info.settings["dtype"]).itemsize
        widths = [
            self._widths[name] * size * (name in names)
            for name, size in zip(self._widths, (value, value, self._pair_type.itemsize, 4, 4, 4), strict=True)
        ]
        return self.index.counts[images] @ np.array(widths, np.int64)

    def read(self, images: np.ndarray, names: Collection[str] = Features._fields) -> Features:
        """The images' rows, one image after the other. Row numbers in `pairs` count within each image."""
        parts = self.index.part_of[images].tolist()
        starts, counts = self.index.starts[images].T.tolist(), self.index.counts[images].T.tolist()
        requests: dict[str, list[tuple[int, Any]]] = {name: [] for name in Features._fields}
        for column, name in enumerate(Features._fields):
            for part, start, count in zip(parts, starts[column], counts[column], strict=True):
                if count and name in names:
                    requests[name].append((part, self._request(part, name, slice(start, start + count))))
        rows = ([self._result(*request) for request in pending] for pending in requests.values())
        found = Features(*(np.concatenate(arrays) if arrays else NO_ROWS for arrays in rows))
        return found._replace(pairs=found.pairs.astype(self._pair_type, copy=False)) if len(found.pairs) else found

    def take(self, name: str, images: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """One row of an array for each of these images. Only their chunks are read."""
        parts, wanted = self.index.part_of[images], self.index.starts[images, Features._fields.index(name)] + rows
        requests = [(part, self._request(part, name, wanted[parts == part])) for part in np.unique(parts).tolist()]
        by_part = np.concatenate([self._result(*request) for request in requests])
        return by_part[parts.argsort(kind="stable").argsort()]

    def _request(self, part: int, name: str, rows: slice | np.ndarray) -> Any:
        try:
            return self._array(part, name)[rows].read()
        except (ValueError, IndexError, OSError) as error:
            raise self._failure(part, error) from error

    def _result(self, part: int, request: Any) -> np.ndarray:
        try:
            return request.result()
        except (ValueError, IndexError, OSError) as error:
            raise self._failure(part, error) from error

    def _failure(self, part: int, error: Exception) -> UserError:
        location = self.index.store.parts / self.index.parts[part]
        cause = str(error).partition(":")[0].lower().replace("_", " ")
        if cause in _UNREACHABLE:
            return UserError(f"the part {location} is out of reach ({cause}); check your access to it")
        mark_suspect(location)
        return UserError(f"the part {location} cannot be read ({cause}); `sgg extract` repairs it")

    def _array(self, part: int, name: str) -> Any:
        if (part, name) not in self._arrays:
            spec = {
                "driver": "zarr3",
                "kvstore": (self.index.store.parts / self.index.parts[part] / name).kvstore,
                "fill_missing_data_reads": False,  # a lost shard would otherwise read as zeros
            }
            array = tensorstore.open(spec, read=True, context=self._context).result()
            if array.shape[1] != self._widths[name]:
                raise ValueError("wrong width")
            self._arrays[part, name] = array
        return self._arrays[part, name]
