"""`sgg ablate`: run a study's missing cells, seed by seed, and write its report."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from sgg.console import progress, say
from sgg.errors import UserError
from sgg.evaluation.results import Results
from sgg.files.atomic import exclusive, replacing, write_json
from sgg.files.ownership import UNFINISHED
from sgg.runtime.cluster import connect, gpus_in_use, workers_that_fit
from sgg.runtime.devices import say_device
from sgg.runtime.user_code import name_classes
from sgg.settings.overrides import to_yaml
from sgg.settings.sections import Protocol
from sgg.structures.scenes import Split
from sgg.studies.cells import Cell, RunTask, run_cells
from sgg.studies.findings import Findings, Model, Scored
from sgg.studies.heat_maps import has_heat_maps
from sgg.studies.lookup import find_study
from sgg.studies.plan import Plan, make_plan
from sgg.studies.report import Outcome, claim_report, kept_code, write_report
from sgg.trainer.data.loader import forget_resident
from sgg.trainer.engine.restore import as_kept
from sgg.trainer.runs.contents import PLANNED, REMEMBERED
from sgg.trainer.runs.folder import Run
from sgg.workspace import Workspace

_START_SECONDS, _STEP_SECONDS, _FLOPS = 5, 0.005, 1e11
"""Roughly, for one core: starting a worker, a step of the smallest model, and operations a second."""


def ablate(
    workspace: Workspace,
    study: str | Path,
    grid: Mapping[str, list[Any]] | None = None,
    seeds: int | None = None,
    split: Split = "val",
    protocol: Protocol | None = None,
    folds: int | None = None,
) -> Outcome:
    """A failed cell is reported and the rest go on. On the test split, cells are scored but never trained."""
    workspace, grid = _naming_classes(workspace, grid)
    name, found = find_study(workspace, study, grid, seeds, protocol, folds, as_it_ran=split == "test")
    if split == "test" and found.folds > 1:
        raise UserError(f"{name} is cross-validated, and its models have no test split; run it with --folds 1 first")
    claim_report(workspace.folder / "reports" / name)
    claim_report(workspace.folder / "reports" / name / UNFINISHED)
    plan = make_plan(_with_code_as_it_ran(workspace, name) if split == "test" else workspace, name, found)
    cells = plan.cells if split != "test" else [cell for cell in plan.cells if Run.exists(cell.folder)]
    if not cells:
        raise UserError(
            f"no cell of {plan.name} is finished with these settings and this sgg; run it without --split test"
        )
    runs: dict[Path, list[Cell]] = {}
    for cell in cells:
        if cell.results(split, plan.study.protocol) is None:
            runs.setdefault(cell.folder, []).append(cell)

    with exclusive(plan.folder):
        _remember(plan, plan.folder / UNFINISHED if (plan.folder / "results.csv").exists() else plan.folder)
        return _report(plan, split, _run(plan, runs, split) if runs else [])


def _remember(plan: Plan, folder: Path) -> None:
    """The cells that `sgg clean` must keep; and the study itself, unless the table there is of an earlier form."""
    jobs = [job for cell in plan.cells for job in (cell.job, cell.job.teacher_job) if job]
    needed = {job.cell_folder.name for job in jobs}, {job.index.name for job in jobs if job.index}
    write_json(folder / PLANNED, {"cells": sorted(needed[0]), "indexes": sorted(needed[1])})
    if folder == plan.folder:
        with replacing(folder / REMEMBERED) as temporary:
            temporary.write_text(to_yaml(plan.study.model_dump()), encoding="utf-8")


def _report(plan: Plan, split: Split, failures: list[str], final: bool = True) -> Outcome:
    outcome = write_report(_findings(plan, split, failures), final)
    _remember(plan, outcome.report.parent)
    return outcome


def _findings(plan: Plan, split: Split, failures: list[str]) -> Findings:
    folds: dict[tuple[str, int, float | None], list[Cell]] = {}
    for cell in plan.cells:
        folds.setdefault((cell.row, cell.seed, cell.tau), []).append(cell)
    models: dict[str, Model] = {}
    finished = []
    for (row, seed, tau), cells in folds.items():
        job, cost = cells[0].job, plan.costs[row]
        models.setdefault(row, Model(job.spec.train, cost.parameters, cost.flops, has_heat_maps(job)))
        if len(scored := [own for cell in cells if (own := cell.results(split, plan.study.protocol))]) == len(cells):
            runs = [cell.folder for cell in cells]
            finished.append(Scored(row, seed, tau, runs, scored, Results.pooled(scored), cells[0].load))
    if (missing := len(folds) - len(finished)) and split == "test" and not failures:
        planned, scored_cells = {key[:2] for key in folds}, {(own.row, own.seed) for own in finished}
        count = f"{len(planned - scored_cells):,} of its {len(planned):,} cells"
        failures = [f"{count} were never trained; run it without --split test first"]
    return Findings(
        plan.name, plan.study, plan.workspace, split, plan.rows, models, finished, not missing, tuple(failures)
    )


def _naming_classes(workspace: Workspace, grid: Any) -> tuple[Workspace, Any]:
    sources = dict(workspace.sources)
    grid = name_classes(grid, workspace.folder, sources)
    return replace(workspace, sources=sources), grid


def _with_code_as_it_ran(workspace: Workspace, name: str) -> Workspace:
    """So that later edits of the user's classes cost the study no cell, and change no figure."""
    folder = workspace.folder / "reports" / name
    kept = kept_code(folder, workspace.folder)
    pinned = {own.name: as_kept(own, workspace.folder, workspace.sources, f"the table of {name}") for own in kept}
    return replace(workspace, sources={**workspace.sources, **pinned})


def _run(plan: Plan, runs: dict[Path, list[Cell]], split: Split) -> list[str]:
    settings, workers = plan.workspace.settings, count_workers(plan, [cells[0] for cells in runs.values()])
    sharing = -(-workers // (len(gpus_in_use(settings)) or workers))
    tasks = [RunTask.of(cells, split, plan.study.protocol, sharing) for cells in runs.values()]
    if not settings.dask.scheduler:
        say_device(settings.device)
    failures: list[str] = []
    with ExitStack() as stack:
        stack.callback(forget_resident)
        cluster = stack.enter_context(connect(settings, workers))
        advance = stack.enter_context(progress(plan.name, len(runs), "runs"))
        for folder, failure in cluster.map_on_devices(run_cells, tasks):
            cell = runs.pop(folder)[0]
            say(f"{cell}: {'failed. ' + failure if failure else 'done'}")
            failures += [f"{cell}: {failure.splitlines()[-1]}"] if failure else []
            advance(1)
            if runs and all(cells[0].seed != cell.seed for cells in runs.values()):
                _report(plan, split, failures, final=False)
    return failures


def count_workers(plan: Plan, cells: list[Cell]) -> int:
    """For these runs. A study of a few seconds would be over before its workers had started."""
    settings, costs = plan.workspace.settings, [plan.costs[cell.row] for cell in cells]
    if settings.dask.workers:
        return min(settings.dask.workers, len(cells))
    seconds = sum(
        cell.job.schedule.steps * (_STEP_SECONDS + 3 * cost.flops * cell.job.spec.train.batch_size / _FLOPS)
        for cell, cost in zip(cells, costs, strict=True)
        if cost.parameters and not Run.exists(cell.folder)
    )
    if seconds < _START_SECONDS:
        return 1
    return min(len(cells), workers_that_fit(settings, max(cost.memory for cost in costs)))


def estimate(
    workspace: Workspace,
    study: str | Path,
    grid: Mapping[str, list[Any]] | None = None,
    seeds: int | None = None,
    protocol: Protocol | None = None,
    folds: int | None = None,
) -> pd.DataFrame:
    """A row for each cell, with the minutes that it would take here, from a few timed steps."""
    workspace, grid = _naming_classes(workspace, grid)
    plan = make_plan(workspace, *find_study(workspace, study, grid, seeds, protocol, folds), timed=True)
    rows, seen = [], set()
    for cell in (cell for cell in plan.cells if cell.tau is None):
        state = "finished" if Run.exists(cell.folder) else "shares a run" if cell.folder in seen else "to train"
        minutes = (plan.costs[cell.row].seconds or 0) / 60 if state == "to train" else 0.0
        rows.append({"row": cell.row, "seed": cell.seed, "state": state, "minutes": minutes})
        seen.add(cell.folder)
    return pd.DataFrame(rows)
