"""`sgg inspect`: the dataset, the stores and the runs of a workspace, with their sizes and health."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from rich.filesize import decimal

from sgg.cache.index import DamagedIndexError, Index, load_index
from sgg.cache.location import Location
from sgg.cache.store import Store
from sgg.datasets.prepared import Prepared, load_prepared
from sgg.errors import UserError
from sgg.evaluation.ceiling import recall_ceiling
from sgg.evaluation.results import Results
from sgg.stats.priors import FILE, Priors, load_priors
from sgg.trainer.debias import DEBIAS
from sgg.trainer.runs.contents import CELLS, REMEMBERED, is_cell_table
from sgg.trainer.runs.folder import Run
from sgg.workspace import Workspace

_METRICS = ["R@50", "mR@50"]


@dataclass(frozen=True)
class Inspection:
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """By caption."""
    notes: list[str] = field(default_factory=list)
    """Stages that have yet to run, or to run again."""
    damage: list[str] = field(default_factory=list)


def inspect(workspace: Workspace, verify: bool = False) -> Inspection:
    """Without `verify`, a part is read only if its files have changed since it was last found intact."""
    found, index = Inspection(), None
    try:
        prepared = load_prepared(workspace)
        _dataset(prepared, found)
        index = load_index(workspace, prepared)
        if "detected" in workspace.settings.extract.boxes and (detected := load_index(workspace, prepared, "detected")):
            class_of = detected.info.shape.by_name(prepared.scenes.vocabulary)
            with suppress(UserError):  # `sgg stats` also matches classes by their meaning
                class_of = load_priors(workspace, prepared, index).detector_classes(detected.info.shape)
            ceiling = pd.DataFrame(
                recall_ceiling(prepared.scenes, detected, class_of).items(), columns=["limit", "percent"]
            )
            found.tables["The most SGDet recall that the cached detections allow, on the val split"] = ceiling
        load_priors(workspace, prepared, index)
    except DamagedIndexError as error:
        found.damage.append(str(error))
    except UserError as error:
        found.notes.append(str(error))
    _stores(workspace, index, verify, found)
    _runs(workspace, found)
    _cells(workspace, found)
    if (priors := workspace.folder / "priors" / FILE).exists():
        try:
            Priors.load(priors)
        except UserError as error:
            found.damage.append(str(error))
    return replace(found, notes=[note for note in found.notes if note not in found.damage])


def _dataset(prepared: Prepared, found: Inspection) -> None:
    scenes, summary = prepared.scenes, prepared.summary
    splits = [{"split": split, **counts.model_dump()} for split, counts in summary.splits.items()]
    found.tables[f"The dataset: {summary.classes:,} classes, {summary.predicates:,} predicates"] = pd.DataFrame(splits)
    counts = scenes.predicate_counts(scenes.images("train"))[1:]
    table = pd.DataFrame({"predicate": scenes.vocabulary.predicates[1:], "relations": counts})
    table = table.sort_values("relations", ascending=False, kind="stable")
    table.insert(0, "rank", np.arange(1, len(table) + 1))
    table["cumulative %"] = 100 * table["relations"].cumsum() / max(1, int(counts.sum()))
    table[""] = ["█" * round(30 * count / max(1, counts.max())) for count in table["relations"]]
    ends = table if len(table) <= 15 else pd.concat([table.head(10), table.tail(5)])
    found.tables["The long tail of the train split"] = ends


def _stores(workspace: Workspace, index: Index | None, verify: bool, found: Inspection) -> None:
    rows, cache = [], Location.of_cache(workspace)
    for store in Store.all_in(cache):
        info, scan = store.info(), store.scan(workspace.memos, verify=verify)
        in_use = index is not None and index.store == store
        lost = set(index.parts.tolist()) - {part.location.name for part in scan.parts} if index and in_use else set()
        damaged = sorted(lost | {part.name for part in scan.damaged})
        found.damage.extend(f"The part {store.parts / name} is damaged; `sgg extract` repairs it" for name in damaged)
        if info is None and scan.parts:
            found.damage.append(f"{store.location}/store.json is damaged; `sgg extract` repairs it")
        rows.append(
            {
                "store": store.location.name + " *" * in_use,
                "features": info
                and f"{info.shape.grid} x {info.shape.grid} x {info.shape.channels}, {info.settings['dtype']}",
                "computed in": info and info.precision,
                "entries": sum(len(part.keys) for part in scan.parts),
                "parts": len(scan.parts),
                "size": decimal(scan.size),
                "health": f"{len(damaged)} damaged" if damaged else "verified" if verify else "intact",
            }
        )
    if rows:
        found.tables[f"The stores in {cache}; * is that of these settings"] = pd.DataFrame(rows)


def _runs(workspace: Workspace, found: Inspection) -> None:
    rows = []
    for folder in sorted(filter(Run.exists, (workspace.folder / "runs").glob("[!.]*"))):
        try:
            run = Run.open(folder)
            run.weights()
            run.statistics()
            run.sources(workspace.folder)
            model = run.info.train.description
            row: dict[str, Any] = {
                "run": folder.name,
                "task": run.info.train.task,
                "model": model,
                "features": run.info.features,
            }
            row |= {"classes": len(run.priors.vocabulary.classes) - 1, "parameters": run.info.parameters}
            rows.append(row | _metrics(run))
        except UserError as error:
            found.damage.append(str(error))
    if rows:
        found.tables["The runs, with their recall on the val split"] = pd.DataFrame(rows)


def _metrics(run: Run) -> dict[str, Any]:
    """Those of `sgg eval`, or else of training's own validation where nothing acts at test time."""
    with suppress(UserError, KeyError):
        results = Results.load(run.folder / "metrics" / "val.npz")
        if results.weights in (run.info.weights, None):
            return {key: results.metric(key) for key in _METRICS}
    switched = any(name not in DEBIAS or DEBIAS[name].test_time for name in run.info.train.debias)
    if switched or not (path := run.folder / "curves.csv").exists():
        return dict.fromkeys(_METRICS, np.nan)
    return dict(pd.read_csv(path).iloc[run.info.best_epoch - 1].reindex(_METRICS))


def _cells(workspace: Workspace, found: Inspection) -> None:
    for study in sorted((workspace.folder / "reports").glob(f"*/{REMEMBERED}")):
        if is_cell_table(path := study.with_name("cells.csv")):
            cells = pd.read_csv(path, dtype={"row": str, "run": str}, keep_default_na=False, na_values=[""])
            cells = cells[cells["tau"].isna()].reindex(columns=["row", "seed", *_METRICS, "run"])
            folders = cells["run"].map(lambda names: [workspace.folder / "runs" / CELLS / own for own in names.split()])
            cells["kept"] = folders.map(lambda own: "yes" if all(map(Run.exists, own)) else "no")
            table = study.with_name("results.csv")
            split = f" ({pd.read_csv(table)['split'][0]})" if table.exists() else ""
            found.tables[f"The cells of {study.parent.name} in runs/{CELLS}, with their recall{split}"] = cells
