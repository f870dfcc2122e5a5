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


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` once the block has written it whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid4().hex[:8]}.{path.name}")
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


def replace_folder(finished: Path, folder: Path) -> None:
    """Put a finished folder in the place of another, which is deleted only afterwards."""
    old = _predecessor(folder)
    if folder.exists():
        shutil.rmtree(old, ignore_errors=True)
        folder.rename(old)
    finished.rename(folder)
    shutil.rmtree(old, ignore_errors=True)


def refuse_foreign(folder: Path, own: Collection[str], command: str) -> None:
    """Before a folder is replaced: it must hold nothing that the command did not put there."""
    if foreign := sorted(path for path in folder.glob("[!.]*") if path.name not in own):
        raise UserError(f"`sgg {command}` replaces {folder}, and would lose {foreign[0].name}; move that elsewhere")


def partial_folder(folder: Path) -> Path:
    """For work in progress on a folder. It is deleted once that is published."""
    return folder.with_name(f".{folder.name}.partial")


@contextmanager
def publishing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, which becomes `folder` once the block has filled it. The caller is its one writer."""
    draft = partial_folder(folder) / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    yield draft
    replace_folder(draft, folder)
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
