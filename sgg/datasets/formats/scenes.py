"""The `scenes` format, which is sgg's own."""

from pathlib import Path

from sgg.datasets.formats.reader import Annotations, Format, main_files, required
from sgg.datasets.summary import SCENES, Changes
from sgg.structures.records import read_records


def _files(source: Path) -> list[Path]:
    return main_files(source, SCENES)


def _read(source: Path, changes: Changes) -> Annotations:
    return Annotations(read_records(required(_files(source), source, SCENES)[0], as_written=True))


FORMAT = Format(_files, _read)
