"""`sgg ablate`: run a study's missing cells, seed by seed, and write its report."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from sgg.console import progress, say
from sgg.errors import UserError
from sgg.files.atomic import exclusive, replacing
from sgg.runtime.cluster import connect
from sgg.runtime.user_code import Source, name_classes
from sgg.settings.overrides import to_yaml
from sgg.settings.sections import Protocol
from sgg.structures.scenes import Split
from sgg.studies.cells import Cell, RunTask, run_cells
from sgg.studies.findings import Findings
from sgg.studies.lookup import REMEMBERED, find_study
from sgg.studies.plan import Plan, make_plan
from sgg.studies.report import write_report
from sgg.trainer.runs.folder import CELLS, Run, run_folder
from sgg.trainer.runs.restore import trusted_sources
from sgg.workspace import Workspace


@dataclass(frozen=True)
class Outcome:
    table: pd.DataFrame
    """The numbers of `results.csv`."""
    display: pd.DataFrame
    """Its metrics as text."""
    caption: str
    verdict: str
    report: Path
    failures: list[str]


def ablate(
    workspace: Workspace,
    study: str | Path,
    grid: Mapping[str, list[Any]] | None = None,
    seeds: int | None = None,
    split: Split = "val",
    protocol: Protocol | None = None,
) -> Outcome:
    """A failed cell is reported and the rest go on. On the test split, cells are scored but never trained."""
    workspace, grid = _naming_classes(workspace, grid)
    name, found = find_study(workspace, study, grid, seeds, protocol, as_it_ran=split == "test")
    plan = make_plan(_with_code_as_it_ran(workspace, name) if split == "test" else workspace, name, found)
    cells = plan.cells if split != "test" else [cell for cell in plan.cells if Run.exists(cell.folder)]
    if not cells:
        raise UserError(f"no cell of {plan.name} is finished; run it without --split test first")
    runs: dict[Path, list[Cell]] = {}
    for cell in cells:
        if cell.results(split, plan.study.protocol) is None:
            runs.setdefault(cell.folder, []).append(cell)

    with exclusive(plan.folder):
        with replacing(plan.folder / REMEMBERED) as temporary:
            temporary.write_text(to_yaml(plan.study.model_dump()), encoding="utf-8")
        failures = _run(plan, runs, split) if runs else []
        findings = Findings(plan, split, failures)
        report = write_report(findings, pictures=True)
    if report.parent != plan.folder:
        failures.append(f"some cells are missing, so {plan.folder} keeps its earlier, fuller table")
    return Outcome(findings.table, findings.narrow, findings.caption, findings.verdict, report, failures)


def _naming_classes(workspace: Workspace, grid: Any) -> tuple[Workspace, Any]:
    sources = dict(workspace.sources)
    grid = name_classes(grid, workspace.folder, sources)
    return replace(workspace, sources=sources), grid


def _with_code_as_it_ran(workspace: Workspace, name: str) -> Workspace:
    """The user's classes as the runs of the study's last report keep them, so that later edits cost it no cell."""
    table = workspace.folder / "reports" / name / "cells.csv"
    pinned: dict[str, Source] = {}
    for folder in pd.read_csv(table, dtype=str)["run"].unique() if table.exists() else ():
        with suppress(UserError):
            run = Run.open(run_folder(workspace, f"{CELLS}/{folder}"))
            if run.info.sources.keys() - pinned.keys():
                pinned |= trusted_sources(run, run.info.sources, workspace.source)
    return replace(workspace, sources={**workspace.sources, **pinned})


def _run(plan: Plan, runs: dict[Path, list[Cell]], split: Split) -> list[str]:
    tasks = [RunTask.of(cells, split, plan.study.protocol) for cells in runs.values()]
    failures: list[str] = []
    with connect(plan.workspace.settings, gpus=True) as cluster, progress(plan.name, len(runs), "runs") as advance:
        for folder, failure in cluster.map_on_devices(run_cells, tasks):
            cell = runs.pop(folder)[0]
            say(f"{cell.row}, seed {cell.seed}: {'failed. ' + failure if failure else 'done'}")
            failures += [f"{cell.row}, seed {cell.seed}: {failure.splitlines()[-1]}"] if failure else []
            advance(1)
            if runs and all(cells[0].seed != cell.seed for cells in runs.values()):
                write_report(Findings(plan, split, failures), pictures=False)
    return failures


def estimate(
    workspace: Workspace,
    study: str | Path,
    grid: Mapping[str, list[Any]] | None = None,
    seeds: int | None = None,
    protocol: Protocol | None = None,
) -> pd.DataFrame:
    """A row for each cell, with the minutes that it would take here, from a few timed steps."""
    plan = make_plan(workspace, *find_study(workspace, study, grid, seeds, protocol), timed=True)
    rows, seen = [], set()
    for cell in (cell for cell in plan.cells if cell.tau is None):
        state = "finished" if Run.exists(cell.folder) else "shares a run" if cell.folder in seen else "to train"
        minutes = (plan.costs[cell.row].seconds or 0) / 60 if state == "to train" else 0.0
        rows.append({"row": cell.row, "seed": cell.seed, "state": state, "minutes": minutes})
        seen.add(cell.folder)
    return pd.DataFrame(rows)
