"""`sgg compare`: finished runs as the rows of a study."""

from collections.abc import Collection, Sequence
from functools import partial

from sgg.errors import UserError
from sgg.evaluation.keys import WEIGHTED
from sgg.files.atomic import exclusive
from sgg.files.fingerprints import digest
from sgg.settings.overrides import validate
from sgg.settings.sections import Protocol
from sgg.structures.scenes import Split
from sgg.studies.findings import Findings, Model, Scored
from sgg.studies.lookup import check_name
from sgg.studies.plan import check_metrics, count_flops
from sgg.studies.report import Outcome, claim_report, write_report
from sgg.studies.study import Row, Study
from sgg.trainer.evaluate import open_run
from sgg.trainer.runs.folder import REMEMBERED, Run, run_folder
from sgg.workspace import Workspace


def compare(
    workspace: Workspace,
    runs: Sequence[str],
    name: str = "compare",
    split: Split = "val",
    protocol: Protocol = "vg",
    metrics: Sequence[str] = (),
    code: Collection[str | type] = (),
) -> Outcome:
    """Runs that differ only in their seed make one row. The first row of each task is its baseline."""
    check_name(name)
    if (folder := workspace.folder / "reports" / name).joinpath(REMEMBERED).exists():
        raise UserError(f"{folder} is a study's; choose another --name")
    claim_report(folder)
    groups = _by_method({own: Run.open(run_folder(workspace, own)) for own in runs})
    if len(groups) < 2:
        raise UserError("name at least two runs that differ in more than their seed")
    metrics = metrics or [*Study().metrics, *WEIGHTED * (protocol == "open-images")]
    study = validate(Study, {"protocol": protocol, "metrics": list(metrics)}, "sgg compare")
    baselines: dict[str, str] = {}
    rows, models, finished = [], {}, []
    for row, members in groups.items():
        for member in members:
            loaded = open_run(workspace, member, code)
            check_metrics(workspace, train := loaded.spec.train, study)
            results, load = loaded.score(split, protocol), partial(open_run, workspace, member, code)
            finished.append(Scored(row, train.seed, None, [loaded.run.folder], [results], results, load))
        flops = count_flops(loaded.system.cpu(), loaded.loader, loaded.prepared.scenes.images(split))
        models[row], baseline = Model(train, loaded.run.info.parameters, flops), baselines.setdefault(train.task, row)
        rows.append(Row(row, {}, () if baseline == row else (baseline,), row))
    with exclusive(folder):
        return write_report(Findings(name, study, workspace, split, rows, models, finished, single_runs=True))


def _by_method(runs: dict[str, Run]) -> dict[str, list[str]]:
    """Each row's runs, under what their names have in common."""
    methods: dict[str, dict[int, str]] = {}
    for name, run in runs.items():
        info = run.info.model_dump(include={"train", "index", "priors", "annotations", "sources", "code", "files"})
        seed = info["train"].pop("seed")
        same = seed in methods.get(digest(info), {})  # a repeat is no further seed
        methods.setdefault(digest(info, name) if same else digest(info), {})[seed] = name
    rows: dict[str, list[str]] = {}
    for members in (list(own.values()) for own in methods.values()):
        names = [runs[member].folder.name for member in members]
        stem, others = names[0].rstrip("-_.=0123456789"), {run.folder.name for run in runs.values()} - set(names)
        common = len(names) > 1 and stem and all(own.startswith(stem) for own in names)
        rows[stem if common and stem not in {*rows, *others} else ", ".join(names)] = members
    return rows
