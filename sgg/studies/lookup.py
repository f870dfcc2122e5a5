"""Finding the study that a command line means."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sgg.console import say
from sgg.errors import UserError, suggestion
from sgg.evaluation.keys import WEIGHTED
from sgg.settings.overrides import flatten, read_yaml, validate
from sgg.settings.sections import Protocol
from sgg.studies.builtin import BUILT_IN_STUDIES, built_in_study
from sgg.studies.study import Study, describe
from sgg.trainer.runs.contents import REMEMBERED
from sgg.workspace import FOLDER_NAME, Workspace

_MACHINE_SETTINGS = ("device", "memory", "dask.scheduler", "dask.workers")


def check_name(name: str) -> None:
    if not re.fullmatch(FOLDER_NAME, name):
        raise UserError(f"{name!r} cannot name a report; use letters, digits and _ . + = , -")


def find_study(
    workspace: Workspace,
    study: str | Path,
    grid: Mapping[str, list[Any]] | None = None,
    seeds: int | None = None,
    protocol: Protocol | None = None,
    folds: int | None = None,
    as_it_ran: bool = False,
) -> tuple[str, Study]:
    """A file, a built-in, a new name with a grid, or one that has run before. `as_it_ran` prefers the last."""
    name = Path(study).stem if Path(study).suffix in (".yaml", ".yml") else str(study)
    check_name(name)
    remembered = workspace.folder / "reports" / name / REMEMBERED
    if name != str(study):
        if not (written := read_yaml(workspace.folder / study)):
            raise UserError(f"{study} is empty; give it `variants` or a `grid`")
        found = validate(Study, written, study)
    elif remembered.exists() and not grid and (as_it_ran or name not in BUILT_IN_STUDIES):
        found = validate(Study, read_yaml(remembered), remembered)
        say(f"{name} is as it last ran" + f", with {describe(found.base)}" * bool(found.base))
    elif name in BUILT_IN_STUDIES:
        found = built_in_study(name, workspace)
    elif grid:
        found = Study()
    else:
        raise UserError(
            f"there is no study {name!r}; give a YAML file or --grid, or {suggestion(name, BUILT_IN_STUDIES)}"
        )

    overrides = {key: value for key, value in workspace.overrides.items() if key not in _MACHINE_SETTINGS}
    given = {"grid": grid and found.grid | dict(grid), "seeds": seeds, "protocol": protocol, "folds": folds}
    values = found.model_dump() | {key: value for key, value in given.items() if value}
    if values["protocol"] == "open-images" and not set(found.metrics) & set(WEIGHTED):
        values["metrics"] = [*found.metrics, *WEIGHTED]
    found = validate(Study, values | {"base": flatten(found.base) | overrides}, study)
    for row in found.rows():
        for key in overrides.keys() & row.settings.keys():
            if row.settings[key] != overrides[key]:
                raise UserError(f"-S {key} would have no effect, since the row {row.name} sets it; leave it out")
    return name, found
