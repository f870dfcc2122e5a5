"""The `scenes` format, which is sgg's own."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from sgg.datasets.formats.reader import Annotations, Format, main_files, required
from sgg.datasets.splits import is_split
from sgg.datasets.summary import SCENES, Changes
from sgg.errors import UserError
from sgg.structures.records import Record, read_records


def _files(source: Path) -> list[Path]:
    return main_files(source, SCENES)


def _read(source: Path, changes: Changes) -> Annotations:
    return Annotations(_checked(read_records(required(_files(source), source, SCENES)[0], as_written=True)))


def _checked(records: Iterable[tuple[str, Record]]) -> Iterator[tuple[str, Record]]:
    """A split under another key would be ignored, and its test images trained on."""
    for place, record in records:
        for key, value in () if "split" in record else record.items():
            if key != "image" and isinstance(value, str) and is_split(value):
                raise UserError(f'{place}: write "split" for "{key}", or add "split": null if it is none')
        yield place, record


FORMAT = Format(_files, _read)
