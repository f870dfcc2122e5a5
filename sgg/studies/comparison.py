"""`sgg compare`: finished runs as the rows of a study."""

import re
from collections.abc import Collection, Sequence
from functools import partial

from sgg.errors import UserError
from sgg.evaluation.keys import WEIGHTED, main_k
from sgg.files.atomic import exclusive
from sgg.files.fingerprints import digest
from sgg.runtime.devices import say_device
from sgg.settings.overrides import validate
from sgg.settings.sections import Protocol
from sgg.structures.scenes import Split
from sgg.studies.findings import Findings, Model, Scored
from sgg.studies.lookup import check_name
from sgg.studies.plan import check_metrics, count_flops
from sgg.studies.report import Outcome, claim_report, write_report
from sgg.studies.study import Row, Study
from sgg.trainer.evaluate import open_run
from sgg.trainer.runs.contents import REMEMBERED
from sgg.trainer.runs.folder import Run, run_folder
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
    k = main_k(workspace.settings.eval.ks)
    metrics = metrics or [f"R@{k}", f"mR@{k}", *WEIGHTED * (protocol == "open-images")]
    values = {"protocol": protocol, "metrics": list(metrics), "predicate_metrics": f"R@{k}"}
    study = validate(Study, values, "sgg compare")
    say_device(workspace.settings.device)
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
    for members in methods.values():
        names = {seed: runs[member].folder.name for seed, member in members.items()}
        stems = {re.sub(rf"[-_.,]?((seed|s)[-_=]?)?(?<!\d){seed}$", "", name) for seed, name in names.items()}
        others = {*rows, ""} | {run.folder.name for run in runs.values()} - set(names.values())
        common = len(names) > 1 and len(stems) == 1 and not stems & others
        rows[stems.pop() if common else ", ".join(names.values())] = list(members.values())
    return rows
