"""From a study to its cells, every one checked before any starts."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sgg.cache.index import load_index
from sgg.datasets.prepared import Prepared, load_prepared
from sgg.errors import UserError, suggestion
from sgg.evaluation.keys import metric_names
from sgg.files.fingerprints import digest
from sgg.settings.overrides import flatten
from sgg.stats.priors import Priors, inputs_of, load_priors
from sgg.studies.cells import Cell
from sgg.studies.cost import Cost, measure_cost
from sgg.studies.study import Row, Study
from sgg.trainer.engine.job import Job
from sgg.trainer.model.spec import idle_sections
from sgg.trainer.runs.folder import CELLS
from sgg.workspace import Workspace

TAUS = (0.0, 0.25, 0.5, 0.75, 1.0)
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


def make_plan(workspace: Workspace, name: str, study: Study, timed: bool = False) -> Plan:
    """`timed` also times a few steps of each row."""
    workspace = workspace.override(study.base, f"the base of {name}")
    prepared, rows = load_prepared(workspace), study.rows()
    if not len(prepared.scenes.related_images("val")):
        raise UserError("the val split has no relation to compare rows on; see data.val_fraction")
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
                settings = flatten(job.spec.train.model_dump(), "train.")
                settings |= {"train.debias": [*job.spec.train.debias, "logit-adjust"], "train.logit-adjust.tau": tau}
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
    known = metric_names(job.spec.train.task, study.protocol, settings.ks, settings.top_n)
    by_predicate = [f"{prefix}R@{k}" for k in settings.ks for prefix in ("", "ng")]
    for wanted, offered in ((study.metrics, known), (study.predicate_metrics, by_predicate)):
        for metric in wanted:
            if metric not in offered:
                raise UserError(f"eval.ks and this task give no {metric!r}; {suggestion(metric, offered)}")


def _check_rows(workspace: Workspace, rows: list[Row], jobs: dict[str, Job]) -> None:
    """A setting must act on a row that it is set for, or two rows would differ in name alone."""
    used = {chosen.key for job in jobs.values() for chosen in job.spec.components}
    for row in rows:
        train = jobs[row.name].workspace.settings.train
        shared = [key for key in workspace.overrides if key.count(".") > 1 and key.split(".")[1] not in used]
        idle_sections(train, [*row.settings, *shared, "train.head"])
        if train.task != jobs[row.baseline].spec.train.task:
            raise UserError(f"{row.name} and its baseline {row.baseline} differ in task; give it another baseline")
