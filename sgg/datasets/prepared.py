"""The prepared dataset under `data/`: storing it whole, and loading it only while it is intact and current."""

import shutil
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import orjson

from sgg.console import progress
from sgg.datasets.origin import Origin
from sgg.datasets.summary import ARRAYS, OUTPUTS, SCENES, SUMMARY, VOCABULARY, Changes, Counts, Summary, read_summary
from sgg.errors import UserError
from sgg.files.atomic import exclusive, replace_folder, replacing, write_json
from sgg.files.edits import keep_aside
from sgg.files.fingerprints import file_digest
from sgg.files.ownership import claim_folder
from sgg.structures.records import Record, to_record, write_records
from sgg.structures.scenes import SPLITS, Scenes, Vocabulary
from sgg.workspace import Workspace

_ARRAY_FILES = [f"{field.name}.npy" for field in fields(Scenes)]


@dataclass(frozen=True)
class Prepared:
    scenes: Scenes
    """With memory-mapped, read-only arrays."""
    digest: str
    image_folder: Path
    """The folder that `Scenes.names` are relative to. It need not exist."""
    upright: bool
    """Whether boxes refer to the images after their EXIF rotation."""
    summary: Summary


class DataFolder:
    """Four outputs cannot be renamed at once, and the folder may hold the user's files too. So they are written
    aside, take effect together when that draft is renamed to `.next`, and are then moved into place one by one.
    """

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.path = origin.workspace.folder / "data"
        self._draft, self._next = self.path / ".draft", self.path / ".next"

    def file(self, name: str) -> Path:
        return self._next / name if (self._next / name).exists() else self.path / name

    def settle(self) -> None:
        """Finish or discard what an interrupted writer left. The caller holds the lock."""
        shutil.rmtree(self._draft, ignore_errors=True)
        if self._next.exists():
            for name in OUTPUTS:
                if (self._next / name).is_dir():
                    replace_folder(self._next / name, self.path / name, _ARRAY_FILES)
                elif (self._next / name).exists():
                    (self._next / name).replace(self.path / name)
            shutil.rmtree(self._next)

    def claim(self) -> None:
        """In a folder that was never prepared, a file with an output's name is the user's."""
        claim_folder(
            self.path,
            (SCENES, VOCABULARY, SUMMARY, *(f"{ARRAYS}/{name}" for name in _ARRAY_FILES)),
            lambda _: self.summary() or (self.file(ARRAYS) / "box_offsets.npy").exists(),
            "move that elsewhere",
        )

    def _keep_edited(self, new: Summary) -> None:
        """An output that the user has changed or overwritten is no longer sgg's to lose."""
        known = [summary.outputs for summary in (self.summary(), new) if summary]
        for path in filter(Path.is_file, (self.path / SCENES, self.path / VOCABULARY)):
            if file_digest(path) not in [outputs[path.name] for outputs in known]:
                keep_aside(path, self.path)
        if self.summary() is None and (self.path / SUMMARY).is_file():
            keep_aside(self.path / SUMMARY, self.path)

    def write(self, scenes: Scenes, read: Counts, changes: Changes, sources: dict[str, str] | None) -> Summary:
        """The caller holds the lock."""
        self.settle()
        try:
            summary = Summary(
                read=read,
                splits={split: Counts.of(scenes, scenes.images(split)) for split in SPLITS},
                classes=len(scenes.vocabulary.classes) - 1,
                predicates=len(scenes.vocabulary.predicates) - 1,
                changes=changes.kinds,
                val_from_train=scenes.val_from_train,
                digest=scenes.digest,
                settings=self.origin.settings(),
                source_is_file=self.origin.source.is_file(),
                sources=sources,
                outputs=_write_files(self._draft, scenes),
            )
            summary.write(self._draft / SUMMARY)
            self._keep_edited(summary)
            self._draft.rename(self._next)
        finally:
            self.settle()
        return summary

    def summary(self) -> Summary | None:
        return read_summary(self.file(SUMMARY))

    def problem(self, summary: Summary) -> str | None:
        """Why the outputs cannot be used, if so."""
        settings = self.origin.settings()
        for key in settings | summary.settings:
            if summary.settings.get(key) != settings.get(key):
                return (
                    f"data.{key} has changed since the data was prepared "
                    "(a value given to `sgg prepare` with -S must be given again, or put in params.yaml)"
                )
        if summary.sources is not None:
            for name, found in self.origin.file_digests().items():
                if summary.sources.get(name) != found:
                    return f"the source file {name} has changed since the data was prepared"
        for name, expected in summary.outputs.items():
            if not self.file(name).is_file():
                return f"{self.path / name} is missing"
            if file_digest(self.file(name)) != expected:
                return f"{self.path / name} is damaged or was edited (corrections belong in the source)"
        return None


def _write_files(folder: Path, scenes: Scenes) -> dict[str, str]:
    """Everything but the summary. Returns each file's digest."""
    with progress("Writing", len(scenes), keep=False) as advance:

        def record(image: int) -> Record:
            advance(1)
            return to_record(scenes[image], scenes.vocabulary, SPLITS[scenes.splits[image]])

        write_records(folder / SCENES, map(record, range(len(scenes))))
    write_json(folder / VOCABULARY, scenes.vocabulary.to_json())
    arrays = {f"{ARRAYS}/{name}.npy": values for name, values in scenes.arrays.items()}
    for name, values in arrays.items():
        with replacing(folder / name) as temporary:
            np.save(temporary, np.ascontiguousarray(values))
    return {name: file_digest(folder / name) for name in (SCENES, VOCABULARY, *arrays)}


def save_prepared(workspace: Workspace, scenes: Scenes) -> Summary:
    """Store scenes that were made in memory as the workspace's dataset, exactly as they are."""
    folder = DataFolder(Origin(workspace))
    with exclusive(folder.path / SCENES):
        return folder.write(scenes, Counts.of(scenes), Changes(), sources=None)


def load_prepared(workspace: Workspace) -> Prepared:
    """Needs neither the source nor the images."""
    folder = DataFolder(Origin(workspace))
    summary, fix = folder.summary(), f"run `{workspace.command('prepare', 'data.')}`"
    if summary is None:
        raise UserError(f"{folder.path / SUMMARY} is missing or damaged; {fix}")
    if problem := folder.problem(summary):
        raise UserError(f"{problem}; {fix}")
    vocabulary = Vocabulary.from_json(orjson.loads(folder.file(VOCABULARY).read_bytes()))
    files = [folder.file(name) for name in summary.outputs if name.startswith(ARRAYS)]
    # Plain views, because indexing an np.memmap is several times slower.
    arrays = {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in files}
    scenes = Scenes(vocabulary, **arrays, val_from_train=summary.val_from_train)
    if folder.summary() != summary:
        raise UserError(f"{folder.path} changed while it was read; wait for `sgg prepare` to finish")
    origin = folder.origin
    return Prepared(scenes, summary.digest, origin.image_folder(summary.source_is_file), origin.upright, summary)
