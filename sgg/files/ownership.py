"""The rule for every output: sgg replaces or deletes only what it wrote.

An output is known by its content, so that it is still known after DVC or a user has copied or restored it. A command
claims its outputs before it starts work, and writes them through `replacing` or `publishing`. `edits.py` keeps those
that a user has changed.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from sgg.errors import UserError

UNFINISHED = "unfinished"
"""The subfolder for the output of a command that failed in part, where it would replace a fuller one."""


def claim(path: Path, wrote: Callable[[Path], object], fix: str) -> None:
    """Refuse to replace anything but an empty file, or one that `wrote` knows as sgg's own."""
    if path.exists() and not (path.is_file() and (not path.stat().st_size or wrote(path))):
        raise UserError(f"sgg would replace {path}, which it did not write; {fix}")


def claim_folder(folder: Path, names: Collection[str], wrote: Callable[[Path], object], fix: str) -> None:
    """Files with these `names` are sgg's only if `wrote` knows the folder. All others are the user's, and stay."""
    if folder.is_file():
        raise UserError(f"sgg would replace {folder}, which it did not write; {fix}")
    if folder.exists() and not wrote(folder):
        for path in sorted(path for name in names for path in folder.glob(name)):
            claim(path, lambda _: False, fix)


def users_files(folder: Path, names: Collection[str]) -> list[Path]:
    """Within a folder that sgg wrote, the files that match none of its `names`, such as metrics/*.json."""
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return [file for file in files if not any(fnmatchcase(file.as_posix(), name) for name in names)]


def begins_with(path: Path, start: str) -> bool:
    """For a table that is known by its first columns."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(start)) == start.encode()
    return False
