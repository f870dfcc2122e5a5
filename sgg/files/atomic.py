"""Writing outputs so that a crash, a full disk or a second command never leaves half of one."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import orjson
from filelock import FileLock, Timeout

from sgg.errors import UserError
from sgg.files.ownership import users_files


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` once the block has written it whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid4().hex[:8]}.{path.name[-50:]}")  # the whole name may be as long as any can
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a failed write does not say which disk is full
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def to_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(to_json(value))


def _predecessor(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.replaced")


def replace_folder(finished: Path, folder: Path, names: Collection[str]) -> None:
    """Put a finished folder in the place of another, whose files with these `names` are deleted only afterwards."""
    if folder.exists():
        _retire(folder, names)  # what a crash left
        folder.rename(_predecessor(folder))
    finished.rename(folder)
    _retire(folder, names)


def _retire(folder: Path, names: Collection[str]) -> None:
    """Delete a folder's predecessor, once the user's files have moved on from it."""
    if (old := _predecessor(folder)).is_symlink():
        old.unlink()
    for file in users_files(old, names):
        if (folder / file).exists():
            raise UserError(f"{old / file} is yours, and {folder / file} has taken its place; move it elsewhere")
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (old / file).rename(folder / file)
    shutil.rmtree(old, ignore_errors=True)


def partial_folder(folder: Path) -> Path:
    """For work in progress on a folder. It is deleted once that is published."""
    return folder.with_name(f".{folder.name}.partial")


@contextmanager
def publishing(folder: Path, names: Collection[str]) -> Iterator[Path]:
    """Yield an empty folder, which becomes `folder` once the block has filled it. The caller is its one writer.

    Files of the earlier folder that match none of `names` are the user's, and stay.
    """
    draft = partial_folder(folder) / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    yield draft
    replace_folder(draft, folder, names)
    shutil.rmtree(draft.parent)


def surviving(folder: Path) -> Path:
    """The folder to read: its predecessor, if a crash came between the two renames of `replace_folder`."""
    old = _predecessor(folder)
    return old if old.exists() and not folder.exists() else folder


@contextmanager
def exclusive(output: Path, wait: bool = False) -> Iterator[None]:
    """Refuse a second writer of one output, or `wait` for the first. A lock ends when its holder dies."""
    output.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(output.with_name(f".{output.name}.lock"))
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise UserError(f"another sgg command is writing {output}; wait for it to finish") from None
    try:
        yield
    finally:
        lock.release()
