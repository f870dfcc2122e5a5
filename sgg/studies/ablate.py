"""`sgg ablate`: run a study's missing cells, seed by seed, and write its report."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from sgg.console import progress, say
from sgg.errors import UserError
from sgg.files.atomic import exclusive, replacing
from sgg.runtime.cluster import connect
from sgg.settings.sections import Protocol
from sgg.structures.scenes import Split
from sgg.studies.cells import Cell, RunTask, run_cells
from sgg.studies.findings import Findings
from sgg.studies.lookup import REMEMBERED, find_study
from sgg.studies.plan import Plan, make_plan
from sgg.studies.report import write_report
from sgg.trainer.runs.folder import Run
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
    plan = make_plan(workspace, *find_study(workspace, study, grid, seeds, protocol, as_it_ran=split == "test"))
    cells = plan.cells if split != "test" else [cell for cell in plan.cells if Run.exists(cell.folder)]
    if not cells:
        raise UserError(f"no cell of {plan.name} is finished; run it without --split test first")
    runs: dict[Path, list[Cell]] = {}
    for cell in cells:
        if cell.results(split, plan.study.protocol) is None:
            runs.setdefault(cell.folder, []).append(cell)

    with exclusive(plan.folder):
        with replacing(plan.folder / REMEMBERED) as temporary:
            temporary.write_text(yaml.safe_dump(plan.study.model_dump(), sort_keys=False), encoding="utf-8")
        failures = _run(plan, runs, split) if runs else []
        findings = Findings(plan, split, failures)
        report = write_report(findings, pictures=True)
    return Outcome(findings.table, findings.narrow, findings.caption, findings.verdict, report, failures)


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
