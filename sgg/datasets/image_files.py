"""Finding each image's file, and what the files say: which exist, their sizes, and which are one image twice."""

import os
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from sgg.console import progress, say
from sgg.datasets.formats.reader import Format
from sgg.datasets.origin import Origin
from sgg.datasets.splits import TRAIN, UNSPLIT, split_in_name, split_number
from sgg.datasets.summary import Changes
from sgg.errors import UserError
from sgg.files.atomic import replacing
from sgg.files.finding import image_files, match_files
from sgg.files.fingerprints import DIGESTS, checked_arrays, digest, file_digest, stamps
from sgg.files.images import SUFFIXES, read_header
from sgg.structures.box_check import reach_outside
from sgg.structures.scenes import SPLITS, Scenes

_NOMINAL_SIDE = 1024
_HEADERS_AT_ONCE = 256


class ImageSearch:
    def __init__(self, root: Path, format_: Format) -> None:
        self.root = root
        self._format = format_
        self._folders = [folder for folder in format_.image_folders if (root / folder).is_dir()]
        self._tried = np.empty(0, np.bytes_)
        self._stamps = np.empty(0, DIGESTS)
        self._listing: list[str] | None = None
        self.moved = np.empty(0, np.int64)
        """The images that were found under another path than their own."""
        self.unclear: dict[str, list[str]] = {}
        """The files that each ambiguous name may mean."""

    def paths(self, names: np.ndarray) -> Iterator[str]:
        root = f"{self.root}/"  # joining with pathlib takes longer than looking the file up
        return (str(self.root / name) if name[:1] == "/" else root + name for name in map(bytes.decode, names))

    def find(self, names: np.ndarray, splits: np.ndarray) -> np.ndarray:
        """Each image's path under the root, or empty. The whole tree is listed only if the usual folders lack one."""
        found = np.zeros_like(names)
        for folder in self._folders:
            missing = np.flatnonzero(found == b"")
            tried = np.strings.add(f"{folder}/".encode(), names[missing]) if folder else names[missing]
            seen = stamps(self.paths(tried))
            found = found.astype(np.promote_types(found.dtype, tried.dtype))
            found[missing] = np.where(seen == b"", b"", tried)
            self._tried, self._stamps = np.append(self._tried, tried), np.append(self._stamps, seen)
        if not len(missing := np.flatnonzero(found == b"")):
            return found
        self._listing = image_files(self.root)
        lost, taken = ([name.decode() for name in own.tolist()] for own in (names[missing], found))
        matched, self.unclear = match_files(lost, self._listing, taken, self._format.loosen)
        rows = list(zip(lost, splits[missing].tolist(), strict=True))
        claimed = {name: owner for name, owner in rows if name in matched and _folder_split(matched[name]) == owner}
        # A name in two splits has one file, which lies in the folder of one of them.
        self.unclear |= {name: [matched[name]] for name, split in rows if claimed.get(name, split) != split}
        certain = (matched.get(name) if claimed.get(name, split) == split else None for name, split in rows)
        paths = np.array([(own or self._in_split(*row)).encode() for own, row in zip(certain, rows, strict=True)])
        self.moved = missing[paths != b""]
        found = found.astype(np.promote_types(found.dtype, paths.dtype))
        found[missing] = paths
        self._tried = np.append(self._tried, found[self.moved])
        self._stamps = np.append(self._stamps, stamps(self.paths(found[self.moved])))
        return found

    def _in_split(self, name: str, split: int) -> str:
        """A base name that occurs once under the folder of each of several splits means its own split's file."""
        files = self.unclear.get(name, [])[: len(SPLITS) + 1]
        by_split = {_folder_split(file): file for file in files}
        plain = "/" not in name or split_in_name(Path(name).parent)
        return by_split.get(split, "") if plain and 1 < len(files) == len(by_split.keys() - {UNSPLIT}) else ""

    def remember(self, memo: Path, outcome: str) -> None:
        state = digest(outcome, self._folders, self._stamps, self._listing)
        with replacing(memo) as temporary:
            np.savez(temporary, tried=self._tried, listed=self._listing is not None, state=state)

    def unchanged(self, memo: Path, outcome: str) -> bool:
        """Whether the search that led to this outcome would find the very same files now."""
        # A lost memo only costs time.
        with suppress(OSError, ValueError, KeyError):
            saved = checked_arrays(memo)
            listing = image_files(self.root) if saved["listed"] else None
            return str(saved["state"]) == digest(outcome, self._folders, stamps(self.paths(saved["tried"])), listing)
        return False


def _folder_split(file: str) -> int:
    return split_number(split_in_name(Path(" ".join(file.split("/")[:-1]))), file)


def match_images(scenes: Scenes, given: np.ndarray, origin: Origin, search: ImageSearch, changes: Changes) -> Scenes:
    """The scenes under their images' paths, each with a size and with boxes in pixels.

    `given` has the source's own splits. The others were drawn from train, and their photos lie with its photos.
    """
    found = search.find(scenes.names, np.where(np.isin(scenes.splits, given), scenes.splits, TRAIN))
    exists = found != b""
    if not exists.all():
        _handle_missing(scenes, exists, origin, search, changes)
    # Through a list, so that the array's width, which is hashed, does not depend on the folders tried.
    scenes = replace(scenes, names=np.array(np.where(exists, found, scenes.names).tolist(), np.bytes_))
    changes.note_images("Photos found by their name alone", scenes.names, search.moved)
    if origin.workspace.settings.data.partial:
        scenes, exists = scenes.take(np.flatnonzero(exists)), exists[exists]
    scenes = _measure(scenes, np.flatnonzero(exists), origin, search, changes)
    _note_repeats(scenes, np.flatnonzero(exists), search, changes)
    scenes = _estimate_sizes(scenes, origin, changes)
    if to_pixels := origin.format.to_pixels:
        scenes = replace(scenes, boxes=to_pixels(scenes.boxes, scenes.sizes[scenes.box_images]).astype(np.float32))
    return scenes


def _handle_missing(scenes: Scenes, exists: np.ndarray, origin: Origin, search: ImageSearch, changes: Changes) -> None:
    settings = origin.workspace.settings.data
    missing = np.flatnonzero(~exists)
    example = scenes.names[missing[0]].decode()
    problem = f"{len(missing):,} of {len(scenes):,} photos, such as {example}, are not under {search.root}"
    fix = "put them there, or correct data.images" if settings.images else "set data.images to their folder"
    if files := search.unclear.get(example):
        doubt = f"it may be {files[0]} or {files[1]}" if files[1:] else f"{files[0]} may be another image's"
        problem, fix = f"{problem} by a certain path ({doubt})", "write their paths in full in the annotations"
    elif others := [own for own in sorted(SUFFIXES) if (search.root / example).with_suffix(own).is_file()]:
        fix = f"write the suffix that they have, such as {others[0]}, in the annotations"
    elif not search.root.is_dir():
        problem, fix = f"{problem}, which is no folder", "correct data.images"
    if not exists.any() and (settings.images or settings.partial):
        raise UserError(f"{problem}; {fix}")
    if settings.partial:
        changes.note_images("Images without a photo, left out by data.partial", scenes.names, missing)
        return
    fix += ", or set data.partial=true to leave them out" if exists.any() else ""
    # Sizes are estimated only for work with no images at all; among real ones they would pass for real.
    if not scenes.sizes[missing].all() and (exists.any() or not origin.format.sizes_from_files):
        raise UserError(f"{problem}, and the annotations lack their sizes; {fix}")
    say(f"{problem}. To extract features, {fix}.")
    changes.note_images("Images without a photo, kept", scenes.names, missing)


def _measure(scenes: Scenes, images: np.ndarray, origin: Origin, search: ImageSearch, changes: Changes) -> Scenes:
    sizes = np.zeros_like(scenes.sizes)
    turned = np.zeros(len(scenes), bool)
    upright = origin.upright

    def read_headers(batch: np.ndarray) -> int:
        for image, path in zip(batch, map(Path, search.paths(scenes.names[batch])), strict=True):
            try:
                sizes[image], turned[image] = read_header(path, upright)
            except UserError:
                if not scenes.sizes[image].all():
                    raise
        return len(batch)

    batches = np.array_split(images, len(images) // _HEADERS_AT_ONCE + 1)
    with ThreadPoolExecutor(4) as pool, progress("Measuring", len(images), "photos", keep=False) as advance:
        for done in pool.map(read_headers, batches):
            advance(done)

    measured, declared = sizes.all(axis=1), scenes.sizes.all(axis=1)
    disagree = np.flatnonzero(measured & declared & (sizes != scenes.sizes).any(axis=1))
    changes.note_images("Unreadable photos, which `sgg extract` will refuse", scenes.names, images[~measured[images]])
    frame = "upright" if upright else "as stored"
    changes.note_images(f"Photos with an EXIF rotation, taken {frame} (data.exif)", scenes.names, turned.nonzero()[0])
    if origin.format.sizes_from_files:
        changes.note_images("Declared sizes replaced by the photo's", scenes.names, disagree)
    else:
        changes.note_images(
            "Photos not of their declared size, which `sgg extract` will refuse", scenes.names, disagree
        )
        measured &= ~declared
        if origin.workspace.settings.data.exif == "auto":
            _check_frame(replace(scenes, sizes=sizes).take(np.flatnonzero(turned & ~declared)), origin)
    return replace(scenes, sizes=np.where(measured[:, None], sizes, scenes.sizes))


def _check_frame(turned: Scenes, origin: Origin) -> None:
    """With no declared size, only the boxes of rotated images can speak against the upright frame."""
    sizes = turned.sizes[turned.box_images]
    upright, stored = (reach_outside(turned.boxes, own) for own in (sizes, sizes[:, ::-1]))
    if upright.sum() > stored.sum():
        name = turned[turned.box_images[(upright & ~stored).argmax()]].name
        raise UserError(
            f"{origin.source}: the boxes of {name} fit its pixels as stored, not as its EXIF tag turns them; "
            "say which they refer to, with data.exif=ignore or data.exif=apply"
        )


def _estimate_sizes(scenes: Scenes, origin: Origin, changes: Changes) -> Scenes:
    unknown = ~scenes.sizes.all(axis=1)
    if not unknown.any():
        return scenes
    if origin.format.to_pixels:
        estimates, rule = np.full_like(scenes.sizes, _NOMINAL_SIDE), f"{_NOMINAL_SIDE} x {_NOMINAL_SIDE}"
    else:
        estimates, rule = np.ones_like(scenes.sizes), "the extent of their boxes"
        np.maximum.at(estimates, scenes.box_images, np.ceil(scenes.boxes[:, 2:].clip(1, 2**30)).astype(np.int32))
    changes.note_images(f"Images of unknown size, taken as {rule}", scenes.names, np.flatnonzero(unknown))
    return replace(scenes, sizes=np.where(unknown[:, None], estimates, scenes.sizes))


def _note_repeats(scenes: Scenes, images: np.ndarray, search: ImageSearch, changes: Changes) -> None:
    """Images with one name, or with the same bytes. Only images of equal size and length are worth hashing."""
    _, file = np.unique(scenes.names, return_inverse=True)
    lengths = np.fromiter(map(os.path.getsize, search.paths(scenes.names[images])), np.int64)
    _, kind = np.unique(np.column_stack([lengths, scenes.sizes[images]]), axis=0, return_inverse=True)
    by_content: dict[str, int] = {}
    alike = images[_shared(kind.reshape(-1))]
    for image, path in zip(alike, map(Path, search.paths(scenes.names[alike])), strict=True):
        if path.is_file():
            file[image] = by_content.setdefault(file_digest(path), file[image])

    groups = defaultdict(list)
    for image in _shared(file):
        groups[file[image]].append(image)
    for group in groups.values():
        what = "in two splits" if len(set(scenes.splits[group])) > 1 else "twice in one split"
        names = dict.fromkeys(name.decode() for name in scenes.names[group[:2]])
        changes.note(f"Photos that occur {what}, kept", " = ".join(names))


def _shared(groups: np.ndarray) -> np.ndarray:
    """The rows that are not alone in their group."""
    return np.flatnonzero(np.bincount(groups)[groups] > 1)
