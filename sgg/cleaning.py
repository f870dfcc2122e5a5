"""`sgg clean`: the stores, cells and checkpoints that nothing in the workspace refers to."""

import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import orjson
import pandas as pd

from sgg.cache.index import load_index
from sgg.cache.location import Location
from sgg.cache.store import FEATURE_SETTINGS, Store
from sgg.datasets.prepared import load_prepared
from sgg.errors import UserError
from sgg.files.atomic import exclusive, partial_folder
from sgg.files.fingerprints import checked_arrays
from sgg.files.ownership import users_files
from sgg.trainer.runs.contents import CELLS, CHECKPOINTS, PLANNED, is_cell_table, is_plan, run_files
from sgg.trainer.runs.folder import Run, initial_run
from sgg.workspace import Workspace

_STORED = re.compile(rf"store\.json|{Store.SHARED}|parts/.*|\..*")
"""The files of a store. One that holds any other is left alone."""


class Unused(NamedTuple):
    kind: str
    name: str
    bytes: int
    shared: bool = False
    """Whether another workspace may use it, so that it is deleted only by name."""


def clean(workspace: Workspace, names: Collection[str] = (), delete: bool = False) -> pd.DataFrame:
    """A row for each unused thing, or for each of `names`, and what became of it."""
    runs, cache = workspace.folder / "runs", Location.of_cache(workspace)
    cells, indexes = _needed_by_studies(workspace)
    folders = [*runs.glob("*"), *(runs / CELLS / name for name in cells)]
    kept = [Run.open(folder) for folder in folders if Run.exists(folder)]  # a damaged one stops it: what does it use?
    indexes |= {run.info.index_name for run in kept if run.info.index_name}
    found = [*_stores(workspace, cache, indexes), *_cells(runs / CELLS, cells)]
    checkpoints = [path for path in sorted((runs / CHECKPOINTS).glob("*.pt")) if _run_of(path.stem) not in cells]
    found += [Unused("checkpoint", path.stem, path.stat().st_size) for path in checkpoints]
    if unknown := sorted(set(names) - {own.name for own in found}):
        raise UserError(
            f"{unknown[0]} is in use, or is no store, cell or checkpoint; `sgg clean` lists the unused ones"
        )
    lines = []
    for own in (own for own in found if own.name in names or not names):
        state = "kept: another workspace may use it" if own.shared and not names else "unused"
        if delete and state == "unused":
            try:
                _delete(workspace, cache, own)
                state = "deleted"
            except UserError:
                state = "kept: a running command may use it"
        lines.append((own.kind, own.name, own.bytes, state))
    return pd.DataFrame(lines, columns=["kind", "name", "bytes", "state"])


def _needed_by_studies(workspace: Workspace) -> tuple[set[str], set[str]]:
    """The cells of their tables and plans, with that of `train.init`; and the indexes of their plans."""
    cells, indexes, reports = set(), set(), workspace.folder / "reports"
    for path in filter(is_plan, reports.glob(f"**/{PLANNED}")):
        planned = orjson.loads(path.read_bytes())
        cells.update(planned["cells"])
        indexes.update(planned["indexes"])
    for path in filter(is_cell_table, reports.glob("**/cells.csv")):
        cells.update(" ".join(pd.read_csv(path, dtype=str, keep_default_na=False)["run"]).split())
    with suppress(UserError):
        cells.update(run.folder.name for run in filter(None, [initial_run(workspace)]))
    return cells, indexes


def _run_of(checkpoint: str) -> str:
    return checkpoint.rpartition("-")[0]


def _cells(folder: Path, in_use: set[str]) -> Iterator[Unused]:
    for cell in sorted(filter(Run.exists, folder.glob("[!.]*"))):
        if cell.name not in in_use and not users_files(cell, run_files(cell)):
            yield Unused("cell", cell.name, sum(path.stat().st_size for path in cell.rglob("*") if path.is_file()))


def _stores(workspace: Workspace, cache: Location, used: set[str]) -> Iterator[Unused]:
    settings, unfinished = workspace.settings.extract, False
    try:
        used |= {index.name for index in filter(None, [load_index(workspace, load_prepared(workspace))])}
    except UserError:  # `sgg extract` has yet to finish, in a store with these settings
        unfinished = True
    notes = (path for path in (workspace.folder / "data" / "indexes").glob("[!.]*") if not path.suffix)
    by_store, ours = _indexes_by_store(cache), {path.read_text() for path in notes} | used
    elsewhere = not cache.is_within(workspace.folder)
    for store in Store.all_in(cache):
        info, indexes = store.info(), by_store.get(store.location.name, set())
        wanted = unfinished and (info is None or info.settings == settings.model_dump(include=FEATURE_SETTINGS))
        if not (wanted or indexes & used) and all(map(_STORED.fullmatch, files := store.location.files())):
            shared = elsewhere or bool(indexes - ours) or Store.SHARED in files
            yield Unused("store", store.location.name, sum(own["size"] for own in files.values()), shared)


def _indexes_by_store(cache: Location) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for file in (name for name in (cache / "indexes").files() if name.endswith(".npz") and not name.startswith(".")):
        with suppress(KeyError, ValueError):  # a damaged one serves nobody
            store = checked_arrays((cache / "indexes" / file).read() or b"")["store"].item()
            found.setdefault(store, set()).add(file.removesuffix(".npz"))
    return found


def _delete(workspace: Workspace, cache: Location, unused: Unused) -> None:
    runs = workspace.folder / "runs"
    if unused.kind == "store":
        store = cache / "stores" / unused.name
        with exclusive(store.local or workspace.memos / store.name), ExitStack() as stack:
            for lock in runs.glob(".*.lock"):  # a run that is training may read any store
                stack.enter_context(exclusive(runs / lock.stem[1:]))
            for index in _indexes_by_store(cache).get(unused.name, ()):
                (cache / "indexes" / f"{index}.npz").remove()
            store.remove()
    elif unused.kind == "cell":
        with exclusive(cell := runs / CELLS / unused.name):
            # Renamed first, so that an interruption leaves no half of a cell that looks finished.
            shutil.rmtree(partial_folder(cell), ignore_errors=True)
            shutil.rmtree(cell.rename(partial_folder(cell)))
    else:
        name = _run_of(unused.name)
        with exclusive(runs / name), exclusive(runs / CELLS / name):
            (runs / CHECKPOINTS / f"{unused.name}.pt").unlink()
