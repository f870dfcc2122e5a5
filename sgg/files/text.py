"""Reading a text file of any size a line at a time, with a limit on the line."""

import codecs
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sgg.errors import MAX_LINE_BYTES, UserError


def numbered_lines(path: Path, entry: str) -> Iterator[tuple[int, bytes]]:
    """The lines that hold anything, stripped, each with its number. `entry` is what a line should hold."""
    with path.open("rb") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), 1):
            if len(line) > MAX_LINE_BYTES:
                limit = f"the limit of {MAX_LINE_BYTES:,} bytes"
                raise UserError(f"{path}, line {number} is longer than {limit}; write {entry} a line")
            if line := line.removeprefix(codecs.BOM_UTF8).strip():
                yield number, line
