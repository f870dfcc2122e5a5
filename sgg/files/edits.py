"""Outputs that people edit, such as a LaTeX table: an edited one is the user's, and is kept before it is replaced."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import orjson

from sgg.console import say
from sgg.files.atomic import replacing, write_json
from sgg.files.fingerprints import file_digest

WRITTEN = ".written.json"
"""The digests of the outputs in its folder, as sgg last wrote them."""


def keep_aside(path: Path, folder: Path) -> None:
    with replacing(copy := folder / "edited" / f"{file_digest(path)[:8]}-{path.name}") as temporary:
        shutil.copyfile(path, temporary)
    say(f"{path} is not as sgg wrote it, so it is kept as {copy}")


def edited(folder: Path, names: Iterable[str]) -> list[str]:
    """None is known to be, in a folder without digests."""
    try:
        written = orjson.loads((folder / WRITTEN).read_bytes())
    except (OSError, orjson.JSONDecodeError):
        return []
    return [name for name, found in _digests(folder, names).items() if written.get(name) != found]


@contextmanager
def keeping_edits(folder: Path, names: Callable[[], Iterable[str]]) -> Iterator[None]:
    """Around the writing of the files that `names` lists, before it and afterwards."""
    for name in edited(folder, names()):
        keep_aside(folder / name, folder)
    try:
        yield
    finally:
        if found := _digests(folder, names()):
            write_json(folder / WRITTEN, found)


def _digests(folder: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: file_digest(folder / name) for name in names if (folder / name).is_file()}
