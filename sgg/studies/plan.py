"""From a study to its cells, every one checked before any starts."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sgg.cache.index import load_index
from sgg.config import Protocol
from sgg.datasets.prepared import Prepared, load_prepared
from sgg.errors import UserError, suggestion
from sgg.evaluation.keys import metric_names
from sgg.fingerprints import digest
from sgg.params import flatten, read_yaml, validate
from sgg.stats.priors import Priors, inputs_of, load_priors
from sgg.studies.builtin import BUILT_IN_STUDIES, built_in_study
from sgg.studies.cells import Cell
from sgg.studies.cost import Cost, measure_cost
from sgg.studies.study import Row, Study
from sgg.trainer.job import Job
from sgg.trainer.recipe import idle_sections
from sgg.trainer.run import CELLS
from sgg.workspace import Workspace

TAUS = (0.25, 0.5, 0.75, 1.0)
"""The strengths of logit adjustment at which each baseline is also scored."""


@dataclass(frozen=True)
class Plan:
    name: str
    study: Study
    workspace: Workspace
    prepared: Prepared
    rows: list[Row]
    cells: list[Cell]
    """Seed by seed."""
    costs: dict[str, Cost]
    """By row."""

    @property
    def folder(self) -> Path:
        return self.workspace.folder / "reports" / self.name


def find_study(
    workspace: Workspace,
    study: str | Path,
    grid: Mapping[str, list[Any]] | None,
    seeds: int | None,
    protocol: Protocol | None,
) -> tuple[str, Study]:
    """A file, a built-in, a new name with a grid, or the name of a study that has run before."""
    path, name = workspace.folder / study, Path(study).stem if Path(study).suffix in (".yaml", ".yml") else str(study)
    if not re.fullmatch(r"\w[\w.+=,-]{0,99}", name):
        raise UserError(f"{name!r} cannot name a study; use letters, digits and _ . + = , -")
    remembered = workspace.folder / "reports" / name / "study.yaml"
    values: dict[str, Any] = {}
    if name != str(study):
        values = read_yaml(path)
    elif name in BUILT_IN_STUDIES:
        values = built_in_study(name, workspace).model_dump()
    elif not grid:
        if not remembered.exists():
            raise UserError(
                f"there is no study {name!r}; give a YAML file or --grid, or {suggestion(name, BUILT_IN_STUDIES)}"
            )
        values = read_yaml(remembered)
    found = validate(Study, values, study)
    given = {"grid": grid and found.grid | dict(grid), "seeds": seeds, "protocol": protocol}
    base = flatten(found.base) | {
        key: value for key, value in workspace.overrides.items() if key not in ("device", "dask.scheduler")
    }
    return name, validate(
        Study, found.model_dump() | {key: value for key, value in given.items() if value} | {"base": base}, study
    )


def make_plan(workspace: Workspace, name: str, study: Study, timed: bool = False) -> Plan:
    """`timed` also times a few steps of each row."""
    workspace = workspace.override(study.base, f"the base of {name}")
    prepared, rows = load_prepared(workspace), study.rows()
    priors: dict[str, Priors] = {}
    jobs, costs, problems = {}, {}, {}
    for row in rows:
        try:
            own = workspace.override(row.settings, name)
            jobs[row.name] = job = Job.of(own, _priors(own, prepared, priors), prepared)
            _check_metrics(job, study)
            costs[row.name] = measure_cost(job, timed)
        except UserError as error:
            problems[str(error)] = f"{row.name}: {error}"
    if problems:
        raise UserError("\n".join(problems.values()))
    _check_rows(workspace, rows, jobs)

    cells = []
    curved = {row.baseline for row in rows}
    for seed in dict.fromkeys(study.seeds):
        for row in rows:
            job = jobs[row.name].varied({"train.seed": seed})
            cells.append(Cell(row.name, seed, None, job))
            for tau in TAUS if row.name in curved else ():
                # With the completed settings, so that no default that follows train.debias changes the weights.
                settings = flatten(job.recipe.train.model_dump(), "train.")
                settings |= {"train.debias": [*job.recipe.train.debias, "logit-adjust"], "train.logit-adjust.tau": tau}
                cells.append(Cell(row.name, seed, tau, job.varied(settings)))
    return Plan(name, study, workspace, prepared, rows, cells, costs)


def _priors(workspace: Workspace, prepared: Prepared, known: dict[str, Priors]) -> Priors:
    """The workspace's own where they fit. A row on another store needs its own codewords."""
    index = load_index(workspace, prepared)
    key = digest(inputs_of(workspace, prepared, index))
    path = workspace.folder / "runs" / CELLS / f"priors-{key[:16]}.npz"
    if key not in known:
        with suppress(UserError):
            known[key] = Priors.load(path) if path.exists() else load_priors(workspace, prepared, index)
    if key not in known:
        from sgg.stats.compute import compute_priors

        known[key] = compute_priors(workspace, prepared, index)
        known[key].save(path)
    return known[key]


def _check_metrics(job: Job, study: Study) -> None:
    settings = job.workspace.settings.eval
    known = metric_names(job.recipe.train.task, study.protocol, settings.ks, settings.top_n)
    by_predicate = [f"{prefix}R@{k}" for k in settings.ks for prefix in ("", "ng")]
    for wanted, offered in ((study.metrics, known), (study.predicate_metrics, by_predicate)):
        for metric in wanted:
            if metric not in offered:
                raise UserError(f"eval.ks and this task give no {metric!r}; {suggestion(metric, offered)}")


def _check_rows(workspace: Workspace, rows: list[Row], jobs: dict[str, Job]) -> None:
    """A setting must act on a row that it is set for, or two rows would differ in name alone."""
    used = {chosen.key for job in jobs.values() for chosen in job.recipe.components}
    for row in rows:
        train = jobs[row.name].workspace.settings.train
        shared = [key for key in workspace.overrides if key.count(".") > 1 and key.split(".")[1] not in used]
        idle_sections(train, [*row.settings, *shared, "train.head"])
        if train.task != jobs[row.baseline].recipe.train.task:
            raise UserError(f"{row.name} and its baseline {row.baseline} differ in task; give it another baseline")
