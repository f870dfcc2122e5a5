"""Finding each image's photo, and remembering the search so that a later one can be skipped."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np

from sgg.datasets.reader import Format
from sgg.files.atomic import replacing
from sgg.files.fingerprints import DIGESTS, checked_arrays, digest, stamps


class PhotoSearch:
    def __init__(self, root: Path, format_: Format) -> None:
        self.root = root
        self._format = format_
        self._folders = [folder for folder in format_.photo_folders if (root / folder).is_dir()]
        self._tried = np.empty(0, np.bytes_)
        self._stamps = np.empty(0, DIGESTS)

    @property
    def where(self) -> str:
        others = ", ".join(filter(None, self._format.photo_folders))
        return f"{self.root} or its folders {others}" if others else str(self.root)

    def paths(self, names: np.ndarray) -> Iterator[str]:
        root = f"{self.root}/"  # joining with pathlib takes longer than looking the file up
        return (str(self.root / name) if name[:1] == "/" else root + name for name in map(bytes.decode, names))

    def find(self, names: np.ndarray) -> np.ndarray:
        """Each photo's path under the root, or empty."""
        found = np.zeros_like(names)
        for suffix in dict.fromkeys([None, self._format.other_suffix]):
            for folder in self._folders:
                missing = np.flatnonzero(found == b"")
                wanted = names[missing]
                if suffix:
                    stems = [str(PurePosixPath(name.decode()).with_suffix("")) for name in wanted.tolist()]
                    wanted = np.array([f"{stem}{suffix}".encode() for stem in stems], np.bytes_)
                tried = np.strings.add(f"{folder}/".encode(), wanted) if folder else wanted
                seen = stamps(self.paths(tried))
                found = found.astype(np.promote_types(found.dtype, tried.dtype))
                found[missing] = np.where(seen == b"", b"", tried)
                self._tried, self._stamps = np.append(self._tried, tried), np.append(self._stamps, seen)
        return found

    def remember(self, memo: Path, outcome: str) -> None:
        with replacing(memo) as temporary:
            np.savez(temporary, tried=self._tried, state=digest(outcome, self._folders, self._stamps))

    def unchanged(self, memo: Path, outcome: str) -> bool:
        """Whether the search that led to this outcome would find the very same files now."""
        # A lost memo only costs time.
        with suppress(OSError, ValueError, KeyError):
            saved = checked_arrays(memo)
            return str(saved["state"]) == digest(outcome, self._folders, stamps(self.paths(saved["tried"])))
        return False
