"""`sgg prepare`: from any format's files to the workspace's dataset."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from sgg.console import progress, say
from sgg.datasets import pruning, repairs
from sgg.datasets.demo.scenes import generate
from sgg.datasets.image_files import ImageSearch, match_images
from sgg.datasets.origin import Origin
from sgg.datasets.prepared import DataFolder
from sgg.datasets.scenes_file import to_scenes
from sgg.datasets.splits import draw_splits
from sgg.datasets.summary import OUTPUTS, SCENES, Changes, Counts, Summary
from sgg.errors import UserError
from sgg.files.atomic import exclusive
from sgg.structures.box_check import check_scenes
from sgg.structures.records import Record
from sgg.structures.scenes import Scenes, check_limits
from sgg.workspace import Workspace

_MEMO = ".photos.npz"


def prepare(workspace: Workspace) -> Summary:
    """Write `data/`, unless it already holds what the settings, the source and the images give."""
    origin, settings = Origin(workspace), workspace.settings.data
    _check_source(origin)
    with exclusive(workspace.folder / "data" / SCENES):
        if settings.format == "demo":
            origin = replace(origin, generated=generate(origin.source, settings.demo_images, settings.demo_seed))
        folder = DataFolder(origin)
        folder.settle()
        folder.claim()
        sources = origin.file_digests()
        search = ImageSearch(origin.image_folder(origin.source.is_file()), origin.format)
        summary = folder.summary()
        # The copy that `dvc exp run` works in has no memo, but the workspace's own may vouch for the same outputs.
        memo = workspace.home / "data" / _MEMO
        current = summary and summary.sources == sources and not folder.problem(summary)
        if summary and current and search.unchanged(memo, summary.checksum):
            return summary

        changes = Changes()
        summary = folder.write(*_read_and_clean(origin, search, changes), changes, sources)
        search.remember(folder.path / _MEMO, summary.checksum)
        return summary


def _check_source(origin: Origin) -> None:
    workspace = origin.workspace
    settings = workspace.settings.data
    if settings.format == "demo":
        if settings.source or settings.images:
            raise UserError("data.source and data.images have no effect on the demo; set data.format to your format")
        return
    if not settings.source:
        raise UserError(f"data.format={settings.format} needs data.source, the annotations' file or folder")
    if not origin.source.exists():
        raise UserError(f"data.source: there is no {origin.source}")
    outputs = [(root / "data").resolve() / name for root in (workspace.folder, workspace.home) for name in OUTPUTS]
    for path in (*origin.files(), origin.image_folder(origin.source.is_file())):
        if any(path.resolve().is_relative_to(output) for output in outputs):
            raise UserError(f"{path} is an output of `sgg prepare` and would be replaced; move your data elsewhere")


def _read(origin: Origin, changes: Changes) -> Scenes:
    annotations = origin.format.read(origin.generated or origin.source, changes)
    scenes = to_scenes(_counted(annotations.records), changes, annotations.classes, annotations.predicates)
    if not len(scenes):
        raise UserError(f"{origin.source} holds no images; check data.source and data.format")
    return replace(scenes, val_from_train=annotations.val_from_train)


def _counted(records: Iterable[tuple[str, Record]]) -> Iterator[tuple[str, Record]]:
    with progress("Reading", None, keep=False) as advance:
        for record in records:
            yield record
            advance(1)


def _read_and_clean(origin: Origin, search: ImageSearch, changes: Changes) -> tuple[Scenes, Counts]:
    """With the counts of what was read."""
    read = Counts.of(scenes := _read(origin, changes))
    settings, format_ = origin.workspace.settings.data, origin.format
    # Splits and the vocabulary come first, so that they do not depend on which images exist, or where.
    given, scenes = np.unique(scenes.splits), draw_splits(scenes, settings, changes)
    scenes = pruning.exclude_predicates(scenes, settings.exclude_predicates, changes)
    scenes = pruning.keep_top_classes(scenes, settings.top_classes or format_.top_classes, changes)
    scenes = pruning.keep_top_predicates(scenes, settings.top_predicates or format_.top_predicates, changes)
    scenes = pruning.leave_out_crowded(scenes, settings.max_boxes, changes)
    check_limits(scenes, origin.source)  # before the images, which take long
    scenes = match_images(scenes, given, origin, search, changes)
    try:
        if settings.check_boxes:
            check_scenes(scenes, origin.source, format_.layout)
    except UserError as error:
        raise UserError(f"{error}; if they are right, set data.check_boxes=false") from None
    scenes = repairs.clip_boxes(scenes, changes)
    scenes = repairs.add_twins(scenes, changes)
    scenes = pruning.leave_out_crowded(scenes, settings.max_boxes, changes)
    check_limits(scenes, origin.source)
    unrelated = np.flatnonzero(scenes.relation_counts == 0)
    changes.note_images("Images without relations, kept", scenes.names, unrelated)
    if len(unrelated) == len(scenes):
        say('No image has "relations", so this data can fit a detector, but no relation model')
    return scenes, read
